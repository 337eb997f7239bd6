use crate::{Error, Handle};
use finback_api::{Caller, NewUser, PasswordChange, UserChange, UserStatus};
use finback_core::{CredentialId, CredentialKind};
use finback_store::{AccessEdit, Reader, UserRecord};
use jiff::Timestamp;
use std::net::IpAddr;
use unicode_normalization::UnicodeNormalization;

const NAME_CHARS: usize = 64;

/// A name as it is stored, however a phone capitalised it. One that is too long stays too long.
pub(super) fn folded(name: &str) -> String {
    name.trim().to_lowercase().nfc().take(NAME_CHARS + 1).collect()
}

pub(super) fn find(reader: &Reader, name: &str) -> Result<UserRecord, Error> {
    reader.user(name)?.ok_or_else(|| match name {
        Caller::OWNER => Error::Conflict(
            "`owner` stands for whoever can read the data folder, and has no password or role to set".into(),
        ),
        _ => Error::NotFound(format!("there is no user `{name}`; `finback user list` names them")),
    })
}

fn status(user: &UserRecord) -> UserStatus {
    UserStatus {
        name: user.name.clone(),
        role: user.role,
        has_password: user.password_hash.is_some(),
        created_at: user.created_at,
    }
}

impl Handle {
    pub async fn users(&self) -> Result<Vec<UserStatus>, Error> {
        self.shared.storage.read(|reader| Ok(reader.users()?.iter().map(status).collect())).await
    }

    pub async fn add_user(&self, NewUser { name, role, password }: NewUser) -> Result<UserStatus, Error> {
        let name = folded(&name);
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
            password_hash: self.hash_password(password).await?,
            created_at: Timestamp::now(),
        };
        self.edit_access(move |reader, edits| {
            if user.name == Caller::OWNER || reader.user(&user.name)?.is_some() {
                return Err(Error::Conflict(format!("there is a user `{}` already", user.name)));
            }
            edits.push(AccessEdit::PutUser(user.clone()));
            Ok(status(&user))
        })
        .await
    }

    /// A new password ends all that the old one has opened, but for `spared`.
    pub async fn change_user(
        &self,
        name: &str,
        UserChange { role, password }: UserChange,
        spared: Option<CredentialId>,
    ) -> Result<UserStatus, Error> {
        let name = folded(name);
        let hash = self.hash_password(password).await?;
        self.edit_access(move |reader, edits| {
            let before = find(reader, &name)?;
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
            Ok(status(&user))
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
            && self.check_password(&caller.user, current, address).await?.is_none()
        {
            return Err(Error::Forbidden("the current password is wrong".into()));
        }
        self.change_user(&caller.user, UserChange { role: None, password: Some(new) }, caller.credential)
            .await
            .map(drop)
    }

    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        let name = folded(name);
        self.edit_access(move |reader, edits| {
            find(reader, &name).map(|user| edits.push(AccessEdit::DeleteUser(user.name)))
        })
        .await
    }
}
