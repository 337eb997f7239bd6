//! The stored JSON of what the API also shows. It is spelt out here, so that a change to the API's types cannot change
//! the database unnoticed.

use finback_api::{AuditEntry, CredentialStatus, MasterStatus, TokenLimits};
use finback_core::{AuditOutcome, CredentialId, CredentialKind, MasterState, Role, TokenAction};
use finback_workflow::Project;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeSet;
use std::net::IpAddr;

pub(crate) mod credential {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Fields {
        id: CredentialId,
        kind: CredentialKind,
        name: String,
        user: String,
        role: Role,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limits: Option<Limits>,
        created_at: Timestamp,
        expires_at: Option<Timestamp>,
        used_at: Option<Timestamp>,
    }

    #[derive(Default, Serialize, Deserialize)]
    struct Limits {
        project: Option<Project>,
        workflow: Option<String>,
        actions: BTreeSet<TokenAction>,
    }

    pub fn serialize<S: Serializer>(status: &CredentialStatus, serializer: S) -> Result<S::Ok, S::Error> {
        let CredentialStatus { id, kind, name, user, role, limits, created_at, expires_at, used_at } =
            status.clone();
        let TokenLimits { project, workflow, actions } = limits;
        let limits = (kind == CredentialKind::Token).then_some(Limits { project, workflow, actions });
        Fields { id, kind, name, user, role, limits, created_at, expires_at, used_at }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CredentialStatus, D::Error> {
        let Fields { id, kind, name, user, role, limits, created_at, expires_at, used_at } =
            Fields::deserialize(deserializer)?;
        // A token of version 1 of the schema was made for what is `default` now, unless it could manage the cluster.
        let is_for_default = kind == CredentialKind::Token && role < Role::Admin;
        let Limits { project, workflow, actions } = limits
            .unwrap_or(Limits { project: is_for_default.then_some(Project::DEFAULT), ..Limits::default() });
        let limits = TokenLimits { project, workflow, actions };
        Ok(CredentialStatus { id, kind, name, user, role, limits, created_at, expires_at, used_at })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AuditRow(#[serde(with = "AuditFields")] pub AuditEntry);

#[derive(Serialize, Deserialize)]
#[serde(remote = "AuditEntry")]
struct AuditFields {
    number: u64,
    at: Timestamp,
    user: String,
    token: Option<String>,
    address: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    project: Option<Project>,
    action: String,
    subject: String,
    detail: String,
    outcome: AuditOutcome,
    result: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MasterRow(#[serde(with = "MasterFields")] pub MasterStatus);

#[derive(Serialize, Deserialize)]
#[serde(remote = "MasterStatus")]
struct MasterFields {
    address: String,
    url: String,
    release: String,
    state: MasterState,
    last_seen: Timestamp,
}
