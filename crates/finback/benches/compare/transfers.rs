//! A gigabyte on its way, against a synced copy.

use crate::figures::*;
use crate::harness::*;

const BYTES: u64 = 1_000_000_000;
const ROUNDS: usize = 5;

fn rate(seconds: f64) -> f64 {
    BYTES as f64 / 1e6 / seconds
}

fn time_script(sandbox: &Sandbox, script: &str) -> f64 {
    time(sandbox.program("sh").args(["-c", script])).0
}

pub fn log() {
    let command = format!("head -c {BYTES} /dev/zero");
    let peak = std::cell::Cell::new(0);
    let finback = || {
        let cluster = Cluster::start();
        let worker = cluster.worker("w", &[]);
        cluster.write("w.yaml", format!("tasks: {{t: {{run: {command}}}}}"));
        let began = Instant::now();
        let run = time(&mut cluster.command(&["submit", "w.yaml", "--wait"])).1;
        // Asking for the last byte waits for a log that trails its result.
        let last_byte = cluster.owner().get(&format!("/api/v1/runs/{run}/log?task=t&offset={}", BYTES - 1));
        assert_eq!(last_byte.body, "\0");
        let seconds = began.elapsed().as_secs_f64();
        for pid in [cluster.master().pid(), worker.pid(), cluster.keeper(&worker)] {
            peak.set(peak.get().max(Cluster::peak_memory(pid)));
        }
        rate(seconds)
    };
    let copy = || rate(time_script(&Sandbox::new(), &format!("{command} | cat > log; sync log")));
    let [ours, copy] = interleave(ROUNDS, [&finback, &copy]);
    ours.print("Finback, until it is on the master", "MB/s");
    copy.print("piped to a file and synced", "MB/s");
    ours.over(&copy).print("Finback / that", "x");
    print("peak memory of master, agent or keeper", peak.get() as f64, "MiB");
}

pub fn artifact() {
    let source = Sandbox::new();
    let make = |path: &str| time_script(&source, &format!("head -c {BYTES} /dev/zero > {path}; sync {path}"));
    let finback = || {
        make("data");
        let cluster = Cluster::start();
        let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
        let workflow = json!({"tasks": {
            "make": {"on": {"worker": "a"}, "run": ["mv", source.path("data"), "."], "artifacts": ["data"]},
            "use": {"on": {"worker": "b"}, "needs": "make", "run": format!("[ $(stat -c %s data) = {BYTES} ]")},
        }});
        cluster.write("w.yaml", workflow.to_string());
        rate(time_run(&cluster, "w.yaml", 2))
    };
    let copy = || {
        make("data");
        let seconds = time_script(&source, "cp --reflink=never data copy; sync copy");
        time_script(&source, "rm data copy");
        rate(seconds)
    };
    let [ours, copy] = interleave(ROUNDS, [&finback, &copy]);
    ours.print("Finback, to a task on another worker", "MB/s");
    copy.print("copied and synced", "MB/s");
    ours.over(&copy).print("Finback / that", "x");
}
