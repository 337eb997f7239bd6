//! What ten times the work costs, and how others fare beside it.

mod cases;
mod probes;

use crate::figures::*;
use crate::harness::*;
use crate::throughput::two_by_two;
use cases::{CASES, Case, Store};
use std::cell::RefCell;

const ROUNDS: usize = 3;

/// Runs the part of a case that counts.
type Measure<'a> = &'a dyn Fn(&dyn Fn());

/// `FINBACK_CASE` chooses those whose label holds its text.
fn chosen_cases() -> impl Iterator<Item = &'static Case> {
    let wanted = std::env::var("FINBACK_CASE").unwrap_or_default();
    CASES.iter().filter(move |case| case.label.contains(&wanted))
}

fn start(case: &Case) -> ([Worker; 2], Cluster) {
    let postgres = (case.store == Store::Postgres).then(|| Postgres::with("-c fsync=on"));
    two_by_two(Cluster::prepare_on(postgres, &[]))
}

pub fn ten_times() {
    for case in chosen_cases() {
        let [large, usual] = interleave(ROUNDS, [&|| cost(case, 10 * case.size), &|| cost(case, case.size)]);
        usual.print(&format!("{}, {}", case.label, case.size), "ms");
        large.over(&usual).print("  ten times that / that", "x");
    }
}

/// The milliseconds of CPU that the master, the agents and the keepers take. With PostgreSQL it is the time that
/// passes, since the server does the work.
fn cost(case: &Case, size: usize) -> f64 {
    let (workers, cluster) = &mut start(case);
    let of_workers = workers.iter().flat_map(|worker| [worker.pid(), cluster.keeper(worker)]);
    let pids: Vec<_> = of_workers.chain([cluster.master().pid()]).collect();
    let began = Instant::now();
    let spent = || match case.store {
        Store::Sqlite => pids.iter().copied().map(cpu_seconds).sum(),
        Store::Postgres => began.elapsed().as_secs_f64(),
    };
    let seconds = RefCell::new(0.0);
    (case.run)(cluster, size, &|work| {
        let before = spent();
        work();
        seconds.replace(spent() - before);
    });
    1000.0 * seconds.into_inner()
}

pub fn beside() {
    for case in chosen_cases().filter(|case| !case.restarts_master) {
        let (_workers, cluster) = &mut start(case);
        let _worker = cluster.worker("probe", &["--label", "dedicated=probe"]);
        let prober = probes::Prober::new(cluster);
        let master = cluster.master().pid();
        println!("  {}, {}", case.label, 10 * case.size);
        (case.run)(cluster, 10 * case.size, &|work| {
            // This makes the kernel forget the process's peak so far.
            std::fs::write(format!("/proc/{master}/clear_refs"), "5").unwrap();
            let before = Cluster::peak_memory(master);
            let slowest = prober.slowest_during(work);
            print("  the slowest heartbeat", slowest.heartbeat.as_secs_f64() * 1e3, "ms");
            print("  the slowest `exec true`", slowest.exec.as_secs_f64() * 1e3, "ms");
            print(
                "  the master's memory grows by",
                Cluster::peak_memory(master).saturating_sub(before) as f64,
                "MiB",
            );
        });
    }
}
