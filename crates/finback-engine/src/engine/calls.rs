//! Tasks that run another workflow, or wait for one.

use super::{Engine, Lookup, RunError};
use crate::{Due, Now, Run, RunSpec, TaskId, Verdict};
use finback_protocol::RunId;
use finback_protocol::api::{RunState, Trigger};
use finback_workflow::expression::Escape;
use finback_workflow::{Action, Call};
use jiff::civil::Date;
use jiff::tz::TimeZone;

const DEEPEST_CALL: usize = 16;

impl Engine {
    /// Answers [`Lookup::Run`] for a run that is in memory, or has just been adopted.
    pub fn resume_called(&mut self, id: RunId, now: Now) -> Result<(), RunError> {
        self.run(id)?;
        if let Some((parent, task)) = self.callers.remove(&id) {
            self.follow_call(parent, task, now);
        }
        Ok(())
    }

    /// Answers [`Lookup::Run`] for a run that retention has deleted, or that cannot go on for the reason given.
    pub fn give_up_called(&mut self, id: RunId, fault: Option<String>, now: Now) {
        let caller = self
            .callers
            .remove(&id)
            .filter(|&(parent, task)| self.run(parent).is_ok_and(|run| run.is_due(task)));
        if let Some((parent, task)) = caller {
            self.change_run(parent, |run| match fault {
                Some(fault) => run.decide(task, Verdict::Failed, fault, now),
                None => run.forget_call(task, now),
            });
        }
    }

    /// Answers [`Lookup::Day`], if there is such a run.
    pub fn day_succeeded(&mut self, workflow: &str, date: Date, by: RunId, now: Now) {
        for (run, task) in self.day_waiters.remove(&(workflow.to_owned(), date)).unwrap_or_default() {
            // A rerun may have given the task another day since.
            let still_waits = |it: &Run| {
                it.is_due(task) && awaited_day(it, task).is_ok_and(|day| day == (workflow.to_owned(), date))
            };
            if self.run(run).is_ok_and(still_waits) {
                self.change_run(run, |run| run.call_ended(task, by, Ok(Default::default()), now));
            }
        }
    }

    pub(super) fn await_day(&mut self, id: RunId, task: TaskId, now: Now) {
        match Some(&self.runs[&id].run).filter(|run| run.is_due(task)).map(|run| awaited_day(run, task)) {
            Some(Ok((workflow, date))) => {
                let waiters = self.day_waiters.entry((workflow.clone(), date)).or_default();
                self.lookups.extend(waiters.insert((id, task)).then_some(Lookup::Day { workflow, date }));
                self.open_run(id).has_waited = true;
            }
            Some(Err(fault)) => self.change_run(id, |run| run.decide(task, Verdict::Failed, fault, now)),
            None => {}
        }
    }

    /// Does whatever the task's call needs now.
    pub(super) fn follow_call(&mut self, id: RunId, task: TaskId, now: Now) {
        let Some(run) = self.run(id).ok().filter(|run| run.has(task)) else { return };
        let Action::Call(call) = &run.plan.task(task.task).action else { return };
        let record = run.task_record(task);
        let called =
            record.and_then(|record| record.called.as_deref()).map(|called| (called.run, called.is_live));
        match called {
            Some((child, true)) => {
                let (must_stop, skip_cleanup) = (
                    run.stops(task) || record.is_some_and(|it| it.reason.is_some()),
                    run.record.skip_cleanup,
                );
                self.callers.insert(child, (id, task));
                if must_stop {
                    let _ = self.cancel(child, skip_cleanup, now);
                }
            }
            _ if !run.is_due(task) => {}
            Some((child, false)) => self.resume_call(id, task, child, now),
            None => match self.called_spec(run, task, call) {
                Ok(spec) => {
                    let is_backfill = run.record.trigger == Trigger::Backfill;
                    let trigger = if is_backfill { Trigger::Backfill } else { Trigger::Workflow };
                    let child = self.launch(spec, trigger, now, |record| record.parent = Some(id));
                    self.begin_call(id, task, child, now);
                }
                Err(fault) => self.change_run(id, |run| run.decide(task, Verdict::Failed, fault, now)),
            },
        }
    }

