//! Telling which attempt a process belongs to.
//!
//! The tag settles that for nearly every process. But `su` and `runuser` reset all limits through `pam_limits`, and
//! their command gets a session of its own. Such a process is known by its timer slack, or by a process group in
//! which one of the attempt's processes has been seen.

use super::table::{Group, ProcessInfo, ProcessTable, Uptime};
use finback_core::{AttemptId, Incarnation};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

/// Marks the processes of one attempt. It is kept in their soft limit on file locks, which Linux no longer
/// enforces: unlike a variable or a process group, that is inherited through `env -i` and `setsid`, and can be
/// read even from a zombie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag(pub u64);

impl Tag {
    pub fn new(incarnation: Incarnation, attempt: AttemptId) -> Self {
        Self(Self::prefix(incarnation) << 32 | attempt.ticket.bits() & u64::from(u32::MAX))
    }

    /// The tag of the keeper's own helpers, such as warm interpreters.
    pub fn of_helpers(incarnation: Incarnation) -> Self {
        Self(Self::prefix(incarnation) << 32 | u64::from(u32::MAX))
    }

    /// Calls `spawn`, whose new process inherits the tag.
    pub fn pass_on<T>(self, spawn: impl FnOnce() -> T) -> nix::Result<T> {
        // Limits are the whole process's, so threads take turns. The lock holds the process's own limit.
        static OWN: Mutex<Option<u64>> = Mutex::new(None);
        let mut turn = OWN.lock().unwrap_or_else(PoisonError::into_inner);
        let own = match *turn {
            Some(own) => own,
            None => *turn.insert(getrlimit(Resource::RLIMIT_LOCKS)?.0),
        };
        setrlimit(Resource::RLIMIT_LOCKS, self.0, RLIM_INFINITY)?;
        let spawned = spawn();
        let _ = setrlimit(Resource::RLIMIT_LOCKS, own, RLIM_INFINITY);
        Ok(spawned)
    }

    /// Returns `None` for a limit that no keeper has set.
    pub(super) fn from_limit(limit: u64) -> Option<Self> {
        (limit >> 62 == 1).then_some(Self(limit))
    }

    pub fn is_of(self, incarnation: Incarnation) -> bool {
        self.0 >> 32 == Self::prefix(incarnation)
    }

    fn prefix(incarnation: Incarnation) -> u64 {
        1 << 30 | incarnation.bits() >> 30
    }
}

/// A second mark: the timer slack, which is the nanoseconds by which Linux may delay a process's timers. It is
/// inherited like a limit, but PAM leaves it alone. It has too few harmless values to be unique on a machine, so it is
/// unique only among one keeper's attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slack(pub u64);

impl Slack {
    /// The values are below the default of 50,000, so no timer gets coarser. They are odd, since programs that set
    /// their own choose round ones.
    pub(super) fn new(incarnation: Incarnation, row: u64) -> Self {
        const LOWEST: u64 = 10_001;
        const VALUES: u64 = 20_000;
        Self(LOWEST + 2 * ((incarnation.bits() + row) % VALUES))
    }
}

/// The mark that one process carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Tag(Tag),
    Slack(Slack),
}

/// Everything by which the processes of one attempt can be recognised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marks {
    pub tag: Tag,
    pub slack: Slack,
    /// None of the attempt's processes started before this time.
    pub since: Uptime,
    /// The pid of the keeper, which is also the id of its session.
    pub(super) keeper: i32,
    /// The process groups in which the attempt's processes were seen. The group of its main process comes first.
    pub(super) groups: Vec<SeenGroup>,
}

/// A process group, and when one of the attempt's processes was seen in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct SeenGroup {
    group: Group,
    at: Uptime,
}

impl Marks {
    pub(super) fn new(tag: Tag, slack: Slack) -> Self {
        Self { tag, slack, since: Uptime::now(), keeper: std::process::id() as i32, groups: Vec::new() }
    }

