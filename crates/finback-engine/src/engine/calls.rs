//! Tasks that run another workflow.

use super::{Engine, Lookup, Retry, RunError, spec_bytes};
use crate::run::CallOutcome;
use crate::{Due, Now, Run, RunSpec, TaskId, Verdict};
use finback_core::{RunId, RunState, TaskState, Trigger};
use finback_workflow::expression::Escape;
use finback_workflow::{Action, Call};
use jiff::tz::TimeZone;

const MAX_CALL_DEPTH: usize = 16;

impl Engine {
    /// Answers [`Lookup::Run`] for a run that is in memory, or has just been adopted.
    pub fn resume_called(&mut self, id: RunId, now: Now) -> Result<(), RunError> {
        self.run(id)?;
        if let Some((parent, task)) = self.take_resuming_caller(id) {
            self.resume_call(parent, task, id, now);
        }
        Ok(())
    }

    /// Answers [`Lookup::Run`] for a run that retention has deleted, or that cannot go on for the reason given.
    pub fn give_up_called(&mut self, id: RunId, fault: Option<String>, now: Now) {
        if !self.runs.contains_key(&id) {
            self.memory.leave(id);
            self.backlog.unblock();
        }
        if let Some((parent, task)) = self.take_resuming_caller(id) {
            self.change_run(parent, |run| match fault {
                Some(fault) => run.decide(task, Verdict::Failed, fault, now),
                None => run.forget_call(task, now),
            });
        }
    }

    /// Starts or resumes the task's run. Returns the memory that this needs, if that is more than `room`.
    pub(super) fn start_call(&mut self, id: RunId, task: TaskId, room: usize, now: Now) -> Option<usize> {
        let run = &self.runs[&id].run;
        let (Action::Call(call), true) = (&run.plan.task(task.task).action, run.is_due(task)) else {
            // It may have timed out meanwhile, and must not use up its task's turn.
            if run.item_counts(task.task.into()).is_some_and(|counts| counts.running == 0) {
                self.backlog.promote(self.memory.place_of(id), task.task);
            }
            return None;
        };
        let earlier =
            run.task_record(task).and_then(|record| record.called.as_ref()).map(|called| called.run);
        if let Some(child) = earlier.filter(|child| self.runs.contains_key(child)) {
            self.resume_call(id, task, child, now);
            return None;
        }
        let least_bytes = self.library.run_bytes(&call.workflow);
        if least_bytes > room {
            return Some(least_bytes);
        }
        if let Some(child) = earlier {
            if self.resuming.insert(child, (id, task)).is_none() {
                self.lookups.push(Lookup::Run { id: child, latest: run.record.wants_latest });
                // It counts from now on, or every failed item's run would be loaded at once.
                self.memory.enter(child, Some(id), least_bytes);
            }
            return None;
        }

        let spec = self.called_spec(run, task, call);
        self.effort += run.effort.take() as u64;
        let trigger =
            if run.record.trigger == Trigger::Backfill { Trigger::Backfill } else { Trigger::Workflow };
        match spec {
            Ok(spec) if least_bytes + spec_bytes(&spec) > room => {
                return Some(least_bytes + spec_bytes(&spec));
            }
            Ok(spec) => {
                let child = self.launch(spec, trigger, now, |record| record.parent = Some(id));
                self.begin_call(id, task, child, now);
            }
            Err(fault) => self.change_run(id, |run| run.decide(task, Verdict::Failed, fault, now)),
        }
        None
    }

    pub(super) fn stop_call(&mut self, id: RunId, task: TaskId, now: Now) {
        let run = &self.runs[&id].run;
        if run.has(task)
            && let Some(child) = run.call_to_stop(task)
        {
            // One that has ended meanwhile has nothing to stop.
            let _ = self.cancel(child, run.record.skip_cleanup, now);
        }
    }

    /// For a run that has ended. Its `outputs` may take long to evaluate, and any number of runs can end at once.
    pub(super) fn report_to_caller(&mut self, id: RunId, now: Now) {
        if self.callers.contains_key(&id) && self.has_spent_budget(self.effort_at_batch) {
            self.change_run(id, Run::owe_result);
        } else {
            self.tell_caller(id, now);
        }
    }

    /// Gives the caller, if there is one, the outcome of a run that has ended.
    pub(super) fn tell_caller(&mut self, id: RunId, now: Now) {
        if self.runs[&id].run.record.owes_result {
            self.change_run(id, |run| run.record.owes_result = false);
        }
        let run = &self.runs[&id].run;
        if !run.record.state.is_final() {
            return;
        }
        let Some((parent, task)) = self.callers.remove(&id) else { return };
        let awaits = |run: &&Run| {
            run.has(task) && run.task_record(task).and_then(|record| record.live_call()) == Some(id)
        };
        let Some(caller) = self.run(parent).ok().filter(awaits) else { return };
        let outcome = outcome_of(run, caller.plan.passes_artifacts_on(task.task));
        self.effort += run.effort.take() as u64;
        self.change_run(parent, |run| run.call_ended(task, id, outcome, now));
    }

    /// Refuses to reopen a run that has ended, if one of the runs above it could not follow.
    pub(super) fn check_callers_can_follow(&self, mut id: RunId) -> Result<(), RunError> {
        while let Some((parent, task)) = self.former_caller(id) {
            self.run(parent)?.check_can_follow(task)?;
            id = parent;
        }
        Ok(())
    }

