//! The time, as the engine is told it.

use finback_core::time::Tick;
use jiff::Timestamp;
use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

/// The time, twice: timers run on `tick`, which never jumps, and `wall` is for what is stored and shown.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub tick: Tick,
    pub wall: Timestamp,
}

impl Now {
    pub fn whole_second(self) -> Timestamp {
        Timestamp::from_second(self.wall.as_second()).unwrap_or(self.wall)
    }

    pub(crate) fn wall_ago(self, duration: Duration) -> Timestamp {
        self.wall.checked_sub(duration).unwrap_or(Timestamp::MIN)
    }

    pub(crate) fn wall_in(self, duration: Duration) -> Timestamp {
        self.wall.checked_add(duration).unwrap_or(Timestamp::MAX)
    }

    /// Zero for a time that has passed.
    pub(crate) fn until(self, later: Timestamp) -> Duration {
        Duration::try_from(later.duration_since(self.wall)).unwrap_or_default()
    }

    /// Zero for a time to come.
    pub(crate) fn since(self, earlier: Timestamp) -> Duration {
        Duration::try_from(self.wall.duration_since(earlier)).unwrap_or_default()
    }
}

/// At most one timer for each owner.
pub(crate) struct Timers<T> {
    by_time: BTreeSet<(Tick, T)>,
    by_owner: HashMap<T, Tick>,
}

impl<T: Copy + Ord + Hash> Timers<T> {
    pub fn new() -> Self {
        Self { by_time: BTreeSet::new(), by_owner: HashMap::new() }
    }

    /// Moves the owner's timer. `None` removes it.
    pub fn set(&mut self, owner: T, to: Option<Tick>) {
        let from = match to {
            Some(to) => self.by_owner.insert(owner, to),
            None if self.by_owner.is_empty() => None,
            None => self.by_owner.remove(&owner),
        };
        if from == to {
            return;
        }
        if let Some(from) = from {
            self.by_time.remove(&(from, owner));
        }
        if let Some(to) = to {
            self.by_time.insert((to, owner));
        }
    }

    pub fn next(&self) -> Option<Tick> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// The owner whose timer has been due for longest.
    pub fn first_due(&self, now: Now) -> Option<T> {
        self.by_time.first().filter(|(at, _)| *at <= now.tick).map(|&(_, owner)| owner)
    }
}

/// At most one time on the wall clock for each owner. Schedules, periods and deadlines follow that clock, unlike all
/// other timers.
pub(crate) struct Agenda<T> {
    by_time: BTreeSet<(Timestamp, T)>,
    by_owner: HashMap<T, Timestamp>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_owner: HashMap::new() }
    }
}

impl<T: Clone + Ord + Hash> Agenda<T> {
    /// Moves the owner's entry. `None` removes it.
    pub fn set<K>(&mut self, owner: &K, to: Option<Timestamp>)
    where
        K: ToOwned<Owned = T> + Eq + Hash + ?Sized,
        T: Borrow<K>,
    {
        if let Some((owner, from)) = self.by_owner.remove_entry(owner) {
            self.by_time.remove(&(from, owner));
        }
        if let Some(to) = to {
            self.by_time.insert((to, owner.to_owned()));
            self.by_owner.insert(owner.to_owned(), to);
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    /// Removes the entry that has been due for longest, and returns its owner.
    pub fn take_due(&mut self, now: Now) -> Option<T> {
        self.next().filter(|&time| time <= now.wall)?;
        let (_, owner) = self.by_time.pop_first()?;
        self.by_owner.remove(&owner);
        Some(owner)
    }
}
