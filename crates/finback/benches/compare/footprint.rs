//! What Finback costs when it does little.

use crate::figures::*;
use crate::harness::*;

fn proportional_megabytes(pid: u32) -> f64 {
    process(pid).smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Pss"] as f64 / 1e6
}

fn wake_ups(pid: u32) -> u64 {
    process(pid)
        .tasks()
        .unwrap()
        .flatten()
        .map(|thread| thread.status().unwrap().voluntary_ctxt_switches.unwrap())
        .sum()
}

pub fn idle() {
    const WATCHED_FOR: Duration = Duration::from_secs(30);
    /// Spare threads end after 10 s.
    const SETTLING: Duration = Duration::from_secs(12);
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &[]);
    cluster.ok(&["exec", "true"]);
    std::thread::sleep(SETTLING);
    let processes =
        [("master", cluster.master().pid()), ("agent", worker.pid()), ("keeper", cluster.keeper(&worker))];
    let before = processes.map(|(_, pid)| wake_ups(pid));
    std::thread::sleep(WATCHED_FOR);
    for ((name, pid), before) in processes.into_iter().zip(before) {
        print(&format!("{name}, proportional set size"), proportional_megabytes(pid), "MB");
        print(
            &format!("{name}, wake-ups for each heartbeat"),
            (wake_ups(pid) - before) as f64 * 3.0 / WATCHED_FOR.as_secs_f64(),
            "",
        );
    }
}

/// Milliseconds for a `finback run` of one task, in the sandbox's new data folder.
pub fn time_cold_run(sandbox: &Sandbox) -> f64 {
    sandbox.write("w.yaml", "tasks: {t: {run: [touch, ran]}}");
    let seconds = time(&mut sandbox.command(&["run", "w.yaml"])).0;
    assert!(sandbox.path("ran").exists());
    1000.0 * seconds
}

pub fn cold_run() {
    let run = || time_cold_run(&Sandbox::new());
    let sandbox = Sandbox::new();
    let [ours, xargs] = interleave(21, [&run, &|| 1000.0 * time_xargs(&sandbox, 200, 1) / 200.0]);
    ours.print("finback run", "ms");
    xargs.print("xargs -P1, a step", "ms");
    ours.over(&xargs).print("Finback / xargs", "x");
}