    /// Has the runs above one that had ended follow it again, so that none keeps its earlier result. Returns those.
    pub(super) fn follow_again(&mut self, id: RunId, now: Now) -> Vec<RunId> {
        let mut followers = Vec::new();
        let mut child = id;
        while let Some((parent, task)) = self.former_caller(child) {
            if has_result_of(&self.runs[&parent].run, task, &self.runs[&child].run) {
                break;
            }
            self.callers.insert(child, (parent, task));
            self.replan(parent, |run| run.follow_again(task, child, now));
            followers.push(parent);
            child = parent;
        }
        if !followers.is_empty() {
            self.tell_caller(id, now);
        }
        followers
    }

    fn former_caller(&self, id: RunId) -> Option<(RunId, TaskId)> {
        let parent = self.run(id).ok()?.record.parent.filter(|_| !self.callers.contains_key(&id))?;
        Some((parent, self.run(parent).ok()?.caller_of(id)?))
    }

    /// The task that has asked for this run to be loaded, if it still wants it.
    fn take_resuming_caller(&mut self, id: RunId) -> Option<(RunId, TaskId)> {
        let (parent, task) = self.resuming.remove(&id)?;
        let run = self.run(parent).ok().filter(|run| run.is_due(task))?;
        let called = run.task_record(task)?.called.as_ref()?;
        (called.run == id).then_some((parent, task))
    }

    /// What succeeded in the called run is not run again.
    fn resume_call(&mut self, id: RunId, task: TaskId, child: RunId, now: Now) {
        let caller = &self.runs[&id].run.record;
        let called = &self.runs[&child].run;
        if called.record.state.is_final() || called.has_grave_failures() {
            let force = caller
                .forced_at
                .zip(called.record.finished_at)
                .is_some_and(|(forced, ended)| ended <= forced);
            let retry = Retry { force, latest: caller.wants_latest, also: Vec::new() };
            if let Err(error) = self.retry_alone(child, &retry, now) {
                let reason = format!("in run {child}: {error}");
                return self.change_run(id, |run| run.decide(task, Verdict::Failed, reason, now));
            }
        }
        self.begin_call(id, task, child, now);
    }

    fn begin_call(&mut self, id: RunId, task: TaskId, child: RunId, now: Now) {
        self.callers.insert(child, (id, task));
        self.change_run(id, |run| run.call_began(task, child, now));
        self.tell_caller(child, now);
    }

    fn called_spec(&self, run: &Run, task: TaskId, call: &Call) -> Result<RunSpec, String> {
        let outer = &run.plan.spec;
        let scope = run.scope(task);
        let callers: Vec<_> = outer.callers.iter().chain([&outer.workflow.name]).cloned().collect();
        if callers.contains(&call.workflow) {
            return Err(format!("`{}` would call itself, through {}", call.workflow, callers.join(", ")));
        } else if callers.len() > MAX_CALL_DEPTH {
            return Err(format!("workflows call each other more than the limit of {MAX_CALL_DEPTH} deep"));
        }
        let definition = self.definition(&call.workflow).map_err(|error| error.to_string())?;
        let due = match &call.at {
            Some(at) => {
                let zone = outer.due.time().map_or(TimeZone::UTC, |time| time.time_zone().clone());
                Due::parse(&scope.render("at", at, Escape::None)?, &zone)?
            }
            None => outer.due.clone(),
        };
        let spec = definition
            .spec(&scope.render_all(&call.params)?, due)
            .map_err(|fault| format!("in `{}`: {fault}", call.workflow))?;
        let dir = outer.dir.clone().filter(|_| spec.files.is_none());
        Ok(RunSpec { dir, callers, inputs: run.artifacts_for_call(task)?, quiet: outer.quiet, ..spec })
    }
}

/// Whether the run has ended, with the result that the task has already.
fn has_result_of(caller: &Run, task: TaskId, called: &Run) -> bool {
    let outputs = (called.record.state == RunState::Succeeded).then(|| called.outputs().ok()).flatten();
    let taken = caller.task_record(task).filter(|_| caller.state_of(task) == TaskState::Succeeded);
    called.record.state.is_final() && outputs.as_ref() == taken.map(|record| &record.outputs)
}

fn outcome_of(run: &Run, with_artifacts: bool) -> CallOutcome {
    let id = run.record.id;
    if run.record.state == RunState::Succeeded {
        let artifacts = if with_artifacts { run.artifacts_for_caller() } else { Ok(Vec::new()) };
        return match (run.outputs(), artifacts) {
            (Ok(outputs), Ok(artifacts)) => CallOutcome::Success { outputs, artifacts },
            (Err(fault), _) | (_, Err(fault)) => {
                let reason = format!("run {id} succeeded, but {fault}");
                CallOutcome::Failure { reason, culprit: None, was_stopped: false }
            }
        };
    }
    let (reason, culprit) = match (run.record.state, crate::view::failures(run).next()) {
        (RunState::Failed, Some((reason, log))) => (format!("run {id} failed: {reason}"), log),
        _ => (format!("run {id} was cancelled"), None),
    };
    CallOutcome::Failure { reason, culprit, was_stopped: run.was_stopped_by_person() }
}
