//! Users and their roles.

use super::editor::AccessEditor;
use super::names::{NAME_CHARS, find, normalized};
use super::passwords::Passwords;
use crate::storage::Storage;
use crate::{Error, Performed};
use finback_api::{Caller, NewUser, PasswordChange, UserChange, UserStatus};
use finback_core::{CredentialId, CredentialKind};
use finback_store::{AccessEdit, UserRecord};
use jiff::Timestamp;
use std::net::IpAddr;
use std::sync::Arc;

fn status(user: &UserRecord) -> UserStatus {
    UserStatus {
        name: user.name.clone(),
        role: user.role,
        has_password: user.password_hash.is_some(),
        created_at: user.created_at,
    }
}

pub struct Users {
    pub(super) storage: Arc<Storage>,
    pub(super) editor: AccessEditor,
    pub(super) passwords: Arc<Passwords>,
}

impl Users {
    pub async fn list(&self) -> Result<Vec<UserStatus>, Error> {
        self.storage.read(|reader| Ok(reader.users()?.iter().map(status).collect())).await
    }

    pub async fn add(&self, NewUser { name, role, password }: NewUser) -> Result<UserStatus, Error> {
        let name = normalized(&name);
        let is_plain = name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c));
        if !is_plain || name.chars().count() > NAME_CHARS {
            return Err(Error::Invalid(format!(
                "a user's name has up to {NAME_CHARS} letters, digits and signs of `._-@+`, and starts with no sign"
            )));
        }
        let user = UserRecord {
            name,
            role,
            password_hash: self.passwords.hash(password).await?,
            created_at: Timestamp::now(),
        };
        self.editor
            .edit(move |reader, edits| {
                if user.name == Caller::OWNER || reader.user(&user.name)?.is_some() {
                    return Err(Error::Conflict(format!("there is a user `{}` already", user.name)));
                }
                edits.push(AccessEdit::PutUser(user.clone()));
                Ok(status(&user))
            })
            .await
    }

    /// A new password ends every login, session and link of the user, except `spared`.
    pub async fn change(
        &self,
        name: &str,
        UserChange { role, password }: UserChange,
        spared: Option<CredentialId>,
    ) -> Result<Performed<UserStatus>, Error> {
        let name = normalized(name);
        let hash = self.passwords.hash(password).await?;
        self.editor
            .edit(move |reader, edits| {
                let before = find(reader, &name)?;
                let had_effect = hash.is_some() || role.is_some_and(|role| role != before.role);
                if hash.is_some() {
                    let all = reader.credentials(Some(&name))?.into_iter().map(|it| it.status);
                    let ended = all.filter(|it| it.kind != CredentialKind::Token && Some(it.id) != spared);
                    edits.extend(ended.map(|it| AccessEdit::DeleteCredential(it.id)));
                }
                let user = UserRecord {
                    role: role.unwrap_or(before.role),
                    password_hash: hash.or(before.password_hash),
                    ..before
                };
                edits.push(AccessEdit::PutUser(user.clone()));
                Ok(Performed { value: status(&user), had_effect })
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
        self.change(&caller.user, change, caller.credential).await?;
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let name = normalized(name);
        self.editor
            .edit(move |reader, edits| {
                let user = find(reader, &name)?;
                edits.push(AccessEdit::DeleteUser(user.name));
                Ok(())
            })
            .await
    }
}
