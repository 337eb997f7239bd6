//! Triggers, their events, and maintenance.

use crate::Time;
use finback_core::{EventId, EventState, RunId, Trigger};
use finback_workflow::expression::Json;
use finback_workflow::schedule::Period;
use finback_workflow::{AtLimit, Labels, Name, Project, Variables};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TriggerStatus {
    #[serde(flatten)]
    pub on: TriggerSource,
    #[serde(rename = "if")]
    pub condition: Option<String>,
    /// As they stand in the file.
    pub params: Variables,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TriggerSource {
    Webhook {
        /// Where senders post, below the master's URL.
        path: String,
        /// The secret's name.
        secret: String,
    },
    After {
        workflows: Vec<String>,
        /// The project that holds them, if that is another.
        project: Option<Project>,
        per: Option<Period>,
        reruns: bool,
    },
    File {
        path: String,
        on: Labels,
        stable_seconds: f64,
        /// The workers that watch for it now.
        watchers: Vec<Watcher>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Watcher {
    pub worker: Arc<str>,
    /// What it could not look into.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConcurrencyStatus {
    pub limit: u32,
    /// As it stands in the file.
    pub key: Option<String>,
    pub then: AtLimit,
    /// How many runs wait for their turn.
    pub queued: u32,
}

/// A period in which a source has succeeded, and whose run has not started since.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitingPeriod {
    /// RFC 3339, with the offset that decides its day.
    pub start: String,
    /// What it waits for.
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventStatus {
    pub id: EventId,
    pub workflow: String,
    pub trigger: Trigger,
    /// The sender's id of the delivery, the file, the run upstream or the period.
    pub subject: String,
    #[schemars(with = "Time")]
    pub received_at: Timestamp,
    /// RFC 3339, with the offset that decides its day.
    pub scheduled_at: String,
    pub state: EventState,
    /// The run that it has started.
    pub run: Option<RunId>,
    /// Why it has started none.
    pub reason: Option<String>,
    /// The event that a person has replayed as this one.
    pub replay_of: Option<EventId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventDetails {
    #[serde(flatten)]
    pub event: EventStatus,
    /// What a trigger's expressions can name of it.
    #[schemars(with = "serde_json::Value")]
    pub payload: Json,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    pub workflow: Option<String>,
    pub state: Option<EventState>,
    /// Only events older than this one.
    pub before: Option<EventId>,
    /// Default: 50. At most 10,000 are given.
    pub limit: Option<u32>,
}

/// The answer to a webhook's sender, who is told no more than what has become of the delivery.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub event: EventId,
    pub state: EventState,
    pub run: Option<RunId>,
    pub reason: Option<String>,
    /// A delivery with this id has come before, and the answer is about that one.
    pub is_repeat: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MaintenanceStatus {
    /// Null unless maintenance is on.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// The user who has turned it on, unless that was the owner.
    pub by: Option<String>,
    pub note: Option<String>,
    /// The runs that have begun and not ended, apart from backfills.
    pub runs_under_way: u32,
    pub runs_queued: u32,
    pub events_waiting: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MaintenanceChange {
    pub on: bool,
    /// Why, for others to see.
    pub note: Option<String>,
}

/// Where senders post for this workflow, below the master's URL.
pub fn hook_path(workflow: &Name) -> String {
    const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("{}/hooks/{}", workflow.project.path(), utf8_percent_encode(&workflow.local, UNRESERVED))
}
