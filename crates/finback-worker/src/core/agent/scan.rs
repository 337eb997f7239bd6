//! One look at the files of some triggers, and which of them have stopped changing. A folder can hold a million files,
//! so the driver runs this on another thread.

use finback_core::WatchId;
use finback_core::time::Tick;
use finback_wire::{FileVersion, WatchOrder};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// What a scan needs of its machine.
pub trait Disk: Sync {
    fn now(&self) -> Tick;
    /// The regular files that the pattern matches, and what could not be looked into.
    fn list(&self, pattern: &str) -> (Vec<FileVersion>, Option<String>);
    /// Whether the file is still this version, whatever a cache says.
    fn confirm(&self, file: &FileVersion) -> bool;
    /// Does the work with this user's rights.
    fn as_user<T: Send>(&self, _user: &str, work: impl FnOnce() -> T + Send) -> Result<T, String> {
        Ok(work())
    }
}

/// The files of the last look. Each has the time since which it has been the same, or none once it has been reported.
pub(super) type Listing = BTreeMap<FileVersion, Option<Tick>>;

#[derive(Debug, PartialEq)]
pub struct Scan {
    pub(super) number: u64,
    pub(super) watches: Vec<(Arc<WatchOrder>, Listing)>,
}

pub struct Scanned {
    pub(super) number: u64,
    pub(super) looks: Vec<Look>,
}

pub(super) struct Look {
    pub watch: WatchId,
    pub listing: Listing,
    /// The files that have newly become stable, oldest first.
    pub stable: Vec<FileVersion>,
    /// When the next of the others will have.
    pub next_stable_at: Option<Tick>,
    pub fault: Option<String>,
    pub took: Duration,
}

impl Scan {
    pub fn run(mut self, disk: &impl Disk) -> Scanned {
        self.watches.sort_by(|(first, _), (second, _)| first.user.cmp(&second.user));
        let mut looks = Vec::new();
        for watches in self.watches.chunk_by(|(first, _), (second, _)| first.user == second.user) {
            let look_at_all = || watches.iter().map(|(order, earlier)| look(order, earlier, disk)).collect();
            let found: Result<Vec<_>, _> = match &watches[0].0.user {
                Some(user) => disk.as_user(user, look_at_all),
                None => Ok(look_at_all()),
            };
            match found {
                Ok(found) => looks.extend(found),
                Err(fault) => looks.extend(watches.iter().map(|(order, _)| failed_look(order, &fault))),
            }
        }
        Scanned { number: self.number, looks }
    }
}

fn failed_look(order: &WatchOrder, fault: &str) -> Look {
    Look {
        watch: order.id,
        listing: Listing::new(),
        stable: Vec::new(),
        next_stable_at: None,
        fault: Some(fault.to_owned()),
        took: Duration::ZERO,
    }
}

/// A file is stable once it has been seen unchanged for long enough. Its own time is no guide, since a copy may keep
/// that of its original, and a server's clock may be wrong.
fn look(order: &WatchOrder, earlier: &Listing, disk: &impl Disk) -> Look {
    let began = disk.now();
    let (files, fault) = disk.list(&order.pattern);
    let listed_at = disk.now();
    let with_time = |file| {
        let since = earlier.get(&file).copied().unwrap_or(Some(listed_at));
        (file, since)
    };
    let mut listing: Listing = files.into_iter().map(with_time).collect();
    let mut stable = Vec::new();
    for (file, since) in &mut listing {
        if since.is_some_and(|since| began.since(since) >= order.stable_for) {
            let is_stable = disk.confirm(file);
            *since = (!is_stable).then_some(listed_at);
            stable.extend(is_stable.then(|| file.clone()));
        }
    }
    let next_stable_at = listing.values().flatten().min().map(|&since| since + order.stable_for);
    Look { watch: order.id, listing, stable, next_stable_at, fault, took: disk.now().since(began) }
}
