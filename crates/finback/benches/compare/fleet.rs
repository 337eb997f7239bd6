//! The master under workers that only pretend.

use crate::figures::*;
use crate::harness::*;
use finback_core::Exit;
use finback_protocol::JoinToken;
use finback_protocol::Notification;
use finback_wire::{Heartbeat, Outcome, Report, Timing, ToMaster, ToWorker};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::oneshot;

#[derive(Default)]
struct Counters {
    registered: AtomicUsize,
    dispatches: AtomicUsize,
    dropped: AtomicUsize,
}

/// Workers on real TLS connections that beat, and report success the moment that they get a task.
struct Pretenders {
    counters: Arc<Counters>,
    _stop: oneshot::Sender<()>,
}

impl Pretenders {
    fn join(cluster: &Cluster, count: usize, slots: u32) -> Self {
        let counters = Arc::new(Counters::default());
        let token = cluster.join_token();
        let (stop, stopped) = oneshot::channel();
        let shared = counters.clone();
        std::thread::spawn(move || {
            block_on(async {
                for number in 0..count {
                    drop(tokio::spawn(pretend(token.clone(), number, count, slots, shared.clone())));
                }
                let _ = stopped.await;
            });
        });
        until("all have registered", || counters.registered.load(Relaxed) == count);
        Self { counters, _stop: stop }
    }
}

async fn pretend(token: JoinToken, number: usize, count: usize, slots: u32, counters: Arc<Counters>) {
    static JOINING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(200);
    // Real workers start at different moments, so their beats are spread evenly.
    let joining_takes = Timing::default().heartbeat * (count / 2500) as u32;
    tokio::time::sleep(joining_takes.mul_f64(number as f64 / count as f64)).await;
    // One thread does the handshakes of all, so it must not begin more than it can finish in time.
    let turn = JOINING.acquire().await;
    let mut worker = ScriptedWorker::join(&token, &format!("w{number}"), slots).await;
    drop(turn);
    let mut beats = tokio::time::interval(Timing::default().heartbeat);
    loop {
        let message = tokio::select! {
            message = worker.next() => message,
            _ = beats.tick() => {
                let _ = worker.peer.try_notify(ToMaster::Heartbeat(Heartbeat::default()).encode());
                continue;
            }
        };
        match message {
            Some(ToWorker::Registered(_)) => _ = counters.registered.fetch_add(1, Relaxed),
            Some(ToWorker::Dispatch(assignment)) => {
                counters.dispatches.fetch_add(1, Relaxed);
                let report = Report::new(assignment.id, Outcome::Finished(Exit::Code(0)), Duration::ZERO);
                worker.send(&ToMaster::Report(Box::new(report)));
            }
            Some(_) => {}
            None => break,
        }
    }
    counters.dropped.fetch_add(1, Relaxed);
}

/// Seconds from `submit` to the end of `--wait`, on a master that it starts. The workflow may call `inner`.
pub fn time_pretended_run(mut cluster: Cluster, source: &str, tasks: usize) -> f64 {
    cluster.start_master();
    cluster.apply("inner", "tasks: {t: {run: [/bin/true]}}");
    let workers = Pretenders::join(&cluster, 4, 8);
    cluster.write("w.yaml", source);
    let seconds = time(&mut cluster.command(&["submit", "w.yaml", "--wait"])).0;
    assert_eq!(workers.counters.dispatches.load(Relaxed), tasks);
    seconds
}

fn time_pretended_fan_out(tasks: usize) -> f64 {
    time_pretended_run(Cluster::prepare(&[]), &many(tasks, "{run: [/bin/true]}"), tasks)
}

pub fn master_alone() {
    const TASKS: usize = 200_000;
    let sandbox = Sandbox::new();
    let [ours, xargs] = interleave(
        5,
        [&|| TASKS as f64 / time_pretended_fan_out(TASKS), &|| 5000.0 / time_xargs(&sandbox, 5000, 4)],
    );
    ours.print("Finback's master", "tasks/s");
    xargs.print("xargs -P4 -n1", "tasks/s");
    ours.over(&xargs).print("Finback / xargs", "x");
}

pub fn million_tasks() {
    const TASKS: usize = 1_000_000;
    let each = |tasks| time_pretended_fan_out(tasks) * 1e6 / tasks as f64;
    let [large, small] = interleave(3, [&|| each(TASKS), &|| each(TASKS / 10)]);
    large.print("cost of a task among 1,000,000", "µs");
    small.print("cost of a task among 100,000", "µs");
    large.over(&small).print("1,000,000 / 100,000", "x");

    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.write("w.yaml", many(TASKS, "{run: [/bin/true]}") + "defaults: {on: {worker: w0}}");
    let small_runs_during = |process: &mut Process| {
        Series(
            std::iter::from_fn(|| {
                (!process.has_exited())
                    .then(|| 1000.0 * time(&mut cluster.command(&["exec", "--on", "worker=w", "true"])).0)
            })
            .collect(),
        )
    };
    let mut submit = cluster.spawn(&["submit", "w.yaml"]);
    small_runs_during(&mut submit).print("`exec true` while it is submitted", "ms");
    let run = submit.finish().exits(0).stdout.trim().to_owned();
    let master = cluster.master().pid();
    print("master's memory for each queued task", resident_bytes(master) / TASKS as f64, "bytes");
    print(
        "the same at its peak, while parsing",
        (Cluster::peak_memory(master) << 20) as f64 / TASKS as f64,
        "bytes",
    );
    let status = || 1000.0 * time(&mut cluster.command(&["status", &run])).0;
    interleave(5, [&status])[0].print("`status` with all queued", "ms");
    let _pretender = Pretenders::join(&cluster, 1, 32);
    small_runs_during(&mut cluster.spawn(&["wait", &run])).print("`exec true` while it runs", "ms");
    interleave(3, [&status])[0].print("`status` with all finished", "ms");
}

pub fn ten_thousand_workers() {
    const WORKERS: usize = 10_000;
    const WATCHED_FOR: Duration = Duration::from_secs(300);
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let cluster = Cluster::start();
    let workers = Pretenders::join(&cluster, WORKERS, 1);
    let master = cluster.master().pid();
    let before = cpu_seconds(master);
    std::thread::sleep(WATCHED_FOR);
    print("master's CPU over 5 minutes", (cpu_seconds(master) - before) / WATCHED_FOR.as_secs_f64(), "cores");
    print("master's peak memory", Cluster::peak_memory(master) as f64, "MiB");
    // The master closes the connection of a worker that it finds unreachable.
    println!("  found unreachable: {}", workers.counters.dropped.load(Relaxed));
    println!(
        "  live at the end: {}",
        cluster.get("workers").as_array().unwrap().iter().filter(|worker| worker["state"] == "live").count()
    );
}
