//! Conditions, outputs, items and clean-up.

use crate::harness::*;

fn states(status: &Value, names: &[&str]) -> Vec<String> {
    names.iter().map(|name| task(status, name)["state"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn clean_up_waits_for_all_above_it_and_runs_after_a_failure_a_retry_and_a_cancel() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "4"]);
    let source = "tasks:
  bad: {run: '[ -e $T/mended ]'}
  slow: {run: begin; gate go; mark order slow}
  last: {needs: [bad, slow], run: mark order last}
  tidy: {needs: last, when: always, run: mark order tidy; gate tidied}
  rescue: {needs: last, when: failure, run: mark rescued}";
    let run = cluster.submit(source);
    assert_eq!(history(&cluster.await_task(&run, "last", "skipped:"), "tidy"), "waiting:");
    for gate in &["go", "tidied"] {
        cluster.write(gate, "");
    }
    cluster.wait(&run, "failed");
    cluster.write("mended", "");
    cluster.ok(&["retry", &run]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("order"), ["slow", "tidy", "last", "tidy"]);
    assert_eq!(cluster.lines("rescued").len(), 1);

    for name in &["go", "tidied", "order"] {
        std::fs::remove_file(cluster.path(name)).unwrap();
    }
    let run = cluster.submit(source);
    cluster.await_lines("slow.starts", 2);
    cluster.ok(&["cancel", &run]);
    let status = cluster.await_task(&run, "tidy", "running: running");
    assert_eq!(states(&status, &["slow", "rescue"]), ["cancelled", "cancelled"]);
    cluster.ok(&["cancel", &run, "--force"]);
    assert_eq!(history(&cluster.wait(&run, "cancelled"), "tidy"), "cancelled: cancelled");
}

#[test]
fn hostile_outputs_and_items_arrive_unchanged() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let hostile = "it's \"x\" `mark pwned` $(mark pwned); mark pwned\nb=2 {{ 1 // 0 }} {% raw %} \\n é *";
    let run = cluster.submit_with(
        r#"params: {p: }
tasks:
  make: {run: 'printf "v<<END\n%s\nEND\n" "$p" >> $FINBACK_OUTPUT'}
  use:
    needs: make
    foreach: ["{{ tasks.make.outputs.v }}"]
    if: item == params.p
    env: {V: "{{ tasks.make.outputs.v }}"}
    run: 'printf "%s|%s" "$V" "$FINBACK_ITEM"; [ $FINBACK_ATTEMPT = 2 ]'"#,
        &["-p", &format!("p={hostile}")],
    );
    assert_eq!(task(&cluster.wait(&run, "failed"), "make")["outputs"], json!({"v": hostile}));
    cluster.ok(&["retry", &run]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "use[1]"), format!("{hostile}|{hostile}"));
    assert!(!cluster.path("pwned").exists());
}

#[test]
fn outputs_and_expressions_that_cannot_be_used_fail_the_task_and_say_why() {
    let sandbox = Sandbox::new();
    let cases = [
        (
            "huge",
            "run: 'head -c 2000000 /dev/zero | tr -c x x | sed s/^/a=/ > $FINBACK_OUTPUT'",
            "over the limit of 1 MiB",
        ),
        ("binary", r#"run: 'printf "a=\377" > $FINBACK_OUTPUT'"#, "not UTF-8"),
        ("stray", r#"run: 'printf "a=1\n2\n" > $FINBACK_OUTPUT'"#, "line 2 of $FINBACK_OUTPUT"),
        ("deep", "needs: make, foreach: tasks.make.outputs.deep, run: x", "limit of 32 levels"),
        ("typo", "needs: make, env: {A: '{{ tasks.make.outputs.wrod }}'}, run: x", "did you mean `word`?"),
        ("vague", "needs: make, if: tasks.make.outputs.word, run: x", "`maybe` is neither true nor false"),
        ("wordy", "needs: make, if: tasks.make.outputs.word > 0, run: x", "`maybe` is not a number"),
        (
            "long",
            "needs: make, env: {A: '{{ tasks.make.outputs.long }}'}, run: x",
            "over the limit of 127 KiB",
        ),
        (
            "bomb",
            "needs: make, if: \"tasks.make.outputs.long | replace('0', tasks.make.outputs.long) == ''\", run: x",
            "limit",
        ),
    ];
    let tasks: String = cases.iter().map(|(name, keys, _)| format!("  {name}: {{{keys}}}\n")).collect();
    sandbox.write(
        "bad.yaml",
        format!(
            "tasks:\n  make: {{run: 'printf \"word=maybe\\nlong=%0200000d\\ndeep=%s\" 0 $(printf [%.0s {{1..127}})$(printf ]%.0s {{1..127}}) > $FINBACK_OUTPUT'}}\n{tasks}"
        ),
    );
    let status = sandbox.run(&["run", "bad.yaml", "--json"]).exits(1).json();
    for (name, _, reason) in cases {
        assert_eq!(task(&status, name)["state"], "failed");
        assert_has(task(&status, name)["reason"].as_str().unwrap(), reason);
    }
}

#[test]
fn items_keep_to_their_limit_across_a_restart_and_only_failed_ones_are_retried() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "8"]);
    let run = cluster.submit(
        r#"tasks:
  list: {run: 'echo "all=[1, 2, 3, 4, 5, 6]" > $FINBACK_OUTPUT; echo none= >> $FINBACK_OUTPUT'}
  square:
    needs: list
    foreach: tasks.list.outputs.all
    if: item != 6
    parallel: 2
    env: {SQUARE: "{{ item * item }}"}
    run: mark ran $FINBACK_ITEM; gate go; echo n=$SQUARE > $FINBACK_OUTPUT; [ $FINBACK_ITEM$FINBACK_ATTEMPT != 31 ]
  nothing: {needs: list, foreach: tasks.list.outputs.none, run: 'false'}
  typed: {foreach: [no, 007, 1.10, 汇总], run: mark typed $FINBACK_ITEM}
  rows: {foreach: [{id: 007}], env: {ID: "{{ item.id }}"}, run: mark typed row$ID}
  total: {needs: [square, nothing], env: {ALL: "{{ tasks.square.outputs.n | join('+') }}={{ tasks.square.outputs.n | sum }}"}, run: echo $ALL}"#,
    );
    cluster.await_lines("ran", 2);
    cluster.kill_master();
    cluster.start_master();
    cluster.await_worker("w", "live");
    throughout(Duration::from_millis(500), "only two run", || cluster.lines("ran").len() == 2);
    cluster.write("go", "");
    let status = cluster.wait(&run, "failed");
    assert_eq!(
        states(&status, &["square", "square[3]", "square[6]", "nothing", "total"]),
        ["failed", "failed", "skipped", "succeeded", "skipped"]
    );
    cluster.ok(&["retry", &run]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "total"), "1+4+9+16+25=55\n");
    assert_eq!(cluster.sorted_lines("ran"), ["1", "2", "3", "3", "4", "5"]);
    assert_eq!(cluster.sorted_lines("typed"), ["007", "1.10", "no", "row007", "汇总"]);
}

