//! This master beside the released binary's worker, and this worker on the released binary's keeper.

use crate::harness::*;

/// `.ci/build-released` makes it.
fn released_worker(cluster: &Cluster, name: &str) -> Worker {
    let mut command = cluster.program(repository("target/released/finback"));
    command.args([
        "worker",
        "--join-file",
        "data/join-token",
        "--data",
        name,
        "--name",
        name,
        "--slots",
        "2",
    ]);
    cluster.join(name, &mut command)
}

#[test]
#[ignore = "needs the released binary"]
fn a_released_worker_goes_on_working_and_gets_only_what_it_runs_rightly() {
    let cluster = Cluster::start();
    let mut worker = released_worker(&cluster, "w");
    cluster.set_secret("KEY", "made-up").exits(0);
    cluster.write("lib/code.sh", "seq 20000");
    let own_user = cluster.worker_status("w")["users"][0].clone();
    let mixed = cluster.submit(&format!(
        "files: [lib]
tasks:
  plain: {{user: {own_user}, run: 'echo \"files=$(find . -type f)\" > $FINBACK_OUTPUT; sh lib/code.sh'}}
  secret: {{secrets: [KEY], run: echo $KEY | base64}}
  kind: {{sql: {{url: 'sqlite:rows.db', query: select 1}}}}"
    ));
    let with_artifacts =
        cluster.submit("tasks: {make: {run: echo made > f, artifacts: [f]}, use: {needs: make, run: cat f}}");
    let long = cluster.submit("tasks: {t: {run: begin; gate go; echo done}}");

    let status = cluster.await_task(&mixed, "plain", "succeeded: succeeded");
    assert_eq!(task(&status, "plain")["outputs"]["files"], "./lib/code.sh");
    assert_eq!(cluster.log(&mixed, "plain").lines().count(), 20_000);
    cluster.await_lines("t.starts", 1);
    let assert_held_back = || {
        for (run, name) in [(&mixed, "secret"), (&mixed, "kind"), (&with_artifacts, "make")] {
            let status = cluster.status(run);
            assert_eq!(history(&status, name), "queued:");
            assert_has(&task(&status, name)["reason"], "no connected worker is new enough");
        }
    };
    assert_held_back();
    assert_has(cluster.ok(&["workers"]).stdout, "needs an upgrade");

    // The new agent finds the released keeper at work, and so is no better than that until it can replace it.
    let released_keeper = cluster.keeper(&worker);
    worker.signal(Signal::SIGQUIT);
    worker.finish();
    let worker = cluster.worker("w", &["--slots", "2"]);
    cluster.wait(&cluster.submit("tasks: {plain: {run: 'true'}}"), "succeeded");
    assert_held_back();
    assert_eq!(cluster.keeper(&worker), released_keeper);

    cluster.write("go", "");
    assert_eq!(history(&cluster.wait(&long, "succeeded"), "t"), "succeeded: succeeded");
    assert_eq!(cluster.log(&long, "t"), "done\n");
    cluster.wait(&mixed, "succeeded");
    cluster.wait(&with_artifacts, "succeeded");
    assert_ne!(cluster.keeper(&worker), released_keeper);
    assert_eq!(cluster.worker_status("w")["protocol"], 2);
}

#[test]
#[ignore = "needs the released binary"]
fn an_upgraded_worker_waits_for_its_master_to_be_upgraded() {
    let mut cluster = Cluster::prepare_on(None, &[]);
    let mut released = cluster.program(repository("target/released/finback"));
    let mut master = cluster.launch(released.args(cluster.master_command("master").get_args()));
    until("the master is up", || master.stderr().contains("master is up"));
    let worker = cluster.launch(&mut cluster.worker_command("w", &[]));
    until("the worker says why it waits", || worker.stderr().contains("upgrade it first"));
    master.kill();
    cluster.start_master();
    cluster.await_worker("w", "live");
}
