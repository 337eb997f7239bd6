//! One attempt in the keeper: its main process, its output, and what it leaves when it has ended.

use super::mask::Masker;
use super::spawner::Progress;
use super::spool::Spool;
use super::start::AttemptResources;
use crate::core::{Remains, Signal};
use crate::outputs::{self, Outputs};
use crate::processes::Row;
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit};
use finback_wire::Assignment;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::epoll::Epoll;
use rustix::process::{Pid, WaitOptions, waitpid};
use std::io::{ErrorKind, PipeReader, Read};
use std::os::fd::OwnedFd;

pub const READ_BYTES: usize = 256 << 10;
/// A task that fills a pipe of this size gets one of `READ_BYTES`, which spares both sides wake-ups.
const DEFAULT_PIPE_BYTES: usize = 64 << 10;
const MAX_REASON_CHARS: usize = 500;

pub struct Child {
    pub id: AttemptId,
    pub row: Row,
    pub process: Process,
    pub output: Option<PipeReader>,
    pub spool: Spool,
    masker: Option<Masker>,
    pub resources: Option<AttemptResources>,
    pub pending_signal: Option<Signal>,
}

/// The state of an attempt's main process.
pub enum Process {
    /// The spawner has the job. Unless it has committed to it by `withdraw_at`, the start is withdrawn.
    Starting {
        progress: Progress,
        withdraw_at: Tick,
    },
    /// It was too late to withdraw the start, and the spawner's result is yet to come.
    Committed,
    /// The pid is also that of the process group. The handle becomes readable when the process has ended.
    Running {
        pid: Pid,
        handle: OwnedFd,
    },
    Reaped,
}

impl Child {
    pub fn new(assignment: &Assignment, row: Row, spool: Spool, process: Process) -> Self {
        Self {
            id: assignment.id,
            row,
            process,
            output: None,
            spool,
            masker: Masker::new(&assignment.secrets),
            resources: None,
            pending_signal: None,
        }
    }

    pub fn has_started(&self) -> bool {
        matches!(self.process, Process::Running { .. } | Process::Reaped)
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let withdraw_at = match self.process {
            Process::Starting { withdraw_at, .. } => Some(withdraw_at),
            _ => None,
        };
        [self.spool.due(), withdraw_at].into_iter().flatten().min()
    }

    /// Reaps the main process if it has ended, and returns how it ended.
    pub fn reap(&mut self, epoll: &Epoll) -> Option<Exit> {
        let Process::Running { pid, handle } = &self.process else { return None };
        let (_, status) = waitpid(Some(*pid), WaitOptions::NOHANG).ok()??;
        // A task that is being started holds a copy of every descriptor, so closing one may not take it out of `epoll`.
        let _ = epoll.delete(handle);
        self.process = Process::Reaped;
        Some(match status.exit_status() {
            Some(code) => Exit::Code(code),
            None => Exit::Signal(status.terminating_signal().unwrap_or_default()),
        })
    }

    pub fn close_output(&mut self, epoll: &Epoll) {
        if let Some(output) = self.output.take() {
            let _ = epoll.delete(output);
        }
    }

    /// Why the launcher could not start the task, if it could not.
    pub fn launch_fault(&self) -> Option<String> {
        self.resources.as_ref()?.launch_file.as_ref()?.fault()
    }

    pub fn finish(mut self, now: Tick) -> Remains {
        if let Some(masker) = &mut self.masker {
            self.spool.push(&masker.finish(), now);
        }
        let taken = match &self.resources {
            Some(it) => outputs::take(&it.outputs_file, it.other_user, self.masker.as_ref()),
            None => Ok(Outputs::default()),
        };
        let (outputs, fault) = match taken {
            Ok(outputs) => (outputs, None),
            Err(fault) => (Outputs::default(), Some(fault)),
        };
        let cgroup = self.resources.as_ref().and_then(|resources| resources.cgroup.as_ref());
        let memory_note = cgroup
            .is_some_and(|it| it.ran_out_of_memory())
            .then(|| "it needed more than its `memory`".to_owned());
        let log = self.spool.finish();
        let notes = [outputs.reason.map(shorten), memory_note, log.note];
        let note = notes.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
        Remains {
            log_bytes: log.bytes,
            log: log.end,
            folder: None,
            note,
            outputs: outputs.values,
            masked_outputs: outputs.masked,
            fault,
        }
    }

    /// Moves output from the pipe to the spool. Returns false if there was nothing to read.
    pub fn read(&mut self, read_buffer: &mut [u8], epoll: &Epoll, now: Tick) -> bool {
        let Some(output) = &mut self.output else { return false };
        match output.read(read_buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Ok(0) | Err(_) => {
                self.close_output(epoll);
                false
            }
            Ok(count) => {
                if count == DEFAULT_PIPE_BYTES {
                    let _ = fcntl(&*output, FcntlArg::F_SETPIPE_SZ(READ_BYTES as i32));
                }
                match &mut self.masker {
                    Some(masker) => self.spool.push(&masker.push(&read_buffer[..count]), now),
                    None => self.spool.push(&read_buffer[..count], now),
                }
                true
            }
        }
    }
}

fn shorten(mut reason: String) -> String {
    if let Some((end, _)) = reason.char_indices().nth(MAX_REASON_CHARS) {
        reason.replace_range(end.., "…");
    }
    reason
}
