//! What retries, marks and cancels leave on record, and that no result outlives what it rested on.

use crate::harness::*;

fn called_run(cluster: &Cluster, run: &str, name: &str) -> String {
    eventually("the task has a run", || Some(task(&cluster.status(run), name)["run"].as_str()?.to_owned()))
}

#[test]
fn attempts_keep_their_version_command_outputs_and_artifacts() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let source = |word: &str, last: &str| {
        format!(
            "tasks:
  make: {{run: 'echo {word} | tee file; echo word={word} > $FINBACK_OUTPUT', artifacts: [file]}}
  each: {{foreach: [1, 2], run: echo {word}}}
  same: {{run: echo same, retries: {}}}
  last: {{needs: [make, each, same], run: '{last}'}}",
            word.len()
        )
    };
    cluster.apply("job", &source("first", "false"));
    let run = cluster.start_run("job", &[]);
    let before = cluster.wait(&run, "failed");
    cluster.apply("job", &source("second", "cat file"));

    let said = cluster.ok(&["retry", &run, "--latest"]).stderr;
    assert_has(&said, "to run: last\nkept, though changed since: make, each;");
    cluster.wait(&run, "succeeded");
    cluster.kill_master();
    cluster.start_master();
    let status = cluster.status(&run);
    assert_eq!(status["version"], 2);
    for name in ["make", "each", "each[2]"] {
        assert_eq!(task(&status, name)["command"], task(&before, name)["command"]);
        assert_eq!(task(&status, name)["changed"], true);
    }
    assert_eq!(task(&status, "make")["reason"], "kept from version 1; the task has changed since");
    assert_eq!(task(&status, "same")["changed"], Value::Null);
    let shown = |status: &Value, name: &str, field: &str| -> Value {
        task(status, name)["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|attempt| attempt[field].clone())
            .collect()
    };
    assert_eq!(shown(&status, "last", "command"), json!(["false", "cat file"]));
    assert_eq!(shown(&status, "last", "version"), json!([1, 2]));
    assert_eq!(cluster.log(&run, "last"), "first\n");

    let retried = cluster.json(&["retry", &run, "--from", "make"]);
    assert_eq!(retried["reruns"], json!({"count": 2, "names": ["make", "last"]}));
    assert_eq!(retried["changed"]["names"], json!(["each"]));
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(shown(&status, "make", "outputs"), json!([{"word": "first"}, {"word": "second"}]));
    let artifacts = json!([task(&before, "make")["artifacts"], task(&status, "make")["artifacts"]]);
    assert_ne!(artifacts[0], artifacts[1]);
    assert_eq!(shown(&status, "make", "artifacts"), artifacts);
    assert_eq!(task(&status, "make")["changed"], Value::Null);
}

