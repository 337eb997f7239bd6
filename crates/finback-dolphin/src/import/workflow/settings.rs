//! Converts the settings that say where, when and how often a task runs.

use crate::import::actions::TaskDraft;
use crate::import::lenient::LenientJson;
use crate::import::yaml::Node;
use finback_workflow::{format_duration, quoted};
use serde_json::Value as Json;
use std::time::Duration;

pub fn minutes(count: u64) -> String {
    format_duration(Duration::from_secs(count.saturating_mul(60)))
}

fn rank(priority: &Json) -> i32 {
    ["LOWEST", "LOW", "MEDIUM", "HIGH", "HIGHEST"]
        .iter()
        .position(|name| priority == name)
        .map_or(0, |index| index as i32 - 2)
}

pub fn write(draft: &mut TaskDraft) {
    let old = &draft.task.settings;
    let has = |key| draft.entries.get(key).is_some();
    let is_wait = has("wait_for_run");
    let is_call = has("workflow");
    if !is_wait && !is_call {
        write_placement(draft);
    }
    let entries = &mut draft.entries;
    let notes = &mut draft.notes;
    let retries = old["failRetryTimes"].count();
    if !is_wait && retries > 0 {
        let pause =
            minutes(if old["failRetryInterval"].is_null() { 1 } else { old["failRetryInterval"].count() });
        entries.set("retries", retries.min(finback_workflow::limits::RETRIES.into()));
        entries.set("retry_delay", &pause);
        // DolphinScheduler's pause does not grow.
        if retries > 1 {
            entries.set("max_retry_delay", pause);
        }
    }
    let timeout = old["timeout"].count();
    if old["timeoutFlag"] == "OPEN" && timeout > 0 {
        if old["timeoutNotifyStrategy"].text().contains("FAILED") {
            entries.0.retain(|entry| entry.key != "timeout");
            entries.set("timeout", minutes(timeout));
        } else {
            notes.push(format!(
                "its timeout of {} did not stop it, and is left out; the workflow's `deadline` warns",
                minutes(timeout)
            ));
        }
    }
    if let delay @ 1.. = old["delayTime"].count() {
        entries.set("delay", minutes(delay));
    }
    if old["isCache"] == "YES" {
        notes.push("its results were cached, and it now runs every time".into());
    }
    if old["taskExecuteType"] == "STREAM" {
        notes.push("it was a streaming task, and now runs like any other".into());
    }
    let files = draft.task.locals.iter().filter(|it| it.data_type.as_deref() == Some("FILE"));
    notes.extend(files.map(|it| {
        format!(
            "its parameter {} passed a file; use `artifacts` for {}",
            quoted(&it.prop),
            quoted(it.value())
        )
    }));
}

fn write_placement(draft: &mut TaskDraft) {
    let old = &draft.task.settings;
    let definition = draft.scope.graph.definition;
    let entries = &mut draft.entries;
    let notes = &mut draft.notes;
    let is_bridged = entries.get("dolphin").is_some();
    let group = [&old["workerGroup"], &definition.schedule["workerGroup"]]
        .map(LenientJson::text)
        .into_iter()
        .find(|it| !it.is_empty() && it != "default");
    if let Some(group) = group {
        notes.push(format!(
            "it needs a {} with `--label group={group}`",
            if is_bridged { "bridge" } else { "worker" }
        ));
        entries.set("on", Node::map([("group", group)]));
    }
    entries.set_unless_empty("user", definition.tenant().filter(|_| !is_bridged).unwrap_or_default());
    // In DolphinScheduler, the workflow's priority counts before the task's.
    let priority = 10 * rank(&definition.schedule["processInstancePriority"]) + rank(&old["taskPriority"]);
    if priority != 0 {
        entries.set("priority", priority);
    }
    if let id @ 1.. = old["taskGroupId"].count() {
        notes.push(format!("run `finback pool set task-group-{id} SIZE` with the size of its task group"));
        entries.set("pool", format!("task-group-{id}"));
    }
    match (old["cpuQuota"].count(), old["memoryMax"].count()) {
        (0, 0) => {}
        _ if is_bridged => notes.push("its limits on CPU and memory are left out".into()),
        (percent, megabytes) => {
            if percent > 0 {
                entries.set("cpus", percent as f64 / 100.0);
            }
            if megabytes > 0 {
                entries.set("memory", format!("{megabytes}MiB"));
            }
        }
    }
    if old["environmentCode"].count() > 0 || !old["environmentName"].is_blank() {
        let name = crate::import::lenient::first_of(old, &["environmentName", "environmentCode"]).text();
        let target = if is_bridged { "`environment`" } else { "`env`, or into its script" };
        notes.push(format!("the export lacks the text of its environment {name}; put that under {target}"));
    }
}
