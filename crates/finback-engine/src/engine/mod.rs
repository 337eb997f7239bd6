//! The engine holds its parts, and each file here has the rules that involve several of them.

mod approvers;
mod cache;
mod commands;
mod definitions;
mod dispatch;
mod events;
mod followers;
mod projects;
mod reads;
mod reopening;
mod reports;
mod steering;
mod timers;
mod turns;

pub use reads::{Census, HeldTask, Oldest};

use crate::alerts::Alerts;
use crate::calls::Calls;
use crate::day::DayQuestion;
use crate::failures::Failures;
use crate::fleet::Fleet;
use crate::lookups::Lookups;
use crate::outbox::Outbox;
use crate::requests::{Creations, Reopenings};
use crate::runs::Runs;
use crate::secrets::SecretsByProject;
use crate::store::StoreFault;
use crate::store::{Found, Question, StoreReply, StoreRequest, Topic};
use crate::triggers::{Deadlines, EventQueues, FileWatches, Periods};
use crate::workflows::{Schedules, WorkflowRegistry};
use crate::{Batch, Capacity, Immediate, Now, Recovered, Run, SessionId};
use crate::{Maintenance, Projects, Served};
use finback_core::time::Tick;
use finback_core::{AttemptId, Digest};
use finback_wire::{Refusal, Timing};

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub timing: Timing,
    /// The lease of tasks that set none.
    pub lease: Duration,
    pub capacity: Capacity,
}

/// The master's state.
///
/// After [`new`](Self::new), [`adopt`](Self::adopt) each open run. Then, in a loop:
///
/// 1. Feed it what has arrived: workers' messages through [`receive`](Self::receive), users' commands through
///    [`execute`](Self::execute), and the store's replies through [`store_replied`](Self::store_replied). Then call
///    [`tick`](Self::tick).
/// 2. Carry out [`take_immediate`](Self::take_immediate).
/// 3. Unless a commit is under way, [`take_batch`](Self::take_batch), commit its changes, and then carry out the rest.
/// 4. Sleep until something arrives, the commit ends, or it is [`next_wake`](Self::next_wake).
pub struct Engine {
    config: Config,
    projects: Projects,
    fleet: Fleet,
    runs: Runs,
    calls: Calls,
    registry: WorkflowRegistry,
    schedules: Schedules,
    events: EventQueues,
    periods: Periods,
    file_watches: FileWatches,
    deadlines: Deadlines,
    maintenance: Option<Maintenance>,
    alerts: Alerts,
    failures: Failures,
    secrets: SecretsByProject,
    lookups: Lookups,
    creations: Creations,
    reopenings: Reopenings,
    outbox: Outbox,
    last_ticket: u64,
    /// The last batch left work undone, and no commit follows it whose end would wake the driver.
    wants_turn: bool,
    /// The time by which the driver was last told to call `tick`.
    promised_wake: Option<Tick>,
}

impl Engine {
    /// `seed` must be random, so that no ticket or id of an earlier master is used again.
    pub fn new(config: Config, seed: u64, recovered: Recovered, now: Now) -> Self {
        let Recovered {
            workers,
            workflows,
            projects,
            pools,
            secrets,
            secret_versions,
            alerts,
            failures,
            waiting_events,
            periods,
            maintenance,
        } = recovered;
        let projects = Projects::new(projects);
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut engine = Self {
            config,
            fleet: Fleet::new(config, workers, projects.clone(), now),
            runs: Runs::new(config.capacity, seeds.u64(..)),
            calls: Calls::default(),
            registry: WorkflowRegistry::default(),
            schedules: Schedules::new(maintenance.as_ref().map(|it| it.since), now),
            alerts: Alerts::new(alerts, seeds.u64(..)),
            failures: Failures::new(failures),
            secrets: SecretsByProject::new(secrets, &secret_versions),
            lookups: Lookups::default(),
            creations: Creations::default(),
            reopenings: Reopenings::default(),
            outbox: Outbox::default(),
            last_ticket: seeds.u64(..),
            events: EventQueues::new(waiting_events, seeds.u64(..)),
            periods: Periods::new(periods),
            file_watches: FileWatches::default(),
            deadlines: Deadlines::default(),
            maintenance,
            wants_turn: false,
            promised_wake: None,
            projects: projects.clone(),
        };
        engine.registry.set_projects(projects.clone());
        for project in projects.all() {
            engine.runs.placement.set_cap(&project.name, project.max_tasks);
            engine.schedules.switch(
                &project.name,
                !project.triggers_off,
                &mut engine.runs,
                &mut engine.alerts,
                now,
            );
        }
        for (name, size) in pools {
            engine.runs.placement.set_pool(&name, Some(size));
        }
        for (record, definition) in workflows {
            let definition =
                definition.with_variables(projects.variables(&record.name.project)).unwrap_or(definition);
            engine.schedules.insert(record, definition.clone());
            engine.register_workflow(definition);
        }
        engine.runs.admission.set_maintenance(engine.maintenance.is_some());
        engine
    }

