//! What a task does.

mod http;
mod plugin;
mod python;
mod shell;
mod shell_quoting;
mod slots;
mod sql;

use super::definition::{Definition, Kind, Task};
use super::flow::Flow;
use super::loose::Loose;
use super::values::{Scope, Untranslatable};
use super::yaml::{Entries, Node};
use finback_workflow::quoted;
use serde_json::{Map, Value as Json};

/// Keys that the console writes for every type, and that mean something only where they are taken.
const COMMON_KEYS: [&str; 5] = ["localParams", "varPool", "conditionResult", "dependence", "switchResult"];

/// One task on its way into the file.
pub struct Draft<'a> {
    pub scope: Scope<'a>,
    pub task: &'a Task,
    /// Of its `taskParams`, what has not been understood yet.
    left: Map<String, Json>,
    pub entries: Entries,
    pub notes: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(flow: &'a Flow<'a>, place: usize) -> Self {
        let task = &flow.tasks[place];
        let mut left = task.params.as_object().cloned().unwrap_or_default();
        left.retain(|key, value| !COMMON_KEYS.contains(&&key[..]) && !value.is_blank());
        Self {
            scope: Scope::new(flow, Some(place)),
            task,
            left,
            entries: Entries::default(),
            notes: Vec::new(),
        }
    }

    /// For a task that needs a worker. `objection` says why it cannot be a native one.
    pub fn of_work(flow: &'a Flow<'a>, place: usize, objection: Option<&String>) -> Self {
        let mut draft = Self::new(flow, place);
        let native = match draft.task.kind {
            _ if let Some(why) = objection => Err(why.clone()),
            Kind::Shell => shell::convert(&mut draft),
            Kind::Python => python::convert(&mut draft),
            Kind::Http => http::convert(&mut draft),
            Kind::Sql if draft.task.params["type"] == "POSTGRESQL" => sql::convert(&mut draft),
            _ => Err(String::new()),
        };
        match native {
            Ok(()) => draft.note_what_is_left(),
            Err(why) => {
                draft = Self::new(flow, place);
                if !why.is_empty() {
                    draft.notes.push(format!("it stays a `dolphin` task, since {why}"));
                }
                plugin::convert(&mut draft);
            }
        }
        draft
    }

    /// A task that fails until a person has written it.
    pub fn unfinished(&mut self, why: String) {
        self.notes.push(format!("{why}; it fails until you replace its `run`"));
        self.entries.set(
            "run",
            Node::Code("echo 'This task was not carried over; see its TODO.' >&2; exit 1".into()),
        );
    }

    pub fn call(&mut self) {
        let flow = self.scope.flow;
        let code = self.task.called_code().unwrap_or_default();
        let (name, note) = Definition::name_of(flow.all, &code);
        let mut params = Entries::default();
        let called = Definition::find(flow.all, &code).and_then(|called| Flow::new(called, flow.all).ok());
        for (global, variable) in called.iter().flat_map(|it| {
            it.definition.globals.iter().map(|global| (&global.prop, it.variable(&global.prop)))
        }) {
            match self.scope.outer_value(global) {
                Ok(value) => {
                    if let Some(value) = value {
                        _ = params.set(&variable, value.template());
                    }
                }
                Err(why) => self.notes.push(format!("{} is not passed on, since {why}", quoted(global))),
            }
        }
        let has_values = !flow.definition.globals.is_empty() || self.task.inputs().next().is_some();
        self.notes.extend(
            note.map(|note| {
                note + if has_values { ", and pass on the parameters that it needs" } else { "" }
            }),
        );
        self.notes.extend(
            self.task
                .outputs()
                .map(|it| format!("give the called workflow {} under its `outputs`", quoted(&it.prop))),
        );
        if !matches!(&self.task.settings["workerGroup"].text()[..], "" | "default")
            || self.task.settings["environmentCode"].count() > 0
        {
            self.notes.push("it handed its worker group and environment to the called workflow; set them under `defaults` there".into());
        }
        let call = if params.0.is_empty() {
            name.into()
        } else {
            Node::map([("name", name.into()), ("params", Node::Map(params))])
        };
        self.entries.set("workflow", call);
    }

    fn note(&mut self, note: String) {
        self.notes.extend(Some(note).filter(|note| !self.notes.contains(note)));
    }

    fn take(&mut self, key: &str) -> Json {
        self.left.remove(key).unwrap_or_default()
    }

    /// The paths of its resource files, as the task sees them.
    fn take_resources(&mut self) -> Vec<String> {
        let listed = self.take("resourceList");
        listed.items().iter().filter_map(|resource| self.resource(resource)).collect()
    }

    fn resource(&mut self, resource: &Json) -> Option<String> {
        let name = super::loose::either(resource, &["resourceName", "res"]).text();
        if name.is_empty() {
            self.notes.push(format!(
                "the export knows one of its resource files only by the id {}; add that by its name",
                resource["id"]
            ));
            return None;
        }
        Some(
            name.split_once("/resources/").map_or(&name[..], |(_, path)| path).trim_start_matches('/').into(),
        )
    }

    /// The secret that holds a data source.
    fn secret_of(&self, id: &str) -> String {
        let name = self.task.settings["dataSourceNames"][id].as_str().unwrap_or(id).to_uppercase();
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() {
                c.to_string()
            } else if c.is_ascii() {
                "_".into()
            } else {
                format!("{:X}", c as u32)
            }
        };
        format!("DATASOURCE_{}", name.chars().map(safe).collect::<String>())
    }

    fn script(&mut self) -> Result<String, Untranslatable> {
        let script = self.take("rawScript").text().replace("\r\n", "\n");
        let files = self.take_resources();
        if !files.is_empty() {
            self.notes.push(format!(
                "put its resource files beside this one, and add `files: [{}]`",
                files.join(", ")
            ));
        }
        if script.trim().is_empty() { Err("its script is empty".into()) } else { Ok(script) }
    }

    fn set_run(&mut self, script: &str) {
        let script = script.trim_start_matches('\n').trim_end_matches('\n');
        if script.contains("{{") && script.contains("}}") {
            self.entries.set("verbatim", true);
        }
        self.entries.set(
            "run",
            Node::Code(if script.contains('\n') { format!("{script}\n") } else { script.into() }),
        );
    }

    fn note_what_is_left(&mut self) {
        let left =
            std::mem::take(&mut self.left).into_iter().filter(|(_, value)| *value != false && *value != 0);
        self.notes.extend(
            left.map(|(key, value)| {
                format!("{} is not carried over: {}", quoted(&key), quoted(&value.text()))
            }),
        );
    }
}
