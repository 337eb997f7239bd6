//! Random workflows. A task's `run` is the longest that it takes, in milliseconds.

use crate::projects::add_team;
use crate::rng::Rng;
use finback_engine::VersionRecord;
use finback_engine::store::MemoryStore;
use finback_engine::{Definition, Due, Plan, RunSpec, WorkflowRecord};
use finback_workflow::expression::{Escape, Template};
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Name, Project, Variables, Workflow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::fmt::Write;
use std::sync::Arc;

pub const POOL: &str = "pool";
pub const SCHEDULED: &str = "scheduled";
/// It has a webhook, a file trigger and `concurrency`.
pub const TRIGGERED: &str = "triggered";
pub const HOURLY: &str = "hourly";
/// It runs after each success of [`TRIGGERED`].
pub const FOLLOWER: &str = "follower";
/// It runs after each whole hour of [`HOURLY`].
pub const ROLL_UP: &str = "roll-up";
pub const CALLED: &str = "called";
/// The workflow that is called and itself calls another.
pub const MIDDLE: &str = "middle";
const WAIT_FOR_FILE: Kind = Kind {
    name: "wait_for_file",
    doc: "",
    fields: &[Field::required("path", Shape::Text(Escape::None), "")],
    polls: true,
    is_bridged: false,
};

/// The store at the start: a pool, two workflows to call, two with schedules, and three with triggers.
pub fn first_store(machines: usize, now: Timestamp, rng: &mut Rng) -> MemoryStore {
    let (overlap, missed) = rng.pick(&[
        ("skip", "latest"),
        ("skip", "all"),
        ("skip", "skip"),
        ("queue", "all"),
        ("allow", "latest"),
    ]);
    let schedule = format!("schedule: {{every: 4s, timezone: UTC, overlap: {overlap}, missed: {missed}}}\n");
    let limit = rng.pick(&["", "", "", "concurrency: {limit: 2}\n"]).to_owned();
    let follows = |after: &str| format!("triggers: {{after: {after}}}\ntasks: {{t: {{run: 3}}}}");
    let sources = [
        (TRIGGERED, triggers(rng) + &tasks(2, rng.pick(&[200, 4000]), machines, &[CALLED], rng)),
        (FOLLOWER, follows(TRIGGERED)),
        (HOURLY, "schedule: {cron: '@hourly', timezone: UTC}\ntasks: {t: {run: 2000}}".into()),
        (ROLL_UP, follows(&format!("{{workflows: {HOURLY}, per: hour}}"))),
        (CALLED, limit + &tasks(4, rng.pick(&[3, 2000]), machines, &[], rng)),
        (MIDDLE, tasks(2, 3, machines, &[CALLED], rng) + &format!(" call: {{workflow: {CALLED}}}\n")),
        (SCHEDULED, schedule + &tasks(2, rng.pick(&[200, 4000]), machines, &[CALLED, MIDDLE], rng)),
    ];
    let mut store = MemoryStore::default();
    for (name, source) in sources {
        let name = Name::in_default(name);
        let definition = Definition { version: 1, workflow: parse(&source, &name), files: None };
        store.workflows.insert(name.clone(), WorkflowRecord::new(name.clone(), now));
        store.definitions.insert(name, (definition, now));
    }
    store.pools.insert(Name::in_default(POOL), rng.pick(&[1, 2]));
    if rng.one_in(3) {
        add_team(&mut store, rng);
    }
    store
}

