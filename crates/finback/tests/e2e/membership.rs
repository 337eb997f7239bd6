use crate::harness::*;
use finback_core::Exit;
use finback_protocol::Notification;
use finback_rpc::{Message, TypeCode};
use finback_wire::{Outcome, Report, ToMaster, ToWorker, Versions};

#[test]
fn a_worker_leaves_the_live_set_after_six_seconds_of_silence_and_registers_again() {
    let cluster = Cluster::start();
    let mut command = cluster.command(&["worker"]);
    let settings = [
        ("JOIN_FILE", "data/join-token"),
        ("NAME", "w"),
        ("SLOTS", "7"),
        ("LABELS", "zone=db,disk=ssd"),
        ("WORKER_DATA", "w"),
    ];
    let worker =
        cluster.join("w", command.envs(settings.map(|(name, value)| (format!("FINBACK_{name}"), value))));
    let listed = cluster.json(&["workers"])[0].clone();
    assert_eq!((&listed["state"], &listed["slots"]), (&json!("live"), &json!(7)));
    assert_eq!(listed["labels"], json!({"zone": "db", "disk": "ssd", "worker": "w"}));
    assert!(listed["cpus"].as_u64() > Some(0) && listed["memory_bytes"].as_u64() > Some(0));
    let heard =
        |status: &Value| status["last_heartbeat"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    until("it has beaten", || heard(&cluster.worker_status("w")) > heard(&listed));
    assert!(heard(&cluster.worker_status("w")).duration_since(heard(&listed)).as_millis() > 2000);

    worker.signal(Signal::SIGSTOP);
    cluster.await_worker("w", "unreachable");
    assert!(jiff::Timestamp::now().duration_since(heard(&cluster.worker_status("w"))).as_secs() >= 6);
    let run = cluster.submit("tasks: {t: {run: 'true'}}");
    assert_eq!(task(&cluster.await_task(&run, "t", "queued:"), "t")["reason"], "no worker is connected");
    worker.signal(Signal::SIGCONT);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.worker_status("w")["id"], listed["id"]);
}

#[test]
fn one_signal_drains_a_worker_and_a_second_stops_its_tasks() {
    let cluster = Cluster::start();
    let mut worker = cluster.worker("w", &["--slots", "1"]);
    let run = cluster.submit("tasks: {a: {run: 'begin; gate go'}, b: {needs: a, run: 'begin; gate never'}}");
    cluster.await_lines("a.starts", 1);
    worker.signal(Signal::SIGTERM);
    cluster.await_worker("w", "draining");
    cluster.write("go", "");
    worker.finish().exits(0);
    let status = cluster.status(&run);
    assert_eq!([history(&status, "a"), history(&status, "b")], ["succeeded: succeeded", "queued:"]);
    until("it is off the list, and its keeper gone", || {
        cluster.get("workers") == json!([]) && cluster.keepers("w").is_empty()
    });

    worker = cluster.worker("w", &[]);
    cluster.await_lines("b.starts", 1);
    worker.signal(Signal::SIGTERM);
    cluster.await_worker("w", "draining");
    worker.signal(Signal::SIGTERM);
    worker.finish().exits(0);
    assert!(!is_alive(cluster.pids("b.pids")[0]));
    assert_eq!(task(&cluster.wait(&run, "failed"), "b")["reason"], "its worker was shut down");
}

#[test]
fn a_drain_outlasts_restarts_until_it_is_undone() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &[]);
    cluster.ok(&["drain", "w"]);
    worker.signal(Signal::SIGTERM);
    worker.finish().exits(0);
    cluster.kill_master();
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: 'true'}}");
    assert_eq!(
        task(&cluster.status(&run), "t")["reason"],
        "no worker takes it now (w: drained by an operator)"
    );
    cluster.ok(&["undrain", "w"]);
    cluster.wait(&run, "succeeded");
    assert_has(cluster.run(&["drain", "x"]).exits(2).stderr, "no worker has the name or id `x`");
}

#[test]
fn a_worker_short_of_memory_or_disk_takes_no_work_and_says_why() {
    let cluster = Cluster::start();
    let _workers =
        ["memory", "disk"].map(|short| cluster.worker(short, &[&format!("--min-free-{short}"), "1000TB"]));
    for short in ["memory", "disk"] {
        let run = cluster.submit(&format!("tasks: {{t: {{on: {{worker: {short}}}, run: 'true'}}}}"));
        assert_has(&task(&cluster.status(&run), "t")["reason"], &format!("short of {short}"));
        assert_has(cluster.ok(&["workers"]).stdout, &format!("short of {short}"));
    }
}

