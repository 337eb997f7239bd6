//! Silence is not death, and nothing runs twice by surprise.

use crate::harness::*;

/// `once` may not run twice. `again` may; its first attempt ignores SIGTERM and never ends by itself.
pub const PAIR: &str = "tasks:
  once: {run: 'begin; gate go; echo done'}
  then: {needs: once, run: begin}
  again: {retries: 1, retry_delay: 0, kill_grace: 1h, run: 'trap \"\" TERM; begin; [ $FINBACK_ATTEMPT = 2 ] || gate never'}";

/// Starts `PAIR` on the only worker, and then adds a spare one.
pub fn start_pair(cluster: &Cluster) -> (String, Worker) {
    let run = cluster.submit(PAIR);
    for task in ["once", "again"] {
        cluster.await_task(&run, task, "running: running");
        cluster.await_lines(&format!("{task}.starts"), 1);
    }
    (run, cluster.worker("spare", &[]))
}

pub fn assert_pair_is_lost(cluster: &Cluster, run: &str) {
    let status = cluster.wait(run, "failed");
    assert_eq!(
        ["once", "then", "again"].map(|task| history(&status, task)),
        ["failed: lost", "skipped:", "succeeded: lost succeeded"]
    );
    assert_has(&task(&status, "once")["reason"], "outcome unknown");
    assert_eq!(cluster.lines("again.starts")[1], "2 spare");
    assert_has(cluster.run(&["retry", run]).exits(2).stderr, "`once` may still be running");
}

pub fn assert_late_result_is_honoured(cluster: &Cluster, run: &str) {
    cluster.write("go", "");
    until("the late result shows", || {
        task(&cluster.status(run), "once")["attempts"][0]["late_result"] == "succeeded"
    });
    let status = cluster.status(run);
    assert_eq!((&status["state"], history(&status, "once").as_str()), (&json!("failed"), "failed: lost"));
    cluster.ok(&["retry", run, "--wait"]);
    assert_eq!((cluster.lines("once.starts").len(), cluster.lines("then.starts").len()), (1, 1));
    assert_eq!(cluster.log(run, "once"), "done\n");
}

#[test]
fn a_cut_off_worker_stops_only_what_will_be_retried() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--slots", "2", "--master", &proxy.address]);
    let (run, _spare) = start_pair(&cluster);
    proxy.set(Flow::Stalled);
    assert_pair_is_lost(&cluster, &run);
    cluster.await_worker("w", "lost");
    proxy.set(Flow::Open);
    assert_late_result_is_honoured(&cluster, &run);
}

#[test]
fn with_the_agent_frozen_the_keeper_ends_the_lease() {
    let cluster = Cluster::with_short_lease();
    let worker = cluster.worker("w", &["--slots", "2"]);
    let (run, _spare) = start_pair(&cluster);
    worker.signal(Signal::SIGSTOP);
    assert_pair_is_lost(&cluster, &run);
    worker.signal(Signal::SIGCONT);
    assert_late_result_is_honoured(&cluster, &run);
}

#[test]
fn with_the_keeper_frozen_the_agent_ends_the_lease() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    let worker = cluster.worker("w", &["--slots", "2", "--master", &proxy.address]);
    let (run, _spare) = start_pair(&cluster);
    let keeper = cluster.keeper(&worker);
    signal(keeper, Signal::SIGSTOP);
    until("the worker takes no work", || {
        cluster.worker_status("w")["reason"] == "its keeper process does not answer"
    });
    proxy.set(Flow::Cut);
    assert_pair_is_lost(&cluster, &run);
    signal(keeper, Signal::SIGCONT);
    proxy.set(Flow::Open);
    assert_late_result_is_honoured(&cluster, &run);
}

#[test]
fn a_whole_frozen_machine_stops_the_old_attempt_on_waking() {
    let cluster = Cluster::with_short_lease();
    let worker = cluster.worker("w", &["--slots", "2"]);
    let (run, _spare) = start_pair(&cluster);
    let machine =
        [worker.pid(), cluster.keeper(&worker), cluster.pids("again.pids")[0], cluster.pids("once.pids")[0]];
    for &pid in &machine {
        signal(pid, Signal::SIGSTOP);
    }
    assert_pair_is_lost(&cluster, &run);
    // The documented limit: the retry began while the first attempt existed, frozen.
    assert_eq!(cluster.lines("clashes"), ["again"]);
    cluster.write("clashes", "");
    for &pid in machine.iter().rev() {
        signal(pid, Signal::SIGCONT);
    }
    until("the old attempt is dead", || !is_alive(machine[2]));
    assert_late_result_is_honoured(&cluster, &run);
}

