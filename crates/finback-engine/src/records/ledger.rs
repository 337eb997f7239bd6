//! What is known of a run for the sake of its scheduled time, and what of that outlasts retention.

use super::{RunRecord, is_default};
use finback_core::{RunId, RunState, TaskKey, Trigger};
use finback_workflow::Variables;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Of the successes that are for no firing, the ledger keeps one in so many seconds. Every zone's hours start at a
/// multiple of this.
const SECONDS_PER_SAMPLE: i64 = 15 * 60;

/// Tells the firings of schedules with different parameters apart. A schedule without parameters has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lane(TaskKey);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOfDay {
    pub id: RunId,
    pub scheduled_at: Timestamp,
    pub state: RunState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lane: Option<Lane>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant: Option<TaskKey>,
    /// The run has built on what there was at this time.
    pub began_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    #[serde(skip)]
    pub overrides_defaults: bool,
    /// Retention has not deleted the run.
    #[serde(skip)]
    pub is_kept: bool,
}

/// What stays of a run that retention deletes. It replaces any entry of its workflow and day in the same `slot`.
pub struct LedgerEntry {
    pub run: RunOfDay,
    pub slot: String,
    /// The slot of the failure that this success has mended.
    pub clears: Option<String>,
}

impl Lane {
    pub fn of(params: &Variables) -> Option<Self> {
        (!params.is_empty()).then(|| Self(TaskKey::of(&serde_json::json!(params).to_string())))
    }
}

impl RunOfDay {
    /// `None` if the record's scheduled time is damaged.
    pub fn of(record: &RunRecord, overrides_defaults: bool) -> Option<Self> {
        Some(Self {
            id: record.id,
            scheduled_at: record.time()?,
            state: record.state,
            lane: record.lane,
            variant: record.variant,
            began_at: record.rerun_at.unwrap_or(record.created_at),
            finished_at: record.finished_at,
            overrides_defaults,
            is_kept: true,
        })
    }

    pub fn has_succeeded(&self) -> bool {
        self.state == RunState::Succeeded
    }

    /// Runs that agree on this were to do the same.
    pub(crate) fn work(&self) -> (Timestamp, Option<Lane>, Option<TaskKey>) {
        (self.scheduled_at, self.lane, self.variant)
    }
}

impl LedgerEntry {
    /// `None` for a run that counts for no scheduled time.
    pub fn of(record: &RunRecord, overrides_defaults: bool) -> Option<Self> {
        let run = RunOfDay::of(record, false).filter(|_| record.version.is_some() && !overrides_defaults)?;
        let run = RunOfDay { is_kept: false, ..run };
        let second = run.scheduled_at.as_second();
        let lane = run.lane.map(|Lane(key)| key.to_string()).unwrap_or_default();
        let failure =
            format!("{second} {lane} {}", run.variant.map(|key| key.to_string()).unwrap_or_default());
        if !run.has_succeeded() {
            return Some(Self { run, slot: failure, clears: None });
        }
        let is_for_no_firing = match record.trigger {
            Trigger::Webhook | Trigger::File => true,
            Trigger::Start | Trigger::Workflow => second == record.created_at.as_second(),
            _ => false,
        };
        let slot = if is_for_no_firing {
            format!("~{} {lane}", second.div_euclid(SECONDS_PER_SAMPLE))
        } else {
            format!("{second} {lane}")
        };
        Some(Self { run, slot, clears: Some(failure) })
    }
}