#[test]
fn a_run_goes_on_from_a_chosen_task_or_past_a_marked_one() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.write("items", "a");
    let run = cluster.submit(
        "tasks:
  first: {run: mark ran first}
  list: {needs: first, run: 'echo all=$(cat $T/items) > $FINBACK_OUTPUT'}
  each: {needs: list, foreach: tasks.list.outputs.all, run: mark ran $FINBACK_TASK}
  broken: {needs: first, run: mark ran broken; false}
  after: {needs: broken, env: {X: '{{ tasks.broken.outputs.x }}'}, run: mark ran after $X}",
    );
    cluster.wait(&run, "failed");
    assert_has(cluster.run(&["mark", &run, "borken"]).exits(2).stderr, "did you mean `broken`?");
    cluster.ok(&["mark", &run, "broken", "--note", "done by hand", "--output", "x=7"]);
    assert_eq!(
        task(&cluster.wait(&run, "succeeded"), "broken")["reason"],
        "marked as succeeded: done by hand"
    );
    let waited = cluster.ok(&["wait", &run]);
    assert!(!format!("{}{}", waited.stdout, waited.stderr).contains("exit code"));

    cluster.ok(&["retry", &run, "--from", "list"]);
    assert_eq!(history(&cluster.wait(&run, "succeeded"), "each[a]"), "succeeded: succeeded succeeded");
    cluster.write("items", "b");
    cluster.ok(&["retry", &run, "--from", "list"]);
    cluster.wait(&run, "succeeded");
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(history(&cluster.status(&run), "each[b]"), "succeeded: succeeded");
    assert_eq!(cluster.sorted_lines("ran"), ["after 7", "broken", "each[a]", "each[a]", "each[b]", "first"]);
}

#[test]
fn expressions_over_long_lists_hold_up_no_heartbeat() {
    // In one go they would take many minutes.
    let cluster = Cluster::with(&["--heartbeat", "1s", "--unreachable-after", "10s"]);
    let worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
  list: {run: 'echo all=[$(seq -s, 100000)] > $FINBACK_OUTPUT'}
  each: {needs: list, foreach: range(100000), if: item + 100001 in tasks.list.outputs.all, run: x}",
    );
    cluster.await_task(&run, "list", "succeeded: succeeded");
    cluster.wait(&cluster.submit("tasks: {t: {if: 'true', run: 'true'}}"), "succeeded");
    cluster.ok(&["cancel", &run, "--wait"]);
    assert_eq!(worker.stderr().matches("registered with the master").count(), 1);
}

#[test]
fn long_numbers_in_items_arrive_as_written_across_a_restart() {
    let mut cluster = Cluster::start();
    let row = r#"{"id":20270102000000000000123,"price":0.10000000000000000010}"#;
    let run = cluster.submit(&format!(
        "params: {{rows: '[{row}]'}}\ntasks: {{t: {{foreach: params.rows, env: {{NEXT: '{{{{ item.id + 1 }}}}'}}, run: echo $FINBACK_ITEM $NEXT}}}}"
    ));
    until("its item is made", || cluster.status(&run)["counts"]["queued"] == 1);
    cluster.kill_master();
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    assert_has(cluster.ok(&["wait", &run, "--json"]).stdout, &format!("\"item\":{row}"));
    assert_eq!(cluster.log(&run, "t[1]"), format!("{row} 20270102000000000000124\n"));
}
