//! Finding and signalling all the processes of an attempt, wherever they have gone.

use crate::core::Signal;
use finback_protocol::{AttemptId, Incarnation};
use procfs::process::{LimitValue, Process};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal, test_kill_process};
use std::collections::HashMap;

/// The process name of a keeper, which carries a task's tag for the moment that it takes to start it.
pub const KEEPER_NAME: &std::ffi::CStr = c"finback-keeper";

/// Marks the processes of one attempt. It is kept in their soft limit on file locks, which Linux no longer
/// enforces: unlike a variable or a process group, that is inherited through `env -i` and `setsid`, and can be
/// read even from a zombie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u64);

impl Tag {
    pub fn new(incarnation: Incarnation, attempt: AttemptId) -> Self {
        Self(Self::prefix(incarnation) << 32 | attempt.ticket.bits() & u64::from(u32::MAX))
    }

    pub fn is_of(self, incarnation: Incarnation) -> bool {
        self.0 >> 32 == Self::prefix(incarnation)
    }

    fn prefix(incarnation: Incarnation) -> u64 {
        1 << 30 | incarnation.bits() >> 30
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub pid: i32,
    pub group: i32,
    /// Dead, and only waiting for its parent.
    pub is_zombie: bool,
    is_keeper: bool,
    started: u64,
}

impl Entry {
    pub fn tag(&self) -> Option<Tag> {
        match Process::new(self.pid).ok()?.limits().ok()?.max_file_locks.soft_limit {
            LimitValue::Value(value) => Some(Tag(value)),
            LimitValue::Unlimited => None,
        }
    }

    /// False for another user's process, such as one started through `sudo`.
    pub fn can_be_signalled(&self) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::PERM))
    }

    /// Does nothing if the process has ended, even if another has its pid by now.
    pub fn signal(&self, signal: Signal) {
        use rustix::process::Signal as Number;
        let Some(handle) = Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
        else {
            return;
        };
        if Process::new(self.pid)
            .and_then(|process| process.stat())
            .is_ok_and(|stat| stat.starttime == self.started)
        {
            // A stopped process acts on a polite signal only once it goes on.
            let numbers: &[_] =
                if signal == Signal::Kill { &[Number::KILL] } else { &[Number::TERM, Number::CONT] };
            for &number in numbers {
                let _ = pidfd_send_signal(&handle, number);
            }
        }
    }
}

/// The machine's processes, by parent.
pub struct Table(HashMap<i32, Vec<Entry>>);

impl Table {
    pub fn read() -> procfs::ProcResult<Self> {
        let mut children: HashMap<i32, Vec<Entry>> = HashMap::new();
        // A process that ends during the walk fails to read, and is rightly left out.
        for stat in procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok()) {
            children.entry(stat.ppid).or_default().push(Entry {
                pid: stat.pid,
                group: stat.pgrp,
                is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
                is_keeper: stat.comm.as_bytes() == KEEPER_NAME.to_bytes(),
                started: stat.starttime,
            });
        }
        Ok(Self(children))
    }

    pub fn children_of(&self, pid: i32) -> &[Entry] {
        self.0.get(&pid).map_or(&[], Vec::as_slice)
    }

    /// These processes and their descendants, each once and parents first.
    pub fn families<'a>(&'a self, roots: impl IntoIterator<Item = &'a Entry>) -> Vec<&'a Entry> {
        let mut seen = std::collections::HashSet::new();
        let mut found: Vec<&Entry> = roots.into_iter().filter(|root| seen.insert(root.pid)).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|entry| entry.pid) {
            found.extend(self.children_of(parent).iter().filter(|child| seen.insert(child.pid)));
            next += 1;
        }
        found
    }
}

/// Kills the processes whose tag is `wanted`, with their descendants, and returns how many it found alive.
/// For use where no keeper is their ancestor, or the keeper is stuck.
pub fn kill_tagged(wanted: impl Fn(Tag) -> bool) -> procfs::ProcResult<usize> {
    let table = Table::read()?;
    let roots =
        table.0.values().flatten().filter(|entry| !entry.is_keeper && entry.tag().is_some_and(&wanted));
    let mut alive = table.families(roots);
    alive.retain(|entry| !entry.is_zombie && entry.can_be_signalled());
    alive.iter().for_each(|entry| entry.signal(Signal::Kill));
    Ok(alive.len())
}
