//! Reads what a task does: its command, call, wait, approval or kind.

use super::Reader;
use super::expressions::Secrets;
use super::shapes::Entry;
use crate::expression::{Data, Escape};
use crate::kind::{Field, Job, Kind, Shape};
use crate::problem::{Problem, quoted};
use crate::yaml::{Node, Style, Value};
use crate::{Action, Approvers, Awaited, Call, Flow, RunWait, keys, limits};
use std::collections::BTreeMap;

impl Reader<'_> {
    pub(super) fn action_keys(&self) -> impl Iterator<Item = &'static str> {
        keys::ACTIONS.iter().map(|key| key.name).chain(self.kinds.iter().map(|kind| kind.name))
    }

    /// Reads an entry that has one of the [`action_keys`](Self::action_keys).
    pub(super) fn action(&mut self, entry: &Entry, flow: &mut Flow) -> Option<Action> {
        match entry.key {
            "run" => self.command(entry),
            "function" => self.function(entry),
            "workflow" => self.call(entry),
            "wait_for_run" => self.wait_for_run(entry),
            "approval" => self.approval(entry, &mut flow.approvers),
            name => self.job(self.kinds.iter().find(|kind| kind.name == name)?, entry),
        }
    }

    fn approval(&mut self, whole: &Entry, approvers: &mut Approvers) -> Option<Action> {
        let mut question = None;
        for entry in self.fields(whole, &keys::names(keys::APPROVAL), &["question"]) {
            match entry.key {
                "question" => question = self.template(entry.value, "`approval`", Secrets::Refused),
                "by" if Self::items(entry.value).is_empty() => {
                    self.refuse(entry.at, "`by` names no user", "leave it out, and any operator may approve");
                }
                "by" => approvers.users = self.names(&entry).iter().map(|name| name.to_lowercase()).collect(),
                _ => approvers.excludes_starter = self.flag(&entry),
            }
        }
        Some(Action::Approval(Box::new(question?)))
    }

    fn call(&mut self, whole: &Entry) -> Option<Action> {
        let mut workflow = None;
        let mut params = BTreeMap::new();
        let mut at = None;
        let entries = self.fields(whole, &keys::names(keys::CALL), &["name"]);
        let project = self.project_in(&entries);
        for entry in entries {
            match entry.key {
                "name" => workflow = self.name(&entry).map(|name| project.name(&name)),
                "project" => {}
                "params" => params = self.templates(entry.value, "`params`", Secrets::Refused),
                _ => at = self.template(entry.value, "`at`", Secrets::Refused),
            }
        }
        Some(Action::Call(Box::new(Call { workflow: workflow?, params, at, backfill: None })))
    }

    fn wait_for_run(&mut self, whole: &Entry) -> Option<Action> {
        let mut workflow = None;
        let mut date = None;
        let mut awaited = Awaited::SoFar;
        let entries = self.fields(whole, &keys::names(keys::WAIT_FOR_RUN), &["workflow"]);
        let project = self.project_in(&entries);
        for entry in entries {
            let chosen = match entry.key {
                "project" => continue,
                "workflow" => {
                    workflow = self.name(&entry).map(|name| project.name(&name));
                    continue;
                }
                "date" => {
                    date = self.template(entry.value, "`date`", Secrets::Refused);
                    continue;
                }
                "at" => self.template(entry.value, "`at`", Secrets::Refused).map(Awaited::Firing),
                "whole" => self.flag(&entry).then_some(Awaited::WholeDay),
                _ => self.flag(&entry).then_some(Awaited::AnyRun),
            };
            let Some(chosen) = chosen else { continue };
            if awaited != Awaited::SoFar {
                self.refuse(entry.at, "`whole`, `at` and `any` rule each other out", "keep one of them");
            }
            awaited = chosen;
        }
        Some(Action::WaitForRun(Box::new(RunWait { workflow: workflow?, date, awaited })))
    }

    fn job(&mut self, kind: &Kind, whole: &Entry) -> Option<Action> {
        let names = |only_required: bool| -> Vec<_> {
            kind.fields
                .iter()
                .filter(|field| field.required || !only_required)
                .map(|field| field.name)
                .collect()
        };
        let mut job = Job {
            kind: kind.name.into(),
            subject: String::new(),
            polls: kind.polls,
            fields: BTreeMap::new(),
        };
        for entry in self.fields(whole, &names(false), &names(true)) {
            let index = kind.fields.iter().position(|field| field.name == entry.key)?;
            if index == 0
                && let Value::Text(text, _) = &entry.value.value
            {
                job.subject = text.chars().take(limits::NAME_CHARS).collect();
            }
            if let Some(data) = self.field(&kind.fields[index], &entry) {
                job.fields.insert(entry.key.to_owned(), data);
            }
        }
        Some(Action::Kind(Box::new(job)))
    }

    fn field(&mut self, field: &Field, entry: &Entry) -> Option<Data> {
        let node = entry.value;
        let what = quoted(entry.key);
        let text = |reader: &mut Self, node: &Node, escape| {
            let data = reader.text_data(node, &what, escape)?;
            match &data {
                Data::Text(template, _) if !template.has_expressions() => {
                    reader.accept(node.at, (field.check)(template.source())).map(|()| data)
                }
                _ => Some(data),
            }
        };
        match field.shape {
            Shape::Text(escape) => text(self, node, escape),
            Shape::Flag => Some(Data::Raw(self.flag(entry).to_string())),
            Shape::Json => self.data(node, true, Secrets::Allowed).map(|data| Data::Quoted(Box::new(data))),
            Shape::Verbatim => Some(Data::Raw(self.json(node).to_string())),
            Shape::Code => self.parsed(node, &what, |code| {
                (field.check)(code).map(|()| Data::Raw(serde_json::Value::from(code).to_string()))
            }),
            Shape::List => Some(Data::List(
                Self::items(node).iter().filter_map(|item| text(self, item, Escape::None)).collect(),
            )),
            Shape::Map => {
                let entries = self.entries(node, &what, "name");
                let entries = entries
                    .iter()
                    .filter_map(|it| Some((it.key.to_owned(), text(self, it.value, Escape::None)?)));
                Some(Data::Map(entries.collect()))
            }
        }
    }

    fn command(&mut self, entry: &Entry) -> Option<Action> {
        let node = entry.value;
        let (command, size) = match &node.value {
            Value::List(items) => {
                let words: Vec<_> =
                    items.iter().map(|item| self.value(item, "an argument").map(Box::from)).collect();
                let words: Box<[Box<str>]> = words.into_iter().collect::<Option<_>>()?;
                for (word, item) in words.iter().zip(items.iter()) {
                    self.refuse_expressions_in_command(word, item.at);
                }
                let size = words.iter().map(|word| word.len() + 1).sum();
                (Action::Argv(words), size)
            }
            _ => {
                let script = self.text(node, "`run`")?;
                self.refuse_expressions_in_command(script, node.at);
                (Action::Script(script.into()), script.len())
            }
        };
        let problem = match &command {
            _ if size > limits::COMMAND_BYTES => Problem::new(
                node.at,
                format!("`run` is over the limit of {} MiB", limits::COMMAND_BYTES >> 20),
            )
            .help("move it into a file that the task runs"),
            Action::Script(_) if matches!(node.value, Value::Text(_, Style::PlainJoined)) => {
                Problem::new(node.at, "YAML would join these lines into one command")
                    .help("start with `run: |` to keep the lines, or with `run: >` to join them")
            }
            Action::Script(script) if script.contains('\0') => {
                Problem::new(node.at, "`run` holds a NUL character")
            }
            Action::Script(script) if script.trim().is_empty() => Problem::new(entry.at, "`run` is empty"),
            Action::Argv(words) if words.first().is_none_or(|program| program.is_empty()) => {
                Problem::new(node.at, "`run` names no program")
            }
            Action::Argv(words) if reads_as_shell_text(&words[0]) => Problem::new(
                node.at,
                format!("{} is not a program's name", quoted(&words[0])),
            )
            .help(
                "a list is one program and its arguments; put shell commands under `run: |`, one to a line",
            ),
            _ => return Some(command),
        };
        self.report(problem);
        None
    }
}

/// Catches `[ -f x ]`, which YAML reads as a list, and a list of command lines. A path with spaces passes.
fn reads_as_shell_text(program: &str) -> bool {
    let mut words = program.split_whitespace();
    match (words.next(), words.next()) {
        (Some(first), Some(second)) => !first.contains('/') || second.starts_with('-'),
        _ => program.starts_with('-'),
    }
}
