//! The thread that starts tasks.
//!
//! A separate thread has two uses. First, a start that hangs, as on a dead network mount, holds up no timeout. Second,
//! since Linux hands orphans to the main thread, that thread's children are exactly the orphans, so one system call
//! tells whether a task may have left any.

use super::environment::StartSettings;
use super::start::{Started, start};
use crate::folder::Folder;
use crate::processes::{Slack, Tag};
use anyhow::Context;
use finback_core::Incarnation;
use finback_wire::{Assignment, NotStarted, Profile};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

/// How far a start has come. Until the process is about to be made, the keeper can withdraw it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum StartStage {
    #[default]
    Waiting,
    Preparing,
    Committed,
    Withdrawn,
}

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<StartStage>>);

impl Progress {
    /// Moves on to this stage, and returns the stage before. `Committed` and `Withdrawn` are never left.
    pub fn advance(&self, to: StartStage) -> StartStage {
        let mut stage = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let StartStage::Committed | StartStage::Withdrawn = *stage {
            *stage
        } else {
            std::mem::replace(&mut stage, to)
        }
    }

    pub fn advance_unless_withdrawn(&self, to: StartStage) -> Result<(), NotStarted> {
        if self.advance(to) == StartStage::Withdrawn { Err(NotStarted::GivenBack) } else { Ok(()) }
    }
}

pub struct Job {
    pub child: u64,
    pub progress: Progress,
    pub tag: Tag,
    pub slack: Slack,
    pub assignment: Box<Assignment>,
    pub incarnation: Incarnation,
    pub settings: Arc<StartSettings>,
}

pub struct Spawner {
    jobs: mpsc::SyncSender<Job>,
    results: mpsc::Receiver<(u64, Result<Started, NotStarted>)>,
    /// This becomes readable when there are results.
    pub wakeup: Arc<EventFd>,
}

impl Spawner {
    pub fn start(folder: Folder) -> anyhow::Result<Self> {
        let (own_tag, hard_limit) = getrlimit(Resource::RLIMIT_LOCKS)?;
        anyhow::ensure!(
            hard_limit == RLIM_INFINITY,
            "the hard limit on file locks must be unlimited, since Finback marks the processes of a task through it; \
             see `ulimit -Hx`, or `LimitLOCKS=` under systemd"
        );
        let (jobs, inbox) = mpsc::sync_channel::<Job>(Profile::MAX_SLOTS as usize);
        let (outbox, results) = mpsc::channel();
        let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let wakeup_sender = wakeup.clone();
        let work = move || {
            for job in inbox {
                let result = start(&job, &folder, own_tag);
                // Staying in the task's folder would keep its file system from being unmounted.
                let _ = std::env::set_current_dir("/");
                let _ = outbox.send((job.child, result));
                let _ = wakeup_sender.write(1);
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(Self { jobs, results, wakeup })
    }

    /// Queues the job. If the thread is stuck and its queue is full, the job is dropped, and its start is withdrawn at
    /// its timeout like any other.
    pub fn submit(&self, job: Job) {
        let _ = self.jobs.try_send(job);
    }

    pub fn results(&self) -> Vec<(u64, Result<Started, NotStarted>)> {
        let _ = self.wakeup.read();
        self.results.try_iter().collect()
    }
}