fn triggers(rng: &mut Rng) -> String {
    let limit = rng.pick(&[1, 1, 2]);
    let key = rng.pick(&["", "key: '{{ params.target }}', "]);
    let then = rng.pick(&["queue", "queue", "skip", "replace"]);
    format!(
        "params: {{event: '', target: '0'}}
concurrency: {{limit: {limit}, {key}then: {then}}}
triggers:
  - webhook: {{secret: HOOK, params: {{event: '{{{{ body.id }}}}', target: '{{{{ body.target }}}}'}}}}
  - file: {{path: /in/*, stable_for: 2s, params: {{event: '{{{{ file.path }}}} {{{{ file.size }}}}'}}}}
"
    )
}

/// The next version has the same tasks and another variable, so that the checker's view of the graph stays true.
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
        commit: None,
        files: None,
    };
    (version, Arc::new(workflow))
}

pub fn random_plan(project: &Project, machines: usize, now: Timestamp, rng: &mut Rng) -> Plan {
    // Many tiny tasks make the master queue ahead on workers; long ones outlast leases.
    let (count, longest) = rng.pick(&[(60, 2), (25, 3), (8, 500), (5, 8000), (4, 25_000)]);
    // Only the first machine is sure to serve every project.
    let machines = if project.is_default() { machines } else { 1 };
    let source = tasks(count, longest, machines, &[CALLED, MIDDLE], rng);
    let workflow = parse(&source, &project.name("simulated"));
    Plan::new(RunSpec::new(workflow, Variables::new(), Due::new(now, &TimeZone::UTC)))
}

fn parse(source: &str, name: &Name) -> Arc<Workflow> {
    Arc::new(
        finback_workflow::parse_in(&name.project, source, &name.local, &[WAIT_FOR_FILE])
            .expect("a valid workflow"),
    )
}

/// The YAML of up to `count` random tasks, which may call the workflows in `callable`.
fn tasks(count: usize, longest: u32, machines: usize, callable: &[&str], rng: &mut Rng) -> String {
    let same_worker = rng.one_in(12);
    let artifact_odds = rng.pick(&[12, 12, 12, 2]);
    let reuses = rng.one_in(3);
    let mut source = format!("same_worker: {same_worker}\ntasks:\n");
    for task in 0..=rng.below(count) {
        let mut keys = Vec::new();
        if task > 0 && rng.one_in(if count > 10 { 6 } else { 2 }) {
            keys.push(format!("needs: [t{}, t{}]", rng.below(task), rng.below(task)));
            if rng.one_in(4) {
                keys.push(format!("when: {}", rng.pick(&["always", "failure", "no_failure"])));
            }
        }
        let calls = !callable.is_empty() && rng.one_in(count.max(8));
        if rng.one_in(count.max(8)) {
            keys.push(format!(
                "foreach: range({}), parallel: {}",
                rng.below(if calls { 4 } else { 7 }),
                rng.pick(&[1, 2, 9])
            ));
            if rng.one_in(3) {
                keys.push("if: item != 1".into());
            }
        } else if !calls && !same_worker && rng.one_in(40) {
            keys.push("every_worker: true".into());
        }
        let is_for_workers = keys.iter().any(|key| key.starts_with("every_worker"));
        let mut needs_worker = false;
        if calls {
            keys.push(format!(
                "workflow: {{name: {}, project: default}}, retries: {}",
                rng.pick(callable),
                rng.pick(&[0, 0, 1])
            ));
        } else if !is_for_workers && rng.one_in(count.max(12)) {
            keys.push("approval: Go on?".into());
        } else if !is_for_workers && rng.one_in(count.max(30)) {
            keys.push(format!("wait_for_run: {{workflow: {CALLED}, project: default}}, timeout: 9s"));
        } else if !is_for_workers && rng.one_in(count.max(20)) {
            keys.push("wait_for_file: /in".into());
        } else {
            keys.push(command(longest, artifact_odds, rng));
            if reuses {
                keys.extend(reuse_keys(is_for_workers, rng));
            }
            needs_worker = true;
        }
        if needs_worker && !same_worker && rng.one_in(10) {
            keys.push(format!("on: {{worker: m{}}}", rng.below(machines)));
        }
        for (odds, key) in [(10, "timeout: 2s"), (15, "delay: 1500ms"), (20, "allow_failure: true")] {
            let name = key.split(' ').next().unwrap_or_default();
            if rng.one_in(odds) && !keys.iter().any(|other| other.contains(&format!(" {name}"))) {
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
    if count < 10 && rng.one_in(4) {
        source += &rollback_tasks(rng);
    }
    source
}

/// The keys with which a task takes results, or versions of packages, from other runs.
fn reuse_keys(is_for_workers: bool, rng: &mut Rng) -> impl Iterator<Item = String> {
    let cache = format!("cache: {{inputs: [{}], ignore: [time]}}", rng.pick(&["", "", "in"]));
    let cache = (!is_for_workers && !rng.one_in(3)).then_some(cache);
    cache.into_iter().chain(rng.one_in(4).then(|| format!("python: {{packages: [p{}]}}", rng.below(3))))
}

/// A deployment, an approval to roll it back, and the rollback.
fn rollback_tasks(rng: &mut Rng) -> String {
    // The deployment times out so often that the tasks that handle its failure get to run.
    let deploy = " deploy: {run: 3000, timeout: 2s, kill_grace: 0}\n";
    let ask = rng.pick(&[
        " ask: {needs: deploy, when: failure, approval: Roll back?}\n",
        " tell: {needs: deploy, when: failure, run: 3}\n ask: {needs: tell, approval: Roll back?}\n",
    ]);
    let items = rng.pick(&["", "foreach: range(3), parallel: 1, "]);
    format!("{deploy}{ask} undo: {{needs: ask, {items}run: 3000, timeout: 2s, kill_grace: 0}}\n")
}

/// The keys of a task that runs a command on a worker.
fn command(longest: u32, artifact_odds: usize, rng: &mut Rng) -> String {
    let longest = if rng.one_in(15) { 3000 } else { longest };
    let mut keys = format!(
        "run: {longest}, retries: {}, kill_grace: {}",
        rng.pick(&[0, 0, 1, 3]),
        rng.pick(&["0", "1s", "20s"])
    );
    for (odds, key) in [
        (10, "on_lost: fail"),
        (10, "lease: 3s"),
        (30, "lease: 25s"),
        (5, "pool: pool"),
        (15, "priority: 1"),
        (artifact_odds, "artifacts: [out]"),
        (15, "gpus: 1"),
        (20, "cpus: 2"),
        (30, "queue_timeout: 3s"),
    ] {
        if rng.one_in(odds) && !keys.contains(key.split(' ').next().unwrap_or_default()) {
            keys += &format!(", {key}");
        }
    }
    keys
}
