//! Attempts that wait for their files, and the order in which they may enter a shared folder.

use super::turns::{DeclaredPaths, Turns};
use finback_core::{AttemptId, Input, RunId, Ticket};
use finback_wire::{Assignment, DiskCheck, Runtime, Workspace};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// What must be done to a folder before an attempt starts in it.
#[derive(Debug, PartialEq)]
pub struct Staging {
    pub id: AttemptId,
    pub task: String,
    /// The attempt's number, from 1.
    pub number: u32,
    pub user: Option<String>,
    pub dir: Option<String>,
    pub workspace: Workspace,
    /// No other attempt is at work in the run's shared folder, and none starts there until this one is staged.
    pub is_alone: bool,
    pub makes_artifacts: bool,
    pub inputs: Arc<[Input]>,
    pub discarded: Vec<Ticket>,
    pub keep_files: Option<Duration>,
    pub disk_check: Option<Box<DiskCheck>>,
    /// The folder of the user's in which the run works, if it does.
    pub run_dir: Option<String>,
    pub has_image: bool,
}

#[derive(Debug, PartialEq)]
pub enum Staged {
    /// The folder is ready. Its path is given if the attempt has a folder of its own.
    Ready(Option<String>),
    /// A file in the shared folder must be replaced or removed, and a running task may be using it.
    MustBeAlone,
}

/// Holds the attempts that the keeper has not been given yet.
///
/// Those with folders of their own are staged side by side. Those that share a folder are staged one at a time and in
/// order, so that newcomers cannot starve one that waits to be alone there. Only an attempt that waits for its
/// [turn](Turns) is overtaken.
#[derive(Default)]
pub(super) struct StagingQueue {
    pending: BTreeMap<AttemptId, Pending>,
    turns: Turns,
}

struct Pending {
    assignment: Box<Assignment>,
    phase: Phase,
    declared: Option<DeclaredPaths>,
    /// Why the attempt has had to wait for its turn, if it has.
    wait_note: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    /// The attempt waits until nothing runs in the shared folder.
    WaitingToBeAlone,
    StagingInSharedFolder,
    StagingInOwnFolder,
}

/// The range of ids that takes in every attempt of the run.
pub(super) fn attempts_of(run: RunId) -> RangeInclusive<AttemptId> {
    AttemptId { run, ticket: Ticket::from_bits(0) }..=AttemptId { run, ticket: Ticket::from_bits(u64::MAX) }
}

pub(super) fn needs_staging(assignment: &Assignment) -> bool {
    assignment.workspace != Workspace::Shared
        || assignment.has_artifacts()
        || assignment.disk_check.is_some()
        || has_image(assignment)
        || !assignment.inputs.is_empty()
        || !assignment.discarded.is_empty()
        || assignment.keep_files.is_some()
}

fn has_image(assignment: &Assignment) -> bool {
    matches!(assignment.runtime.as_deref(), Some(Runtime::Image(_)))
}

impl StagingQueue {
    pub fn ids(&self) -> Vec<AttemptId> {
        self.pending.keys().copied().collect()
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.pending.contains_key(&id)
    }

    pub fn has_any_of(&self, run: RunId) -> bool {
        self.pending.range(attempts_of(run)).next().is_some()
    }

    /// Queues the attempt. Returns its staging if that can begin at once, as it can in a folder of its own.
    pub fn push(&mut self, assignment: Box<Assignment>) -> Option<Staging> {
        let staging = (assignment.workspace == Workspace::Own).then(|| staging_of(&assignment, true));
        let phase = if staging.is_some() { Phase::StagingInOwnFolder } else { Phase::Queued };
        let declared = DeclaredPaths::of(&assignment);
        self.pending.insert(assignment.id, Pending { assignment, phase, declared, wait_note: None });
        staging
    }

