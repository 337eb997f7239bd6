//! The processes of running attempts: their output, their end, and the strays that they leave.

use super::mask::Masker;
use super::run_folders::RunFolders;
use super::spawner::{Job, Progress, Spawner, Stage};
use super::spool::Spool;
use super::start::{Belongings, Conditions, Started};
use super::{Setup, Source};
use crate::core::{Keeper, Remains, Signal};
use crate::folder::Folder;
use crate::outputs::Outputs;
use crate::processes::{Entry, Owners, Roster, Row, Table};
use crate::{cgroups, outputs};
use anyhow::Context;
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, Incarnation};
use finback_wire::{Assignment, NotStarted};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::epoll::Epoll;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::process::{Pid, WaitOptions, wait, waitpid};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{ErrorKind, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

const READ_BYTES: usize = 256 << 10;
/// A task that fills its pipe gets one of `READ_BYTES`, which spares both sides wake-ups.
const DEFAULT_PIPE_BYTES: usize = 64 << 10;

/// Its process, its pipe, its log, and the launcher's orders.
const FILES_PER_TASK: u64 = 4;
const MAX_REASON_CHARS: usize = 500;

/// A start that takes longer is stuck, most likely on a file system that does not answer.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Children {
    folder: Folder,
    incarnation: Incarnation,
    spawner: Spawner,
    conditions: Arc<Conditions>,
    max_log_bytes: u64,
    run_folders: RunFolders,
    roster: Roster,
    children: BTreeMap<u64, Child>,
    spawned: u64,
    /// A process has ended since strays were last looked for.
    unsettled: bool,
    scratch: Box<[u8]>,
}

struct Child {
    id: AttemptId,
    row: Row,
    /// The main process, which is also its process group. `None` until it has started.
    pid: Option<Pid>,
    /// `None` before it has started and after it is reaped.
    handle: Option<OwnedFd>,
    output: Option<PipeReader>,
    spool: Spool,
    masker: Option<Masker>,
    belongings: Option<Belongings>,
    pending_signal: Option<Signal>,
    /// While the start can be withdrawn, with when to do so.
    start: Option<(Progress, Tick)>,
}

impl Children {
    pub fn new(folder: &Folder, incarnation: Incarnation, epoll: &Epoll) -> anyhow::Result<Self> {
        let spawner = Spawner::start(folder.clone())?;
        Source::Spawner.watch(epoll, &*spawner.bell)?;
        Ok(Self {
            folder: folder.clone(),
            incarnation,
            spawner,
            conditions: Arc::default(),
            max_log_bytes: 0,
            run_folders: RunFolders::new(folder.clone()),
            roster: Roster::create(folder, incarnation).context("cannot create the roster")?,
            children: BTreeMap::new(),
            spawned: 0,
            unsettled: false,
            scratch: vec![0; READ_BYTES].into(),
        })
    }

