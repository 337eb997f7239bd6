//! Warm interpreters, which fork a process for each attempt that calls a function.
//!
//! A parent is started with the variables of the tasks that it serves, and serves only those with the very same. So
//! it has imported its modules as each of them would have, and knows no secret that one of them lacks. Whatever goes
//! wrong before a function is called, the attempt starts cold instead.

use super::environment::{Environment, StartSettings};
use super::main_process::MainProcess;
use super::python::CallOrder;
use crate::processes::{Slack, Tag, reap};
use crate::spawn::{Detach, c_string, memory_file, spawn, variable};
use finback_core::RunId;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString, OsString};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_PARENTS: usize = 8;
const MAX_SIGHTINGS: usize = 256;
const IDLE_FOR: Duration = Duration::from_secs(300);

/// While there are parents, they are looked after this often.
const TIDY_EVERY: Duration = Duration::from_secs(10);

/// These hold paths that are looked up once, at the interpreter's start.
const SEARCH_PATHS: [&str; 5] = ["PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LD_PRELOAD"];

#[derive(Default)]
pub struct WarmParents {
    /// The one that was used last comes last.
    parents: Vec<Parent>,
    /// The hashes of the latest keys that had no parent. A parent is worth starting only for a key that comes again.
    sightings: VecDeque<u64>,
    /// These exit once their children have.
    dismissed: Vec<Pid>,
}

/// All that must be the same for the tasks of one parent.
#[derive(PartialEq, Hash)]
pub struct Key {
    runner: [OsString; 2],
    preload: Vec<String>,
    variables: Vec<(String, OsString)>,
    /// The packages of the worker's own Python can change at any time, so its parents serve one run each.
    run: Option<RunId>,
}

struct Parent {
    key: Key,
    settings: Arc<StartSettings>,
    state: State,
    used_at: Instant,
}

enum State {
    Importing(Pid, UnixStream),
    Ready(Pid, UnixStream),
    /// It has failed to start, or has found that it cannot fork safely.
    Unusable,
}

/// What a child must take on to be like a process that the keeper has started.
#[derive(Serialize)]
pub struct ForkOrder<'a> {
    #[serde(flatten)]
    pub call: &'a CallOrder<'a>,
    pub tag: Tag,
    pub slack: Slack,
    /// The cgroup's list of processes.
    pub cgroup: Option<PathBuf>,
    pub dir: &'a Path,
    pub env: BTreeMap<&'a str, &'a Path>,
}

/// Whether a variable names the attempt, its item or its folder. Only these are set after the fork.
pub fn is_per_attempt(name: &str) -> bool {
    name == "PWD" || name.starts_with("FINBACK_")
}

impl Key {
    /// Returns `None` if the interpreter's start depends on the task's folder.
    pub fn new(
        runner: [OsString; 2],
        preload: &[String],
        environment: &Environment,
        run: Option<RunId>,
    ) -> Option<Self> {
        let paths =
            SEARCH_PATHS.iter().filter_map(|name| environment.get(name)).filter(|list| !list.is_empty());
        if paths.flat_map(std::env::split_paths).any(|path| path.is_relative()) {
            return None;
        }
        let shared = environment.own().filter(|(name, _)| !is_per_attempt(name));
        let variables = shared.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Some(Self { runner, preload: preload.to_vec(), variables, run })
    }
}

impl WarmParents {
    /// Whether a parent is ready for this key. If none is, this may start one for later attempts.
    pub fn prepare(
        &mut self,
        key: Key,
        settings: &Arc<StartSettings>,
        start: impl FnOnce(&Key) -> io::Result<(Pid, UnixStream)>,
    ) -> bool {
        let found = self.parents.iter().position(|it| it.key == key && Arc::ptr_eq(&it.settings, settings));
        let state = match found {
            Some(place) => self.parents.remove(place).state,
            None if !self.has_seen(&key) => return false,
            None => start(&key).map_or(State::Unusable, |(pid, control)| State::Importing(pid, control)),
        };
        if self.parents.len() >= MAX_PARENTS {
            let oldest = self.parents.remove(0);
            self.dismiss(oldest.state);
        }
        let state = self.look_at(state);
        let is_ready = matches!(state, State::Ready(..));
        self.parents.push(Parent { key, settings: settings.clone(), state, used_at: Instant::now() });
        is_ready
    }

