//! Bringing a finished run back from the store, for a retry, a mark or a call that goes on.

use super::Engine;
use super::steering::Retry;
use crate::requests::Job;
use crate::store::{Caller, ClosedRun, Expiry, Loaded, StoreFault, Upgrade};
use crate::{Cancellation, CommandError, Now, Reason, Reply, RequestId, RunAction};
use finback_api::Retried;
use finback_core::{RunId, RunState};
use std::sync::Arc;

/// What was loaded is outdated only if a run has ended just then, so it hardly happens twice in a row.
const MAX_LOADS: u32 = 20;

impl Engine {
    /// Carries out the action at once if all that it needs is in memory, and else asks the store.
    pub(super) fn steer(&mut self, request: RequestId, run: RunId, action: RunAction, now: Now) {
        if let Some(inserting) = self.creations.inserting(run) {
            return inserting.parked.push((request, action));
        }
        let is_at_hand = self.runs.get(run).is_some_and(|run| match &action {
            RunAction::Cancel { .. } | RunAction::Release => true,
            RunAction::Retry(query) if query.latest => false,
            // The callers of a run that has ended may have left memory.
            RunAction::Retry(_) | RunAction::Override(_) => !run.record.state.is_final(),
        });
        if is_at_hand {
            let reply = self.steer_open(run, &action, false, now);
            self.outbox.reply(request, reply);
        } else if self.reopenings.is_full() {
            self.outbox.reply(request, Err(CommandError::Busy));
        } else {
            self.reopenings.push(Job::Steer { request, run, action, tries: 0 }, &mut self.outbox);
        }
    }

    pub(super) fn expired(&mut self, outcome: Result<Expiry, StoreFault>) {
        for &run in outcome.iter().flat_map(|expiry| &expiry.runs) {
            self.failures.close(run);
            self.lookups.run_expired();
        }
        if let Some(Job::Expire { request, .. }) = self.reopenings.finish(&mut self.outbox) {
            let reply = outcome.map(|expiry| Reply::Expired { has_more: expiry.has_more });
            self.outbox.reply(request, reply.map_err(Into::into));
        }
    }

    pub(super) fn loaded(&mut self, loaded: Result<Loaded, CommandError>, now: Now) {
        match self.reopenings.finish(&mut self.outbox) {
            Some(Job::Steer { request, run, action, .. }) if self.creations.inserting(run).is_some() => {
                self.steer(request, run, action, now);
            }
            Some(Job::Steer { request, run, action, tries }) => match loaded {
                Err(error) => self.outbox.reply(request, Err(error)),
                Ok(loaded) if self.is_current(run, &loaded) => {
                    let reply = self.steer_loaded(run, &action, loaded, now);
                    self.outbox.reply(request, reply);
                }
                Ok(_) if tries < MAX_LOADS => {
                    self.reopenings
                        .push(Job::Steer { request, run, action, tries: tries + 1 }, &mut self.outbox);
                }
                Ok(_) => self.outbox.reply(request, Err(CommandError::Busy)),
            },
            Some(Job::Resume { run, latest, from }) => self.resume_loaded(run, latest, from, loaded, now),
            Some(Job::Expire { .. }) | None => unreachable!("the store answers the job that is under way"),
        }
    }

    /// Whether each run is still in memory or not, as it was when the store was read.
    fn is_current(&self, id: RunId, loaded: &Loaded) -> bool {
        let is_in_memory = |id| self.runs.get(id).is_some();
        let are_current = |callers: &[Caller]| {
            callers.iter().all(|caller| match caller {
                Caller::Open(id) => is_in_memory(*id),
                Caller::Closed(run) => !is_in_memory(run.record.id),
            })
        };
        match loaded {
            Loaded::Record(record) => is_in_memory(id) || !record.is_open(),
            Loaded::Open { callers, .. } => is_in_memory(id) && are_current(callers),
            Loaded::Closed(closed) => !is_in_memory(id) && are_current(&closed.callers),
        }
    }

    fn steer_loaded(
        &mut self,
        id: RunId,
        action: &RunAction,
        loaded: Loaded,
        now: Now,
    ) -> Result<Reply, CommandError> {
        match loaded {
            Loaded::Record(_) if self.runs.get(id).is_some() => self.steer_open(id, action, false, now),
            // Neither a cancel nor a release does anything to a finished run.
            Loaded::Record(record) => Ok(Reply::Run(Box::new(record.summary())).with_effect(false)),
            Loaded::Open { has_later_version, callers } => {
                self.adopt_callers(callers);
                self.steer_open(id, action, has_later_version, now)
            }
            Loaded::Closed(closed) => self.steer_closed(*closed, action, now),
        }
    }

