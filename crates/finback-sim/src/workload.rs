//! Random workflows. A task's `run` is the longest that it takes, in milliseconds.

use crate::dice::Dice;
use finback_engine::VersionRecord;
use finback_engine::store::MemoryStore;
use finback_engine::{Definition, Due, Plan, RunSpec, WorkflowRecord};
use finback_workflow::expression::Template;
use finback_workflow::{Variables, Workflow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::fmt::Write;
use std::sync::Arc;

pub const POOL: &str = "pool";
pub const SCHEDULED: &str = "scheduled";
const CALLED: &str = "called";
/// It is called, and calls.
const MIDDLE: &str = "middle";

/// A pool, two workflows to call, and one with a schedule.
pub fn first_store(machines: usize, now: Timestamp, dice: &mut Dice) -> MemoryStore {
    let (overlap, missed) = dice.pick(&[
        ("skip", "latest"),
        ("skip", "all"),
        ("skip", "skip"),
        ("queue", "all"),
        ("allow", "latest"),
    ]);
    let schedule = format!("schedule: {{every: 4s, timezone: UTC, overlap: {overlap}, missed: {missed}}}\n");
    let sources = [
        (CALLED, tasks(4, dice.pick(&[3, 2000]), machines, &[], dice)),
        (MIDDLE, tasks(2, 3, machines, &[CALLED], dice) + &format!(" call: {{workflow: {CALLED}}}\n")),
        (SCHEDULED, schedule + &tasks(2, dice.pick(&[200, 4000]), machines, &[CALLED, MIDDLE], dice)),
    ];
    let mut store = MemoryStore::default();
    for (name, source) in sources {
        let definition = Definition { version: 1, workflow: parse(&source, name), files: None };
        store.workflows.insert(name.into(), WorkflowRecord::new(name.into(), now));
        store.definitions.insert(name.into(), (definition, now));
    }
    store.pools.insert(POOL.into(), dice.pick(&[1, 2]));
    store
}

/// The same tasks with another variable, so that the ledger's view of the graph stays true.
pub fn next_version(definition: &Definition, now: Timestamp) -> (VersionRecord, Arc<Workflow>) {
    let number = definition.version + 1;
    let mut workflow = Workflow::clone(&definition.workflow);
    workflow.env.insert("VERSION".into(), Template::literal(&number.to_string()));
    let version = VersionRecord {
        number,
        applied_at: now,
        by: None,
        source: String::new(),
        timezone: None,
        files: None,
    };
    (version, Arc::new(workflow))
}

pub fn random_plan(machines: usize, now: Timestamp, dice: &mut Dice) -> Plan {
    // Many tiny tasks make the master queue ahead on workers; long ones outlast leases.
    let (count, longest) = dice.pick(&[(60, 2), (25, 3), (8, 500), (5, 8000), (4, 25_000)]);
    let workflow = parse(&tasks(count, longest, machines, &[CALLED, MIDDLE], dice), "simulated");
    Plan::new(RunSpec::new(workflow, Variables::new(), Due::new(now, &TimeZone::UTC)))
}

fn parse(source: &str, name: &str) -> Arc<Workflow> {
    Arc::new(finback_workflow::parse(source, name, &[]).expect("a valid workflow"))
}

fn tasks(count: usize, longest: u32, machines: usize, callable: &[&str], dice: &mut Dice) -> String {
    let stays = dice.one_in(12);
    let mut source = format!("same_worker: {stays}\ntasks:\n");
    for task in 0..=dice.below(count) {
        let mut keys = Vec::new();
        if task > 0 && dice.one_in(if count > 10 { 6 } else { 2 }) {
            keys.push(format!("needs: [t{}, t{}]", dice.below(task), dice.below(task)));
            if dice.one_in(4) {
                keys.push(format!("when: {}", dice.pick(&["always", "failure", "no_failure"])));
            }
        }
        let calls = !callable.is_empty() && dice.one_in(count.max(8));
        if dice.one_in(count.max(8)) {
            keys.push(format!(
                "foreach: range({}), parallel: {}",
                dice.below(if calls { 4 } else { 7 }),
                dice.pick(&[1, 2, 9])
            ));
            if dice.one_in(3) {
                keys.push("if: item != 1".into());
            }
        } else if !calls && !stays && dice.one_in(40) {
            keys.push("every_worker: true".into());
        }
        let is_for_workers = keys.iter().any(|key| key.starts_with("every_worker"));
        let mut needs_worker = false;
        if calls {
            keys.push(format!("workflow: {}, retries: {}", dice.pick(callable), dice.pick(&[0, 0, 1])));
        } else if !is_for_workers && dice.one_in(count.max(12)) {
            keys.push("approval: Go on?".into());
        } else if !is_for_workers && dice.one_in(count.max(30)) {
            keys.push(format!("wait_for_run: {CALLED}, timeout: 9s"));
        } else {
            keys.push(command(longest, dice));
            needs_worker = true;
        }
        if needs_worker && !stays && dice.one_in(10) {
            keys.push(format!("on: {{worker: m{}}}", dice.below(machines)));
        }
        for (odds, key) in [(10, "timeout: 2s"), (15, "delay: 1500ms"), (20, "allow_failure: true")] {
            let name = key.split(' ').next().unwrap_or_default();
            if dice.one_in(odds) && !keys.iter().any(|other| other.contains(&format!(" {name}"))) {
                keys.push(key.into());
            }
        }
        if keys.iter().any(|key| key.starts_with("foreach") || key.starts_with("every_worker")) {
            for key in &mut keys {
                *key = key.replace("[out]", "['{{ item }}']");
            }
        }
        writeln!(source, " t{task}: {{{}}}", keys.join(", ")).expect("a string takes all");
    }
    if count < 10 && dice.one_in(4) {
        // It fails so often that the rest of its branch gets to run.
        source += " deploy: {run: 3000, timeout: 2s, kill_grace: 0}\n";
        source += dice.pick(&[
            " ask: {needs: deploy, when: failure, approval: Roll back?}\n",
            " tell: {needs: deploy, when: failure, run: 3}\n ask: {needs: tell, approval: Roll back?}\n",
        ]);
        let items = dice.pick(&["", "foreach: range(3), parallel: 1, "]);
        source += &format!(" undo: {{needs: ask, {items}run: 3000, timeout: 2s, kill_grace: 0}}\n");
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
