//! The promises about whole runs: those of schedules, and those of calls.

use super::Checker;
use crate::disk::Disk;
use crate::workload::SCHEDULED;
use finback_core::RunState;
use finback_engine::{Changes, RunRecord, SpecChange, Verdict};
use finback_workflow::schedule::Overlap;
use finback_workflow::{Action, Name};
use jiff::Timestamp;
use std::collections::BTreeSet;

fn scheduled_runs(disk: &Disk) -> impl Iterator<Item = &RunRecord> {
    disk.store.runs.values().map(|run| &run.record).filter(|record| *record.workflow.local == *SCHEDULED)
}

impl Checker {
    /// Checks the runs of a commit whose changes are on the disk already.
    pub(super) fn check_runs(&mut self, changes: &Changes, disk: &Disk) {
        for change in &changes.runs {
            let record = &change.record;
            if change.spec == SpecChange::New {
                self.count(record.trigger.as_str());
            }
            let overlap = change.plan.spec.workflow.schedules.first().map(|schedule| schedule.overlap);
            if change.spec == SpecChange::New
                && *record.workflow.local == *SCHEDULED
                && overlap != Some(Overlap::Allow)
            {
                let open = scheduled_runs(disk)
                    .filter(|it| it.is_open() && !self.interventions.contains_key(&it.id));
                assert!(open.count() <= 1, "the firing of {} overlaps another", record.scheduled_at);
            }
            self.check_steering(change, disk);
            if record.owes_result {
                self.count("results put off");
            }
            for task in &change.tasks {
                let definition = change.plan.task(task.id.task);
                let (Action::Call(_), Some(called)) = (&definition.action, &task.record.called) else {
                    continue;
                };
                let child = &disk.store.runs[&called.run].record;
                // A rerun calls a new run, and so does clean-up that is due again.
                let first = *self.calls.entry((record.id, task.id)).or_insert(child.id);
                let asked = self.interventions_in(record.id, disk);
                let workflow = &change.plan.spec.workflow;
                let goes_on_after_failures = workflow.tasks.iter().any(|task| task.flow().when.cleans_up())
                    || workflow.settings.iter().any(|settings| settings.allow_failure);
                assert!(
                    first == child.id || asked.has_rerun || (asked.reopenings > 0 && goes_on_after_failures),
                    "{} called two runs",
                    task.name
                );
                assert!(
                    !called.is_live() || !child.state.is_final() || child.owes_result,
                    "{} waits for a run that has ended",
                    task.name
                );
                assert!(
                    task.record.verdict() != Some(Verdict::Succeeded)
                        || task.record.is_manual_success()
                        || child.state == RunState::Succeeded,
                    "{} succeeded, but its run did not",
                    task.name
                );
            }
        }
    }

    /// Every firing has started one run, waits for the end of the pause, or is listed as skipped.
    pub(super) fn audit_schedule(&mut self, disk: &Disk, began: Timestamp) {
        let record = &disk.store.workflows[&Name::in_default(SCHEDULED)];
        let (definition, _) = &disk.store.definitions[&Name::in_default(SCHEDULED)];
        let calendar = definition.workflow.schedules[0].calendar().expect("a schedule");
        let mut fired = BTreeSet::new();
        for run in scheduled_runs(disk) {
            let is_first = fired.insert(&run.scheduled_at);
            assert!(is_first, "the firing of {} started two runs", run.scheduled_at);
        }
        if let Some(skipped) = record.skipped.iter().map(|skipped| skipped.count).sum::<Option<u64>>() {
            let due =
                calendar.firings_after(began).take_while(|&time| time <= record.cursor.handled_until).count();
            assert_eq!(
                fired.len() + skipped as usize + record.cursor.owed.len(),
                due,
                "a firing is neither run nor skipped"
            );
            *self.tally.entry("skipped firings").or_default() += skipped;
        }
    }
}
