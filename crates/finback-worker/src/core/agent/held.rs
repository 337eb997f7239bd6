//! One attempt as the agent sees it, from its dispatch until the master has stored its report and its log.

use super::watches::AwaitedFile;
use crate::core::Ended;
use bytes::Bytes;
use finback_core::time::Tick;
use finback_core::{AttemptId, Blob, DiskState, Exit};
use finback_wire::{Assignment, Outcome, Report, Work, Workspace};
use finback_workflow::kind::Ending;

/// What must be done with an attempt's folder before its end is reported.
#[derive(Debug, PartialEq)]
pub struct Collecting {
    pub id: AttemptId,
    pub has_succeeded: bool,
    /// The patterns of the artifacts to bring to the master.
    pub patterns: Vec<String>,
}

/// The result of collecting a folder. Each field adds to the field of the same name in the attempt's [`Report`].
#[derive(Debug, Default, PartialEq)]
pub struct Collected {
    pub artifacts: Option<Blob>,
    pub archive: Bytes,
    pub fault: Option<String>,
    pub folder: Option<String>,
    pub note: Option<String>,
    pub disk: Option<Result<DiskState, String>>,
}

#[derive(Default)]
pub struct HeldAttempt {
    phase: Phase,
    collection: Collection,
    /// The attempt was told to stop before its artifacts were stored.
    is_cancelled: bool,
    /// Why the attempt had to wait before it started. It goes into the report.
    pub wait_note: Option<String>,
    /// Set for a built-in kind, whose outputs can be trusted to say what it has looked for.
    kind: Option<KindAttempt>,
}

struct KindAttempt {
    user: Option<String>,
}

#[derive(Default)]
enum Phase {
    /// The master lacks no news: the attempt has not started yet, or the master has stored its start.
    #[default]
    Unfinished,
    /// The attempt started at this time, and the master has not stored that yet.
    Started(Tick),
    Ended(Box<Ended>),
    /// The master has stored the report, but may still lack part of the log.
    Acknowledged(Box<Ended>),
}

/// An attempt with files has its folder collected before it is reported, and released afterwards.
#[derive(Default)]
enum Collection {
    #[default]
    NotNeeded,
    NotBegun,
    UnderWay,
    Done(Box<Collected>),
}

/// What the agent must do next so that the master learns the state of an attempt.
pub enum NextStep {
    Nothing,
    SendRunning { started_at: Tick },
    Collect(Collecting),
    SendReport,
}

impl HeldAttempt {
    pub fn new(assignment: &Assignment) -> Self {
        let has_files = assignment.workspace != Workspace::Shared
            || assignment.has_artifacts()
            || assignment.disk_check.is_some();
        let collection = if has_files { Collection::NotBegun } else { Collection::NotNeeded };
        let kind = matches!(assignment.run, Work::Kind { .. })
            .then(|| KindAttempt { user: assignment.user.clone() });
        Self { collection, kind, ..Self::default() }
    }

    /// The file that the attempt has looked for in vain, given its report.
    pub fn awaited_file(&self, report: &Report) -> Option<AwaitedFile> {
        let has_found_nothing = report.outcome == Outcome::Finished(Exit::Code(Work::NOT_YET));
        let kind = self.kind.as_ref().filter(|_| has_found_nothing && report.masked_outputs.is_empty())?;
        Some(AwaitedFile {
            id: report.id,
            folder: report.outputs.get(Ending::AWAITED_FOLDER)?.clone(),
            pattern: report.outputs.get(Ending::AWAITED_PATTERN)?.clone(),
            user: kind.user.clone(),
        })
    }

