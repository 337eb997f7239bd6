//! What the keys of a workflow do.

use crate::harness::*;

#[test]
fn a_failure_skips_its_dependants_and_retry_reruns_only_what_did_not_succeed() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
          first: {run: begin}
          broken: {needs: first, run: 'begin; echo oops; test -e $T/mended || exit 7'}
          after: {needs: broken, run: begin}
          last: {needs: [after, other], run: begin}
          other: {needs: first, run: 'gate go; begin'}",
    );
    cluster.await_task(&run, "last", "skipped:");
    cluster.write("go", "");
    let status = cluster.wait(&run, "failed");
    assert_eq!(history(&status, "other"), "succeeded: succeeded");
    assert_eq!(task(&status, "broken")["attempts"][0]["exit_code"], 7);
    assert_eq!(task(&status, "after")["reason"], "it needs `broken`, which failed");
    let failures = cluster.json(&["status", &run, "--failed"]);
    assert_eq!(failures["tasks"], json!([task(&status, "broken")]));
    assert_has(cluster.run(&["wait", &run]).exits(1).stdout, "| oops");

    cluster.write("mended", "");
    cluster.ok(&["retry", &run]);
    assert_eq!(history(&cluster.wait(&run, "succeeded"), "broken"), "succeeded: failed succeeded");
    let starts = ["first", "broken", "after", "last", "other"]
        .map(|task| cluster.lines(&format!("{task}.starts")).join(","));
    assert_eq!(starts, ["1 w", "1 w,2 w", "1 w", "1 w", "1 w"]);
}

#[test]
fn retries_back_off_and_delay_waits() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "defaults: {retries: 2, retry_delay: 200ms}
tasks:
  flaky: {run: 'mark times $(date +%s%3N); echo try $FINBACK_ATTEMPT; [ $FINBACK_ATTEMPT = 3 ]'}
  late: {needs: flaky, delay: 500ms, run: mark times $(date +%s%3N)}
  hopeless: {retries: 1, run: exit 3}",
    );
    let status = cluster.wait(&run, "failed");
    assert_eq!(history(&status, "flaky"), "succeeded: failed failed succeeded");
    assert_eq!(history(&status, "hopeless"), "failed: failed failed");
    let times: Vec<u64> = cluster.lines("times").iter().map(|line| line.parse().unwrap()).collect();
    assert!(
        times.windows(2).zip([200, 400, 500]).all(|(pair, least)| pair[1] - pair[0] >= least),
        "{times:?}"
    );
    assert_eq!(cluster.log(&run, "flaky"), "try 3\n");
    assert_eq!(cluster.ok(&["logs", &run, "flaky", "--attempt", "1"]).stdout, "try 1\n");
}

#[test]
fn commands_shells_folders_and_variables() {
    let cluster = Cluster::start();
    let mut command = cluster.command(&["worker", "--data", "w", "--name", "w"]);
    let _worker = cluster
        .join("w", command.env("FINBACK_JOIN_TOKEN", cluster.join_token().reveal()).env("INHERITED", "yes"));
    let long_script = format!("# {}\necho long", "x".repeat(200_000));
    let workflow = json!({
        "params": {"who": "nobody"},
        "defaults": {"env": {"A": "default", "B": "default"}},
        "tasks": {
            "pipefail": {"run": "false | true\necho not reached"},
            "argv": {"run": ["printf", "%s|", "$HOME", "a b", ""]},
            "shebang": {"run": "#!/usr/bin/awk -f\nBEGIN { print 6 * 7 }"},
            "shell": {"shell": "sed -n 2p", "run": "one\ntwo\n"},
            "inline": {"shell": "sh -ec", "run": "echo $0"},
            "long": {"run": long_script},
            "env": {"env": {"B": "{{ params.who }}!"}, "run": "echo $A $B $who $INHERITED ${FINBACK_JOIN_TOKEN-unset}; cat"},
            "own": {"run": "echo $FINBACK_RUN $FINBACK_TASK $FINBACK_ATTEMPT $FINBACK_WORKER $FINBACK_SCHEDULED_AT $FINBACK_DATE"},
            "path": {"env": {"PATH": "/nowhere"}, "run": ["true"]},
            "folder": {"run": "mkdir sub; pwd"},
            "relative": {"needs": "folder", "dir": "sub", "run": "pwd"},
            "home": {"dir": "~/bin", "run": ["printenv", "PWD"]},
            "nowhere": {"dir": "/no/such", "run": "true"},
            "signalled": {"run": "kill -SEGV $$"},
        }
    });
    let run = cluster.submit_with(&workflow.to_string(), &["-p", "who=me", "--at", "2026-03-01T00:30+02:00"]);
    let status = cluster.wait(&run, "failed");
    let folder = cluster.path(&format!("w/runs/{run}")).display().to_string();
    for (task, log) in [
        ("pipefail", ""),
        ("argv", "$HOME|a b||"),
        ("shebang", "42\n"),
        ("shell", "two\n"),
        ("inline", "sh\n"),
        ("long", "long\n"),
        ("env", "default me! me yes unset\n"),
        ("own", &format!("{run} own 1 w 2026-03-01T00:30:00+02:00 2026-03-01\n")),
        ("folder", &format!("{folder}\n")),
        ("relative", &format!("{folder}/sub\n")),
        ("home", &format!("{}\n", cluster.path("bin").display())),
    ] {
        assert_eq!(cluster.log(&run, task), log, "{task}");
    }
    assert_eq!(status["counts"]["failed"], 4);
    assert_eq!(task(&status, "path")["reason"], "could not start: `true` is not on the PATH");
    assert_has(&task(&status, "nowhere")["reason"], "cannot enter the folder /no/such");
    assert_eq!(task(&status, "signalled")["attempts"][0]["signal"], 11);
    assert_eq!(status["folders"], json!([{"worker": "w", "path": folder}]));

    let tidy = cluster.submit("tasks: {a: {run: 'true'}}");
    assert_eq!(cluster.wait(&tidy, "succeeded")["folders"], json!([]));
    until("the empty folder is gone", || !cluster.path(&format!("w/runs/{tidy}")).exists());
    assert!(cluster.path(&format!("w/runs/{run}/sub")).exists());
}

