//! Supervises the processes of all running attempts: starts them, signals them, and finds out when the last process
//! of each has gone. An *orphan* is a process that has outlived its parent, and that the keeper has adopted.

use super::child::{Child, Process, READ_BYTES};
use super::environment::StartSettings;
use super::run_folders::RunFolders;
use super::spawner::{Done, Job, Progress, Spawner, StartStage};
use super::spool::Spool;
use super::start::Started;
use super::{EventSource, Setup};
use crate::cgroups;
use crate::core::{Keeper, Remains, Signal, ToAgent};
use crate::folder::Folder;
use crate::processes::{Mark, Owners, ProcessInfo, ProcessTable, Reaped, Roster, Tag, reap_any_of_thread};
use anyhow::Context;
use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation};
use finback_wire::{Assignment, NotStarted};
use nix::sys::epoll::Epoll;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

/// The keeper has a descriptor for each task's process, its pipe, its log, its launch file and its environment.
const FILES_PER_TASK: u64 = 5;

/// A start that takes longer is stuck, most likely on a file system that does not answer.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Children {
    folder: Folder,
    incarnation: Incarnation,
    spawner: Spawner,
    settings: Arc<StartSettings>,
    max_log_bytes: u64,
    run_folders: RunFolders,
    roster: Roster,
    /// The attempts, by the number that stands for each in `epoll` events.
    children: BTreeMap<u64, Child>,
    spawned: u64,
    /// A process has ended since orphans were last looked for.
    has_process_ended: bool,
    read_buffer: Box<[u8]>,
}

impl Children {
    pub fn new(folder: &Folder, incarnation: Incarnation, epoll: &Epoll) -> anyhow::Result<Self> {
        let spawner = Spawner::start(folder.clone())?;
        EventSource::Spawner.watch(epoll, spawner.wakeup())?;
        Ok(Self {
            folder: folder.clone(),
            incarnation,
            spawner,
            settings: Arc::default(),
            max_log_bytes: 0,
            run_folders: RunFolders::new(folder.clone()),
            roster: Roster::create(folder, incarnation).context("cannot create the roster")?,
            children: BTreeMap::new(),
            spawned: 0,
            has_process_ended: false,
            read_buffer: vec![0; READ_BYTES].into(),
        })
    }

