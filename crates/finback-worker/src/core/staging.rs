//! Attempts that wait for their files, and what is done with their folders when they have ended.

use super::turns::{Footprint, Turns};
use finback_core::{AttemptId, Blob, Input, RunId, Ticket};
use finback_wire::{Assignment, Report, Workspace};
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
}

#[derive(Debug, PartialEq)]
pub enum Staged {
    /// With the path of its folder, if it has one of its own.
    Ready(Option<String>),
    /// A file in the shared folder must be replaced or removed, and a running task may be using it.
    MustBeAlone,
}

/// What must be done with an attempt's folder before its end is reported.
#[derive(Debug, PartialEq)]
pub struct Collecting {
    pub id: AttemptId,
    pub has_succeeded: bool,
    /// What to bring to the master.
    pub patterns: Vec<String>,
}

/// Each field adds to the one of its name in the attempt's [`Report`].
#[derive(Debug, Default, PartialEq)]
pub struct Collected {
    pub artifacts: Option<Blob>,
    pub fault: Option<String>,
    pub folder: Option<String>,
    pub note: Option<String>,
}

impl Collected {
    pub(super) fn add_to(&self, report: &mut Report) {
        report.artifacts = self.artifacts;
        report.fault = report.fault.take().or(self.fault.clone());
        report.folder = self.folder.clone().or(report.folder.take());
        report.add_note(self.note.as_deref());
    }
}

/// Attempts that the keeper has not been given yet.
///
/// Those with folders of their own are staged side by side. Those that share one go through it one at a time and in
/// order, so that one which waits to be alone there is not kept waiting by newcomers. Only one that waits for
/// its turn is overtaken.
#[derive(Default)]
pub(super) struct StagingQueue(BTreeMap<AttemptId, Pending>);

struct Pending {
    assignment: Box<Assignment>,
    phase: Phase,
    footprint: Option<Footprint>,
    /// Set if it has had to wait for its turn.
    note: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    /// It waits until nothing runs in the shared folder.
    Deferred,
    Shared,
    Own,
}

pub(super) fn attempts_of(run: RunId) -> RangeInclusive<AttemptId> {
    AttemptId { run, ticket: Ticket::from_bits(0) }..=AttemptId { run, ticket: Ticket::from_bits(u64::MAX) }
}

pub(super) fn needs_staging(assignment: &Assignment) -> bool {
    assignment.workspace != Workspace::Shared
        || !assignment.artifacts.is_empty()
        || !assignment.inputs.is_empty()
        || !assignment.discarded.is_empty()
        || assignment.keep_files.is_some()
}

impl StagingQueue {
    pub fn ids(&self) -> Vec<AttemptId> {
        self.0.keys().copied().collect()
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn has_any_of(&self, run: RunId) -> bool {
        self.0.range(attempts_of(run)).next().is_some()
    }

    /// Returns its staging if that can begin at once.
    pub fn push(&mut self, assignment: Box<Assignment>) -> Option<Staging> {
        let staging = (assignment.workspace == Workspace::Own).then(|| staging_of(&assignment, true));
        let phase = if staging.is_some() { Phase::Own } else { Phase::Queued };
        let footprint = Footprint::of(&assignment);
        self.0.insert(assignment.id, Pending { assignment, phase, footprint, note: None });
        staging
    }

    /// Takes the run's next attempt, if it has only waited for its turn and needs no files.
    pub fn pop_plain(&mut self, run: RunId, turns: &Turns) -> Option<Box<Assignment>> {
        let id = self.next_of(run, turns).filter(|next| !needs_staging(&next.assignment))?.assignment.id;
        self.0.remove(&id).map(|pending| pending.assignment)
    }

    pub fn begin_next(&mut self, run: RunId, is_alone: bool, turns: &Turns) -> Option<Staging> {
        let next = self.next_of(run, turns).filter(|next| is_alone || next.phase == Phase::Queued)?;
        next.phase = Phase::Shared;
        Some(staging_of(&next.assignment, is_alone))
    }

    pub fn defer(&mut self, id: AttemptId) {
        if let Some(pending) = self.0.get_mut(&id) {
            pending.phase = Phase::Deferred;
        }
    }

    pub fn remove(&mut self, id: AttemptId) -> bool {
        self.0.remove(&id).is_some()
    }

    /// Takes the attempt out, pointed at its own `folder` if it has one, and with a note if it has waited for its turn.
    pub fn finish(
        &mut self,
        id: AttemptId,
        folder: Option<String>,
        turns: &mut Turns,
    ) -> Option<(Box<Assignment>, Option<String>)> {
        let Pending { mut assignment, footprint, note, .. } = self.0.remove(&id)?;
        if let Some(footprint) = footprint {
            turns.begin(id, footprint);
        }
        if let Some(folder) = folder {
            let dir = Path::new(assignment.dir.as_deref().unwrap_or_default());
            if !dir.starts_with("~") {
                assignment.dir = Some(Path::new(&folder).join(dir).display().to_string());
            }
            assignment.env.insert("FINBACK_RUN_DIR".into(), folder);
        }
        Some((assignment, note))
    }

    /// The next attempt to enter the run's shared folder. `None` while one is being staged there.
    fn next_of(&mut self, run: RunId, turns: &Turns) -> Option<&mut Pending> {
        if self.0.range(attempts_of(run)).any(|(_, pending)| pending.phase == Phase::Shared) {
            return None;
        }
        for (&id, pending) in self.0.range_mut(attempts_of(run)).filter(|(_, it)| it.phase != Phase::Own) {
            match pending.footprint.as_ref().and_then(|footprint| turns.why_wait(id, footprint)) {
                Some(note) => pending.note = Some(note),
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
        makes_artifacts: !assignment.artifacts.is_empty(),
        inputs: assignment.inputs.as_slice().into(),
        discarded: assignment.discarded.clone(),
        keep_files: assignment.keep_files,
    }
}
