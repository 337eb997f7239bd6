//! Random workflows. A task's `run` is the longest that it takes, in milliseconds.

use crate::dice::Dice;
use finback_engine::{Plan, RunSpec};
use std::fmt::Write;

pub fn random_plan(machines: usize, dice: &mut Dice) -> Plan {
    // Many tiny tasks make the master queue ahead on workers; long ones outlast leases.
    let (count, longest) = dice.pick(&[(60, 2), (25, 3), (8, 500), (5, 8000), (4, 25_000)]);
    let mut source = String::from("tasks:\n");
    for task in 0..=dice.below(count) {
        let longest = if dice.one_in(15) { 3000 } else { longest };
        let mut keys = format!(
            "run: {longest}, retries: {}, kill_grace: {}",
            dice.pick(&[0, 0, 1, 3]),
            dice.pick(&["0", "1s", "20s"])
        );
        if task > 0 && dice.one_in(if count > 10 { 6 } else { 2 }) {
            keys += &format!(", needs: [t{}, t{}]", dice.below(task), dice.below(task));
        }
        for (odds, key) in [
            (10, "timeout: 2s"),
            (15, "delay: 1500ms"),
            (10, "on_lost: fail"),
            (10, "lease: 3s"),
            (30, "lease: 25s"),
        ] {
            if dice.one_in(odds) && !keys.contains(key.split(' ').next().unwrap_or_default()) {
                keys += &format!(", {key}");
            }
        }
        if dice.one_in(10) {
            keys += &format!(", on: {{worker: m{}}}", dice.below(machines));
        }
        writeln!(source, " t{task}: {{{keys}}}").expect("a string takes all");
    }
    let workflow = finback_workflow::parse(&source, "simulated").expect("a valid workflow");
    Plan::new(RunSpec {
        workflow,
        dir: None,
        scheduled_at: String::new(),
        date: jiff::civil::Date::default(),
    })
}
