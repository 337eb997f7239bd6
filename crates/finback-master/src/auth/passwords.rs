//! Hashing and checking passwords, with Argon2id at the crate's default cost.

use super::audit::Audit;
use super::names::normalized;
use super::throttle::Throttle;
use crate::Error;
use crate::clock::now;
use crate::storage::{Storage, off_loop, run_to_completion};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use finback_api::{AuditEntry, PASSWORD_CHARS};
use finback_core::{AuditOutcome, SecretString};
use finback_store::UserRecord;
use std::net::IpAddr;
use std::sync::Arc;
use tokio::sync::{Mutex, Semaphore};
use unicode_normalization::UnicodeNormalization;

/// The password is normalised, since keyboards differ in how they compose an accent.
fn bytes_of(password: &SecretString) -> Vec<u8> {
    password.0.nfc().collect::<String>().into_bytes()
}

fn hash(password: &SecretString) -> Result<String, Error> {
    let hash = Argon2::default().hash_password(&bytes_of(password));
    Ok(hash.map_err(|error| Error::Unavailable(format!("cannot hash the password: {error}")))?.to_string())
}

pub struct Passwords {
    storage: Arc<Storage>,
    audit: Audit,
    /// One hash is made at a time, since it takes 19 MiB, and a core for tens of milliseconds.
    hashing: Semaphore,
    throttle: Mutex<Throttle>,
}

impl Passwords {
    pub fn new(storage: Arc<Storage>, audit: Audit) -> Self {
        Self { storage, audit, hashing: Semaphore::new(1), throttle: Mutex::default() }
    }

    pub async fn hash(&self, password: Option<SecretString>) -> Result<Option<String>, Error> {
        let Some(password) = password else { return Ok(None) };
        if !PASSWORD_CHARS.contains(&password.0.chars().count()) {
            let (min, max) = PASSWORD_CHARS.into_inner();
            return Err(Error::Invalid(format!("a password has {min} to {max} characters")));
        }
        let _permit = self.hashing.acquire().await;
        off_loop(move || hash(&password).map(Some)).await
    }

    /// Gives the user as they were when the password was right. Neither its error nor its time tells whether there
    /// is such a user.
    pub async fn check(
        self: &Arc<Self>,
        name: &str,
        password: SecretString,
        address: Option<IpAddr>,
    ) -> Result<Option<UserRecord>, Error> {
        let name = normalized(name);
        self.throttle.lock().await.charge(address, &name, now().tick).map_err(Error::Throttled)?;
        let this = self.clone();
        run_to_completion(async move {
            let key = name.clone();
            let user = this.storage.read(move |reader| Ok(reader.user(&key)?)).await?;
            let stored = user.as_ref().and_then(|user| user.password_hash.clone());
            let check = move || match stored {
                Some(stored) => Ok(PasswordHash::new(&stored)
                    .is_ok_and(|it| Argon2::default().verify_password(&bytes_of(&password), &it).is_ok())),
                None => hash(&password).map(|_| false),
            };
            let permit = this.hashing.acquire().await;
            if off_loop(check).await? {
                this.throttle.lock().await.refund(address, &name);
                return Ok(user);
            }
            drop(permit);
            // An unknown name is not recorded, since it is often a password typed into the wrong field.
            let user_name = user.as_ref().map_or("(unknown)", |user| &user.name);
            let entry = AuditEntry {
                outcome: AuditOutcome::Refused,
                result: "wrong name or password".into(),
                ..AuditEntry::new(user_name, address, "sign in")
            };
            this.audit.close(entry).await;
            Ok(None)
        })
        .await
    }
}
