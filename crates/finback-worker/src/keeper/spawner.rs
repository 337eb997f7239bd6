//! The thread that starts tasks.
//!
//! A separate thread has two uses. First, a start that hangs, as on a dead network mount, holds up no timeout. Second,
//! since Linux hands orphans to the main thread, that thread's children are exactly the orphans, so one system call
//! tells whether a task may have left any.

use super::environment::StartSettings;
use super::start::{Started, Starter};
use crate::containers::Container;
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

/// What another thread has done for a child of the keeper.
pub enum Done {
    Start(Result<Box<Started>, NotStarted>),
    ContainerRemoval,
}

pub struct Spawner {
    jobs: mpsc::SyncSender<Job>,
    outbox: Outbox,
    results: mpsc::Receiver<(u64, Done)>,
}

#[derive(Clone)]
struct Outbox {
    results: mpsc::Sender<(u64, Done)>,
    wakeup: Arc<EventFd>,
}

impl Outbox {
    fn send(&self, child: u64, done: Done) {
        let _ = self.results.send((child, done));
        let _ = self.wakeup.write(1);
    }
}

fn serve(mut starter: Starter, inbox: &mpsc::Receiver<Job>, outbox: &Outbox) {
    loop {
        let job = match starter.parents.tidy() {
            Some(pause) => inbox.recv_timeout(pause),
            None => inbox.recv().map_err(Into::into),
        };
        let job = match job {
            Ok(job) => job,
            Err(mpsc::RecvTimeoutError::Timeout) => continue,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        let result = starter.start(&job);
        // Staying in the task's folder would keep its file system from being unmounted.
        let _ = std::env::set_current_dir("/");
        outbox.send(job.child, Done::Start(result.map(Box::new)));
    }
}

impl Spawner {
    pub fn start(folder: Folder) -> anyhow::Result<Self> {
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_LOCKS)?;
        anyhow::ensure!(
            hard_limit == RLIM_INFINITY,
            "the hard limit on file locks must be unlimited, since Finback marks the processes of a task through it; \
             see `ulimit -Hx`, or `LimitLOCKS=` under systemd"
        );
        let (jobs, inbox) = mpsc::sync_channel::<Job>(Profile::MAX_SLOTS as usize);
        let (sender, results) = mpsc::channel();
        let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let outbox = Outbox { results: sender, wakeup };
        let their_outbox = outbox.clone();
        let work = move || serve(Starter::new(folder), &inbox, &their_outbox);
        std::thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(Self { jobs, outbox, results })
    }

    /// This becomes readable when there are results.
    pub fn wakeup(&self) -> &EventFd {
        &self.outbox.wakeup
    }

    /// Removes the container on a thread of its own, which no start can hold up.
    pub fn remove_container(&self, child: u64, container: Container, helpers: Tag) {
        let outbox = self.outbox.clone();
        let work = move || {
            container.remove(Some(helpers));
            outbox.send(child, Done::ContainerRemoval);
        };
        std::thread::Builder::new()
            .spawn(work)
            .expect("a keeper that cannot stop a task must leave it to the next");
    }

    /// Queues the job. If the thread is stuck and its queue is full, the job is dropped, and its start is withdrawn at
    /// its timeout like any other.
    pub fn submit(&self, job: Job) {
        let _ = self.jobs.try_send(job);
    }

    pub fn results(&self) -> Vec<(u64, Done)> {
        let _ = self.outbox.wakeup.read();
        self.results.try_iter().collect()
    }
}
