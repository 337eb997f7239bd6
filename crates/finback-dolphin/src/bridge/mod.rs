//! Finback's master toward DolphinScheduler's workers.
//!
//! A bridge is an ordinary worker with a [`Hub`]. Each `dolphin` task is a process under its keeper that stands in for
//! the remote one: it dispatches, copies the log, and passes on a kill. So the hub only places tasks and routes reports, and can be
//! restarted like any agent.

mod environment;
mod hub;
mod kind;
mod link;
mod order;
mod outputs;
mod placement;
mod stand_in;
mod vigil;

pub use hub::Hub;
pub use kind::KIND;
pub use stand_in::run as stand_in;

use crate::messages::{Reject, Running, TaskId, TaskResult};
use finback_core::time::Tick;
use finback_rpc::{Options, TypeCode};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A [`Claim`] from a stand-in. The reply is a [`Seat`] once a worker has room, or null if no worker is left.
const CLAIM: TypeCode = TypeCode(1);
/// A [`News`] from the hub, which acknowledges it to the worker after the reply.
const NEWS: TypeCode = TypeCode(2);
/// The stand-in's task does not run any more, so nothing is to be killed when the stand-in goes.
const RELEASE: TypeCode = TypeCode(3);
/// The stand-in is about to give its task up. The reply is a [`WorkerView`], or null if it has no task.
const VIEW: TypeCode = TypeCode(4);

#[derive(Serialize, Deserialize)]
enum Claim {
    New {
        except: Vec<String>,
    },
    /// After the hub's restart.
    Again(Seat),
}

#[derive(Clone, Serialize, Deserialize)]
struct Seat {
    id: TaskId,
    worker: String,
    /// The hub's address.
    master: String,
    tenant: String,
    lost_after: Duration,
    #[serde(default)]
    env_file: Option<String>,
}

/// What the hub knows of a task's worker from the other tasks there.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct WorkerView {
    /// When its last report came, of whichever task.
    heard_at: Option<Tick>,
    /// It runs earlier tasks and has started no later one, so this one is waiting its turn.
    is_queued: bool,
}

#[derive(Serialize, Deserialize)]
enum News {
    Running(Running),
    Result(TaskResult),
    Reject(Reject),
}

impl News {
    /// The task, and the worker that tells of it.
    fn about(&self) -> (TaskId, &str) {
        match self {
            Self::Running(it) => (it.task_instance_id, &it.envelope.sender),
            Self::Result(it) => (it.task_instance_id, &it.envelope.sender),
            Self::Reject(it) => (it.task_instance_id, &it.envelope.sender),
        }
    }
}

/// It closes only when the other process ends.
fn local() -> Options {
    Options {
        ping_after: Duration::MAX,
        close_after: Duration::MAX,
        send_queue_bytes: 16 << 20,
        ..Options::default()
    }
}

/// A name that only one process can hold, and that goes with it. It tells a hub that a stand-in has yet to come back.
fn badge(id: TaskId) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("finback-dolphin-{id}"))?)
}

/// Through a descriptor, which must stay open, since a socket's path is limited to 107 bytes.
fn socket(folder: &Path) -> io::Result<(File, PathBuf)> {
    let spool = File::open(folder.join("spool"))?;
    let path = format!("/proc/self/fd/{}/bridge.sock", spool.as_raw_fd()).into();
    Ok((spool, path))
}
