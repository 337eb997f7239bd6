//! Users, their credentials, and the audit log.

use crate::Time;
use finback_core::{AuditOutcome, CredentialId, CredentialKind, Role, Secret, SecretString};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::ops::RangeInclusive;

pub const PASSWORD_CHARS: RangeInclusive<usize> = 10..=256;

/// Who is asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub user: String,
    pub role: Role,
    /// Null for the token in the master's own `client.toml`.
    pub credential: Option<CredentialId>,
    /// The name of a program's token.
    pub token: Option<String>,
}

impl Caller {
    /// The name that stands for whoever can read the master's data folder.
    pub const OWNER: &str = "owner";

    pub fn owner() -> Self {
        Self { user: Self::OWNER.into(), role: Role::Admin, credential: None, token: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserStatus {
    pub name: String,
    pub role: Role,
    pub has_password: bool,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    pub role: Role,
    /// Without one, the user has only the tokens that an admin makes for them.
    pub password: Option<SecretString>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    /// It ends the user's sessions and logins.
    pub password: Option<SecretString>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    pub current: SecretString,
    pub new: SecretString,
}

/// A user with their password, or else a link's code.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub code: Option<SecretString>,
}

/// It comes with a cookie.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// For the header `Finback-Proof`, without which the cookie allows only reading.
    pub proof: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password: SecretString,
    /// The machine that keeps the token.
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    /// Default: that of its user.
    pub role: Option<Role>,
    /// Whom it acts for. Default: the caller; only an admin can name another.
    pub user: Option<String>,
    /// A duration such as `30d`. Default: it does not expire.
    pub expires_in: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CredentialStatus {
    pub id: CredentialId,
    pub kind: CredentialKind,
    /// For a session, its browser and the address that it has signed in from.
    pub name: String,
    pub user: String,
    /// Never above the present role of its user.
    pub role: Role,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub expires_at: Option<Timestamp>,
    /// To within ten minutes.
    #[schemars(with = "Option<Time>")]
    pub used_at: Option<Timestamp>,
}

/// A new credential with its secret, which is not shown again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub token: Secret,
    #[serde(flatten)]
    pub credential: CredentialStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub number: u64,
    #[schemars(with = "Time")]
    pub at: Timestamp,
    pub user: String,
    /// The name of a program's token.
    pub token: Option<String>,
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    pub action: String,
    pub subject: String,
    pub detail: String,
    pub outcome: AuditOutcome,
    /// What came of it, or why it was refused.
    pub result: String,
}

impl AuditEntry {
    pub fn new(user: &str, address: Option<IpAddr>, action: &str) -> Self {
        let (subject, detail, result) = Default::default();
        Self {
            number: 0,
            at: Timestamp::now(),
            user: user.into(),
            token: None,
            address,
            action: action.into(),
            subject,
            detail,
            outcome: AuditOutcome::Unknown,
            result,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Only entries that have each of these words in some field. A called run's id also finds the cancel of its caller.
    pub find: Option<String>,
    /// Only entries with a lower number.
    pub before: Option<u64>,
    /// Default: 100. At most 10,000 are given.
    pub limit: Option<u32>,
}
