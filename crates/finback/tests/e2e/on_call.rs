//! Maintenance, and commands that pick their runs with filters.

use crate::harness::*;

#[test]
fn maintenance_outlasts_a_restart_and_says_why_runs_wait() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "outputs: {n: '{{ 6 * 7 }}'}\ntasks: {t: {run: 'begin; gate go'}}");
    let first = cluster.start_run("job", &[]);
    cluster.await_lines("t.starts", 1);
    let mut draining = cluster.spawn(&["maintenance", "on", "-m", "new disks", "--wait"]);
    until("it is on", || cluster.get("maintenance")["note"] == "new disks");
    let second = cluster.start_run("job", &[]);
    assert!(!draining.has_exited());
    cluster.write("go", "");
    draining.finish().exits(0);
    assert_eq!(cluster.status(&first)["outputs"], json!({"n": "42"}));

    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.status(&second)["state"], "queued");
    assert_has(cluster.ok(&["status", &second]).stdout, "maintenance off");
    assert_has(cluster.owner().get("/metrics").body, "finback_maintenance 1");
    cluster.ok(&["maintenance", "off"]);
    cluster.wait(&second, "succeeded");
}

#[test]
fn filters_pick_the_runs_to_retry_and_to_cancel() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "params: {n: }\ntasks: {t: {run: '[ -e $T/mended ]'}}");
    cluster.apply("ask", "tasks: {t: {approval: Go?}}");
    let failed = ["n=1", "n=2"].map(|param| cluster.start_run("job", &["-p", param]));
    let asking = [(); 2].map(|()| cluster.start_run("ask", &[]));
    for run in &failed {
        cluster.wait(run, "failed");
    }
    let picked = |arguments: &[&str]| {
        let runs = cluster.json(arguments);
        Vec::from_iter(runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().to_owned()))
    };
    assert_eq!(picked(&["retry", "--failed", "--since", "12h", "--dry-run"]), failed);
    assert_eq!(picked(&["runs", "--failed", "--until", "12h"]), [""; 0]);
    assert_eq!(picked(&["cancel", "--since", "1h", "--dry-run"]).len(), 2);
    cluster.run(&["cancel"]).exits(2);
    cluster.run(&["cancel", &asking[0], "--dry-run"]).exits(2);
    cluster.run(&["retry", &failed[0], "--failed"]).exits(2);

    cluster.write("mended", "");
    cluster.ok(&["retry", "-p", "n=2", "--wait"]);
    assert_eq!(failed.each_ref().map(|run| cluster.status(run)["state"].clone()), ["failed", "succeeded"]);
    cluster.ok(&["cancel", "--workflow", "ask"]);
    for run in &asking {
        cluster.wait(run, "cancelled");
    }
}

#[test]
fn a_local_run_goes_on_from_a_task() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "w.yaml",
        "tasks: {a: {run: mark ran a}, b: {needs: a, run: mark ran b}, c: {needs: b, run: mark ran c}}",
    );
    sandbox.ok(&["run", "w.yaml"]);
    assert_has(sandbox.run(&["run", "w.yaml", "--resume", "--from", "x"]).exits(2).stderr, "`x`");
    sandbox.ok(&["run", "w.yaml", "--resume", "--from", "b"]);
    assert_eq!(sandbox.lines("ran"), ["a", "b", "c", "b", "c"]);
}
