//! Carrying out users' commands.

use super::Engine;
use crate::requests::{Inserting, Job};
use crate::runs::Origin;
use crate::store::{Key, RunKey, StoreFault};
use crate::{Command, CommandError, Due, Edit, Immediate, NewRun, Now, Reply, RequestId, view};
use crate::{RunCaching, RunSpec};
use finback_api::Start;
use finback_core::{RunId, Trigger, WorkerAction};
use finback_workflow::schedule::time_zone;
use finback_workflow::{Name, Project, Workflow, limits};
use jiff::tz::TimeZone;

impl Engine {
    /// The one way in which users change anything. Exactly one reply follows, in a batch or among the immediates.
    pub fn execute(&mut self, request: RequestId, command: Command, now: Now) {
        if let Some(Err(error)) = command.target().map(|project| self.projects.find(project)) {
            return self.outbox.immediate.push(Immediate::Reply(request, Err(error)));
        }
        let Some(key) = key_of(&command) else { return self.carry_out(request, command, now) };
        let (Key::Run(RunKey { key: text, .. }) | Key::Event(RunKey { key: text, .. })) = &key;
        if (1..=limits::NAME_CHARS).contains(&text.chars().count()) {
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
            Command::Offer(event) => self.offer(*event, now),
            Command::SetMaintenance { is_on, note, by } => self.set_maintenance(is_on, note, by, now),
            Command::Define { versions, pruned } => {
                self.define(versions, pruned, now);
                Ok(Reply::Done)
            }
            Command::Project(name, edit) => self.edit_project(&name, edit, now),
            Command::DeleteWorkflow(name) => self.delete_workflow(name),
            Command::SetPaused { workflow, paused } => self.set_paused(&workflow, paused, now),
            Command::Dismiss(run) => {
                self.failures.dismiss(run).then_some(Reply::Done).ok_or(CommandError::NotFailing(run))
            }
            Command::SetPool { name, size, may_replace } => self.set_pool(name, size, may_replace),
            Command::DeletePool(name) if !self.runs.placement.has_pool(&name) => {
                Err(CommandError::NoPool(name.to_string()))
            }
            Command::DeletePool(name) => {
                self.runs.placement.set_pool(&name, None);
                self.store(Edit::Pool(name, None))
            }
            Command::SetSecret { name, may_replace: false, .. } if self.secrets.contains(&name) => {
                Err(CommandError::SecretExists(name.to_string()))
            }
            Command::SetSecret { name, value, version, sealed, .. } => {
                self.secrets.insert(&name, value, version);
                if sealed.is_some() { self.store(Edit::Secret(name, sealed)) } else { Ok(Reply::Done) }
            }
            Command::DeleteSecret(name) => {
                self.secrets.remove(&name);
                self.store(Edit::Secret(name, None))
            }
            Command::SetAlerts(project, alerts) => {
                let had_effect = *self.alerts.of(&project) != alerts;
                self.alerts.set(project, alerts);
                Ok(Reply::Done.with_effect(had_effect))
            }
            Command::TestAlerts { project, workflow, route } => {
                self.test_alerts(&project, workflow.as_deref(), route, now)
            }
            Command::Worker { worker, action } => self.command_worker(&worker, action, now),
        };
        self.outbox.reply(request, reply);
    }

