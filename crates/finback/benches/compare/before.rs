//! This binary against the one that `FINBACK_BEFORE` names. Each figure is a cost, so a ratio over 1 is a step back.

use crate::figures::*;
use crate::fleet::time_pretended_run;
use crate::footprint::time_cold_run;
use crate::harness::*;
use crate::throughput::{chain_of, two_by_two};

const ROUNDS: usize = 11;

pub fn compare() {
    let Some(before) = std::env::var_os("FINBACK_BEFORE") else {
        return println!("  not measured: FINBACK_BEFORE names no other binary");
    };
    let binaries = [env!("CARGO_BIN_EXE_finback").into(), std::fs::canonicalize(before).unwrap()];
    let prepare = |side: usize| {
        let mut cluster = Cluster::prepare(&[]);
        cluster.sandbox.binary.clone_from(&binaries[side]);
        cluster
    };
    row("a cold run", |side| time_cold_run(&prepare(side)));
    for (label, source, tasks) in [
        ("the master, 50,000 tasks", many(50_000, "{run: [/bin/true]}"), 50_000),
        ("the master, 50,000 items", "tasks: {t: {foreach: range(50000), run: [/bin/true]}}".into(), 50_000),
        ("the master, 5,000 calls", "tasks: {t: {foreach: range(5000), workflow: inner}}".into(), 5000),
    ] {
        row(label, |side| time_pretended_run(prepare(side), &source, tasks));
    }

    let setups = [0, 1].map(|side| two_by_two(prepare(side)));
    let clusters = setups.each_ref().map(|(_, cluster)| cluster);
    for (label, source, tasks) in [
        ("a fan-out of 5,000", many(5000, "{run: [/bin/true]}"), 5000),
        ("a chain of 500", chain_of(500), 500),
        ("200 tasks with an artifact", many(200, "{run: 'echo > $FINBACK_TASK', artifacts: ['t*']}"), 200),
    ] {
        row(label, |side| {
            clusters[side].write("w.yaml", &source);
            time_run(clusters[side], "w.yaml", tasks)
        });
    }
    row("50 times `finback exec true`", |side| {
        (0..50).map(|_| time(&mut clusters[side].command(&["exec", "true"])).0).sum()
    });
}

/// `cost` is given 0 for this binary, and 1 for the other.
fn row(label: &str, cost: impl Fn(usize) -> f64) {
    let [ours, theirs] = interleave(ROUNDS, [&|| cost(0), &|| cost(1)]);
    ours.over(&theirs).print(label, "x");
}
