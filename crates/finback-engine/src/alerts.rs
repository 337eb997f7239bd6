//! Which events become alerts. They are stored with the event, and delivering them is the driver's job.

use crate::{Alert, Edit, LogRef, Now, Run, SkippedFirings, TaskId, WorkerRecord, view};
use finback_core::{AlertId, RunId, RunState, Trigger};
use finback_workflow::alerts::{ClusterAlerts, Destination, Event, Route};
use finback_workflow::schedule::Calendar;
use finback_workflow::{Workflow, format_duration};
use std::collections::BTreeSet;
use std::sync::Arc;

const FAILURES_TOLD: usize = 5;
/// Submitted workflows can have any number of names.
const MAX_FAILING: usize = 10_000;

pub struct Alerts {
    cluster: ClusterAlerts,
    /// The workflows whose latest run has failed, so that their next success is a recovery.
    failing: BTreeSet<String>,
    edits: Vec<Edit>,
    ids: fastrand::Rng,
}

#[derive(Default)]
struct Message {
    summary: String,
    details: Vec<String>,
    workflow: Option<String>,
    run: Option<RunId>,
    worker: Option<Arc<str>>,
    log: Option<LogRef>,
}

impl Message {
    fn about(run: &Run, summary: String, mut details: Vec<String>) -> Self {
        let id = run.record.id;
        details.push(format!("run {id}, for {}; see `finback status {id}`", run.record.scheduled_at));
        Self {
            summary,
            details,
            workflow: Some(run.record.workflow.clone()),
            run: Some(id),
            ..Self::default()
        }
    }
}

impl Alerts {
    pub fn new(cluster: ClusterAlerts, failing: BTreeSet<String>, seed: u64) -> Self {
        Self { cluster, failing, edits: Vec::new(), ids: fastrand::Rng::with_seed(seed) }
    }

    pub fn cluster(&self) -> &ClusterAlerts {
        &self.cluster
    }

