//! Carrying out users' commands.

use super::Engine;
use crate::requests::{Inserting, Job};
use crate::runs::Origin;
use crate::store::{RunKey, StoreFault};
use crate::{
    Command, CommandError, Definition, Due, Edit, Immediate, NewRun, Now, Reply, RequestId, RunRecord,
    VersionRecord, view,
};
use finback_api::Start;
use finback_core::{RunId, Trigger, WorkerAction};
use finback_workflow::{Workflow, limits};
use jiff::tz::TimeZone;
use std::sync::Arc;

impl Engine {
    /// The one way in which users change anything. Exactly one reply follows, in a batch or among the immediates.
    pub fn execute(&mut self, request: RequestId, command: Command, now: Now) {
        let Some(key) = key_of(&command) else { return self.carry_out(request, command, now) };
        if (1..=limits::NAME_CHARS).contains(&key.key.chars().count()) {
            self.creations.check_key(key, request, command, &mut self.outbox);
        } else {
            let fault = format!("a key has 1 to {} characters", limits::NAME_CHARS);
            self.outbox.reply(request, Err(CommandError::Invalid(fault)));
        }
    }

    fn carry_out(&mut self, request: RequestId, command: Command, now: Now) {
        let reply = match command {
            Command::Submit(run) => return self.submit(request, *run, now),
            Command::Steer { run, action } => return self.steer(request, run, action, now),
            Command::Expire(retention) => {
                return self.reopenings.push(Job::Expire { request, retention }, &mut self.outbox);
            }
            Command::Sync => Ok(Reply::Done),
            Command::Start { workflow, request, zone } => self.start(&workflow, request, &zone, now),
            Command::Define(versions) => {
                for (version, workflow) in versions {
                    self.define(version, workflow, now);
                }
                Ok(Reply::Done)
            }
            Command::DeleteWorkflow(name) => self.delete_workflow(name),
            Command::SetPaused { workflow, paused } => self.set_paused(&workflow, paused, now),
            Command::Dismiss(run) => {
                self.failures.dismiss(run).then_some(Reply::Done).ok_or(CommandError::NotFailing(run))
            }
            Command::SetPool { name, size, may_replace } => self.set_pool(name, size, may_replace),
            Command::DeletePool(name) if !self.runs.placement.has_pool(&name) => {
                Err(CommandError::NoPool(name))
            }
            Command::DeletePool(name) => {
                self.runs.placement.set_pool(&name, None);
                self.store(Edit::Pool(name, None))
            }
            Command::SetSecret { name, may_replace: false, .. } if self.secrets.contains_key(&name) => {
                Err(CommandError::SecretExists(name))
            }
            Command::SetSecret { name, value, sealed, .. } => {
                self.secrets.insert(name.clone(), value);
                if sealed.is_some() { self.store(Edit::Secret(name, sealed)) } else { Ok(Reply::Done) }
            }
            Command::DeleteSecret(name) => {
                self.secrets.remove(&name);
                self.store(Edit::Secret(name, None))
            }
            Command::SetAlerts(alerts) => {
                let had_effect = *self.alerts.cluster() != alerts;
                self.alerts.set_cluster(alerts);
                Ok(Reply::Done.with_effect(had_effect))
            }
            Command::TestAlerts { workflow, route } => self.test_alerts(workflow.as_deref(), route, now),
            Command::Worker { worker, action } => self.command_worker(&worker, action, now),
        };
        self.outbox.reply(request, reply);
    }

    /// A command with a key gets the run that has it already, or else is carried out.
    pub(super) fn key_checked(
        &mut self,
        key: RunKey,
        found: Result<Option<Box<RunRecord>>, StoreFault>,
        now: Now,
    ) {
        let Some((request, command)) = self.creations.first_with(&key) else { return };
        match found {
            Err(fault) => self.outbox.reply(request, Err(fault.into())),
            Ok(Some(record)) => {
                self.outbox.reply(request, Ok(Reply::Run(Box::new(record.summary())).with_effect(false)));
            }
            // A submission keeps its key until it is stored or refused.
            Ok(None) if matches!(command, Command::Submit(_)) => {
                return self.carry_out(request, command, now);
            }
            Ok(None) => self.carry_out(request, command, now),
        }
        self.creations.release_key(key, &mut self.outbox);
    }

    fn submit(&mut self, request: RequestId, new: NewRun, now: Now) {
        let NewRun { id, plan, needs_of, trigger, key, by } = new;
        if let Err(error) = self.check_needs(&needs_of).and_then(|()| self.runs.check_room()) {
            return self.end_submission(request, &plan.spec.workflow.name, key, Err(error));
        }
        let run = self.runs.create(plan, Origin { trigger, id, parent: None, key, by }, now);
        self.creations.insert(request, run, &mut self.outbox);
    }

    pub(super) fn inserted(&mut self, id: RunId, outcome: Result<(), StoreFault>, now: Now) {
        let Some(Inserting { request, run, parked }) = self.creations.take_inserted(id) else { return };
        let reply = outcome.map(|()| Reply::Run(Box::new(run.record.summary()))).map_err(CommandError::from);
        let is_stored = reply.is_ok();
        self.end_submission(request, &run.record.workflow, run.record.key.clone(), reply);
        if is_stored {
            self.adopt(run);
        }
        for (request, action) in parked {
            self.steer(request, id, action, now);
        }
    }

