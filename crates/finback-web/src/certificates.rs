//! Which certificate the HTTP port shows.

use anyhow::Context;
use finback_rpc::tls::{self, Identity};
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// So that a renewed certificate needs no restart.
const REREAD_AFTER: Duration = Duration::from_secs(5);

pub struct Certificates {
    own: Identity,
    given: Option<Mutex<Given>>,
}

struct Given {
    /// The chain's and the key's.
    files: [PathBuf; 2],
    identity: Identity,
    read_at: Instant,
}

impl Certificates {
    pub fn new(own: Identity, files: Option<[PathBuf; 2]>) -> anyhow::Result<Self> {
        let given = |files| anyhow::Ok(Given { identity: read(&files)?, files, read_at: Instant::now() });
        Ok(Self { own, given: files.map(given).transpose()?.map(Mutex::new) })
    }

    /// Clients that know the master by its pin go on getting its own certificate.
    pub(crate) async fn for_name(&self, name: Option<String>) -> Identity {
        let Some(given) = self.given.as_ref().filter(|_| name.as_deref() != Some(tls::PINNED_NAME)) else {
            return self.own.clone();
        };
        let mut given = given.lock().await;
        if given.read_at.elapsed() > REREAD_AFTER {
            given.read_at = Instant::now();
            let files = given.files.clone();
            match crate::aside(move || read(&files)).await {
                Ok(Ok(identity)) => given.identity = identity,
                Ok(Err(error)) => tracing::warn!("going on with the earlier certificate: {error:#}"),
                Err(_) => {}
            }
        }
        given.identity.clone()
    }
}

fn read([chain, key]: &[PathBuf; 2]) -> anyhow::Result<Identity> {
    let text = |path| {
        std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", PathBuf::from(path).display()))
    };
    let pem = if chain == key { text(chain)? } else { text(chain)? + "\n" + &text(key)? };
    Identity::from_pem(&pem)
        .with_context(|| format!("cannot use {} with the key {}", chain.display(), key.display()))
}