#[test]
fn a_worker_killed_outright_loses_its_attempts_and_forget_unblocks_the_retry() {
    let cluster = Cluster::with_short_lease();
    let mut worker = cluster.worker("w", &["--slots", "2"]);
    let (run, _spare) = start_pair(&cluster);
    assert_has(cluster.run(&["forget", "w"]).exits(2).stderr, "is connected");
    let keeper = cluster.keeper(&worker);
    worker.kill();
    for &pid in &[keeper, cluster.pids("again.pids")[0], cluster.pids("once.pids")[0]] {
        signal(pid, Signal::SIGKILL);
    }
    assert_pair_is_lost(&cluster, &run);
    cluster.ok(&["forget", "w"]);
    assert_eq!(cluster.worker_status("w"), Value::Null);
    cluster.write("go", "");
    cluster.ok(&["retry", &run, "--wait"]);
    assert_eq!(cluster.lines("once.starts"), ["1 w", "2 spare"]);
}

#[test]
fn a_cancel_that_cannot_be_delivered_shows_as_cancelling_and_arrives_later() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--master", &proxy.address]);
    let run = cluster.submit("tasks: {t: {run: 'begin; [ $FINBACK_ATTEMPT = 2 ] || gate never'}}");
    cluster.await_task(&run, "t", "running: running");
    proxy.set(Flow::Cut);
    assert_eq!(cluster.json(&["cancel", &run])["state"], "cancelling");
    let status = cluster.await_task(&run, "t", "cancelling: lost");
    assert_eq!(
        (&status["state"], &task(&status, "t")["attempts"][0]["may_be_running"]),
        (&json!("cancelling"), &json!(true))
    );
    proxy.set(Flow::Open);
    cluster.wait(&run, "cancelled");
    assert!(!is_alive(cluster.pids("t.pids")[0]));
    cluster.ok(&["retry", &run, "--wait"]);
}

#[test]
fn retry_force_takes_the_operators_word_and_the_returning_worker_kills_the_old_attempt() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--master", &proxy.address]);
    let run = cluster.submit("tasks: {t: {retries: 3, on_lost: fail, run: 'mark pids $$; [ $FINBACK_ATTEMPT = 2 ] || gate never'}}");
    cluster.await_task(&run, "t", "running: running");
    proxy.set(Flow::Cut);
    let _spare = cluster.worker("spare", &[]);
    assert_eq!(history(&cluster.wait(&run, "failed"), "t"), "failed: lost");
    cluster.ok(&["retry", &run, "--force", "--wait"]);
    assert!(is_alive(cluster.pids("pids")[0]));
    proxy.set(Flow::Open);
    until("the old attempt is dead", || !is_alive(cluster.pids("pids")[0]));
}

#[test]
fn a_worker_that_dies_at_hand_over_leaves_nothing_assigned() {
    let cluster = Cluster::with_short_lease();
    let runs = ["tasks: {once: {run: begin}}", "tasks: {again: {retries: 1, run: begin}}"].map(|workflow| {
        let run = cluster.submit(workflow);
        block_on(async {
            ScriptedWorker::join(&cluster.join_token(), "doomed", 1).await.next_dispatch().await;
        });
        run
    });
    let _worker = cluster.worker("w", &[]);
    assert_eq!(history(&cluster.wait(&runs[0], "failed"), "once"), "failed: lost");
    assert_eq!(history(&cluster.wait(&runs[1], "succeeded"), "again"), "succeeded: lost succeeded");
    assert!(!cluster.path("once.starts").exists());
}

#[test]
fn a_dispatch_result_or_acknowledgement_that_is_lost_changes_nothing() {
    let cluster = Cluster::start();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--master", &proxy.address]);
    let cut_and_restore = || {
        proxy.set(Flow::Cut);
        cluster.await_worker("w", "unreachable");
        proxy.set(Flow::Open);
    };
    proxy.set(Flow::RepliesStalled);
    let run = cluster.submit(
        "tasks:
          a: {run: 'begin; gate go-a; echo a'}
          b: {needs: a, run: 'begin; gate go-b; echo b'}
          c: {needs: b, run: begin}",
    );
    cluster.await_task(&run, "a", "assigned: assigned");
    cut_and_restore();

    cluster.await_task(&run, "a", "running: running");
    proxy.set(Flow::Stalled);
    cluster.write("go-a", "");
    until("a has ended", || cluster.pids("a.pids").first().is_some_and(|&pid| !is_alive(pid)));
    cut_and_restore();

    cluster.await_task(&run, "b", "running: running");
    proxy.set(Flow::RepliesStalled);
    cluster.write("go-b", "");
    cluster.await_task(&run, "b", "succeeded: succeeded");
    cut_and_restore();

    let status = cluster.wait(&run, "succeeded");
    for task in ["a", "b", "c"] {
        assert_eq!(
            (history(&status, task).as_str(), cluster.lines(&format!("{task}.starts")).len()),
            ("succeeded: succeeded", 1)
        );
    }
    assert_eq!(cluster.ok(&["logs", &run]).stdout, "a | a\nb | b\n");
}

