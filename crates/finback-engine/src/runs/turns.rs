//! Runs under `concurrency`: which are turned away, which are replaced, and which go on.

use super::budget::STEP_EFFORT;
use super::{Origin, Runs};
use crate::run::Effect;
use crate::{Now, Queueing, Run, RunSpec};
use finback_core::RunId;
use finback_workflow::AtLimit;

impl Runs {
    /// Launches a run that no other run has asked for. The error is a run that leaves it no place.
    pub fn start(&mut self, spec: RunSpec, origin: Origin, now: Now) -> Result<RunId, RunId> {
        self.check_limit(&spec, [])?;
        let id = self.launch(spec, origin, now);
        self.replace_others(id);
        Ok(id)
    }

    /// Refuses a run that its `concurrency` skips. `unadopted` are further runs that count against it.
    pub fn check_limit(
        &self,
        spec: &RunSpec,
        unadopted: impl IntoIterator<Item = RunId>,
    ) -> Result<(), RunId> {
        let Some(concurrency) = spec.workflow.concurrency.as_ref().filter(|it| it.then == AtLimit::Skip)
        else {
            return Ok(());
        };
        self.admission.rivals(spec).chain(unadopted).nth(concurrency.limit as usize - 1).map_or(Ok(()), Err)
    }

    /// Has a new run take the place of others, if its `concurrency` says so.
    pub fn replace_others(&mut self, id: RunId) {
        if self[id].plan.spec.workflow.concurrency.as_ref().is_some_and(|it| it.then == AtLimit::Replace) {
            self.effects.push_back((id, Effect::Replaces));
        }
    }

    /// The oldest runs, as far as they leave this one no place. A run that another has called is left to that.
    pub fn replaced_by(&self, id: RunId) -> Vec<RunId> {
        let spec = &self[id].plan.spec;
        let limit = spec.workflow.concurrency.as_ref().map_or(usize::MAX, |it| it.limit as usize);
        let earlier =
            self.admission.rivals(spec).take_while(|&other| other != id).map(|other| &self[other].record);
        let earlier: Vec<_> =
            earlier.filter(|other| !other.cancel_requested && !other.state.is_final()).collect();
        let excess = (earlier.len() + 1).saturating_sub(limit);
        earlier
            .into_iter()
            .filter(|other| other.parent.is_none())
            .take(excess)
            .map(|other| other.id)
            .collect()
    }

    /// Makes a change that may give a run work again. One that had ended then queues like a new one.
    pub fn reopen(&mut self, id: RunId, queueing: Queueing, change: impl FnOnce(&mut Run)) {
        let run = &self[id];
        let must_queue = !run.record.is_active() && self.admission.must_queue(&run.plan.spec, queueing);
        self.replan(id, |run| {
            if must_queue {
                run.record.queued = Some(queueing);
            }
            change(run);
        });
    }

    /// Lets the next run go whose turn has come. False if there is none.
    pub fn admit_next(&mut self, now: Now) -> bool {
        let Some(id) = self.admission.next() else { return false };
        self.budget.spend(STEP_EFFORT);
        self.memory.set_queued(id, false);
        self.replan(id, |run| run.admit(now));
        true
    }
}
