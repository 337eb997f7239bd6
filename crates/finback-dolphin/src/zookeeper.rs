//! Reads ZooKeeper, in which DolphinScheduler's masters and workers register.

use crate::release::{Release, UnsupportedMaster};
use anyhow::Context;
use std::time::Duration;
use tokio::sync::watch;
use zookeeper_client::{Acls, Client, CreateMode, Error};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ZooKeeper {
    /// The servers, each as `HOST:PORT`, with commas between them.
    pub servers: String,
    pub namespace: String,
    pub session_timeout: Duration,
    /// The login, as `USER:PASSWORD`.
    pub digest: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Master,
    Worker,
}

impl ZooKeeper {
    /// Opens a session that outlasts this process, so that a master waits for as long as the tasks may run.
    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        let mut connector = Client::connector()
            .with_session_timeout(self.session_timeout)
            .with_detached()
            .with_fail_eagerly();
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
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

    /// Fails with [`UnsupportedMaster`] if a master of an unsupported release is registered.
    pub(crate) async fn check_masters(&self, client: &Client) -> anyhow::Result<()> {
        let names = children(client, &self.folder(Role::Master)).await?;
        self.supported(client, Role::Master, names).await?;
        Ok(())
    }

    /// Keeps `found` at the addresses of the servers that are registered in this role and speak this protocol.
    /// Returns when the session fails, or when a master of another release appears.
    pub(crate) async fn follow(
        &self,
        client: &Client,
        role: Role,
        found: &watch::Sender<Vec<String>>,
    ) -> anyhow::Error {
        let folder = self.folder(role);
        let look = async || {
            client.mkdir(&folder, &CreateMode::Persistent.with_acls(self.acls())).await?;
            let (names, watcher) = client.list_and_watch_children(&folder).await?;
            found.send_replace(self.supported(client, role, names).await?);
            watcher.changed().await;
            anyhow::Ok(())
        };
        loop {
            let Err(error) = look().await else { continue };
            match error.downcast_ref::<Error>() {
                Some(Error::ConnectionLoss) => tokio::time::sleep(TRY_AGAIN_AFTER).await,
                Some(_) => return error.context(format!("cannot read {folder} in ZooKeeper")),
                None => return error,
            }
        }
    }

    /// Keeps the names of the servers that run a supported release. A worker of another release can be passed over. A
    /// master of one is an error, since it would choose any worker that it sees, and wait for ever for the tasks that
    /// it sent there.
    async fn supported(
        &self,
        client: &Client,
        role: Role,
        names: Vec<String>,
    ) -> anyhow::Result<Vec<String>> {
        let mut supported = Vec::new();
        for address in names.into_iter().filter(|name| is_address(name)) {
            let release = match client.get_data(&format!("{}/{address}", self.folder(role))).await {
                Ok((heartbeat, _)) => Release::of_heartbeat(&heartbeat),
                Err(Error::NoNode) => continue,
                Err(error) => return Err(error.into()),
            };
            match (role, release) {
                (Role::Master, Release::Supported) if self.has_workers_in_groups(client).await? => {
                    return Err(UnsupportedMaster { address, release: Release::Exactly3_1_0 }.into());
                }
                (_, Release::Supported) => supported.push(address),
                (Role::Master, _) => return Err(UnsupportedMaster { address, release }.into()),
                (Role::Worker, _) => tracing::warn!(
                    "the worker at {address} gets no tasks, since it runs DolphinScheduler {release} and not 3.1"
                ),
            }
        }
        Ok(supported)
    }

    /// Whether workers are registered in a folder for each group, as in 3.1.0. An empty group proves nothing, since
    /// its folder outlasts an upgrade.
    async fn has_workers_in_groups(&self, client: &Client) -> Result<bool, Error> {
        let folder = self.folder(Role::Worker);
        for name in children(client, &folder).await? {
            if !is_address(&name) && !children(client, &format!("{folder}/{name}")).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Does what [`follow`](Self::follow) does, and opens a new session whenever one fails.
    pub(crate) async fn keep_following(self, role: Role, found: watch::Sender<Vec<String>>) {
        let mut last_fault = String::new();
        loop {
            let fault = match self.connect().await {
                Ok(client) => self.follow(&client, role, &found).await,
                Err(error) => error,
            };
            let fault = format!("{fault:#}");
            if fault != last_fault {
                tracing::warn!("{fault}; trying again");
                last_fault = fault;
            }
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }
}

fn is_address(name: &str) -> bool {
    name.contains(':')
}

async fn children(client: &Client, folder: &str) -> Result<Vec<String>, Error> {
    match client.list_children(folder).await {
        Err(Error::NoNode) => Ok(Vec::new()),
        listed => listed,
    }
}