    /// Notes the group of the main process, which leads a group of its own in the keeper's session.
    pub fn note_main_process(&mut self, pid: i32) {
        self.groups.push(SeenGroup { group: Group { session: self.keeper, id: pid }, at: Uptime::now() });
    }

    /// Notes the groups of these processes, by which they are still known when a signal has ended their parents.
    pub fn note_family(&mut self, family: &[&ProcessInfo], table: &ProcessTable) {
        let mut known: std::collections::HashSet<Group> = self.groups.iter().map(|seen| seen.group).collect();
        for entry in family {
            // A process that is just being started is still in the keeper's group.
            if entry.group.id != self.keeper && known.insert(entry.group) {
                self.groups.push(SeenGroup { group: entry.group, at: table.read_at });
            }
        }
    }
}

impl SeenGroup {
    /// Whether one of the group's numbers has since become the pid of a new process.
    fn is_outdated(&self, table: &ProcessTable) -> bool {
        let leaders = [self.group.session, self.group.id];
        leaders.into_iter().filter_map(|pid| table.get(pid)).any(|leader| leader.started > self.at)
    }
}

/// Finds the attempt that a process belongs to. The caller names each attempt by a key of type `K`.
pub struct Owners<'a, K> {
    table: &'a ProcessTable,
    by_tag: HashMap<Tag, K>,
    by_slack: HashMap<Slack, (K, &'a Marks)>,
    by_group: HashMap<Group, K>,
    /// The two attempts that started first, in that order.
    oldest: Vec<(Uptime, K)>,
}

