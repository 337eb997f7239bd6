//! The inputs that are workers' messages, and what workers are sent.

use crate::input::Input;
use crate::master::Master;
use finback_core::{AttemptId, Blob, BlobId, Digest, DiskState, Exit, Incarnation, WatchId};
use finback_engine::{Served, SessionId};
use finback_wire::{
    Arrivals, Assignment, FileVersion, Heartbeat, NotStarted, Outcome, PROTOCOL, Profile, Register, Report,
    Running, Runtime, StopCause, ToMaster, ToWorker, Work, Workspace,
};
use finback_workflow::{format_duration, parse_duration};
use std::collections::BTreeMap;
use std::time::Duration;

/// The pairs of a `connect` that are not labels.
const PROFILE_OPTIONS: &[&str] =
    &["slots", "cpus", "gpus", "protocol", "keeper", "buried", "key", "for", "users"];

/// The pairs of a report that are not outputs.
const REPORT_OPTIONS: &[&str] =
    &["on", "took", "log", "fault", "note", "masked", "left", "code", "made", "disk"];

#[derive(Default)]
pub struct Workers {
    by_session: BTreeMap<SessionId, Connection>,
    session_count: u64,
    /// The attempts that workers have been sent and have not seen acknowledged, oldest first.
    attempts: Vec<Attempt>,
    /// Acknowledgements are told only in the stories that are about them.
    shows_acks: bool,
    /// The looks after which a worker watches, by the name of their task, with that worker.
    watches: BTreeMap<String, (String, AttemptId)>,
    /// The watches of file triggers, by worker and pattern.
    inboxes: BTreeMap<(String, String), WatchId>,
}

struct Connection {
    worker: String,
    is_silent: bool,
    heartbeat: Heartbeat,
}

struct Attempt {
    id: AttemptId,
    task: String,
    worker: String,
    has_artifacts: bool,
    is_reported: bool,
}

impl Workers {
    pub fn any_talks(&self) -> bool {
        self.by_session.values().any(|connection| !connection.is_silent)
    }

    pub fn disconnect_all(&mut self) {
        self.by_session.clear();
    }

    fn session_of(&self, worker: &str) -> SessionId {
        let found = self.by_session.iter().rfind(|(_, connection)| connection.worker == worker);
        *found.unwrap_or_else(|| panic!("{worker} is not connected")).0
    }

    fn connection(&mut self, worker: &str) -> &mut Connection {
        self.by_session.get_mut(&self.session_of(worker)).unwrap()
    }

    fn name_of(&self, id: AttemptId) -> String {
        let attempt = self.attempts.iter().find(|attempt| attempt.id == id);
        format!("{}.{}", id.run, attempt.map_or("?", |attempt| &attempt.task))
    }
}

impl Master {
    pub fn as_worker(&mut self, input: &Input) -> bool {
        let first = input.words.first().map_or("", String::as_str);
        match input.verb.as_str() {
            "connect" => self.connect(first, input),
            "disconnect" => {
                let session = self.workers.session_of(first);
                self.workers.by_session.remove(&session);
                self.engine.disconnect(session, self.now);
            }
            "silence" => self.workers.connection(first).is_silent = true,
            "heartbeat" => {
                let heartbeat = Heartbeat {
                    draining: input.has("draining"),
                    unfit: input.get("unfit"),
                    ..Heartbeat::default()
                };
                self.workers.connection(first).heartbeat = heartbeat;
                self.send_heartbeats();
            }
            "leave" => self.engine.receive(self.workers.session_of(first), ToMaster::Leave, self.now),
            "show-acks" => self.workers.shows_acks = true,
            "running" => {
                let attempt = &self.workers.attempts[self.find_attempt(first, input)];
                let running = ToMaster::Running(Running { id: attempt.id, started_ago: Duration::ZERO });
                self.engine.receive(self.workers.session_of(&attempt.worker), running, self.now);
            }
            "look-again" => {
                let (worker, look) = self.workers.watches[first].clone();
                self.engine.receive(self.workers.session_of(&worker), ToMaster::LookAgain(look), self.now);
            }
            "arrive" => self.arrive(first, input),
            "succeed" if first == "all" => {
                while let Some(index) = self.workers.attempts.iter().position(|attempt| !attempt.is_reported)
                {
                    self.report(index, Outcome::Finished(Exit::Code(0)), input);
                    self.settle();
                }
            }
            "succeed" | "fail" => {
                for name in &input.words {
                    let code = input.number("code").unwrap_or((input.verb == "fail").into());
                    let exit = Exit::Code(code as i32);
                    self.report(self.find_attempt(name, input), Outcome::Finished(exit), input);
                }
            }
            "report" => self.report(self.find_attempt(first, input), outcome(&input.words[1]), input),
            _ => return false,
        }
        true
    }

    pub fn send_heartbeats(&mut self) {
        for (&session, connection) in self.workers.by_session.iter().filter(|(_, it)| !it.is_silent) {
            self.engine.receive(session, ToMaster::Heartbeat(connection.heartbeat.clone()), self.now);
        }
    }

