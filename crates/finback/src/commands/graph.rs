//! `finback graph`: drawing a workflow as text, or for Graphviz or Mermaid.

use crate::ui::{self, printable};
use crate::workflow_file::SourceFile;
use finback_workflow::{TaskIndex, Workflow};
use serde_json::json;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// A graph that needs more lanes than this is listed without its drawing.
const MAX_LANES: usize = 24;
const NEEDS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Graph {
    /// A workflow file, or `-` for standard input
    file: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// For Graphviz
    Dot,
    Mermaid,
}

impl Graph {
    pub fn run(self) -> anyhow::Result<()> {
        let workflow = SourceFile::read(&self.file)?.parse()?;
        if self.json {
            let mut tasks = Vec::new();
            for task in workflow.indices() {
                let needs: Vec<_> = needs(&workflow, task).collect();
                tasks.push(json!({"name": workflow.task(task).name, "needs": needs}));
            }
            return Ok(ui::print_json(&json!({"workflow": workflow.name, "tasks": tasks}))?);
        }
        let mut output = BufWriter::new(io::stdout().lock());
        match self.format {
            Format::Text => text(&workflow, &mut output),
            Format::Dot => dot(&workflow, &mut output),
            Format::Mermaid => mermaid(&workflow, &mut output),
        }?;
        Ok(output.flush()?)
    }
}

fn needs(workflow: &Workflow, task: TaskIndex) -> impl ExactSizeIterator<Item = &str> {
    workflow.task(task).needs.iter().map(|&need| &*workflow.task(need).name)
}

fn edges(workflow: &Workflow) -> impl Iterator<Item = (u32, u32)> {
    workflow.indices().flat_map(|task| workflow.task(task).needs.iter().map(move |need| (need.0, task.0)))
}

fn dot(workflow: &Workflow, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "digraph {{\n  rankdir=LR\n  node [shape=box]")?;
    for task in workflow.indices() {
        let label = printable(&workflow.task(task).name)
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;");
        writeln!(output, "  t{} [label=\"{label}\"]", task.0)?;
    }
    for (from, to) in edges(workflow) {
        writeln!(output, "  t{from} -> t{to}")?;
    }
    writeln!(output, "}}")
}

fn mermaid(workflow: &Workflow, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "flowchart LR")?;
    for task in workflow.indices() {
        let escape = |c: char| {
            if c.is_alphanumeric() || " -_.".contains(c) { c.to_string() } else { format!("#{};", c as u32) }
        };
        writeln!(
            output,
            "  t{}[\"{}\"]",
            task.0,
            workflow.task(task).name.chars().map(escape).collect::<String>()
        )?;
    }
    for (from, to) in edges(workflow) {
        writeln!(output, "  t{from} --> t{to}")?;
    }
    Ok(())
}

fn text(workflow: &Workflow, output: &mut impl Write) -> io::Result<()> {
    let graph = finback_workflow::Graph::new(&workflow.tasks);
    let drawing = draw_lanes(workflow, &graph).unwrap_or_default();
    let width = drawing.iter().map(|row| row.chars().count() + 1).max().unwrap_or(0);
    for (row, &task) in graph.order().iter().enumerate() {
        write!(
            output,
            "{:width$}{}",
            drawing.get(row).map_or("", String::as_str),
            printable(&workflow.task(task).name)
        )?;
        let mut names: Vec<String> =
            needs(workflow, task).take(NEEDS_SHOWN).map(|name| printable(name).into_owned()).collect();
        let omitted = needs(workflow, task).len() - names.len();
        if omitted > 0 {
            names.push(format!("{omitted} more"));
        }
        if !names.is_empty() {
            write!(output, "  {}", console::style(format!("(needs {})", names.join(", "))).dim())?;
        }
        writeln!(output)?;
    }
    Ok(())
}

/// A vertical line in the drawing, which runs from a task down to its last dependant.
#[derive(Clone, Copy)]
struct Lane {
    task: TaskIndex,
    dependants_left: usize,
}

impl Lane {
    /// Returns `None` if no dependant is left, so that the lane is free.
    fn new(task: TaskIndex, dependants_left: usize) -> Option<Self> {
        (dependants_left > 0).then_some(Self { task, dependants_left })
    }
}

/// Draws a row for each task, as `git log --graph` does for each commit. Returns `None` if the lanes run out.
fn draw_lanes(workflow: &Workflow, graph: &finback_workflow::Graph) -> Option<Vec<String>> {
    let mut lanes: [Option<Lane>; MAX_LANES] = [None; MAX_LANES];
    let mut rows = Vec::new();
    for &task in graph.order() {
        let needs = &workflow.task(task).needs;
        let is_need = lanes.map(|lane| lane.is_some_and(|lane| needs.binary_search(&lane.task).is_ok()));
        for (slot, is_need) in lanes.iter_mut().zip(is_need) {
            if is_need && let Some(lane) = *slot {
                *slot = Lane::new(lane.task, lane.dependants_left - 1);
            }
        }
        let free = || (0..MAX_LANES).filter(|&lane| lanes[lane].is_none());
        let own = free().find(|&lane| is_need[lane]).or(free().next())?;
        let joined = || (0..MAX_LANES).filter(|&lane| is_need[lane] || lane == own);
        let first = joined().next()?;
        let last = joined().next_back()?;

        let cells = (0..MAX_LANES).flat_map(|lane| {
            let [at_left, at_right, between] =
                if lanes[lane].is_some() { ['├', '┤', '┼'] } else { ['╰', '╯', '┴'] };
            let glyph = match is_need[lane] {
                _ if lane == own => '●',
                true if lane == first => at_left,
                true if lane == last => at_right,
                true => between,
                false if lanes[lane].is_some() => '│',
                false if (first..last).contains(&lane) => '─',
                false => ' ',
            };
            [glyph, if (first..last).contains(&lane) { '─' } else { ' ' }]
        });
        rows.push(cells.collect::<String>().trim_end().to_owned());
        lanes[own] = Lane::new(task, graph.dependants(task).len());
    }
    Some(rows)
}
