//! The watches of file triggers: when each is scanned, and what it has yet to tell the master. They last as long as
//! the connection, and the master knows which files it has seen, so nothing here is stored.

use super::scan::{Listing, Look, Scan, Scanned};
use finback_core::WatchId;
use finback_core::time::Tick;
use finback_wire::{Arrivals, FileVersion, MAX_ARRIVALS, WatchOrder};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// The pause after a scan is this many times its length, within the bounds below.
const REST_FACTOR: u32 = 500;
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(30);
/// A file that is about to be stable cuts the pause short, down to this many times the scan's length.
const SHORT_REST_FACTOR: u32 = 4;
const MIN_SHORT_REST: Duration = Duration::from_millis(50);
/// A watch that takes longer is scanned alone, so that the others need not rest for it.
const SLOW: Duration = Duration::from_millis(50);
/// A scan that takes longer may hang on a file system, so its watches are tried in so many smaller groups.
const SCAN_TIMEOUT: Duration = Duration::from_secs(20);
const SPLIT: usize = 16;
/// Each takes a thread, which one that hangs never gives back.
const MAX_SCANS: usize = 64;
const MAX_UNACKNOWLEDGED: usize = 256;

#[derive(Default)]
pub struct Inboxes {
    watches: BTreeMap<WatchId, Inbox>,
    /// The scans under way, each with the time when it counts as hanging, unless it does already.
    scans: BTreeMap<u64, Option<Tick>>,
    scan_count: u64,
    /// No watch is due before this.
    next_due: Option<Tick>,
    /// The quick watches are scanned together, at this time.
    next_round: Tick,
    has_news: BTreeSet<WatchId>,
    unacknowledged: BTreeSet<WatchId>,
}

struct Inbox {
    order: Arc<WatchOrder>,
    listing: Listing,
    phase: Phase,
    /// How many watches a scan of it may have.
    company: usize,
    took: Duration,
    unsent: VecDeque<FileVersion>,
    fault: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    DueAt(Tick),
    InScan(u64),
}

impl Inboxes {
    pub fn watch(&mut self, orders: Vec<WatchOrder>, now: Tick) {
        for order in orders.into_iter().map(Arc::new) {
            let phase = Phase::DueAt(now);
            let inbox = Inbox {
                order,
                listing: Listing::new(),
                phase,
                company: usize::MAX,
                took: Duration::ZERO,
                unsent: VecDeque::new(),
                fault: None,
            };
            self.watches.insert(inbox.order.id, inbox);
        }
        self.next_due = Some(now);
    }

    pub fn unwatch(&mut self, ids: &[WatchId]) {
        for id in ids {
            self.watches.remove(id);
            self.has_news.remove(id);
            self.unacknowledged.remove(id);
        }
    }

    pub fn clear(&mut self) {
        *self =
            Self { scans: std::mem::take(&mut self.scans), scan_count: self.scan_count, ..Self::default() };
    }

    pub fn acknowledge(&mut self, id: WatchId) {
        self.unacknowledged.remove(&id);
    }

    pub fn next_arrivals(&mut self) -> Option<Arrivals> {
        if self.unacknowledged.len() >= MAX_UNACKNOWLEDGED {
            return None;
        }
        let watch = *self.has_news.difference(&self.unacknowledged).next()?;
        let inbox = self.watches.get_mut(&watch)?;
        let files = inbox.unsent.drain(..inbox.unsent.len().min(MAX_ARRIVALS)).collect();
        if inbox.unsent.is_empty() {
            inbox.unsent = VecDeque::new();
            self.has_news.remove(&watch);
            if let Phase::DueAt(due) = inbox.phase {
                self.next_due = self.next_due.into_iter().chain([due]).min();
            }
        }
        self.unacknowledged.insert(watch);
        Some(Arrivals { watch, files, fault: inbox.fault.clone() })
    }

