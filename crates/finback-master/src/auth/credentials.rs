//! Tokens, logins, sessions and links. Only their digests are stored.

use super::editor::AccessEditor;
use super::names::{find, normalized};
use crate::Error;
use crate::clock::now;
use crate::storage::Storage;
use finback_api::{Caller, CredentialStatus, Issued, NewToken};
use finback_core::time::Tick;
use finback_core::{CredentialId, CredentialKind, Digest, Role, Secret, random_u64};
use finback_store::{AccessEdit, CredentialRecord, Reader};
use finback_workflow::{limits, parse_duration};
use jiff::{SignedDuration, Timestamp};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, watch};

/// How many credentials of one kind a user may have. Beyond that a token is refused, and any other replaces the oldest.
const MAX_PER_KIND: usize = 200;
const NOTE_USE_EVERY: Duration = Duration::from_mins(10);

/// A credential that is to be made.
pub(super) struct NewCredential {
    pub kind: CredentialKind,
    pub name: String,
    pub user: String,
    pub max_role: Role,
    pub lifetime: Option<SignedDuration>,
    pub proof: Option<Digest>,
}

fn has_expired(status: &CredentialStatus) -> bool {
    status.expires_at.is_some_and(|end| end <= Timestamp::now())
}

fn role_of(reader: &Reader, user: &str) -> Result<Role, Error> {
    if user == Caller::OWNER { Ok(Role::Admin) } else { Ok(find(reader, user)?.role) }
}

/// The credential with the role that it has now; `None` if it has expired.
pub(super) fn in_force(reader: &Reader, status: CredentialStatus) -> Result<Option<CredentialStatus>, Error> {
    let role = status.role.min(role_of(reader, &status.user)?);
    if has_expired(&status) {
        return Ok(None);
    }
    Ok(Some(CredentialStatus { role, ..status }))
}

impl NewCredential {
    /// A credential that has whatever role its user has.
    pub fn personal(kind: CredentialKind, user: String) -> Self {
        let lifetime = match kind {
            CredentialKind::Link => Some(SignedDuration::from_mins(15)),
            CredentialKind::Session => Some(SignedDuration::from_hours(14 * 24)),
            CredentialKind::Login => Some(SignedDuration::from_hours(90 * 24)),
            CredentialKind::Token => None,
        };
        Self { kind, name: String::new(), user, max_role: Role::Admin, lifetime, proof: None }
    }

    pub fn issue(self, reader: &Reader, edits: &mut Vec<AccessEdit>) -> Result<Issued, Error> {
        let Self { kind, name, user, max_role, lifetime, proof } = self;
        let is_named = matches!(kind, CredentialKind::Token | CredentialKind::Login);
        if is_named
            && (!(1..=limits::NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control))
        {
            return Err(Error::Invalid(format!(
                "a token's name has 1 to {} printable characters",
                limits::NAME_CHARS
            )));
        }
        let (mut ended, mut others): (Vec<_>, Vec<_>) =
            reader.credentials(Some(&user))?.into_iter().map(|it| it.status).partition(has_expired);
        others.retain(|other| other.kind == kind);
        others.sort_by_key(|other| std::cmp::Reverse(other.created_at));
        if kind == CredentialKind::Token && others.len() >= MAX_PER_KIND {
            return Err(Error::Conflict(format!(
                "{user} has the limit of {MAX_PER_KIND} tokens; revoke one"
            )));
        }
        ended.extend(others.into_iter().skip(MAX_PER_KIND - 1));
        edits.extend(ended.into_iter().map(|it| AccessEdit::DeleteCredential(it.id)));

        let token = Secret::random();
        let created_at = Timestamp::now();
        let role = role_of(reader, &user)?.min(max_role);
        let expires_at = lifetime.and_then(|lifetime| created_at.checked_add(lifetime).ok());
        let status = CredentialStatus {
            id: CredentialId::from_bits(random_u64()),
            kind,
            name,
            user,
            role: max_role,
            created_at,
            expires_at,
            used_at: None,
        };
        edits.push(AccessEdit::PutCredential(CredentialRecord {
            digest: token.digest(),
            proof,
            status: status.clone(),
        }));
        Ok(Issued { token, credential: CredentialStatus { role, ..status } })
    }
}

pub struct Credentials {
    storage: Arc<Storage>,
    editor: AccessEditor,
    /// When the use of each credential was last stored.
    noted: Mutex<HashMap<CredentialId, Tick>>,
}

