//! The join token, which lets in workers that the master does not know yet, and the masters that it names.

use crate::data::keys;
use crate::storage::{Storage, off_loop};
use crate::{DataFolder, Error};
use anyhow::Context;
use finback_api::MasterStatus;
use finback_core::Secret;
use finback_engine::Served;
use finback_files::write_private;
use finback_protocol::JoinToken;
use finback_rpc::tls::Pin;
use finback_wire::MAX_MASTERS;
use finback_workflow::Project;
use ring::hmac;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::watch;

/// The setting that holds the secret, sealed, once it has been rotated. Until then it follows from the cluster's key.
pub const SETTING: &str = "join secret";

pub struct JoinTokens {
    folder: DataFolder,
    /// No worker has this, so none can work out another project's token from its own.
    key: hmac::Key,
    pub me: MasterStatus,
    pub masters: watch::Sender<Vec<MasterStatus>>,
    pub token: watch::Sender<JoinToken>,
}

impl JoinTokens {
    /// No token is written until [`adopt`](Self::adopt) has been called.
    pub fn open(folder: DataFolder, me: MasterStatus, pin: Pin) -> anyhow::Result<Self> {
        let token = JoinToken {
            addresses: vec![me.address.clone()],
            pin,
            secret: folder.derive_secret(SETTING)?,
            projects: BTreeSet::new(),
        };
        Ok(Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, folder.derive_secret("join projects")?.as_key()),
            folder,
            masters: watch::Sender::new(vec![me.clone()]),
            me,
            token: watch::Sender::new(token),
        })
    }

    /// The secret of any other set of projects follows from that of `default`, and so is rotated with it.
    pub fn token_for(&self, projects: BTreeSet<Project>) -> JoinToken {
        let token = self.token.borrow().clone();
        if projects.iter().all(Project::is_default) {
            return token;
        }
        let purpose = serde_json::json!([token.secret.reveal(), projects]).to_string();
        let secret = hex::encode(hmac::sign(&self.key, purpose.as_bytes())).parse().expect("32 bytes");
        JoinToken { secret, projects, ..token }
    }

    /// The projects that a worker may join for, if its secret is that of their token.
    pub fn verify(&self, secret: &Secret, projects: BTreeSet<Project>) -> Option<Served> {
        let token = self.token_for(projects);
        let served = if token.projects.is_empty() { Served::default() } else { Served::Only(token.projects) };
        (token.secret.digest() == secret.digest()).then_some(served)
    }

    /// Takes the stored secret, if there is one, and writes the token.
    pub fn adopt(&self, sealed: Option<Vec<u8>>) -> anyhow::Result<()> {
        let secret = match sealed {
            Some(sealed) => keys::unseal(&self.folder, SETTING, sealed)?.and_then(|text| text.parse().ok()),
            None => None,
        };
        let secret = secret.map_or_else(|| self.folder.derive_secret(SETTING), Ok)?;
        self.token.send_if_modified(|token| {
            std::mem::replace(&mut token.secret, secret.clone()).digest() != secret.digest()
        });
        self.publish()
    }

    pub async fn rotate(self: Arc<Self>, storage: &Storage) -> Result<JoinToken, Error> {
        let unavailable = |error| Error::Unavailable(format!("{error:#}"));
        let sealed = keys::seal(&self.folder, SETTING, &Secret::random().reveal()).map_err(unavailable)?;
        let sealed = storage.write(move |store| store.put_setting(SETTING, &sealed).map(|()| sealed)).await?;
        off_loop(move || self.adopt(Some(sealed)).map(|()| self.token.borrow().clone()).map_err(unavailable))
            .await
    }

    /// Takes the list of masters, so that the token names them all.
    pub fn learn(&self, masters: Vec<MasterStatus>) -> anyhow::Result<()> {
        let mut recent: Vec<_> = masters.iter().collect();
        recent.sort_by_key(|master| std::cmp::Reverse(master.last_seen));
        let mut addresses: Vec<_> =
            recent.iter().take(MAX_MASTERS).map(|master| master.address.clone()).collect();
        addresses.sort();
        self.masters.send_replace(masters);
        self.token.send_if_modified(|token| {
            std::mem::replace(&mut token.addresses, addresses.clone()) != addresses
        });
        self.publish()
    }

    fn publish(&self) -> anyhow::Result<()> {
        let path = self.folder.join_token();
        let text = self.token.borrow().reveal() + "\n";
        if std::fs::read_to_string(&path).is_ok_and(|present| present == text) {
            return Ok(());
        }
        write_private(&path, &text).with_context(|| format!("cannot write {}", path.display()))
    }
}
