//! The inputs that only show something, and the words for replies and alerts.

use crate::input::{Input, name};
use crate::master::Master;
use finback_api::{
    CalendarQuery, Cancelled, EventStatus, Retried, StatusQuery, TaskNames, TaskStatus, WorkerStatus,
};
use finback_core::{RunId, Trigger};
use finback_engine::{Alert, CommandError, Reply, RunRecord, history, view};
use finback_workflow::{Name, Project, Variables};

impl Master {
    pub fn show(&mut self, input: &Input) -> bool {
        match input.verb.as_str() {
            "status" => self.show_status(input),
            "holdup" => {
                let run = self.store.runs[&self.run_id(&input.words[0])].load(self.now);
                let cluster = self.engine.cluster(run.project(), run.record().id, self.now);
                let task = view::holdup(&run, &cluster, run.record().counts.running == 0);
                self.say(task.map_or("nothing".into(), |task| run.name_of(task)));
            }
            "workers" => {
                for worker in self.engine.workers(input.get("in").map(|_| input.project()).as_ref(), self.now)
                {
                    self.tell_worker(&worker);
                }
            }
            "workflow" => self.show_workflow(&name(&input.words[0])),
            "failing" => {
                let runs: Vec<_> =
                    self.store.order.iter().filter(|&run| self.store.failures.contains_key(run)).collect();
                let text = list(&runs);
                self.say(text);
            }
            "calendar" => self.show_calendar(input),
            "events" => {
                for event in Vec::from_iter(self.store.events.iter().map(|(record, _)| record.status())) {
                    self.tell_event(&event);
                }
            }
            "periods" => {
                let state = self.engine.workflow(&name(&input.words[0])).unwrap();
                for period in state.waiting_periods(&self.store, self.now.wall).unwrap() {
                    self.say(format_args!("{} is {}", period.start, period.reason));
                }
            }
            "census" => self.show_census(&input.project()),
            _ => return false,
        }
        true
    }

    /// It reads the run from the store, as the API does, and checks that the engine agrees.
    fn show_status(&mut self, input: &Input) {
        let run = self.store.runs[&self.run_id(&input.words[0])].load(self.now);
        if let Some(live) = self.engine.run(run.record().id) {
            assert!(
                live.tasks().map(|task| live.state_of(task)).eq(run.tasks().map(|task| run.state_of(task)))
            );
        }
        let query = StatusQuery { state: None, find: input.get("find"), limit: input.number("limit") };
        let cluster = self.engine.cluster(run.project(), run.record().id, self.now);
        let status = view::run_status(&run, view::choose(&run, &query), &cluster, Vec::new());
        if let Some(Cancelled { by, run, replaced }) =
            status.summary.cancelled.as_ref().filter(|_| input.get("who").is_some())
        {
            let nobody = if *replaced { "a newer run" } else { "a timeout" };
            self.say(format_args!("cancelled by {} in {run}", by.as_deref().unwrap_or(nobody)));
        }
        let named = &input.words[1..];
        for task in status
            .tasks
            .iter()
            .filter(|task| named.is_empty() || named.iter().any(|name| **name == *task.name))
        {
            self.tell_task(task, input.get("attempts").is_some());
        }
        if status.omitted > 0 {
            self.say(format_args!("and {} more", status.omitted));
        }
    }

    fn tell_task(&mut self, task: &TaskStatus, with_attempts: bool) {
        let history: Vec<_> = task.attempts.iter().map(|attempt| attempt.state.as_str()).collect();
        let history = if history.len() > 1 || history.first().is_some_and(|&only| only != task.state.as_str())
        {
            format!(" after {}", history.join(", "))
        } else {
            String::new()
        };
        self.say(format_args!(
            "{}: {}{history}{}{}",
            task.name,
            task.state,
            pairs(&task.outputs),
            reason(task.code, &task.reason)
        ));
        for earlier in &task.earlier_decisions {
            self.say(format_args!("  earlier: {}", earlier.reason));
        }
        for attempt in task.attempts.iter().filter(|_| with_attempts) {
            let version = attempt.version.map(|number| format!(" of version {number}")).unwrap_or_default();
            let command = attempt.command.as_deref().unwrap_or("?");
            let rest = pairs(&attempt.outputs) + &reason(attempt.code, &attempt.reason);
            self.say(format_args!(
                "  {}. `{command}`{version} on {}: {}{rest}",
                attempt.number, attempt.worker, attempt.state
            ));
        }
    }

    fn show_workflow(&mut self, name: &Name) {
        let status = match self.engine.workflow(name) {
            Ok(state) => state.status(self.now.wall),
            Err(error) => return self.tell_reply(Err(error)),
        };
        let next =
            status.schedule.and_then(|schedule| schedule.next.into_iter().next()).unwrap_or("never".into());
        self.say(format_args!("version {}, {} firings wait, next {next}", status.version, status.owed));
        for skipped in status.skipped {
            let count = skipped.count.map_or("many".into(), |count| count.to_string());
            let why = reason(Some(skipped.code), &Some(skipped.reason));
            self.say(format_args!("skipped {count} from {} to {}{why}", skipped.first, skipped.last));
        }
    }

