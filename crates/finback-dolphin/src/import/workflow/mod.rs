//! Puts one workflow's file together.

pub(super) mod schedule;
mod settings;

use super::actions::TaskDraft;
use super::branches::Branches;
use super::definition::{Definition, TaskType};
use super::graph::TaskGraph;
use super::lenient::LenientJson;
use super::values::Scope;
use super::yaml::{Entries, Entry, Node};
use super::{unique, waits};
use anyhow::Context;
use finback_workflow::quoted;
use std::collections::{BTreeMap, BTreeSet};

/// These keys go to `defaults` if all tasks agree on them.
const SHARED_KEYS: [&str; 7] =
    ["on", "user", "priority", "retries", "retry_delay", "max_retry_delay", "timeout"];

/// For each task that failed validation, the reasons. After the first it stays a `dolphin` task, and after the second it
/// is left to a person.
type ValidationErrors = BTreeMap<usize, Vec<String>>;

/// A workflow file that has yet to be validated.
struct WrittenFile {
    text: String,
    notes: Vec<String>,
    /// For each task in the text, the index of the task in the export that it comes from.
    origins: Vec<usize>,
}

/// One task of the file.
struct WrittenTask {
    name: String,
    entries: Entries,
    comments: Vec<String>,
}

impl WrittenTask {
    fn new(name: String, entries: Entries) -> Self {
        Self { name, entries, comments: Vec::new() }
    }
}

/// Returns the file's text, which has passed validation, and the notes on it.
pub fn convert(definition: &Definition, all: &[Definition]) -> anyhow::Result<(String, Vec<String>)> {
    let graph = TaskGraph::new(definition, all)?;
    let mut validation_errors = ValidationErrors::new();
    loop {
        let WrittenFile { text, notes, origins } = write(&graph, &validation_errors);
        let kinds: Vec<_> = finback_kinds::builtins().chain([crate::bridge::KIND]).collect();
        let Err(problems) = finback_workflow::parse(&text, &definition.name, &kinds) else {
            return Ok((text, notes));
        };
        let mut blamed = BTreeMap::new();
        for problem in problems {
            let below = text.lines().take(problem.at.line as usize).skip_while(|line| *line != "tasks:");
            let starts = below
                .filter(|line| line.strip_prefix("  ").is_some_and(|rest| !rest.starts_with([' ', '#'])));
            let index = starts.zip(&origins).last().map(|(_, &index)| index);
            let index =
                index.filter(|index| validation_errors.get(index).is_none_or(|earlier| earlier.len() < 2));
            blamed.entry(index.with_context(|| problem.message.clone())?).or_insert(problem.message);
        }
        for (index, why) in blamed {
            validation_errors.entry(index).or_default().push(why);
        }
    }
}

fn write(graph: &TaskGraph, validation_errors: &ValidationErrors) -> WrittenFile {
    let definition = graph.definition;
    let mut notes = definition.notes.clone();
    let mut file = Entries::default();
    let mut origins = Vec::new();
    file.set("name", &definition.name);
    file.set_unless_empty("description", definition.description.trim());
    schedule::write(definition, &mut file, &mut notes);
    if definition.timeout_minutes > 0 {
        file.set("deadline", settings::minutes(definition.timeout_minutes));
    }
    if definition.has_tenant && definition.tenant().is_none() {
        notes.push("the export does not name its tenant; to run as that user, add `user`, or `tenant` in a `dolphin` task".into());
    }
    file.set_unless_empty("params", Node::Map(params(graph, &mut notes)));
    file.0[0].comments = notes.iter().map(|note| format!("TODO: {note}")).collect();

    let branches = Branches::new(graph);
    let mut tasks = Vec::new();
    let mut tasks_by_note = Vec::<(String, Vec<_>)>::new();
    let mut names = graph.tasks.iter().map(|task| task.name.clone()).collect();
    for &index in &graph.order {
        let (written, found) = task(
            graph,
            &branches,
            index,
            validation_errors.get(&index).map_or(&[], Vec::as_slice),
            &mut names,
        );
        origins.extend(written.iter().map(|_| index));
        let first = tasks.len();
        tasks.extend(written);
        tasks[first].comments = found.iter().map(|note| format!("TODO: {note}")).collect();
        for note in found {
            let name = quoted(&graph.tasks[index].name);
            match tasks_by_note.iter_mut().find(|(other, _)| *other == note) {
                Some((_, names)) => names.push(name),
                None => tasks_by_note.push((note, vec![name])),
            }
        }
    }
    notes.extend(tasks_by_note.iter().map(|(note, names)| format!("{}: {note}", names.join(", "))));
    if tasks.iter().any(|task| task.entries.get("dolphin").is_some()) {
        notes.push(
            "its `dolphin` tasks need `finback dolphin bridge`, and a DolphinScheduler worker behind that"
                .into(),
        );
    }
    file.set_unless_empty("defaults", Node::Map(defaults(&mut tasks)));

    let mut entries = Entries::default();
    for WrittenTask { name, entries: task, comments } in tasks {
        let starts_paragraph = !entries.0.is_empty();
        entries.0.push(Entry {
            key: name,
            value: Node::Map(task),
            comments,
            line_comment: None,
            starts_paragraph,
        });
    }
    file.set("tasks", Node::Map(entries)).starts_paragraph = true;
    let mut text = String::new();
    file.write(0, &mut text);
    WrittenFile { text, notes, origins }
}

