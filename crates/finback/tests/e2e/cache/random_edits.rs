//! Whatever is edited between runs, one with the cache gives what a twin without it gives.

use crate::harness::*;
use fastrand::Rng;
use std::collections::BTreeMap;

const TASKS: usize = 7;
const FILES: usize = 3;

/// A task hashes all that it is given into one of few values, so that some edits change nothing below it.
struct Step {
    needs: Vec<usize>,
    leaves: Leaves,
    file: usize,
    /// Its `cache` names the one file that it reads.
    names_inputs: bool,
    is_cached: bool,
    has_items: bool,
    salt: u8,
    variable: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Leaves {
    Output,
    Artifact,
    /// A file outside the run's folder, which stands for a table.
    Effect,
}

struct Pipeline {
    steps: Vec<Step>,
    files: [u8; FILES],
    parameter: u8,
    day: u8,
}

impl Step {
    /// A task with an effect is not cached, since a hit would not repeat that.
    fn random(number: usize, dice: &mut Rng) -> Self {
        let leaves = dice
            .choice([Leaves::Output, Leaves::Output, Leaves::Artifact, Leaves::Artifact, Leaves::Effect])
            .unwrap();
        Self {
            needs: (0..number).filter(|_| dice.usize(..number + 1) < 2).collect(),
            leaves,
            file: dice.usize(..FILES),
            names_inputs: dice.u8(..4) > 0,
            is_cached: leaves != Leaves::Effect && dice.u8(..6) > 0,
            has_items: leaves == Leaves::Artifact && dice.bool(),
            salt: dice.u8(..2),
            variable: dice.u8(..2),
        }
    }
}

impl Pipeline {
    fn random(dice: &mut Rng) -> Self {
        Self {
            steps: (0..TASKS).map(|number| Step::random(number, dice)).collect(),
            files: [0; FILES],
            parameter: 0,
            day: 1,
        }
    }

    /// Values are few, so that earlier states come back.
    fn edit(&mut self, dice: &mut Rng) {
        let number = dice.usize(..TASKS);
        match dice.u8(..9) {
            0 => self.steps[number].salt ^= 1,
            1 => self.steps[number].variable ^= 1,
            2 => self.steps[number].is_cached = false,
            3 | 4 => self.steps[number] = Step::random(number, dice),
            5 | 6 => self.files[dice.usize(..FILES)] ^= 1,
            7 => self.parameter ^= 1,
            _ => self.day ^= 3,
        }
    }

    fn task(&self, number: usize, may_cache: bool) -> Value {
        let step = &self.steps[number];
        let mut given = format!("echo {} $V $P $FINBACK_DATE $FINBACK_ITEM; cat in{};", step.salt, step.file);
        let mut env = json!({"V": step.variable});
        for &need in &step.needs {
            given += &match self.steps[need].leaves {
                Leaves::Output => {
                    env[format!("N{need}")] = json!(format!("{{{{ tasks.t{need}.outputs.value }}}}"));
                    format!(" echo $N{need};")
                }
                Leaves::Artifact if self.steps[need].has_items => format!(" cat t{need}-a t{need}-b;"),
                Leaves::Artifact => format!(" cat t{need}-;"),
                Leaves::Effect => format!(" cat $T/table-{may_cache}-{need};"),
            };
        }
        let (keep, artifacts) = match step.leaves {
            Leaves::Output => ("echo value=$value >> $FINBACK_OUTPUT".to_owned(), vec![]),
            Leaves::Artifact if step.has_items => {
                (format!("echo $value > t{number}-$FINBACK_ITEM"), vec![format!("t{number}-{{{{ item }}}}")])
            }
            Leaves::Artifact => (format!("echo $value > t{number}-"), vec![format!("t{number}-")]),
            Leaves::Effect => (format!("echo $value > $T/table-{may_cache}-{number}"), vec![]),
        };
        let cache =
            if step.names_inputs { json!({"inputs": [format!("in{}", step.file)]}) } else { json!(true) };
        let mut task = json!({
            "needs": Vec::from_iter(step.needs.iter().map(|need| format!("t{need}"))),
            "env": env,
            "run": format!("value=$(( $({{ {given} }} | cksum | cut -d' ' -f1) % 5 )); {keep}"),
            "artifacts": artifacts,
            "cache": if may_cache && step.is_cached { cache } else { json!(false) },
        });
        if step.has_items {
            task["foreach"] = json!(["a", "b"]);
        }
        task
    }

    /// Returns the results, and how many tasks were reused.
    fn run(&self, sandbox: &Sandbox, verb: &[&str], may_cache: bool) -> (Value, usize) {
        let folder = if may_cache { "cached" } else { "plain" };
        for (number, content) in self.files.iter().enumerate() {
            sandbox.write(&format!("{folder}/in{number}"), content.to_string());
        }
        let mut tasks: BTreeMap<_, _> =
            (0..TASKS).map(|n| (format!("t{n}"), self.task(n, may_cache))).collect();
        let artifacts = tasks.values().flat_map(|task| task["artifacts"].as_array().unwrap());
        let names = String::from_iter(
            artifacts.map(|it| format!(" {}", it.as_str().unwrap().replace("{{ item }}", "[ab]"))),
        );
        let gather = format!("echo files=$(cat /dev/null{names}) > all; cat all >> $FINBACK_OUTPUT");
        tasks.insert(
            "last".into(),
            json!({"needs": Vec::from_iter(tasks.keys()), "run": gather, "artifacts": ["all"]}),
        );
        let file = format!("{folder}/job.yaml");
        sandbox.write(
            &file,
            json!({"files": ["in*"], "params": {"P": self.parameter}, "tasks": tasks}).to_string(),
        );

        let status = sandbox.json(&[verb, &[&file, "--at", &format!("2026-03-0{}", self.day)]].concat());
        let tasks = status["tasks"].as_array().unwrap();
        let outputs = tasks.iter().map(|task| json!([task["name"], task["outputs"]]));
        (outputs.collect(), tasks.iter().filter(|task| task["cached_from"].is_string()).count())
    }
}

fn compare(sandbox: &Sandbox, verb: &[&str], seeds: std::ops::Range<u64>) {
    let mut reused = 0;
    for seed in seeds.clone() {
        let mut dice = Rng::with_seed(seed);
        let mut pipeline = Pipeline::random(&mut dice);
        for round in 0..10 {
            let (results, hits) = pipeline.run(sandbox, verb, true);
            assert_eq!(results, pipeline.run(sandbox, verb, false).0, "seed {seed}, round {round}");
            reused += hits;
            pipeline.edit(&mut dice);
        }
    }
    assert!(reused > 5 * seeds.count(), "only {reused} tasks were reused");
}

#[test]
fn cached_and_uncached_runs_agree_on_two_workers() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "2"]));
    compare(&cluster, &["submit", "--wait"], 0..sized(3, 100));
}

#[test]
fn cached_and_uncached_runs_agree_in_one_folder() {
    compare(&Sandbox::new(), &["run"], 100..sized(102, 200));
}
