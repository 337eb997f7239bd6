//! Taking on runs, what users do to them, and what they need of the engine.

use super::{Engine, OpenRun, Timer, move_timer};
use crate::run::{Chore, Loss};
use crate::{Now, Presence, Run, RunRecord, TaskId};
use finback_protocol::api::{Ruling, RunState};
use finback_protocol::wire::ToWorker;
use finback_protocol::{AttemptId, RunId, WorkerId};
use finback_workflow::Labels;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// The bytes that expressions go through for one batch. Heartbeats are answered before the rest is done.
const MOST_EFFORT: usize = 4 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RunError {
    /// It is finished or unknown; only the store can tell.
    #[error("the run is not in memory")]
    NotOpen,
    #[error("the run is still {0}, and has nothing to retry yet")]
    Unfinished(RunState),
    #[error(
        "task `{task}` may still be running on {worker}, which has not reported; wait for that worker, or if \
         you know that the task has stopped, retry with --force"
    )]
    MayBeRunning { task: Arc<str>, worker: Arc<str> },
    #[error("{0}")]
    NoTask(String),
    #[error("{0}")]
    Refused(String),
}

impl Engine {
    /// Takes on a stored run that is not in memory.
    pub fn adopt(&mut self, run: Run) {
        let id = run.record.id;
        for (task, attempt) in run.outstanding() {
            self.hold(
                attempt.worker,
                AttemptId { run: id, ticket: attempt.ticket },
                task,
                run.plan.settings(task.task),
            );
        }
        let open = OpenRun {
            run,
            classes: HashMap::new(),
            timer: None,
            changed: false,
            was_open: false,
            has_waited: false,
        };
        assert!(self.runs.insert(id, open).is_none(), "run {id} was adopted twice");
        self.change_run(id, |_| {});
    }