    pub fn set_up(&mut self, setup: Setup, now: Tick) {
        for root in setup.cgroup.iter().filter(|_| self.children.is_empty()) {
            cgroups::remove_leftovers(root);
        }
        for child in self.children.values_mut() {
            child.spool.tell_again(now);
        }
        // Tasks inherit this limit, and some programs misbehave under a high one, so it rises only as needed.
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(
                Resource::RLIMIT_NOFILE,
                setup.open_files_limit.max(FILES_PER_TASK * u64::from(setup.slots) + 64).min(hard),
                hard,
            );
        }
        self.max_log_bytes = setup.max_log_bytes;
        self.conditions = Arc::new(Conditions::new(setup));
    }

    pub fn spawn(&mut self, assignment: Box<Assignment>, now: Tick) {
        let id = assignment.id;
        self.run_folders.enter(&assignment);
        self.spawned += 1;
        let spool = Spool::new(self.folder.log(id), self.max_log_bytes);
        let progress = Progress::default();
        let row = self.roster.add(id);
        let tag = row.marks.tag;
        let slack = row.marks.slack;
        let child = Child {
            id,
            row,
            pid: None,
            handle: None,
            output: None,
            spool,
            masker: Masker::new(&assignment.secrets),
            belongings: None,
            pending_signal: None,
            start: Some((progress.clone(), now + START_TIMEOUT)),
        };
        self.children.insert(self.spawned, child);
        self.spawner.submit(Job {
            child: self.spawned,
            progress,
            tag,
            slack,
            assignment,
            incarnation: self.incarnation,
            conditions: self.conditions.clone(),
        });
    }

    pub fn collect_spawned(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        for (number, result) in self.spawner.results() {
            match (result, self.children.get_mut(&number)) {
                (Ok(Started { pid, handle, output, belongings }), Some(child)) => {
                    let watched = Source::Exit(number)
                        .watch(epoll, &handle)
                        .and(Source::Output(number).watch(epoll, &output));
                    watched.expect("the keeper must be able to watch the tasks that it has started");
                    child.start = None;
                    child.row.marks.note_main_process(pid.as_raw_pid());
                    self.roster.save(&child.row);
                    child.pid = Some(pid);
                    child.handle = Some(handle);
                    child.output = Some(output);
                    child.belongings = Some(belongings);
                }
                (Err(why), _) => self.not_started(number, why, core, epoll, now),
                (Ok(_), None) => {}
            }
        }
    }

    pub fn read_output(&mut self, number: u64, epoll: &Epoll, now: Tick) {
        if let Some(child) = self.children.get_mut(&number) {
            child.read(&mut self.scratch, epoll, now);
        }
    }

    pub fn reap(&mut self, number: u64, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        let Some(child) = self.children.get_mut(&number) else { return };
        let Some((_, status)) = child.pid.and_then(|pid| waitpid(Some(pid), WaitOptions::NOHANG).ok()?)
        else {
            return;
        };
        // A task that is being started holds a copy of every descriptor, so closing alone may not unwatch one.
        child.handle.take().map(|handle| epoll.delete(handle));
        let exit = status
            .exit_status()
            .map_or_else(|| Exit::Signal(status.terminating_signal().unwrap_or_default()), Exit::Code);
        core.exited(child.id, exit, now);
        self.unsettled = true;
    }

    pub fn child_ended(&mut self) {
        self.unsettled = true;
    }

    /// Tells the core of each attempt whose last process has gone.
    ///
    /// Whatever outlives a main process descends from a stray that the keeper has adopted. Strays are reaped
    /// only here, so none slips past the search.
    pub fn settle(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        self.run_folders.tidy(now);
        self.withdraw_overdue(core, epoll, now);
        if !std::mem::take(&mut self.unsettled) {
            return;
        }
        let reaped = |child: &Child| child.pid.is_some() && child.handle.is_none();
        let mut gone: BTreeSet<u64> =
            self.children.iter().filter(|(_, child)| reaped(child)).map(|(&number, _)| number).collect();
        if reap_strays() && (!gone.is_empty() || self.children.is_empty()) {
            let table = process_table();
            let (owned, mut unowned) = self.by_owner(&table);
            gone.retain(|number| {
                !owned.get(number).is_some_and(|roots| roots.iter().any(|root| root.can_be_signalled()))
            });
            // A stray that has shed every mark could be that of any attempt which began before it did.
            let remaining = self.children.iter().filter(|(number, _)| !gone.contains(number));
            let oldest = remaining.map(|(_, child)| child.row.marks.since).min();
            unowned.retain(|stray| oldest.is_none_or(|oldest| stray.started < oldest));
            for entry in table.families(unowned) {
                entry.signal(Signal::Kill);
            }
        }
        for number in gone {
            let launch_fault = self.children.get(&number).and_then(Child::launch_fault);
            if let Some(fault) = launch_fault {
                self.not_started(number, NotStarted::TaskFault(fault), core, epoll, now);
            } else if let Some((id, remains)) = self.remove(number, epoll, now) {
                core.gone(id, remains, now);
            }
        }
    }

    pub fn signal(&mut self, id: AttemptId, signal: Signal, now: Tick) {
        if let Some(child) = self.children.values_mut().find(|child| child.id == id) {
            child.pending_signal = Some(signal);
            if let Some((_, withdraw_at)) = &mut child.start {
                *withdraw_at = now;
            }
        }
    }

    /// One look at the machine's processes serves every attempt that is due a signal.
    pub fn send_signals(&mut self) {
        if self.children.values().all(|child| child.pending_signal.is_none() || child.pid.is_none()) {
            return;
        }
        let table = process_table();
        let (mut owned, _) = self.by_owner(&table);
        for (number, child) in self.children.iter_mut().filter(|(_, child)| child.pid.is_some()) {
            if let Some(signal) = child.pending_signal.take() {
                let family = table.families(owned.remove(number).unwrap_or_default());
                child.row.marks.note_family(&family, &table);
                self.roster.save(&child.row);
                for entry in family {
                    entry.signal(signal);
                }
            }
        }
    }

    /// Writes the output that is due, and returns the new lengths to tell the agent of.
    pub fn flush_logs(&mut self, may_tell: bool, now: Tick) -> Vec<(AttemptId, u64)> {
        self.children
            .values_mut()
            .filter_map(|child| Some((child.id, child.spool.flush(may_tell, now)?)))
            .collect()
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let due = self
            .children
            .values()
            .flat_map(|child| [child.spool.due(), child.start.as_ref().map(|&(_, at)| at)]);
        due.flatten().chain(self.run_folders.next_wake()).min()
    }

    pub fn clean_up(&mut self) {
        self.run_folders.tidy_all();
    }

    /// An attempt that is stopped or stuck before its process exists must never get one.
    fn withdraw_overdue(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        let overdue = self.children.iter_mut().filter_map(|(&number, child)| {
            let (progress, _) = child.start.take_if(|(_, at)| *at <= now)?;
            let why = match progress.advance(Stage::Withdrawn) {
                Stage::Committed => return None,
                _ if child.pending_signal.is_some() => NotStarted::GivenBack,
                Stage::Preparing => {
                    NotStarted::TaskFault("the file system of its folder does not answer".into())
                }
                _ => NotStarted::WorkerFault("the start of an earlier task hangs".into()),
            };
            Some((number, why))
        });
        for (number, why) in overdue.collect::<Vec<_>>() {
            self.not_started(number, why, core, epoll, now);
        }
    }

    fn not_started(&mut self, number: u64, why: NotStarted, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        if let Some((id, _)) = self.remove(number, epoll, now) {
            core.spawn_failed(id, why, now);
        }
    }

    /// The keeper's child processes by attempt, and those of none.
    fn by_owner<'t>(&self, table: &'t Table) -> (HashMap<u64, Vec<&'t Entry>>, Vec<&'t Entry>) {
        let owners =
            Owners::new(table, self.children.iter().map(|(&number, child)| (number, &child.row.marks)));
        let mut owned: HashMap<u64, Vec<&Entry>> = HashMap::new();
        let mut unowned = Vec::new();
        for entry in table.children_of(std::process::id() as i32) {
            match owners.of_child(entry, entry.mark()) {
                Some(number) => owned.entry(number).or_default().push(entry),
                None => unowned.push(entry),
            }
        }
        (owned, unowned)
    }

    fn remove(&mut self, number: u64, epoll: &Epoll, now: Tick) -> Option<(AttemptId, Remains)> {
        /// Empties the largest pipe, yet ends even if a process beyond our reach keeps writing.
        const LAST_READS: usize = 8;
        let mut child = self.children.remove(&number)?;
        self.roster.remove(&child.row);
        for _ in 0..LAST_READS {
            if !child.read(&mut self.scratch, epoll, now) {
                break;
            }
        }
        child.output.take().map(|output| epoll.delete(output));
        let folder = self.run_folders.leave(child.id, now);
        Some((child.id, Remains { folder, ..child.finish(now) }))
    }
}

