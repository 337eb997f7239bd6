//! Stored workflows and their schedules.

use crate::{ConcurrencyStatus, RunSummary, Time, TriggerSource, TriggerStatus, WaitingPeriod};
use finback_core::{Blob, ReasonCode, RunId};
use finback_workflow::schedule::{Missed, Overlap};
use finback_workflow::{ParamRule, Project, Variables};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// All of its workflows are stored, or none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Application {
    pub workflows: Vec<WorkflowFile>,
    /// For schedules that name no zone. Default: the master's.
    pub timezone: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    /// The commit that the files are of, with `+changes` behind it if they differ from that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Delete each workflow that was last applied from in or below one of these, and is not among `workflows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prune: Vec<FileOrigin>,
    /// The master fills this in.
    #[serde(skip)]
    pub by: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowFile {
    pub source: String,
    pub default_name: Option<String>,
    /// Its `files`, uploaded beforehand.
    pub files: Option<Blob>,
    /// For an edit of the stored text: the version that it began with, or 0 for a new workflow. It is refused if
    /// that is no longer the latest, or if it changes the name or `files`.
    pub replaces: Option<u32>,
    /// Without it, the workflow keeps the origin that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<FileOrigin>,
}

/// Where a workflow's file is kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOrigin {
    /// A repository, or a machine.
    pub source: String,
    /// The path within that.
    pub path: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkflowsQuery {
    /// Only workflows that have each of these tags.
    pub tag: Vec<String>,
    pub owner: Option<String>,
}

impl WorkflowsQuery {
    /// Case does not matter.
    pub fn matches(&self, workflow: &WorkflowStatus) -> bool {
        let is_same = |first: &String, second: &String| first.to_lowercase() == second.to_lowercase();
        self.tag.iter().all(|wanted| workflow.tags.iter().any(|tag| is_same(tag, wanted)))
            && self.owner.iter().all(|wanted| workflow.owner.iter().any(|owner| is_same(owner, wanted)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub number: u32,
    #[schemars(with = "Time")]
    pub applied_at: Timestamp,
    /// The user who applied it, unless that was the owner.
    pub by: Option<String>,
    pub commit: Option<String>,
    pub source: String,
    /// The zone of its schedule.
    pub timezone: Option<String>,
    pub files: Option<Blob>,
}

/// An edit of a version that is no longer the latest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// The version that the edit began with.
    pub base: u32,
    pub source: String,
}

/// An edit, merged with all that was saved since it began. Nothing is stored yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Merged {
    /// Where both sides have changed a line, it has both, between `<<<<<<<`, `=======` and `>>>>>>>`.
    pub source: String,
    /// How many such places there are.
    pub conflicts: u32,
    /// The version that it is now based on.
    pub latest: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Unchanged,
    /// Its source no longer has it.
    Pruned,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// For one that is pruned, where its file was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<FileOrigin>,
    pub name: String,
    pub change: Change,
    pub version: u32,
    /// The version that an update replaces.
    pub previous: Option<Version>,
    /// The first of `schedules`.
    pub schedule: Option<ScheduleStatus>,
    pub schedules: Vec<ScheduleStatus>,
    pub triggers: Vec<TriggerStatus>,
    pub paused: bool,
    /// Its project keeps all schedules and triggers off.
    #[serde(default)]
    pub triggers_off: bool,
    /// What it needs that the cluster does not have yet.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowStatus {
    pub name: String,
    pub description: Option<String>,
    #[serde(default)]
    pub tags: BTreeSet<String>,
    pub owner: Option<String>,
    pub origin: Option<FileOrigin>,
    pub version: u32,
    pub paused: bool,
    /// Its project keeps all schedules and triggers off.
    #[serde(default)]
    pub triggers_off: bool,
    pub params: BTreeMap<String, Option<String>>,
    /// The types, choices and descriptions of the parameters that have any.
    #[serde(default)]
    pub param_rules: BTreeMap<String, ParamRule>,
    /// It has tasks with `cache` or with Python packages, which `no_cache` bears on.
    #[serde(default)]
    pub uses_cache: bool,
    pub tasks: u32,
    /// The first of `schedules`.
    pub schedule: Option<ScheduleStatus>,
    pub schedules: Vec<ScheduleStatus>,
    pub triggers: Vec<TriggerStatus>,
    /// The zone that decides the day of its runs, if it has one.
    pub timezone: Option<String>,
    pub concurrency: Option<ConcurrencyStatus>,
    /// The next time by which all that is due must be done, as RFC 3339.
    pub next_deadline: Option<String>,
    /// The events that wait to start a run.
    pub events_waiting: u64,
    /// The latest periods that wait for the workflows it runs after, newest first.
    pub periods: Vec<WaitingPeriod>,
    /// How many such periods there are.
    pub periods_waiting: u32,
    /// Firings that wait for an earlier run to end.
    pub owed: u32,
    /// The latest, oldest first.
    pub skipped: Vec<Skipped>,
    pub last_run: Option<RunSummary>,
}

impl WorkflowStatus {
    /// Whether anything starts it but a person or a call.
    pub fn starts_by_itself(&self) -> bool {
        !self.schedules.is_empty() || !self.triggers.is_empty()
    }

