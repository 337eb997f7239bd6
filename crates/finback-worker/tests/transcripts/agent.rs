//! The inputs and answers of the `agent_*.txt` transcripts. The master asks for a heartbeat every 3 s, and counts a
//! worker as unreachable after 6 s.

use crate::Machine;
use crate::notation::{Input, parse_id, parse_number, show_id, show_ids, show_not_started, show_report};
use finback_core::time::Tick;
use finback_core::{Blob, BlobId, Incarnation};
use finback_wire::{Heartbeat, NotStarted, Outcome, PROTOCOL, Profile, Report, Timing, ToMaster, ToWorker};
use finback_worker::core::{
    Agent, AgentAction, Attached, Collected, Ended, Mode, Staged, ToAgent, ToKeeper, Upload,
};
use finback_workflow::kind::Ending;
use std::collections::VecDeque;
use std::time::Duration;

const TIMING: Timing =
    Timing { heartbeat: Duration::from_secs(3), unreachable_after: Duration::from_secs(6) };

pub struct AgentUnderTest {
    agent: Agent,
    /// The log chunks that the master has not answered, oldest first.
    chunks: VecDeque<Upload>,
    has_exited: bool,
}

impl Default for AgentUnderTest {
    fn default() -> Self {
        let profile = Profile {
            name: "worker".into(),
            cpus: 1,
            memory_bytes: 1,
            slots: 4,
            labels: Default::default(),
            gpus: 0,
            users: Vec::new(),
            protocol: PROTOCOL,
        };
        Self { agent: Agent::new(profile), chunks: VecDeque::new(), has_exited: false }
    }
}

impl Machine for AgentUnderTest {
    fn apply(&mut self, input: &Input, now: Tick) {
        match input.words[..] {
            ["agent", "starts"] => *self = Self::default(),
            // This stands for the first four inputs of `agent_plain_task.txt`, and hides their answers.
            ["agent", "starts", "and", "registers"] => {
                *self = Self::default();
                self.on_keeper(&["attached"], input, now);
                self.on_master(&["connected"], input, now);
                self.on_master(&["registered"], input, now);
                self.on_keeper(&["renewed"], input, now);
                self.tick(now);
            }
            ["operator:", "drain"] => self.agent.shut_down(Mode::Draining, now),
            ["operator:", "stop"] => self.agent.shut_down(Mode::Stopping, now),
            ["operator:", "kill"] => self.agent.shut_down(Mode::Killing, now),
            ["keeper:", ref words @ ..] => self.on_keeper(words, input, now),
            ["master:", ref words @ ..] => self.on_master(words, input, now),
            ["files:", ref words @ ..] => self.on_files(words, input, now),
            _ => panic!("unknown input {:?}", input.words),
        }
    }

    fn tick(&mut self, now: Tick) -> Vec<String> {
        assert!(!self.has_exited, "the agent has exited");
        self.agent.tick(now);
        let mut answers = Vec::new();
        while let Some(action) = self.agent.next_action() {
            match action {
                AgentAction::Upload(chunk) => self.chunks.push_back(chunk),
                AgentAction::Exit => self.has_exited = true,
                _ => {}
            }
            answers.push(show_action(action));
        }
        answers
    }

    fn next_wake(&self) -> Option<Tick> {
        if self.has_exited { None } else { self.agent.next_wake() }
    }
}