    /// Gives the caller, if there is one, the outcome of a run that has ended.
    pub(super) fn tell_caller(&mut self, id: RunId, now: Now) {
        let Some(&(parent, task)) = self.callers.get(&id) else { return };
        let awaits = |run: &Run| {
            run.has(task) && run.task_record(task).and_then(|record| record.live_call()) == Some(id)
        };
        if !self.run(parent).is_ok_and(awaits) {
            return;
        }
        self.callers.remove(&id);
        let run = &self.runs[&id].run;
        let outcome = match (run.record.state, crate::view::failures(run).next()) {
            (RunState::Succeeded, _) => {
                let is_wanted = self.runs[&parent].run.plan.passes_artifacts_on(task.task);
                let artifacts = if is_wanted { run.artifacts_for_caller() } else { Ok(Vec::new()) };
                let results = run.outputs().and_then(|outputs| Ok((outputs, artifacts?)));
                results.map_err(|fault| (format!("run {id} succeeded, but {fault}"), None))
            }
            (RunState::Failed, Some((reason, log))) => Err((format!("run {id} failed: {reason}"), log)),
            _ => Err((format!("run {id} was cancelled"), None)),
        };
        self.change_run(parent, |run| run.call_ended(task, id, outcome, now));
    }

    /// What succeeded in the called run is not run again.
    fn resume_call(&mut self, id: RunId, task: TaskId, child: RunId, now: Now) {
        let latest = self.runs[&id].run.record.wants_latest;
        let Ok(needs_retry) =
            self.run(child).map(|run| run.record.state.is_final() || run.has_grave_failures())
        else {
            let is_news = self.callers.insert(child, (id, task)).is_none();
            return self.lookups.extend(is_news.then_some(Lookup::Run { id: child, latest }));
        };
        let forced_at = self.runs[&id].run.record.forced_at;
        let force = forced_at
            .zip(self.runs[&child].run.record.finished_at)
            .is_some_and(|(forced, ended)| ended <= forced);
        match needs_retry.then(|| self.retry(child, force, latest, &[], now)) {
            Some(Err(error)) => self.change_run(id, |run| {
                run.decide(task, Verdict::Failed, format!("in run {child}: {error}"), now)
            }),
            _ => self.begin_call(id, task, child, now),
        }
    }

    fn begin_call(&mut self, id: RunId, task: TaskId, child: RunId, now: Now) {
        self.callers.insert(child, (id, task));
        self.change_run(id, |run| run.call_began(task, child, now));
        if self.runs[&child].run.record.state.is_final() {
            self.tell_caller(child, now);
        }
    }

    fn called_spec(&self, run: &Run, task: TaskId, call: &Call) -> Result<RunSpec, String> {
        let (outer, scope) = (&run.plan.spec, run.scope(task));
        let callers: Vec<_> = outer.callers.iter().chain([&outer.workflow.name]).cloned().collect();
        if callers.contains(&call.workflow) {
            return Err(format!("`{}` would call itself, through {}", call.workflow, callers.join(", ")));
        } else if callers.len() > DEEPEST_CALL {
            return Err(format!("workflows call each other more than the limit of {DEEPEST_CALL} deep"));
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

pub(crate) fn awaited_day(run: &Run, task: TaskId) -> Result<(String, Date), String> {
    let Action::WaitForRun(wait) = &run.plan.task(task.task).action else {
        return Err("it waits for no run".into());
    };
    let date =
        wait.1.as_ref().map(|date| date.evaluate(&run.scope(task)).and_then(|value| Ok(value.date()?)));
    Ok((
        wait.0.clone(),
        date.transpose().map_err(|fault| format!("in `date`: {fault}"))?.unwrap_or(run.plan.spec.due.date),
    ))
}
