//! Connections in DolphinScheduler's dialect. It has no authentication, so a port serves only known addresses.

use anyhow::{Context, ensure};
use finback_rpc::{Connection, Options, Processors, Version};
use ipnet::IpNet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const INCOMING_FRAME_BYTES: usize = 16 << 20;
/// A peer may dial before ZooKeeper has told of it, and would not notice that its dispatch was dropped.
const STRANGER_PATIENCE: Duration = Duration::from_secs(2);
const MOST_STRANGERS: usize = 64;
const MOST_CONNECTIONS: usize = 1024;
const RESOLVE_EVERY: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Only a client beats, and nothing answers it.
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
    let stream = timeout(CONNECT_PATIENCE, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(open(stream, CLIENT))
}

/// Who may connect, beside loopback: addresses, networks and names, each with or without a port.
#[derive(Clone, Default)]
pub struct Peers(pub Vec<String>);

impl Peers {
    pub fn check(text: &str) -> Result<String, String> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        match text.parse::<IpNet>().is_ok() || (!text.is_empty() && text.chars().all(is_name)) {
            true => Ok(text.into()),
            false => Err("write an address, a network such as 192.0.2.0/24, or a host name".into()),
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

pub struct Port {
    listener: TcpListener,
    /// What peers are told to dial.
    pub address: String,
    peers: Peers,
}

impl Port {
    /// On every interface, it goes by the address that leads to `neighbour`.
    pub async fn new(
        listener: TcpListener,
        advertised: Option<String>,
        neighbour: Option<&str>,
        peers: Peers,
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
        Ok(Self { listener, address, peers })
    }

    /// `found` are further peers, from ZooKeeper.
    pub(crate) async fn serve<S: Clone + Send + Sync + 'static>(
        self,
        mut found: watch::Receiver<Vec<String>>,
        processors: Processors<S>,
        state: S,
    ) {
        let (mut tasks, peers) = (JoinSet::new(), self.peers);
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
        let (strangers, mut warned_at) = (Arc::new(Semaphore::new(MOST_STRANGERS)), None::<Instant>);
        loop {
            let (stream, from) = finback_rpc::accept(&self.listener).await;
            while tasks.try_join_next().is_some() {}
            let ip = from.ip().to_canonical();
            let is_known =
                move |networks: &Vec<IpNet>| ip.is_loopback() || networks.iter().any(|it| it.contains(&ip));
            let place = (!is_known(&allowed.borrow())).then(|| strangers.clone().try_acquire_owned());
            if tasks.len() > MOST_CONNECTIONS || place.as_ref().is_some_and(Result::is_err) {
                continue;
            }
            let may_warn = place.is_some() && warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY);
            warned_at = may_warn.then(Instant::now).or(warned_at);
            let (mut allowed, processors, state) = (allowed.clone(), processors.clone(), state.clone());
            tasks.spawn(async move {
                let is_let_in =
                    timeout(STRANGER_PATIENCE, allowed.wait_for(is_known)).await.is_ok_and(|it| it.is_ok());
                drop(place);
                if !is_let_in && may_warn {
                    tracing::warn!(
                        "refused a connection from {ip}; if it is a part of the cluster, add --allow {ip}"
                    );
                } else if is_let_in
                    && let finback_rpc::Closed::Broken(error) =
                        open(stream, SERVER).serve(processors, state).await
                {
                    tracing::warn!("closed the connection from {from}: {error}");
                }
            });
        }
    }
}