    /// Has the parent that was prepared last fork. Returns `None` if the function has not been called, and will not be.
    pub fn fork(&mut self, order: &ForkOrder, output: BorrowedFd) -> Option<MainProcess> {
        let State::Ready(pid, control) = &self.parents.last()?.state else { return None };
        let order = memory_file(&serde_json::to_vec(order).ok()?).ok()?;
        let (status, their_status) = UnixStream::pair().ok()?;
        let files = [order.as_raw_fd(), output.as_raw_fd(), their_status.as_raw_fd()];
        let message = [ControlMessage::ScmRights(&files)];
        let sent =
            sendmsg::<()>(control.as_raw_fd(), &[IoSlice::new(b"f")], &message, MsgFlags::MSG_NOSIGNAL, None);
        drop(their_status);

        let give_up = || {
            let _ = kill_process(*pid, Signal::KILL);
        };
        let process = sent.ok().and_then(|_| MainProcess::await_fork(status, give_up));
        if process.is_none() {
            let failed = self.parents.pop()?;
            self.dismiss(failed.state);
        }
        process
    }

    /// Dismisses idle parents. Returns when to call this again.
    pub fn tidy(&mut self) -> Option<Duration> {
        while self.parents.first().is_some_and(|parent| parent.used_at.elapsed() > IDLE_FOR) {
            let idle = self.parents.remove(0);
            self.dismiss(idle.state);
        }
        self.dismissed.retain(|&pid| matches!(reap(pid), Ok(None)));
        (!self.parents.is_empty() || !self.dismissed.is_empty()).then_some(TIDY_EVERY)
    }

    fn has_seen(&mut self, key: &Key) -> bool {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let hash = hasher.finish();
        if self.sightings.contains(&hash) {
            return true;
        }
        self.sightings.truncate(MAX_SIGHTINGS - 1);
        self.sightings.push_front(hash);
        false
    }

    /// Sees whether a parent has finished its imports.
    fn look_at(&mut self, state: State) -> State {
        let State::Importing(pid, mut control) = state else { return state };
        match control.read(&mut [0; 16]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => State::Importing(pid, control),
            Ok(1..) => State::Ready(pid, control),
            Ok(0) | Err(_) => {
                self.dismiss(State::Importing(pid, control));
                State::Unusable
            }
        }
    }

    fn dismiss(&mut self, state: State) {
        match state {
            State::Importing(pid, _) => {
                let _ = kill_process(pid, Signal::KILL);
                self.dismissed.push(pid);
            }
            State::Ready(pid, _) => self.dismissed.push(pid),
            State::Unusable => {}
        }
    }
}

/// Starts a parent, and returns it with the socket for its orders.
pub fn start_parent(
    key: &Key,
    program: &CStr,
    environment: &Environment,
    tag: Tag,
) -> io::Result<(Pid, UnixStream)> {
    let mut arguments = key.runner.iter().map(c_string).collect::<Result<Vec<_>, _>>()?;
    arguments.push(c"serve".to_owned());
    for module in &key.preload {
        arguments.push(c_string(module)?);
    }
    let own =
        key.variables.iter().map(|(name, value)| variable(name, value)).collect::<Result<Vec<_>, _>>()?;
    let variables: Vec<_> = environment.inherited_entries().chain(&own).map(CString::as_c_str).collect();

    let (control, their_control) = UnixStream::pair()?;
    control.set_nonblocking(true)?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    let files = [their_control.as_fd(), nothing.as_fd(), nothing.as_fd()];
    let pid = tag.pass_on(|| spawn(program, &arguments, &variables, files, Detach::ProcessGroup))??;
    Ok((pid, control))
}
