//! Alert routes: which events are sent to which destinations.

use crate::expression::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Failure,
    Recovery,
    Skipped,
    Deadline,
    WorkerLost,
    Approval,
    /// A run succeeded and printed something, which is when cron sends mail.
    Output,
    Success,
    Test,
}

impl Event {
    /// The events that a file can ask for, with their names.
    pub const NAMED: [(&str, Self); 8] = [
        ("failure", Self::Failure),
        ("recovery", Self::Recovery),
        ("skipped", Self::Skipped),
        ("deadline", Self::Deadline),
        ("worker_lost", Self::WorkerLost),
        ("approval", Self::Approval),
        ("output", Self::Output),
        ("success", Self::Success),
    ];

    pub fn is_on_by_default(self) -> bool {
        !matches!(self, Self::Output | Self::Success)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, event)| *event == self).map_or("test", |(name, _)| name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Webhook,
    Slack,
    Dingtalk,
    Feishu,
}

impl Format {
    pub const NAMED: [(&str, Self); 4] = [
        ("webhook", Self::Webhook),
        ("slack", Self::Slack),
        ("dingtalk", Self::Dingtalk),
        ("feishu", Self::Feishu),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }
}

/// Where an alert is sent. Its templates may name only secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Hook { format: Format, url: Template, signing_key: Option<Template> },
    Email(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub on: BTreeSet<Event>,
    pub to: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encryption {
    Starttls,
    Tls,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MailServer {
    pub host: String,
    pub port: u16,
    pub encryption: Encryption,
    /// The user and the password. The password's template may name only secrets.
    pub login: Option<(String, Template)>,
    pub from: String,
    /// The server's own certificate, or that of its authority, as PEM. It is trusted in place of the machine's.
    #[serde(default)]
    pub certificate: Option<Template>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterAlerts {
    pub smtp: Option<MailServer>,
    pub routes: Vec<Route>,
}

impl std::fmt::Display for Destination {
    /// Leaves out the path of a URL, which is often its credential.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Email(addresses) => write!(f, "email {}", addresses.join(", ")),
            Self::Hook { format, url, .. } => {
                let name = format.name();
                let rest = url.source().split_once("://").map_or(url.source(), |(_, rest)| rest);
                let authority = rest.split(['/', '?']).next().unwrap_or_default();
                write!(f, "{name} {}", authority.rsplit('@').next().unwrap_or_default())
            }
        }
    }
}

pub(crate) fn is_address(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.contains(|c: char| c.is_whitespace() || c.is_control() || "@<>,;:\"()[]\\".contains(c))
    };
    text.len() <= 254 && text.split_once('@').is_some_and(|(user, host)| is_part(user) && is_part(host))
}
