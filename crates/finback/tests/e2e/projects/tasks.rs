//! Tasks and workers of one project try for what is another's.

use super::*;
use crate::grants::{read_blob, write_log};
use finback_wire::{Refusal, Versions};

/// It leaves its mark in every place that a task has, and stays until the file `go` is there.
const VICTIM: &str = r#"name: job
defaults: {secrets: [KEY]}
files: [shipped]
tasks:
  made: {run: 'echo zebra-log; echo zebra-made > out', artifacts: [out], cache: {inputs: [], ignore: [time]}}
  stays: {needs: made, run: 'echo zebra-log; echo $KEY > key; echo began; until [ -e $T/go ]; do sleep 0.1; done'}"#;

/// Prints each file and process that it can read and that has the mark, and each of the cluster's own files.
const THIEF: &str = r#"tasks:
  t:
    run: |
      id -un
      grep -rlas 'zebr[a]-' $T/data $T/w /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true
      find $T/data $T/w -type f -readable \( -name '*key' -o -name '*.db' -o -name '*token' -o -name '*.toml' \) 2> /dev/null || true"#;

/// A task of another user gets none of the worker's variables.
fn submit(cluster: &Cluster, workflow: &str) -> String {
    cluster.submit(&workflow.replace("$T", cluster.root().to_str().unwrap()))
}

fn start_victim(cluster: &mut Cluster, project: &str) -> String {
    cluster.enter(project);
    cluster.set_secret("KEY", "zebra-secret").exits(0);
    cluster.write("shipped", "zebra-shipped");
    let run = submit(cluster, VICTIM);
    until("it has begun", || cluster.run(&["logs", &run, "stays"]).stdout.contains("began"));
    run
}

fn try_as_thief(cluster: &mut Cluster, user: &str) {
    let search = |cluster: &Cluster| {
        let run = submit(cluster, THIEF);
        cluster.wait(&run, "succeeded");
        cluster.log(&run, "t")
    };
    // In the victim's own project, the same search finds something.
    assert_has(search(cluster), "/environ");
    cluster.enter("ours");
    assert_eq!(search(cluster), format!("{user}\n"));
}

#[test]
#[ignore = "needs root"]
fn projects_that_share_a_worker_reach_nothing_of_each_other() {
    let mut cluster = with_projects(&["theirs", "ours"]);
    cluster.ok(&["project", "set", "theirs", "--run-as", "nobody"]);
    cluster.ok(&["project", "set", "ours", "--run-as", "daemon"]);
    let options = ["--allow-user", "nobody", "--allow-user", "daemon", "--slots", "4"];
    let _worker = cluster.worker_for(&["theirs", "ours"], "w", 0, &options);
    let victim = start_victim(&mut cluster, "theirs");
    try_as_thief(&mut cluster, "daemon");

    let root = cluster.root().display().to_string();
    let run = cluster.submit(&format!(
        r#"defaults: {{allow_failure: true}}
tasks:
  sql: {{sql: {{url: "sqlite://{root}/data/finback.db", query: SELECT 1}}}}
  watch: {{wait_for_file: "{root}/data/client.toml", timeout: 2s}}
  as-them: {{user: nobody, run: 'true', queue_timeout: 1s}}
  as-root: {{user: root, run: 'true', queue_timeout: 1s}}"#
    ));
    let status = cluster.wait(&run, "succeeded");
    assert!(
        status["tasks"].as_array().unwrap().iter().all(|task| task["state"] != "succeeded"),
        "{status:#}"
    );

    // A trigger lists folders with its project's rights too.
    cluster.write("open/arrived", "");
    let watch = |folder| format!("{{file: {{path: '{root}/{folder}/*', stable_for: 100ms}}}}");
    cluster.apply(
        "spy",
        &format!("triggers: [{}, {}]\ntasks: {{t: {{run: 'true'}}}}", watch("data"), watch("open")),
    );
    until("the open folder's file has arrived", || !cluster.runs_of("spy").is_empty());

    // The same file, with the same key, is no hit in another project.
    cluster.write("go", "");
    cluster.wait(&victim, "succeeded");
    let run = start_victim(&mut cluster, "ours");
    assert_eq!(attempted(&cluster.wait(&run, "succeeded")), ["made", "stays"]);
    assert_eq!(cluster.runs_of("spy").len(), 1);
    cluster.enter("theirs");
    assert_eq!(attempted(&cluster.wait(&submit(&cluster, VICTIM), "succeeded")), ["stays"]);
}