impl AgentUnderTest {
    fn on_keeper(&mut self, words: &[&str], input: &Input, now: Tick) {
        let ended = |id, outcome| {
            let log_bytes = input.number("log").unwrap_or(0);
            let mut report = Report { log_bytes, ..Report::new(parse_id(id), outcome, Duration::ZERO) };
            if let Some(pattern) = input.option("awaits") {
                report.outputs.insert(Ending::AWAITED_FOLDER.into(), "/".into());
                report.outputs.insert(Ending::AWAITED_PATTERN.into(), pattern.into());
            }
            let at = input.time("at").unwrap_or(now);
            ToAgent::Ended(Box::new(Ended { report, at, artifacts: input.list("artifacts") }))
        };
        let message = match *words {
            ["detached"] => return self.agent.keeper_detached(),
            ["attached"] => {
                let lease = input.duration("lease");
                let incarnation = |text: &str| Incarnation::from_bits(parse_number(text));
                ToAgent::Attached(Attached {
                    incarnation: incarnation(input.option("incarnation").unwrap_or("1")),
                    buried: input.list("buried").iter().map(|text| incarnation(text)).collect(),
                    renewed_at: input.time("renewed").unwrap_or_default(),
                    held: input.list("held").iter().map(|id| (parse_id(id), lease)).collect(),
                    protocol: input.number("protocol").map_or(PROTOCOL, |protocol| protocol as u32),
                })
            }
            ["renewed"] => ToAgent::Renewed,
            ["started", id] => ToAgent::Started { id: parse_id(id), at: input.time("at").unwrap_or(now) },
            ["spooled", id, bytes, "bytes"] => ToAgent::Spooled {
                id: parse_id(id),
                bytes: parse_number(bytes),
                times: finback_core::LogTimes::default(),
            },
            ["ended", id] => ended(id, Outcome::Finished(input.exit())),
            ["gave", "back", id] => ended(id, Outcome::NotStarted(NotStarted::GivenBack)),
            _ => panic!("unknown message from the keeper {words:?}"),
        };
        self.agent.on_keeper(message, now);
    }

    fn on_master(&mut self, words: &[&str], input: &Input, now: Tick) {
        let message = match *words {
            ["connected"] => return self.agent.connected(now),
            ["disconnected"] => return self.agent.disconnected(),
            ["has", bytes, "bytes", "of", "log"] => return self.answer_chunk(Some(parse_number(bytes)), now),
            ["chunk", "failed"] => return self.answer_chunk(None, now),
            ["registered"] => ToWorker::Registered(TIMING),
            ["reply", "to", "heartbeat", number] => ToWorker::HeartbeatReply(parse_number(number)),
            ["dispatch", id] => ToWorker::Dispatch(input.assignment(id)),
            ["kill", id] => ToWorker::Kill(parse_id(id)),
            ["ack", "running", id] => ToWorker::RunningAck(parse_id(id)),
            ["ack", "report", id] => ToWorker::ReportAck(parse_id(id)),
            _ => panic!("unknown message from the master {words:?}"),
        };
        self.agent.on_master(message, now);
    }

    fn answer_chunk(&mut self, stored: Option<u64>, now: Tick) {
        let chunk = self.chunks.pop_front().expect("a chunk is on its way");
        self.agent.uploaded(chunk, stored, now);
    }

    fn on_files(&mut self, words: &[&str], input: &Input, now: Tick) {
        match *words {
            ["staged", id] => {
                let folder = input.option("path").map(str::to_owned);
                self.agent.staged(parse_id(id), Ok(Staged::Ready(folder)));
            }
            [id, "must", "be", "alone"] => self.agent.staged(parse_id(id), Ok(Staged::MustBeAlone)),
            ["cannot", "stage", id] => {
                self.agent.staged(parse_id(id), Err(NotStarted::TaskFault("the disk is full".into())));
            }
            ["checked"] => {
                self.agent.checked(input.list("found").iter().map(|id| parse_id(id)).collect(), now);
            }
            ["collected", id] => {
                let artifacts = input.number("bytes").map(|bytes| Blob { id: BlobId([0; 32]), bytes });
                self.agent.collected(parse_id(id), Collected { artifacts, ..Collected::default() }, now);
            }
            _ => panic!("unknown news of files {words:?}"),
        }
    }
}

