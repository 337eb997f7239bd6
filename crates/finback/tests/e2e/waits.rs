//! Tasks that call another workflow, or wait for a file, a run or a person.

use crate::harness::*;

const INNER: &str = "params: {word: }
outputs: {loud: '{{ tasks.second.outputs.word | upper }}'}
tasks:
  first: {run: mark ran first $FINBACK_DATE}
  second: {needs: first, run: 'echo not mended; [ -e $T/mended ]; echo word=$word > $FINBACK_OUTPUT'}";
const OUTER: &str = "tasks:
  call: {workflow: {name: inner, params: {word: hi}, at: '{{ yesterday }}'}}
  use: {needs: call, env: {LOUD: '{{ tasks.call.outputs.loud }}'}, run: mark ran $LOUD}";

#[test]
fn a_called_run_gives_outputs_and_a_retry_resumes_it() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    cluster.write("outer.yaml", OUTER);
    assert_has(cluster.run(&["submit", "outer.yaml"]).exits(2).stderr, "no stored workflow `inner`");
    cluster.apply("inner", INNER);
    let output = cluster.run(&["submit", "outer.yaml", "--at", "2025-03-01", "--wait"]).exits(1);
    assert_has(output.stderr, "| not mended");
    let run = output.stdout.trim();
    cluster.write("mended", "");
    cluster.kill_master();
    cluster.start_master();
    cluster.ok(&["retry", run]);
    let status = cluster.wait(run, "succeeded");
    assert_eq!(cluster.lines("ran"), ["first 2025-02-28", "HI"]);
    assert!(
        matches!(&cluster.runs_of("inner")[..], [only] if only["parent"] == run && only["id"] == task(&status, "call")["run"])
    );

    cluster.apply("loop", "tasks: {again: {workflow: loop}}");
    assert_has(cluster.wait(&cluster.start_run("loop", &[]), "failed"), "would call itself");
    cluster.apply("slow", "tasks: {slow: {run: begin; gate never}}");
    assert_has(
        cluster.wait(&cluster.submit("tasks: {t: {workflow: slow, timeout: 1s}}"), "failed"),
        "timed out after 1s",
    );
    assert!(cluster.pids("slow.pids").into_iter().all(|pid| !is_alive(pid)));
}

#[test]
fn finback_run_finds_called_workflows_beside_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs/outer.yaml", OUTER);
    sandbox.write("jobs/other-name.yaml", format!("name: inner\n{INNER}"));
    let status = sandbox.run(&["run", "jobs/outer.yaml", "--json", "--at", "2025-01-01"]).exits(1).json();
    assert_eq!(
        sandbox.ok(&["logs", task(&status, "call")["run"].as_str().unwrap(), "second"]).stdout,
        "not mended\n"
    );
    sandbox
        .write("jobs/other-name.yaml", format!("name: inner\n{}", INNER.replace("[ -e $T/mended ]; ", "")));
    sandbox.ok(&["run", "jobs/outer.yaml", "--resume"]);
    assert_eq!(sandbox.lines("ran"), ["first 2024-12-31", "HI"]);
}

