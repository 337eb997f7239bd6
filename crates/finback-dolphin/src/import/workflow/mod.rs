//! Putting one workflow's file together.

pub(super) mod schedule;
mod settings;

use super::actions::Draft;
use super::branches::Branches;
use super::definition::{Definition, Kind};
use super::flow::Flow;
use super::loose::Loose;
use super::values::Scope;
use super::yaml::{Entries, Entry, Node};
use super::{unique, waits};
use anyhow::Context;
use finback_workflow::quoted;
use std::collections::{BTreeMap, BTreeSet};

/// These go to `defaults` if all tasks agree on them.
const SHARED_KEYS: [&str; 7] =
    ["on", "user", "priority", "retries", "retry_delay", "max_retry_delay", "timeout"];

/// For a task that did not pass the check, why. After one it stays a `dolphin` task, and after two it is left to a person.
type Objections = BTreeMap<usize, Vec<String>>;

/// Gives the text, which has passed the check, and the notes.
pub fn convert(definition: &Definition, all: &[Definition]) -> anyhow::Result<(String, Vec<String>)> {
    let flow = Flow::new(definition, all)?;
    let mut objections = Objections::new();
    loop {
        let (text, notes, places) = write(&flow, &objections);
        let kinds: Vec<_> = finback_kinds::builtins().chain([crate::bridge::KIND]).collect();
        let Err(problems) = finback_workflow::parse(&text, &definition.name, &kinds) else {
            return Ok((text, notes));
        };
        let mut blamed = BTreeMap::new();
        for problem in problems {
            let below = text.lines().take(problem.at.line as usize).skip_while(|line| *line != "tasks:");
            let starts = below
                .filter(|line| line.strip_prefix("  ").is_some_and(|rest| !rest.starts_with([' ', '#'])));
            let place = starts.zip(&places).last().map(|(_, &place)| place);
            let place = place.filter(|place| objections.get(place).is_none_or(|earlier| earlier.len() < 2));
            blamed.entry(place.with_context(|| problem.message.clone())?).or_insert(problem.message);
        }
        for (place, why) in blamed {
            objections.entry(place).or_default().push(why);
        }
    }
}

/// Also gives, for each task in the text, the one that it comes from.
fn write(flow: &Flow, objections: &Objections) -> (String, Vec<String>, Vec<usize>) {
    let definition = flow.definition;
    let mut notes = definition.notes.clone();
    let mut file = Entries::default();
    let mut places = Vec::new();
    file.set("name", &definition.name);
    file.offer("description", definition.description.trim());
    schedule::write(definition, &mut file, &mut notes);
    if definition.timeout_minutes > 0 {
        file.set("deadline", settings::minutes(definition.timeout_minutes));
    }
    if definition.has_tenant && definition.tenant().is_none() {
        notes.push("the export does not name its tenant; to run as that user, add `user`, or `tenant` in a `dolphin` task".into());
    }
    file.offer("params", Node::Map(params(flow, &mut notes)));
    file.0[0].comments = notes.iter().map(|note| format!("TODO: {note}")).collect();

    let branches = Branches::new(flow);
    let mut tasks = Vec::new();
    let mut of_tasks = Vec::<(String, Vec<_>)>::new();
    let mut names = flow.tasks.iter().map(|task| task.name.clone()).collect();
    for &place in &flow.order {
        let (written, found) =
            task(flow, &branches, place, objections.get(&place).map_or(&[], Vec::as_slice), &mut names);
        places.extend(written.iter().map(|_| place));
        let first = tasks.len();
        tasks.extend(written);
        tasks[first].2 = found.iter().map(|note| format!("TODO: {note}")).collect();
        for note in found {
            let known = of_tasks.iter().position(|(other, _)| *other == note).unwrap_or(of_tasks.len());
            if known == of_tasks.len() {
                of_tasks.push((note, Vec::new()));
            }
            of_tasks[known].1.push(quoted(&flow.tasks[place].name));
        }
    }
    notes.extend(of_tasks.iter().map(|(note, names)| format!("{}: {note}", names.join(", "))));
    if tasks.iter().any(|(_, entries, _)| entries.get("dolphin").is_some()) {
        notes.push(
            "its `dolphin` tasks need `finback dolphin bridge`, and a DolphinScheduler worker behind that"
                .into(),
        );
    }
    file.offer("defaults", Node::Map(defaults(&mut tasks)));

    let mut entries = Entries::default();
    for (name, task, comments) in tasks {
        let stands_apart = !entries.0.is_empty();
        entries.0.push(Entry { key: name, value: Node::Map(task), comments, remark: None, stands_apart });
    }
    file.set("tasks", Node::Map(entries)).stands_apart = true;
    let mut text = String::new();
    file.write(0, &mut text);
    (text, notes, places)
}

