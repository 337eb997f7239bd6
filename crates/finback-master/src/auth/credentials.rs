//! Tokens, logins, sessions and links. Only their digests are stored.

use super::editor::AccessEditor;
use super::issuing::NewCredential;
use super::names::{find, normalized};
use super::rights::{Directory, Standing, has_expired};
use super::sign_on::SignOn;
use crate::Error;
use crate::clock::now;
use crate::scope::Scope;
use finback_api::{Caller, CredentialStatus, Issued, NewToken, TokenLimits};
use finback_core::time::Tick;
use finback_core::{CredentialId, CredentialKind, Digest, Role, TokenAction};
use finback_store::AccessEdit;
use finback_workflow::{limits, parse_duration};
use jiff::Timestamp;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, watch};

const NOTE_USE_EVERY: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Credentials {
    editor: AccessEditor,
    sign_on: SignOn,
    /// When the use of each credential was last stored.
    noted: Arc<Mutex<HashMap<CredentialId, Tick>>>,
}

/// Whose a secret is.
pub struct Identified {
    /// It has no `role` yet, since that depends on the project.
    pub caller: Caller,
    /// For a session, the digest of its proof.
    pub proof: Option<Digest>,
}

impl Credentials {
    pub(super) fn new(editor: AccessEditor, sign_on: SignOn) -> Self {
        Self { editor, sign_on, noted: Arc::default() }
    }

