//! Which task gets which worker, and when.

use crate::harness::*;

/// The most of `weight` that was in use at once, by a file with lines `start WEIGHT` and `end WEIGHT`.
fn peak(events: &[String]) -> i32 {
    let steps =
        events.iter().map(|event| event.replace("start ", "").replace("end ", "-").parse::<i32>().unwrap());
    steps.fold((0, 0), |(total, peak), step| (total + step, peak.max(total + step))).1
}

#[test]
fn a_full_pool_holds_up_nothing_else_and_its_tasks_say_so() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "4"]);
    cluster.write("many.yaml", many(10_000, "{pool: db, priority: 10, run: mark started x; gate go}"));
    assert_has(cluster.run(&["submit", "many.yaml"]).exits(2).stderr, "finback pool set");
    cluster.ok(&["pool", "set", "db", "2"]);
    let run = cluster.ok(&["submit", "many.yaml"]).stdout.trim().to_owned();
    cluster.await_lines("started", 2);
    cluster.kill_master();
    cluster.start_master();
    cluster.wait(&cluster.submit("tasks: {t: {run: 'true'}}"), "succeeded");
    let queued = cluster.get(&format!("runs/{run}?state=queued"));
    let reasons: Vec<_> = queued["tasks"].as_array().unwrap().iter().map(|task| &task["reason"]).collect();
    assert!(
        reasons.len() == 9998
            && reasons.iter().all(|it| *it == "waiting for the pool `db`, in which 2 of 2 places are taken")
    );
    cluster.ok(&["pool", "set", "db", "3"]);
    cluster.await_lines("started", 3);
    assert_eq!(cluster.json(&["pool", "list"]), json!([{"name": "db", "size": 3, "used": 3}]));
    cluster.ok(&["cancel", &run, "--wait"]);
    assert_eq!((cluster.lines("started").len(), &cluster.json(&["pool", "list"])[0]["used"]), (3, &json!(0)));
}

#[test]
fn priority_comes_first_and_among_equals_runs_take_turns() {
    let cluster = Cluster::start();
    let huge = cluster.submit(&many(100, "{run: mark order huge}"));
    cluster.submit("tasks: {t: {run: mark order low, priority: -1}}");
    cluster.submit("tasks: {t: {run: mark order small}}");
    cluster.submit("tasks: {t: {run: mark order urgent, priority: 5}}");
    let _worker = cluster.worker("w", &["--slots", "1"]);
    cluster.wait(&huge, "succeeded");
    cluster.await_lines("order", 103);
    let order = cluster.lines("order");
    assert_eq!([&order[0], &order[1], &order[2], &order[102]], ["urgent", "huge", "small", "low"]);
}

#[test]
fn requests_never_add_up_to_more_than_a_worker_has() {
    let cluster = Cluster::start();
    let _worker = cluster
        .worker("w", &["--cpus", "4", "--slots", "4", "--memory", "3GiB", "--gpus", "GPU-a,GPU-b,GPU-c"]);
    let work = |name: &str, keys: &str, weight: u32| {
        format!(
            "  {name}: {{foreach: range(6), {keys}, run: 'mark {name} start {weight}; sleep 0.2; mark {name} end {weight}'}}\n"
        )
    };
    let run = cluster.submit(&format!(
        "tasks:\n{}{}  gpu: {{foreach: range(6), gpus: 1, run: 'mkdir $T/$CUDA_VISIBLE_DEVICES; sleep 0.2; rmdir $T/$CUDA_VISIBLE_DEVICES'}}
  two: {{gpus: 2, needs: gpu, run: echo $CUDA_VISIBLE_DEVICES}}
  none: {{run: 'echo \"[${{CUDA_VISIBLE_DEVICES-unset}}]\"'}}",
        work("cpu", "cpus: 2", 2),
        work("memory", "memory: 1536MiB", 1)
    ));
    cluster.wait(&run, "succeeded");
    assert!(peak(&cluster.lines("cpu")) <= 4 && peak(&cluster.lines("memory")) <= 2);
    assert_eq!(
        (cluster.log(&run, "two"), cluster.log(&run, "none")),
        ("GPU-a,GPU-b\n".into(), "[]\n".into())
    );

    let status = cluster.status(
        &cluster.submit("tasks: {big: {run: x, cpus: 5, memory: 1GB}, other: {run: x, user: no-such-user}}"),
    );
    assert_has(&task(&status, "big")["reason"], "no connected worker has 5 CPUs and");
    assert_has(&task(&status, "other")["reason"], "--allow-user");
}