    fn end_submission(
        &mut self,
        request: RequestId,
        workflow: &str,
        key: Option<String>,
        reply: Result<Reply, CommandError>,
    ) {
        self.outbox.immediate.push(Immediate::Reply(request, reply));
        if let Some(key) = key {
            self.creations.release_key(RunKey { workflow: workflow.to_owned(), key }, &mut self.outbox);
        }
    }

    fn start(
        &mut self,
        name: &str,
        request: Start,
        zone: &TimeZone,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let Start { params, at, key, by } = request;
        self.runs.check_room()?;
        let definition = self.registry.find(name)?;
        let own_zone = self.schedules.calendar(name).map(|calendar| &calendar.zone);
        let zone = own_zone.unwrap_or(zone);
        let mut due = match at {
            Some(at) => Due::parse(&at, zone).map_err(CommandError::Invalid)?,
            None => Due::new(now.whole_second(), zone),
        };
        // The run's day is the one in its schedule's zone, whatever offset the time was given with.
        if let (Some(zone), Some(time)) = (own_zone, due.time()) {
            due = Due::new(time.timestamp(), zone);
        }
        let spec = definition.spec(&params, due).map_err(CommandError::Invalid)?;
        self.check_needs(&spec.workflow)?;
        let id = self.runs.launch(spec, Origin { key, by, ..Trigger::Start.into() }, now);
        Ok(Reply::Run(Box::new(self.runs[id].record.summary())))
    }

    /// Refuses a run that would stop halfway for want of something.
    fn check_needs(&self, workflow: &Workflow) -> Result<(), CommandError> {
        // Copying the inventory takes long, so that is done only to word the error.
        let has_all = workflow.secrets.iter().all(|name| self.secrets.contains_key(name))
            && workflow.pools().into_iter().all(|name| self.runs.placement.has_pool(name))
            && workflow.called().into_iter().all(|name| self.registry.get(name).is_some());
        if has_all { Ok(()) } else { Err(CommandError::UnmetNeeds(self.inventory().unmet_needs(workflow))) }
    }

    fn define(&mut self, version: VersionRecord, workflow: Arc<Workflow>, now: Now) {
        let definition =
            Definition { version: version.number, workflow: workflow.clone(), files: version.files };
        self.schedules.define(definition.clone(), &mut self.runs, &mut self.alerts, now);
        self.registry.insert(definition);
        self.runs.await_days_anew(&workflow.name);
        self.outbox.batch.changes.edits.push(Edit::Version(version, workflow));
    }

    fn delete_workflow(&mut self, name: String) -> Result<Reply, CommandError> {
        self.registry.find(&name)?;
        self.registry.remove(&name);
        self.schedules.remove(&name);
        self.failures.workflow_deleted(&name);
        self.runs.await_days_anew(&name);
        self.store(Edit::Workflow(name, None))
    }

    fn set_paused(&mut self, name: &str, paused: bool, now: Now) -> Result<Reply, CommandError> {
        self.registry.find(name)?;
        let had_effect = self.schedules.is_paused(name) != paused;
        self.schedules.set_paused(name, paused, &mut self.runs, &mut self.alerts, now);
        Ok(Reply::Done.with_effect(had_effect))
    }

    fn set_pool(&mut self, name: String, size: u32, may_replace: bool) -> Result<Reply, CommandError> {
        let before = self.runs.placement.pool_size(&name);
        if before.is_some() && !may_replace {
            return Err(CommandError::PoolExists(name));
        }
        self.runs.placement.set_pool(&name, Some(size));
        Ok(self.store(Edit::Pool(name, Some(size)))?.with_effect(before != Some(size)))
    }

    fn test_alerts(
        &mut self,
        workflow: Option<&str>,
        route: Option<usize>,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let own = match workflow {
            Some(name) => &self.registry.find(name)?.workflow.alerts[..],
            None => &[],
        };
        match self.alerts.test(own, route, now) {
            0 if route.is_some() => Err(CommandError::NoRoute),
            0 => Err(CommandError::NoAlerts),
            count => Ok(Reply::AlertsRaised(count)),
        }
    }

    fn command_worker(
        &mut self,
        name_or_id: &str,
        action: WorkerAction,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let (id, had_effect) = self.fleet.command(name_or_id, action, &mut self.outbox, now)?;
        if action == WorkerAction::Forget {
            self.dismiss_all(id, now);
        }
        Ok(Reply::Worker(Box::new(view::worker_status(&self.fleet[id]))).with_effect(had_effect))
    }

    fn store(&mut self, edit: Edit) -> Result<Reply, CommandError> {
        self.outbox.batch.changes.edits.push(edit);
        Ok(Reply::Done)
    }
}

fn key_of(command: &Command) -> Option<RunKey> {
    let (workflow, key) = match command {
        Command::Submit(run) => (&run.plan.spec.workflow.name, run.key.as_ref()?),
        Command::Start { workflow, request, .. } => (workflow, request.key.as_ref()?),
        _ => return None,
    };
    Some(RunKey { workflow: workflow.clone(), key: key.clone() })
}
