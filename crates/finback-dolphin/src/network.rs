//! Connections in DolphinScheduler's dialect. The dialect has no authentication, so a port serves only known
//! addresses, and on this machine only known users.

use crate::LocalUsers;
use anyhow::{Context, ensure};
use finback_rpc::{Connection, Options, Processors, Version};
use ipnet::IpNet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const INCOMING_FRAME_BYTES: usize = 16 << 20;
/// How long a connection from an unknown address may wait to become known. A peer may dial before ZooKeeper has
/// announced it, and would not notice that its dispatch was dropped.
const UNKNOWN_PEER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_UNKNOWN_PEERS: usize = 64;
const MAX_CONNECTIONS: usize = 1024;
const MAX_USER_LOOKUPS: usize = 2;
const RESOLVE_EVERY: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Only a client sends heartbeats, and the server does not answer them.
const CLIENT: Options = Options {
    version: Version::Dolphin,
    max_frame_bytes: 64 << 20,
    send_queue_bytes: 4 << 20,
    ping_after: Duration::from_secs(6),
    close_after: Duration::MAX,
};
const SERVER: Options =
    Options { ping_after: Duration::MAX, close_after: Duration::from_secs(181), ..CLIENT };

fn open(stream: TcpStream, options: Options) -> Connection<TcpStream> {
    let connection = Connection::new(stream, options);
    connection.peer().set_limits(INCOMING_FRAME_BYTES, options.send_queue_bytes);
    connection
}

pub async fn dial(address: &str) -> io::Result<Connection<TcpStream>> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(open(stream, CLIENT))
}

/// Who may connect, beside loopback: addresses, networks and names, each with or without a port.
#[derive(Clone, Default)]
pub struct Peers(pub Vec<String>);

impl Peers {
    pub fn check(text: &str) -> Result<String, String> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        if text.parse::<IpNet>().is_ok() || (!text.is_empty() && text.chars().all(is_name)) {
            Ok(text.into())
        } else {
            Err("write an address, a network such as 192.0.2.0/24, or a host name".into())
        }
    }

    async fn resolve(&self, found: &[String]) -> Vec<IpNet> {
        let mut networks = Vec::new();
        for peer in self.0.iter().chain(found) {
            match peer.parse().or_else(|_| peer.parse::<IpAddr>().map(IpNet::from)) {
                Ok(network) => networks.push(network),
                Err(_) => {
                    let host = peer.rsplit_once(':').map_or(&peer[..], |(host, _)| host);
                    let addresses = lookup_host((host, 0)).await.into_iter().flatten();
                    networks.extend(addresses.map(|address| IpNet::from(address.ip())));
                }
            }
        }
        networks
    }
}

/// A listening socket that serves only allowed peers.
pub struct Port {
    listener: TcpListener,
    /// The address that peers are told to dial.
    pub address: String,
    peers: Peers,
    local_users: LocalUsers,
}

