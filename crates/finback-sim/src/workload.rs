//! Random workflows. A task's `run` is the longest that it takes, in milliseconds.

use crate::dice::Dice;
use finback_engine::{Definition, Due, Plan, Recovered, RunSpec, WorkflowRecord};
use finback_workflow::{Variables, Workflow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::fmt::Write;
use std::sync::Arc;

pub const POOL: &str = "pool";
pub const SCHEDULED: &str = "scheduled";
const CALLED: &str = "called";

/// A pool, a workflow to call, and one with a schedule.
pub fn library(machines: usize, now: Timestamp, dice: &mut Dice) -> Recovered {
    let (overlap, missed) = dice.pick(&[
        ("skip", "latest"),
        ("skip", "all"),
        ("skip", "skip"),
        ("queue", "all"),
        ("allow", "latest"),
    ]);
    let schedule = format!("schedule: {{every: 4s, timezone: UTC, overlap: {overlap}, missed: {missed}}}\n");
    let sources = [
        (CALLED, tasks(4, dice.pick(&[3, 2000]), machines, false, dice)),
        (SCHEDULED, schedule + &tasks(2, dice.pick(&[200, 4000]), machines, true, dice)),
    ];
    let workflows = sources.map(|(name, source)| {
        (
            WorkflowRecord::new(name.into(), now),
            Definition { version: 1, workflow: parse(&source, name), files: None },
        )
    });
    Recovered {
        workflows: workflows.into(),
        pools: [(POOL.into(), dice.pick(&[1, 2]))].into(),
        ..Recovered::default()
    }
}

pub fn random_plan(machines: usize, now: Timestamp, dice: &mut Dice) -> Plan {
    // Many tiny tasks make the master queue ahead on workers; long ones outlast leases.
    let (count, longest) = dice.pick(&[(60, 2), (25, 3), (8, 500), (5, 8000), (4, 25_000)]);
    let workflow = parse(&tasks(count, longest, machines, true, dice), "simulated");
    Plan::new(RunSpec::new(workflow, Variables::new(), Due::new(now, &TimeZone::UTC)))
}

fn parse(source: &str, name: &str) -> Arc<Workflow> {
    Arc::new(finback_workflow::parse(source, name, &[]).expect("a valid workflow"))
}

fn tasks(count: usize, longest: u32, machines: usize, may_call: bool, dice: &mut Dice) -> String {
    let stays = dice.one_in(12);
    let mut source = format!("same_worker: {stays}\ntasks:\n");
    for task in 0..=dice.below(count) {
        let mut keys = Vec::new();
        if task > 0 && dice.one_in(if count > 10 { 6 } else { 2 }) {
            keys.push(format!("needs: [t{}, t{}]", dice.below(task), dice.below(task)));
            keys.extend(
                dice.one_in(4).then(|| format!("when: {}", dice.pick(&["always", "failure", "no_failure"]))),
            );
        }
        let calls = may_call && dice.one_in(count.max(8));
        if dice.one_in(count.max(8)) {
            keys.push(format!(
                "foreach: range({}), parallel: {}",
                dice.below(if calls { 4 } else { 7 }),
                dice.pick(&[1, 2, 9])
            ));
            keys.extend(dice.one_in(3).then(|| "if: item != 1".into()));
        } else if !calls && !stays && dice.one_in(40) {
            keys.push("every_worker: true".into());
        }
        keys.push(if calls { format!("workflow: {CALLED}") } else { command(longest, dice) });
        if !calls && !stays && dice.one_in(10) {
            keys.push(format!("on: {{worker: m{}}}", dice.below(machines)));
        }
        for (odds, key) in [(10, "timeout: 2s"), (15, "delay: 1500ms"), (20, "allow_failure: true")] {
            keys.extend(dice.one_in(odds).then(|| key.into()));
        }
        if keys.iter().any(|key| key.starts_with("foreach") || key.starts_with("every_worker")) {
            keys.iter_mut().for_each(|key| *key = key.replace("[out]", "['{{ item }}']"));
        }
        writeln!(source, " t{task}: {{{}}}", keys.join(", ")).expect("a string takes all");
    }
    source
}

fn command(longest: u32, dice: &mut Dice) -> String {
    let longest = if dice.one_in(15) { 3000 } else { longest };
    let mut keys = format!(
        "run: {longest}, retries: {}, kill_grace: {}",
        dice.pick(&[0, 0, 1, 3]),
        dice.pick(&["0", "1s", "20s"])
    );
    for (odds, key) in [
        (10, "on_lost: fail"),
        (10, "lease: 3s"),
        (30, "lease: 25s"),
        (5, "pool: pool"),
        (15, "priority: 1"),
        (12, "artifacts: [out]"),
        (15, "gpus: 1"),
        (20, "cpus: 2"),
        (30, "queue_timeout: 3s"),
    ] {
        if dice.one_in(odds) && !keys.contains(key.split(' ').next().unwrap_or_default()) {
            keys += &format!(", {key}");
        }
    }
    keys
}