    /// Tells of anything that may have ended a credential, or changed its role.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.editor.changes().subscribe()
    }

    pub async fn authenticate(&self, digest: Digest) -> Result<Option<Identified>, Error> {
        let look_up = || self.editor.read(move |directory| identify(directory, digest));
        let mut found = look_up().await?;
        if let Some((identified, Standing::Due | Standing::Expired)) = &found {
            self.sign_on.recheck(&identified.caller.user).await;
            found = look_up().await?;
        }
        let Some((identified, standing)) = found else { return Ok(None) };
        if matches!(standing, Standing::Expired | Standing::Disowned) {
            return Err(Error::Unauthenticated(format!(
                "the sign-on provider has not vouched for {} lately; sign in again, as with `finback login URL --sso`",
                identified.caller.user
            )));
        }
        if let Some(id) = identified.caller.credential {
            self.note_use(id, digest).await;
        }
        Ok(Some(identified))
    }

    /// Reading must go on while the database takes no writes, so this may fail, and is tried only now and then.
    async fn note_use(&self, id: CredentialId, digest: Digest) {
        let now = now().tick;
        let mut noted = self.noted.lock().await;
        noted.retain(|_, at| now.since(*at) < NOTE_USE_EVERY);
        let Entry::Vacant(entry) = noted.entry(id) else { return };
        entry.insert(now);
        let editor = self.editor.clone();
        let note = move |directory: &Directory, edits: &mut Vec<_>| {
            if let Some(mut record) = directory.reader.credential(digest)? {
                record.status.used_at = Some(Timestamp::now());
                edits.push(AccessEdit::PutCredential(record));
            }
            Ok(())
        };
        tokio::spawn(async move { editor.edit(note).await });
    }

    /// The caller's own credentials, the tokens of the projects whose admin they are, and for a cluster admin all. Tokens
    /// come first, and among them the newest.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<CredentialStatus>, Error> {
        let Caller { user, rights, .. } = caller.clone();
        let list = move |directory: &Directory| {
            let is_admin = rights.highest() == Some(Role::Admin);
            let all =
                directory.reader.credentials((!is_admin).then_some(&user))?.into_iter().map(|it| it.status);
            let administers = |it: &CredentialStatus| {
                it.limits.project.as_ref().map_or(rights.cluster_role, |name| rights.role_in(name))
                    == Some(Role::Admin)
            };
            let visible = all.filter(|it| it.user == user || administers(it));
            visible.filter_map(|it| directory.in_force(it).transpose()).collect::<Result<Vec<_>, _>>()
        };
        let mut all = self.editor.read(list).await?;
        all.sort_by_key(|it| (it.kind, std::cmp::Reverse(it.created_at)));
        Ok(all)
    }

    pub async fn create_token(
        &self,
        caller: &Caller,
        scope: &Scope,
        request: NewToken,
    ) -> Result<Issued, Error> {
        let caller = caller.clone();
        let scope = scope.clone();
        self.editor
            .edit(move |directory, edits| {
                new_token(directory, &caller, &scope, request)?.issue(directory, edits)
            })
            .await
    }

    pub async fn make_link(&self, caller: &Caller) -> Result<Issued, Error> {
        let link = NewCredential::personal(CredentialKind::Link, caller.user.clone());
        self.editor.edit(|directory, edits| link.issue(directory, edits)).await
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

fn identify(directory: &Directory, digest: Digest) -> Result<Option<(Identified, Standing)>, Error> {
    // A link's code can only be traded for another credential.
    let is_usable = |status: &CredentialStatus| status.kind != CredentialKind::Link && !has_expired(status);
    let Some(record) = directory.reader.credential(digest)?.filter(|it| is_usable(&it.status)) else {
        return Ok(None);
    };
    let CredentialStatus { id, kind, name, user, role, limits, .. } = record.status;
    let (rights, standing) = if user == Caller::OWNER {
        (Caller::owner().rights, Standing::Fresh)
    } else {
        let user = find(directory.reader, &user)?;
        (directory.rights(&user)?, directory.standing(&user)?)
    };
    let caller = Caller {
        user,
        role: None,
        rights: rights.limited(role, limits.project.as_ref()),
        credential: Some(id),
        token: (kind == CredentialKind::Token).then_some(name),
        limits,
    };
    Ok(Some((Identified { caller, proof: record.proof }, standing)))
}

fn new_token(
    directory: &Directory,
    caller: &Caller,
    scope: &Scope,
    request: NewToken,
) -> Result<NewCredential, Error> {
    let NewToken { name, role, user, expires_in, all_projects, workflow, actions } = request;
    let user = user.as_deref().map_or(caller.user.clone(), normalized);
    let lifetime = expires_in.as_deref().map(parse_duration).transpose().map_err(Error::Invalid)?;
    if user != caller.user && !caller.rights.is_cluster_admin() {
        check_program(directory, caller, scope, &user, all_projects)?;
    }
    let rights = directory.rights_of(&user)?;
    let is_narrow = workflow.is_some() || !actions.is_empty();
    if workflow
        .as_ref()
        .is_some_and(|name| all_projects || !(1..=limits::NAME_CHARS).contains(&name.chars().count()))
    {
        return Err(Error::Invalid(
            "name one workflow, and make the token for that workflow's project".into(),
        ));
    }
    if workflow.is_some() && [TokenAction::Apply, TokenAction::Submit].iter().any(|it| actions.contains(it)) {
        return Err(Error::Invalid(
            "`apply` and `submit` can run anything, so a token for one workflow cannot have them".into(),
        ));
    }
    let manages_cluster = caller.rights.is_cluster_admin()
        && rights.is_cluster_admin()
        && role.is_none_or(|role| role == Role::Admin);
    let is_everywhere = all_projects || (manages_cluster && !scope.is_named && !is_narrow);
    let project = (!is_everywhere).then(|| scope.project.clone());

    let in_project = || rights.role_in(&scope.project).filter(|_| caller.role.is_some());
    let highest = if is_everywhere { rights.highest() } else { in_project() };
    let highest = highest
        .ok_or_else(|| Error::Forbidden(format!("{user} has no role in the project `{}`", scope.project)))?;
    if role > Some(highest) {
        return Err(Error::Forbidden(format!(
            "{user} has the role {highest}, so their token can have no higher one"
        )));
    }
    let max_role = role.unwrap_or(highest).min(if is_narrow { Role::Operator } else { Role::Admin });
    if !actions.is_empty() && max_role < Role::Operator {
        return Err(Error::Invalid("a token with an action needs the role operator".into()));
    }
    Ok(NewCredential {
        name: name.trim().into(),
        max_role,
        limits: TokenLimits { project, workflow, actions },
        lifetime: lifetime.and_then(|it| it.try_into().ok()),
        ..NewCredential::personal(CredentialKind::Token, user)
    })
}

/// A project's admin makes tokens for that project's programs, but cannot act in a person's name.
fn check_program(
    directory: &Directory,
    caller: &Caller,
    scope: &Scope,
    user: &str,
    all_projects: bool,
) -> Result<(), Error> {
    if caller.role < Some(Role::Admin) {
        return Err(Error::Forbidden("only an admin can make a token for another user".into()));
    }
    let is_program = directory.reader.user(user)?.is_some_and(|it| {
        let rights = it.own_rights();
        let is_only_here = rights.cluster_role.is_none() && rights.projects.keys().eq([&scope.project]);
        it.password_hash.is_none() && it.account.is_none() && is_only_here
    });
    if all_projects || !is_program {
        return Err(Error::Forbidden(
            "a project's admin makes tokens only for that project, and only for members that have no password and no role elsewhere".into(),
        ));
    }
    Ok(())
}