fn params(graph: &TaskGraph, notes: &mut Vec<String>) -> Entries {
    let mut params = Entries::default();
    let globals = &graph.definition.globals;
    for (index, global) in globals.iter().enumerate() {
        if globals[index + 1..].iter().any(|later| later.prop == global.prop) {
            continue;
        }
        let name = graph.variable(&global.prop);
        let default = Scope::new(graph, None).default_of(global);
        if name != global.prop {
            notes.push(format!("the parameter {} is now `{name}`", quoted(&global.prop)));
        }
        match default.as_ref().map(|default| default.as_default()) {
            Ok(Some(text)) => {
                if text.contains("${") {
                    notes.push(format!("the default of `{name}` names an unknown parameter, and stays text"));
                }
                params.set(name, text);
            }
            Ok(None) => params.set(name, "").line_comment = Some("unless it is given, the tasks work it out"),
            Err(_) => {
                params.set(name, global.value());
            }
        }
    }
    params
}

/// Converts one task, and returns what it becomes and the notes on it. A dependency on several runs becomes a chain
/// of waits, of which the last has the task's name.
fn task(
    graph: &TaskGraph,
    branches: &Branches,
    index: usize,
    validation_errors: &[String],
    names: &mut BTreeSet<String>,
) -> (Vec<WrittenTask>, Vec<String>) {
    let task = &graph.tasks[index];
    let mut head = Entries::default();
    let mut waits = Vec::new();
    head.set_unless_empty("description", task.settings["description"].text().trim());
    head.set_unless_empty("needs", Node::list(task.needs.iter().map(|&need| &graph.tasks[need].name)));
    let mut draft = TaskDraft::new(graph, index);
    if let [_, why] = validation_errors {
        draft.unfinished(format!("it cannot be carried over, since {why}"));
        head.0.extend(draft.entries.0);
        return (vec![WrittenTask::new(task.name.clone(), head)], draft.notes);
    }
    branches.write(index, &mut head);
    match task.kind {
        TaskType::SubWorkflow => draft.call(),
        TaskType::Conditions | TaskType::Switch => match branches.review(index) {
            Ok(notes) => {
                draft.notes.extend(notes);
                branches.write_choice(index, &mut draft.entries);
            }
            Err(why) => draft.unfinished(why),
        },
        TaskType::Dependent => match waits::read(graph, task, &mut draft.notes) {
            Ok(found) if found.is_empty() => {
                draft.entries.set("run", Node::Quoted("true".into()));
            }
            Ok(found) => waits = found,
            Err(why) => draft.unfinished(why),
        },
        _ => draft = TaskDraft::for_worker(graph, index, validation_errors.first()),
    }
    if let Some(wait) = waits.last() {
        wait.write(&mut draft.entries);
    }
    settings::write(&mut draft);
    if branches.allows_failure(index) {
        draft.entries.set("allow_failure", true).line_comment = Some("a condition follows");
    }

    let mut written = Vec::new();
    for wait in waits.iter().rev().skip(1).rev() {
        let name = unique(&format!("{}-{}", task.name, wait.workflow), names);
        wait.write(&mut head);
        head.0.extend(["timeout", "allow_failure"].iter().filter_map(|key| draft.entries.get(key)).cloned());
        written.push(WrittenTask::new(name.clone(), std::mem::take(&mut head)));
        head.set("needs", Node::list([name]));
    }
    head.0.extend(draft.entries.0);
    written.push(WrittenTask::new(task.name.clone(), head));
    (written, draft.notes)
}

/// Takes the settings that the tasks share out of them, and returns those for `defaults`.
fn defaults(tasks: &mut [WrittenTask]) -> Entries {
    let sharing =
        |entry: &Entry| tasks.iter().filter(|task| task.entries.get(&entry.key) == Some(entry)).count();
    // Waits and calls take only some of the defaults.
    let all_work =
        tasks.iter().all(|task| task.entries.get("workflow").or(task.entries.get("wait_for_run")).is_none());
    let bash =
        tasks.iter().filter_map(|task| task.entries.get("shell")).find(|shell| shell.line_comment.is_some());
    let common = SHARED_KEYS
        .iter()
        .filter_map(|key| tasks[0].entries.get(key))
        .filter(|entry| all_work && sharing(entry) == tasks.len());
    let defaults: Vec<_> =
        bash.into_iter().chain(common).filter(|entry| sharing(entry) > 1).cloned().collect();
    for task in tasks {
        task.entries.0.retain(|entry| !defaults.contains(entry));
    }
    Entries(defaults)
}