#[test]
fn waits_hold_no_slot_and_outlast_restarts_of_master_and_worker() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &["--slots", "1"]);
    cluster.apply("upstream", "tasks: {t: {run: 'true'}}");
    cluster.wait(&cluster.start_run("upstream", &["--at", "2025-02-28"]), "succeeded");
    let run = cluster.submit_with(
        "defaults: {timeout: 10ms}
tasks:
  file: {wait_for_file: '~/in/{{ date }}-*.csv'}
  today: {wait_for_run: upstream}
  earlier: {wait_for_run: {workflow: upstream, date: '{{ yesterday }}'}}
  ask: {approval: Ship it?}
  last: {needs: [file, today, earlier, ask], timeout: none, env: {P: '{{ tasks.file.outputs.path }}'}, run: basename $P}",
        &["--at", "2025-03-01"],
    );
    cluster.await_task(&run, "earlier", "succeeded:");
    let status = eventually("the file is missed", || {
        Some(cluster.status(&run))
            .filter(|it| task(it, "file")["reason"].to_string().contains("not there yet"))
    });
    await_reason(&cluster, &run, "today", "waiting for a successful run of `upstream` for 2025-03-01");
    assert_eq!(task(&status, "ask")["reason"], "waiting for approval: Ship it?");
    cluster.wait(&cluster.start_run("upstream", &["--at", "2025-03-02"]), "succeeded");

    worker.signal(Signal::SIGTERM);
    worker.finish().exits(0);
    cluster.kill_master();
    cluster.start_master();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    assert_eq!(history(&cluster.status(&run), "today"), "waiting:");
    assert_has(cluster.run(&["approve", &run, "last"]).exits(2).stderr, "is no approval");
    cluster.ok(&["approve", &run, "ask"]);
    cluster.start_run("upstream", &["--at", "2025-03-01"]);
    cluster.write("in/2025-03-01-a.csv", "");
    assert_eq!(history(&cluster.wait(&run, "succeeded"), "file"), "succeeded: succeeded");
    assert_eq!(cluster.log(&run, "last"), "2025-03-01-a.csv\n");
}

#[test]
fn a_worker_watches_for_files_without_starting_anything() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    cluster.write("in/keep", "");
    let run = cluster.submit(&format!(
        "tasks:
  each: {{foreach: range(20), wait_for_file: '~/in/{{{{ item }}}}.csv'}}
  relative: {{wait_for_file: '*.csv', dir: '{}'}}",
        cluster.path("in").display()
    ));
    let commits = || {
        let metrics = cluster.owner().get("/metrics").body;
        assert_has(&metrics, "finback_loop_longest_turn_seconds 0.");
        metrics.lines().find(|line| line.starts_with("finback_commits_total")).unwrap().to_owned()
    };
    until("all have looked", || cluster.status(&run).to_string().matches("not there yet").count() >= 21);
    until("no task looks any more", || {
        let before = commits();
        std::thread::sleep(Duration::from_secs(2));
        commits() == before
    });
    for number in 0..20 {
        cluster.write(&format!("in/{number}.csv"), "");
    }
    cluster.wait(&run, "succeeded");
}

#[test]
fn waits_end_at_their_timeout_or_by_a_rejection() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
  file: {wait_for_file: /nowhere, timeout: 1s}
  other: {wait_for_run: nobody, timeout: 1s}
  ignored: {approval: Well?, timeout: 1s}
  refused: {approval: Well?}
  unplaced: {run: x, on: {zone: moon}, queue_timeout: 1s, retries: 3}",
    );
    cluster.ok(&["reject", &run, "refused", "-m", "not today"]);
    let status = cluster.wait(&run, "failed");
    for name in &["file", "other", "ignored"] {
        assert_eq!(task(&status, name)["reason"], "timed out after waiting 1s");
    }
    assert_eq!(task(&status, "refused")["reason"], "rejected: not today");
    assert_has(&task(&status, "unplaced")["reason"], "queue_timeout of 1s");
}

#[test]
fn a_trial_of_a_file_does_not_count_as_the_stored_workflow() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("nightly", "tasks: {t: {run: 'true'}}");
    let trial = || cluster.submit_with("name: nightly\ntasks: {t: {run: 'true'}}", &["--at", "2025-03-01"]);
    cluster.wait(&trial(), "succeeded");
    let waiter = cluster.submit_with("tasks: {t: {wait_for_run: nightly}}", &["--at", "2025-03-01"]);
    cluster.wait(&trial(), "succeeded");
    assert_eq!(cluster.get("workflows/nightly")["last_run"], Value::Null);
    let real = cluster.start_run("nightly", &["--at", "2025-03-01"]);
    assert_eq!(task(&cluster.wait(&waiter, "succeeded"), "t")["run"], real);
}

