//! Puts the Python SDK's YAML into the form of a 3.x export. Its workflows and tasks have no codes, so their names
//! serve as those.

mod plugins;
mod tasks;

use super::Read;
use super::lenient::LenientJson;
use super::push_unique;
use anyhow::{Context, anyhow, ensure};
use finback_workflow::quoted;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

const DEFAULT_ZONE: &str = "Asia/Shanghai";
const MAX_DEPTH: usize = 16;

pub struct Loader<'a> {
    read: Read<'a>,
    open: Vec<PathBuf>,
    exports: Vec<Value>,
}

/// A mapping from which keys are taken as they are understood.
struct Keys(Map<String, Value>);

impl Keys {
    fn of(value: &Value) -> Self {
        Self(value.as_object().cloned().unwrap_or_default())
    }

    fn take(&mut self, key: &str) -> Value {
        self.0.remove(key).unwrap_or_default()
    }

    fn take_or(&mut self, key: &str, default: impl Into<Value>) -> Value {
        Some(self.take(key)).filter(|value| !value.is_null()).unwrap_or(default.into())
    }
}

impl<'a> Loader<'a> {
    pub fn new(read: Read<'a>) -> Self {
        Self { read, open: Vec::new(), exports: Vec::new() }
    }

    /// Returns the file's workflow as an export, together with the workflows that it names with `$WORKFLOW`.
    pub fn load(&mut self, file: &Path, text: &str) -> anyhow::Result<Vec<Value>> {
        self.add(file, text)?;
        Ok(std::mem::take(&mut self.exports))
    }

    /// Adds the file's workflow to the exports, and returns its name.
    fn add(&mut self, file: &Path, text: &str) -> anyhow::Result<String> {
        ensure!(
            self.open.len() < MAX_DEPTH && !self.open.iter().any(|open| open == file),
            "its `$WORKFLOW` leads back to itself"
        );
        let mut whole = finback_workflow::parse_as_json(text).map_err(|problems| {
            let problem = &problems[0];
            match &problem.help {
                Some(help) => anyhow!("line {}: {}; {help}", problem.at.line, problem.message),
                None => anyhow!("line {}: {}", problem.at.line, problem.message),
            }
        })?;
        ensure!(
            !whole["workflow"]["name"].is_blank() && whole["tasks"].is_array(),
            "it is neither the console's JSON nor the Python SDK's YAML, which has a `workflow` with a `name`, and a list of `tasks`"
        );
        let mut notes = Vec::new();
        self.open.push(file.into());
        self.fill_in(&mut whole, &mut notes)?;
        self.open.pop();
        self.exports.push(export(&whole, notes)?);
        Ok(whole["workflow"]["name"].text())
    }

    /// Replaces `$FILE`, `$WORKFLOW` and `$ENV`, as the SDK does when it reads a file.
    fn fill_in(&mut self, value: &mut Value, notes: &mut Vec<String>) -> anyhow::Result<()> {
        let text = match value {
            Value::Array(items) => {
                for item in items {
                    self.fill_in(item, notes)?;
                }
                return Ok(());
            }
            Value::Object(entries) => {
                for (key, entry) in entries {
                    if key != "project_name" {
                        self.fill_in(entry, notes)?;
                    }
                }
                return Ok(());
            }
            Value::String(text) => text,
            _ => return Ok(()),
        };
        let folder = self.open.last().and_then(|file| file.parent()).unwrap_or(Path::new(""));
        let named = |start: &str| Some(folder.join(text.trim().strip_prefix(start)?.strip_suffix("\"}")?));
        if let Some(path) = named("$FILE{\"") {
            *text = (self.read)(&path)?.trim_start_matches('\u{feff}').into();
        } else if let Some(path) = named("$WORKFLOW{\"") {
            *text =
                self.add(&path, &(self.read)(&path)?).with_context(|| format!("in {}", path.display()))?;
        }
        if text.contains("${CONFIG") || text.contains("$CONFIG{") {
            notes.push(format!("fill in {}, which came from the SDK's configuration", quoted(text)));
        }
        if text.contains("$ENV{") {
            let note = "the SDK took each `$ENV{NAME}` from whoever submitted the file; it is now `${NAME}`, which only a shell script expands, on its worker";
            push_unique(notes, note.to_owned());
            *text = text.replace("$ENV{", "${");
        }
        Ok(())
    }
}

fn export(whole: &Value, mut notes: Vec<String>) -> anyhow::Result<Value> {
    let mut keys = Keys::of(&whole["workflow"]);
    let name = keys.take("name");
    let crontab = keys.take("schedule");
    if !crontab.is_null() && !keys.0.contains_key("timezone") {
        notes.push(format!("it names no time zone, so it has the SDK's default, {DEFAULT_ZONE}"));
    }
    let states =
        [keys.take("release_state"), keys.take("online_schedule")].map(|state| state.text().to_lowercase());
    let schedule = json!({
        "crontab": crontab,
        "timezoneId": keys.take_or("timezone", DEFAULT_ZONE),
        "startTime": keys.take("start_time"),
        "endTime": keys.take("end_time"),
        "warningType": keys.take("warning_type").text().to_uppercase(),
        "workerGroup": keys.take("worker_group"),
        "tenantCode": keys.take("tenant"),
        "wasOffline": states[0] == "offline" || states[1] == "false",
    });
    let head = json!({
        "name": name,
        "code": name,
        "description": keys.take("description"),
        "globalParams": tasks::properties(&keys.take("param"), "IN"),
        "executionType": keys.take("execution_type"),
        "timeout": keys.take("timeout"),
    });
    let left =
        keys.0.keys().filter(|key| !["run", "project", "user", "warning_group_id"].contains(&key.as_str()));
    notes.extend(left.map(|key| format!("{} is not carried over", quoted(key))));

    let mut edges = Vec::new();
    let read = |task: &Value| {
        tasks::read(task, &mut edges).with_context(|| format!("in the task {}", quoted(&task["name"].text())))
    };
    let tasks = whole["tasks"].items().iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let relations = Value::from_iter(
        edges.iter().map(|(before, after)| json!({"preTaskCode": before, "postTaskCode": after})),
    );
    Ok(
        json!({"processDefinition": head, "taskDefinitionList": tasks, "processTaskRelationList": relations, "schedule": schedule, "notes": notes}),
    )
}