#[test]
fn a_task_that_uses_a_masked_output_fails_and_says_why() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.set_secret("PASSWORD", "warehouse").exits(0);
    let dump = "secrets: [PASSWORD], run: 'printf \"file=/srv/warehouse/x\\nrows=7\\n\" > $FINBACK_OUTPUT'";
    cluster.apply(
        "inner",
        &format!("outputs: {{file: '{{{{ tasks.dump.outputs.file }}}}'}}\ntasks: {{dump: {{{dump}}}}}"),
    );
    let run = cluster.submit(&format!(
        "tasks:
  dump: {{{dump}}}
  dumps: {{foreach: [1], {dump}}}
  plain: {{needs: dump, env: {{V: '{{{{ tasks.dump.outputs.rows }}}}'}}, run: echo $V}}
  variable: {{needs: dump, env: {{V: \"{{{{ tasks.dump.outputs.file | default('') }}}}\"}}, run: echo $V}}
  condition: {{needs: dump, if: tasks.dump.outputs.file != '', run: 'true'}}
  items: {{needs: dumps, foreach: tasks.dumps.outputs.file, run: 'true'}}
  call: {{workflow: inner}}"
    ));
    let status = cluster.wait(&run, "failed");
    assert_eq!(cluster.log(&run, "plain"), "7\n");
    for name in ["variable", "condition", "items", "call"] {
        assert_eq!(history(&status, name), "failed:");
        assert_has(&task(&status, name)["reason"], "holds the text of a secret, which was masked");
    }
}

#[test]
fn callers_follow_a_run_that_is_retried_by_itself() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    let passing_on = |name: &str| format!("outputs: {{n: '{{{{ tasks.{name}.outputs.n }}}}'}}\n");
    let count = "tasks: {count: {run: 'test -e $T/mended; gate go-$FINBACK_ATTEMPT; echo n=$FINBACK_ATTEMPT > $FINBACK_OUTPUT'}}";
    cluster.apply("inner", &(passing_on("count") + count));
    cluster.apply("middle", &(passing_on("call") + "tasks: {call: {workflow: inner}}"));
    let run = cluster.submit(
        "tasks:
  call: {workflow: middle}
  use: {needs: call, env: {N: '{{ tasks.call.outputs.n }}'}, run: mark used $N; gate used-up}",
    );
    cluster.wait(&run, "failed");
    let middle = called_run(&cluster, &run, "call");
    let inner = called_run(&cluster, &middle, "call");

    cluster.write("mended", "");
    assert_eq!(cluster.json(&["retry", &inner])["callers"], json!([middle, run]));
    assert_eq!(history(&cluster.status(&run), "call"), "running:");
    cluster.kill_master();
    cluster.start_master();
    cluster.write("go-2", "");
    cluster.await_lines("used", 1);
    assert_has(
        cluster.run(&["retry", &inner, "--from", "count"]).exits(2).stderr,
        "is still at work with its result",
    );
    cluster.write("used-up", "");
    cluster.wait(&run, "succeeded");

    cluster.ok(&["retry", &inner, "--from", "count"]);
    assert_eq!(history(&cluster.status(&run), "use"), "waiting: succeeded");
    cluster.write("go-3", "");
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("used"), ["2", "3"]);
}

#[test]
fn delete_warns_of_what_needs_the_workflow() {
    let cluster = Cluster::start();
    cluster.apply("load", "tasks: {t: {run: 'true'}}");
    cluster.apply("caller", "tasks: {t: {workflow: load}}");
    cluster.apply("waiter", "tasks: {t: {wait_for_run: load}}");
    cluster.apply("spare", "tasks: {t: {workflow: caller}}");
    let backfill = cluster.ok(&["backfill", "load", "--from", "2025-03-01", "--to", "2025-03-04"]).stdout;
    assert_eq!(cluster.ok(&["delete", "spare"]).stderr, "");
    let warnings = cluster.ok(&["delete", "load"]).stderr;
    assert_has(&warnings, "will fail without it: caller\n");
    assert_has(&warnings, "will not end: waiter\n");
    assert_has(&warnings, &format!("whose other runs will fail: {backfill}"));
}

#[test]
fn a_call_that_was_cancelled_between_its_tries_takes_the_latest_version() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster
        .apply("inner", "params: {region: }\ntasks: {t: {run: 'mark regions $region; test $region = new'}}");
    let source = |word: &str| {
        format!(
            "params: {{table: {word}}}
tasks: {{c: {{workflow: {{name: inner, params: {{region: {word}}}}}, retries: 1, retry_delay: 1h}}}}"
        )
    };
    cluster.apply("outer", &source("old"));
    let run = cluster.start_run("outer", &[]);
    until("it pauses", || task(&cluster.status(&run), "c")["reason"].to_string().contains("retrying at"));
    cluster.ok(&["cancel", &run, "--wait"]);
    cluster.apply("outer", &source("new"));
    let said = cluster.ok(&["retry", &run, "--latest", "--wait"]).stderr;
    assert_has(said, "the run keeps its values of table, whose defaults have changed");
    assert_eq!(cluster.lines("regions"), ["old", "new"]);
}