#[test]
fn workers_on_which_tasks_cannot_start_do_not_swallow_the_queue() {
    let cluster = Cluster::start();
    let _no_shell = cluster
        .join("no-shell", cluster.worker_command("no-shell", &["--slots", "8"]).env("PATH", "/nowhere"));
    cluster.write("no-folder/runs", "a file is in the way");
    let _no_folder = cluster.worker("no-folder", &["--slots", "8"]);
    let _good = cluster.worker("good", &["--slots", "1"]);
    let run = cluster.submit(&many(60, "{run: mark ran $FINBACK_WORKER $FINBACK_ATTEMPT}"));
    until("the broken worker says why", || {
        cluster.worker_status("no-folder")["reason"].to_string().contains("cannot make the run's folder")
    });
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("ran"), ["good 1"; 60]);
}

#[test]
fn a_copy_of_a_workers_folder_cannot_answer_for_its_tasks() {
    let cluster = Cluster::with_short_lease();
    let mut worker = cluster.worker("w", &["--slots", "2"]);
    let run = cluster.submit(
        "tasks:
          once: {run: 'echo output; begin; gate never'}
          again: {retries: 1, retry_delay: 0, run: 'begin; [ $FINBACK_ATTEMPT = 2 ] || gate never'}",
    );
    until("both run", || cluster.path("again.starts").exists() && cluster.log(&run, "once") == "output\n");
    assert!(cluster.program("cp").args(["-a", "w", "copy"]).status().unwrap().success());
    let copy = cluster.launch(&mut cluster.worker_command("copy", &[]));
    until("the copy is refused", || copy.stderr().contains("another worker with this id is connected"));

    worker.kill();
    let status = cluster.wait(&run, "failed");
    assert_eq!(cluster.lines("again.starts"), ["1 w", "2 copy"]);
    assert_eq!(task(&status, "once")["attempts"][0]["may_be_running"], true);
}

#[test]
fn a_task_that_waited_for_another_worker_fails_when_that_has_left() {
    let cluster = Cluster::start();
    let mut busy = cluster.worker("busy", &["--slots", "1"]);
    let blocker = cluster.submit("tasks: {t: {run: gate go}}");
    cluster.await_task(&blocker, "t", "running: running");
    let _idle = cluster.worker("idle", &[]);
    let run = cluster.submit("tasks: {t: {run: [no-such-program]}}");
    until("it waits", || {
        task(&cluster.status(&run), "t")["reason"].to_string().contains("could not start on idle")
    });
    busy.signal(Signal::SIGTERM);
    assert_has(&task(&cluster.wait(&run, "failed"), "t")["reason"], "not on the PATH");
    cluster.write("go", "");
    busy.finish().exits(0);
}

#[test]
fn workers_of_other_releases_are_used_if_they_share_a_protocol() {
    let cluster = Cluster::start();
    let versions = |release: &str, oldest, newest| Versions { release: release.into(), oldest, newest };
    block_on(async {
        let stranger = ScriptedWorker::connect(&cluster.join_token()).await;
        let refusal = stranger.hello(versions("9.0.0", 7, 8), &cluster.join_token()).await.unwrap_err();
        assert_has(
            &refusal,
            &format!(
                "the master is Finback {} (protocol 1 to 2) and the worker is Finback 9.0.0 (protocol 7 to 8)",
                env!("CARGO_PKG_VERSION")
            ),
        );

        for (versions, agreed) in [(versions("0.0.1", 0, 1), 1), (versions("2.0.0", 1, 3), 2)] {
            let mut worker = ScriptedWorker::connect(&cluster.join_token()).await;
            assert_eq!(worker.hello(versions, &cluster.join_token()).await, Ok(agreed));
            worker.send(&ScriptedWorker::registration("other", 1));
            let run = cluster.submit("tasks: {t: {run: 'true'}}");
            let id = worker.next_dispatch().await.id;
            // A newer worker may send types and fields that this master does not know.
            worker.peer.try_notify(Message::new(TypeCode(99), "{}")).unwrap();
            let mut result =
                ToMaster::Report(Box::new(Report::new(id, Outcome::Finished(Exit::Code(0)), Duration::ZERO)))
                    .encode();
            result.body =
                String::from_utf8_lossy(&result.body).replacen('{', r#"{"peak_memory":7,"#, 1).into();
            worker.peer.try_notify(result).unwrap();
            assert_eq!(worker.next().await, Some(ToWorker::ReportAck(id)));
            assert_eq!(cluster.status(&run)["state"], "succeeded");
            worker.send(&ToMaster::Leave);
            assert_eq!(worker.next().await, None);
        }
    });
}
