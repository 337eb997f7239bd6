//! Runs the simulator over many seeds. `FINBACK_SEEDS=1234` replays one, and `FINBACK_SEEDS=0..100000` runs a range.

use finback_sim::{Tally, simulate};
use std::ops::Range;

const QUICK: Range<u64> = 0..400;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("FINBACK_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("FINBACK_SEEDS is N or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => Some(number(from)..number(to)),
        None => Some(number(&text)..number(&text) + 1),
    }
}

fn play(seed: u64) -> Tally {
    std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("replay with FINBACK_SEEDS={seed}"))
}

#[test]
fn the_promises_hold_under_seeded_faults() {
    let seeds = chosen_seeds().unwrap_or(QUICK);
    let mut total = Tally::new();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let shares = (0..threads).map(|first| seeds.clone().skip(first).step_by(threads));
        let running: Vec<_> =
            shares.map(|share| scope.spawn(|| share.map(play).collect::<Vec<_>>())).collect();
        let tallies = running.into_iter().flat_map(|thread| thread.join().expect("a promise is broken"));
        for (what, count) in tallies.flatten() {
            *total.entry(what).or_default() += count;
        }
    });
    println!("seeds {seeds:?}: {total:?}");
    if seeds == QUICK {
        for what in [
            "succeeded",
            "failed",
            "timed_out",
            "cancelled",
            "lost",
            "late results",
            "given back",
            "kills by the agent",
            "retries by users",
            "reruns",
            "approve",
            "reject",
            "mark_succeeded",
            "callers that followed",
            "failures handled",
            "results put off",
            "requests to the store",
            "failed reads",
            "retries with the latest version",
            "schedule",
            "skipped firings",
            "workflow",
            "items",
            "starts in a pool",
            "transfers",
            "looks for a file",
            "checks for files",
            "takeovers",
            "fenced commits",
            "webhook",
            "file",
            "after",
            "periods",
            "repeated deliveries",
            "skipped events",
            "queued runs",
            "runs held in maintenance",
            "cache hits",
            "unchanged folders",
            "probes",
            "starts under a cap",
        ] {
            assert!(total.get(what) > Some(&10), "the seeds hardly reach: {what}");
        }
    }
}

#[test]
fn a_seed_always_plays_out_the_same() {
    for seed in 0..20 {
        assert_eq!(simulate(seed), simulate(seed));
    }
}
