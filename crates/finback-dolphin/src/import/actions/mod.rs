//! Converts what a task does: its script, request, query, call or plug-in.

mod http;
mod plugin;
mod python;
mod shell;
mod shell_quoting;
mod slots;
mod sql;

use super::definition::{Definition, Task, TaskType};
use super::graph::TaskGraph;
use super::lenient::LenientJson;
use super::push_unique;
use super::values::{Scope, Untranslatable};
use super::yaml::{Entries, Node};
use finback_workflow::quoted;
use serde_json::{Map, Value as Json};

/// The console writes these keys for every type of task, so they are not reported as left over.
const COMMON_KEYS: [&str; 5] = ["localParams", "varPool", "conditionResult", "dependence", "switchResult"];

/// One task while it is being converted.
pub struct TaskDraft<'a> {
    pub scope: Scope<'a>,
    pub task: &'a Task,
    /// The keys of the task's `taskParams` that have not been converted yet.
    unconverted: Map<String, Json>,
    pub entries: Entries,
    pub notes: Vec<String>,
}

impl<'a> TaskDraft<'a> {
    pub fn new(graph: &'a TaskGraph<'a>, index: usize) -> Self {
        let task = &graph.tasks[index];
        let mut unconverted = task.params.as_object().cloned().unwrap_or_default();
        unconverted.retain(|key, value| !COMMON_KEYS.contains(&&key[..]) && !value.is_blank());
        Self {
            scope: Scope::new(graph, Some(index)),
            task,
            unconverted,
            entries: Entries::default(),
            notes: Vec::new(),
        }
    }

    /// Converts a task that needs a worker. `validation_error` says why its native form was refused, if it was.
    pub fn for_worker(graph: &'a TaskGraph<'a>, index: usize, validation_error: Option<&String>) -> Self {
        let mut draft = Self::new(graph, index);
        let native = match draft.task.kind {
            _ if let Some(why) = validation_error => Err(why.clone()),
            TaskType::Shell => shell::convert(&mut draft),
            TaskType::Python => python::convert(&mut draft),
            TaskType::Http => http::convert(&mut draft),
            TaskType::Sql if draft.task.params["type"] == "POSTGRESQL" => sql::convert(&mut draft),
            _ => Err(String::new()),
        };
        match native {
            Ok(()) => draft.note_unconverted(),
            Err(why) => {
                draft = Self::new(graph, index);
                if !why.is_empty() {
                    draft.notes.push(format!("it stays a `dolphin` task, since {why}"));
                }
                plugin::convert(&mut draft);
            }
        }
        draft
    }

    /// Makes this a task that fails until a person has written it.
    pub fn unfinished(&mut self, why: String) {
        self.notes.push(format!("{why}; it fails until you replace its `run`"));
        self.entries.set(
            "run",
            Node::Code("echo 'This task was not carried over; see its TODO.' >&2; exit 1".into()),
        );
    }

    /// Converts a sub-workflow task into a call.
    pub fn call(&mut self) {
        let graph = self.scope.graph;
        let code = self.task.called_code().unwrap_or_default();
        let (name, note) = Definition::name_of(graph.all, &code);
        let mut params = Entries::default();
        let called =
            Definition::find(graph.all, &code).and_then(|called| TaskGraph::new(called, graph.all).ok());
        if let Some(called) = &called {
            for global in &called.definition.globals {
                match self.scope.outer_value(&global.prop) {
                    Ok(Some(value)) => {
                        params.set(called.variable(&global.prop), value.template());
                    }
                    Ok(None) => {}
                    Err(why) => {
                        self.notes.push(format!("{} is not passed on, since {why}", quoted(&global.prop)));
                    }
                }
            }
        }
        let has_values = !graph.definition.globals.is_empty() || self.task.inputs().next().is_some();
        if let Some(note) = note {
            self.notes
                .push(note + if has_values { ", and pass on the parameters that it needs" } else { "" });
        }
        for output in self.task.outputs() {
            self.notes.push(format!("give the called workflow {} under its `outputs`", quoted(&output.prop)));
        }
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
        push_unique(&mut self.notes, note);
    }

    fn take(&mut self, key: &str) -> Json {
        self.unconverted.remove(key).unwrap_or_default()
    }

    /// Takes the task's resource files, and returns their paths as the task sees them.
    fn take_resources(&mut self) -> Vec<String> {
        let listed = self.take("resourceList");
        listed.items().iter().filter_map(|resource| self.resource(resource)).collect()
    }

    fn resource(&mut self, resource: &Json) -> Option<String> {
        let name = super::lenient::first_of(resource, &["resourceName", "res"]).text();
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

    /// Returns the name of the secret that holds the data source with this id.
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

    fn note_unconverted(&mut self) {
        for (key, value) in std::mem::take(&mut self.unconverted) {
            if value != false && value != 0 {
                self.notes.push(format!("{} is not carried over: {}", quoted(&key), quoted(&value.text())));
            }
        }
    }
}
