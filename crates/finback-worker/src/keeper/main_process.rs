//! An attempt's main process, which is the keeper's child or that of a warm interpreter.

use crate::processes::{Reaped, reap};
use finback_core::Exit;
use nix::sys::epoll::Epoll;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A parent that takes longer is stuck or stopped.
const FORK_TIMEOUT: Duration = Duration::from_secs(10);

/// Stands where a wait status would, in the record with which a forked child gives its pid.
const STARTED: i64 = -1;

pub struct MainProcess {
    /// This is also the id of its process group.
    pub pid: Pid,
    watch: Watch,
}

enum Watch {
    Pidfd(OwnedFd),
    /// The parent writes here how the process has ended.
    Parent(UnixStream),
    /// The parent has died, so the process ends as one of the keeper's orphans.
    Orphaned,
}

impl MainProcess {
    /// A keeper that cannot watch a task it has started must die, so that the task is killed and reported as lost.
    pub fn spawned(pid: Pid) -> Self {
        let handle = pidfd_open(pid, PidfdFlags::empty()).unwrap_or_else(|error| {
            eprintln!("cannot watch a task's process, which needs Linux 5.3 or later: {error}");
            std::process::exit(1)
        });
        Self { pid, watch: Watch::Pidfd(handle) }
    }

    /// Waits for a forked child's pid. A child that cannot give it does not call its function.
    pub fn await_fork(mut status: UnixStream, kill_parent: impl FnOnce()) -> Option<Self> {
        let _ = status.set_read_timeout(Some(FORK_TIMEOUT));
        let mut record = read_record(&mut status);
        if record.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            kill_parent();
            let _ = status.shutdown(Shutdown::Read);
            record = read_record(&mut status);
        }
        let Ok([STARTED, pid, _]) = record else { return None };
        let pid = Pid::from_raw(i32::try_from(pid).ok()?.max(0))?;
        Some(Self { pid, watch: Watch::Parent(status) })
    }

    /// This becomes readable when the process has ended.
    pub fn handle(&self) -> Option<BorrowedFd<'_>> {
        match &self.watch {
            Watch::Pidfd(handle) => Some(handle.as_fd()),
            Watch::Parent(status) => Some(status.as_fd()),
            Watch::Orphaned => None,
        }
    }

    /// Call this when the handle is readable. Returns `None` if the process still runs.
    pub fn reap(&mut self, epoll: &Epoll) -> Option<Reaped> {
        let status = match &mut self.watch {
            Watch::Pidfd(_) | Watch::Orphaned => return reap(self.pid).ok()?,
            Watch::Parent(status) => status,
        };
        if let Ok([status, micros, peak]) = read_record(status) {
            return Some(Reaped::new(status as i32, Duration::from_micros(micros as u64), peak));
        }
        self.unwatch(epoll);
        self.watch = Watch::Orphaned;
        // The parent may have died between reaping the process and telling of it.
        let is_lost = test_kill_process(self.pid) == Err(Errno::SRCH);
        is_lost.then_some(Reaped { exit: Exit::Signal(nix::libc::SIGKILL), usage: None })
    }

    /// A task that is being started holds a copy of every descriptor, so closing one may not take it out of `epoll`.
    pub fn unwatch(&self, epoll: &Epoll) {
        if let Some(handle) = self.handle() {
            let _ = epoll.delete(handle);
        }
    }
}

/// Each record is written in one piece.
fn read_record(status: &mut UnixStream) -> std::io::Result<[i64; 3]> {
    let mut numbers = [[0; 8]; 3];
    status.read_exact(numbers.as_flattened_mut())?;
    Ok(numbers.map(i64::from_ne_bytes))
}