#[test]
fn the_log_of_an_attempt_that_was_given_up_still_arrives() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--master", &proxy.address]);
    let run =
        cluster.submit("tasks: {t: {retries: 1, retry_delay: 0, run: 'gate go; echo on $FINBACK_WORKER'}}");
    cluster.await_task(&run, "t", "running: running");
    proxy.set(Flow::Cut);
    cluster.await_worker("w", "unreachable");
    cluster.write("go", "");
    let _spare = cluster.worker("spare", &[]);
    cluster.wait(&run, "succeeded");
    proxy.set(Flow::Open);
    until("the log has arrived", || cluster.ok(&["logs", &run, "t", "--attempt", "1"]).stdout == "on w\n");
}

#[test]
fn a_silent_task_outlasts_ten_leases() {
    let cluster = Cluster::with(&["--lease", "2s", "--heartbeat", "200ms", "--unreachable-after", "1500ms"]);
    let _worker = cluster.worker("w", &["--slots", "2"]);
    let run = cluster.submit("tasks: {once: {run: [sleep, 20]}, again: {retries: 1, run: [sleep, 20]}}");
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(["once", "again"].map(|task| history(&status, task)), ["succeeded: succeeded"; 2]);
}

#[test]
fn heartbeats_and_cancels_pass_a_flood_of_logs_on_a_slow_link() {
    let cluster = Cluster::with_short_lease();
    let proxy = Proxy::to(&cluster);
    proxy.set(Flow::BytesPerSecond(200_000));
    let worker = cluster.worker("w", &["--slots", "64", "--max-log", "20MB", "--master", &proxy.address]);
    let tasks = sized(1, std::thread::available_parallelism().unwrap().get() * 2);
    let run = cluster.submit(&many(tasks, "{retries: 1, run: 'begin; exec yes'}"));
    cluster.await_task(&run, "t0", "running: running");
    throughout(Duration::from_secs(sized(6, 60)), "the worker is live", || {
        cluster.worker_status("w")["state"] == "live"
    });
    cluster.ok(&["cancel", &run]);
    assert_eq!(history(&cluster.wait(&run, "cancelled"), "t0"), "cancelled: cancelled");
    assert_eq!(worker.stderr().matches("registered with").count(), 1);
    assert_has(
        cluster.ok(&["logs", &run, "t0", "--tail", "20000"]).stdout,
        "have not arrived from the worker",
    );
    proxy.set(Flow::Open);
    assert_eq!(task(&cluster.status(&run), "t0")["attempts"][0]["log_bytes"], cluster.log(&run, "t0").len());
}

#[test]
#[ignore = "needs libfaketime"]
fn wrong_and_stepped_clocks_change_nothing() {
    let mut cluster =
        Cluster::prepare(&["--lease", "5s", "--heartbeat", "500ms", "--unreachable-after", "2s"]);
    let [master, fast, slow] = [("master", "+0"), ("fast", "+10m"), ("slow", "-10m")]
        .map(|(name, offset)| cluster.set_clock(name, offset));
    cluster.environment = master;
    cluster.start_master();
    let _workers = [("fast", fast), ("slow", slow)]
        .map(|(name, clock)| cluster.join(name, cluster.worker_command(name, &[]).envs(clock)));
    let run = cluster.submit(
        "defaults: {timeout: 5m, retries: 1, retry_delay: 1s}
tasks:
  fast: {on: {worker: fast}, run: 'echo $(( ($(date +%s) - $(date -d $FINBACK_SCHEDULED_AT +%s) + 3030) / 60 )); gate go'}
  slow: {on: {worker: slow}, run: 'echo $(( ($(date +%s) - $(date -d $FINBACK_SCHEDULED_AT +%s) + 3030) / 60 )); gate go'}
  retried: {needs: fast, run: '[ $FINBACK_ATTEMPT = 2 ]'}",
    );
    until("both have read their clocks", || {
        (cluster.log(&run, "fast"), cluster.log(&run, "slow")) == ("60\n".into(), "40\n".into())
    });
    let all_live =
        || cluster.get("workers").as_array().unwrap().iter().all(|worker| worker["state"] == "live");
    for (name, offset) in [("master", "+2h"), ("slow", "+1h"), ("master", "-1h")] {
        cluster.set_clock(name, offset);
        throughout(Duration::from_secs(1), "no worker is taken for dead", all_live);
    }
    cluster.write("go", "");
    let status = cluster.wait(&run, "succeeded");
    for name in ["fast", "slow"] {
        let attempt = &task(&status, name)["attempts"][0];
        assert!(
            attempt["state"] == "succeeded" && (3.0..60.0).contains(&attempt["seconds"].as_f64().unwrap()),
            "{attempt}"
        );
    }
    let time = |field: &str| status[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("finished_at") >= time("created_at"));
}