impl Port {
    /// Works out the port's address. A listener on every interface advertises the address from which `neighbour` is
    /// reached.
    pub async fn new(
        listener: TcpListener,
        advertised: Option<String>,
        neighbour: Option<&str>,
        peers: Peers,
        local_users: LocalUsers,
    ) -> anyhow::Result<Self> {
        for peer in &peers.0 {
            if Peers(vec![peer.clone()]).resolve(&[]).await.is_empty() {
                tracing::warn!("{peer} is no address, and no name that can be looked up now");
            }
        }
        let local = listener.local_addr()?;
        let address = match (advertised, neighbour) {
            (Some(given), _) if given.contains(':') => given,
            (Some(host), _) => format!("{host}:{}", local.port()),
            (None, _) if !local.ip().is_unspecified() => local.to_string(),
            (None, None) => format!("{}:{}", finback_worker::agent::host_name()?, local.port()),
            (None, Some(neighbour)) => {
                // This only looks up a route, and sends nothing.
                let socket = UdpSocket::bind("0.0.0.0:0").await?;
                socket
                    .connect(neighbour)
                    .await
                    .with_context(|| format!("there is no route to {neighbour}; give --advertise"))?;
                SocketAddr::new(socket.local_addr()?.ip(), local.port()).to_string()
            }
        };
        ensure!(
            address
                .split_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()),
            "DolphinScheduler cannot dial {address}; give an IPv4 address or a name with --advertise"
        );
        Ok(Self { listener, address, peers, local_users })
    }

    /// Serves connections until the future is dropped. `found` lists further allowed peers, from ZooKeeper.
    pub(crate) async fn serve<S: Clone + Send + Sync + 'static>(
        self,
        mut found: watch::Receiver<Vec<String>>,
        processors: Processors<S>,
        state: S,
    ) {
        let mut tasks = JoinSet::new();
        let peers = self.peers;
        let (allow, allowed) = watch::channel(peers.resolve(&[]).await);
        tasks.spawn(async move {
            loop {
                let names = found.borrow_and_update().clone();
                allow.send_replace(peers.resolve(&names).await);
                tokio::select! {
                    Ok(()) = found.changed() => {}
                    () = sleep(RESOLVE_EVERY) => {}
                }
            }
        });
        let access = Arc::new(AccessControl {
            allowed,
            local_users: self.local_users,
            user_lookups: Semaphore::new(MAX_USER_LOOKUPS),
            warned_at: Mutex::default(),
        });
        let unknown_peers = Arc::new(Semaphore::new(MAX_UNKNOWN_PEERS));
        loop {
            let (stream, from) = finback_rpc::accept(&self.listener).await;
            while tasks.try_join_next().is_some() {}
            if tasks.len() > MAX_CONNECTIONS {
                continue;
            }
            let mut unknown_peer_permit = None;
            if !is_known(from, &access.allowed.borrow()) {
                let Ok(permit) = unknown_peers.clone().try_acquire_owned() else { continue };
                unknown_peer_permit = Some(permit);
            }
            let access = access.clone();
            let processors = processors.clone();
            let state = state.clone();
            tasks.spawn(async move {
                if let Err(why) = access.admit(&stream, from, unknown_peer_permit).await {
                    return access.warn_of_refusal(from, &why);
                }
                if let finback_rpc::Closed::Broken(error) =
                    open(stream, SERVER).serve(processors, state).await
                {
                    tracing::warn!("closed the connection from {from}: {error}");
                }
            });
        }
    }
}

/// Decides on each connection before a byte of it is read.
struct AccessControl {
    allowed: watch::Receiver<Vec<IpNet>>,
    local_users: LocalUsers,
    user_lookups: Semaphore,
    warned_at: Mutex<Option<Instant>>,
}

impl AccessControl {
    async fn admit(
        &self,
        stream: &TcpStream,
        from: SocketAddr,
        _unknown_peer_permit: Option<OwnedSemaphorePermit>,
    ) -> anyhow::Result<()> {
        let mut allowed = self.allowed.clone();
        let becomes_known = allowed.wait_for(|networks| is_known(from, networks));
        let is_known = matches!(timeout(UNKNOWN_PEER_TIMEOUT, becomes_known).await, Ok(Ok(_)));
        ensure!(is_known, "if it is a part of the cluster, add --allow {}", from.ip().to_canonical());

        let _permit = self.user_lookups.acquire().await?;
        let local_users = self.local_users.clone();
        let here = stream.local_addr()?;
        tokio::task::spawn_blocking(move || local_users.check(from, here)).await?
    }

    fn warn_of_refusal(&self, from: SocketAddr, why: &anyhow::Error) {
        let mut warned_at = self.warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned_at = Some(Instant::now());
            tracing::warn!("refused a connection from {}: {why:#}", from.ip().to_canonical());
        }
    }
}

fn is_known(from: SocketAddr, networks: &[IpNet]) -> bool {
    let ip = from.ip().to_canonical();
    ip.is_loopback() || networks.iter().any(|network| network.contains(&ip))
}
