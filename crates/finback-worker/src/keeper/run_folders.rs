//! Each run's shared folder on this worker. What tasks leave there stays; an empty one is removed.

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
    /// How many tasks work in each run's folder. A run stays here until its review.
    users: HashMap<RunId, (usize, bool)>,
    attempts: HashSet<AttemptId>,
    reviews: VecDeque<(Tick, RunId)>,
}

impl RunFolders {
    pub fn new(folder: Folder) -> Self {
        Self { folder, users: HashMap::new(), attempts: HashSet::new(), reviews: VecDeque::new() }
    }

    pub fn enter(&mut self, assignment: &Assignment) {
        if uses_run_folder(assignment) {
            self.attempts.insert(assignment.id);
            self.users.entry(assignment.id.run).or_default().0 += 1;
        }
    }

    /// Returns the folder's path if there are files in it.
    pub fn leave(&mut self, id: AttemptId, now: Tick) -> Option<String> {
        let run = self.attempts.take(&id)?.run;
        let (users, under_review) = self.users.get_mut(&run)?;
        *users -= 1;
        if *users == 0 && !std::mem::replace(under_review, true) {
            self.reviews.push_back((now + KEPT_FOR, run));
        }
        let path = self.folder.run(run);
        fs::read_dir(&path).ok()?.next().map(|_| path.display().to_string())
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.reviews.front().map(|&(at, _)| at)
    }

    pub fn tidy(&mut self, now: Tick) {
        while let Some((_, run)) = self.reviews.pop_front_if(|(at, _)| *at <= now) {
            match self.users.get_mut(&run) {
                Some((1.., under_review)) => *under_review = false,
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