    pub fn set_cluster(&mut self, alerts: ClusterAlerts) {
        self.edits.push(Edit::ClusterAlerts(alerts.clone()));
        self.cluster = alerts;
    }

    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        edits.append(&mut self.edits);
    }

    /// Sends a message over these routes and the cluster's, and returns how many messages that makes.
    pub fn test(&mut self, own: &[Route], now: Now) -> usize {
        let message = Message { summary: "This is a test of Finback's alerts".into(), ..Message::default() };
        self.raise(&[Event::Test], &self.with_cluster_routes(own), message, now)
    }

    /// `is_trial` says that the run is of a submitted file with the name of a stored workflow, and so says nothing
    /// about that workflow.
    pub fn run_ended(&mut self, run: &Run, is_trial: bool, now: Now) {
        let record = &run.record;
        let routes = self.routes_for_end(run);
        if routes.is_empty() || record.state == RunState::Cancelled {
            return;
        }
        let name =
            if is_trial { format!("{} (submitted)", record.workflow) } else { record.workflow.clone() };
        if record.state == RunState::Failed {
            let (details, logs): (Vec<_>, Vec<_>) = view::failures(run).take(FAILURES_TOLD).unzip();
            let log = logs.into_iter().flatten().next();
            let message = Message { log, ..Message::about(run, format!("{name} failed"), details) };
            if self.failing.len() < MAX_FAILING && self.failing.insert(name.clone()) {
                self.edits.push(Edit::Failing(name, true));
            }
            self.raise(&[Event::Failure], &routes, message, now);
            return;
        }

        let mut events = Vec::new();
        let mut summary = format!("{name} succeeded");
        if self.failing.remove(&name) {
            self.edits.push(Edit::Failing(name, false));
            events.push(Event::Recovery);
            summary += " again";
        }
        if record.printed.is_some() {
            events.push(Event::Output);
        }
        events.push(Event::Success);
        let message = Message { log: record.printed.clone(), ..Message::about(run, summary, Vec::new()) };
        self.raise(&events, &routes, message, now);
    }

    pub fn run_overdue(&mut self, run: &Run, now: Now) {
        let deadline = format_duration(run.plan.spec.workflow.deadline.unwrap_or_default());
        let summary = format!("{} is not done after its deadline of {deadline}", run.record.workflow);
        let unfinished = run.tasks().filter(|&task| !run.state_of(task).is_final()).take(FAILURES_TOLD);
        let details =
            unfinished.map(|task| format!("`{}` is {}", run.name_of(task), run.state_of(task))).collect();
        self.raise(&[Event::Deadline], &self.all_routes(run), Message::about(run, summary, details), now);
    }

    pub fn approval_asked(&mut self, run: &Run, task: TaskId, question: &str, now: Now) {
        let id = run.record.id;
        let details = vec![
            format!("`{}`: {question}", run.name_of(task)),
            format!("answer with `finback approve {id} TASK` or `finback reject {id} TASK`"),
        ];
        let message = Message::about(run, format!("{} waits for approval", run.record.workflow), details);
        self.raise(&[Event::Approval], &self.all_routes(run), message, now);
    }

    pub fn firings_skipped(
        &mut self,
        workflow: &Workflow,
        calendar: &Calendar,
        skipped: &SkippedFirings,
        now: Now,
    ) {
        let first = calendar.show(skipped.first);
        let last = calendar.show(skipped.last);
        let which = if first == last {
            format!("its firing of {first}")
        } else {
            format!("its firings from {first} to {last}")
        };
        let message = Message {
            summary: format!("{} skipped {which}", workflow.name),
            details: vec![skipped.reason.to_string()],
            workflow: Some(workflow.name.clone()),
            ..Message::default()
        };
        self.raise(&[Event::Skipped], &self.with_cluster_routes(&workflow.alerts), message, now);
    }

    /// The cluster's routes hear of every lost worker, and a workflow's of one that held an attempt of its `run`.
    pub fn worker_lost(&mut self, worker: &WorkerRecord, run: Option<&Run>, now: Now) {
        let name = worker.profile.name.clone();
        let summary = format!("worker {name} is lost");
        let details = vec![format!("it was last heard at {:.0}", worker.last_heartbeat)];
        let (routes, message) = match run {
            None => (self.cluster.routes.clone(), Message { summary, details, ..Message::default() }),
            Some(run) => {
                let hears_anyway = |to| {
                    self.cluster.routes.iter().any(|it| it.to == to && it.on.contains(&Event::WorkerLost))
                };
                let mut routes = self.all_routes(run);
                routes.retain(|route| !hears_anyway(route.to.clone()));
                (routes, Message::about(run, summary, details))
            }
        };
        self.raise(&[Event::WorkerLost], &routes, Message { worker: Some(name), ..message }, now);
    }

    /// A called run's end is told to the cluster's routes by its caller, and a backfill tells all routes of its runs.
    fn routes_for_end(&self, run: &Run) -> Vec<Route> {
        match (run.record.parent, run.record.trigger) {
            (Some(_), Trigger::Backfill) => Vec::new(),
            (Some(_), _) if !run.plan.spec.quiet => run.plan.spec.workflow.alerts.clone(),
            _ => self.all_routes(run),
        }
    }

    /// The routes for events that no caller would tell of.
    fn all_routes(&self, run: &Run) -> Vec<Route> {
        if run.plan.spec.quiet {
            Vec::new()
        } else {
            self.with_cluster_routes(&run.plan.spec.workflow.alerts)
        }
    }

    fn with_cluster_routes(&self, own: &[Route]) -> Vec<Route> {
        [own, &self.cluster.routes].concat()
    }

    /// Each destination gets one message, for the first of the events that it wants.
    fn raise(&mut self, events: &[Event], routes: &[Route], message: Message, now: Now) -> usize {
        let mut told: Vec<&Destination> = Vec::new();
        for (&event, route) in events.iter().flat_map(|event| routes.iter().map(move |route| (event, route)))
        {
            if (event == Event::Test || route.on.contains(&event)) && !told.contains(&&route.to) {
                told.push(&route.to);
                self.edits.push(Edit::Alert(Box::new(Alert {
                    id: AlertId::from_bits(self.ids.u64(..)),
                    at: now.wall,
                    event,
                    to: route.to.clone(),
                    summary: message.summary.clone(),
                    details: message.details.clone(),
                    workflow: message.workflow.clone(),
                    run: message.run,
                    worker: message.worker.clone(),
                    log: message.log.clone().filter(|_| matches!(event, Event::Failure | Event::Output)),
                })));
            }
        }
        told.len()
    }
}
