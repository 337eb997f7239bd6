//! Alerts, their routes, and the mail server.

use crate::Time;
use finback_core::{Delivery, RouteId, RunId};
use finback_workflow::alerts::Event;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertsFile {
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertsTest {
    /// Try this stored workflow's routes too.
    pub workflow: Option<String>,
    /// Try only the route at this index, from 0. The workflow's come first.
    pub route: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertsStatus {
    /// The cluster's routes, each as its destination and its events.
    pub routes: Vec<(String, Vec<Event>)>,
    pub mail_server: Option<String>,
    /// The latest 100, and the latest 100 that are not delivered, newest first.
    pub alerts: Vec<AlertStatus>,
}

impl AlertsStatus {
    pub const MAX_LATEST: u32 = 100;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertStatus {
    #[schemars(with = "Time")]
    pub at: Timestamp,
    pub event: Event,
    pub summary: String,
    pub run: Option<RunId>,
    pub to: String,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed, or what a delivered alert lacked.
    pub error: Option<String>,
}

/// The cluster's routes and mail server, as they were set.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertSettings {
    pub routes: Vec<ClusterRoute>,
    pub smtp: Option<MailSettings>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRoute {
    /// It changes whenever the route does, so that no edit can undo another unseen.
    pub id: RouteId,
    pub settings: RouteSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteSettings {
    /// The key that the route has in a file: `webhook`, `slack`, `dingtalk`, `feishu` or `email`.
    pub kind: String,
    /// A URL, or e-mail addresses with commas between them.
    pub to: String,
    /// The signing key of a DingTalk or Feishu robot.
    pub sign: Option<String>,
    /// Default: all but `output` and `success`.
    pub on: Option<Vec<Event>>,
}

/// The keys of `smtp` in a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MailSettings {
    pub host: String,
    pub from: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
}