/// A task's name, keys and comments.
type Written = (String, Entries, Vec<String>);

fn params(flow: &Flow, notes: &mut Vec<String>) -> Entries {
    let mut params = Entries::default();
    let globals = &flow.definition.globals;
    for global in globals
        .iter()
        .enumerate()
        .filter(|(place, it)| globals[place + 1..].iter().all(|later| later.prop != it.prop))
        .map(|(_, it)| it)
    {
        let name = flow.variable(&global.prop);
        let default = Scope::new(flow, None).default_of(global);
        if name != global.prop {
            notes.push(format!("the parameter {} is now `{name}`", quoted(&global.prop)));
        }
        match default.as_ref().map(|default| default.as_default()) {
            Ok(Some(text)) => {
                if text.contains("${") {
                    notes.push({
                        format!("the default of `{name}` names an unknown parameter, and stays text")
                    });
                }
                params.set(name, text);
            }
            Ok(None) => params.set(name, "").remark = Some("unless it is given, the tasks work it out"),
            Err(_) => _ = params.set(name, global.value()),
        }
    }
    params
}

/// A dependency on several runs becomes a chain of waits, of which the last has the task's name.
fn task(
    flow: &Flow,
    branches: &Branches,
    place: usize,
    objections: &[String],
    names: &mut BTreeSet<String>,
) -> (Vec<Written>, Vec<String>) {
    let task = &flow.tasks[place];
    let mut head = Entries::default();
    let mut waits = Vec::new();
    head.offer("description", task.settings["description"].text().trim());
    head.offer("needs", Node::list(task.needs.iter().map(|&need| &flow.tasks[need].name)));
    let mut draft = Draft::new(flow, place);
    if let [_, why] = objections {
        draft.unfinished(format!("it cannot be carried over, since {why}"));
        head.0.extend(draft.entries.0);
        return (vec![(task.name.clone(), head, Vec::new())], draft.notes);
    }
    branches.write(place, &mut head);
    let mut only_joins = Ok(false);
    match task.kind {
        Kind::SubWorkflow => draft.call(),
        Kind::Conditions | Kind::Switch => {
            only_joins = branches.review(place).map(|notes| draft.notes.extend(notes)).map(|()| true);
        }
        Kind::Dependent => {
            only_joins = waits::read(flow, task, &mut draft.notes)
                .map(|found| waits = found)
                .map(|()| waits.is_empty());
        }
        _ => draft = Draft::of_work(flow, place, objections.first()),
    }
    match only_joins {
        Ok(true) if task.kind == Kind::Dependent => _ = draft.entries.set("run", Node::Quoted("true".into())),
        Ok(true) => branches.write_choice(place, &mut draft.entries),
        Ok(false) => {}
        Err(why) => draft.unfinished(why),
    }
    if let Some(wait) = &waits.last() {
        wait.write(&mut draft.entries);
    }
    settings::write(&mut draft);
    if branches.allows_failure(place) {
        draft.entries.set("allow_failure", true).remark = Some("a condition follows");
    }

    let mut written = Vec::new();
    for wait in waits.iter().rev().skip(1).rev() {
        let name = unique(&format!("{}-{}", task.name, wait.workflow), names);
        wait.write(&mut head);
        head.0.extend(["timeout", "allow_failure"].iter().filter_map(|key| draft.entries.get(key)).cloned());
        written.push((name.clone(), std::mem::take(&mut head), Vec::new()));
        head.set("needs", Node::list([name]));
    }
    head.0.extend(draft.entries.0);
    written.push((task.name.clone(), head, Vec::new()));
    (written, draft.notes)
}

fn defaults(tasks: &mut [Written]) -> Entries {
    let sharing =
        |entry: &Entry| tasks.iter().filter(|(_, task, _)| task.get(&entry.key) == Some(entry)).count();
    // Waits and calls take only some of the defaults.
    let all_work =
        tasks.iter().all(|(_, task, _)| task.get("workflow").or(task.get("wait_for_run")).is_none());
    let bash = tasks.iter().filter_map(|(_, task, _)| task.get("shell")).find(|shell| shell.remark.is_some());
    let common = SHARED_KEYS
        .iter()
        .filter_map(|key| tasks[0].1.get(key))
        .filter(|entry| all_work && sharing(entry) == tasks.len());
    let defaults: Vec<_> =
        bash.into_iter().chain(common).filter(|entry| sharing(entry) > 1).cloned().collect();
    for (_, task, _) in tasks.iter_mut() {
        task.0.retain(|entry| !defaults.contains(entry));
    }
    Entries(defaults)
}