#[test]
fn artifacts_and_logs_cross_a_call_and_an_approval_shows_values() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    cluster.apply(
        "inner",
        "tasks: {make: {on: {worker: b}, run: cat in | tr a-z A-Z | tee out, artifacts: [out]}}",
    );
    let run = cluster.submit(
        "defaults: {on: {worker: a}}
tasks:
  make: {run: 'echo rows > in; echo n=7 >> $FINBACK_OUTPUT', artifacts: [in]}
  call: {needs: make, workflow: inner, artifacts_from: [make]}
  ask: {needs: call, approval: 'Load {{ tasks.make.outputs.n }} rows?'}
  use: {needs: ask, run: cat in out}",
    );
    until("it asks", || task(&cluster.status(&run), "ask")["reason"] == "waiting for approval: Load 7 rows?");
    cluster.ok(&["approve", &run, "ask"]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.ok(&["logs", &run]).stdout, "call/make | ROWS\nuse | rows\nuse | ROWS\n");
    assert_eq!(cluster.log(&run, "call"), "make | ROWS\n");
}

#[track_caller]
fn await_reason(cluster: &Cluster, run: &str, name: &str, part: &str) {
    until(&format!("the reason of {name} has `{part}`"), || {
        task(&cluster.status(run), name)["reason"].to_string().contains(part)
    });
}

#[test]
fn a_wait_needs_the_firings_that_its_keys_name() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    cluster.apply(
        "load",
        "schedule: {cron: '0 */8 * * *', timezone: Asia/Tokyo}
params: {rows: all}
tasks: {t: {run: '[[ $FINBACK_SCHEDULED_AT != *T08* || -e $T/mended ]]'}}",
    );
    cluster.ok(&["pause", "load"]);
    let run = cluster.submit_with(
        "tasks:
  so-far: {wait_for_run: load}
  whole: {wait_for_run: {workflow: load, whole: true}}
  hours: {foreach: ['00:00', '08:00'], wait_for_run: {workflow: load, at: '{{ item }}'}}
  instant: {wait_for_run: {workflow: load, date: '2025-02-28T23:00:00Z'}}
  any: {wait_for_run: {workflow: load, any: true}}",
        &["--at", "2025-03-01T09:00+09:00"],
    );
    let start = |hour: &str, options: &[&str]| {
        cluster.start_run("load", &[&["--at", &format!("2025-03-01T{hour}:00")], options].concat())
    };
    start("00", &["-p", "rows=10"]);
    cluster.await_task(&run, "any", "succeeded:");
    await_reason(&cluster, &run, "hours[00:00]", "does not count, since it overrode a default parameter");
    start("00", &["-p", "rows=all"]);
    let failed = start("08", &[]);
    cluster.await_task(&run, "hours[00:00]", "succeeded:");
    await_reason(
        &cluster,
        &run,
        "so-far",
        "waiting for 1 of 2 firings of `load` on 2025-03-01: 08:00 (failed)",
    );
    await_reason(&cluster, &run, "instant", "at 08:00 (failed)");

    cluster.kill_master();
    cluster.start_master();
    cluster.write("mended", "");
    cluster.ok(&["retry", &failed]);
    for name in ["so-far", "hours", "instant"] {
        cluster.await_task(&run, name, "succeeded:");
    }
    await_reason(&cluster, &run, "whole", "1 of 3 firings of `load` on 2025-03-01: 16:00 (never ran)");
    let time = "2025-03-01T16:00:00+09:00";
    await_reason(&cluster, &run, "whole", &format!("`finback backfill load --from {time} --to {time}`"));
    cluster.ok(&["backfill", "load", "--from", time, "--to", time]);
    assert_eq!(task(&cluster.wait(&run, "succeeded"), "so-far")["run"], failed);
}
