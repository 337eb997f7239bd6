//! Users, their credentials, and the audit log.

use crate::Time;
use finback_core::{AuditOutcome, CredentialId, CredentialKind, Role, Secret, SecretString, TokenAction};
use finback_workflow::Project;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

pub const PASSWORD_CHARS: RangeInclusive<usize> = 10..=256;

/// Who is asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub user: String,
    /// The role in the project that is asked of, if there is one.
    pub role: Option<Role>,
    #[serde(flatten)]
    pub rights: Rights,
    /// Null for the token in the master's own `client.toml`.
    pub credential: Option<CredentialId>,
    /// The name of a program's token.
    pub token: Option<String>,
    #[serde(flatten)]
    pub limits: TokenLimits,
}

/// All of somebody's roles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rights {
    /// A role in every project. `admin` here makes a cluster admin.
    pub cluster_role: Option<Role>,
    pub projects: BTreeMap<Project, Role>,
}

/// What a token is limited to, beyond its role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<Project>,
    /// It sees only this workflow, its runs, and the runs that those call in its project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// If there are any, it can make no other change.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub actions: BTreeSet<TokenAction>,
}

impl Caller {
    /// The name that stands for whoever can read the master's data folder.
    pub const OWNER: &str = "owner";

    pub fn owner() -> Self {
        Self {
            user: Self::OWNER.into(),
            role: Some(Role::Admin),
            rights: Rights::CLUSTER_ADMIN,
            credential: None,
            token: None,
            limits: TokenLimits::default(),
        }
    }
}

impl Rights {
    pub const CLUSTER_ADMIN: Self = Self { cluster_role: Some(Role::Admin), projects: BTreeMap::new() };

    pub fn is_cluster_admin(&self) -> bool {
        self.cluster_role == Some(Role::Admin)
    }

    pub fn role_in(&self, project: &Project) -> Option<Role> {
        self.cluster_role.max(self.projects.get(project).copied())
    }

    pub fn highest(&self) -> Option<Role> {
        self.cluster_role.max(self.projects.values().copied().max())
    }

    /// What is left for a credential with at most this role, and perhaps for one project alone.
    pub fn limited(&self, max_role: Role, project: Option<&Project>) -> Self {
        let limit = |(project, role): (&Project, Role)| (project.clone(), role.min(max_role));
        match project {
            Some(project) => Self {
                cluster_role: None,
                projects: self.role_in(project).map(|role| limit((project, role))).into_iter().collect(),
            },
            None => Self {
                cluster_role: self.cluster_role.map(|role| role.min(max_role)),
                projects: self.projects.iter().map(|(project, &role)| limit((project, role))).collect(),
            },
        }
    }
}

/// Such as `in the project web, for the workflow deploy, to start`. Nothing is said of `default` alone.
impl std::fmt::Display for TokenLimits {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let actions: Vec<_> = self.actions.iter().map(|action| action.as_str()).collect();
        let parts = [
            self.project.as_ref().filter(|it| !it.is_default()).map(|name| format!("in the project {name}")),
            self.workflow.as_ref().map(|name| format!("for the workflow {name}")),
            (!actions.is_empty()).then(|| format!("to {}", actions.join(" or "))),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserStatus {
    pub name: String,
    /// The role in the project that is asked of, if there is one.
    pub role: Option<Role>,
    /// Only a cluster admin is shown the roles in other projects.
    #[serde(flatten)]
    pub rights: Rights,
    pub has_password: bool,
    /// The provider through which the user signs on.
    pub issuer: Option<String>,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    /// In the project that the address names. Without one, `admin` makes a cluster admin.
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
    /// With `password`, or else give the `code` that single sign-on shows.
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub code: Option<SecretString>,
    /// The machine that keeps the token.
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    /// Default: that of its user.
    pub role: Option<Role>,
    /// Whom it acts for. Default: the caller; only an admin can name another.
    pub user: Option<String>,
    /// A duration such as `30d`. Default: it does not expire.
    pub expires_in: Option<String>,
    /// Let it act in all of its user's projects. Otherwise it is for the one that is asked of, unless it is a cluster
    /// admin's with the role `admin`, and the address names none.
    #[serde(default)]
    pub all_projects: bool,
    pub workflow: Option<String>,
    #[serde(default)]
    pub actions: BTreeSet<TokenAction>,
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
    #[serde(flatten)]
    pub limits: TokenLimits,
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
    /// Null for what concerns the cluster or a user.
    pub project: Option<Project>,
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
            project: None,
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
