//! Finding the master that leads.

use crate::folder::{KEY_FILE, MASTERS_FILE};
use anyhow::Context;
use finback_core::Secret;
use finback_protocol::{JoinToken, codes, from_json, to_json};
use finback_rpc::{Backoff, Connection, Message, Options, Processors, tls};
use finback_wire::{Hello, Refusal, Versions};
use futures_util::future::{join_all, select_all};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::time::timeout;

pub const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
pub const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause between two dials. Once a master has named its heartbeat interval, a shorter one takes its place.
pub const MAX_PAUSE: Duration = Duration::from_secs(3);

pub enum MasterAddress {
    /// If any `addresses` are given, they are dialled in place of those in the token and those that masters have named.
    Remote { token: TokenSource, addresses: Vec<String> },
    /// A master in this process, which asks for no join secret.
    Local(Box<dyn Fn() -> DuplexStream + Send + Sync>),
}

pub enum TokenSource {
    Given(JoinToken),
    /// The file is read anew for each try, so that replacing it takes effect without a restart.
    File(PathBuf),
}

/// Why the worker gave up on joining.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the master refused this worker: {0}")]
    Refused(Refusal),
    #[error(
        "{0} is not the master that issued this join token; check the address, or copy its current `join-token`"
    )]
    WrongMaster(String),
}

impl TokenSource {
    pub(super) fn read(&self) -> anyhow::Result<JoinToken> {
        match self {
            Self::Given(token) => Ok(token.clone()),
            Self::File(path) => {
                let read = || std::fs::read_to_string(path)?.parse().map_err(anyhow::Error::msg);
                read().with_context(|| format!("cannot use the join file {}", path.display()))
            }
        }
    }
}

/// Why one round of dialling gave no connection.
pub enum DialError {
    Fatal(anyhow::Error),
    /// This is fatal if the worker has never joined, since it then points to a mistake in its settings. Later it is
    /// likely to pass.
    FatalAtFirst(anyhow::Error),
    Transient(String),
    /// The master at this address hung up before the handshake, as a standby does.
    Standby(String),
    /// None of several addresses led. Each was tried for a while with pauses of its own, so no further pause is needed.
    NoLeader(String),
}

impl DialError {
    pub fn describe(self) -> String {
        match self {
            Self::Fatal(error) | Self::FatalAtFirst(error) => format!("{error:#}"),
            Self::Transient(fault) | Self::NoLeader(fault) => fault,
            Self::Standby(address) => format!("the master at {address} hung up, as a standby does"),
        }
    }
}

/// The addresses to dial. `known` is the file with the addresses that the last leader named.
pub fn candidates(token: &JoinToken, given: &[String], known: Option<&Path>) -> BTreeSet<String> {
    let known = known.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    match given {
        [] => token.addresses.iter().cloned().chain(known.lines().map(str::to_owned)).collect(),
        given => given.iter().cloned().collect(),
    }
}

/// Asks at each address whether a leader there would let in the worker with this data folder, without registering it.
/// `Ok(false)` means that a standby answered.
pub async fn probe(
    master: &MasterAddress,
    folder: Option<&Path>,
) -> anyhow::Result<Vec<(String, anyhow::Result<bool>)>> {
    let MasterAddress::Remote { token, addresses } = master else { return Ok(Vec::new()) };
    let token = token.read()?;
    let in_folder = |name| folder.map(|folder| folder.join(name));
    let key = in_folder(KEY_FILE).and_then(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    let hello = to_json(&Hello {
        versions: Versions::ours(),
        key: key.unwrap_or_else(Secret::random),
        join_secret: token.secret.clone(),
        projects: token.projects.clone(),
    });
    let ask = async |address: &str| {
        let connection = match connect(address, token.pin).await {
            Ok(stream) => Connection::new(stream, Options::default()),
            Err(DialError::Standby(_)) => return Ok(false),
            Err(DialError::Transient(fault)) => {
                anyhow::bail!("{fault}; check that it runs, that its --listen is reachable, and any firewall")
            }
            Err(failure) => anyhow::bail!(failure.describe()),
        };
        let peer = connection.peer();
        tokio::spawn(connection.serve(Processors::new(), ()));
        let verdict: Result<u32, Refusal> =
            from_json(&peer.call(Message::new(codes::HELLO, hello.clone()), DIAL_TIMEOUT).await?)?;
        peer.close();
        Ok(verdict.map(|_| true).map_err(JoinError::Refused)?)
    };
    let addresses = candidates(&token, addresses, in_folder(MASTERS_FILE).as_deref());
    Ok(join_all(addresses.iter().map(async |address| (address.clone(), ask(address).await))).await)
}

async fn connect(address: &str, pin: tls::Pin) -> Result<tls::ClientStream<TcpStream>, DialError> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        DialError::Transient(format!("cannot reach the master at {address}: {cause}"))
    };
    match timeout(DIAL_TIMEOUT, tls::connect(address, pin)).await.map_err(|_| unreachable(&"no answer"))? {
        Ok(stream) => Ok(stream),
        Err(tls::ConnectError::WrongServer(_)) => {
            Err(DialError::FatalAtFirst(JoinError::WrongMaster(address.into()).into()))
        }
        Err(tls::ConnectError::Io(error))
            if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
        {
            Err(DialError::Standby(address.into()))
        }
        Err(error) => Err(unreachable(&error)),
    }
}

/// Dials all addresses at once, so that one which hangs costs no time. Only the leader finishes a handshake.
pub async fn connect_to_any(
    addresses: &BTreeSet<String>,
    pin: tls::Pin,
) -> Result<tls::ClientStream<TcpStream>, DialError> {
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    if let [only] = addresses[..] {
        return connect(only, pin).await;
    }
    let faults = Mutex::new(BTreeMap::new());
    let wrong_masters = &Mutex::new(BTreeSet::new());
    let faults = || faults.lock().unwrap_or_else(PoisonError::into_inner);
    let keep_dialling = |address| async move {
        let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE / 3);
        loop {
            // The pause starts before the dial, so it includes the time for which a standby keeps the caller waiting.
            let pause = tokio::time::sleep(backoff.next_delay());
            let fault = match connect(address, pin).await {
                Ok(stream) => return stream,
                Err(failure) => failure,
            };
            if let DialError::FatalAtFirst(_) = fault {
                wrong_masters.lock().unwrap_or_else(PoisonError::into_inner).insert(address);
            }
            faults().insert(address, fault.describe());
            pause.await;
        }
    };
    let first =
        timeout(DIAL_TIMEOUT, select_all(addresses.iter().map(|&address| Box::pin(keep_dialling(address)))))
            .await;
    first.map(|(stream, ..)| stream).map_err(|_| {
        // A standby shows no certificate, so one wrong certificate is enough to say that the token is for another
        // master.
        if let Some(&address) = wrong_masters.lock().unwrap_or_else(PoisonError::into_inner).first() {
            return DialError::FatalAtFirst(JoinError::WrongMaster(address.into()).into());
        }
        let fault =
            |address: &&str| faults().get(address).cloned().unwrap_or(format!("{address} does not answer"));
        DialError::NoLeader(format!(
            "found no master that leads ({})",
            addresses.iter().map(fault).collect::<Vec<_>>().join("; ")
        ))
    })
}
