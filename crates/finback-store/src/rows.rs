//! The stored JSON of what the API also shows. It is spelt out here, so that a change to the API's types cannot change
//! the database unnoticed.

use finback_api::{AuditEntry, CredentialStatus, MasterStatus};
use finback_core::{AuditOutcome, CredentialId, CredentialKind, MasterState, Role};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Serialize, Deserialize)]
#[serde(remote = "CredentialStatus")]
pub(crate) struct CredentialFields {
    id: CredentialId,
    kind: CredentialKind,
    name: String,
    user: String,
    role: Role,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    used_at: Option<Timestamp>,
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
