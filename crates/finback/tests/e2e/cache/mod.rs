//! Reusing earlier successes.

mod random_edits;

use crate::harness::*;

const TWO_STEPS: &str = r#"files: [in]
tasks:
  make:
    env: {TOKEN: "{{ secrets.token }}"}
    run: cp in out; echo size=$(wc -c < out) >> $FINBACK_OUTPUT
    artifacts: [out]
    cache: {inputs: [in], ignore: [time]}
  use: {needs: make, run: cat out}"#;

#[test]
fn a_success_is_reused_across_restarts_and_workers_until_something_changes() {
    let mut cluster = Cluster::start();
    cluster.set_secret("token", "first").exits(0);
    cluster.write("in", "one");
    cluster.apply("job", TWO_STEPS);
    let worker = cluster.worker("a", &[]);
    let first = cluster.start_run("job", &["--wait"]);
    drop(worker);
    cluster.kill_master();
    cluster.start_master();
    let _worker = cluster.worker("b", &[]);

    let run = |options: &[&str]| cluster.json(&[&["start", "job", "--wait"], options].concat());
    let second = run(&[]);
    let id = second["id"].as_str().unwrap();
    assert_eq!(reason(&second, "make"), format!("cached from run {first}"));
    assert_eq!((&task(&second, "make")["outputs"], &*cluster.log(id, "use")), (&json!({"size": "3"}), "one"));
    assert_has(cluster.owner().get(&format!("/runs/{id}?task=make")).body, &format!("/runs/{first}"));
    assert_eq!(attempted(&cluster.json(&["retry", id, "--from", "make", "--wait"])), ["make", "use"]);

    assert_has(reason(&run(&["--no-cache"]), "make"), "--no-cache");
    cluster.set_secret("token", "second").exits(0);
    assert_has(reason(&run(&[]), "make"), "a secret changed");
    cluster.write("in", "three");
    cluster.apply("job", TWO_STEPS);
    assert_has(reason(&run(&[]), "make"), "its files changed");
}

#[test]
fn a_hit_whose_files_are_gone_is_a_miss() {
    let cluster = Cluster::on_sqlite(&[]);
    let _worker = cluster.worker("w", &[]);
    let make = "run: head -c 3000000 /dev/urandom > out, artifacts: [out], cache: {ignore: [time]}";
    cluster.apply("job", &format!("tasks: {{make: {{{make}}}, use: {{needs: make, run: test -s out}}}}"));
    cluster.start_run("job", &["--wait"]);
    let files = walkdir::WalkDir::new(cluster.path("data")).into_iter().flatten();
    let archives =
        files.filter(|it| it.metadata().is_ok_and(|it| (3_000_000..3_100_000).contains(&it.len())));
    assert_eq!(archives.map(|it| std::fs::remove_file(it.path()).unwrap()).count(), 1);
    assert_has(
        reason(&cluster.json(&["start", "job", "--wait"]), "make"),
        "its artifacts were changed or deleted",
    );
}

#[test]
fn a_local_run_goes_by_what_is_on_disk() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "one");
    sandbox.write("job.yaml", TWO_STEPS);
    let run = |token: &str| {
        let mut command = sandbox.command(&["run", "job.yaml", "--json"]);
        let status = sandbox.launch(command.env("token", token)).finish().exits(0).json();
        reason(&status, "make").to_owned()
    };
    assert_has(run("first"), "no earlier success is kept");
    assert_has(run("first"), "cached from run");
    assert_has(run("first"), "cached from run");
    sandbox.write("out", "spoilt");
    assert_has(run("first"), "its artifacts were changed or deleted");
    sandbox.write("in", "two");
    assert_has(run("first"), "its files changed");
    assert_has(run("second"), "a secret changed");
    assert_eq!(sandbox.lines("out"), ["two"]);
}

#[test]
fn what_a_local_run_cannot_vouch_for_runs_again() {
    let sandbox = Sandbox::new();
    sandbox.write("tool.sh", "test -e ready");
    sandbox.write("ready", "");
    sandbox.write(
        "job.yaml",
        "defaults: {cache: {inputs: [], ignore: [time]}}
tasks:
  load: {sql: {url: 'sqlite:db', query: 'create table if not exists t(x); insert into t values (1)'}}
  peek: {sql: {url: 'sqlite:other', query: 'select 1 as n', outputs: {n: row.n}}}
  below-load: {needs: load, run: 'true'}
  below-peek: {needs: peek, run: 'true'}
  script: {run: 'sh ./tool.sh; true'}",
    );
    let run = |options: &[&str]| sandbox.run(&[&["run", "job.yaml", "--json"], options].concat()).json();
    run(&[]);
    assert_eq!(attempted(&run(&[])), ["below-load", "load", "peek"]);
    sandbox.write("tool.sh", "test -f ready");
    assert_has(reason(&run(&[]), "script"), "its files changed");

    std::fs::remove_file(sandbox.path("ready")).unwrap();
    assert_eq!(run(&["--no-cache"])["state"], "failed");
    assert_eq!(history(&run(&["--resume"]), "script"), "failed: failed failed");
}