#[test]
#[ignore = "needs root"]
fn under_up_a_second_project_closes_the_master_s_folder_to_all_tasks() {
    let mut cluster = Cluster::prepare(&["--allow-user", "nobody", "--allow-user", "bin", "--slots", "4"]);
    open_to_all(&cluster);
    let _up = cluster.join("data", &mut cluster.master_command("up"));
    assert_has(cluster.run(&["project", "add", "ours"]).stderr, "can read the master's folder");
    cluster.ok(&["project", "set", "default", "--run-as", "nobody"]);
    cluster.ok(&["project", "add", "ours", "--run-as", "bin"]);
    let victim = start_victim(&mut cluster, "default");
    assert_eq!(cluster.ok(&["exec", "--", "id", "-un"]).stdout, "nobody\n");
    try_as_thief(&mut cluster, "bin");
    cluster.write("go", "");
    cluster.wait(&victim, "succeeded");
}

#[test]
#[ignore = "needs root and Python"]
fn each_project_s_functions_run_as_its_own_user() {
    let mut cluster = Cluster::start();
    cluster.write("who.py", "import os\ndef am():\n    return {'uid': os.getuid()}\n");
    cluster.ok(&["project", "add", "theirs", "--run-as", "nobody"]);
    cluster.ok(&["project", "add", "ours", "--run-as", "daemon"]);
    let _worker = cluster.worker_for(
        &["theirs", "ours"],
        "w",
        0,
        &["--allow-user", "nobody", "--allow-user", "daemon"],
    );
    for (project, uid) in [("theirs", NOBODY), ("ours", DAEMON)] {
        cluster.enter(project);
        let run = cluster
            .submit("files: [who.py]\ntasks: {t: {foreach: range(3), parallel: 1, function: 'who:am'}}");
        let status = cluster.wait(&run, "succeeded");
        assert_eq!(task(&status, "t[2]")["outputs"]["uid"], uid.to_string());
    }
}

#[test]
#[ignore = "needs root and Podman"]
fn a_project_in_containers_mounts_nothing_of_the_master_or_of_others() {
    let mut cluster = with_projects(&["theirs", "ours"]);
    let _podman = Podman::for_sandbox(&mut cluster.sandbox);
    cluster.ok(&["project", "set", "theirs", "--run-as", "nobody"]);
    cluster.ok(&["project", "set", "ours", "--containers"]);
    let options = ["--allow-user", "nobody", "--allow-containers", "--slots", "4"];
    let _worker = cluster.worker_for(&["theirs", "ours"], "w", 0, &options);
    start_victim(&mut cluster, "theirs");
    cluster.enter("ours");
    let root = cluster.root().display();
    let run = cluster.submit(&format!(
        r#"defaults: {{image: localhost/box, allow_failure: true}}
tasks:
  made: {{run: 'echo ours > out', artifacts: [out]}}
  reads: {{needs: made, run: cat out}}
  master: {{dir: {root}/data/logs, run: ls}}
  worker: {{dir: {root}/w/runs, run: ls}}"#
    ));
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "reads"), "ours\n");
    for name in ["master", "worker"] {
        assert_has(reason(&status, name), "only in its run's folder");
    }
    cluster.write("go", "");
}

#[test]
fn a_worker_gets_nothing_of_a_project_that_its_token_does_not_name() {
    let mut cluster = with_projects(&["theirs", "ours"]);
    let token = |name| {
        cluster
            .ok(&["project", "join-token", name])
            .stdout
            .trim()
            .parse::<finback_protocol::JoinToken>()
            .unwrap()
    };
    let [theirs, ours] = ["theirs", "ours"].map(token);
    cluster.enter("theirs");
    cluster.set_secret("KEY", "zebra-secret").exits(0);
    cluster.write("shipped", "zebra-shipped");
    let their_run = cluster.submit(VICTIM);
    cluster.enter("ours");
    let our_run = cluster.submit("tasks: {t: {run: x}}");
    block_on(async {
        let forged = finback_protocol::JoinToken { projects: theirs.projects.clone(), ..ours.clone() };
        let refusal = ScriptedWorker::connect(&forged).await.hello(Versions::ours(), &forged).await;
        assert_eq!(refusal, Err(Refusal::Token));

        let mut thief = ScriptedWorker::join(&ours, "thief", 4).await;
        let own = thief.next_dispatch().await;
        assert!(own.id.run.to_string() == our_run && own.secrets.is_empty());

        let mut victim = ScriptedWorker::join(&theirs, "victim", 4).await;
        let assignment = victim.next_dispatch().await;
        let files = assignment.inputs[0].blob.id;
        assert_eq!([read_blob(&victim, files).await, read_blob(&thief, files).await], [100, 0]);
        write_log(&thief, &assignment, 0, "forged").await;
    });
    assert_eq!(cluster.run(&["logs", &their_run, "made"]).stdout, "");
}
