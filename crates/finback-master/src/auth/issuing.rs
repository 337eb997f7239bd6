//! Making a credential.

use super::rights::{Directory, has_expired};
use crate::Error;
use finback_api::{CredentialStatus, Issued, TokenLimits};
use finback_core::{CredentialId, CredentialKind, Digest, Role, Secret, random_u64};
use finback_store::{AccessEdit, CredentialRecord};
use finback_workflow::limits;
use jiff::{SignedDuration, Timestamp};

/// How many credentials of one kind a user may have. Beyond that a token is refused, and any other replaces the oldest.
const MAX_PER_KIND: usize = 200;

/// A credential that is to be made.
pub struct NewCredential {
    pub kind: CredentialKind,
    pub name: String,
    pub user: String,
    pub max_role: Role,
    pub limits: TokenLimits,
    pub lifetime: Option<SignedDuration>,
    pub proof: Option<Digest>,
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
        Self {
            kind,
            name: String::new(),
            user,
            max_role: Role::Admin,
            limits: TokenLimits::default(),
            lifetime,
            proof: None,
        }
    }

    pub fn issue(self, directory: &Directory, edits: &mut Vec<AccessEdit>) -> Result<Issued, Error> {
        let Self { kind, name, user, max_role, limits: token_limits, lifetime, proof } = self;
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
            directory.reader.credentials(Some(&user))?.into_iter().map(|it| it.status).partition(has_expired);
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
        let role = directory.rights_of(&user)?.highest().unwrap_or(Role::Viewer).min(max_role);
        let expires_at = lifetime.and_then(|lifetime| created_at.checked_add(lifetime).ok());
        let status = CredentialStatus {
            id: CredentialId::from_bits(random_u64()),
            kind,
            name,
            user,
            role: max_role,
            limits: token_limits,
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
