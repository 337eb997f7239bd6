//! Tracks which runs' shared folders are in use. A folder in which tasks have left files stays, and an empty one is
//! removed.

use super::work_dir::uses_run_folder;
use crate::folder::Folder;
use finback_core::time::Tick;
use finback_core::{AttemptId, RunId};
use finback_wire::Assignment;
use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::time::Duration;

/// A folder is kept this long after its last task, since the run's next task is likely to want it.
const KEPT_FOR: Duration = Duration::from_secs(1);

pub struct RunFolders {
    folder: Folder,
    /// A run stays here until a review finds that no task works in its folder.
    users: HashMap<RunId, Usage>,
    attempts: HashSet<AttemptId>,
    /// When to check whether each run's folder can be removed, earliest first.
    reviews: VecDeque<(Tick, RunId)>,
}

#[derive(Default)]
struct Usage {
    tasks: usize,
    has_review: bool,
}

impl RunFolders {
    pub fn new(folder: Folder) -> Self {
        Self { folder, users: HashMap::new(), attempts: HashSet::new(), reviews: VecDeque::new() }
    }

    pub fn enter(&mut self, assignment: &Assignment) {
        if uses_run_folder(assignment) {
            self.attempts.insert(assignment.id);
            self.users.entry(assignment.id.run).or_default().tasks += 1;
        }
    }

    /// Notes that the attempt has ended. Returns the folder's path if there are files in it.
    pub fn leave(&mut self, id: AttemptId, now: Tick) -> Option<String> {
        let run = self.attempts.take(&id)?.run;
        let usage = self.users.get_mut(&run)?;
        usage.tasks -= 1;
        if usage.tasks == 0 && !usage.has_review {
            usage.has_review = true;
            self.reviews.push_back((now + KEPT_FOR, run));
        }
        let path = self.folder.run(run);
        let has_files = fs::read_dir(&path).ok()?.next().is_some();
        has_files.then(|| path.display().to_string())
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.reviews.front().map(|&(at, _)| at)
    }

    pub fn tidy(&mut self, now: Tick) {
        while let Some((_, run)) = self.reviews.pop_front_if(|(at, _)| *at <= now) {
            match self.users.get_mut(&run) {
                Some(usage) if usage.tasks > 0 => usage.has_review = false,
                _ => {
                    self.users.remove(&run);
                    // This fails, as it should, if the folder holds anything.
                    let _ = fs::remove_dir(self.folder.run(run));
                }
            }
        }
    }

    pub fn tidy_all(&mut self) {
        self.tidy(Tick(Duration::MAX));
    }
}
