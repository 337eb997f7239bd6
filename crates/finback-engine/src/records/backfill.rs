//! How a backfill's run names its workflow and its firings.

use super::{Lane, is_default};
use finback_core::RunId;
use finback_workflow::expression::Json;
use finback_workflow::{Name, Variables, limits};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One run of a backfill.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BackfillItem {
    pub at: String,
    /// The parameters that its schedule or trigger fills.
    #[serde(skip_serializing_if = "is_default")]
    pub params: Variables,
    #[serde(skip_serializing_if = "is_default")]
    pub lane: Option<Lane>,
    /// The finished run to go on from.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<RunId>,
}

/// What the backfills of a workflow are listed under.
pub fn backfill_name(workflow: &Name) -> Name {
    workflow.project.name(&format!("{:.*} (backfill)", limits::NAME_CHARS, workflow.local))
}

impl BackfillItem {
    /// An item that has only a time is just that text.
    pub fn to_json(&self) -> serde_json::Value {
        let is_only_a_time = self.params.is_empty() && self.lane.is_none() && self.run.is_none();
        if is_only_a_time { self.at.clone().into() } else { serde_json::json!(self) }
    }

    pub fn from_json(item: &Json) -> Option<Self> {
        match item {
            Json::String(at) => Some(Self { at: at.clone(), ..Self::default() }),
            _ => serde_json::from_str(&item.to_string()).ok(),
        }
    }

    pub fn time(&self) -> Option<Timestamp> {
        self.at.parse().ok()
    }
}
