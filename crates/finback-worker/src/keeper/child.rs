//! One attempt in the keeper: its main process, its output, and what it leaves when it has ended.

use super::main_process::MainProcess;
use super::mask::{MASK, Masker};
use super::resources::AttemptResources;
use super::spawner::Progress;
use super::spool::Spool;
use crate::containers::Container;
use crate::core::{Remains, Signal};
use crate::outputs::{self, Outputs};
use crate::processes::{Reaped, Row};
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, Usage};
use finback_wire::Assignment;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::epoll::Epoll;
use std::io::{ErrorKind, PipeReader, Read};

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
    usage: Option<Usage>,
    /// Why its container has ended as it has, where its exit code does not say.
    container_note: Option<&'static str>,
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
    Running(MainProcess),
    /// The process has ended, and may have left its container running.
    RemovingContainer,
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
            usage: None,
            container_note: None,
        }
    }

    pub fn has_started(&self) -> bool {
        matches!(self.process, Process::Running(_) | Process::RemovingContainer | Process::Reaped)
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let withdraw_at = match self.process {
            Process::Starting { withdraw_at, .. } => Some(withdraw_at),
            _ => None,
        };
        [self.spool.due(), withdraw_at].into_iter().flatten().min()
    }

    pub fn main_pid(&self) -> Option<i32> {
        let Process::Running(process) = &self.process else { return None };
        Some(process.pid.as_raw_pid())
    }

    /// The process that passes `SIGTERM` on to the attempt's container.
    pub fn container_client(&self) -> Option<i32> {
        self.main_pid().filter(|_| self.resources.as_ref().is_some_and(|it| it.container.is_some()))
    }

    /// Notes the end of the main process. Returns the container that must be removed before the attempt has gone.
    pub fn main_process_ended(&mut self, Reaped { exit, usage }: Reaped, epoll: &Epoll) -> Option<Container> {
        if let Process::Running(process) = std::mem::replace(&mut self.process, Process::Reaped) {
            process.unwatch(epoll);
        }
        let Some(resources) = self.resources.as_mut().filter(|it| it.container.is_some()) else {
            self.usage = usage;
            return None;
        };
        if exit != Exit::Code(0) && !resources.has_container_started() {
            self.container_note = Some("its container did not start; its log says why");
        }
        if matches!(exit, Exit::Code(_)) && resources.has_container_ended() {
            return None;
        }
        self.process = Process::RemovingContainer;
        resources.container.take()
    }

    pub fn close_output(&mut self, epoll: &Epoll) {
        if let Some(output) = self.output.take() {
            let _ = epoll.delete(output);
        }
    }

    /// Why the launcher could not start the task, if it could not.
    pub fn launch_fault(&self) -> Option<String> {
        let fault = self.resources.as_ref()?.launch_file.as_ref()?.fault()?;
        Some(self.masker.as_ref().map(|masker| masker.replace(&fault, MASK)).unwrap_or(fault))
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
        let ran_out_of_memory = self.resources.as_ref().is_some_and(AttemptResources::ran_out_of_memory);
        let memory_note = ran_out_of_memory.then(|| "it needed more than its `memory`".to_owned());
        let log = self.spool.finish();
        let notes =
            [outputs.reason.map(shorten), memory_note, self.container_note.map(str::to_owned), log.note];
        let note = notes.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
        Remains {
            log_bytes: log.bytes,
            log: log.end,
            folder: None,
            note,
            outputs: outputs.values,
            masked_outputs: outputs.masked,
            usage: self.usage,
            log_times: log.times,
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