impl Child {
    fn launch_fault(&self) -> Option<String> {
        self.belongings.as_ref()?.orders.as_ref()?.fault()
    }

    fn finish(mut self, now: Tick) -> Remains {
        if let Some(masker) = &mut self.masker {
            self.spool.push(&masker.finish(), now);
        }
        let taken = match &self.belongings {
            Some(it) => outputs::take(&it.outputs_file, it.other_user, self.masker.as_ref()),
            None => Ok(Outputs::default()),
        };
        let (outputs, fault) = match taken {
            Ok(outputs) => (outputs, None),
            Err(fault) => (Outputs::default(), Some(fault)),
        };
        let cgroup = self.belongings.as_ref().and_then(|belongings| belongings.cgroup.as_ref());
        let starved = cgroup
            .is_some_and(|it| it.ran_out_of_memory())
            .then(|| "it needed more than its `memory`".to_owned());
        let log = self.spool.finish();
        let notes = [outputs.reason.map(shorten), starved, log.note];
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

    /// False if there was nothing to read.
    fn read(&mut self, scratch: &mut [u8], epoll: &Epoll, now: Tick) -> bool {
        let Some(output) = &mut self.output else { return false };
        match output.read(scratch) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Ok(0) | Err(_) => {
                self.output.take().map(|output| epoll.delete(output));
                false
            }
            Ok(count) => {
                if count == DEFAULT_PIPE_BYTES {
                    let _ = fcntl(&*output, FcntlArg::F_SETPIPE_SZ(READ_BYTES as i32));
                }
                match &mut self.masker {
                    Some(masker) => self.spool.push(&masker.push(&scratch[..count]), now),
                    None => self.spool.push(&scratch[..count], now),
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

/// Reaps the strays that have ended, and says whether any is left. Main processes are the spawner thread's
/// children, and so are not touched.
fn reap_strays() -> bool {
    let own_children_only = WaitOptions::from_bits_retain(nix::libc::__WNOTHREAD as u32);
    loop {
        match wait(WaitOptions::NOHANG | own_children_only) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn process_table() -> Table {
    Table::read().expect("the keeper cannot keep its promises without /proc")
}
