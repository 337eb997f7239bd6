//! The promises about what starts runs: events, `concurrency` and maintenance.

use super::Checker;
use crate::disk::Disk;
use crate::events::Folder;
use crate::workload::{FOLLOWER, HOURLY, ROLL_UP, TRIGGERED};
use finback_core::{EventId, EventState, RunState, Trigger};
use finback_engine::store::MemoryRun;
use finback_engine::{Cause, Changes, Edit, EventOutcome, SpecChange};
use std::collections::BTreeSet;

/// Whether no event waits, and the last version of each file has become one.
pub fn has_taken_all_events(disk: &Disk, folder: &Folder) -> bool {
    let events = &disk.store.events;
    let is_taken = |(path, bytes): (&String, &u64)| {
        let parts = [format!(r#""path":"{path}""#), format!(r#""size":{bytes},"#)];
        let mut payloads = events.iter().map(|(_, payload)| payload.to_string());
        payloads.any(|payload| parts.iter().all(|part| payload.contains(part)))
    };
    events.iter().all(|(event, _)| event.state() != EventState::Waiting) && folder.0.iter().all(is_taken)
}

fn runs_of<'a>(workflow: &'a str, disk: &'a Disk) -> impl Iterator<Item = &'a MemoryRun> {
    disk.store.runs.values().filter(move |run| *run.record.workflow.local == *workflow)
}

fn are_rivals(run: &MemoryRun, other: &MemoryRun) -> bool {
    run.record.workflow == other.record.workflow
        && run.plan.spec.concurrency_key == other.plan.spec.concurrency_key
}

fn limit_of(run: &MemoryRun) -> Option<usize> {
    run.plan.spec.workflow.concurrency.as_ref().map(|concurrency| concurrency.limit as usize)
}

impl Checker {
    pub fn answered(&mut self, event: EventId) {
        if !self.answered.insert(event) {
            self.count("repeated deliveries");
        }
    }

    /// A process of this run is about to start.
    pub(super) fn check_rivals(&self, run: &MemoryRun, disk: &Disk) {
        let Some(limit) = limit_of(run) else { return };
        let alive =
            self.executions.iter().filter(|(_, execution)| execution.is_alive && !execution.unsupervised);
        let mut rivals: BTreeSet<_> = alive.map(|(id, _)| id.run).collect();
        rivals.retain(|other| *other != run.record.id && are_rivals(run, &disk.store.runs[other]));
        assert!(rivals.len() < limit, "run {} is beyond its `concurrency`", run.record.id);
    }

    /// Checks the runs of a commit whose changes are on the disk already.
    pub(super) fn check_admission(&mut self, changes: &Changes, disk: &Disk) {
        let is_switched = changes.edits.iter().any(|edit| matches!(edit, Edit::Maintenance(_)));
        let is_held = disk.store.maintenance.is_some() && !is_switched;
        for change in &changes.runs {
            let record = &change.record;
            let starts_by_itself = matches!(
                record.trigger,
                Trigger::Schedule | Trigger::Webhook | Trigger::After | Trigger::File
            );
            assert!(
                !(is_held && starts_by_itself && change.spec == SpecChange::New),
                "run {} has started in maintenance",
                record.id
            );
            if record.state == RunState::Queued {
                self.count(if is_held { "runs held in maintenance" } else { "queued runs" });
            }
            let run = &disk.store.runs[&record.id];
            if let Some(limit) = limit_of(run) {
                let open = runs_of(&record.workflow.local, disk).filter(|other| other.record.is_active());
                let admitted = open.filter(|other| other.record.queued.is_none() && are_rivals(run, other));
                assert!(admitted.count() <= limit, "run {} is beyond its `concurrency`", record.id);
            }
        }
    }

    pub(super) fn audit_events(&mut self, disk: &Disk) {
        let events = || disk.store.events.iter().map(|(event, _)| event);
        assert!(
            self.answered.iter().all(|&id| events().any(|event| event.id == id)),
            "an answered delivery is lost"
        );
        let mut subjects = BTreeSet::new();
        for run in runs_of(TRIGGERED, disk) {
            let subject = &run.plan.spec.params["event"];
            assert!(subjects.insert(subject), "the event `{subject}` has started two runs");
        }
        for workflow in [TRIGGERED, FOLLOWER, ROLL_UP] {
            let mut started = BTreeSet::new();
            for event in events().filter(|event| *event.workflow.local == *workflow) {
                match &event.outcome {
                    EventOutcome::Started(run) => assert!(started.insert(*run), "two events have one run"),
                    EventOutcome::Skipped(_) => self.count("skipped events"),
                    other => panic!("an event of {workflow} is {other:?}"),
                }
            }
            assert!(
                runs_of(workflow, disk).map(|run| run.record.id).eq(started),
                "runs and events of {workflow} differ"
            );
        }
        for source in runs_of(TRIGGERED, disk) {
            let follows =
                |cause: &Cause| matches!(cause, Cause::Success { run, .. } if *run == source.record.id);
            check_followers(source, events().filter(|event| follows(&event.cause)).count());
        }
        for source in runs_of(HOURLY, disk) {
            let roll_ups =
                runs_of(ROLL_UP, disk).filter(|run| run.record.scheduled_at == source.record.scheduled_at);
            check_followers(source, roll_ups.count());
            self.count("periods");
        }
    }
}

/// A success has a follower, and only a run that was reopened can have more.
fn check_followers(source: &MemoryRun, count: usize) {
    let least = usize::from(source.record.state == RunState::Succeeded);
    let most = least + source.record.breaks.len();
    assert!((least..=most).contains(&count), "run {} has started {count} runs after it", source.record.id);
}
