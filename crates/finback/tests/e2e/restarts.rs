//! Restarts cost nothing.

use crate::harness::*;
use std::collections::BTreeSet;

#[test]
fn a_killed_master_carries_on_and_running_tasks_are_not_disturbed() {
    let mut cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "10"]));
    // Half of them end while the master is down.
    let body = "{run: 'begin; mark all; echo before; n=${FINBACK_TASK#t}; gate go$((n % 2)); echo after; mark ended; exit $n'}";
    let run = cluster.submit(&(many(20, body) + "  next: {needs: t0, run: begin}"));
    cluster.await_lines("all", 20);
    let mut waiter = cluster.spawn(&["wait", &run, "--json"]);
    until("the waiter is attached", || waiter.stderr().contains("started"));
    cluster.kill_master();
    cluster.write("go0", "");
    cluster.await_lines("ended", 10);
    cluster.start_master();
    cluster.await_task(&run, "next", "succeeded: succeeded");
    assert!(is_alive(cluster.pids("t1.pids")[0]));
    cluster.write("go1", "");

    let status = waiter.finish().exits(1).json();
    for (n, name) in (0..20).map(|n| (n, format!("t{n}"))) {
        assert_eq!(
            task(&status, &name)["attempts"]
                .as_array()
                .unwrap()
                .iter()
                .map(|attempt| &attempt["exit_code"])
                .collect::<Vec<_>>(),
            [n]
        );
        assert_eq!(cluster.lines(&format!("{name}.starts")).len(), 1);
        assert_eq!(cluster.log(&run, &name), "before\nafter\n");
    }
}

#[test]
fn an_outage_longer_than_the_lease_spares_tasks_without_retries_and_costs_the_others_no_retry() {
    let mut cluster = Cluster::with_short_lease();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    let run = cluster.submit(
        "tasks:
          once: {run: 'begin; gate go'}
          again: {retries: 1, retry_delay: 0, run: 'begin; case $FINBACK_ATTEMPT in 1) gate never;; 2) exit 1;; esac'}",
    );
    cluster.await_task(&run, "once", "running: running");
    cluster.await_lines("again.starts", 1);
    cluster.kill_master();
    until("the lease has ended", || !is_alive(cluster.pids("again.pids")[0]));
    throughout(Duration::from_secs(2), "the other task runs on", || is_alive(cluster.pids("once.pids")[0]));
    cluster.start_master();
    cluster.write("go", "");
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(
        [history(&status, "once"), history(&status, "again")],
        ["succeeded: succeeded", "succeeded: lost failed succeeded"]
    );
}

#[test]
fn a_master_that_was_frozen_blames_no_worker() {
    let cluster = Cluster::with_short_lease();
    let worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: 'begin; gate go'}}");
    cluster.await_task(&run, "t", "running: running");
    cluster.master().signal(Signal::SIGSTOP);
    throughout(Cluster::SHORT_LEASE + Duration::from_secs(1), "the task runs on", || {
        is_alive(cluster.pids("t.pids")[0])
    });
    cluster.master().signal(Signal::SIGCONT);
    until("the worker has registered again", || worker.stderr().matches("registered with").count() > 1);
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
}

#[test]
fn an_agent_can_be_killed_or_replaced_while_its_tasks_run_on() {
    let cluster = Cluster::start();
    let install = || {
        assert!(
            cluster
                .program("install")
                .args([env!("CARGO_BIN_EXE_finback"), "bin/finback"])
                .status()
                .unwrap()
                .success()
        );
    };
    let start = || {
        cluster.join(
            "w",
            cluster.program("bin/finback").args(cluster.worker_command("w", &["--slots", "2"]).get_args()),
        )
    };
    install();
    let mut worker = start();
    let keeper = cluster.keeper(&worker);
    let run = cluster.submit(
        "defaults: {retries: 1}
tasks:
  early: {retries: 0, run: 'begin; echo one; gate go1; echo two; exit 5'}
  late: {run: 'begin; echo one; gate go2; seq 9999; gate go3'}",
    );
    cluster.await_lines("early.starts", 1);
    cluster.await_lines("late.starts", 1);
    assert_has(
        cluster.launch(&mut cluster.worker_command("w", &[])).finish().exits(2).stderr,
        "another worker is using",
    );

    worker.kill();
    cluster.write("go1", "");
    until("one task has ended with no agent", || !is_alive(cluster.pids("early.pids")[0]));
    worker = start();
    cluster.await_task(&run, "early", "failed: failed");

    worker.signal(Signal::SIGQUIT);
    worker.finish().exits(0);
    cluster.write("go2", "");
    install();
    worker = start();
    assert_eq!(cluster.keeper(&worker), keeper);
    cluster.write("go3", "");
    let status = cluster.wait(&run, "failed");
    assert_eq!(
        (history(&status, "late").as_str(), &task(&status, "early")["attempts"][0]["exit_code"]),
        ("succeeded: succeeded", &json!(5))
    );
    assert_eq!(cluster.log(&run, "early"), "one\ntwo\n");
    assert_eq!(cluster.log(&run, "late").lines().count(), 10_000);
}

