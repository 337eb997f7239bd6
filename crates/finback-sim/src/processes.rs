//! The tasks' processes on one machine.

use crate::Time;
use crate::checker::Checker;
use crate::rng::Rng;
use finback_core::{AttemptId, Exit};
use finback_wire::{Assignment, Work, own_outputs};
use finback_worker::core::Signal;
use finback_workflow::Variables;
use finback_workflow::kind::Ending;
use std::collections::BTreeMap;

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// An attempt's tree of processes.
pub struct Process {
    /// When and how the main process ends, until it has.
    ending: Option<(Time, Exit)>,
    was_signalled: bool,
    /// When the rest of the tree ends.
    leftovers_end: Time,
    ignores_terminate: bool,
    /// The main process's exit, until the keeper collects it.
    pub exit: Option<Exit>,
    pub is_alive: bool,
    pub log_bytes: u64,
    pub outputs: Variables,
}

#[derive(Default)]
pub struct Processes(pub BTreeMap<AttemptId, Process>);

impl Processes {
    pub fn start(&mut self, assignment: &Assignment, now: Time, rng: &mut Rng) {
        let mut outputs = Variables::new();
        let (longest, code) = match &assignment.run {
            Work::Script(script) => {
                outputs.extend((!rng.one_in(4)).then(|| ("value".into(), rng.below(2).to_string())));
                (script.parse().expect("a duration"), i32::from(rng.one_in(12)))
            }
            Work::Resolve => {
                outputs.insert(own_outputs::PIN.into(), rng.bits().to_string());
                (rng.pick(&[30.0, 3000.0]), i32::from(rng.one_in(12)))
            }
            // The only other work is a look for a file.
            _ if rng.one_in(3) => (3.0, 0),
            _ => {
                outputs.extend(
                    [Ending::AWAITED_FOLDER, Ending::AWAITED_PATTERN].map(|name| (name.into(), "x".into())),
                );
                (3.0, Work::NOT_YET)
            }
        };
        let end = now + rng.millis(longest / 3.0, longest);
        let process = Process {
            ending: Some((end, Exit::Code(code))),
            outputs,
            was_signalled: false,
            leftovers_end: if rng.one_in(40) { end + rng.millis(10.0, 30_000.0) } else { now },
            ignores_terminate: rng.one_in(2),
            exit: None,
            is_alive: true,
            log_bytes: if rng.one_in(6) { rng.below(200_000) as u64 } else { 0 },
        };
        self.0.insert(assignment.id, process);
    }

    pub fn signal(&mut self, id: AttemptId, signal: Signal, now: Time, rng: &mut Rng) {
        let Some(process) = self.0.get_mut(&id) else { return };
        if signal != Signal::Kill && process.ignores_terminate {
            return;
        }
        let is_kill = signal == Signal::Kill;
        let end = now + if is_kill { rng.millis(0.1, 10.0) } else { rng.millis(1.0, 3000.0) };
        let number = if is_kill { SIGKILL } else { SIGTERM };
        process.leftovers_end = process.leftovers_end.min(end);
        if process.ending.is_some_and(|(at, _)| end < at) {
            process.ending = Some((end, Exit::Signal(number)));
            process.was_signalled = true;
        }
    }

    pub fn due(&self) -> Option<Time> {
        let alive = self.0.values().filter(|process| process.is_alive);
        alive.map(|process| process.ending.map_or(process.leftovers_end, |(at, _)| at)).min()
    }

    pub fn advance(&mut self, now: Time, checker: &mut Checker) {
        for (&id, process) in self.0.iter_mut().filter(|(_, process)| process.is_alive) {
            if let Some((_, exit)) = process.ending.take_if(|(at, _)| *at <= now) {
                process.exit = Some(exit);
                if !process.was_signalled {
                    checker.exited_by_itself(id, exit, &process.outputs);
                }
            }
            if process.ending.is_none() && process.leftovers_end <= now {
                process.is_alive = false;
                checker.died(id);
            }
        }
    }

    /// Whether the keeper has an exit or the end of a tree to collect.
    pub fn have_exits(&self) -> bool {
        self.0.values().any(|process| process.exit.is_some() || !process.is_alive)
    }

    pub fn kill_all(&mut self, checker: &mut Checker) {
        for id in std::mem::take(&mut self.0).into_keys() {
            checker.died(id);
        }
    }
}