impl Credentials {
    pub(super) fn new(storage: Arc<Storage>, editor: AccessEditor) -> Self {
        Self { storage, editor, noted: Mutex::default() }
    }

    /// Tells of anything that may have ended a credential, or changed its role.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.editor.changes()
    }

    /// Finds the caller whose secret has this digest, and for a session also the digest of its proof.
    pub async fn authenticate(&self, digest: Digest) -> Result<Option<(Caller, Option<Digest>)>, Error> {
        let look_up = move |reader: &Reader| {
            let Some(record) = reader.credential(digest)? else { return Ok(None) };
            // A link's code can only be traded for a session.
            if record.status.kind == CredentialKind::Link {
                return Ok(None);
            }
            Ok(in_force(reader, record.status)?.map(|status| (status, record.proof)))
        };
        let found = self.storage.read(move |reader| reader.snapshot(|| look_up(reader))).await?;
        let Some((CredentialStatus { id, kind, name, user, role, .. }, proof)) = found else {
            return Ok(None);
        };
        self.note_use(id, digest).await;
        let token = (kind == CredentialKind::Token).then_some(name);
        Ok(Some((Caller { user, role, credential: Some(id), token }, proof)))
    }

    /// Reading must go on while the database takes no writes, so this may fail, and is tried only now and then.
    async fn note_use(&self, id: CredentialId, digest: Digest) {
        let now = now().tick;
        let mut noted = self.noted.lock().await;
        noted.retain(|_, at| now.since(*at) < NOTE_USE_EVERY);
        let Entry::Vacant(entry) = noted.entry(id) else { return };
        entry.insert(now);
        let editor = self.editor.clone();
        let note = move |reader: &Reader, edits: &mut Vec<_>| {
            if let Some(mut record) = reader.credential(digest)? {
                record.status.used_at = Some(Timestamp::now());
                edits.push(AccessEdit::PutCredential(record));
            }
            Ok(())
        };
        tokio::spawn(async move { editor.edit(note).await });
    }

    /// The caller's own credentials, or everyone's for an admin. Tokens come first, and among them the newest.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<CredentialStatus>, Error> {
        let user = (caller.role < Role::Admin).then(|| caller.user.clone());
        let list = move |reader: &Reader| {
            let all = reader.credentials(user.as_deref())?.into_iter();
            all.filter_map(|it| in_force(reader, it.status).transpose()).collect::<Result<Vec<_>, _>>()
        };
        let mut all = self.storage.read(move |reader| reader.snapshot(|| list(reader))).await?;
        all.sort_by_key(|it| (it.kind, std::cmp::Reverse(it.created_at)));
        Ok(all)
    }

    pub async fn create_token(
        &self,
        caller: &Caller,
        NewToken { name, role, user, expires_in }: NewToken,
    ) -> Result<Issued, Error> {
        let user = user.as_deref().map_or(caller.user.clone(), normalized);
        if user != caller.user && caller.role < Role::Admin {
            return Err(Error::Forbidden("only an admin can make a token for another user".into()));
        }
        let lifetime = expires_in.as_deref().map(parse_duration).transpose().map_err(Error::Invalid)?;
        self.editor
            .edit(move |reader, edits| {
                let highest = role_of(reader, &user)?;
                if role > Some(highest) {
                    return Err(Error::Forbidden(format!(
                        "{user} has the role {highest}, so their token can have no higher one"
                    )));
                }
                let max_role = role.unwrap_or(highest);
                let lifetime = lifetime.and_then(|it| it.try_into().ok());
                NewCredential {
                    name: name.trim().into(),
                    max_role,
                    lifetime,
                    ..NewCredential::personal(CredentialKind::Token, user)
                }
                .issue(reader, edits)
            })
            .await
    }

    pub async fn make_link(&self, caller: &Caller) -> Result<Issued, Error> {
        let link = NewCredential::personal(CredentialKind::Link, caller.user.clone());
        self.editor.edit(|reader, edits| link.issue(reader, edits)).await
    }

    pub async fn revoke(&self, caller: &Caller, id: CredentialId) -> Result<CredentialStatus, Error> {
        let found = self.list(caller).await?.into_iter().find(|it| it.id == id);
        let status = found.ok_or_else(|| {
            Error::NotFound(format!("there is no token {id}; `finback token list` names them"))
        })?;
        self.editor
            .edit(move |_, edits| {
                edits.push(AccessEdit::DeleteCredential(id));
                Ok(status)
            })
            .await
    }
}