#[test]
fn results_wait_in_the_folder_when_agent_and_keeper_are_both_gone() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &["--slots", "2"]);
    let run = cluster.submit("tasks: {done: {run: 'begin; gate go; seq 9999; exit 4'}, running: {run: 'begin; echo so far; gate never'}}");
    cluster.await_lines("done.starts", 1);
    until("the log has arrived", || cluster.log(&run, "running") == "so far\n");
    cluster.kill_master();
    cluster.write("go", "");
    until("the result is spooled", || {
        cluster.lines("w/spool/journal").iter().any(|line| line.contains("finished"))
    });
    let keeper = cluster.keeper(&worker);
    worker.signal(Signal::SIGSTOP);
    signal(keeper, Signal::SIGKILL);
    worker.kill();

    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    assert!(!is_alive(cluster.pids("running.pids")[0]), "leftovers die before the worker registers");
    let status = cluster.wait(&run, "failed");
    assert_eq!(task(&status, "done")["attempts"][0]["exit_code"], 4);
    assert_eq!(cluster.log(&run, "done").lines().count(), 9999);
    assert_eq!(
        (history(&status, "running").as_str(), cluster.log(&run, "running").as_str()),
        ("failed: lost", "so far\n")
    );
}

#[test]
fn when_the_keeper_dies_its_tasks_are_killed_before_any_retry() {
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &["--slots", "2"]);
    let _neighbour = cluster.worker("neighbour", &["--slots", "1"]);
    let run = cluster.submit(
        "defaults: {on: {worker: w}}
tasks:
  once: {run: 'setsid env -i sleep 600 & mark stray $!; begin; gate go'}
  again: {retries: 1, retry_delay: 0, run: 'begin; gate go'}
  bystander: {on: {worker: neighbour}, run: 'begin; gate go'}",
    );
    for task in &["once", "again", "bystander"] {
        cluster.await_lines(&format!("{task}.starts"), 1);
    }
    signal(cluster.keeper(&worker), Signal::SIGKILL);
    cluster.await_lines("again.starts", 2);
    assert!(!is_alive(cluster.pids("stray")[0]) && !is_alive(cluster.pids("once.pids")[0]));
    cluster.write("go", "");
    let status = cluster.wait(&run, "failed");
    assert_eq!(
        ["once", "again", "bystander"].map(|task| history(&status, task)),
        ["failed: lost", "succeeded: lost succeeded", "succeeded: succeeded"]
    );
    assert_has(&task(&status, "once")["reason"], "outcome unknown");
}

#[test]
fn a_master_killed_at_random_moments_loses_nothing_and_runs_nothing_twice() {
    let mut cluster = Cluster::with(&["--heartbeat", "200ms", "--unreachable-after", "5s"]);
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "2"]));
    let workflow = "tasks:
  a: {run: mark ran $FINBACK_RUN a}
  b: {needs: a, run: mark ran $FINBACK_RUN b}
  c: {needs: a, run: mark ran $FINBACK_RUN c}";
    let mut acknowledged = Vec::new();
    for _ in 0..sized(15, 100) {
        acknowledged.push(eventually("the master takes a run", || cluster.try_submit(workflow)));
        let master = cluster.master().pid();
        let life = Duration::from_millis(fastrand::u64(..500));
        let killer = std::thread::spawn(move || {
            std::thread::sleep(life);
            signal(master, Signal::SIGKILL);
        });
        while !killer.is_finished() {
            acknowledged.extend(cluster.try_submit(workflow));
            std::thread::sleep(Duration::from_millis(fastrand::u64(..20)));
        }
        cluster.kill_master();
        cluster.start_master();
    }

    until("every run has ended", || cluster.get("runs?state=running") == json!([]));
    let runs = cluster.json(&["runs"]);
    let stored: BTreeSet<_> =
        runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect();
    assert!(runs.as_array().unwrap().iter().all(|run| run["state"] == "succeeded"));
    assert_eq!(acknowledged.iter().find(|run| !stored.contains(run.as_str())), None);
    let mut ran = cluster.lines("ran");
    ran.sort();
    assert_eq!(
        ran,
        stored.iter().flat_map(|run| ["a", "b", "c"].map(|task| format!("{run} {task}"))).collect::<Vec<_>>()
    );
}

#[test]
fn a_whole_fleet_reconnects_to_a_restarted_master() {
    let size = sized(20, 500);
    let mut cluster = Cluster::start();
    let _workers: Vec<_> = (0..size).map(|n| cluster.worker(&format!("w{n}"), &["--slots", "1"])).collect();
    let run = cluster.submit(&many(size / 10, "{retries: 1, run: 'begin; mark all; gate go'}"));
    cluster.await_lines("all", size / 10);
    let ids = |cluster: &Cluster| {
        cluster
            .get("workers")
            .as_array()
            .unwrap()
            .iter()
            .map(|worker| worker["id"].clone())
            .collect::<Vec<_>>()
    };
    let before = ids(&cluster);

    cluster.kill_master();
    cluster.start_master();
    until("all are live again", || {
        let workers = cluster.get("workers");
        assert!(workers.as_array().unwrap().iter().all(|worker| worker["state"] != "lost"));
        workers.as_array().unwrap().iter().all(|worker| worker["state"] == "live")
    });
    assert_eq!((ids(&cluster), before.len()), (before.clone(), size));
    assert!(Cluster::peak_memory(cluster.master().pid()) < 100);
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("all").len(), size / 10);
}
