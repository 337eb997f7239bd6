//! Working out the states of a run's tasks from their records and the graph, and the run's state from theirs.

use super::node::{Ending, Phase};
use super::{Derived, Effect, Run};
use crate::RunRecord;
use crate::runs::backlog::Step;
use crate::runs::memory::Growth;
use crate::{Now, TaskId, Verdict};
use finback_core::{Counts, RunState, TaskState};
use finback_workflow::{TaskIndex, When};

/// Working out a task's state is taken to cost as much as going through this many bytes.
const RECOMPUTE_EFFORT: usize = 32;

impl Run {
    /// Works out every task's state afresh.
    pub(super) fn recompute_all(&mut self, now: Now) {
        let plan = self.plan.clone();
        self.derived = Derived::default();
        self.output.queued.clear();
        self.timers.clear();
        self.output.steps.clear();
        if self.record.owes_result {
            self.output.steps.push(Step::TellCaller);
        }
        self.record.counts = Counts { waiting: self.nodes.len() as u32, ..Counts::default() };
        self.fatal_failures = 0;
        for (node, task) in self.nodes.iter_mut().zip(&plan.spec.workflow.tasks) {
            node.clear(task.needs.len() as u32);
        }
        for items in self.items.values_mut() {
            items.are_counted = false;
        }
        for &task in plan.graph.order() {
            self.recompute_state(task.into(), now);
            self.pass_on(task, |_| {});
        }
        self.record.unsettled = self.outstanding().filter(|(_, attempt)| attempt.unsettled).count() as u32;
        self.delay_overdue_limits(now);
        self.arm_deadline(now);
        self.update_state(now);
    }

    /// The one place where a task changes state.
    pub(super) fn recompute_state(&mut self, id: TaskId, now: Now) {
        self.effort.update(|effort| effort + RECOMPUTE_EFFORT);
        let phase = self.enter_next_phase(id, now);
        let before = std::mem::replace(&mut self.node_mut(id).phase, phase);
        if !before.is_group() {
            *self.record.counts.of(before.state()) -= 1;
        }
        if !phase.is_group() {
            *self.record.counts.of(phase.state()) += 1;
        }
        match (before.state() == TaskState::Failed, phase.state() == TaskState::Failed) {
            _ if self.plan.settings(id.task).allow_failure => {}
            (false, true) => self.fatal_failures += 1,
            (true, false) => self.fatal_failures -= 1,
            _ => {}
        }
        if id.item.is_some() {
            self.item_moved(id, before.state(), phase.state());
        }
    }

    /// Finds the phase that the task belongs in, and asks the engine for whatever that phase needs.
    fn enter_next_phase(&mut self, id: TaskId, now: Now) -> Phase {
        let node = self.node(id);
        let record = node.record.as_deref();
        let flow = self.plan.task(id.task).flow();
        // A caller goes on for the sake of a called run that was retried, but what was cancelled in it stays so.
        let follows_a_cancel =
            node.worst == Ending::Cancelled && flow.when != When::Always && !self.record.cancel_requested;
        match record.and_then(Phase::of) {
            Some(Phase::Running) if record.is_some_and(|it| it.called.is_some()) => self.watch_call(id, now),
            Some(phase) => phase,
            None if node.plain_success => Phase::Ended(Verdict::Succeeded),
            None if id.item.is_none() && self.has_items(id.task) => self.recompute_items(id.task, now),
            None if self.nodes[id.task.get()].is_skipped(flow.when) => Phase::Ended(Verdict::Skipped),
            None if self.stops(id) || follows_a_cancel => Phase::Ended(Verdict::Cancelled),
            None if node.unmet > 0 || self.record.held || self.record.queued.is_some() => Phase::Blocked,
            None if self.must_open(id) && id.item.is_none() && flow.fan.is_some() => {
                self.await_engine(Step::expand(id, Growth::Items))
            }
            None if self.must_open(id) => self.await_engine(Step::Open(id)),
            None => self.pause_or_begin(id, now),
        }
    }

    pub(super) fn await_engine(&mut self, step: Step) -> Phase {
        self.output.steps.push(step);
        Phase::Due
    }

    /// Works out the state of a task to which something has happened, and then of the tasks that this frees or dooms.
    pub(super) fn recompute_and_propagate(&mut self, id: TaskId, now: Now) {
        self.recompute_state(id, now);
        if id.item.is_some() {
            self.recompute_state(id.task.into(), now);
        }
        let mut affected = Vec::new();
        self.pass_on(id.task, |dependant| affected.push(dependant));
        while let Some(task) = affected.pop() {
            // Several of its needs may have listed it.
            let node = &self.nodes[task.get()];
            if !node.passed_on && !matches!(node.phase, Phase::Queued | Phase::Due) {
                self.recompute_state(task.into(), now);
                self.pass_on(task, |dependant| affected.push(dependant));
            }
        }
        self.update_state(now);
    }

    /// Tells a task's dependants that it is over, once it and all above it are. Clean-up must not start beside
    /// a task that still runs, just because the tasks between them are skipped already.
    fn pass_on(&mut self, task: TaskIndex, mut affected: impl FnMut(TaskIndex)) {
        let node = &self.nodes[task.get()];
        if node.passed_on || node.unmet > 0 || !node.state().is_final() {
            return;
        }
        let record = node.record.as_deref();
        let ending = match node.state() {
            TaskState::Failed if !self.plan.settings(task).allow_failure => Ending::Bad,
            TaskState::Cancelled => Ending::Cancelled,
            TaskState::Skipped if record.is_some_and(|record| record.verdict().is_some()) => Ending::Bypassed,
            TaskState::Skipped => node.worst.max(Ending::Bypassed),
            // The failure that it handled has been mended since, so the rest of its branch must not run.
            TaskState::Succeeded if self.has_lost_its_failure(task) => node.worst.max(Ending::Bypassed),
            _ => Ending::Good,
        };
        let has_worked =
            record.is_some_and(|it| !it.attempts.is_empty() || it.called.is_some() || it.items.is_some());
        let after_work = node.after_work || node.plain_success || has_worked;
        self.nodes[task.get()].passed_on = true;
        for &dependant in self.plan.graph.dependants(task) {
            let node = &mut self.nodes[dependant.get()];
            let is_doomed_now = ending == Ending::Bad && node.worst != Ending::Bad;
            node.unmet -= 1;
            node.worst = node.worst.max(ending);
            node.after_work = node.after_work || after_work;
            if node.unmet == 0 || is_doomed_now {
                affected(dependant);
            }
        }
    }

    fn update_state(&mut self, now: Now) {
        let RunRecord { counts, cancel_requested, held, queued, created_at, state: before, .. } = self.record;
        self.record.state = match counts.finished() == counts.total() {
            false if cancel_requested => RunState::Cancelling,
            false if held => RunState::Held,
            false if queued.is_some() => RunState::Queued,
            false => RunState::Running,
            true if counts.cancelled > 0 => RunState::Cancelled,
            true if self.fatal_failures > 0 => RunState::Failed,
            true => RunState::Succeeded,
        };
        if self.record.state != before {
            self.record.breaks.extend(self.record.finished_at.take().map(|end| (end, now.wall.max(end))));
        }
        let finished_at = self.record.finished_at.unwrap_or(now.wall.max(created_at));
        self.record.finished_at = self.record.state.is_final().then_some(finished_at);
        if self.record.state.is_final() && self.record.state != before {
            self.output.effects.push(Effect::Ended);
        }
    }
}