    pub fn closed(&mut self, session: SessionId) {
        if let Some(connection) = self.workers.by_session.remove(&session) {
            self.say(format_args!("close the connection of {}", connection.worker));
        }
    }

    pub fn deliver(&mut self, session: SessionId, message: ToWorker) {
        let Some(worker) = self.workers.by_session.get(&session).map(|connection| connection.worker.clone())
        else {
            return;
        };
        match message {
            ToWorker::Registered(_) | ToWorker::HeartbeatReply(_) | ToWorker::RunningAck(_) => {}
            ToWorker::Watch(orders) => {
                for order in orders {
                    self.say(format_args!("{worker} is to watch {}", order.pattern));
                    self.workers.inboxes.insert((worker.clone(), order.pattern), order.id);
                }
            }
            ToWorker::Unwatch(ids) => self.say(format_args!("{worker} is to end {} watches", ids.len())),
            ToWorker::ArrivalsAck(_) => {
                if self.workers.shows_acks {
                    self.say(format_args!("acknowledge the files to {worker}"));
                }
            }
            ToWorker::Refused(refusal) => self.say(format_args!("refuse {worker}: {refusal}")),
            ToWorker::Kill(id) => self.say(format!("kill {} on {worker}", self.workers.name_of(id))),
            ToWorker::ReportAck(id) => {
                if self.workers.shows_acks {
                    self.say(format!("acknowledge {} to {worker}", self.workers.name_of(id)));
                }
                self.workers.attempts.retain(|attempt| attempt.id != id);
            }
            ToWorker::Dispatch(assignment) => {
                let id = assignment.id;
                let task = assignment.env.get("FINBACK_TASK").map_or("probe", String::as_str).to_owned();
                self.say(format_args!("dispatch {}.{task} to {worker}{}", id.run, particulars(&assignment)));
                let has_artifacts = !assignment.artifacts.is_empty();
                self.workers.attempts.push(Attempt { id, task, worker, has_artifacts, is_reported: false });
            }
        }
    }

    /// The words after the worker are a pattern and the files that it has found.
    fn arrive(&mut self, worker: &str, input: &Input) {
        let watch = self.workers.inboxes[&(worker.to_owned(), input.words[1].clone())];
        let version = |path: &String| FileVersion {
            modified: (0, 0),
            path: path.clone(),
            bytes: input.number("size").unwrap_or(1).into(),
            is_escaped: path.contains('\\'),
        };
        let arrivals = Arrivals { watch, files: input.words[2..].iter().map(version).collect(), fault: None };
        self.engine.receive(self.workers.session_of(worker), ToMaster::Arrivals(arrivals), self.now);
    }

    /// The worker lists all that it holds, unless it comes back `empty`. With `keeper=2` it has another keeper.
    /// `for=a,b` names the projects of its join token, and the first of `users=` is its own.
    fn connect(&mut self, name: &str, input: &Input) {
        self.workers.session_count += 1;
        let session = SessionId(self.workers.session_count);
        let key = Digest([input.get("key").unwrap_or(name.into()).as_bytes()[0]; 32]);
        let served = match input.get("for").as_deref() {
            None => Served::default(),
            Some("all") => Served::All,
            Some(names) => Served::Only(names.split(',').map(|name| name.parse().unwrap()).collect()),
        };
        let token = (!input.has("without-token")).then_some(served);
        if let Err(refusal) = self.engine.connect(session, key, token, String::new()) {
            return self.say(format_args!("refuse {name}: {refusal}"));
        }
        let connection =
            Connection { worker: name.into(), is_silent: false, heartbeat: Heartbeat::default() };
        self.workers.by_session.insert(session, connection);
        if input.has("empty") {
            self.workers.attempts.retain(|attempt| attempt.worker != name);
        }
        let incarnation = |number: u32| Incarnation::from_bits(number.into());
        let register = Register {
            profile: Profile {
                name: name.into(),
                cpus: input.number("cpus").unwrap_or(4),
                memory_bytes: 8 << 30,
                slots: input.number("slots").unwrap_or(8),
                labels: input.pairs_except(PROFILE_OPTIONS),
                gpus: input.number("gpus").unwrap_or(0),
                users: input.get("users").iter().flat_map(|names| names.split(',')).map(Into::into).collect(),
                protocol: input.number("protocol").unwrap_or(PROTOCOL),
            },
            incarnation: incarnation(input.number("keeper").unwrap_or(1)),
            buried: input.number("buried").into_iter().map(incarnation).collect(),
            held: self
                .workers
                .attempts
                .iter()
                .filter(|attempt| attempt.worker == name)
                .map(|attempt| attempt.id)
                .collect(),
            heartbeat: Heartbeat::default(),
        };
        self.engine.receive(session, ToMaster::Register(Box::new(register)), self.now);
    }

    /// The task's latest attempt, or with `on=WORKER` the latest there.
    fn find_attempt(&self, name: &str, input: &Input) -> usize {
        let (run, task) = name.split_once('.').unwrap();
        let is_meant = |attempt: &Attempt| {
            attempt.id.run == self.run_id(run)
                && attempt.task == task
                && input.get("on").is_none_or(|it| it == attempt.worker)
        };
        self.workers.attempts.iter().rposition(is_meant).unwrap_or_else(|| panic!("no worker holds {name}"))
    }

