//! Times the release binary beside its baselines. docs/performance.md explains each row.
//!
//!     cargo bench -p finback --bench compare [-- ROW…]

#![allow(clippy::unwrap_used)]

mod before;
mod console;
mod costs;
mod failover;
mod figures;
mod fleet;
mod footprint;
mod graphs;
mod growth;
#[path = "../../tests/e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod harness;
mod projects;
mod python;
mod rpc;
mod throughput;
mod transfers;
mod triggers;

const ROWS: [(&str, fn()); 27] = [
    ("fan-out", throughput::fan_out),
    ("chain", throughput::chain),
    ("scripts", costs::scripts),
    ("kinds", costs::kinds),
    ("functions", python::functions),
    ("pandas", python::pandas),
    ("cached", python::cached),
    ("containers", python::containers),
    ("api", costs::single_runs),
    ("triggers", triggers::starts),
    ("idle-triggers", triggers::idle),
    ("projects", projects::thousand),
    ("growth", growth::ten_times),
    ("beside", growth::beside),
    ("postgres", throughput::postgres),
    ("failover", failover::gaps),
    ("graphs", graphs::makespans),
    ("master", fleet::master_alone),
    ("million", fleet::million_tasks),
    ("workers", fleet::ten_thousand_workers),
    ("rpc", rpc::echo),
    ("log", transfers::log),
    ("artifact", transfers::artifact),
    ("console", console::pages),
    ("idle", footprint::idle),
    ("cold", footprint::cold_run),
    ("before", before::compare),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = ROWS.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&word.as_str())), "the rows are {names:?}");
    for (name, row) in
        ROWS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n{name}");
        row();
    }
}