    /// Tasks with `when: always` still run, unless `skip_cleanup`.
    pub fn cancel(&mut self, id: RunId, skip_cleanup: bool, now: Now) -> Result<RunRecord, RunError> {
        let record = &self.run(id)?.record;
        if !record.cancel_requested || (skip_cleanup && !record.skip_cleanup) {
            self.replan(id, |run| run.cancel(skip_cleanup, now));
            for (worker, attempt, task) in self.outstanding(id) {
                if self.run(id)?.stops(task) {
                    self.send_after_commit(worker, ToWorker::Kill(attempt));
                }
            }
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Lets a run that was restored from a backup go on, with the runs that it has called.
    pub fn release(&mut self, id: RunId, now: Now) -> Result<RunRecord, RunError> {
        if self.run(id)?.record.held {
            self.replan(id, |run| run.release(now));
            let run = self.run(id)?;
            for child in run.tasks().filter_map(|task| run.task_record(task)?.live_call()).collect::<Vec<_>>()
            {
                self.release(child, now)?;
            }
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Reruns what has not succeeded, even while other branches run, and `also`, which must have been
    /// [recalled](Run::recall) and is only for a run that had closed. A run that is not in memory must be adopted
    /// first, in the same turn. With `latest`, the runs that it called go on with their latest versions.
    pub fn retry(
        &mut self,
        id: RunId,
        force: bool,
        latest: bool,
        also: &[TaskId],
        now: Now,
    ) -> Result<RunRecord, RunError> {
        let run = self.run(id)?;
        let unsettled = run.outstanding().find(|(_, attempt)| attempt.unsettled);
        if let Some((task, attempt)) = unsettled.filter(|_| !force) {
            return Err(RunError::MayBeRunning {
                task: run.name_of(task),
                worker: attempt.worker_name.clone(),
            });
        }
        for (worker, attempt, task) in self.outstanding(id) {
            if self.run(id)?.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
                self.lose(worker, attempt, task, Loss::Dismissed, now);
            }
        }
        // Only now, since clean-up may be waiting for the pool that such an attempt held.
        let run = self.run(id)?;
        run.check_no_cleanup(run.tasks())?;
        let unpins = self.has_useless_pin(run);
        let state = run.record.state;
        let is_fresh = latest || !also.is_empty();
        if state == RunState::Cancelling || !(state.is_final() || run.has_grave_failures() || is_fresh) {
            return Err(RunError::Unfinished(state));
        }
        if state != RunState::Succeeded || is_fresh {
            self.replan(id, |run| {
                run.record.wants_latest = latest;
                run.record.forced_at = force.then_some(now.wall);
                run.record.pinned.take_if(|_| unpins);
                run.retry(also, now);
            });
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Approves or rejects a task, or marks it as succeeded. A run that is not in memory must be adopted first.
    pub fn rule(&mut self, id: RunId, ruling: &Ruling, now: Now) -> Result<RunRecord, RunError> {
        let tasks = self.run(id)?.subjects(ruling)?;
        self.replan(id, |run| run.rule(&tasks, ruling, now));
        Ok(self.run(id)?.record.clone())
    }

    pub fn run(&self, id: RunId) -> Result<&Run, RunError> {
        self.runs.get(&id).map(|open| &open.run).ok_or(RunError::NotOpen)
    }

    pub(super) fn lose(&mut self, worker: WorkerId, id: AttemptId, task: TaskId, loss: Loss, now: Now) {
        self.change_run(id.run, |run| run.lose(task, loss, now));
        if !self.runs[&id.run].run.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
            let holder = self.worker(worker);
            let is_reachable = holder.link.is_some() && !holder.is_orphan(id);
            self.unhold(worker, id);
            // A worker that is back in time for `retry --force` must not run the attempt beside its successor.
            if is_reachable {
                self.worker(worker).hold(id, None, None);
                self.send_after_commit(worker, ToWorker::Kill(id));
            }
            self.update_offer(worker);
        }
    }

    /// Every change to a run goes through here, so that it is stored and its tasks, timers and chores are picked up.
    pub(super) fn change_run<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> T {
        let OpenRun { run, classes, timer, changed, was_open, .. } =
            self.runs.get_mut(&id).expect("an open run");
        let outcome = change(run);
        if !std::mem::replace(changed, true) {
            self.changed_runs.push(id);
        }
        move_timer(
            &mut self.timers,
            Timer::Run(id),
            timer,
            run.next_alarm().filter(|_| run.record.is_open()),
        );
        for task in std::mem::take(&mut run.newly_queued) {
            let mut find_class = || self.placement.class(id, run.demand(task));
            let class = match run.has_own_demand(task) {
                true => find_class(),
                false => *classes.entry(run.plan.task(task.task).settings).or_insert_with(find_class),
            };
            self.placement.enqueue(class, id, task, run.plan.rank(task.task));
        }
        self.chores.extend(run.chores.drain(..).map(|chore| (id, Some(chore))));
        self.effort += run.effort.take();
        run.ended_attempts.drain(..).for_each(|state| *self.ended.attempts.entry(state).or_default() += 1);
        match (std::mem::replace(was_open, run.record.is_open()), *was_open) {
            (false, true) => self.library.run_opened(&run.record),
            (true, false) => self.chores.push_back((id, None)),
            _ => {}
        }
        outcome
    }

    /// A list and not calls, since one run's end can start or end any number of others.
    pub(super) fn do_chores(&mut self, now: Now) {
        while let Some((id, chore)) = self.chores.pop_front() {
            let record = &self.runs[&id].run.record;
            match chore {
                None if record.is_open() => {}
                None => self.run_closed(id, now),
                Some(Chore::Open(task)) if self.is_spent() => self.put_off.push_back((id, task)),
                Some(Chore::Open(task)) => {
                    let names =
                        self.runs[&id].run.wants_worker_names(task).map(|labels| self.worker_names(labels));
                    self.change_run(id, |run| run.open(task, names.unwrap_or_default(), now));
                }
                Some(Chore::Call(task)) => self.follow_call(id, task, now),
                Some(Chore::WaitForRun(task)) => self.await_day(id, task, now),
                Some(Chore::AskApproval(task)) => self.alert_approval(id, task, now),
                Some(Chore::Overdue) => self.alert_overdue(id, now),
                Some(Chore::Ended) if !record.state.is_final() => {}
                Some(Chore::Ended) => {
                    if record.state == RunState::Succeeded && record.version.is_some() {
                        self.day_succeeded(
                            &record.workflow.clone(),
                            self.runs[&id].run.plan.spec.due.date,
                            id,
                            now,
                        );
                    }
                    self.change_run(id, |run| run.record.failure = crate::view::first_failure(run));
                    *self.ended.runs.entry(self.runs[&id].run.record.state).or_default() += 1;
                    self.alert_ended(id, now);
                    self.tell_caller(id, now);
                }
            }
        }
    }

    /// Goes on with what earlier batches had no effort left for.
    pub(super) fn resume_put_off(&mut self, now: Now) {
        self.effort = 0;
        while !self.is_spent()
            && let Some((id, task)) = self.put_off.pop_front()
        {
            // The run may have closed, and come back with another version.
            if self.run(id).is_ok_and(|run| task.task.get() < run.plan.spec.workflow.tasks.len()) {
                self.chores.push_back((id, Some(Chore::Open(task))));
                self.do_chores(now);
            }
        }
        // So that a long backlog holds up no other run.
        self.effort = 0;
    }

    /// A batch that is spent has changed something, so another follows its commit.
    pub(super) fn is_spent(&self) -> bool {
        self.effort > MOST_EFFORT
    }

    /// For a change after which the run works out afresh which tasks are queued.
    pub(super) fn replan(&mut self, id: RunId, change: impl FnOnce(&mut Run)) {
        self.placement.withdraw(id);
        self.open_run(id).classes.clear();
        self.change_run(id, change);
    }

    /// Of the workers with these labels, present or not, unless an operator has written them off.
    fn worker_names(&self, labels: &Labels) -> Vec<serde_json::Value> {
        let filter = crate::Filter { labels: labels.clone(), ..Default::default() };
        let records = self.workers.values().map(|worker| &worker.record);
        let wanted = records
            .filter(|it| !it.revoked && it.presence != Presence::Forgotten && filter.has_labels(&it.profile));
        wanted
            .map(|record| &*record.profile.name)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(Into::into)
            .collect()
    }

    /// Whether the worker that the run stays on is written off, or no longer suits it.
    fn has_useless_pin(&self, run: &Run) -> bool {
        run.record.pinned.as_ref().is_some_and(|(id, _)| {
            let worker = self
                .workers
                .get(id)
                .map(|worker| &worker.record)
                .filter(|it| !it.revoked && it.presence != Presence::Forgotten);
            !worker
                .zip(run.plan.common_filter.as_ref())
                .is_some_and(|(worker, filter)| filter.accepts(*id, &worker.profile))
        })
    }

    fn outstanding(&self, id: RunId) -> Vec<(WorkerId, AttemptId, TaskId)> {
        let attempts = self.runs[&id].run.outstanding();
        attempts
            .map(|(task, attempt)| (attempt.worker, AttemptId { run: id, ticket: attempt.ticket }, task))
            .collect()
    }
}
