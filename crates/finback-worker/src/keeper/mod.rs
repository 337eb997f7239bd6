//! The keeper process: it starts tasks, adopts their orphans, spools their output and holds their results.
//!
//! It exits when no agent is attached and no task is running; the next one takes over from its journal.

mod agent_socket;
mod child;
mod children;
mod command;
mod container;
mod environment;
mod journal;
mod main_process;
mod mask;
mod python;
mod resources;
mod run_folders;
mod scratch;
mod spawner;
mod spool;
mod start;
mod warm;
mod work_dir;

pub use agent_socket::Setup;
pub(crate) use agent_socket::{MESSAGE, SETUP, VERSION};
pub(crate) use mask::{MASK, Masker};

use crate::clock;
use crate::core::{Keeper, KeeperAction, ToKeeper};
use crate::folder::Folder;
use crate::processes::KEEPER_NAME;
use agent_socket::{AgentSocket, Incoming};
use anyhow::Context;
use children::Children;
use finback_core::time::Tick;
use journal::Journal;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::{AsFd, RawFd};
use std::path::Path;
use std::time::Duration;

/// How long a new keeper waits for the agent that started it.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(10);
/// Sleeps are kept short while tasks run, since `epoll` does not count time that the machine spends suspended, and
/// leases do.
const MAX_SLEEP_WITH_TASKS: Duration = Duration::from_secs(1);

/// What woke the keeper. The numbers are those of its children.
#[derive(Clone, Copy)]
enum EventSource {
    Signals,
    Listener,
    Agent,
    Spawner,
    Output(u64),
    Exit(u64),
}

impl EventSource {
    fn token(self) -> u64 {
        match self {
            Self::Signals => 0,
            Self::Listener => 1,
            Self::Agent => 2,
            Self::Spawner => 3,
            Self::Output(child) => 4 + 2 * child,
            Self::Exit(child) => 5 + 2 * child,
        }
    }

    fn from_token(token: u64) -> Self {
        match token {
            0 => Self::Signals,
            1 => Self::Listener,
            2 => Self::Agent,
            3 => Self::Spawner,
            _ if token.is_multiple_of(2) => Self::Output((token - 4) / 2),
            _ => Self::Exit((token - 5) / 2),
        }
    }

    fn watch(self, epoll: &Epoll, file: impl AsFd) -> nix::Result<()> {
        epoll.add(file, EpollEvent::new(EpollFlags::EPOLLIN, self.token()))
    }
}

struct Driver {
    core: Keeper,
    epoll: Epoll,
    signals: SignalFd,
    agent: AgentSocket,
    children: Children,
    journal: Journal,
    /// Until this time, a new keeper stays alive without an agent.
    first_agent_due: Option<Tick>,
}

/// Runs the keeper of this folder. It must be called before the process has a second thread.
///
/// It closes its standard output when it listens, which is how the agent learns so.
pub fn run(path: &Path) -> anyhow::Result<()> {
    close_inherited_files()?;
    nix::sys::prctl::set_name(KEEPER_NAME)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let handled = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ]);
    handled.thread_block()?;

    let folder = Folder::open(path)?;
    // The keeper that has the lock is about to listen or to exit; either way the agent tries again.
    let Some(_lock) = folder.try_lock("keeper.lock")? else { return Ok(()) };
    let (journal, ended) = Journal::take_over(&folder).context("cannot take over the spool")?;
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let signals = SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    EventSource::Signals.watch(&epoll, &signals)?;
    let driver = Driver {
        core: Keeper::new(journal.incarnation(), journal.buried(), ended),
        children: Children::new(&folder, journal.incarnation(), &epoll)?,
        agent: AgentSocket::listen(&folder, &epoll).context("cannot listen for the agent")?,
        first_agent_due: Some(clock::now() + FIRST_AGENT_TIMEOUT),
        epoll,
        signals,
        journal,
    };
    nix::unistd::dup2_stdout(std::io::stderr())?;
    driver.serve()
}

