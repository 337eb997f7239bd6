//! Which events become alerts. They are stored with the event, and delivering them is the driver's job.

use super::Engine;
use crate::{Alert, Edit, LogRef, Now, TaskId, view};
use finback_api::Skipped;
use finback_core::{AlertId, RunId, RunState, Trigger, WorkerId};
use finback_workflow::alerts::{ClusterAlerts, Destination, Event, Route};
use finback_workflow::schedule::Calendar;
use finback_workflow::{Workflow, format_duration};
use std::sync::Arc;

const FAILURES_TOLD: usize = 5;
/// Submitted workflows can have any number of names.
const MAX_FAILING: usize = 10_000;

#[derive(Default)]
struct Message {
    summary: String,
    details: Vec<String>,
    workflow: Option<String>,
    run: Option<RunId>,
    worker: Option<Arc<str>>,
    log: Option<LogRef>,
}

impl Engine {
    pub fn cluster_alerts(&self) -> &ClusterAlerts {
        &self.alerts
    }

    pub fn set_cluster_alerts(&mut self, alerts: ClusterAlerts) {
        self.edits.push(Edit::ClusterAlerts(alerts.clone()));
        self.alerts = alerts;
    }

    /// Sends a message over each of the cluster's routes and of these, and returns how many.
    pub fn test_alerts(&mut self, own: &[Route], now: Now) -> usize {
        let summary = "This is a test of Finback's alerts".into();
        self.raise(
            &[Event::Test],
            &[own, &self.alerts.routes].concat(),
            Message { summary, ..Message::default() },
            now,
        )
    }

    pub(super) fn alert_ended(&mut self, id: RunId, now: Now) {
        let run = &self.runs[&id].run;
        let record = &run.record;
        let routes = self.routes_of(id);
        if routes.is_empty() {
            return;
        }
        // A trial of a changed file says nothing about the stored workflow.
        let name = if record.version.is_none() && self.definition(&record.workflow).is_ok() {
            format!("{} (submitted)", record.workflow)
        } else {
            record.workflow.clone()
        };
        let (events, summary, details, log) = match record.state {
            RunState::Failed => {
                let (details, logs): (Vec<_>, Vec<_>) = view::failures(run).take(FAILURES_TOLD).unzip();
                (vec![Event::Failure], format!("{name} failed"), details, logs.into_iter().flatten().next())
            }
            RunState::Succeeded => {
                let has_recovered = self.failing.contains(&name);
                let events = [
                    (has_recovered, Event::Recovery),
                    (record.printed.is_some(), Event::Output),
                    (true, Event::Success),
                ];
                let summary =
                    format!("{name} {}", if has_recovered { "succeeded again" } else { "succeeded" });
                (
                    events.into_iter().filter(|it| it.0).map(|it| it.1).collect(),
                    summary,
                    Vec::new(),
                    record.printed.clone(),
                )
            }
            _ => return,
        };
        let is_failing = record.state == RunState::Failed;
        if is_failing != self.failing.contains(&name) && (!is_failing || self.failing.len() < MAX_FAILING) {
            let _ = if is_failing { self.failing.insert(name.clone()) } else { self.failing.remove(&name) };
            self.edits.push(Edit::Failing(name, is_failing));
        }
        self.raise(&events, &routes, Message { log, ..self.about(id, summary, details) }, now);
    }

    pub(super) fn alert_overdue(&mut self, id: RunId, now: Now) {
        let run = &self.runs[&id].run;
        let deadline = format_duration(run.plan.spec.workflow.deadline.unwrap_or_default());
        let unfinished = run.tasks().filter(|&task| !run.state_of(task).is_final()).take(FAILURES_TOLD);
        let details =
            unfinished.map(|task| format!("`{}` is {}", run.name_of(task), run.state_of(task))).collect();
        let message = self.about(
            id,
            format!("{} is not done after its deadline of {deadline}", run.record.workflow),
            details,
        );
        self.raise(&[Event::Deadline], &self.urgent_routes_of(id), message, now);
    }