    pub fn follows_others(&self) -> bool {
        self.triggers.iter().any(|trigger| matches!(trigger.on, TriggerSource::After { .. }))
    }

    /// The next firing of any of its schedules.
    pub fn next_firing(&self) -> Option<Timestamp> {
        self.schedules.iter().filter_map(|schedule| schedule.next.first()?.parse().ok()).min()
    }
}

/// What would fail, or wait for ever, without a workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dependants {
    /// The stored workflows that call it.
    pub callers: Vec<String>,
    /// The stored workflows that wait for its runs.
    pub waiters: Vec<String>,
    /// The stored workflows that run after it.
    pub followers: Vec<String>,
    /// Its unfinished backfills.
    pub backfills: Vec<RunId>,
    /// How many other unfinished runs call it or wait for it.
    pub runs: u32,
    /// Firings that wait for an earlier run to end.
    pub owed: u32,
    /// Events that wait to start a run.
    pub events: u64,
    /// The projects that it is shared with.
    #[serde(default)]
    pub shared_with: Vec<Project>,
}

impl Dependants {
    /// What deleting the workflow does to each of them.
    pub fn warnings(&self) -> Vec<String> {
        const NAMED: usize = 5;
        fn list(names: &[impl std::fmt::Display]) -> String {
            finback_workflow::some_of(names, NAMED, names.len())
        }
        let warnings = [
            (
                self.callers.len(),
                format!("these workflows call it, and will fail without it: {}", list(&self.callers)),
            ),
            (
                self.waiters.len(),
                format!("these workflows wait for it, and will not end: {}", list(&self.waiters)),
            ),
            (
                self.followers.len(),
                format!("these workflows run after it, and will no longer start: {}", list(&self.followers)),
            ),
            (
                self.shared_with.len(),
                format!("it is shared with these projects: {}", list(&self.shared_with)),
            ),
            (self.events as usize, format!("waiting events that will start no run: {}", self.events)),
            (
                self.backfills.len(),
                format!("a backfill is running, whose other runs will fail: {}", list(&self.backfills)),
            ),
            (self.runs as usize, format!("unfinished runs that call it or wait for it: {}", self.runs)),
            (self.owed as usize, format!("waiting firings that will not run: {}", self.owed)),
        ];
        warnings.into_iter().filter(|&(count, _)| count > 0).map(|(_, warning)| warning).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleStatus {
    pub rule: String,
    pub timezone: String,
    pub overlap: Overlap,
    pub missed: Missed,
    /// The parameters of its runs.
    pub params: Variables,
    /// As RFC 3339, with the zone's offset.
    pub next: Vec<String>,
}

/// Firings in a row that started no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    #[schemars(with = "Time")]
    pub first: Timestamp,
    #[schemars(with = "Time")]
    pub last: Timestamp,
    /// `None` if they were too many to count.
    pub count: Option<u64>,
    pub reason: String,
    #[serde(default)]
    pub code: ReasonCode,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    pub params: Variables,
    /// The scheduled time, or a date or time in the schedule's zone. Default: now.
    pub at: Option<String>,
    /// A second start of this workflow with the same key returns the first one's run.
    pub key: Option<String>,
    /// Its success starts none of the workflows that run after it.
    pub no_downstream: bool,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
    /// The master fills this in.
    #[serde(skip)]
    pub by: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backfill {
    /// Dates or times, both included. Without an offset they are in the schedule's zone. With `missing`, they may be
    /// left out, and are then the workflow's first firing and now.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Only the firings that are missing, have failed or are stale.
    #[serde(default)]
    pub missing: bool,
    /// Rerun each firing's latest run from this task on, with the latest version.
    pub from_task: Option<String>,
    /// Its runs start none of the workflows that run after theirs.
    #[serde(default)]
    pub no_downstream: bool,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
    /// How many runs at once. Default: 1.
    pub parallel: Option<u32>,
    #[serde(default)]
    pub params: Variables,
    pub key: Option<String>,
    /// The master fills this in.
    #[serde(skip)]
    pub by: Option<String>,
}

/// A commit as people name it: the start of its hash, and any `+changes`.
pub fn short_commit(commit: &str) -> String {
    let (hash, changes) = commit.split_at(commit.find('+').unwrap_or(commit.len()));
    format!("{hash:.10}{changes}")
}