    pub fn set_up(&mut self, setup: Setup, now: Tick) {
        if let Some(root) = &setup.cgroup
            && self.children.is_empty()
        {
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
        self.settings = Arc::new(StartSettings::new(setup));
    }

    pub fn spawn(&mut self, assignment: Box<Assignment>, now: Tick) {
        let id = assignment.id;
        self.run_folders.enter(&assignment);
        self.spawned += 1;
        let spool = Spool::new(self.folder.log(id), self.max_log_bytes, now);
        let progress = Progress::default();
        let row = self.roster.add(id);
        let tag = row.marks.tag;
        let slack = row.marks.slack;
        let process = Process::Starting { progress: progress.clone(), withdraw_at: now + START_TIMEOUT };
        let child = Child::new(&assignment, row, spool, process);
        self.children.insert(self.spawned, child);
        self.spawner.submit(Job {
            child: self.spawned,
            progress,
            tag,
            slack,
            assignment,
            incarnation: self.incarnation,
            settings: self.settings.clone(),
        });
    }

    pub fn collect_spawned(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        for (number, done) in self.spawner.results() {
            match (done, self.children.get_mut(&number)) {
                (Done::Start(Ok(started)), Some(child)) => {
                    let Started { process, output, resources } = *started;
                    let watched =
                        process.handle().map_or(Ok(()), |it| EventSource::Exit(number).watch(epoll, it));
                    let watched = watched.and(EventSource::Output(number).watch(epoll, &output));
                    watched.expect("the keeper must be able to watch the tasks that it has started");
                    child.row.marks.note_main_process(process.pid.as_raw_pid());
                    self.roster.save(&child.row);
                    child.process = Process::Running(process);
                    child.output = Some(output);
                    child.resources = Some(resources);
                }
                (Done::Start(Err(why)), _) => self.not_started(number, why, core, epoll, now),
                (Done::ContainerRemoval, Some(child)) => {
                    child.process = Process::Reaped;
                    self.has_process_ended = true;
                }
                (_, None) => {}
            }
        }
    }

    pub fn read_output(&mut self, number: u64, epoll: &Epoll, now: Tick) {
        if let Some(child) = self.children.get_mut(&number) {
            child.read(&mut self.read_buffer, epoll, now);
        }
    }

    pub fn reap(&mut self, number: u64, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        if let Some(Child { process: Process::Running(process), .. }) = self.children.get_mut(&number)
            && let Some(reaped) = process.reap(epoll)
        {
            self.main_process_ended(number, reaped, core, epoll, now);
        }
        self.has_process_ended = true;
    }

    fn main_process_ended(
        &mut self,
        number: u64,
        reaped: Reaped,
        core: &mut Keeper,
        epoll: &Epoll,
        now: Tick,
    ) {
        let Some(child) = self.children.get_mut(&number) else { return };
        core.exited(child.id, reaped.exit, now);
        if let Some(container) = child.main_process_ended(reaped, epoll) {
            self.spawner.remove_container(number, container, Tag::of_helpers(self.incarnation));
        }
    }

    /// Reaps the orphans that have ended, and returns whether any is left. Main processes are not touched, since they
    /// are the children of the spawner thread or of a warm interpreter, unless that has died.
    fn reap_orphans(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) -> bool {
        loop {
            let (pid, reaped) = match reap_any_of_thread() {
                Ok(Some(found)) => found,
                Ok(None) => return true,
                Err(_) => return false,
            };
            if let Some((&number, _)) = self.children.iter().find(|(_, child)| child.main_pid() == Some(pid))
            {
                self.main_process_ended(number, reaped, core, epoll, now);
            }
        }
    }

    pub fn child_ended(&mut self) {
        self.has_process_ended = true;
    }

    /// Tells the core of each attempt whose last process has gone.
    ///
    /// Whatever outlives a main process is an orphan or descends from one. Orphans are reaped only here, so none slips
    /// past the search.
    pub fn settle(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        self.run_folders.tidy(now);
        self.withdraw_overdue(core, epoll, now);
        if !self.has_process_ended {
            return;
        }
        self.has_process_ended = false;
        let has_orphans = self.reap_orphans(core, epoll, now);
        let reaped = self.children.iter().filter(|(_, child)| matches!(child.process, Process::Reaped));
        let mut gone: BTreeSet<u64> = reaped.map(|(&number, _)| number).collect();

        if has_orphans && (!gone.is_empty() || self.children.is_empty()) {
            let table = process_table();
            let (owned, mut unowned) = self.by_owner(&table);
            gone.retain(|number| {
                !owned.get(number).is_some_and(|roots| roots.iter().any(|root| root.can_be_signalled()))
            });
            // An orphan that has lost every mark could belong to any attempt that began before it did. It is killed
            // once all of those have gone.
            let remaining = self.children.iter().filter(|(number, _)| !gone.contains(number));
            let oldest = remaining.map(|(_, child)| child.row.marks.since).min();
            unowned.retain(|orphan| oldest.is_none_or(|oldest| orphan.started < oldest));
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
            if let Process::Starting { withdraw_at, .. } = &mut child.process {
                *withdraw_at = now;
            }
        }
    }

    /// Sends the pending signals. One read of the machine's processes serves every attempt.
    pub fn send_signals(&mut self) {
        if self.children.values().all(|child| child.pending_signal.is_none() || !child.has_started()) {
            return;
        }
        let table = process_table();
        let (mut owned, _) = self.by_owner(&table);
        for (number, child) in self.children.iter_mut().filter(|(_, child)| child.has_started()) {
            if let Some(signal) = child.pending_signal.take() {
                let family = table.families(owned.remove(number).unwrap_or_default());
                child.row.marks.note_family(&family, &table);
                self.roster.save(&child.row);
                // The engine passes it on, and a task that got it twice might be cut off in its clean-up.
                let client = child.container_client().filter(|_| signal == Signal::Terminate);
                for entry in family.into_iter().filter(|entry| client.is_none_or(|pid| entry.pid == pid)) {
                    entry.signal(signal);
                }
            }
        }
    }

    /// Writes the output that is due, and returns the new lengths to tell the agent of.
    pub fn flush_logs(&mut self, may_tell: bool, now: Tick) -> Vec<ToAgent> {
        let flush = |child: &mut Child| {
            let (bytes, times) = child.spool.flush(may_tell, now)?;
            Some(ToAgent::Spooled { id: child.id, bytes, times })
        };
        self.children.values_mut().filter_map(flush).collect()
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.children.values().filter_map(Child::next_wake).chain(self.run_folders.next_wake()).min()
    }

    pub fn clean_up(&mut self) {
        self.run_folders.tidy_all();
    }

    /// Withdraws the starts that were stopped or are stuck, so that their processes never come to exist.
    fn withdraw_overdue(&mut self, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        let mut withdrawn = Vec::new();
        for (&number, child) in &mut self.children {
            let Process::Starting { progress, withdraw_at } = &child.process else { continue };
            if now < *withdraw_at {
                continue;
            }
            let why = match progress.advance(StartStage::Withdrawn) {
                StartStage::Committed => {
                    child.process = Process::Committed;
                    continue;
                }
                _ if child.pending_signal.is_some() => NotStarted::GivenBack,
                StartStage::Preparing => {
                    NotStarted::TaskFault("the file system of its folder does not answer".into())
                }
                _ => NotStarted::WorkerFault("the start of an earlier task hangs".into()),
            };
            withdrawn.push((number, why));
        }
        for (number, why) in withdrawn {
            self.not_started(number, why, core, epoll, now);
        }
    }

    fn not_started(&mut self, number: u64, why: NotStarted, core: &mut Keeper, epoll: &Epoll, now: Tick) {
        if let Some((id, _)) = self.remove(number, epoll, now) {
            core.spawn_failed(id, why, now);
        }
    }

    /// Groups the keeper's child processes by attempt. The second value lists those that belong to no attempt.
    fn by_owner<'t>(
        &self,
        table: &'t ProcessTable,
    ) -> (HashMap<u64, Vec<&'t ProcessInfo>>, Vec<&'t ProcessInfo>) {
        let owners =
            Owners::new(table, self.children.iter().map(|(&number, child)| (number, &child.row.marks)));
        let mut owned: HashMap<u64, Vec<&ProcessInfo>> = HashMap::new();
        let mut unowned = Vec::new();
        // A helper belongs to no attempt, but the children of a warm interpreter do.
        let helper = Some(Mark::Tag(Tag::of_helpers(self.incarnation)));
        let with_mark = |entry: &'t ProcessInfo| (entry, entry.mark());
        let (helpers, mut roots): (Vec<_>, Vec<_>) = table
            .children_of(std::process::id() as i32)
            .map(with_mark)
            .partition(|(_, mark)| *mark == helper);
        let forked = helpers.iter().flat_map(|(parent, _)| table.children_of(parent.pid));
        roots.extend(forked.map(with_mark).filter(|(_, mark)| *mark != helper));
        for (entry, mark) in roots {
            match owners.of_child(entry, mark) {
                Some(number) => owned.entry(number).or_default().push(entry),
                None => unowned.push(entry),
            }
        }
        (owned, unowned)
    }

    fn remove(&mut self, number: u64, epoll: &Epoll, now: Tick) -> Option<(AttemptId, Remains)> {
        /// This many reads empty the largest pipe, yet end even if a process beyond our reach keeps writing.
        const LAST_READS: usize = 8;
        let mut child = self.children.remove(&number)?;
        self.roster.remove(&child.row);
        for _ in 0..LAST_READS {
            if !child.read(&mut self.read_buffer, epoll, now) {
                break;
            }
        }
        child.close_output(epoll);
        let folder = self.run_folders.leave(child.id, now);
        Some((child.id, Remains { folder, ..child.finish(now) }))
    }
}

fn process_table() -> ProcessTable {
    ProcessTable::read().expect("the keeper cannot keep its promises without /proc")
}
