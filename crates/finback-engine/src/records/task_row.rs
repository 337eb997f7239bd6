//! A [`TaskRecord`] as the database holds it. The row is flat, and leaves out every field that has its default.

use super::{
    AttemptRecord, CacheUse, CallState, CalledRun, EarlierEnd, LogRef, ManualDecision, OutputTypes, Pause,
    Pin, Reason, Resolution, ResolvedBy, TaskRecord, Verdict, is_default,
};
use finback_core::{Blob, Digest, Input, RunId, TaskAction, TaskKey, WorkerId};
use finback_workflow::Variables;
use finback_workflow::expression::Json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TaskRow {
    #[serde(skip_serializing_if = "is_default")]
    verdict: Option<Verdict>,
    /// Why the scheduler has resolved the task, or why the run that it called has failed or is being stopped.
    #[serde(skip_serializing_if = "is_default")]
    reason: Option<Reason>,
    /// Set if `reason` is that of the called run.
    #[serde(skip_serializing_if = "is_default")]
    is_by_run: bool,
    #[serde(skip_serializing_if = "is_default")]
    stopped_by_person: bool,
    #[serde(skip_serializing_if = "is_default")]
    decision: Option<Box<ManualDecision>>,
    #[serde(skip_serializing_if = "is_default")]
    revision: u32,
    #[serde(skip_serializing_if = "is_default")]
    opened: bool,
    #[serde(skip_serializing_if = "is_default")]
    terms: Option<TaskKey>,
    #[serde(skip_serializing_if = "is_default")]
    items: Option<Arc<[Json]>>,
    #[serde(skip_serializing_if = "is_default")]
    since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    waited: Option<Box<(Timestamp, Timestamp)>>,
    #[serde(skip_serializing_if = "is_default")]
    question: Option<Box<str>>,
    #[serde(skip_serializing_if = "is_default")]
    missing: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pause: Pause,
    #[serde(skip_serializing_if = "is_default")]
    passed_over: Vec<WorkerId>,
    #[serde(skip_serializing_if = "is_default")]
    start_fault: Option<String>,
    attempts: Vec<AttemptRecord>,
    #[serde(skip_serializing_if = "is_default")]
    earlier_ends: Vec<EarlierEnd>,
    #[serde(skip_serializing_if = "is_default")]
    outputs: Variables,
    #[serde(skip_serializing_if = "is_default")]
    outputs_apart: Option<Box<[Digest]>>,
    #[serde(skip_serializing_if = "is_default")]
    masked_outputs: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    output_types: Option<Box<OutputTypes>>,
    #[serde(skip_serializing_if = "is_default")]
    cache: Option<CacheUse>,
    #[serde(skip_serializing_if = "is_default")]
    pins: Vec<Pin>,
    #[serde(skip_serializing_if = "is_default")]
    artifacts: Option<Box<Blob>>,
    #[serde(skip_serializing_if = "is_default")]
    called: Option<CallRow>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct CallRow {
    run: RunId,
    is_live: bool,
    terms: TaskKey,
    culprit: Option<LogRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    artifacts: Vec<Input>,
}

impl From<TaskRecord> for TaskRow {
    fn from(record: TaskRecord) -> Self {
        let mut row = Self {
            terms: record.fingerprint,
            revision: record.revision,
            opened: record.opened,
            items: record.items,
            since: record.since,
            waited: record.waited,
            question: record.question,
            missing: record.missing,
            failures: record.failures,
            pause: record.pause,
            passed_over: record.passed_over,
            start_fault: record.start_fault,
            attempts: record.attempts,
            earlier_ends: record.earlier_ends,
            outputs: record.outputs,
            outputs_apart: record.outputs_apart,
            masked_outputs: record.masked_outputs,
            output_types: record.output_types,
            cache: record.cache,
            pins: record.pins,
            artifacts: record.artifacts,
            ..Self::default()
        };
        if let Some(Resolution { verdict, by }) = record.resolution {
            row.verdict = Some(verdict);
            match by {
                ResolvedBy::Attempt | ResolvedBy::Cache => {}
                ResolvedBy::Run { failure, was_stopped_by_person } => {
                    row.is_by_run = true;
                    row.reason = failure.map(|reason| *reason);
                    row.stopped_by_person = was_stopped_by_person;
                }
                ResolvedBy::Scheduler(reason) => row.reason = Some(*reason),
                ResolvedBy::Person(decision) => row.decision = Some(decision),
            }
        }
        if let Some(called) = record.called {
            let is_live = called.is_live();
            let CalledRun { run, state, fingerprint, culprit, artifacts } = *called;
            if let CallState::TimedOut(reason) = state {
                row.reason = Some(reason);
            }
            row.called = Some(CallRow { run, is_live, terms: fingerprint, culprit, artifacts });
        }
        row
    }
}

impl From<TaskRow> for TaskRecord {
    fn from(mut row: TaskRow) -> Self {
        let resolution = row.verdict.map(|verdict| Resolution { verdict, by: row.take_resolver() });
        let called = row.called.map(|CallRow { run, is_live, terms, culprit, artifacts }| {
            let state = match (is_live, row.reason) {
                (true, None) => CallState::Live,
                (true, Some(reason)) => CallState::TimedOut(reason),
                (false, _) => CallState::Ended,
            };
            Box::new(CalledRun { run, state, fingerprint: terms, culprit, artifacts })
        });
        Self {
            resolution,
            called,
            fingerprint: row.terms,
            revision: row.revision,
            opened: row.opened,
            items: row.items,
            since: row.since,
            waited: row.waited,
            question: row.question,
            missing: row.missing,
            failures: row.failures,
            pause: row.pause,
            passed_over: row.passed_over,
            start_fault: row.start_fault,
            attempts: row.attempts,
            earlier_ends: row.earlier_ends,
            outputs: row.outputs,
            masked_outputs: row.masked_outputs,
            output_types: row.output_types,
            cache: row.cache,
            pins: row.pins,
            artifacts: row.artifacts,
            outputs_apart: row.outputs_apart,
        }
    }
}

impl TaskRow {
    fn take_resolver(&mut self) -> ResolvedBy {
        if let Some(decision) = self.decision.take() {
            return ResolvedBy::Person(decision);
        }
        if let Some(Reason::Text(text)) = &self.reason
            && let Some(decision) = parse_decision(text)
        {
            return ResolvedBy::Person(Box::new(decision));
        }
        match self.reason.take().map(Box::new) {
            Some(reason) if !self.is_by_run => ResolvedBy::Scheduler(reason),
            None if matches!(self.cache, Some(CacheUse::Hit(_))) => ResolvedBy::Cache,
            None if self.called.is_none() => ResolvedBy::Attempt,
            failure => ResolvedBy::Run { failure, was_stopped_by_person: self.stopped_by_person },
        }
    }
}

/// Version 1 of the schema kept a person's decision only as a sentence, such as `rejected by ann: not today`.
fn parse_decision(text: &str) -> Option<ManualDecision> {
    let deeds = [
        ("approved", TaskAction::Approve),
        ("rejected", TaskAction::Reject),
        ("marked as succeeded", TaskAction::MarkSucceeded),
    ];
    let (rest, action) =
        deeds.into_iter().find_map(|(deed, action)| Some((text.strip_prefix(deed)?, action)))?;
    let (head, note) = match rest.split_once(": ") {
        Some((head, note)) => (head, Some(note.to_owned())),
        None => (rest, None),
    };
    let user = head.strip_prefix(" by ").map(str::to_owned);
    let fault = head.strip_prefix("; ").map(str::to_owned);
    Some(ManualDecision { action, user, note, fault, at: None })
}