    /// The input's pairs are the outputs. `made` and `disk` stand for the content of its artifacts, and of its inputs on disk.
    fn report(&mut self, index: usize, outcome: Outcome, input: &Input) {
        let attempt = &mut self.workers.attempts[index];
        attempt.is_reported = true;
        let has_succeeded = outcome == Outcome::Finished(Exit::Code(0));
        let took = input.get("took").map_or(Duration::from_secs(1), |text| parse_duration(&text).unwrap());
        let log = input.get("log").unwrap_or_default();
        let made = input.number("made");
        let report = Report {
            outputs: input.pairs_except(REPORT_OPTIONS),
            masked_outputs: input.get("masked").into_iter().collect(),
            artifacts: (attempt.has_artifacts && (has_succeeded || made.is_some()))
                .then_some(Blob { id: BlobId([made.unwrap_or(1) as u8; 32]), bytes: 1 }),
            disk: input
                .get("disk")
                .map(|content| Digest::of(content.as_bytes()))
                .map(|it| Ok(DiskState { inputs: it, artifacts: it })),
            log_bytes: log.len() as u64,
            log: log.into(),
            fault: input.get("fault"),
            note: input.get("note"),
            folder: input.get("left"),
            is_watching: input.has("watching"),
            ..Report::new(attempt.id, outcome, took)
        };
        let worker = attempt.worker.clone();
        if report.is_watching {
            self.workers.watches.insert(input.words[0].clone(), (worker.clone(), report.id));
        }
        self.engine.receive(self.workers.session_of(&worker), ToMaster::Report(Box::new(report)), self.now);
    }
}

fn outcome(word: &str) -> Outcome {
    let stopped = |cause| Outcome::Stopped(cause, Exit::Signal(15));
    match word {
        "killed" => stopped(StopCause::Killed),
        "timed-out" => stopped(StopCause::Timeout),
        "lease-ended" => stopped(StopCause::Lease),
        "shut-down" => stopped(StopCause::Shutdown),
        "signal" => Outcome::Finished(Exit::Signal(11)),
        "not-yet" => Outcome::Finished(Exit::Code(Work::NOT_YET)),
        "vanished" => Outcome::Vanished,
        "given-back" => Outcome::NotStarted(NotStarted::GivenBack),
        "unchanged" => Outcome::NotStarted(NotStarted::Unchanged),
        "no-program" => Outcome::NotStarted(NotStarted::TaskFault("there is no such program".into())),
        "no-memory" => Outcome::NotStarted(NotStarted::WorkerFault("it is out of memory".into())),
        other => panic!("unknown outcome: {other}"),
    }
}

/// What sets an assignment apart from a plain first attempt.
fn particulars(assignment: &Assignment) -> String {
    let mut parts = Vec::new();
    if let Some(number) = assignment.env.get("FINBACK_ATTEMPT").filter(|number| *number != "1") {
        parts.push(format!("attempt {number}"));
    }
    match &assignment.run {
        Work::Resolve => parts.push("to resolve".into()),
        Work::Function { target, args } => parts.push(format!("calls {target} with {}", args.0)),
        _ => {}
    }
    match assignment.runtime.as_deref() {
        Some(Runtime::Image(image)) => parts.push(format!("image {image}")),
        Some(Runtime::Python { lock: Some(lock), .. }) => parts.push(format!("packages {lock}")),
        _ => {}
    }
    if let Some(check) = &assignment.disk_check {
        let inputs = [&check.inputs.named[..], &check.inputs.optional].concat().join(" ");
        parts.push(format!("{} {inputs}", if check.unchanged.is_some() { "compares" } else { "hashes" }));
    }
    for (name, value) in assignment.env.iter().filter(|(name, _)| !name.starts_with("FINBACK_")) {
        parts.push(format!("{name}={value}"));
    }
    if let Some(user) = &assignment.user {
        parts.push(format!("as {user}"));
    }
    if let Some(dir) = &assignment.dir {
        parts.push(format!("in {dir}"));
    }
    match &assignment.workspace {
        Workspace::Shared => {}
        Workspace::Own => parts.push("own folder".into()),
        Workspace::Declared(declaration) => {
            parts.push(format!(
                "declares {} over {} tasks",
                declaration.patterns.join(" "),
                declaration.superseded.len()
            ));
        }
    }
    if !assignment.inputs.is_empty() {
        let names: Vec<_> =
            assignment.inputs.iter().map(|it| if it.maker.is_some() { &it.name } else { "files" }).collect();
        parts.push(format!("gets {}", names.join(" ")));
    }
    if !assignment.discarded.is_empty() {
        parts.push(format!("discards {} attempts", assignment.discarded.len()));
    }
    if !assignment.secrets.is_empty() {
        parts.push(format!("masks {}", assignment.secrets.len()));
    }
    if let Some(timeout) = assignment.timeout {
        parts.push(format!("timeout {}", format_duration(timeout)));
    }
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}