    fn show_calendar(&mut self, input: &Input) {
        let state = self.engine.workflow(&name(&input.words[0])).unwrap();
        let query = CalendarQuery { firings: input.has("firings"), ..CalendarQuery::default() };
        for day in history::calendar(&state, &query, &self.store, self.now.wall).unwrap() {
            self.say(format_args!("{} is {}: {}", day.date, day.state, day.counts));
            for firing in day.firings {
                let run = firing.run.map(|run| format!(" by {run}")).unwrap_or_default();
                self.say(format_args!(
                    "  {}{}: {}{run}",
                    firing.scheduled_at,
                    pairs(&firing.params),
                    firing.state
                ));
            }
        }
    }

    fn tell_event(&mut self, event: &EventStatus) {
        let result =
            event.run.map(|run| format!(" {run}")).or(event.reason.as_ref().map(|it| format!(": {it}")));
        self.say(format_args!(
            "{} of {}: {}{}",
            event.id,
            event.workflow,
            event.state,
            result.unwrap_or_default()
        ));
    }

    fn show_census(&mut self, project: &Project) {
        let census = self.engine.census(Some(project));
        self.say(format_args!("runs {:?}, attempts {:?}", census.runs, census.attempts));
        for (is_busy, word) in [(true, "busy"), (false, "idle")] {
            let ids: Vec<_> =
                self.engine.unfinished_runs(project, is_busy, 0..10).runs.iter().map(|run| run.id).collect();
            self.say(format_args!("{word}: {}", list(&ids)));
        }
        for worker in self.engine.workers(Some(project), self.now) {
            let mut tasks: Vec<_> =
                self.engine.held_tasks(project, worker.id).map(|held| held.task).collect();
            tasks.sort();
            self.say(format_args!("{} holds {}", worker.profile.name, list(&tasks)));
        }
        for pool in self.engine.pools(project) {
            self.say(format_args!("pool {}: {} of {}", pool.name, pool.used, pool.size));
        }
    }

    pub fn tell_reply(&mut self, reply: Result<Reply, CommandError>) {
        match reply {
            Ok(Reply::Done | Reply::Expired { .. }) => {}
            Ok(Reply::Run(run)) => self.say(format_args!("ok: {}", run.id)),
            Ok(Reply::Event(event)) => self.tell_event(&event),
            Ok(Reply::Retried(retried)) => self.tell_retried(&retried),
            Ok(Reply::Worker(worker)) => self.tell_worker(&worker),
            Ok(Reply::AlertsRaised(count)) => self.say(format_args!("ok: {count} alerts")),
            Ok(Reply::NoEffect(reply)) => {
                self.tell_reply(Ok(*reply));
                self.say("no effect");
            }
            Err(error) => self.say(format_args!("refused [{}] {error}", spelling(error.code()))),
        }
    }

    fn tell_retried(&mut self, retried: &Retried) {
        let id: RunId = retried.run.id;
        let run = self.store.runs[&id].load(self.now);
        let TaskNames { names: changed, .. } = view::changed_successes(&run, view::may_have_changed(&run));
        let mut line = format!("ok: to run {}", list(&retried.reruns.names));
        for (what, names) in [
            ("changed but kept", list(&changed)),
            ("old defaults", list(&retried.kept_defaults)),
            ("followed by", list(&retried.callers)),
        ] {
            if names != "nothing" {
                line += &format!("; {what} {names}");
            }
        }
        if retried.has_other_files {
            line += "; other files";
        }
        self.say(line);
    }

    fn tell_worker(&mut self, worker: &WorkerStatus) {
        self.say(format_args!(
            "{} is {}{}",
            worker.profile.name,
            worker.state,
            reason(worker.code, &worker.reason)
        ));
    }

    /// A submitted run is told by its reply alone, unless it has ended at once.
    pub fn tell_new_run(&mut self, record: &RunRecord) {
        if record.trigger != Trigger::Submit {
            let parent = record.parent.map(|parent| format!(" of {parent}")).unwrap_or_default();
            self.say(format_args!(
                "new run {} of {} for {}, by {}{parent}",
                record.id,
                record.workflow.seen_from(&Project::DEFAULT),
                record.scheduled_at,
                record.trigger
            ));
        }
        if record.state.is_final() {
            self.say(format_args!("{} is {}", record.id, record.state));
        }
    }

    pub fn tell_alert(&mut self, alert: &Alert) {
        let details: Vec<_> = alert
            .details
            .iter()
            .filter(|line| !line.contains("`finback "))
            .map(|it| format!("; {it}"))
            .collect();
        self.say(format_args!(
            "alert to {} [{}] {}{}",
            alert.to,
            spelling(alert.event),
            alert.summary,
            details.concat()
        ));
    }
}

fn spelling(word: impl serde::Serialize) -> String {
    serde_json::json!(word).as_str().unwrap().to_owned()
}

fn reason(code: Option<finback_core::ReasonCode>, text: &Option<String>) -> String {
    assert_eq!(code.is_some(), text.is_some(), "a reason and its code come together");
    text.as_ref().map(|text| format!(" [{}] {text}", spelling(code))).unwrap_or_default()
}

fn pairs(values: &Variables) -> String {
    values.iter().map(|(name, value)| format!(" {name}={value}")).collect()
}

fn list(names: &[impl ToString]) -> String {
    if names.is_empty() {
        "nothing".into()
    } else {
        names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}