    /// Takes on a stored run that is not in memory, after the run that called it.
    pub fn adopt(&mut self, run: Run) {
        for (task, attempt) in run.outstanding() {
            let id = AttemptId { run: run.record.id, ticket: attempt.ticket };
            self.hold(attempt.worker, id, task, &run.plan);
        }
        self.calls.adopt(&run);
        self.runs.adopt(run);
    }

    /// Lets in a connection that showed `key`, if the master knows that key or it has shown a valid join token.
    /// `joins_for` has the projects that the token names.
    pub fn connect(
        &mut self,
        session: SessionId,
        key: Digest,
        joins_for: Option<Served>,
        address: String,
    ) -> Result<(), Refusal> {
        self.fleet.connect(session, key, joins_for, address)
    }

    pub fn disconnect(&mut self, session: SessionId, now: Now) {
        self.fleet.disconnect(session, now);
    }

    pub fn store_replied(&mut self, reply: StoreReply, now: Now) {
        match reply {
            StoreReply::Inserted(id, outcome) => self.inserted(id, outcome, now),
            StoreReply::Expired(outcome) => self.expired(outcome),
            StoreReply::Answer(answer) => match answer.0 {
                Found::Day(answer) => self.runs.settle_day(answer),
                Found::Key(key, reply) => self.key_checked(key, Ok(reply), now),
                Found::Run(loaded) => self.loaded(loaded, now),
                Found::Waiting(question, events) => {
                    self.start_waiting(&question.timetable.workflow, events, now);
                }
                Found::Files(arrived, seen) => self.take_files(*arrived, seen, now),
                Found::Period(question, verdict) => self.period_judged(&question, Some(verdict), now),
                Found::Deadline(question, late) => self.deadline_checked(&question, Some(late), now),
                Found::Cached(question, entries) => self.looked_up(question, Some(&entries), now),
                Found::Fault(topic, fault) => self.read_failed(topic, fault, now),
            },
        }
    }

    /// A person gets the fault as their reply, and all else is asked again.
    fn read_failed(&mut self, topic: Topic, fault: StoreFault, now: Now) {
        match topic {
            Topic::Day(question) => self.runs.watches.retry(question.day),
            Topic::Key(key) => self.key_checked(key, Err(fault), now),
            Topic::Run(_) => self.loaded(Err(fault.into()), now),
            Topic::Waiting(question) => self.events.answered(&question.timetable.workflow.name),
            Topic::Files(arrived) => {
                self.file_watches.answered(&arrived);
                self.file_watches.ask_again(*arrived);
            }
            Topic::Cached(question) => self.looked_up(question, None, now),
            Topic::Period(question) => self.period_judged(&question, None, now),
            Topic::Deadline(question) => self.deadline_checked(&question, None, now),
        }
    }

    /// The question follows the next commit, so the store has all that was decided before it.
    fn ask(&mut self, topic: Topic) {
        self.outbox.batch.store_requests.push(StoreRequest::Read(Question(topic)));
    }

    pub fn take_immediate(&mut self) -> Vec<Immediate> {
        std::mem::take(&mut self.outbox.immediate)
    }

    /// Places what can be placed, and hands over all that was decided since the last batch.
    pub fn take_batch(&mut self, now: Now) -> Batch {
        self.apply_effects(now);
        self.work_off_backlog(now);
        self.ask_for_cached(now);
        let has_dispatched_all = self.dispatch(now);
        self.apply_effects(now);

        self.file_watches.send_orders(&self.fleet, &mut self.outbox);
        self.ask_for_files();
        self.ask_for_waiting_events();
        self.ask_for_periods();
        for (day, wanted) in self.runs.watches.take_outdated() {
            let source = self.source(&day.workflow);
            self.ask(Topic::Day(Box::new(DayQuestion { day, source, wanted })));
        }

        let mut batch = std::mem::take(&mut self.outbox.batch);
        self.schedules.take_edits(&mut batch.changes.edits);
        self.periods.take_edits(&mut batch.changes.edits);
        self.alerts.take_edits(&mut batch.changes.edits);
        self.failures.take_edits(&mut batch.changes.edits);
        batch.changes.runs = self.runs.take_changes();
        batch.changes.workers = self.fleet.take_changes();
        self.runs.budget.begin_batch();
        let has_periods = self.maintenance.is_none() && self.periods.has_outdated();
        let has_work = self.runs.has_steps()
            || self.lookups.can_ask()
            || self.runs.admission.is_stirred()
            || has_periods
            || !has_dispatched_all;
        self.wants_turn = batch.changes.is_empty() && has_work;
        batch
    }
}
