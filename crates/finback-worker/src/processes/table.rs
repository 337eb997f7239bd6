//! The machine's processes, as `/proc` shows them.

use super::KEEPER_NAME;
use super::marks::{Mark, Slack, Tag};
use crate::clock;
use crate::core::Signal;
use procfs::process::{LimitValue, Process};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal, test_kill_process};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

/// The time since boot, in the clock ticks in which `/proc` gives the start of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(pub(super) u64);

impl Uptime {
    pub fn now() -> Self {
        let ticks = clock::now().0.as_nanos() * u128::from(procfs::ticks_per_second()) / 1_000_000_000;
        Self(ticks as u64)
    }
}

/// A process group. Its session and its id are the pids of the processes that created them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub session: i32,
    pub id: i32,
}

/// One process in the table.
#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub pid: i32,
    pub(super) parent: i32,
    pub(super) group: Group,
    /// The process is dead, and only waits for its parent to reap it.
    pub(super) is_zombie: bool,
    pub(super) is_keeper: bool,
    pub started: Uptime,
}

impl ProcessInfo {
    /// Reads the process's tag, or its timer slack if it has none. Reading the slack takes `CAP_SYS_NICE`.
    pub fn mark(&self) -> Option<Mark> {
        let locks = Process::new(self.pid).ok()?.limits().ok()?.max_file_locks.soft_limit;
        if let LimitValue::Value(limit) = locks
            && let Some(tag) = Tag::from_limit(limit)
        {
            return Some(Mark::Tag(tag));
        }
        let slack = std::fs::read_to_string(format!("/proc/{}/timerslack_ns", self.pid)).ok()?;
        Some(Mark::Slack(Slack(slack.trim().parse().ok()?)))
    }

    /// This is false for another user's process, such as one started through `sudo`.
    pub fn can_be_signalled(&self) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::PERM))
    }

    /// Sends the signal. It does nothing if the process has ended, even if another has its pid by now.
    pub fn signal(&self, signal: Signal) {
        use rustix::process::Signal as Number;
        let Some(handle) = Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
        else {
            return;
        };
        if Process::new(self.pid)
            .and_then(|process| process.stat())
            .is_ok_and(|stat| Uptime(stat.starttime) == self.started)
        {
            // A stopped process acts on `SIGTERM` only once it is continued.
            let numbers: &[_] =
                if signal == Signal::Kill { &[Number::KILL] } else { &[Number::TERM, Number::CONT] };
            for &number in numbers {
                let _ = pidfd_send_signal(&handle, number);
            }
        }
    }
}

pub struct ProcessTable {
    by_pid: HashMap<i32, ProcessInfo>,
    children: HashMap<i32, Vec<i32>>,
    /// No process in the table started after this time.
    pub(super) read_at: Uptime,
}

impl ProcessTable {
    pub fn read() -> procfs::ProcResult<Self> {
        let mut entries = Vec::new();
        // A process that ends during the walk fails to read, and is rightly left out.
        for stat in procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok()) {
            entries.push(ProcessInfo {
                pid: stat.pid,
                parent: stat.ppid,
                group: Group { session: stat.session, id: stat.pgrp },
                is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
                is_keeper: stat.comm.as_bytes() == KEEPER_NAME.to_bytes(),
                started: Uptime(stat.starttime),
            });
        }
        Ok(Self::of(entries, Uptime::now()))
    }

    pub(super) fn of(entries: Vec<ProcessInfo>, read_at: Uptime) -> Self {
        let mut table = Self { by_pid: HashMap::new(), children: HashMap::new(), read_at };
        for entry in entries {
            table.children.entry(entry.parent).or_default().push(entry.pid);
            table.by_pid.insert(entry.pid, entry);
        }
        table
    }

    pub(super) fn get(&self, pid: i32) -> Option<&ProcessInfo> {
        self.by_pid.get(&pid)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &ProcessInfo> {
        self.by_pid.values()
    }

    pub fn children_of(&self, pid: i32) -> impl Iterator<Item = &ProcessInfo> {
        self.children.get(&pid).into_iter().flatten().filter_map(|&child| self.get(child))
    }

    /// Returns the pid of the process's nearest ancestor that is a keeper.
    pub(super) fn keeper_above(&self, entry: &ProcessInfo) -> Option<i32> {
        let ancestors = std::iter::successors(self.get(entry.parent), |ancestor| self.get(ancestor.parent));
        // The walk is bounded, since a pid that was reused while the table was read can make a cycle.
        let keeper = ancestors.take(self.by_pid.len()).find(|ancestor| ancestor.is_keeper)?;
        Some(keeper.pid)
    }

    /// Returns these processes and their descendants, each once and parents first.
    pub fn families<'a>(&'a self, roots: impl IntoIterator<Item = &'a ProcessInfo>) -> Vec<&'a ProcessInfo> {
        let mut seen = HashSet::new();
        let mut found: Vec<&ProcessInfo> = roots.into_iter().filter(|root| seen.insert(root.pid)).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|entry| entry.pid) {
            for child in self.children_of(parent) {
                if seen.insert(child.pid) {
                    found.push(child);
                }
            }
            next += 1;
        }
        found
    }
}