/// Closes what the worker's own parent left open, such as a lock or a pipe. That must not live on in the keeper or in
/// tasks.
fn close_inherited_files() -> std::io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // One of the descriptors was that of the listing itself, and is closed already.
        let _ = nix::unistd::close(number);
    }
    Ok(())
}

impl Driver {
    fn serve(mut self) -> anyhow::Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        loop {
            let count = match self.epoll.wait(&mut events, self.sleep_limit()) {
                Err(nix::Error::EINTR) => 0,
                count => count?,
            };
            let now = clock::now();
            for event in &events[..count] {
                self.handle(EventSource::from_token(event.data()), now)?;
            }
            self.children.settle(&mut self.core, &self.epoll, now);
            self.core.tick(now);
            self.act(now);

            if self.agent.is_connected() || self.first_agent_due.is_some_and(|due| due <= now) {
                self.first_agent_due = None;
            }
            let unwanted =
                self.first_agent_due.is_none() && !self.agent.is_connected() && self.core.is_idle();
            // With a full disk, results that are only in memory keep the keeper alive.
            if unwanted && (self.journal.close() || self.core.ended().next().is_none()) {
                self.children.clean_up();
                return Ok(());
            }
        }
    }

    fn sleep_limit(&self) -> EpollTimeout {
        let now = clock::now();
        let watch = (!self.core.is_idle()).then(|| now + MAX_SLEEP_WITH_TASKS);
        let wakes = [
            self.core.next_wake(),
            self.children.next_wake(),
            self.journal.next_wake(),
            self.first_agent_due,
            watch,
        ];
        let millis = wakes.into_iter().flatten().min().map(|wake| wake.since(now).as_micros().div_ceil(1000));
        millis
            .map_or(EpollTimeout::NONE, |millis| EpollTimeout::try_from(millis).unwrap_or(EpollTimeout::MAX))
    }

    fn handle(&mut self, source: EventSource, now: Tick) -> anyhow::Result<()> {
        match source {
            EventSource::Listener => self.agent.accept(&self.epoll),
            EventSource::Spawner => self.children.collect_spawned(&mut self.core, &self.epoll, now),
            EventSource::Output(child) => self.children.read_output(child, &self.epoll, now),
            EventSource::Exit(child) => self.children.reap(child, &mut self.core, &self.epoll, now),
            EventSource::Signals => {
                let signal = self.signals.read_signal()?.map(|info| info.ssi_signo as i32);
                if signal == Some(Signal::SIGCHLD as i32) {
                    self.children.child_ended();
                } else if signal == Some(Signal::SIGTERM as i32) && !self.agent.is_connected() {
                    // While an agent is attached, the agent decides what a signal means.
                    self.core.receive(ToKeeper::StopAll { force: false }, now);
                }
            }
            EventSource::Agent => {
                for incoming in self.agent.read(&self.epoll) {
                    match incoming {
                        Incoming::Message(message) => self.core.receive(message, now),
                        Incoming::Setup(setup) => {
                            self.core.attach(setup.slots, setup.gpus.clone());
                            self.children.set_up(setup, now);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn act(&mut self, now: Tick) {
        while let Some(action) = self.core.next_action() {
            match action {
                KeeperAction::Spawn(assignment) => self.children.spawn(assignment, now),
                KeeperAction::Signal(id, signal) => self.children.signal(id, signal, now),
                KeeperAction::Record(ended) => self.journal.record(ended),
                KeeperAction::Discard(id) => self.journal.discard(id),
                KeeperAction::Tell(message) => self.agent.send(&message),
            }
        }
        self.children.send_signals();
        // The lengths of logs are not queued for an agent that does not read, since only the latest length matters.
        for message in self.children.flush_logs(self.agent.is_keeping_up(), now) {
            self.agent.send(&message);
        }
        self.journal.flush(self.core.ended(), now);
        self.agent.flush(&self.epoll);
    }
}
