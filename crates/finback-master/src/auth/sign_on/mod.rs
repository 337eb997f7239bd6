//! Single sign-on. A sign-on that is under way is kept only in its browser and its address, so it takes no memory here
//! and outlasts a failover.

mod accounts;
mod provider;
mod settings;

use super::audit::Audit;
use super::editor::AccessEditor;
use super::issuing::NewCredential;
use super::rights::{Directory, PROVIDER_SETTING, ProviderRecord, Standing};
use crate::data::keys;
use crate::storage::{Storage, run_to_completion};
use crate::{DataFolder, Error};
use finback_api::{AuditEntry, Issued, SignOnSettings};
use finback_core::{AuditOutcome, CredentialKind, Secret};
use finback_store::{AccessEdit, ProviderAccount};
use jiff::Timestamp;
use provider::{Attempt, Fault, Person, Provider};
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// How long a person may take at the provider.
const ATTEMPT_LIFETIME: Duration = Duration::from_mins(15);
/// How long the provider's settings and keys are used before they are fetched again.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(60);
/// A provider that does not answer is left alone for so long.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A request waits no longer for the provider. The question goes on without it.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(3);
const SECRET_PURPOSE: &str = "sign-on secret";

#[derive(Clone)]
pub struct SignOn(Arc<Shared>);

struct Shared {
    storage: Arc<Storage>,
    folder: DataFolder,
    editor: AccessEditor,
    audit: Audit,
    discovered: Mutex<Option<Discovered>>,
    /// For each user who has been rechecked, when that last failed. The lock keeps a refresh token from being used twice.
    rechecks: Mutex<HashMap<String, Arc<Mutex<Option<Instant>>>>>,
}

struct Discovered {
    record: ProviderRecord,
    provider: Result<Arc<Provider>, String>,
    until: Instant,
}

fn unavailable(error: anyhow::Error) -> Error {
    Error::Unavailable(format!("{error:#}"))
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(why) => {
                Self::Unauthenticated(format!("the provider has not signed you on: {why}"))
            }
            Fault::Unanswered(why) => {
                Self::Unavailable(format!("the sign-on provider gives no usable answer: {why}"))
            }
        }
    }
}

impl SignOn {
    pub(super) fn new(storage: Arc<Storage>, folder: DataFolder, editor: AccessEditor, audit: Audit) -> Self {
        Self(Arc::new(Shared {
            storage,
            folder,
            editor,
            audit,
            discovered: Mutex::default(),
            rechecks: Mutex::default(),
        }))
    }

    pub async fn settings(&self) -> Result<Option<SignOnSettings>, Error> {
        Ok(self.record().await?.map(settings::shown))
    }

    /// The provider is asked first, so that a mistyped issuer locks nobody out.
    pub async fn set(&self, settings: Option<SignOnSettings>) -> Result<(), Error> {
        let mut record = None;
        if let Some(settings) = settings {
            let secret = settings.client_secret.clone().map(|secret| secret.0);
            let sealed = secret.as_ref().map(|it| keys::seal(&self.0.folder, SECRET_PURPOSE, it));
            let new = settings::record(settings, sealed.transpose().map_err(unavailable)?)?;
            Provider::discover(&new, secret).await.map_err(|fault| {
                Error::Invalid(format!("{} is no OpenID Connect issuer: {fault}", new.issuer))
            })?;
            record = Some(new);
        }
        let this = self.clone();
        run_to_completion(async move {
            this.0.storage.write(move |store| store.put_setting(PROVIDER_SETTING, &record)).await?;
            this.0.editor.changes().send_replace(());
            Ok(())
        })
        .await
    }

    /// Returns the provider's address for a browser that keeps `binding` in a cookie. [`finish`](Self::finish) gives
    /// `purpose` back.
    pub async fn begin(
        &self,
        binding: &Secret,
        redirect_uri: String,
        purpose: &str,
    ) -> Result<String, Error> {
        let (_, provider) = self.provider().await?;
        let details = format!("{}.{purpose}", Timestamp::now().as_second());
        Ok(provider.authorization_url(self.attempt(binding, &details, redirect_uri)?)?)
    }

    /// Takes what the browser has brought back. Returns a link's code for the user, and the sign-on's purpose.
    pub async fn finish(
        &self,
        binding: &Secret,
        redirect_uri: String,
        [state, code]: [String; 2],
        address: Option<IpAddr>,
    ) -> Result<(Issued, String), Error> {
        let stale = || {
            Error::Unauthenticated(
                "this sign-on was begun in another browser, or too long ago; begin again".into(),
            )
        };
        let (_, details) = state.split_once('.').ok_or_else(stale)?;
        let (began_at, purpose) = details.split_once('.').ok_or_else(stale)?;
        let age = began_at.parse().map_or(u64::MAX, |time| Timestamp::now().as_second().abs_diff(time));
        let attempt = self.attempt(binding, details, redirect_uri)?;
        let digest = |text: &str| finback_core::Digest::of(text.as_bytes());
        if digest(&attempt.state) != digest(&state) || age > ATTEMPT_LIFETIME.as_secs() {
            return Err(stale());
        }
        let (record, provider) = self.provider().await?;
        let person = provider.redeem(code, attempt).await?;
        let claimed_name = person.name.clone().unwrap_or(person.subject.clone());
        let outcome = self.admit(&record, person).await;
        let entry = match &outcome {
            Ok(link) => AuditEntry {
                outcome: AuditOutcome::Done,
                ..AuditEntry::new(&link.credential.user, address, "sign on")
            },
            Err(error) => AuditEntry {
                outcome: AuditOutcome::Refused,
                subject: claimed_name,
                result: error.to_string(),
                ..AuditEntry::new("(unknown)", address, "sign on")
            },
        };
        self.0.audit.open(AuditEntry { detail: record.issuer, ..entry }).await?;
        Ok((outcome?, purpose.to_owned()))
    }

