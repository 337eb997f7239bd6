//! Which events become alerts. They are stored with the event, and delivering them is the driver's job.

use crate::{Alert, Audience, Edit, LogRef, Now, Run, SkippedFirings, TaskId, WorkerRecord, view};
use finback_api::EventStatus;
use finback_core::{AlertId, RunId};
use finback_workflow::alerts::{ClusterAlerts, Destination, Event, Route};
use finback_workflow::schedule::Calendar;
use finback_workflow::{Project, Workflow, format_duration};
use std::collections::BTreeMap;
use std::sync::Arc;

const FAILURES_TOLD: usize = 5;

pub struct Alerts {
    by_project: BTreeMap<Project, ClusterAlerts>,
    edits: Vec<Edit>,
    ids: fastrand::Rng,
}

#[derive(Default)]
struct Message {
    project: Project,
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
        let subject = run.record.subject.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
        details
            .push(format!("run {id}{subject}, for {}; see `finback status {id}`", run.record.scheduled_at));
        Self {
            summary,
            details,
            project: run.project().clone(),
            workflow: Some(run.record.workflow.to_string()),
            run: Some(id),
            ..Self::default()
        }
    }
}

impl Alerts {
    pub fn new(by_project: BTreeMap<Project, ClusterAlerts>, seed: u64) -> Self {
        Self { by_project, edits: Vec::new(), ids: fastrand::Rng::with_seed(seed) }
    }

    pub fn of(&self, project: &Project) -> &ClusterAlerts {
        static NONE: ClusterAlerts = ClusterAlerts { smtp: None, routes: Vec::new() };
        self.by_project.get(project).unwrap_or(&NONE)
    }