    /// Takes out the run's next attempt if it needs no staging, and was queued only to keep the order.
    pub fn pop_without_files(&mut self, run: RunId) -> Option<Box<Assignment>> {
        let next = self.next_of(run)?;
        if needs_staging(&next.assignment) {
            return None;
        }
        let id = next.assignment.id;
        Some(self.pending.remove(&id)?.assignment)
    }

    /// Begins to stage the run's next attempt in the shared folder, if it may enter now.
    pub fn begin_next(&mut self, run: RunId, is_alone: bool) -> Option<Staging> {
        let next = self.next_of(run)?;
        if next.phase == Phase::WaitingToBeAlone && !is_alone {
            return None;
        }
        next.phase = Phase::StagingInSharedFolder;
        Some(staging_of(&next.assignment, is_alone))
    }

    /// Makes the attempt wait until nothing runs in the shared folder.
    pub fn defer(&mut self, id: AttemptId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.phase = Phase::WaitingToBeAlone;
        }
    }

    /// Returns whether the attempt was in the queue.
    pub fn remove(&mut self, id: AttemptId) -> bool {
        self.pending.remove(&id).is_some()
    }

    /// Empties the queue. The attempts that have left it keep their turns.
    pub fn take_all(&mut self) -> Vec<AttemptId> {
        std::mem::take(&mut self.pending).into_keys().collect()
    }

    /// Takes out an attempt that is staged, and begins its turn. Returns its assignment, which now points at its own
    /// `folder` if it has one, and a note if it has had to wait for its turn.
    pub fn finish(
        &mut self,
        id: AttemptId,
        folder: Option<String>,
    ) -> Option<(Box<Assignment>, Option<String>)> {
        let Pending { mut assignment, declared, wait_note, .. } = self.pending.remove(&id)?;
        if let Some(declared) = declared {
            self.turns.begin(id, declared);
        }
        if let Some(folder) = folder {
            let dir = Path::new(assignment.dir.as_deref().unwrap_or_default());
            if !dir.starts_with("~") {
                assignment.dir = Some(Path::new(&folder).join(dir).display().to_string());
            }
            assignment.env.insert("FINBACK_RUN_DIR".into(), folder);
        }
        Some((assignment, wait_note))
    }

    pub fn end_turn(&mut self, id: AttemptId) {
        self.turns.end(id);
    }

    /// Gives the turn to the attempts that a keeper already had, and to no others.
    pub fn recover_turns(&mut self, ids: impl Iterator<Item = AttemptId>) {
        self.turns = Turns::recovered(ids);
    }

    /// The next attempt to enter the run's shared folder, or `None` while one is being staged there.
    fn next_of(&mut self, run: RunId) -> Option<&mut Pending> {
        if self.pending.range(attempts_of(run)).any(|(_, it)| it.phase == Phase::StagingInSharedFolder) {
            return None;
        }
        for (&id, pending) in self.pending.range_mut(attempts_of(run)) {
            if pending.phase == Phase::StagingInOwnFolder {
                continue;
            }
            match pending.declared.as_ref().and_then(|declared| self.turns.why_wait(id, declared)) {
                Some(note) => pending.wait_note = Some(note),
                None => return Some(pending),
            }
        }
        None
    }
}

fn staging_of(assignment: &Assignment, is_alone: bool) -> Staging {
    let variable = |name: &str| assignment.env.get(name).map_or("", String::as_str);
    Staging {
        id: assignment.id,
        task: variable("FINBACK_TASK").to_owned(),
        number: variable("FINBACK_ATTEMPT").parse().unwrap_or(1),
        user: assignment.user.clone(),
        dir: assignment.dir.clone(),
        workspace: assignment.workspace.clone(),
        is_alone,
        makes_artifacts: assignment.has_artifacts(),
        inputs: assignment.inputs.clone(),
        discarded: assignment.discarded.clone(),
        keep_files: assignment.keep_files,
        disk_check: assignment.disk_check.clone(),
        run_dir: assignment.env.get("FINBACK_RUN_DIR").cloned(),
        has_image: has_image(assignment),
    }
}