    /// Asks the provider about the user again, if that is due and can be done. What it says is in the store afterwards.
    pub(super) async fn recheck(&self, user: &str) {
        let turn = self.0.rechecks.lock().await.entry(user.to_owned()).or_default().clone();
        let this = self.clone();
        let user = user.to_owned();
        let ask = tokio::spawn(async move {
            let mut failed_at = turn.lock().await;
            if failed_at.is_none_or(|time| time.elapsed() > RETRY_AFTER)
                && let Err(error) = this.refresh(user.clone()).await
            {
                tracing::warn!("cannot ask the sign-on provider about {user}: {error}");
                *failed_at = Some(Instant::now());
            }
        });
        let _ = timeout(RECHECK_TIMEOUT, ask).await;
    }

    async fn refresh(&self, name: String) -> Result<(), Error> {
        let key = name.clone();
        let find_due = move |directory: &Directory| match directory.reader.user(&key)? {
            Some(user) if matches!(directory.standing(&user)?, Standing::Due | Standing::Expired) => {
                Ok(user.account)
            }
            _ => Ok(None),
        };
        let Some(asked) = self.0.editor.read(find_due).await? else { return Ok(()) };
        let Some(sealed) = asked.refresh_token.clone() else { return Ok(()) };
        let token =
            keys::unseal(&self.0.folder, &token_purpose(&asked.subject), sealed).map_err(unavailable)?;
        let Some(token) = token else { return Ok(()) };
        let (record, provider) = self.provider().await?;
        let answer = match provider.refresh(token.clone(), asked.subject.clone()).await {
            Ok(person) => Some(self.account(
                &record,
                Person { refresh_token: person.refresh_token.or(Some(token)), ..person },
            )?),
            Err(Fault::Refused(why)) => {
                tracing::info!("the sign-on provider no longer vouches for {name}: {}", why.escape_debug());
                None
            }
            Err(fault) => return Err(fault.into()),
        };
        self.0
            .editor
            .edit(move |directory, edits| accounts::update(directory, &name, &asked, answer, edits))
            .await
    }

    /// Stores the user, and makes a link's code for them.
    async fn admit(&self, record: &ProviderRecord, person: Person) -> Result<Issued, Error> {
        let wanted_name = person.name.clone();
        let account = self.account(record, person)?;
        let store = move |directory: &Directory, edits: &mut Vec<_>| {
            let user = accounts::admit(directory, account, wanted_name.as_deref())?;
            edits.push(AccessEdit::PutUser(user.clone()));
            Ok(user.name)
        };
        let link = NewCredential::personal(CredentialKind::Link, self.0.editor.edit(store).await?);
        self.0.editor.edit(|directory, edits| link.issue(directory, edits)).await
    }

    fn account(&self, record: &ProviderRecord, person: Person) -> Result<ProviderAccount, Error> {
        let Person { subject, groups, refresh_token, .. } = person;
        let sealed = refresh_token.map(|token| keys::seal(&self.0.folder, &token_purpose(&subject), &token));
        Ok(ProviderAccount {
            issuer: record.issuer.clone(),
            subject,
            groups,
            confirmed_at: Some(Timestamp::now()),
            refresh_token: sealed.transpose().map_err(unavailable)?,
        })
    }

    /// Each value follows from the cluster's key and the browser's cookie, so nobody else can make or use it.
    fn attempt(&self, binding: &Secret, details: &str, redirect_uri: String) -> Result<Attempt, Error> {
        let derive = |part: &str| {
            let purpose = format!("sign-on {part} {} {details}", binding.reveal());
            self.0.folder.derive_secret(&purpose).map(|secret| secret.reveal()).map_err(unavailable)
        };
        let state = format!("{}.{details}", derive("state")?);
        Ok(Attempt { state, nonce: derive("nonce")?, verifier: derive("verifier")?, redirect_uri })
    }

    async fn record(&self) -> Result<Option<ProviderRecord>, Error> {
        self.0.editor.read(|directory| Ok(directory.provider()?.cloned())).await
    }

    async fn provider(&self) -> Result<(ProviderRecord, Arc<Provider>), Error> {
        let off = || {
            Error::NotFound("single sign-on is off; a cluster admin sets it up with `finback sso set`".into())
        };
        let record = self.record().await?.ok_or_else(off)?;
        let mut cached = self.0.discovered.lock().await;
        let known = cached.take().filter(|it| it.record == record && it.until > Instant::now());
        let discovered = match known {
            Some(known) => known,
            None => self.discover(record.clone()).await?,
        };
        let provider = cached.insert(discovered).provider.clone().map_err(Fault::Unanswered)?;
        Ok((record, provider))
    }

    async fn discover(&self, record: ProviderRecord) -> Result<Discovered, Error> {
        let secret =
            record.sealed_secret.clone().map(|sealed| keys::unseal(&self.0.folder, SECRET_PURPOSE, sealed));
        let secret = secret.transpose().map_err(unavailable)?.flatten();
        let provider =
            Provider::discover(&record, secret).await.map(Arc::new).map_err(|fault| fault.to_string());
        let until = Instant::now() + if provider.is_ok() { DISCOVERY_LIFETIME } else { RETRY_AFTER };
        Ok(Discovered { record, provider, until })
    }
}

fn token_purpose(subject: &str) -> String {
    format!("sign-on refresh {subject}")
}
