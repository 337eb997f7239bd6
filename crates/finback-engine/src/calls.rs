//! The links between tasks and the runs that they have called.

use crate::run::CallOutcome;
use crate::runs::{Origin, Runs, spec_bytes};
use crate::workflows::WorkflowRegistry;
use crate::{CommandError, Due, Now, Queueing, Reason, Run, RunSpec, TaskId};
use crate::{Projects, RunCaching};
use finback_core::{RunId, RunState, TaskState, Trigger};
use finback_workflow::expression::Escape;
use finback_workflow::{Action, Call, Name};
use jiff::tz::TimeZone;
use std::collections::HashMap;

const MAX_CALL_DEPTH: usize = 16;

#[derive(Default)]
pub struct Calls {
    /// The task that waits for each called run.
    live: HashMap<RunId, CallingTask>,
    /// The task that has asked for each run that is being loaded from the store.
    loading: HashMap<RunId, CallingTask>,
}

#[derive(Clone, Copy)]
pub struct CallingTask {
    pub run: RunId,
    pub task: TaskId,
}

/// What is left to do after [`Calls::start`].
pub enum Started {
    Nothing,
    /// The call needs this much memory, which is more than there is room for.
    NeedsRoom(usize),
    /// The task has called this run before, which must now be retried.
    Resume(RunId),
    /// The same, for a run that must first be loaded from the store.
    Load(RunId),
    /// A backfill is to load this finished run, and run it again from this task.
    TakeOver(RunId, String),
}

impl Calls {
    /// Takes up the calls that a stored run has under way.
    pub fn adopt(&mut self, run: &Run) {
        for (task, child) in run.live_calls() {
            self.live.insert(child, CallingTask { run: run.record.id, task });
        }
    }

    /// Starts the run that the task calls, if that fits into `room` bytes.
    pub fn start(
        &mut self,
        caller: CallingTask,
        room: usize,
        runs: &mut Runs,
        registry: &WorkflowRegistry,
        now: Now,
    ) -> Started {
        let CallingTask { run: id, task } = caller;
        let run = &runs[id];
        let (Action::Call(call), true) = (&run.plan.task(task.task).action, run.is_due(task)) else {
            // The item may have timed out meanwhile, and must not use up its task's turn.
            if run.item_counts(task.task.into()).is_some_and(|counts| counts.running == 0) {
                runs.promote(id, task);
            }
            return Started::Nothing;
        };
        let is_foreign = call.workflow.project != *run.project();
        if is_foreign && registry.get_for(run.project(), &call.workflow).is_none() {
            let reason = Reason::CallFailed(CommandError::NotShared(call.workflow.clone()).to_string());
            runs.change(id, |run| run.fail(task, reason, now));
            return Started::Nothing;
        }
        let earlier = run_to_resume(run, task);
        if let Some(child) = earlier.filter(|&child| self.is_taken(child, caller, runs)) {
            let reason = Reason::CallFailed(format!(
                "run {child} is being run again already; retry when it has ended"
            ));
            runs.change(id, |run| run.fail(task, reason, now));
            return Started::Nothing;
        }
        if let Some(child) = earlier.filter(|&child| runs.get(child).is_some()) {
            return Started::Resume(child);
        }
        let has_called = run.task_record(task).is_some_and(|record| record.called.is_some());
        let from_task = call.backfill.as_ref().and_then(|it| it.from_task.clone()).filter(|_| !has_called);
        let min_bytes = registry.run_bytes(&call.workflow);
        if min_bytes > room {
            return Started::NeedsRoom(min_bytes);
        }
        if let Some(child) = earlier {
            if self.loading.insert(child, caller).is_some() {
                return Started::Nothing;
            }
            // The run counts from now on, or every failed item's run would be loaded at once.
            runs.reserve(child, id, min_bytes);
            return from_task.map_or(Started::Load(child), |from| Started::TakeOver(child, from));
        }

        let spec = called_spec(registry, run, task, call);
        let trigger =
            if run.record.trigger == Trigger::Backfill { Trigger::Backfill } else { Trigger::Workflow };
        let origin = Origin {
            parent: Some(id),
            queueing: queueing_of_calls(run),
            no_downstream: run.record.no_downstream && !is_foreign,
            ..trigger.into()
        };
        runs.charge(id);
        match spec {
            Ok(spec) if min_bytes + spec_bytes(&spec) > room => {
                return Started::NeedsRoom(min_bytes + spec_bytes(&spec));
            }
            Ok(spec) => {
                let child = runs.launch(spec, origin, now);
                self.begin(caller, child, runs, now);
            }
            Err(fault) => runs.change(id, |run| run.fail(task, Reason::CallFailed(fault), now)),
        }
        Started::Nothing
    }

