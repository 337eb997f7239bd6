//! What the start and the end of an attempt mean for its task.

use super::Run;
use super::retries::{AttemptEnd, RetryDecision};
use crate::OutputTypes;
use crate::secrets::Secrets;
use crate::{AttemptRecord, AttemptResults, LateResult, LogRef, Now, TaskId, TaskRecord, Verdict};
use crate::{Reason, ResolvedBy};
use finback_core::{AttemptState, Exit, Folder};
use finback_wire::{Assignment, NotStarted, Outcome, Report, Work, own_outputs};
use finback_workflow::kind::Ending;
use finback_workflow::{Variables, limits};
use std::collections::BTreeSet;
use std::time::Duration;

/// A dispatch is taken to cost as much as going through this many bytes, beside its own.
const DISPATCH_EFFORT: usize = 256;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Why an attempt is given up without a report.
#[derive(Clone, Copy)]
pub enum Loss {
    LeaseEnded,
    /// An operator says that it is not running.
    Dismissed,
}

impl Run {
    /// Adds the attempt, and returns what its worker needs. If an expression cannot be evaluated, the task fails.
    pub(crate) fn assign(
        &mut self,
        task: TaskId,
        mut attempt: AttemptRecord,
        secrets: &Secrets,
        now: Now,
    ) -> Option<Assignment> {
        // The task was queued to find a pin, which another has found since.
        if self.needs_lookup(task) {
            self.recompute_state(task, now);
            return None;
        }
        let mut assignment = match self.assignment(task, &secrets.values) {
            Ok(assignment) => assignment,
            Err(fault) => {
                self.fail(task, Reason::EvaluationFailed(fault), now);
                return None;
            }
        };
        if self.missing_pin(task).is_some() {
            attempt.is_probe = true;
            attempt.fenced = true;
            assignment = super::pins::probe_for(assignment);
        } else {
            assignment.disk_check = self.note_cache_key(task, secrets);
        }
        self.name_attempt(task, &attempt, &mut assignment);
        self.effort.update(|effort| effort + DISPATCH_EFFORT + text_bytes(&assignment));
        self.clear_results(task);
        self.stamp_revision(task);
        let attempts = &mut self.edit(task).attempts;
        // Most tasks have one attempt, and a `Vec` would make room for four.
        attempts.reserve_exact(1);
        attempts.push(attempt);
        self.recompute_and_propagate(task, now);
        Some(assignment)
    }

    /// Deals with a queued task that no worker in service suits any more.
    pub(crate) fn strand(&mut self, task: TaskId, now: Now) {
        if let Some(name) =
            self.item(task).filter(|_| self.is_for_one_worker(task)).map(super::items::item_text)
        {
            let has_other_demands = !self.demand(task).filter.is_by_labels_alone();
            return self.fail(task, Reason::WorkerAbsent { worker: name, has_other_demands }, now);
        }
        // It may go to the workers on which it could not start, since no other is left.
        let record = self.edit(task);
        record.passed_over = Vec::new();
        record.start_fault = None;
        self.recompute_state(task, now);
    }

    pub(crate) fn started(&mut self, task: TaskId, ago: Duration, now: Now) {
        // A look for a file is no attempt unless it finds one, nor is a probe unless it fails.
        if self.plan.task(task.task).action.polls() || self.is_probing(task) {
            return;
        }
        let started_at = now.wall_ago(ago).max(self.record.created_at);
        let attempt = self.edit_attempt(task);
        attempt.started_at.get_or_insert(started_at);
        if attempt.state == AttemptState::Assigned {
            attempt.state = AttemptState::Running;
            self.recompute_state(task, now);
        }
    }

