//! What is stored of the events that start runs.

use super::{Due, Lane, is_default};
use finback_core::{EventId, EventState, RunId, Trigger};
use finback_workflow::Name;
use finback_workflow::schedule::Period;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One event of one workflow. Its payload is stored beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventRecord {
    pub id: EventId,
    pub workflow: Name,
    pub cause: Cause,
    pub received_at: Timestamp,
    /// The time that its run is for.
    pub due: Due,
    pub outcome: EventOutcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay_of: Option<EventId>,
    /// Who has replayed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Delivery {
        /// The sender's id of the delivery.
        key: Option<String>,
        /// The names of the secrets that the sender has shown.
        secrets: Vec<String>,
    },
    Success {
        workflow: Name,
        run: RunId,
        lane: Option<Lane>,
        /// The same run has succeeded before.
        is_repeat: bool,
        /// Why the run's `outputs` cannot be worked out.
        fault: Option<String>,
    },
    /// A period has become whole, with the last success in it at this time.
    Period(Period, Timestamp),
    File {
        /// The pattern by which it was found.
        pattern: String,
        path: String,
        /// The path is not UTF-8, and has escapes in place of some bytes.
        is_escaped: bool,
        modified_at: Timestamp,
        worker: Arc<str>,
    },
}

/// A `String` says why the event has started no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventOutcome {
    Waiting,
    Started(RunId),
    Ignored(String),
    Skipped(String),
    Failed(String),
}

/// A period in which a source has succeeded, and for which the workflow's run has not started since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeriodRecord {
    pub workflow: Name,
    pub start: Timestamp,
    /// The time of the latest such success.
    pub since: Timestamp,
}

impl EventRecord {
    pub fn trigger(&self) -> Trigger {
        match self.cause {
            Cause::Delivery { .. } => Trigger::Webhook,
            Cause::Success { .. } | Cause::Period(..) => Trigger::After,
            Cause::File { .. } => Trigger::File,
        }
    }

    pub fn state(&self) -> EventState {
        match self.outcome {
            EventOutcome::Waiting => EventState::Waiting,
            EventOutcome::Started(_) => EventState::Started,
            EventOutcome::Ignored(_) => EventState::Ignored,
            EventOutcome::Skipped(_) => EventState::Skipped,
            EventOutcome::Failed(_) => EventState::Failed,
        }
    }

    /// No two events of a workflow have the same key.
    pub fn key(&self) -> Option<&str> {
        match &self.cause {
            Cause::Delivery { key, .. } if self.replay_of.is_none() => key.as_deref(),
            _ => None,
        }
    }

    /// Why the events that were waiting for a workflow start nothing.
    pub fn dropped_with_workflow() -> EventOutcome {
        EventOutcome::Ignored("the workflow was deleted".into())
    }
}
