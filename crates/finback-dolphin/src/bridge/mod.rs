//! The bridge, through which Finback acts as a master toward DolphinScheduler's workers.
//!
//! A bridge is an ordinary worker with a [`Hub`]. Each `dolphin` task is a process under its keeper that stands in
//! for the remote one: it dispatches, copies the log, and passes on a kill. So the hub only places tasks and routes
//! reports, and can be restarted like any agent.

mod dispatch;
mod environment;
mod failure_detector;
mod hub;
mod kind;
mod link;
mod outputs;
mod placement;
mod stand_in;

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

/// A [`Claim`] from a stand-in. The reply is a [`Allocation`] once a worker has room, or null if no worker is left.
const CLAIM: TypeCode = TypeCode(1);
/// A [`WorkerReport`] from the hub. Once the stand-in has replied, the hub acknowledges the report to the worker.
const REPORT: TypeCode = TypeCode(2);
/// The stand-in's task does not run any more, so nothing is to be killed when the stand-in goes.
const RELEASE: TypeCode = TypeCode(3);
/// The stand-in is about to give its task up. The reply is a [`WorkerView`], or null if it has no task.
const VIEW: TypeCode = TypeCode(4);

/// A stand-in's request for a place on a worker.
#[derive(Serialize, Deserialize)]
enum Claim {
    New {
        except: Vec<String>,
    },
    /// The stand-in already has a place, and tells a restarted hub about it.
    Again(Allocation),
}

/// A task's place on a worker, with the hub's settings that its stand-in needs.
#[derive(Clone, Serialize, Deserialize)]
struct Allocation {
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
    /// When the worker last reported on any task.
    heard_at: Option<Tick>,
    /// The worker runs earlier tasks and has started no later one, so this task is waiting its turn.
    is_queued: bool,
}

/// What a worker reports about one task.
#[derive(Serialize, Deserialize)]
enum WorkerReport {
    Running(Running),
    Result(TaskResult),
    Reject(Reject),
}

impl WorkerReport {
    /// Returns the task's id, and the address of the worker that sent the report.
    fn task_and_sender(&self) -> (TaskId, &str) {
        match self {
            Self::Running(it) => (it.task_instance_id, &it.envelope.sender),
            Self::Result(it) => (it.task_instance_id, &it.envelope.sender),
            Self::Reject(it) => (it.task_instance_id, &it.envelope.sender),
        }
    }
}

/// The options of a connection between a stand-in and the hub, which closes only when the other process ends.
fn local_options() -> Options {
    Options {
        ping_after: Duration::MAX,
        close_after: Duration::MAX,
        send_queue_bytes: 16 << 20,
        ..Options::default()
    }
}

/// Takes a socket name for the task, which only one process can hold and which is freed when that process ends. While
/// a stand-in holds it, a restarted hub knows that the stand-in is alive and has yet to reconnect.
fn presence_lock(id: TaskId) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("finback-dolphin-{id}"))?)
}

/// Returns the path of the hub's socket. A socket's path is limited to 107 bytes, so this one leads through the
/// returned descriptor, which must stay open.
fn socket(folder: &Path) -> io::Result<(File, PathBuf)> {
    let spool = File::open(folder.join("spool"))?;
    let path = format!("/proc/self/fd/{}/bridge.sock", spool.as_raw_fd()).into();
    Ok((spool, path))
}