    /// The scans to begin now. A watch whose files the master has yet to take waits, which bounds those.
    pub fn begin_scans(&mut self, now: Tick) -> Vec<Scan> {
        self.split_hanging(now);
        if self.next_due.is_none_or(|due| due > now) || self.scans.len() >= MAX_SCANS {
            return Vec::new();
        }
        let mut by_company = BTreeMap::<_, Vec<_>>::new();
        for inbox in self.watches.values_mut().filter(|inbox| inbox.due_at().is_some_and(|due| due <= now)) {
            by_company.entry(inbox.company).or_default().push(inbox);
        }
        let mut scans = Vec::new();
        for (company, inboxes) in by_company.iter_mut().rev() {
            // Neighbours are likely to be on the same file system.
            inboxes.sort_by(|first, second| first.order.pattern.cmp(&second.order.pattern));
            for group in inboxes.chunks_mut(*company).take(MAX_SCANS - self.scans.len()) {
                self.scan_count += 1;
                let number = self.scan_count;
                self.scans.insert(number, Some(now + SCAN_TIMEOUT));
                scans.push(Scan {
                    number,
                    watches: group.iter_mut().map(|inbox| inbox.join_scan(number)).collect(),
                });
            }
        }
        self.next_due = self.watches.values().filter_map(Inbox::due_at).min();
        scans
    }

    pub fn end_scan(&mut self, Scanned { number, mut looks }: Scanned, now: Tick) {
        self.scans.remove(&number);
        looks.retain(|look| {
            self.watches.get(&look.watch).is_some_and(|inbox| inbox.phase == Phase::InScan(number))
        });
        for look in &looks {
            self.watches.entry(look.watch).and_modify(|inbox| inbox.took = look.took);
        }
        if self.next_round <= now {
            let quick = self.watches.values().map(|inbox| inbox.took).filter(|&took| took <= SLOW);
            self.next_round = now + rest_after(quick.sum());
        }
        for Look { watch, listing, stable, next_stable_at, fault, took } in looks {
            let Some(inbox) = self.watches.get_mut(&watch) else { continue };
            let (company, regular) =
                if took > SLOW { (1, now + rest_after(took)) } else { (usize::MAX, self.next_round) };
            let earliest = now + (took * SHORT_REST_FACTOR).max(MIN_SHORT_REST);
            let due = next_stable_at.map_or(regular, |at| at.max(earliest).min(regular));
            if !stable.is_empty() || fault != inbox.fault {
                self.has_news.insert(watch);
            }
            *inbox = Inbox {
                order: inbox.order.clone(),
                listing,
                phase: Phase::DueAt(due),
                company,
                took,
                unsent: stable.into(),
                fault,
            };
            self.next_due = self.next_due.into_iter().chain([due]).min();
        }
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let due = self.next_due.filter(|_| self.scans.len() < MAX_SCANS);
        self.scans.values().flatten().copied().chain(due).min()
    }

    fn split_hanging(&mut self, now: Tick) {
        for (&number, limit) in &mut self.scans {
            if limit.take_if(|limit| *limit <= now).is_none() {
                continue;
            }
            let mut inboxes: Vec<_> =
                self.watches.values_mut().filter(|it| it.phase == Phase::InScan(number)).collect();
            if let [inbox] = &mut inboxes[..] {
                inbox.fault = Some("its file system is slow, or does not answer".into());
                self.has_news.insert(inbox.order.id);
                continue;
            }
            let company = inboxes.len().div_ceil(SPLIT);
            for inbox in inboxes {
                inbox.company = company;
                inbox.phase = Phase::DueAt(now);
                self.next_due = Some(now);
            }
        }
    }
}

impl Inbox {
    fn due_at(&self) -> Option<Tick> {
        match self.phase {
            Phase::DueAt(due) if self.unsent.is_empty() => Some(due),
            _ => None,
        }
    }

    fn join_scan(&mut self, number: u64) -> (Arc<WatchOrder>, Listing) {
        self.phase = Phase::InScan(number);
        (self.order.clone(), std::mem::take(&mut self.listing))
    }
}

