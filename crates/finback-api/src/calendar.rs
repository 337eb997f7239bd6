//! What has become of a workflow's scheduled times, and how workflows depend on each other.

use finback_core::{FiringState, RunId};
use finback_workflow::schedule::Period;
use finback_workflow::{Project, Variables};
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CalendarQuery {
    /// The first day. Default: 27 days before `to`.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub from: Option<Date>,
    /// The last day, less than 400 days after `from`. Default: today.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub to: Option<Date>,
    /// If true, each day lists its firings.
    #[serde(default)]
    pub firings: bool,
}

/// A day on which a workflow has firings.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DayStatus {
    #[schemars(with = "String", extend("format" = "date"))]
    pub date: Date,
    /// The most pressing state among its firings.
    pub state: FiringState,
    pub counts: FiringCounts,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub firings: Vec<FiringStatus>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FiringCounts {
    pub failed: u32,
    pub missing: u32,
    pub stale: u32,
    pub running: u32,
    pub coming: u32,
    pub done: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FiringStatus {
    /// RFC 3339, with the offset that decides its day.
    pub scheduled_at: String,
    /// The parameters of its schedule.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub params: Variables,
    pub state: FiringState,
    /// The run that gives it its state, unless retention has deleted that.
    pub run: Option<RunId>,
}

/// What a backfill would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillPlan {
    /// Those that it would run, in order.
    pub firings: Vec<FiringStatus>,
    /// Those that lack the run to go on from, or the successes upstream that they need.
    pub left_out: Vec<FiringStatus>,
}

/// One workflow's use of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    pub workflow: String,
    pub on: String,
    /// The project that holds `on`, if that is another.
    pub project: Option<Project>,
    pub kind: DependencyKind,
    pub per: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DependencyKind {
    After,
    WaitsFor,
    Calls,
}

impl FiringCounts {
    pub fn of(&mut self, state: FiringState) -> &mut u32 {
        match state {
            FiringState::Failed => &mut self.failed,
            FiringState::Missing => &mut self.missing,
            FiringState::Stale => &mut self.stale,
            FiringState::Running => &mut self.running,
            FiringState::Coming => &mut self.coming,
            FiringState::Done => &mut self.done,
        }
    }
}

impl std::fmt::Display for FiringCounts {
    /// As in `1 failed, 23 done`.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut counts = *self;
        let all = FiringState::ALL.iter().map(|&state| (*counts.of(state), state));
        let parts: Vec<_> =
            all.filter(|&(count, _)| count > 0).map(|(count, state)| format!("{count} {state}")).collect();
        f.write_str(&parts.join(", "))
    }
}