impl<'a, K: Copy> Owners<'a, K> {
    pub fn new(table: &'a ProcessTable, attempts: impl IntoIterator<Item = (K, &'a Marks)>) -> Self {
        let mut owners = Self {
            table,
            by_tag: HashMap::new(),
            by_slack: HashMap::new(),
            by_group: HashMap::new(),
            oldest: Vec::new(),
        };
        for (key, marks) in attempts {
            owners.by_tag.insert(marks.tag, key);
            owners.by_slack.insert(marks.slack, (key, marks));
            for seen in marks.groups.iter().filter(|seen| !seen.is_outdated(table)) {
                owners.by_group.insert(seen.group, key);
            }
            owners.oldest.push((marks.since, key));
        }
        owners.oldest.sort_by_key(|&(since, _)| since);
        owners.oldest.truncate(2);
        owners
    }

    pub fn of(&self, entry: &ProcessInfo, mark: Option<Mark>) -> Option<K> {
        let by_mark = match mark {
            Some(Mark::Tag(tag)) => self.by_tag.get(&tag).copied(),
            Some(Mark::Slack(slack)) => self.of_slack(entry, slack),
            None => None,
        };
        by_mark.or_else(|| self.by_group.get(&entry.group).copied())
    }

    /// Finds the owner of a child of the keeper, which must belong to some attempt. If no mark or group tells which,
    /// the child's age may rule out all but one.
    pub fn of_child(&self, entry: &ProcessInfo, mark: Option<Mark>) -> Option<K> {
        if let Some(key) = self.of(entry, mark) {
            return Some(key);
        }
        let mut old_enough = self.oldest.iter().filter(|&&(since, _)| since <= entry.started);
        match (old_enough.next(), old_enough.next()) {
            (Some(&(_, key)), None) => Some(key),
            _ => None,
        }
    }

    fn of_slack(&self, entry: &ProcessInfo, slack: Slack) -> Option<K> {
        let &(key, marks) = self.by_slack.get(&slack)?;
        let is_another_keepers = self.table.keeper_above(entry).is_some_and(|keeper| keeper != marks.keeper);
        (entry.started >= marks.since && !is_another_keepers).then_some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEPER: i32 = 10;

    fn process(pid: i32, parent: i32, (session, id): (i32, i32), started: u64) -> ProcessInfo {
        let group = Group { session, id };
        ProcessInfo { pid, parent, group, is_zombie: false, is_keeper: false, started: Uptime(started) }
    }

    fn keeper(pid: i32) -> ProcessInfo {
        ProcessInfo { is_keeper: true, ..process(pid, 1, (pid, pid), 0) }
    }

    /// Makes marks whose tag, slack, start and main pid are all this number.
    fn attempt(number: u64) -> Marks {
        let main = SeenGroup { group: Group { session: KEEPER, id: number as i32 }, at: Uptime(number) };
        let since = Uptime(number);
        Marks { tag: Tag(number), slack: Slack(number), since, keeper: KEEPER, groups: vec![main] }
    }

    fn table(entries: &[&ProcessInfo]) -> ProcessTable {
        ProcessTable::of(entries.iter().copied().cloned().collect(), Uptime(300))
    }

    #[test]
    fn a_tag_counts_before_a_group() {
        let first = attempt(100);
        let second = attempt(200);
        let orphan = process(50, KEEPER, (KEEPER, 100), 250);
        let table = table(&[&keeper(KEEPER), &orphan]);
        let owners = Owners::new(&table, [("first", &first), ("second", &second)]);
        assert_eq!(owners.of(&orphan, Some(Mark::Tag(Tag(200)))), Some("second"));
        assert_eq!(owners.of(&orphan, None), Some("first"));
    }

    #[test]
    fn slack_counts_unless_the_process_is_too_old_or_below_another_keeper() {
        let marks = attempt(100);
        let adopted = process(50, KEEPER, (50, 50), 150);
        let orphan = process(51, 1, (51, 51), 150);
        let too_old = process(52, 1, (52, 52), 99);
        let neighbour = process(53, 20, (20, 53), 150);
        let neighbours_child = process(54, 53, (54, 54), 150);
        let all = [&adopted, &orphan, &too_old, &neighbour, &neighbours_child];
        let table = table(&[&all[..], &[&keeper(KEEPER), &keeper(20)]].concat());
        let owners = Owners::new(&table, [((), &marks)]);
        let is_owned = all.map(|entry| owners.of(entry, Some(Mark::Slack(Slack(100)))).is_some());
        assert_eq!(is_owned, [true, true, false, false, false]);
    }

    #[test]
    fn a_group_that_was_seen_counts_until_its_number_is_reused() {
        let mut marks = attempt(100);
        let shell = process(50, 100, (50, 50), 150);
        let unborn = process(60, KEEPER, (KEEPER, KEEPER), 150);
        marks.note_family(&[&shell, &unborn], &table(&[&shell, &unborn]));

        let job = process(51, KEEPER, (50, 50), 400);
        let without_leader = table(&[&job]);
        let owners = Owners::new(&without_leader, [((), &marks)]);
        assert_eq!((owners.of(&job, None), owners.of(&unborn, None)), (Some(()), None));

        let with_new_leader = table(&[&job, &process(50, 1, (50, 50), 350)]);
        assert_eq!(Owners::new(&with_new_leader, [((), &marks)]).of(&job, None), None);
    }

    #[test]
    fn an_unmarked_orphan_belongs_to_the_only_attempt_that_is_old_enough() {
        let first = attempt(100);
        let second = attempt(200);
        let table = table(&[]);
        let owners = Owners::new(&table, [("second", &second), ("first", &first)]);
        let owner = |started| owners.of_child(&process(50, KEEPER, (50, 50), started), None);
        assert_eq!([99, 100, 199, 200].map(owner), [None, Some("first"), Some("first"), None]);
    }

    #[test]
    fn each_row_has_its_own_slack_below_the_default() {
        let incarnation = Incarnation::from_bits(u64::MAX);
        let rows = 0..u64::from(finback_wire::Profile::MAX_SLOTS);
        let slacks: std::collections::HashSet<_> =
            rows.clone().map(|row| Slack::new(incarnation, row)).collect();
        assert_eq!(slacks.len(), rows.count());
        assert!(slacks.iter().all(|slack| slack.0 < 50_000));
    }
}
