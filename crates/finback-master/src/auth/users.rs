//! Users and their roles.

use super::editor::AccessEditor;
use super::names::{NAME_CHARS, find, is_taken, is_valid, normalized};
use super::passwords::Passwords;
use super::rights::Directory;
use crate::scope::Scope;
use crate::{Error, Performed};
use finback_api::{Caller, NewUser, PasswordChange, Rights, UserChange, UserStatus};
use finback_core::{CredentialId, CredentialKind, Role};
use finback_store::{AccessEdit, UserRecord};
use finback_workflow::Project;
use jiff::Timestamp;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone)]
pub struct Users {
    pub(super) editor: AccessEditor,
    pub(super) passwords: Arc<Passwords>,
}

fn status(directory: &Directory, user: &UserRecord, scope: &Scope) -> Result<UserStatus, Error> {
    let rights = directory.rights(user)?;
    let role = rights.role_in(&scope.project);
    let mut shown = rights;
    shown.projects.retain(|name, _| scope.is_cluster_admin || *name == scope.project);
    Ok(UserStatus {
        name: user.name.clone(),
        role,
        rights: shown,
        has_password: user.password_hash.is_some(),
        issuer: user.account.as_ref().map(|account| account.issuer.clone()),
        created_at: user.created_at,
    })
}

/// Where no project is named, `admin` makes a cluster admin, and any other role is one in `default` and unmakes one.
fn with_role(mut rights: Rights, role: Role, project: Option<&Project>) -> Rights {
    match project {
        None if role == Role::Admin => {
            rights.cluster_role = Some(role);
            rights.projects.remove(&Project::DEFAULT);
        }
        None => {
            rights.cluster_role = None;
            rights.projects.insert(Project::DEFAULT, role);
        }
        Some(project) => _ = rights.projects.insert(project.clone(), role),
    }
    rights
}

impl Users {
    /// The members of the request's project, or all users if it is about the whole cluster.
    pub async fn list(&self, scope: &Scope) -> Result<Vec<UserStatus>, Error> {
        let scope = scope.clone();
        let list = move |directory: &Directory| {
            let mut all = Vec::new();
            for user in directory.reader.users()? {
                let status = status(directory, &user, &scope)?;
                if scope.narrowed_to().is_none_or(|project| status.rights.projects.contains_key(project)) {
                    all.push(status);
                }
            }
            Ok(all)
        };
        self.editor.read(list).await
    }

    pub async fn add(
        &self,
        scope: &Scope,
        NewUser { name, role, password }: NewUser,
    ) -> Result<UserStatus, Error> {
        let name = normalized(&name);
        if !is_valid(&name) {
            return Err(Error::Invalid(format!(
                "a user's name has up to {NAME_CHARS} letters, digits and signs of `._-@+`, and starts with no sign"
            )));
        }
        let user = UserRecord {
            name,
            role: None,
            projects: Default::default(),
            account: None,
            password_hash: self.passwords.hash(password).await?,
            created_at: Timestamp::now(),
        };
        let user = user.with_rights(with_role(Rights::default(), role, scope.narrowed_to()));
        let scope = scope.clone();
        self.editor
            .edit(move |directory, edits| {
                if is_taken(directory.reader, &user.name)? {
                    return Err(Error::Conflict(format!("there is a user `{}` already", user.name)));
                }
                edits.push(AccessEdit::PutUser(user.clone()));
                status(directory, &user, &scope)
            })
            .await
    }

    /// A new password ends every login, session and link of the user, except `spared`.
    pub async fn change(
        &self,
        scope: &Scope,
        name: &str,
        change: UserChange,
        spared: Option<CredentialId>,
    ) -> Result<Performed<UserStatus>, Error> {
        if change.password.is_some() && !scope.is_cluster_admin {
            return Err(Error::Forbidden("only a cluster admin can set another user's password".into()));
        }
        if change.role.is_none() && change.password.is_none() && !scope.is_cluster_admin {
            return Err(Error::Invalid("give the user a role".into()));
        }
        self.store_change(scope.clone(), normalized(name), change, spared).await
    }

    async fn store_change(
        &self,
        scope: Scope,
        name: String,
        UserChange { role, password }: UserChange,
        spared: Option<CredentialId>,
    ) -> Result<Performed<UserStatus>, Error> {
        let hash = self.passwords.hash(password).await?;
        self.editor
            .edit(move |directory, edits| {
                let before = find(directory.reader, &name)?;
                if hash.is_some() && before.account.is_some() {
                    return Err(Error::Conflict(format!(
                        "{name} signs on through the provider, and has no password"
                    )));
                }
                let rights = role.map_or(before.own_rights(), |role| {
                    with_role(before.own_rights(), role, scope.narrowed_to())
                });
                let had_effect = hash.is_some() || rights != before.own_rights();
                if hash.is_some() {
                    let all = directory.reader.credentials(Some(&name))?.into_iter().map(|it| it.status);
                    let ended = all.filter(|it| it.kind != CredentialKind::Token && Some(it.id) != spared);
                    edits.extend(ended.map(|it| AccessEdit::DeleteCredential(it.id)));
                }
                let user =
                    UserRecord { password_hash: hash.or(before.password_hash), ..before }.with_rights(rights);
                edits.push(AccessEdit::PutUser(user.clone()));
                Ok(Performed { value: status(directory, &user, &scope)?, had_effect })
            })
            .await
    }

    /// Takes the user's own role in the request's project away, and their tokens for it. What a group gives stays.
    pub async fn remove_member(&self, scope: &Scope, name: &str) -> Result<UserStatus, Error> {
        let name = normalized(name);
        let scope = scope.clone();
        self.editor
            .edit(move |directory, edits| {
                let project = &scope.project;
                let is_member = |user: &UserRecord| user.own_rights().projects.contains_key(project);
                let user = directory.reader.user(&name)?.filter(is_member).ok_or_else(|| {
                    Error::NotFound(format!("{name} has no role of their own in `{project}`; `finback user list` names its members"))
                })?;
                let mut rights = user.own_rights();
                rights.projects.remove(project);
                let user = user.with_rights(rights);
                let all = directory.reader.credentials(Some(&name))?.into_iter().map(|it| it.status);
                let ended = all.filter(|it| it.limits.project.as_ref() == Some(project));
                edits.extend(ended.map(|it| AccessEdit::DeleteCredential(it.id)));
                edits.push(AccessEdit::PutUser(user.clone()));
                status(directory, &user, &scope)
            })
            .await
    }

    pub async fn change_password(
        &self,
        caller: &Caller,
        PasswordChange { current, new }: PasswordChange,
        address: Option<IpAddr>,
    ) -> Result<(), Error> {
        if caller.user != Caller::OWNER
            && self.passwords.check(&caller.user, current, address).await?.is_none()
        {
            return Err(Error::Forbidden("the current password is wrong".into()));
        }
        let change = UserChange { role: None, password: Some(new) };
        self.store_change(Scope::unchecked(), caller.user.clone(), change, caller.credential).await?;
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let name = normalized(name);
        self.editor
            .edit(move |directory, edits| {
                let user = find(directory.reader, &name)?;
                edits.push(AccessEdit::DeleteUser(user.name));
                Ok(())
            })
            .await
    }
}