    pub fn set(&mut self, project: Project, alerts: ClusterAlerts) {
        self.edits.push(Edit::Alerts(project.clone(), alerts.clone()));
        self.by_project.insert(project, alerts);
    }

    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        edits.append(&mut self.edits);
    }

    /// Sends a message over these routes and the project's, or over the one at this index among them. Returns how many
    /// messages that makes.
    pub fn test(&mut self, project: &Project, own: &[Route], only: Option<usize>, now: Now) -> usize {
        let message = Message {
            summary: "This is a test of Finback's alerts".into(),
            project: project.clone(),
            ..Message::default()
        };
        let all = self.with_project_routes(project, own);
        let routes = only.map_or(&all[..], |index| all.get(index..=index).unwrap_or_default());
        self.raise(&[(Event::Test, routes)], message, now)
    }

    /// `name` is that of the run's workflow, as the message shall have it.
    pub fn run_failed(&mut self, run: &Run, name: &str, now: Now) {
        let routes = self.routes_of(run, Audience::of(&run.record, &run.plan.spec));
        if routes.is_empty() {
            return;
        }
        let (details, logs): (Vec<_>, Vec<_>) = view::failures(run).take(FAILURES_TOLD).unzip();
        let log = logs.into_iter().flatten().next();
        let message = Message { log, ..Message::about(run, format!("{name} failed"), details) };
        self.raise(&[(Event::Failure, &routes)], message, now);
    }

    /// `recovered` is set if the run has cleared a failure, to those who were told of that.
    pub fn run_succeeded(&mut self, run: &Run, name: &str, recovered: Option<Audience>, now: Now) {
        let record = &run.record;
        let routes = self.routes_of(run, Audience::of(record, &run.plan.spec));
        let recovery_routes = self.routes_of(run, recovered.unwrap_or(Audience::Nobody));
        if routes.is_empty() && recovery_routes.is_empty() {
            return;
        }
        let output_routes = if record.printed.is_some() { &routes[..] } else { &[] };
        let summary = format!("{name} succeeded{}", if recovered.is_some() { " again" } else { "" });
        let message = Message { log: record.printed.clone(), ..Message::about(run, summary, Vec::new()) };
        let events = [
            (Event::Recovery, &recovery_routes[..]),
            (Event::Output, output_routes),
            (Event::Success, &routes),
        ];
        self.raise(&events, message, now);
    }

    pub fn run_overdue(&mut self, run: &Run, now: Now) {
        let deadline = format_duration(run.plan.spec.workflow.deadline.unwrap_or_default());
        let summary = format!("{} is not done after its deadline of {deadline}", run.record.workflow);
        let unfinished = run.tasks().filter(|&task| !run.state_of(task).is_final()).take(FAILURES_TOLD);
        let details =
            unfinished.map(|task| format!("`{}` is {}", run.name_of(task), run.state_of(task))).collect();
        self.raise(&[(Event::Deadline, &self.all_routes(run))], Message::about(run, summary, details), now);
    }

    pub fn approval_asked(&mut self, run: &Run, task: TaskId, question: &str, now: Now) {
        let id = run.record.id;
        let details = vec![
            format!("`{}`: {question}", run.name_of(task)),
            format!("answer with `finback approve {id} TASK` or `finback reject {id} TASK`"),
        ];
        let message = Message::about(run, format!("{} waits for approval", run.record.workflow), details);
        self.raise(&[(Event::Approval, &self.all_routes(run))], message, now);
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
        let summary = format!("{} skipped {which}", workflow.name);
        self.about_workflow(Event::Skipped, workflow, summary, vec![skipped.reason.to_string()], now);
    }

    pub fn event_failed(&mut self, workflow: &Workflow, event: &EventStatus, now: Now) {
        let details = vec![
            event.reason.clone().unwrap_or_default(),
            format!(
                "see `finback event {}`; once it is mended, `finback replay {}` tries again",
                event.id, event.id
            ),
        ];
        self.about_workflow(
            Event::Skipped,
            workflow,
            format!("{} could start no run for {}", workflow.name, event.subject),
            details,
            now,
        );
    }

    pub fn deadline_missed(&mut self, workflow: &Workflow, deadline: &str, late: String, now: Now) {
        self.about_workflow(
            Event::Deadline,
            workflow,
            format!("{} is not done at its deadline of {deadline}", workflow.name),
            vec![late],
            now,
        );
    }

    fn about_workflow(
        &mut self,
        event: Event,
        workflow: &Workflow,
        summary: String,
        details: Vec<String>,
        now: Now,
    ) {
        let message = Message {
            summary,
            details,
            project: workflow.project().clone(),
            workflow: Some(workflow.name.to_string()),
            ..Message::default()
        };
        self.raise(&[(event, &self.with_project_routes(workflow.project(), &workflow.alerts))], message, now);
    }

    /// The routes of each project that the worker serves hear of it, and a workflow's if it held an attempt of its `run`.
    pub fn worker_lost(&mut self, worker: &WorkerRecord, run: Option<&Run>, now: Now) {
        let name = &worker.profile.name;
        let summary = format!("worker {name} is lost");
        let details = vec![format!("it was last heard at {:.0}", worker.last_heartbeat)];
        let mut messages = Vec::new();
        if let Some(run) = run {
            let hears_anyway = |to: &Destination| {
                self.of(run.project())
                    .routes
                    .iter()
                    .any(|it| it.to == *to && it.on.contains(&Event::WorkerLost))
            };
            let mut routes = self.all_routes(run);
            routes.retain(|route| !hears_anyway(&route.to));
            messages.push((routes, Message::about(run, summary, details)));
        } else {
            for (project, alerts) in self.by_project.iter().filter(|(name, _)| worker.projects.includes(name))
            {
                let message = Message {
                    project: project.clone(),
                    summary: summary.clone(),
                    details: details.clone(),
                    ..Message::default()
                };
                messages.push((alerts.routes.clone(), message));
            }
        }
        for (routes, message) in messages {
            self.raise(
                &[(Event::WorkerLost, &routes)],
                Message { worker: Some(name.clone()), ..message },
                now,
            );
        }
    }

    fn routes_of(&self, run: &Run, audience: Audience) -> Vec<Route> {
        let spec = &run.plan.spec;
        match audience {
            _ if spec.quiet => Vec::new(),
            Audience::Nobody => Vec::new(),
            Audience::OwnRoutes => spec.workflow.alerts.clone(),
            Audience::AllRoutes => self.with_project_routes(run.project(), &spec.workflow.alerts),
        }
    }

    /// The routes for events that no caller would tell of.
    fn all_routes(&self, run: &Run) -> Vec<Route> {
        self.routes_of(run, Audience::AllRoutes)
    }

    fn with_project_routes(&self, project: &Project, own: &[Route]) -> Vec<Route> {
        [own, &self.of(project).routes].concat()
    }

    /// Each destination gets one message, for the first of the events that it wants.
    fn raise(&mut self, events: &[(Event, &[Route])], message: Message, now: Now) -> usize {
        // Projects that take the same files send to the same places.
        let project = &message.project;
        let summary = if project.is_default() {
            message.summary.clone()
        } else {
            format!("[{project}] {}", message.summary)
        };
        let mut told: Vec<&Destination> = Vec::new();
        for (event, route) in
            events.iter().flat_map(|&(event, routes)| routes.iter().map(move |it| (event, it)))
        {
            if (event == Event::Test || route.on.contains(&event)) && !told.contains(&&route.to) {
                told.push(&route.to);
                self.edits.push(Edit::Alert(Box::new(Alert {
                    id: AlertId::from_bits(self.ids.u64(..)),
                    at: now.wall,
                    event,
                    to: route.to.clone(),
                    project: project.clone(),
                    summary: summary.clone(),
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