    /// Whether a run that the task wants to go on with is at work for a person or for another backfill.
    fn is_taken(&self, child: RunId, caller: CallingTask, runs: &Runs) -> bool {
        let holder = self.live.get(&child).or(self.loading.get(&child));
        let has_called =
            runs[caller.run].task_record(caller.task).is_some_and(|record| record.called.is_some());
        holder.is_some_and(|other| other.run != caller.run) || (!has_called && runs.get(child).is_some())
    }

    /// Has the task wait for this run, which is in memory.
    pub fn begin(&mut self, caller: CallingTask, child: RunId, runs: &mut Runs, now: Now) {
        self.live.insert(child, caller);
        runs.change(caller.run, |run| run.call_began(caller.task, child, now));
        self.tell_caller(child, runs, now);
    }

    /// The task that has asked for this run to be loaded, if it still wants it.
    pub fn take_loading(&mut self, child: RunId, runs: &Runs) -> Option<CallingTask> {
        let caller = self.loading.remove(&child)?;
        let run = runs.get(caller.run).filter(|run| run.is_due(caller.task))?;
        (run_to_resume(run, caller.task) == Some(child)).then_some(caller)
    }

    /// Tells the caller of a run's end, now or in a later batch. A run's `outputs` may take long to evaluate, and any
    /// number of runs can end at once.
    pub fn run_ended(&mut self, id: RunId, runs: &mut Runs, now: Now) {
        if self.live.contains_key(&id) && runs.budget.is_spent_for_batch() {
            runs.change(id, Run::owe_result);
        } else {
            self.tell_caller(id, runs, now);
        }
    }

    /// Gives the caller, if there is one, the outcome of a run that has ended.
    pub fn tell_caller(&mut self, id: RunId, runs: &mut Runs, now: Now) {
        if runs[id].record.owes_result {
            runs.change(id, |run| run.record.owes_result = false);
        }
        if !runs[id].record.state.is_final() {
            return;
        }
        let Some(CallingTask { run: parent, task }) = self.live.remove(&id) else { return };
        let awaits = |run: &&Run| {
            run.has(task) && run.task_record(task).and_then(|record| record.live_call()) == Some(id)
        };
        let Some(caller) = runs.get(parent).filter(awaits) else { return };
        let outcome = if caller.project() == runs[id].project() {
            outcome_of(&runs[id], caller.plan.passes_artifacts_on(task.task))
        } else {
            shared_outcome_of(&runs[id])
        };
        runs.charge(id);
        runs.change(parent, |run| run.call_ended(task, id, outcome, now));
    }

    /// Refuses to reopen a run that has ended, if one of the runs above it could not follow.
    pub fn check_callers_can_follow(
        &self,
        run: &Run,
        runs: &Runs,
        projects: &Projects,
    ) -> Result<(), CommandError> {
        let mut child = run;
        while let Some(caller) = self.former_caller(child, runs, projects) {
            child = &runs[caller.run];
            match child.check_can_follow(caller.task) {
                Err(_) if child.project() != run.project() => {
                    return Err(CommandError::CallerBusy(caller.run));
                }
                verdict => verdict?,
            }
        }
        Ok(())
    }

    /// Has the runs above one that had ended follow it again, so that none keeps its earlier result. Returns those runs.
    pub fn follow_again(&mut self, id: RunId, runs: &mut Runs, projects: &Projects, now: Now) -> Vec<RunId> {
        let mut followers = Vec::new();
        let mut child = id;
        while let Some(caller) = self.former_caller(&runs[child], runs, projects) {
            if has_result_of(&runs[caller.run], caller.task, &runs[child]) {
                break;
            }
            self.live.insert(child, caller);
            runs.reopen(caller.run, Queueing::Call, |run| run.follow_again(caller.task, child, now));
            followers.push(caller.run);
            child = caller.run;
        }
        if !followers.is_empty() {
            self.tell_caller(id, runs, now);
        }
        followers
    }

    /// The task that has called this run, and has taken its result. The end of a share ends that link.
    fn former_caller(&self, child: &Run, runs: &Runs, projects: &Projects) -> Option<CallingTask> {
        let id = child.record.id;
        let parent = child.record.parent.filter(|_| !self.live.contains_key(&id))?;
        let caller = runs.get(parent).filter(|it| projects.may_use(it.project(), &child.record.workflow))?;
        Some(CallingTask { run: parent, task: caller.caller_of(id)? })
    }
}

/// Maintenance holds the days of a backfill, but lets a run that is under way make its calls.
pub fn queueing_of_calls(caller: &Run) -> Queueing {
    if caller.plan.spec.backfill().is_some() { Queueing::NewWork } else { Queueing::Call }
}

/// The run that the task has called before, or the one that a backfill is to go on from.
fn run_to_resume(run: &Run, task: TaskId) -> Option<RunId> {
    let called = run.task_record(task).and_then(|record| record.called.as_ref());
    called.map(|called| called.run).or_else(|| run.backfill_item(task)?.run)
}

