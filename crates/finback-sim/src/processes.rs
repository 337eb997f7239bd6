//! The tasks' processes on one machine.

use crate::dice::{Dice, Time};
use crate::ledger::Ledger;
use finback_core::{AttemptId, Exit};
use finback_wire::{Assignment, Work};
use finback_worker::core::Signal;
use std::collections::BTreeMap;

pub struct Process {
    /// When and how the main process ends, until it has.
    ending: Option<(Time, Exit)>,
    was_signalled: bool,
    /// When the rest of the tree ends.
    leftovers_end: Time,
    ignores_terminate: bool,
    /// For the keeper to collect.
    pub exit: Option<Exit>,
    pub is_alive: bool,
    pub log_bytes: u64,
}

#[derive(Default)]
pub struct Processes(pub BTreeMap<AttemptId, Process>);

impl Processes {
    pub fn start(&mut self, assignment: &Assignment, now: Time, dice: &mut Dice) {
        let Work::Script(script) = &assignment.run else { unreachable!("simulated tasks are scripts") };
        let longest: f64 = script.parse().expect("a duration");
        let end = now + dice.span(longest / 3.0, longest);
        let process = Process {
            ending: Some((end, Exit::Code(i32::from(dice.one_in(12))))),
            was_signalled: false,
            leftovers_end: if dice.one_in(40) { end + dice.span(10.0, 30_000.0) } else { now },
            ignores_terminate: dice.one_in(2),
            exit: None,
            is_alive: true,
            log_bytes: if dice.one_in(6) { dice.below(200_000) as u64 } else { 0 },
        };
        self.0.insert(assignment.id, process);
    }

    pub fn signal(&mut self, id: AttemptId, signal: Signal, now: Time, dice: &mut Dice) {
        let Some(process) =
            self.0.get_mut(&id).filter(|process| signal == Signal::Kill || !process.ignores_terminate)
        else {
            return;
        };
        let (end, number) = if signal == Signal::Kill {
            (now + dice.span(0.1, 10.0), 9)
        } else {
            (now + dice.span(1.0, 3000.0), 15)
        };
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

    pub fn advance(&mut self, now: Time, ledger: &mut Ledger) {
        for (&id, process) in self.0.iter_mut().filter(|(_, process)| process.is_alive) {
            if let Some((_, exit)) = process.ending.take_if(|(at, _)| *at <= now) {
                process.exit = Some(exit);
                if !process.was_signalled {
                    ledger.exited_by_itself(id, exit);
                }
            }
            if process.ending.is_none() && process.leftovers_end <= now {
                process.is_alive = false;
                ledger.died(id);
            }
        }
    }

    pub fn have_news(&self) -> bool {
        self.0.values().any(|process| process.exit.is_some() || !process.is_alive)
    }

    pub fn kill_all(&mut self, ledger: &mut Ledger) {
        for id in std::mem::take(&mut self.0).into_keys() {
            ledger.died(id);
        }
    }
}
