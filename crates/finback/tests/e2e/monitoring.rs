//! Metrics, health and the master's own log.

use crate::harness::*;

#[test]
fn metrics_count_what_happened_and_escape_names() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "3"]);
    cluster.apply("good", "tasks: {t: {run: 'true'}}");
    cluster.apply("bad", r#"{name: "a\"b\\\nc", tasks: {t: {run: 'false', retries: 2, retry_delay: 0}}}"#);
    cluster.wait(&cluster.start_run("good", &[]), "succeeded");
    let failed = cluster.wait(&cluster.start_run("a\"b\\\nc", &[]), "failed");
    assert_eq!(failed["failure"], json!({"task": "t", "code": "exit_code", "reason": "exit code 1"}));
    cluster.submit(&many(4, "{run: x, on: {zone: moon}}"));
    let metrics = cluster.owner().get("/metrics").body;
    for line in [
        r#"finback_workers{state="live"} 1"#,
        "finback_slots 3",
        r#"finback_runs{state="running"} 1"#,
        r#"finback_tasks{state="queued"} 4"#,
        r#"finback_runs_finished_total{state="failed"} 1"#,
        r#"finback_attempts_finished_total{state="failed"} 3"#,
        r#"finback_attempts_finished_total{state="succeeded"} 1"#,
        r#"finback_workflow_failing{workflow="good"} 0"#,
        r#"finback_workflow_failing{workflow="a\"b\\\nc"} 1"#,
    ] {
        assert_has(&metrics, &format!("\n{line}.0\n"));
    }
    assert!(
        metrics.contains(r#"last_success_timestamp_seconds{workflow="good"}"#)
            && metrics.ends_with("# EOF\n")
    );
}

#[test]
fn a_master_that_cannot_store_is_healthy_but_not_ready_and_can_still_be_read() {
    let cluster = Cluster::on_sqlite(&[]);
    let token = cluster.stranger().with_token(&cluster.ok(&["token", "create", "t"]).stdout);
    let probes = || ["/healthz", "/readyz"].map(|path| cluster.stranger().get(path).status);
    assert_eq!(probes(), [200, 200]);
    let lock = rusqlite::Connection::open(cluster.path("data/finback.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_has(cluster.run(&["pool", "set", "p", "1"]).exits(3).stderr, "nothing was changed");
    assert_eq!((probes(), token.get("/").status), ([200, 503], 200));
    drop(lock);
    until("it is ready", || probes() == [200, 200]);
    assert_eq!(cluster.get("pools"), json!([]));
}

#[test]
fn logs_are_json_on_request_down_to_the_last_error() {
    let cluster = Cluster::with(&["--log-format", "json"]);
    let worker = cluster.join("w", cluster.worker_command("w", &[]).env("FINBACK_LOG_FORMAT", "json"));
    let second = cluster.launch(&mut cluster.master_command("master")).finish().exits(2);
    for log in [cluster.master().stderr(), worker.stderr(), second.stderr] {
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            !lines.is_empty()
                && lines
                    .iter()
                    .all(|it| ["timestamp", "level", "message"].iter().all(|key| it[key].is_string()))
        );
    }
}
