//! The inputs and answers of the `keeper_*.txt` transcripts.

use crate::Machine;
use crate::notation::{Input, parse_id, show_id, show_ids, show_report};
use finback_core::Incarnation;
use finback_core::time::Tick;
use finback_wire::NotStarted;
use finback_worker::core::{Keeper, KeeperAction, Remains, Signal, ToAgent, ToKeeper};
use std::time::Duration;

pub struct KeeperUnderTest(Keeper);

impl Default for KeeperUnderTest {
    fn default() -> Self {
        Self(Keeper::new(Incarnation::from_bits(1), Vec::new(), Vec::new()))
    }
}

impl Machine for KeeperUnderTest {
    fn apply(&mut self, input: &Input, now: Tick) {
        let keeper = &mut self.0;
        match input.words[..] {
            ["agent", "attaches"] => {
                keeper.attach(input.number("slots").unwrap_or(1) as u32, input.list("gpus"));
            }
            ["agent:", ref words @ ..] => keeper.receive(parse_message(words, input), now),
            ["cannot", "spawn", id] => {
                keeper.spawn_failed(parse_id(id), NotStarted::TaskFault("no such program".into()), now);
            }
            ["main", "process", "of", id, "exits"] => keeper.exited(parse_id(id), input.exit(), now),
            ["last", "process", "of", id, "exits"] => keeper.gone(parse_id(id), Remains::default(), now),
            ["only", "process", "of", id, "exits"] => {
                keeper.exited(parse_id(id), input.exit(), now);
                keeper.gone(parse_id(id), Remains::default(), now);
            }
            _ => panic!("unknown input {:?}", input.words),
        }
    }

    fn tick(&mut self, now: Tick) -> Vec<String> {
        self.0.tick(now);
        std::iter::from_fn(|| self.0.next_action()).map(show_action).collect()
    }

    fn next_wake(&self) -> Option<Tick> {
        self.0.next_wake()
    }
}

fn parse_message(words: &[&str], input: &Input) -> ToKeeper {
    match *words {
        ["start", id] => {
            let start_by = input.time("by").unwrap_or(Tick(Duration::MAX));
            ToKeeper::Start { assignment: input.assignment(id), start_by }
        }
        ["drain"] => ToKeeper::Drain,
        ["stop", "all"] => ToKeeper::StopAll { force: false },
        ["kill", "all"] => ToKeeper::StopAll { force: true },
        ["kill", id] => ToKeeper::Kill(parse_id(id)),
        ["refuse", id] => ToKeeper::Refuse(parse_id(id), NotStarted::TaskFault("the disk is full".into())),
        ["renew", "leases"] => ToKeeper::Renew(input.time("from").expect("a renewal has a `from`")),
        ["forget", id] => ToKeeper::Forget(parse_id(id)),
        _ => panic!("unknown message from the agent {words:?}"),
    }
}

fn show_action(action: KeeperAction) -> String {
    match action {
        KeeperAction::Spawn(assignment) => match assignment.env.get("CUDA_VISIBLE_DEVICES") {
            Some(gpus) => format!("spawn {} with CUDA_VISIBLE_DEVICES={gpus:?}", show_id(assignment.id)),
            None => format!("spawn {}", show_id(assignment.id)),
        },
        KeeperAction::Signal(id, Signal::Terminate) => format!("SIGTERM to {}", show_id(id)),
        KeeperAction::Signal(id, Signal::Kill) => format!("SIGKILL to {}", show_id(id)),
        KeeperAction::Record(ended) => format!("to journal: record {}", show_report(&ended.report)),
        KeeperAction::Discard(id) => format!("to journal: discard {}", show_id(id)),
        KeeperAction::Tell(message) => format!("to agent: {}", show_to_agent(message)),
    }
}

fn show_to_agent(message: ToAgent) -> String {
    match message {
        ToAgent::Attached(attached) => {
            let ids: Vec<_> = attached.held.iter().map(|&(id, _)| id).collect();
            let mut text = format!("attached, holding {}", show_ids(&ids));
            for (id, lease) in attached.held {
                if let Some(lease) = lease {
                    text += &format!(
                        ", {} has a lease of {lease:?} from {:?}",
                        show_id(id),
                        attached.renewed_at.0
                    );
                }
            }
            text
        }
        ToAgent::Started { id, at } => format!("started {} at {:?}", show_id(id), at.0),
        ToAgent::Spooled { id, bytes, .. } => format!("spooled {} {bytes} bytes", show_id(id)),
        ToAgent::Ended(ended) if ended.artifacts.is_empty() => format!("ended {}", show_id(ended.report.id)),
        ToAgent::Ended(ended) => format!("ended {}, collect {:?}", show_id(ended.report.id), ended.artifacts),
        ToAgent::Renewed => "renewed".into(),
    }
}