    fn steer_open(
        &mut self,
        id: RunId,
        action: &RunAction,
        has_later_version: bool,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let before = self.runs[id].record.state;
        let had_effect = match action {
            RunAction::Cancel { force, by } => {
                let cancellation = Cancellation::Person { user: by.clone(), run: id };
                self.cancel(id, *force, Some(Arc::new(cancellation)), now)
            }
            RunAction::Release => {
                let was_held = self.runs[id].record.held;
                self.release(id, now);
                was_held
            }
            RunAction::Override(order) => self.override_task(id, order, now)?,
            RunAction::Retry(query) if has_later_version || query.from.is_some() => {
                return Err(CommandError::NotClosed(id));
            }
            RunAction::Retry(query) => {
                let retry = Retry::new(query, Vec::new());
                if query.force {
                    self.dismiss_lost(id, now);
                }
                self.check_retry(&self.runs[id], &retry)?;
                let retried = self.retry(id, &retry, now)?;
                let had_effect = has_done_anything(&retried, before);
                return Ok(Reply::Retried(Box::new(retried)).with_effect(had_effect));
            }
        };
        Ok(Reply::Run(Box::new(self.runs[id].record.summary())).with_effect(had_effect))
    }

    fn steer_closed(
        &mut self,
        closed: ClosedRun,
        action: &RunAction,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let ClosedRun { run, callers, reruns, upgrade } = closed;
        let id = run.record.id;
        let before = run.record.state;
        self.adopt_callers(callers);
        let RunAction::Retry(query) = action else {
            self.adopt(run);
            return self.steer_open(id, action, false, now);
        };
        // Adopting the run stores its new spec, so whatever could refuse the retry is asked first.
        let retry = Retry::new(query, reruns);
        self.runs.check_room()?;
        self.check_retry(&run, &retry)?;
        self.adopt(run);
        let mut retried = self.retry(id, &retry, now)?;
        let Upgrade { has_other_spec, has_other_files, kept_defaults } = upgrade;
        retried.has_other_files = has_other_files && retried.run.counts.succeeded > 0;
        retried.kept_defaults = kept_defaults;
        let had_effect = has_other_spec || has_done_anything(&retried, before);
        Ok(Reply::Retried(Box::new(retried)).with_effect(had_effect))
    }

    /// A caller that does not follow after all leaves memory again with the next batch.
    fn adopt_callers(&mut self, callers: Vec<Caller>) {
        for caller in callers.into_iter().rev() {
            if let Caller::Closed(run) = caller {
                self.adopt(*run);
            }
        }
    }

    fn resume_loaded(
        &mut self,
        id: RunId,
        latest: bool,
        from: Option<String>,
        loaded: Result<Loaded, CommandError>,
        now: Now,
    ) {
        let is_in_memory = self.runs.get(id).is_some();
        let must_load_again = matches!(loaded, Ok(Loaded::Open { .. }) | Err(CommandError::Store(_)));
        if must_load_again && !is_in_memory {
            return self.reopenings.push(Job::Resume { run: id, latest, from }, &mut self.outbox);
        }
        if let Some(caller) = self.calls.take_loading(id, &self.runs) {
            match loaded {
                // A person has retried the run meanwhile, and the call starts over to find that out.
                _ if is_in_memory && from.is_some() => {
                    self.runs.change(caller.run, |run| run.forget_call(caller.task, now));
                }
                _ if is_in_memory => self.resume_call(caller, id, Vec::new(), now),
                Ok(Loaded::Closed(closed)) => {
                    self.adopt(closed.run);
                    self.resume_call(caller, id, closed.reruns, now);
                }
                // Retention has deleted the run, so the task must start another.
                Ok(_) | Err(CommandError::NoRun(_)) if from.is_none() => {
                    self.runs.change(caller.run, |run| run.forget_call(caller.task, now));
                }
                failed => {
                    let error = failed.err().unwrap_or(CommandError::NoRun(id));
                    let reason = Reason::CallFailed(format!("run {id} cannot go on: {error}"));
                    self.runs.change(caller.run, |run| run.fail(caller.task, reason, now));
                }
            }
        }
        self.runs.unreserve(id);
    }
}

fn has_done_anything(retried: &Retried, state_before: RunState) -> bool {
    retried.run.state != state_before || retried.reruns.count > 0 || !retried.callers.is_empty()
}
