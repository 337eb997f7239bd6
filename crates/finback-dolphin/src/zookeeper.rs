//! DolphinScheduler's registry.

use anyhow::Context;
use std::time::Duration;
use tokio::sync::watch;
use zookeeper_client::{Acls, Client, CreateMode};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ZooKeeper {
    /// `HOST:PORT`, or several with commas.
    pub servers: String,
    pub namespace: String,
    pub session_timeout: Duration,
    /// `USER:PASSWORD`.
    pub digest: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Master,
    Worker,
}

impl ZooKeeper {
    /// The session outlasts this process, so that the master waits for as long as tasks may run.
    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        let connector = Client::connector()
            .with_session_timeout(self.session_timeout)
            .with_detached()
            .with_fail_eagerly();
        let connector = self
            .digest
            .iter()
            .fold(connector, |connector, digest| connector.with_auth("digest", digest.as_bytes()));
        connector
            .connect(&self.servers)
            .await
            .with_context(|| format!("cannot reach ZooKeeper at {}", self.servers))
    }

    pub(crate) fn folder(&self, role: Role) -> String {
        let name = match role {
            Role::Master => "master",
            Role::Worker => "worker",
        };
        format!("/{}/nodes/{name}", self.namespace.trim_matches('/'))
    }

    pub(crate) fn acls(&self) -> Acls<'static> {
        if self.digest.is_some() { Acls::creator_all() } else { Acls::anyone_all() }
    }

    /// Keeps `found` at the addresses of those that are registered, until the session fails.
    pub(crate) async fn follow(
        &self,
        client: &Client,
        role: Role,
        found: &watch::Sender<Vec<String>>,
    ) -> anyhow::Error {
        let folder = self.folder(role);
        let look = async || {
            client.mkdir(&folder, &CreateMode::Persistent.with_acls(self.acls())).await?;
            let (mut names, watcher) = client.list_and_watch_children(&folder).await?;
            names.retain(|name| name.contains(':'));
            found.send_replace(names);
            watcher.changed().await;
            Ok(())
        };
        loop {
            match look().await {
                Ok(()) => {}
                Err(zookeeper_client::Error::ConnectionLoss) => tokio::time::sleep(TRY_AGAIN_AFTER).await,
                Err(error) => {
                    return anyhow::Error::new(error).context(format!("cannot read {folder} in ZooKeeper"));
                }
            }
        }
    }

    /// The same, through one session after another.
    pub(crate) async fn keep_following(self, role: Role, found: watch::Sender<Vec<String>>) {
        let mut last_fault = String::new();
        loop {
            let fault = match self.connect().await {
                Ok(client) => self.follow(&client, role, &found).await,
                Err(error) => error,
            };
            if std::mem::replace(&mut last_fault, format!("{fault:#}")) != last_fault {
                tracing::warn!("{last_fault}; trying again");
            }
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }
}
