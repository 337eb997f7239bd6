//! Works out what a user or a credential may do now.

use super::names::find;
use crate::Error;
use finback_api::{Caller, CredentialStatus, Rights};
use finback_core::Role;
use finback_engine::Projects;
use finback_store::{ProviderAccount, Reader, UserRecord};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

/// The setting that holds the [`ProviderRecord`], or null.
pub const PROVIDER_SETTING: &str = "sign-on";

/// What is stored of the sign-on provider.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProviderRecord {
    pub issuer: String,
    pub client_id: String,
    pub sealed_secret: Option<Vec<u8>>,
    pub scopes: Option<Vec<String>>,
    pub groups_claim: String,
    pub admin_groups: BTreeSet<String>,
    pub recheck: Duration,
    pub max_age: Duration,
}

/// How far the provider's last word on a user can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Fresh,
    /// It still holds, but the provider is to be asked again.
    Due,
    /// It holds no more, unless the provider repeats it.
    Expired,
    /// Only signing on again helps.
    Disowned,
}

impl ProviderRecord {
    pub fn standing(&self, account: &ProviderAccount, now: Timestamp) -> Standing {
        let Some(confirmed_at) = account.confirmed_at.filter(|_| account.issuer == self.issuer) else {
            return Standing::Disowned;
        };
        // A clock that was set back must not lengthen the time.
        match now.duration_since(confirmed_at).unsigned_abs() {
            age if age < self.recheck => Standing::Fresh,
            age if age < self.max_age => Standing::Due,
            _ => Standing::Expired,
        }
    }
}

/// The users, the projects and the provider, as of one moment.
pub struct Directory<'a> {
    pub reader: &'a Reader,
    pub projects: Projects,
    provider: OnceCell<Option<ProviderRecord>>,
}

impl<'a> Directory<'a> {
    pub fn new(reader: &'a Reader, projects: Projects) -> Self {
        Self { reader, projects, provider: OnceCell::new() }
    }

    pub fn provider(&self) -> Result<Option<&ProviderRecord>, Error> {
        if self.provider.get().is_none() {
            let stored = self.reader.setting(PROVIDER_SETTING)?.flatten();
            self.provider.get_or_init(|| stored);
        }
        Ok(self.provider.get().and_then(Option::as_ref))
    }

    /// A user without an account at the provider is always fresh.
    pub fn standing(&self, user: &UserRecord) -> Result<Standing, Error> {
        let Some(account) = &user.account else { return Ok(Standing::Fresh) };
        Ok(self.provider()?.map_or(Standing::Disowned, |it| it.standing(account, Timestamp::now())))
    }

    /// The user's own roles and those of their groups, whatever their standing.
    pub fn rights(&self, user: &UserRecord) -> Result<Rights, Error> {
        let mut rights = user.own_rights();
        rights.projects.retain(|name, _| self.projects.get(name).is_some());
        let Some(account) = &user.account else { return Ok(rights) };
        if self.provider()?.is_some_and(|provider| !provider.admin_groups.is_disjoint(&account.groups)) {
            rights.cluster_role = Some(Role::Admin);
        }
        for project in self.projects.all() {
            for (_, &role) in project.groups.iter().filter(|(group, _)| account.groups.contains(*group)) {
                let present = rights.projects.entry(project.name.clone()).or_insert(role);
                *present = role.max(*present);
            }
        }
        Ok(rights)
    }

    pub fn rights_of(&self, user: &str) -> Result<Rights, Error> {
        if user == Caller::OWNER { Ok(Rights::CLUSTER_ADMIN) } else { self.rights(&find(self.reader, user)?) }
    }

    /// The credential with the role that it has now; `None` if it has expired.
    pub fn in_force(&self, status: CredentialStatus) -> Result<Option<CredentialStatus>, Error> {
        let rights = self.rights_of(&status.user)?.limited(status.role, status.limits.project.as_ref());
        let role = rights.highest().unwrap_or(Role::Viewer);
        Ok((!has_expired(&status)).then_some(CredentialStatus { role, ..status }))
    }
}

pub fn has_expired(status: &CredentialStatus) -> bool {
    status.expires_at.is_some_and(|end| end <= Timestamp::now())
}