#[test]
fn a_large_task_is_not_starved_by_small_ones_nor_they_by_it() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--cpus", "4", "--slots", "4"]);
    let small = cluster
        .submit(&many(100_000, "{run: 'mark events start 1; sleep 0.0$((RANDOM % 9)); mark events end 1'}"));
    cluster.await_lines("events", 20);
    let large = cluster.submit(&many(4, "{cpus: 4, run: mark events start 4; sleep 0.1; mark events end 4}"));
    cluster.wait(&large, "succeeded");
    let events = cluster.lines("events");
    cluster.ok(&["cancel", &small]);
    assert_eq!(peak(&events), 4);
    assert!(
        !events.windows(2).any(|pair| pair == ["end 4", "start 4"]),
        "small tasks had no turn between two large ones"
    );
}

#[test]
fn every_worker_means_absent_ones_too_and_same_worker_means_one() {
    let cluster = Cluster::start();
    let [_a, _b, mut c] = ["a", "b", "c"]
        .map(|name| cluster.worker(name, &["--label", "role=web", "--label", &format!("disk={name}")]));
    let _other = cluster.worker("other", &[]);
    c.signal(Signal::SIGTERM);
    c.finish().exits(0);
    let source = "tasks: {t: {every_worker: true, on: {role: web}, run: mark ran $FINBACK_WORKER}}";
    let run = cluster.submit(source);
    assert_has(&task(&cluster.wait(&run, "failed"), "t[c]")["reason"], "worker c is absent");
    let mut c = cluster.worker("c", &["--label", "role=web"]);
    cluster.ok(&["retry", &run]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.sorted_lines("ran"), ["a", "b", "c"]);
    c.signal(Signal::SIGTERM);
    c.finish().exits(0);
    cluster.ok(&["forget", "c"]);
    cluster.wait(&cluster.submit(source), "succeeded");

    let run = cluster.submit("same_worker: true\ntasks:\n  t: {foreach: range(12), run: mark stayed $FINBACK_WORKER}\n  last: {needs: t, on: {disk: b}, run: 'true'}");
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("stayed"), ["b"; 12]);
    cluster.wait(
        &cluster
            .submit("same_worker: true\ntasks: {t: {foreach: range(12), run: mark free $FINBACK_WORKER}}"),
        "succeeded",
    );
    assert!(cluster.lines("free").windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
#[ignore = "needs root"]
fn a_task_runs_as_an_allowed_user_who_gets_its_folder_and_nothing_else() {
    use std::os::unix::fs::PermissionsExt;
    let cluster = Cluster::start();
    std::fs::set_permissions(cluster.root(), std::fs::Permissions::from_mode(0o711)).unwrap();
    let _worker = cluster
        .join("w", cluster.worker_command("w", &["--allow-user", "nobody"]).env("ROOTS_TOKEN", "private"));
    cluster.write("input.txt", "shipped\n");
    let run = cluster.submit(
        r#"files: [input.txt]
defaults: {user: nobody}
tasks:
  who:
    run: |
      #!/bin/sh -e
      echo "$(id -un) $(id -G) $USER $HOME ${ROOTS_TOKEN-unset}"
      echo more >> "$FINBACK_RUN_DIR/input.txt"
      echo done=yes > "$FINBACK_OUTPUT"
      ! cat ../../../worker-key 2> /dev/null && ! ls .. 2> /dev/null
    artifacts: [input.txt]
  kind: {sql: {url: "sqlite:made.db", query: CREATE TABLE t (a)}, artifacts: [made.db]}
  own: {needs: [who, kind], user: root, run: stat -c %U made.db; cat input.txt}
  stop: {run: sleep 1000, timeout: 200ms, allow_failure: true}"#,
    );
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "who"), "nobody 65534 nobody /nonexistent unset\n");
    assert_eq!(
        (&task(&status, "who")["outputs"], cluster.log(&run, "own")),
        (&json!({"done": "yes"}), "root\nshipped\nmore\n".into())
    );
    assert_eq!(history(&status, "stop"), "failed: timed_out");
}

#[test]
fn a_large_task_that_has_given_up_reserves_nothing() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--cpus", "2", "--slots", "2"]);
    let run = cluster.submit(
        "tasks:\n  long: {run: gate go}\n  large: {cpus: 2, delay: 200ms, queue_timeout: 1s, run: 'true'}",
    );
    cluster.await_task(&run, "large", "failed:");
    cluster.wait(&cluster.submit("tasks: {small: {run: 'true'}}"), "succeeded");
}
