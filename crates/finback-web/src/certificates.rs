//! Chooses the certificate that the HTTP port presents.

use anyhow::Context;
use finback_rpc::tls::{self, Identity};
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The files are read again this often, so that a renewed certificate needs no restart.
const REREAD_AFTER: Duration = Duration::from_secs(5);

pub struct Certificates {
    own: Identity,
    given: Option<Mutex<Given>>,
}

/// A certificate that the operator has supplied.
struct Given {
    /// The paths of the chain and of the key.
    files: [PathBuf; 2],
    identity: Identity,
    read_at: Instant,
}

impl Certificates {
    pub fn new(own: Identity, files: Option<[PathBuf; 2]>) -> anyhow::Result<Self> {
        let given = match files {
            Some(files) => {
                Some(Mutex::new(Given { identity: read(&files)?, files, read_at: Instant::now() }))
            }
            None => None,
        };
        Ok(Self { own, given })
    }

    /// Clients that know the master by its pin go on getting its own certificate.
    pub(crate) async fn for_name(&self, name: Option<String>) -> Identity {
        let given = match &self.given {
            Some(given) if name.as_deref() != Some(tls::PINNED_NAME) => given,
            _ => return self.own.clone(),
        };
        let mut given = given.lock().await;
        if given.read_at.elapsed() > REREAD_AFTER {
            given.read_at = Instant::now();
            let files = given.files.clone();
            match crate::off_loop(move || read(&files)).await {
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
