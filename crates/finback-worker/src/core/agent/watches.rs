//! The files that tasks have looked for in vain. Watching for one takes no slot and no process. It decides nothing: the
//! master is only told when another look is worth its while.

use finback_core::AttemptId;
use finback_core::time::Tick;
use finback_wire::Work;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const MAX_WATCHES: usize = 100_000;
/// The pause after a check is this many times its length, within the bounds below.
const REST_FACTOR: u32 = 100;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// A check that takes longer hangs on a file system, so the tasks go back to looking for themselves.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub struct AwaitedFile {
    /// The attempt that has looked for it.
    pub id: AttemptId,
    pub folder: String,
    pub pattern: String,
    pub user: Option<String>,
}

#[derive(Default)]
pub struct Watches {
    /// Each with the time when it ends.
    files: BTreeMap<AttemptId, (Arc<AwaitedFile>, Tick)>,
    check: Check,
}

#[derive(Clone, Copy, Default)]
enum Check {
    #[default]
    NotNeeded,
    DueAt(Tick),
    UnderWaySince(Tick),
    Hanging,
}

impl Watches {
    /// Returns whether the file is watched for.
    pub fn add(&mut self, file: AwaitedFile, now: Tick) -> bool {
        match self.check {
            Check::Hanging => return false,
            _ if self.files.len() >= MAX_WATCHES => return false,
            Check::NotNeeded => self.check = Check::DueAt(now + MIN_PAUSE),
            Check::DueAt(_) | Check::UnderWaySince(_) => {}
        }
        self.files.insert(file.id, (Arc::new(file), now + Work::WATCH_FOR));
        true
    }

    pub fn clear(&mut self) {
        self.files.clear();
    }

    /// The files to check, if a check is due.
    pub fn begin_check(&mut self, now: Tick) -> Option<Vec<Arc<AwaitedFile>>> {
        if !matches!(self.check, Check::DueAt(due) if due <= now) {
            return None;
        }
        self.check = if self.files.is_empty() { Check::NotNeeded } else { Check::UnderWaySince(now) };
        (!self.files.is_empty()).then(|| self.files.values().map(|(file, _)| file.clone()).collect())
    }

    /// Returns the watches that end, since their files are among the `found` or their time is up.
    pub fn end_check(&mut self, mut found: Vec<AttemptId>, now: Tick) -> Vec<AttemptId> {
        let took =
            if let Check::UnderWaySince(start) = self.check { now.since(start) } else { CHECK_TIMEOUT };
        self.check = Check::DueAt(now + (took * REST_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE));
        found.retain(|id| self.files.remove(id).is_some());
        found.extend(self.files.extract_if(.., |_, (_, end)| *end <= now).map(|(id, _)| id));
        found
    }

    /// Ends and returns all watches, if the check hangs.
    pub fn give_up_if_hanging(&mut self, now: Tick) -> Vec<AttemptId> {
        if !matches!(self.check, Check::UnderWaySince(start) if start + CHECK_TIMEOUT <= now) {
            return Vec::new();
        }
        self.check = Check::Hanging;
        std::mem::take(&mut self.files).into_keys().collect()
    }

    pub fn next_wake(&self) -> Option<Tick> {
        match self.check {
            Check::DueAt(due) => Some(due),
            Check::UnderWaySince(start) => Some(start + CHECK_TIMEOUT),
            Check::NotNeeded | Check::Hanging => None,
        }
    }
}