fn rest_after(took: Duration) -> Duration {
    (took * REST_FACTOR).clamp(MIN_REST, MAX_REST)
}

#[cfg(test)]
mod tests {
    use super::super::scan::Disk;
    use super::*;

    /// Each file is its path and its size. A pattern matches the paths that start with it.
    #[derive(Default)]
    struct Machine {
        inboxes: Inboxes,
        now: Tick,
        files: BTreeMap<String, u64>,
        scans: usize,
    }

    impl Disk for Machine {
        fn now(&self) -> Tick {
            self.now
        }

        fn list(&self, pattern: &str) -> (Vec<FileVersion>, Option<String>) {
            let version = |(path, &bytes): (&String, _)| FileVersion {
                modified: (0, 0),
                path: path.clone(),
                bytes,
                is_escaped: false,
            };
            (self.files.iter().filter(|(path, _)| path.starts_with(pattern)).map(version).collect(), None)
        }

        fn confirm(&self, file: &FileVersion) -> bool {
            !file.path.ends_with("cached")
        }
    }

    impl Machine {
        fn watching(patterns: impl IntoIterator<Item = String>) -> Self {
            let order = |(id, pattern)| WatchOrder {
                id: WatchId::from_bits(id),
                pattern,
                user: None,
                stable_for: Duration::from_secs(5),
            };
            let mut machine = Self::default();
            machine.inboxes.watch((0..).zip(patterns).map(order).collect(), machine.now);
            machine
        }

        /// Returns what is reported within so many seconds. A scan of `/dead` never ends.
        fn wait(&mut self, seconds: u64) -> Vec<String> {
            let end = self.now + Duration::from_secs(seconds);
            let mut reported = Vec::new();
            while let Some(wake) = self.inboxes.next_wake().filter(|&wake| wake <= end) {
                self.now = self.now.max(wake);
                for scan in self.inboxes.begin_scans(self.now) {
                    self.scans += 1;
                    if scan.watches.iter().all(|(order, _)| order.pattern != "/dead") {
                        let scanned = scan.run(self);
                        self.inboxes.end_scan(scanned, self.now);
                    }
                }
                while let Some(Arrivals { watch, files, fault }) = self.inboxes.next_arrivals() {
                    assert!(files.len() <= MAX_ARRIVALS && self.inboxes.unacknowledged.contains(&watch));
                    reported.extend(
                        files.into_iter().map(|file| format!("{} {}", file.path, file.bytes)).chain(fault),
                    );
                    self.inboxes.acknowledge(watch);
                }
            }
            self.now = end;
            reported
        }
    }

    #[test]
    fn each_version_is_reported_once_it_has_stopped_changing() {
        let mut machine = Machine::watching(["/in".into()]);
        machine.files.insert("/in/cached".into(), 0);
        for bytes in 1..=4 {
            machine.files.insert("/in/a".into(), bytes);
            assert_eq!(machine.wait(4), [""; 0]);
        }
        assert_eq!(machine.wait(60), ["/in/a 4"]);
        machine.files.insert("/in/a".into(), 5);
        assert_eq!(machine.wait(60), ["/in/a 5"]);
        machine.files.extend((0..450).map(|number| (format!("/in/{number}"), 0)));
        assert_eq!(machine.wait(60).len(), 450);
    }

    #[test]
    fn idle_watches_share_their_scans_and_one_that_hangs_holds_up_no_other() {
        let patterns = || (0..300).map(|number| format!("/in{number}/"));
        let mut machine = Machine::watching(patterns());
        assert_eq!((machine.wait(10).len(), machine.scans), (0, 11));

        let mut machine = Machine::watching(patterns().chain(["/dead".into()]));
        machine.files.insert("/in0/a".into(), 1);
        assert_eq!(machine.wait(100), ["/in0/a 1", "its file system is slow, or does not answer"]);
        assert!(machine.inboxes.scans.len() <= 4);
    }
}
