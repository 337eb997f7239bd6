//! The join token, which lets in workers that the master does not know yet.

use crate::DataFolder;
use anyhow::Context;
use finback_protocol::{JoinToken, Secret, write_private};
use finback_rpc::tls::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

const SECRET_FILE: &str = "join-secret";

pub struct Gate {
    folder: DataFolder,
    token: Mutex<JoinToken>,
}

impl Gate {
    pub fn open(folder: DataFolder, address: String, pin: Pin) -> anyhow::Result<Self> {
        let token = JoinToken { address, pin, secret: folder.secret(SECRET_FILE)? };
        publish(&folder, &token)?;
        Ok(Self { folder, token: Mutex::new(token) })
    }

    pub fn accepts(&self, secret: &Secret) -> bool {
        self.token().secret.digest() == secret.digest()
    }

    pub fn rotate(&self) -> anyhow::Result<JoinToken> {
        let (mut token, secret) = (self.token(), Secret::random());
        write_private(&self.folder.identity().join(SECRET_FILE), &secret.reveal())
            .context("cannot store the new secret")?;
        token.secret = secret;
        publish(&self.folder, &token)?;
        Ok(token.clone())
    }

    pub fn token(&self) -> MutexGuard<'_, JoinToken> {
        self.token.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn publish(folder: &DataFolder, token: &JoinToken) -> anyhow::Result<()> {
    let path = folder.join_token();
    write_private(&path, &(token.reveal() + "\n")).with_context(|| format!("cannot write {}", path.display()))
}
