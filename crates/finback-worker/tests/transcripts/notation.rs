//! How transcripts write the values that both state machines use.

use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, RunId, SecretString, TaskKey, Ticket};
use finback_wire::{Assignment, Declaration, NotStarted, Outcome, Report, Work, Workspace};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

/// An input line: some words, and options of the form `name=value`.
pub struct Input<'a> {
    pub words: Vec<&'a str>,
    unused_options: RefCell<BTreeMap<&'a str, &'a str>>,
}

impl<'a> Input<'a> {
    pub fn parse(text: &'a str) -> Self {
        let words = text.split(' ').filter(|word| !word.contains('=')).collect();
        let options = text.split(' ').filter_map(|word| word.split_once('=')).collect();
        Self { words, unused_options: RefCell::new(options) }
    }

    /// Takes the option of this name. Each option can be taken once.
    pub fn option(&self, name: &str) -> Option<&'a str> {
        self.unused_options.borrow_mut().remove(name)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.option(name).map(parse_number)
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        self.option(name).map(parse_duration)
    }

    pub fn time(&self, name: &str) -> Option<Tick> {
        self.duration(name).map(Tick)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.option(name).map_or(Vec::new(), |items| items.split(',').map(str::to_owned).collect())
    }

    /// Catches a misspelt option, which would otherwise leave its story untested.
    pub fn assert_all_options_used(&self) {
        let unused = self.unused_options.borrow();
        assert!(unused.is_empty(), "`{}` takes no options {unused:?}", self.words.join(" "));
    }

    /// Builds the assignment that the options describe. Attempt 1 is of the task `task1`, and so on.
    pub fn assignment(&self, attempt: &str) -> Box<Assignment> {
        let task = format!("task{attempt}");
        let mut assignment = Assignment::new(parse_id(attempt), Work::Script("true".into()));
        if let Some(kind) = self.option("kind") {
            assignment.run = Work::Kind { name: kind.into(), fields: SecretString("{}".into()) };
        }
        assignment.timeout = self.duration("timeout");
        assignment.kill_grace = self.duration("grace").unwrap_or_default();
        assignment.lease = self.duration("lease");
        assignment.resources.gpus = self.number("gpus").unwrap_or(0) as u32;
        assignment.artifacts = self.list("artifacts");
        assignment.workspace = match self.option("folder") {
            Some("own") => Workspace::Own,
            Some(other) => panic!("unknown kind of folder `{other}`"),
            None if assignment.artifacts.is_empty() => Workspace::Shared,
            None => Workspace::Declared(Box::new(Declaration {
                task: TaskKey::of(&task),
                patterns: assignment.artifacts.clone(),
                superseded: Vec::new(),
                dir: None,
            })),
        };
        if let Some(gpus) = self.option("CUDA_VISIBLE_DEVICES") {
            assignment.env.insert("CUDA_VISIBLE_DEVICES".into(), gpus.into());
        }
        assignment.env.insert("FINBACK_TASK".into(), task);
        Box::new(assignment)
    }

    /// Reads `code=` or `signal=`. Without either, the process has succeeded.
    pub fn exit(&self) -> Exit {
        match self.number("signal") {
            Some(signal) => Exit::Signal(signal as i32),
            None => Exit::Code(self.number("code").unwrap_or(0) as i32),
        }
    }
}

pub fn parse_number(text: &str) -> u64 {
    text.parse().unwrap_or_else(|_| panic!("`{text}` is not a number"))
}

pub fn parse_duration(text: &str) -> Duration {
    match text.strip_suffix("ms") {
        Some(millis) => Duration::from_millis(parse_number(millis)),
        None => {
            Duration::from_secs(parse_number(text.strip_suffix('s').expect("a duration ends in s or ms")))
        }
    }
}

pub fn parse_id(text: &str) -> AttemptId {
    AttemptId { run: RunId::from_bits(1), ticket: Ticket::from_bits(parse_number(text)) }
}

pub fn show_id(id: AttemptId) -> u64 {
    id.ticket.bits()
}

pub fn show_ids(ids: &[AttemptId]) -> String {
    format!("{:?}", ids.iter().copied().map(show_id).collect::<Vec<_>>())
}

pub fn show_not_started(why: &NotStarted) -> String {
    match why {
        NotStarted::GivenBack => "given back".into(),
        NotStarted::Unchanged => "unchanged".into(),
        NotStarted::WorkerFault(fault) => format!("not started, by the worker's fault: {fault}"),
        NotStarted::TaskFault(fault) => format!("not started, by the task's fault: {fault}"),
    }
}

/// Shows the attempt, its outcome, and those other fields that are set.
pub fn show_report(report: &Report) -> String {
    let show_exit = |exit: &Exit| match exit {
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(signal) => format!("signal {signal}"),
    };
    let outcome = match &report.outcome {
        Outcome::Finished(exit) => show_exit(exit),
        Outcome::Stopped(cause, exit) => format!("stopped ({cause:?}) with {}", show_exit(exit)),
        Outcome::Vanished => "vanished".into(),
        Outcome::NotStarted(why) => show_not_started(why),
    };
    let mut text = format!("{}: {outcome}", show_id(report.id));
    if !report.ran_for.is_zero() {
        text += &format!(", ran for {:?}", report.ran_for);
    }
    if !report.ended_ago.is_zero() {
        text += &format!(", ended {:?} ago", report.ended_ago);
    }
    if report.log_bytes > 0 {
        text += &format!(", {} bytes of log", report.log_bytes);
    }
    if let Some(archive) = report.artifacts {
        text += &format!(", {} bytes of artifacts", archive.bytes);
    }
    if report.is_watching {
        text += ", watching";
    }
    if let Some(fault) = &report.fault {
        text += &format!(", fault: {fault}");
    }
    if let Some(note) = &report.note {
        text += &format!(", note: {note}");
    }
    text
}
