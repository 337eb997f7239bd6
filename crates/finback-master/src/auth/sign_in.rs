//! Trading a password or a link for a credential.

use super::audit::Audit;
use super::editor::AccessEditor;
use super::issuing::NewCredential;
use super::passwords::Passwords;
use super::rights::Directory;
use crate::Error;
use finback_api::{AuditEntry, Issued, Login, SignIn};
use finback_core::{AuditOutcome, CredentialKind, Secret, SecretString};
use finback_store::AccessEdit;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone)]
pub struct SignIns {
    pub(super) editor: AccessEditor,
    pub(super) passwords: Arc<Passwords>,
    pub(super) audit: Audit,
}

impl SignIns {
    /// Gives a session and its proof. The session is named after its browser and address.
    pub async fn sign_in(
        &self,
        request: SignIn,
        browser: &str,
        address: Option<IpAddr>,
    ) -> Result<(Issued, Secret), Error> {
        let proof = Secret::random();
        let credential = NewCredential {
            name: address.map_or(browser.to_owned(), |address| format!("{browser}, from {address}")),
            proof: Some(proof.digest()),
            ..NewCredential::personal(CredentialKind::Session, String::new())
        };
        Ok((self.trade(request, credential, address).await?, proof))
    }

    pub async fn log_in(
        &self,
        Login { user, password, code, name }: Login,
        address: Option<IpAddr>,
    ) -> Result<Issued, Error> {
        let credential =
            NewCredential { name, ..NewCredential::personal(CredentialKind::Login, String::new()) };
        self.trade(SignIn { user, password, code }, credential, address).await
    }

    async fn trade(
        &self,
        request: SignIn,
        credential: NewCredential,
        address: Option<IpAddr>,
    ) -> Result<Issued, Error> {
        match request {
            SignIn { user: Some(user), password: Some(password), code: None } => {
                self.by_password(NewCredential { user, ..credential }, password, address).await
            }
            SignIn { user: None, password: None, code: Some(code) } => {
                self.by_link(credential, code, address).await
            }
            _ => Err(Error::Invalid("give `user` and `password`, or else `code`".into())),
        }
    }

    async fn by_password(
        &self,
        credential: NewCredential,
        password: SecretString,
        address: Option<IpAddr>,
    ) -> Result<Issued, Error> {
        let wrong = || Error::Unauthenticated("the name or the password is wrong".into());
        let user = self.passwords.check(&credential.user, password, address).await?.ok_or_else(wrong)?;
        let issue = move |directory: &Directory, edits: &mut _| match directory.reader.user(&user.name)? {
            // The password may have been reset while it was being checked.
            Some(now) if now.password_hash == user.password_hash => {
                NewCredential { user: user.name, ..credential }.issue(directory, edits)
            }
            _ => Err(wrong()),
        };
        self.recorded(self.editor.edit(issue).await?, "by password", address).await
    }

    async fn by_link(
        &self,
        credential: NewCredential,
        code: SecretString,
        address: Option<IpAddr>,
    ) -> Result<Issued, Error> {
        let spent = || {
            Error::Unauthenticated(
                "this link has been used, or has expired; `finback console` prints a new one".into(),
            )
        };
        let digest = code.0.trim().parse::<Secret>().map_err(|_| spent())?.digest();
        let issue = move |directory: &Directory, edits: &mut Vec<_>| {
            let link = directory
                .reader
                .credential(digest)?
                .filter(|it| it.status.kind == CredentialKind::Link)
                .ok_or_else(spent)?;
            let link = directory.in_force(link.status)?.ok_or_else(spent)?;
            edits.push(AccessEdit::DeleteCredential(link.id));
            NewCredential { user: link.user, ..credential }.issue(directory, edits)
        };
        self.recorded(self.editor.edit(issue).await?, "by link", address).await
    }

    /// Writes the audit entry. Nobody has the secret until this has returned, so no credential is used without its entry.
    async fn recorded(&self, issued: Issued, way: &str, address: Option<IpAddr>) -> Result<Issued, Error> {
        let status = &issued.credential;
        let entry = AuditEntry::new(&status.user, address, "sign in");
        let result = format!("{} {}", status.kind, status.id);
        self.audit
            .open(AuditEntry { detail: way.into(), outcome: AuditOutcome::Done, result, ..entry })
            .await?;
        Ok(issued)
    }
}
