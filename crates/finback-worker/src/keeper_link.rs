//! Finding or starting the keeper, and staying attached to it.

use crate::core::{KEEPER_PROTOCOL, ToAgent, ToKeeper};
use crate::folder::Folder;
use crate::keeper::{MESSAGE, SETUP, Setup, VERSION};
use crate::spawn::{Detach, c_string, spawn, variable};
use anyhow::{Context, anyhow, bail};
use finback_protocol::{from_json, to_json};
use finback_rpc::{Backoff, Connection, Message, Options, Peer, Processors, Request, Version};
use rustix::process::{WaitOptions, waitpid};
use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

/// There are no pings or timeouts: a local socket closes when the other end dies, and a keeper that is only stuck must
/// not be replaced.
const OPTIONS: Options = Options {
    version: Version::Finback,
    max_frame_bytes: 16 << 20,
    send_queue_bytes: 256 << 20,
    ping_after: Duration::MAX,
    close_after: Duration::MAX,
};

pub enum KeeperEvent {
    Connected(Peer),
    Message(ToAgent),
    Closed,
    Fatal(anyhow::Error),
}

/// Closes the connection if its queue is full. Nothing is lost, since every new connection starts with the whole state.
pub fn send(keeper: &Peer, message: &ToKeeper) {
    if keeper.try_notify(Message::new(MESSAGE, to_json(message))).is_err() {
        keeper.close();
    }
}

/// Stays attached to the keeper, and starts one when there is none. The keeper is this same program, started with the
/// arguments `keeper FOLDER`.
pub async fn maintain<E: From<KeeperEvent> + Send + 'static>(
    folder: Folder,
    setup: Setup,
    events: mpsc::Sender<E>,
) {
    let processors = Processors::new().ordered(VERSION, greet).ordered(MESSAGE, forward);
    let setup = Arc::new(setup);
    let state = (events.clone(), setup.clone());
    let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(2));
    let mut has_attached = false;
    loop {
        match connect(&folder, &setup).await {
            Ok(Some(stream)) => {
                has_attached = true;
                let began = tokio::time::Instant::now();
                let closed = Connection::new(stream, OPTIONS).serve(processors.clone(), state.clone()).await;
                let _ = events.send(KeeperEvent::Closed.into()).await;
                if began.elapsed() > Duration::from_secs(1) {
                    backoff.reset();
                }
                backoff.wait().await;
                tracing::warn!(
                    "lost the keeper ({closed}); if it died, its tasks are killed and reported as lost"
                );
                continue;
            }
            Ok(None) => {}
            Err(error) if has_attached => tracing::warn!("{error:#}"),
            Err(error) => {
                let _ = events.send(KeeperEvent::Fatal(error).into()).await;
                return;
            }
        }
        backoff.wait().await;
    }
}

type State<E> = (mpsc::Sender<E>, Arc<Setup>);

async fn greet<E: From<KeeperEvent>>((events, setup): State<E>, Request { message, responder }: Request) {
    let event = match from_json::<u32>(&message.body) {
        Ok(KEEPER_PROTOCOL) => {
            let _ = responder.peer().try_notify(Message::new(SETUP, to_json(&*setup)));
            KeeperEvent::Connected(responder.peer().clone())
        }
        version => KeeperEvent::Fatal(anyhow!(
            "the running keeper speaks protocol {} and this agent {KEEPER_PROTOCOL}; start the worker's earlier \
             release, or wait until the keeper's tasks have ended",
            version.unwrap_or_default()
        )),
    };
    let _ = events.send(event.into()).await;
}

async fn forward<E: From<KeeperEvent>>((events, _): State<E>, request: Request) {
    let event = from_json(&request.message.body)
        .context("cannot understand the keeper")
        .map_or_else(KeeperEvent::Fatal, KeeperEvent::Message);
    let _ = events.send(event.into()).await;
}

/// Connects to the keeper, after starting one if need be. Returns `None` if a keeper is just starting or exiting.
async fn connect(folder: &Folder, setup: &Setup) -> anyhow::Result<Option<UnixStream>> {
    if let Ok(stream) = UnixStream::connect(folder.socket()).await {
        return Ok(Some(stream));
    }
    let error_message = start_keeper(folder, setup).await.context("cannot start the keeper")?;
    if !error_message.is_empty() {
        bail!("cannot start the keeper in {}: {}", folder.root().display(), error_message.trim());
    }
    Ok(UnixStream::connect(folder.socket()).await.ok())
}

/// Waits until the new keeper listens or has exited, and returns its error message, if any.
async fn start_keeper(folder: &Folder, setup: &Setup) -> anyhow::Result<String> {
    let arguments = [c"finback".into(), c"keeper".into(), c_string(folder.root())?];
    let variables =
        setup.environment.iter().map(|(name, value)| variable(name, value)).collect::<Result<Vec<_>, _>>()?;
    let variables: Vec<_> = variables.iter().map(CString::as_c_str).collect();
    let errors = File::options().append(true).create(true).open(folder.keeper_errors())?;
    let (reader, writer) = std::io::pipe()?;
    // This path still works when the binary has been replaced on disk.
    let pid = spawn(
        c"/proc/self/exe",
        &arguments,
        &variables,
        [File::open("/dev/null")?.as_fd(), writer.as_fd(), errors.as_fd()],
        Detach::Session,
    )?;
    drop(writer);
    std::thread::Builder::new().spawn(move || waitpid(Some(pid), WaitOptions::empty()))?;

    let mut error_message = String::new();
    pipe::Receiver::from_owned_fd(reader.into())?.read_to_string(&mut error_message).await?;
    Ok(error_message)
}
