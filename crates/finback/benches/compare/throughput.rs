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

fn time_hyperqueue(sandbox: &Sandbox, count: usize) -> f64 {
    let mut command = sandbox.program("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--net",
        "bash",
        "-c",
        include_str!("hyperqueue.sh"),
        "hyperqueue.sh",
    ]);
    time(command.arg(count.to_string())).1.parse::<f64>().unwrap() / 1e9
}

pub fn fan_out() {
    const TASKS: usize = 10_000;
    let [plain, slow] = [Cluster::prepare(&[]), with_slow_syncs()].map(two_by_two);
    for cluster in &[&plain.1, &slow.1] {
        cluster.write("w.yaml", many(TASKS, "{run: [/bin/true]}"));
    }
    let has_hyperqueue = Command::new("hq").arg("--version").output().is_ok();
    let rate = |seconds| TASKS as f64 / seconds;
    let [ours, slowed, xargs, bare, theirs] = interleave(
        ROUNDS,
        [
            &|| rate(time_run(&plain.1, "w.yaml", TASKS)),
            &|| rate(time_run(&slow.1, "w.yaml", TASKS)),
            &|| rate(time_xargs(&plain.1, TASKS, 4)),
            &|| rate(spawn_loop(TASKS, 4)),
            &|| if has_hyperqueue { rate(time_hyperqueue(&plain.1, TASKS)) } else { f64::NAN },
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
        theirs.print("HyperQueue", "tasks/s");
        ours.over(&theirs).print("Finback / HyperQueue", "x");
    } else {
        println!("  HyperQueue is not measured: `hq` is not on the PATH");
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