#[test]
fn hostile_parameters_arrive_unchanged() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let workflow = r#"
params: {value: ''}
tasks:
  show:
    env: {COPY: "{{ params.value }}"}
    run: printf '%s|%s' "$value" "$COPY"; [ $FINBACK_ATTEMPT = 2 ]
"#;
    for value in [
        "\"; mark hit; \"",
        "'; mark hit; '",
        "a\nmark hit\n",
        "`mark hit`",
        "$(mark hit)",
        "{{ 7 * 7 }}{% raw %}",
        "${T}\\n = -x é",
        "() { :; }; mark hit",
    ] {
        let run = cluster.submit_with(workflow, &["-p", &format!("value={value}")]);
        cluster.wait(&run, "failed");
        assert_eq!(cluster.log(&run, "show"), format!("{value}|{value}"));
        cluster.ok(&["retry", &run, "--wait"]);
        assert_eq!(cluster.log(&run, "show"), format!("{value}|{value}"));
    }
    assert!(!cluster.path("hit").exists());

    cluster.write("w.yaml", workflow);
    assert_has(
        cluster.run(&["submit", "w.yaml", "-p", "BASH_ENV=x"]).exits(2).stderr,
        "no parameter `BASH_ENV`",
    );
}

#[test]
fn tasks_go_to_the_least_loaded_worker_with_their_labels() {
    let cluster = Cluster::start();
    let _workers = [
        cluster.worker("small", &["--slots", "2"]),
        cluster.worker("big", &["--slots", "4", "--label", "zone=db"]),
    ];
    let run = cluster.submit(&many(3, "{run: mark started $FINBACK_WORKER; gate go}"));
    cluster.await_lines("started", 3);
    assert_eq!(
        (cluster.worker_status("small")["running"].clone(), cluster.worker_status("big")["running"].clone()),
        (json!(1), json!(2))
    );

    let crowd = cluster.submit(&many(5, "{on: {zone: db}, run: mark crowd $FINBACK_WORKER; gate go}"));
    cluster.await_lines("crowd", 2);
    assert_eq!(task(&cluster.status(&crowd), "t4")["reason"], "waiting for a free slot");
    assert_eq!(
        cluster.ok(&["exec", "--on", "worker=small", "--", "printenv", "FINBACK_WORKER"]).stdout,
        "small\n"
    );
    assert_eq!(cluster.lines("crowd").len(), 2);
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
    cluster.wait(&crowd, "succeeded");
    assert_eq!(cluster.lines("crowd"), ["big"; 5]);
}

#[test]
fn tasks_that_nobody_can_take_say_why_and_hold_up_no_other() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    let stuck = cluster.submit(&many(10_000, "{on: {gpu: a100}, run: [true]}"));
    assert_eq!(cluster.ok(&["exec", "--", "echo", "through"]).stdout, "through\n");
    let status = cluster.status(&stuck);
    assert!(
        status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|task| task["reason"] == "no connected worker has the label gpu=a100")
    );
    assert_has(cluster.ok(&["status", &stuck]).stdout, "and 9800 more");
    cluster.ok(&["cancel", &stuck]);
    assert_eq!(cluster.wait(&stuck, "cancelled")["counts"]["cancelled"], 10_000);
}

#[test]
fn a_task_queued_behind_a_long_one_moves_to_an_idle_worker() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "1"]));
    // The short tasks before it teach the master to queue ahead.
    let run =
        cluster.submit(&many(400, "{run: [true]}").replace("t200: {run: [true]}", "t200: {run: gate go}"));
    until("all but the long task have run", || cluster.status(&run)["counts"]["succeeded"] == 399);
    cluster.write("go", "");
    let status = cluster.wait(&run, "succeeded");
    assert!(
        status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|task| task["attempts"].as_array().unwrap().len() == 1)
    );
}

#[test]
fn a_huge_run_does_not_starve_a_small_one() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    let huge = cluster.submit(&many(20_000, "{run: [true]}"));
    until("the huge run is under way", || {
        cluster.get(&format!("runs/{huge}?limit=0"))["counts"]["succeeded"].as_u64() > Some(100)
    });
    cluster.ok(&["exec", "--", "sleep", "0.1"]);
    assert_eq!(cluster.get(&format!("runs/{huge}?limit=0"))["state"], "running");
}
