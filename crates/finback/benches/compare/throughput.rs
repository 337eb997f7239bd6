//! Real tasks on real workers.

use crate::figures::*;
use crate::harness::*;
use std::process::Command;

const ROUNDS: usize = 15;

pub fn two_by_two(mut cluster: Cluster) -> ([Worker; 2], Cluster) {
    cluster.start_master();
    let start = |name| {
        cluster.join(name, cluster.worker_command(name, &["--slots", "2"]).envs(cluster.environment.clone()))
    };
    (["a", "b"].map(start), cluster)
}

fn with_slow_syncs() -> Cluster {
    let mut cluster = Cluster::prepare(&[]);
    cluster.write("slow_sync.c", include_str!("slow_sync.c"));
    time(cluster.program("cc").args([
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-o",
        "slow_sync.so",
        "slow_sync.c",
    ]));
    cluster.environment = vec![("LD_PRELOAD", cluster.path("slow_sync.so").display().to_string())];
    cluster
}

/// The least that starting these processes can cost. Rust's `Command` uses `posix_spawn` here.
fn spawn_loop(count: usize, at_once: usize) -> f64 {
    let began = Instant::now();
    let run_share = || {
        for _ in 0..count / at_once {
            assert!(Command::new("/bin/true").env_clear().status().unwrap().success());
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(run_share);
        }
    });
    began.elapsed().as_secs_f64()
}

/// `None` if its script or its Python package is missing.
fn hyperqueue(count: usize) -> Option<f64> {
    let output = Command::new("python3")
        .args([&shared("peers/hyperqueue_baseline.py"), "fanout", &count.to_string()])
        .output()
        .ok()?;
    serde_json::from_slice::<Value>(&output.stdout).ok()?["seconds"].as_f64()
}

pub fn fan_out() {
    const TASKS: usize = 10_000;
    let [plain, slow] = [Cluster::prepare(&[]), with_slow_syncs()].map(two_by_two);
    for cluster in &[&plain.1, &slow.1] {
        cluster.write("w.yaml", many(TASKS, "{run: [/bin/true]}"));
    }
    let has_hyperqueue = hyperqueue(1).is_some();
    let rate = |seconds| TASKS as f64 / seconds;
    let [ours, slowed, xargs, bare, theirs] = interleave(
        ROUNDS,
        [
            &|| rate(time_run(&plain.1, "w.yaml", TASKS)),
            &|| rate(time_run(&slow.1, "w.yaml", TASKS)),
            &|| rate(time_xargs(&plain.1, TASKS, 4)),
            &|| rate(spawn_loop(TASKS, 4)),
            &|| if has_hyperqueue { rate(hyperqueue(TASKS).unwrap()) } else { f64::NAN },
        ],
    );
    ours.print("Finback", "tasks/s");
    slowed.print("Finback, 5 ms added to every sync", "tasks/s");
    xargs.print("xargs -P4 -n1", "tasks/s");
    bare.print("posix_spawn loop", "tasks/s");
    ours.over(&xargs).print("Finback / xargs", "x");
    ours.over(&bare).print("Finback / posix_spawn loop", "x");
    slowed.over(&ours).print("slow syncs / normal syncs", "x");
    if has_hyperqueue {
        theirs.print("HyperQueue through its Python package", "tasks/s");
        ours.over(&theirs).print("Finback / that; `hq` itself is about 1.4 x faster", "x");
    } else {
        println!("  HyperQueue is not measured: it needs ../shared and `pip install hyperqueue==0.27.0`");
    }
}

pub fn postgres() {
    const TASKS: usize = 10_000;
    let [sqlite, postgres] =
        [None, Some(Postgres::with("-c fsync=on"))].map(|store| two_by_two(Cluster::prepare_on(store, &[])));
    for cluster in &[&sqlite.1, &postgres.1] {
        cluster.write("w.yaml", many(TASKS, "{run: [/bin/true]}"));
    }
    let rate = |cluster| TASKS as f64 / time_run(cluster, "w.yaml", TASKS);
    let [sqlite, postgres] = interleave(ROUNDS, [&|| rate(&sqlite.1), &|| rate(&postgres.1)]);
    postgres.print("the fan-out on PostgreSQL", "tasks/s");
    postgres.over(&sqlite).print("  / that on SQLite", "x");
}

pub fn chain_of(tasks: usize) -> String {
    let rest: String =
        (1..tasks).map(|n| format!("  t{n}: {{run: [/bin/true], needs: t{}}}\n", n - 1)).collect();
    many(1, "{run: [/bin/true]}") + &rest
}

pub fn chain() {
    const TASKS: usize = 1000;
    let setup = two_by_two(Cluster::prepare(&[]));
    let cluster = &setup.1;
    cluster.write("w.yaml", chain_of(TASKS));
    let each = |seconds| seconds * 1000.0 / TASKS as f64;
    let [ours, xargs] = interleave(
        ROUNDS,
        [&|| each(time_run(cluster, "w.yaml", TASKS)), &|| each(time_xargs(cluster, TASKS, 1))],
    );
    ours.print("Finback, a hop", "ms");
    xargs.print("xargs -P1, a step", "ms");
    ours.over(&xargs).print("Finback / xargs", "x");
}

pub fn large_log() {
    const BYTES: u64 = 1_000_000_000;
    let command = format!("head -c {BYTES} /dev/zero");
    let peak = std::cell::Cell::new(0);
    let finback = || {
        let cluster = Cluster::start();
        let worker = cluster.worker("w", &[]);
        cluster.write("w.yaml", format!("tasks: {{t: {{run: {command}}}}}"));
        let began = Instant::now();
        let run = time(&mut cluster.command(&["submit", "w.yaml", "--wait"])).1;
        // Asking for the last byte waits for a log that trails its result.
        assert_eq!(
            cluster
                .http(
                    "GET",
                    &format!("runs/{run}/log?task=t&offset={}", BYTES - 1),
                    &cluster.authorization(),
                    ""
                )
                .unwrap()
                .1,
            "\0"
        );
        let seconds = began.elapsed().as_secs_f64();
        peak.set(
            [cluster.master().pid(), worker.pid(), cluster.keeper(&worker)]
                .map(Cluster::peak_memory)
                .into_iter()
                .fold(peak.get(), u64::max),
        );
        BYTES as f64 / 1e6 / seconds
    };
    let piped = |then: &str| {
        BYTES as f64
            / 1e6
            / time(Sandbox::new().program("sh").args(["-c", &format!("{command} | cat > log{then}")])).0
    };
    let [ours, plain, synced] = interleave(5, [&finback, &|| piped(""), &|| piped("; sync log")]);
    ours.print("Finback, until it is on the master", "MB/s");
    plain.print("piped to a file", "MB/s");
    synced.print("piped to a file and synced", "MB/s");
    ours.over(&plain).print("Finback / piped", "x");
    print("peak memory of master, agent or keeper", peak.get() as f64, "MiB");
}