    /// A command with a key gets the run or the event that has it already, or else is carried out.
    pub(super) fn key_checked(&mut self, key: Key, found: Result<Option<Reply>, StoreFault>, now: Now) {
        let Some((request, command)) = self.creations.first_with(&key) else { return };
        match found {
            Err(fault) => self.outbox.reply(request, Err(fault.into())),
            Ok(Some(reply)) => self.outbox.reply(request, Ok(reply.with_effect(false))),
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
        let has_place = self
            .runs
            .check_limit(&plan.spec, self.creations.rivals(&plan.spec))
            .map_err(CommandError::AtLimit);
        if let Err(error) = self.check_needs(&needs_of).and(self.runs.check_room()).and(has_place) {
            return self.end_submission(request, &plan.spec.workflow.name, key, Err(error));
        }
        let run = self.runs.create(plan, Origin { id, key, by, ..trigger.into() }, now);
        self.creations.insert(request, run, &mut self.outbox);
    }

    pub(super) fn inserted(&mut self, id: RunId, outcome: Result<(), StoreFault>, now: Now) {
        let Some(Inserting { request, run, parked }) = self.creations.take_inserted(id) else { return };
        let reply = outcome.map(|()| Reply::Run(Box::new(run.record.summary()))).map_err(CommandError::from);
        let is_stored = reply.is_ok();
        self.end_submission(request, &run.record.workflow, run.record.key.clone(), reply);
        if is_stored {
            self.adopt(run);
            self.runs.replace_others(id);
        }
        for (request, action) in parked {
            self.steer(request, id, action, now);
        }
    }

    fn end_submission(
        &mut self,
        request: RequestId,
        workflow: &Name,
        key: Option<String>,
        reply: Result<Reply, CommandError>,
    ) {
        self.outbox.immediate.push(Immediate::Reply(request, reply));
        if let Some(key) = key {
            self.creations
                .release_key(Key::Run(RunKey { workflow: workflow.to_owned(), key }), &mut self.outbox);
        }
    }

    fn start(
        &mut self,
        name: &Name,
        request: Start,
        zone: &TimeZone,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let Start { params, at, key, no_downstream, no_cache, by } = request;
        self.runs.check_room()?;
        let definition = self.registry.find(name)?;
        let bound =
            definition.workflow.bind(&params).map_err(|error| CommandError::Invalid(error.to_string()))?;
        let schedules_zone =
            definition.workflow.schedule_with(&bound).and_then(|it| time_zone(it.timezone.as_ref()?).ok());
        let own_zone = schedules_zone.or_else(|| self.registry.timetable(name)?.zone.clone());
        let zone = own_zone.as_ref().unwrap_or(zone);
        let cache = RunCaching { is_off: no_cache, is_for_today: at.is_none(), above: None };
        let mut due = match at {
            Some(at) => Due::parse(&at, zone).map_err(CommandError::Invalid)?,
            None => Due::new(now.whole_second(), zone),
        };
        // The run's day is the one in its workflow's zone, whatever offset the time was given with.
        if let (Some(zone), Some(time)) = (&own_zone, due.time()) {
            due = Due::new(time.timestamp(), zone);
        }
        let spec = RunSpec { cache, ..definition.spec(&params, due).map_err(CommandError::Invalid)? };
        self.check_needs(&spec.workflow)?;
        let origin = Origin { key, by, no_downstream, ..Trigger::Start.into() };
        let id = self.runs.start(spec, origin, now).map_err(CommandError::AtLimit)?;
        self.admit_runs(now);
        Ok(Reply::Run(Box::new(self.runs[id].record.summary())))
    }

    /// Refuses a run that would stop halfway for want of something.
    fn check_needs(&self, workflow: &Workflow) -> Result<(), CommandError> {
        // Copying the inventory takes long, so that is done only to word the error.
        let project = workflow.project();
        let has_all = workflow.secrets.iter().all(|name| self.secrets(project).contains_key(name))
            && workflow.pools().into_iter().all(|name| self.runs.placement.has_pool(&project.name(name)))
            && workflow.called().into_iter().all(|name| self.registry.get_for(project, name).is_some());
        if has_all {
            Ok(())
        } else {
            Err(CommandError::UnmetNeeds(self.inventory(project).unmet_needs(workflow)))
        }
    }

    fn set_pool(&mut self, name: Name, size: u32, may_replace: bool) -> Result<Reply, CommandError> {
        let before = self.runs.placement.pool_size(&name);
        if before.is_some() && !may_replace {
            return Err(CommandError::PoolExists(name.to_string()));
        }
        self.runs.placement.set_pool(&name, Some(size));
        Ok(self.store(Edit::Pool(name, Some(size)))?.with_effect(before != Some(size)))
    }

    fn test_alerts(
        &mut self,
        project: &Project,
        workflow: Option<&str>,
        route: Option<usize>,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let own = match workflow {
            Some(name) => &self.registry.find(&project.name(name))?.workflow.alerts[..],
            None => &[],
        };
        match self.alerts.test(project, own, route, now) {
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

    pub(super) fn store(&mut self, edit: Edit) -> Result<Reply, CommandError> {
        self.outbox.batch.changes.edits.push(edit);
        Ok(Reply::Done)
    }
}

fn key_of(command: &Command) -> Option<Key> {
    let key = |workflow: &Name, key: &str| RunKey { workflow: workflow.to_owned(), key: key.to_owned() };
    Some(match command {
        Command::Submit(run) => Key::Run(key(&run.plan.spec.workflow.name, run.key.as_ref()?)),
        Command::Start { workflow, request, .. } => Key::Run(key(workflow, request.key.as_ref()?)),
        Command::Offer(event) => Key::Event(key(&event.record.workflow, event.record.key()?)),
        _ => return None,
    })
}
