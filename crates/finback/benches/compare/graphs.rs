//! Real workflows' graphs, with each task a sleep.

use crate::figures::*;
use crate::harness::*;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

const SLOTS: usize = 32;
const LOWER_BOUND_SECONDS: f64 = 10.0;

struct Graph {
    micros: Vec<u64>,
    parents: Vec<Vec<usize>>,
    children: Vec<Vec<usize>>,
}

impl Graph {
    /// Scaled so that neither its longest path nor its total work allows less than the lower bound.
    fn read(name: &str) -> Option<Self> {
        let file: Value =
            serde_json::from_slice(&std::fs::read(shared(&format!("data/graphs/{name}.json"))).ok()?)
                .unwrap();
        let tasks = file["tasks"].as_array().unwrap();
        let stat = |name: &str| file["stats"][name].as_f64().unwrap();
        let scale = LOWER_BOUND_SECONDS / stat("critical_path_s").max(stat("total_work_s") / SLOTS as f64);
        let index: HashMap<_, _> = tasks.iter().map(|task| &task["id"]).zip(0..).collect();
        let parents: Vec<Vec<usize>> = tasks
            .iter()
            .map(|task| task["parents"].as_array().unwrap().iter().map(|id| index[id]).collect())
            .collect();
        let mut children = vec![Vec::new(); tasks.len()];
        for (task, parents) in parents.iter().enumerate() {
            for &parent in parents {
                children[parent].push(task);
            }
        }
        Some(Self {
            micros: tasks
                .iter()
                .map(|task| (task["runtime_s"].as_f64().unwrap() * scale * 1e6) as u64)
                .collect(),
            parents,
            children,
        })
    }

    fn workflow(&self) -> String {
        let task = |(n, (micros, parents)): (usize, (&u64, &Vec<usize>))| {
            let needs: String = parents.iter().map(|parent| format!("t{parent},")).collect();
            format!("  t{n}: {{run: [sleep, {}], needs: [{needs}]}}\n", *micros as f64 / 1e6)
        };
        format!("tasks:\n{}", self.micros.iter().zip(&self.parents).enumerate().map(task).collect::<String>())
    }

    fn path_from(&self, task: usize, known: &mut HashMap<usize, u64>) -> u64 {
        if !known.contains_key(&task) {
            let below =
                self.children[task].iter().map(|&child| self.path_from(child, known)).max().unwrap_or(0);
            known.insert(task, self.micros[task] + below);
        }
        known[&task]
    }

    /// Seconds for a scheduler that knows every duration, costs nothing, and starts the longest path first.
    fn on_paper(&self) -> f64 {
        let mut known = HashMap::new();
        let mut entry = |task| (self.path_from(task, &mut known), task);
        let mut unmet: Vec<usize> = self.parents.iter().map(Vec::len).collect();
        let mut ready: BinaryHeap<_> =
            (0..unmet.len()).filter(|&task| unmet[task] == 0).map(&mut entry).collect();
        let mut running = BinaryHeap::new();
        let mut now = 0;
        loop {
            while running.len() < SLOTS
                && let Some((_, task)) = ready.pop()
            {
                running.push(Reverse((now + self.micros[task], task)));
            }
            let Some(Reverse((end, task))) = running.pop() else { return now as f64 / 1e6 };
            now = end;
            for &child in &self.children[task] {
                unmet[child] -= 1;
                if unmet[child] == 0 {
                    ready.push(entry(child));
                }
            }
        }
    }
}

pub fn makespans() {
    for name in ["1000genome-52", "rnaseq-197", "soykb-416", "bwa-1004", "montage-2122"] {
        let Some(graph) = Graph::read(name) else { return println!("  not measured: it needs ../shared") };
        // A new master each time, so that nothing is known from an earlier run.
        let run = || {
            let cluster = Cluster::start();
            let _workers =
                ["a", "b"].map(|name| cluster.worker(name, &["--slots", &(SLOTS / 2).to_string()]));
            cluster.write("w.yaml", graph.workflow());
            time_run(&cluster, "w.yaml", graph.micros.len())
        };
        let [ours] = interleave(3, [&run]);
        let paper = graph.on_paper();
        ours.over(&Series(vec![paper; 3])).print(&format!("{name} / {paper:.2} s on paper"), "x");
    }
}