    pub(super) fn alert_approval(&mut self, id: RunId, task: TaskId, now: Now) {
        let Some(question) = self.change_run(id, |run| run.ask(task, now)) else { return };
        let run = &self.runs[&id].run;
        let details = vec![
            format!("`{}`: {question}", run.name_of(task)),
            format!("answer with `finback approve {id} TASK` or `finback reject {id} TASK`"),
        ];
        let message = self.about(id, format!("{} waits for approval", run.record.workflow), details);
        self.raise(&[Event::Approval], &self.urgent_routes_of(id), message, now);
    }

    pub(super) fn alert_skipped(
        &mut self,
        workflow: &Workflow,
        calendar: &Calendar,
        skipped: &Skipped,
        now: Now,
    ) {
        let first = calendar.show(skipped.first);
        let last = calendar.show(skipped.last);
        let which = if first == last {
            format!("its firing of {first}")
        } else {
            format!("its firings from {first} to {last}")
        };
        let summary = format!("{} skipped {which}", workflow.name);
        let details = vec![skipped.reason.clone()];
        let message =
            Message { summary, details, workflow: Some(workflow.name.clone()), ..Message::default() };
        self.raise(&[Event::Skipped], &[&workflow.alerts[..], &self.alerts.routes].concat(), message, now);
    }

    /// The cluster's routes hear of every lost worker, and a workflow's of one that held an attempt of its `run`.
    pub(super) fn alert_lost(&mut self, worker: WorkerId, run: Option<RunId>, now: Now) {
        let record = &self.workers[&worker].record;
        let name = record.profile.name.clone();
        let summary = format!("worker {name} is lost");
        let details = vec![format!("it was last heard at {:.0}", record.last_heartbeat)];
        let (routes, message) = match run {
            None => (self.alerts.routes.clone(), Message { summary, details, ..Message::default() }),
            Some(run) => {
                let mut routes = self.urgent_routes_of(run);
                routes.retain(|own| {
                    !self.alerts.routes.iter().any(|it| it.to == own.to && it.on.contains(&Event::WorkerLost))
                });
                (routes, self.about(run, summary, details))
            }
        };
        self.raise(&[Event::WorkerLost], &routes, Message { worker: Some(name), ..message }, now);
    }

    /// For a run's end. Its caller tells the cluster's routes, and a backfill tells all.
    fn routes_of(&self, id: RunId) -> Vec<Route> {
        let run = &self.runs[&id].run;
        match (run.record.parent, run.record.trigger) {
            (Some(_), Trigger::Backfill) => Vec::new(),
            (Some(_), _) if !run.plan.spec.quiet => run.plan.spec.workflow.alerts.clone(),
            _ => self.urgent_routes_of(id),
        }
    }

    /// For what no caller would tell.
    fn urgent_routes_of(&self, id: RunId) -> Vec<Route> {
        let spec = &self.runs[&id].run.plan.spec;
        if spec.quiet { Vec::new() } else { [&spec.workflow.alerts[..], &self.alerts.routes].concat() }
    }

    fn about(&self, id: RunId, summary: String, mut details: Vec<String>) -> Message {
        let record = &self.runs[&id].run.record;
        details.push(format!("run {id}, for {}; see `finback status {id}`", record.scheduled_at));
        Message {
            summary,
            details,
            workflow: Some(record.workflow.clone()),
            run: Some(id),
            ..Message::default()
        }
    }

    /// Each destination gets one message, for the first of the events that it wants.
    fn raise(&mut self, events: &[Event], routes: &[Route], message: Message, now: Now) -> usize {
        let mut told: Vec<&Destination> = Vec::new();
        for (&event, route) in events.iter().flat_map(|event| routes.iter().map(move |route| (event, route)))
        {
            if (event == Event::Test || route.on.contains(&event)) && !told.contains(&&route.to) {
                told.push(&route.to);
                self.edits.push(Edit::Alert(Box::new(Alert {
                    id: AlertId::from_bits(self.dice.u64(..)),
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
