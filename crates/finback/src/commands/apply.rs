//! `finback apply`: storing workflows, and showing what that changes.

use crate::Exit;
use crate::arguments::zone_name;
use crate::client::Client;
use crate::ui::starts::{schedule_line, trigger_line};
use crate::ui::{self, printable};
use crate::workflow_file::{self, SourceFile};
use anyhow::{bail, ensure};
use bytesize::ByteSize;
use console::style;
use finback_api::{Application, Applied, Change, WorkflowFile};
use finback_workflow::Workflow;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

const DIFF_LINES_SHOWN: usize = 200;
/// Longer files are not compared, since the time for that can grow with the square of their lines.
const MAX_LINES_COMPARED: usize = 10_000;

#[derive(clap::Args)]
pub struct Apply {
    /// Workflow files, folders with some in or below them, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Apply {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let Some(found) = self.read()? else {
            ui::note("nothing was applied");
            return Ok(Exit::BadInput);
        };
        let mut files_by_name = HashMap::new();
        for (source, workflow) in &found {
            if let Some(other) = files_by_name.insert(&workflow.name, &source.label) {
                bail!(
                    "{other} and {} both define `{}`; give one another `name`",
                    source.label,
                    workflow.name
                );
            }
        }
        let needs_zone = found.iter().any(|(_, workflow)| workflow.lacks_zone());
        let mut application = Application {
            workflows: Vec::new(),
            timezone: needs_zone.then(zone_name).transpose()?,
            dry_run: self.dry_run,
            by: None,
        };
        for (source, workflow) in found {
            source.warn_of_unshipped_files(&workflow);
            let draft = source.pack_files(&workflow)?;
            if !self.dry_run
                && let Some(draft) = &draft
            {
                client.upload(draft).await?;
            }
            let files = draft.map(|draft| draft.blob());
            application.workflows.push(WorkflowFile {
                source: source.text,
                default_name: Some(source.default_name),
                files,
                replaces: None,
            });
        }

        let outcomes = client.apply(&application).await?;
        if self.json {
            ui::print_json(&outcomes)?;
        } else {
            for (applied, file) in outcomes.iter().zip(&application.workflows) {
                ui::print(describe(applied, file).join("\n"))?;
            }
        }
        if self.dry_run {
            ui::note("this was a dry run, so nothing was changed");
        }
        Ok(Exit::Success)
    }

    /// Reads and parses all the files. If any is invalid, it prints every file's errors and returns `None`.
    fn read(&self) -> anyhow::Result<Option<Vec<(SourceFile, Workflow)>>> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut is_valid = true;
        for path in &self.paths {
            let files = workflow_file::in_path(path)?;
            ensure!(
                !files.is_empty(),
                "there is no *.yaml or *.yml file, and no *.py with a @workflow, in {}",
                path.display()
            );
            for file in files {
                let is_new = seen.insert(file.canonicalize().unwrap_or(file.clone()));
                if !is_new {
                    continue;
                }
                let source = SourceFile::read(&file)?;
                match source.parse() {
                    Ok(workflow) => found.push((source, workflow)),
                    Err(invalid) => {
                        ui::note(invalid);
                        is_valid = false;
                    }
                }
            }
        }
        Ok(is_valid.then_some(found))
    }
}

fn describe(applied: &Applied, file: &WorkflowFile) -> Vec<String> {
    let name = printable(&applied.name);
    let version = applied.version;
    let mut lines = vec![match applied.change {
        Change::Created => format!("{}   {name}, version {version}", style("created").green()),
        Change::Updated => {
            format!("{}   {name}, version {} to {version}", style("updated").yellow(), version - 1)
        }
        Change::Unchanged => format!("{} {name}, version {version}", style("unchanged").dim()),
    }];
    if let Some(previous) = &applied.previous {
        let normalize = |source: &str| source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let old = normalize(&previous.source);
        let new = normalize(&file.source);
        let diff = diff(&old, &new);
        lines.extend(diff.lines().take(DIFF_LINES_SHOWN).map(|line| {
            match (line.chars().next(), style(printable(line))) {
                (Some('+'), line) => format!("  {}", line.green()),
                (Some('-'), line) => format!("  {}", line.red()),
                (_, line) => format!("  {}", line.dim()),
            }
        }));
        if diff.lines().count() > DIFF_LINES_SHOWN {
            lines.push("  and more".into());
        }
        if previous.files != file.files {
            lines.push(file.files.map_or("  it no longer has files".into(), |blob| {
                format!("  its files have changed, and are now {}", ByteSize(blob.bytes))
            }));
        }
        if let Some(before) = &previous.timezone
            && let Some(now) = &applied.schedule
            && applied.schedules.iter().all(|schedule| schedule.timezone != *before)
        {
            lines.push(format!("  its time zone changes from {before} to {}", now.timezone));
        }
    }
    if applied.change != Change::Unchanged {
        lines.extend(
            applied.schedules.iter().map(|schedule| format!("  {}", schedule_line(schedule, applied.paused))),
        );
        lines.extend(applied.triggers.iter().map(|trigger| format!("  {}", trigger_line(trigger))));
    }
    for warning in &applied.warnings {
        lines.push(format!("  {} {}", style("warning:").yellow().bold(), printable(warning)));
    }
    lines
}

fn diff(old: &str, new: &str) -> String {
    if [old, new].iter().any(|text| text.lines().count() > MAX_LINES_COMPARED) {
        return "it is too long to compare".into();
    }
    let patch = diffy::DiffOptions::new().set_context_len(2).create_patch(old, new).to_string();
    // The first two lines of a patch only name the files, so they are dropped.
    patch.split_inclusive('\n').skip(2).collect()
}