    /// Takes the worker's word on the task's outstanding attempt. `try_elsewhere` says whether a task that
    /// could not start should go to another worker.
    pub(crate) fn conclude(&mut self, task: TaskId, mut report: Report, try_elsewhere: bool, now: Now) {
        if self.is_probing(task) {
            if let Some(pin) = take_pin(&mut report) {
                let attempt = self.take_back(task);
                self.pin_resolved(task, pin, attempt.ticket, now);
                return self.recompute_and_propagate(task, now);
            }
        } else if matches!(report.outcome, Outcome::Finished(_) | Outcome::Stopped(..)) {
            self.pace.record(report.ran_for);
        }
        let is_late = self.edit_attempt(task).unsettled;
        let retry_after = report.outputs.remove(Ending::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        if self.plan.task(task.task).action.polls()
            && report.outcome == Outcome::Finished(Exit::Code(Work::NOT_YET))
        {
            self.take_back(task);
            return self.look_again(task, report.is_watching, now);
        }
        let raised = report.outputs.remove(own_outputs::RAISED);
        self.take_results(task, &mut report);
        let AttemptEnd { state, exit, mut reason, mut decision } =
            AttemptEnd::judge(&report.outcome, report.fault.take(), self.plan.settings(task.task));
        if let (Some(Reason::Exited(_)), Some(exception)) = (&reason, raised) {
            reason = Some(Reason::Raised(exception));
        }
        if state == AttemptState::Failed && !self.is_worth_a_retry(task, exit) {
            decision = RetryDecision::NoRetry;
        }
        self.take_log_and_files(task, &mut report);
        let started_at = now.wall_ago(report.ended_ago + report.ran_for).max(self.record.created_at);
        let attempt = self.edit_attempt(task);
        attempt.log_bytes = Some(report.log_bytes);
        if is_late {
            let description = reason.map_or_else(|| "succeeded".into(), |reason| reason.to_string());
            attempt.late = Some(LateResult { succeeded: state == AttemptState::Succeeded, description });
            return self.settle(task, now);
        }

        match report.outcome {
            Outcome::NotStarted(NotStarted::TaskFault(fault)) if try_elsewhere => {
                let attempt = self.take_back(task);
                let record = self.edit(task);
                record.passed_over.push(attempt.worker);
                record.start_fault = Some(format!("it could not start on {}: {fault}", attempt.worker_name));
                return self.recompute_and_propagate(task, now);
            }
            Outcome::NotStarted(NotStarted::GivenBack | NotStarted::WorkerFault(_)) => {
                self.take_back(task);
                return self.recompute_and_propagate(task, now);
            }
            Outcome::NotStarted(NotStarted::Unchanged) => {
                self.take_back(task);
                return self.reuse_candidate(task, now);
            }
            Outcome::NotStarted(NotStarted::TaskFault(_)) | Outcome::Vanished => {}
            Outcome::Finished(_) | Outcome::Stopped(..) => {
                attempt.started_at.get_or_insert(started_at);
                attempt.ran_for = Some(report.ran_for);
            }
        }
        attempt.state = state;
        attempt.exit = exit;
        attempt.reason = reason;
        attempt.note = report.note;
        attempt.usage = report.usage;
        attempt.retry_after = retry_after.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        self.output.ended_attempts.push(state);
        self.leave_cache_entry(task, state == AttemptState::Succeeded, report.disk, now);
        self.retry_or_resolve(task, decision, ResolvedBy::Attempt, now);
    }

    /// Gives the outputs and artifacts of a report to the task, or to its attempt alone.
    fn take_results(&mut self, task: TaskId, report: &mut Report) {
        let types = report.outputs.remove(own_outputs::TYPES).map(|text| Box::new(OutputTypes::parse(&text)));
        let outputs = std::mem::take(&mut report.outputs);
        // What a person has since put in the attempt's place stays.
        let is_overruled =
            self.task_record(task).is_none_or(|record| record.verdict() == Some(Verdict::Succeeded));
        // No other task gets what a failure has left, even if a person marks it.
        let is_of_failure = report.artifacts.is_some() && report.outcome != Outcome::Finished(Exit::Code(0));
        if is_overruled || is_of_failure {
            let results = Box::new(AttemptResults { outputs: outputs.clone(), artifacts: report.artifacts });
            self.change_outputs(task, |record| {
                if let Some(attempt) = record.attempts.last_mut() {
                    attempt.results = Some(results);
                }
            });
        }
        if !is_overruled {
            report.fault = self.take_outputs(task, outputs).err().or(report.fault.take());
            let record = self.edit(task);
            record.masked_outputs = std::mem::take(&mut report.masked_outputs);
            record.masked_outputs.remove(own_outputs::RAISED);
            record.output_types = types;
            record.artifacts = report.artifacts.filter(|_| !is_of_failure).map(Box::new);
        }
    }

    fn take_log_and_files(&mut self, task: TaskId, report: &mut Report) {
        if report.log_bytes > 0 && self.record.printed.is_none() {
            let attempt = self.edit(task).attempts.len() as u32;
            self.record.printed = Some(LogRef { run: self.record.id, task: self.name_of(task), attempt });
        }
        if !report.log.is_empty() {
            self.unstored.small_logs.push((report.id.ticket, std::mem::take(&mut report.log)));
        }
        if let Some(blob) = report.artifacts.filter(|_| !report.archive.is_empty()) {
            self.unstored.small_archives.push((blob.id, std::mem::take(&mut report.archive)));
        }
        if let Some(path) = report.folder.take() {
            let folder = Folder { worker: self.edit_attempt(task).worker_name.clone(), path };
            self.record.left_files = true;
            if self.known_folders.insert(folder.clone()) {
                self.unstored.folders.push(folder);
            }
        }

        if !report.log_times.is_empty() {
            self.unstored.log_times.push((report.id.ticket, std::mem::take(&mut report.log_times)));
        }
    }

    pub(super) fn is_probing(&self, task: TaskId) -> bool {
        self.latest_attempt(task).is_some_and(|attempt| attempt.is_probe)
    }

    /// Gives up on the task's outstanding attempt.
    pub(crate) fn lose(&mut self, task: TaskId, loss: Loss, now: Now) {
        let attempt = self.edit_attempt(task);
        if attempt.unsettled {
            if matches!(loss, Loss::Dismissed) {
                self.settle(task, now);
            }
            return;
        }
        let worker = attempt.worker_name.clone();
        attempt.reason = Some(match loss {
            Loss::LeaseEnded => {
                Reason::WorkerSilent { worker, lease: attempt.lease, was_fenced: attempt.fenced }
            }
            Loss::Dismissed => Reason::WorkerDismissed(worker),
        });
        attempt.state = AttemptState::Lost;
        attempt.unsettled = matches!(loss, Loss::LeaseEnded) && !attempt.fenced;
        // Only an attempt that its worker must have killed by now may be followed by another.
        let decision = if attempt.fenced { RetryDecision::RetryIfAllowed } else { RetryDecision::NoRetry };
        if attempt.unsettled {
            self.record.unsettled += 1;
        }
        self.output.ended_attempts.push(AttemptState::Lost);
        self.retry_or_resolve(task, decision, ResolvedBy::Attempt, now);
    }

    /// Removes an attempt that never started, so that it takes no number.
    fn take_back(&mut self, task: TaskId) -> AttemptRecord {
        self.edit(task).attempts.pop().expect("an outstanding attempt")
    }

    fn settle(&mut self, task: TaskId, now: Now) {
        self.edit_attempt(task).unsettled = false;
        self.record.unsettled -= 1;
        self.recompute_and_propagate(task, now);
    }

    /// Replaces the task's outputs, unless the run would then hold too much.
    pub(super) fn take_outputs(&mut self, task: TaskId, outputs: Variables) -> Result<(), String> {
        self.change_outputs(task, |record| record.outputs = outputs);
        if self.output_bytes > limits::RUN_OUTPUT_BYTES && !self.edit(task).outputs.is_empty() {
            self.change_outputs(task, |record| record.outputs.clear());
            return Err(format!(
                "the run's outputs are over the limit of {} MiB; use artifacts",
                limits::RUN_OUTPUT_BYTES >> 20
            ));
        }
        Ok(())
    }

    /// Leaves the task's outputs and artifacts to the attempt that made them.
    pub(super) fn clear_results(&mut self, task: TaskId) {
        self.change_outputs(task, |record| {
            record.shelve_results();
            record.outputs = Variables::new();
            record.masked_outputs = BTreeSet::new();
            record.output_types = None;
            record.artifacts = None;
            record.question = None;
        });
    }

    /// Every change to a task's outputs goes through here, so that the run knows how much it holds.
    pub(super) fn change_outputs(&mut self, task: TaskId, change: impl FnOnce(&mut TaskRecord)) {
        let record = self.edit(task);
        let before = record.output_bytes();
        change(record);
        let after = record.output_bytes();
        self.output_bytes = self.output_bytes + after - before;
    }

    fn edit_attempt(&mut self, task: TaskId) -> &mut AttemptRecord {
        self.edit(task).attempts.last_mut().expect("an outstanding attempt")
    }
}

/// What a probe has found. A probe that has found nothing fails its task, and must not pass for its success.
fn take_pin(report: &mut Report) -> Option<String> {
    let pin = report.outputs.remove(own_outputs::PIN);
    if report.outcome != Outcome::Finished(Exit::Code(0)) || report.fault.is_some() {
        return None;
    }
    if report.masked_outputs.remove(own_outputs::PIN) {
        report.fault =
            Some("its packages or its image hold the text of a secret; give credentials in UV_INDEX".into());
        return None;
    }
    if pin.is_none() {
        report.fault = Some("its worker has not resolved its packages or its image".into());
    }
    pin
}

fn text_bytes(assignment: &Assignment) -> usize {
    let command = match &assignment.run {
        Work::Script(script) => script.len(),
        Work::Argv(words) => words.iter().map(|word| word.len()).sum(),
        Work::Kind { fields: json, .. } | Work::Function { args: json, .. } => json.0.len(),
        Work::Resolve => 0,
    };
    command + assignment.env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
}