fn show_action(action: AgentAction) -> String {
    match action {
        AgentAction::ToMaster(message) => format!("to master: {}", show_to_master(message)),
        AgentAction::ToKeeper(message) => format!("to keeper: {}", show_to_keeper(message)),
        AgentAction::Upload(Upload { id, offset, length, last }) => {
            let last = if last { ", the last" } else { "" };
            format!("to master: log of {}, bytes {offset}..{}{last}", show_id(id), offset + length)
        }
        AgentAction::Stage(staging) => {
            let alone = if staging.is_alone { ", alone in its folder" } else { "" };
            format!("to files: stage {}{alone}", show_id(staging.id))
        }
        AgentAction::Collect(it) => {
            let result = if it.has_succeeded { "succeeded" } else { "has not succeeded" };
            format!("to files: collect {:?} of {}, which {result}", it.patterns, show_id(it.id))
        }
        AgentAction::Check(awaited) => {
            format!("to files: check for {:?}", awaited.iter().map(|file| &file.pattern).collect::<Vec<_>>())
        }
        AgentAction::Scan(_) => "to files: scan".into(),
        AgentAction::Abandon(id) => format!("to files: abandon {}", show_id(id)),
        AgentAction::Release(id) => format!("to files: release {}", show_id(id)),
        AgentAction::ReleaseAllBut(ids) => format!("to files: release all but {}", show_ids(&ids)),
        AgentAction::Disconnect => "disconnect from the master".into(),
        AgentAction::ReplaceKeeper => "replace the keeper".into(),
        AgentAction::Kill(incarnation, id) => {
            format!("kill the processes of {} under incarnation {}", show_id(id), incarnation.bits())
        }
        AgentAction::Exit => "exit".into(),
    }
}

fn show_to_master(message: ToMaster) -> String {
    match message {
        ToMaster::SeesMaster => "sees the master's folder".into(),
        ToMaster::Register(register) => {
            let incarnation = register.incarnation.bits();
            let mut text =
                format!("register incarnation {incarnation}, holding {}", show_ids(&register.held));
            for buried in &register.buried {
                text += &format!(", nothing left of incarnation {}", buried.bits());
            }
            if register.profile.protocol != PROTOCOL {
                text += &format!(", old protocol {}", register.profile.protocol);
            }
            format!("{text}, {}", show_heartbeat(&register.heartbeat))
        }
        ToMaster::Heartbeat(heartbeat) => show_heartbeat(&heartbeat),
        ToMaster::Running(it) => format!("running {}, started {:?} ago", show_id(it.id), it.started_ago),
        ToMaster::Report(report) => format!("report {}", show_report(&report)),
        ToMaster::LookAgain(id) => format!("look again after {}", show_id(id)),
        ToMaster::Arrivals(arrivals) => format!("{} files have arrived", arrivals.files.len()),
        ToMaster::Leave => "leave".into(),
    }
}

fn show_heartbeat(heartbeat: &Heartbeat) -> String {
    let mut text = format!("heartbeat {}", heartbeat.number);
    if heartbeat.draining {
        text += ", draining";
    }
    if let Some(why) = &heartbeat.unfit {
        text += &format!(", unfit: {why}");
    }
    text
}

fn show_to_keeper(message: ToKeeper) -> String {
    match message {
        ToKeeper::Start { assignment, start_by } => {
            let dir = assignment.dir.map_or(String::new(), |dir| format!(" in {dir}"));
            format!("start {}{dir} by {:?}", show_id(assignment.id), start_by.0)
        }
        ToKeeper::Kill(id) => format!("kill {}", show_id(id)),
        ToKeeper::Refuse(id, why) => format!("refuse {}: {}", show_id(id), show_not_started(&why)),
        ToKeeper::Renew(sent_at) => format!("renew leases from {:?}", sent_at.0),
        ToKeeper::Forget(id) => format!("forget {}", show_id(id)),
        ToKeeper::Drain => "drain".into(),
        ToKeeper::StopAll { force: false } => "stop all".into(),
        ToKeeper::StopAll { force: true } => "kill all".into(),
    }
}