    /// An attempt that the keeper already had. The keeper does not say which have files, so all are collected.
    pub fn recovered() -> Self {
        Self { collection: Collection::NotBegun, ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_) | Phase::Acknowledged(_))
    }

    pub fn is_acknowledged(&self) -> bool {
        matches!(self.phase, Phase::Acknowledged(_))
    }

    pub fn has_files(&self) -> bool {
        !matches!(self.collection, Collection::NotNeeded)
    }

    /// Whether the attempt has no more use for a shared folder. Until its report is stored, its artifacts may have
    /// to be packed again.
    pub fn is_done_with_folder(&self) -> bool {
        match &self.phase {
            Phase::Unfinished | Phase::Started(_) => false,
            Phase::Ended(ended) => ended.artifacts.is_empty(),
            Phase::Acknowledged(_) => true,
        }
    }

    pub fn started(&mut self, at: Tick) {
        if !self.has_ended() {
            self.phase = Phase::Started(at);
        }
    }

    pub fn acknowledge_start(&mut self) {
        if let Phase::Started(_) = self.phase {
            self.phase = Phase::Unfinished;
        }
    }

    pub fn ended(&mut self, ended: Box<Ended>) {
        if !self.is_acknowledged() {
            self.phase = Phase::Ended(ended);
        }
    }

    /// Returns false if the attempt has not ended, or if its report was acknowledged before.
    pub fn acknowledge_report(&mut self) -> bool {
        match std::mem::take(&mut self.phase) {
            Phase::Ended(ended) => {
                self.phase = Phase::Acknowledged(ended);
                true
            }
            other => {
                self.phase = other;
                false
            }
        }
    }

    /// A collection that this returns counts as under way from then on.
    pub fn take_next_step(&mut self) -> NextStep {
        match (&self.phase, &self.collection) {
            (Phase::Unfinished | Phase::Acknowledged(_), _) => NextStep::Nothing,
            (&Phase::Started(started_at), _) => NextStep::SendRunning { started_at },
            (Phase::Ended(_), Collection::UnderWay) => NextStep::Nothing,
            (Phase::Ended(_), Collection::NotNeeded | Collection::Done(_)) => NextStep::SendReport,
            (Phase::Ended(ended), Collection::NotBegun) => {
                self.collection = Collection::UnderWay;
                let Report { id, outcome, fault, .. } = &ended.report;
                let has_succeeded =
                    *outcome == Outcome::Finished(Exit::Code(0)) && fault.is_none() && !self.is_cancelled;
                let patterns = if self.is_cancelled { Vec::new() } else { ended.artifacts.clone() };
                NextStep::Collect(Collecting { id: *id, has_succeeded, patterns })
            }
        }
    }

    /// Returns false if no collection was under way, since it has been abandoned.
    pub fn finish_collection(&mut self, collected: Collected) -> bool {
        let was_under_way = matches!(self.collection, Collection::UnderWay);
        if was_under_way {
            self.collection = Collection::Done(Box::new(collected));
        }
        was_under_way
    }

    /// Makes the folder due to be collected again. Returns whether a collection was under way.
    pub fn reset_collection(&mut self) -> bool {
        let was_under_way = matches!(self.collection, Collection::UnderWay);
        if self.has_files() {
            self.collection = Collection::NotBegun;
        }
        was_under_way
    }

    /// Returns whether artifacts were on their way to the master. If so, the folder is due to be collected once
    /// more, with those artifacts as leftovers.
    pub fn cancel_artifact_upload(&mut self) -> bool {
        let (Phase::Ended(ended) | Phase::Acknowledged(ended)) = &self.phase else { return false };
        let is_uploading = matches!(self.collection, Collection::UnderWay)
            && !ended.artifacts.is_empty()
            && !self.is_cancelled;
        if is_uploading {
            self.is_cancelled = true;
            self.collection = Collection::NotBegun;
        }
        is_uploading
    }

    /// The keeper's report with what the agent has to add, or `None` if the attempt has not ended.
    pub fn report(&self, now: Tick) -> Option<Report> {
        let (Phase::Ended(ended) | Phase::Acknowledged(ended)) = &self.phase else { return None };
        let mut report = Report { ended_ago: now.since(ended.at), ..ended.report.clone() };
        if let Collection::Done(collected) = &self.collection {
            report.artifacts = collected.artifacts;
            report.archive = collected.archive.clone();
            report.disk = collected.disk.clone();
            report.fault = report.fault.or(collected.fault.clone());
            report.folder = collected.folder.clone().or(report.folder);
            report.add_note(collected.note.as_deref());
        }
        report.add_note(self.wait_note.as_deref());
        if self.is_cancelled {
            report.fault = Some("it was cancelled before its artifacts were stored".into());
        }
        Some(report)
    }
}