fn called_spec(registry: &WorkflowRegistry, run: &Run, task: TaskId, call: &Call) -> Result<RunSpec, String> {
    let outer = &run.plan.spec;
    let scope = run.scope(task);
    let callers: Vec<_> = outer.callers.iter().chain([&outer.workflow.name]).cloned().collect();
    if callers.contains(&call.workflow) {
        let own: Vec<_> =
            callers.iter().filter(|name| name.project == *run.project()).map(Name::to_string).collect();
        return Err(format!("`{}` would call itself, through {}", call.workflow, own.join(", ")));
    } else if callers.len() > MAX_CALL_DEPTH {
        return Err(format!("workflows call each other more than the limit of {MAX_CALL_DEPTH} deep"));
    }
    let definition = registry
        .get(&call.workflow)
        .ok_or_else(|| CommandError::no_workflow(&call.workflow, run.project()).to_string())?;
    let item = run.backfill_item(task);
    let at = call.at.as_ref().map(|at| scope.render("at", at, Escape::None)).transpose()?;
    let due = match at.as_ref().or(item.as_ref().map(|item| &item.at)) {
        Some(at) => Due::parse(at, &outer.due.time().map_or(TimeZone::UTC, |time| time.time_zone().clone()))?,
        None => outer.due.clone(),
    };
    let item = item.unwrap_or_default();
    let spec = definition
        .triggered_spec(item.params, &scope.render_all(&call.params)?, item.lane, due)
        .map_err(|fault| format!("in `{}`: {fault}", call.workflow))?;
    let dir = outer.dir.clone().filter(|_| spec.files.is_none());
    let is_rerun = run.task_record(task).is_some_and(|record| record.cache.is_some());
    let cache = RunCaching {
        is_off: outer.cache.is_off || is_rerun || call.backfill.as_ref().is_some_and(|it| it.no_cache),
        is_for_today: outer.cache.is_for_today && spec.due == outer.due,
        above: (outer.backfill().is_none() && !run.is_first_without_cause(task.task))
            .then(|| run.hash_of_needs(task.task)),
    };
    if call.workflow.project != *run.project() {
        // Another project's run gets only its parameters and its time.
        return Ok(RunSpec { callers, cache, ..spec });
    }
    Ok(RunSpec { dir, callers, cache, inputs: run.artifacts_for_call(task)?, quiet: outer.quiet, ..spec })
}

/// Whether the run has ended, with the result that the task has already.
fn has_result_of(caller: &Run, task: TaskId, called: &Run) -> bool {
    let outputs = (called.record.state == RunState::Succeeded).then(|| called.outputs().ok()).flatten();
    let taken = caller.task_record(task).filter(|_| caller.state_of(task) == TaskState::Succeeded);
    called.record.state.is_final() && outputs.as_ref() == taken.map(|record| &record.outputs)
}

/// What another project learns of a run: its state and its outputs.
fn shared_outcome_of(run: &Run) -> CallOutcome {
    let id = run.record.id;
    let reason = match run.record.state {
        RunState::Succeeded => match run.outputs() {
            Ok(outputs) => return CallOutcome::Success { outputs, artifacts: Vec::new() },
            Err(_) => {
                Reason::CallFailed(format!("run {id} succeeded, but its `outputs` cannot be worked out"))
            }
        },
        RunState::Failed => Reason::CalledRunFailed {
            run: id,
            failure: format!("the project `{}` can see why", run.project()),
        },
        _ => Reason::CalledRunCancelled(id),
    };
    CallOutcome::Failure { reason, culprit: None, was_stopped: run.was_stopped_by_person() }
}

fn outcome_of(run: &Run, with_artifacts: bool) -> CallOutcome {
    let id = run.record.id;
    if run.record.state == RunState::Succeeded {
        let artifacts = if with_artifacts { run.artifacts_for_caller() } else { Ok(Vec::new()) };
        return match (run.outputs(), artifacts) {
            (Ok(outputs), Ok(artifacts)) => CallOutcome::Success { outputs, artifacts },
            (Err(fault), _) | (_, Err(fault)) => {
                let reason = Reason::CallFailed(format!("run {id} succeeded, but {fault}"));
                CallOutcome::Failure { reason, culprit: None, was_stopped: false }
            }
        };
    }
    let (reason, culprit) = match (run.record.state, crate::view::failures(run).next()) {
        (RunState::Failed, Some((failure, log))) => (Reason::CalledRunFailed { run: id, failure }, log),
        _ => (Reason::CalledRunCancelled(id), None),
    };
    CallOutcome::Failure { reason, culprit, was_stopped: run.was_stopped_by_person() }
}
