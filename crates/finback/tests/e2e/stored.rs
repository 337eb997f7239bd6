//! Stored workflows and their versions.

use crate::harness::*;

#[test]
fn apply_shows_what_changes_and_a_run_keeps_its_version() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let source = |word: &str| {
        format!(
            "files: [config/]\ntasks:\n  a:\n    run: gate go\n  b:\n    needs: a\n    run: echo {word} $(cat config/it.yaml)\n"
        )
    };
    cluster.write("jobs/team/job.yaml", source("one"));
    cluster.write("jobs/team/config/it.yaml", "first");
    cluster.write("jobs/汇总 a%b.yml", "tasks: {t: {run: 'true'}}");
    assert_has(cluster.ok(&["apply", "jobs", "--dry-run"]).stdout, "created   job, version 1");
    assert_eq!(cluster.json(&["workflows"]), json!([]));
    cluster.ok(&["apply", "jobs"]);
    assert_eq!(cluster.json(&["show", "汇总 a%b"])["version"], 1);
    let first = cluster.start_run("job", &[]);

    cluster.write("jobs/team/job.yaml", format!("\u{feff}{}", source("one").replace('\n', "\r\n")));
    assert_has(cluster.ok(&["apply", "jobs"]).stdout, "unchanged job, version 1");
    cluster.write("jobs/team/job.yaml", source("two"));
    cluster.write("jobs/team/config/it.yaml", "second");
    let shown = cluster.ok(&["apply", "jobs"]).stdout;
    for it in &[
        "updated   job, version 1 to 2",
        "-    run: echo one",
        "+    run: echo two",
        "its files have changed",
    ] {
        assert_has(&shown, it);
    }
    let second = cluster.start_run("job", &[]);
    cluster.write("go", "");
    for (run, version, log) in [(&first, 1, "one first\n"), (&second, 2, "two second\n")] {
        assert_eq!(cluster.wait(run, "succeeded")["version"], version);
        assert_eq!(cluster.log(run, "b"), log);
    }
    assert_eq!(cluster.ok(&["show", "job", "--version", "1"]).stdout, source("one"));

    cluster.write("jobs/broken.yaml", "tasks: {t: {rn: x}}");
    cluster.write("jobs/team/job.yaml", source("three"));
    assert_has(cluster.run(&["apply", "jobs"]).exits(2).stderr, "broken.yaml:1:13");
    assert_eq!(cluster.json(&["show", "job"])["version"], 2, "one bad file stores none");
    cluster.ok(&["delete", "job"]);
    assert_has(cluster.run(&["start", "job"]).exits(2).stderr, "no stored workflow `job`");
    assert_eq!(cluster.log(&first, "b"), "one first\n");
}

#[test]
fn a_key_starts_one_run_even_in_a_race_and_across_a_restart() {
    let mut cluster = Cluster::start();
    cluster.apply("job", "tasks: {t: {run: 'true'}}");
    let racers: Vec<_> = (0..6).map(|_| cluster.spawn(&["start", "job", "--key", "order 7"])).collect();
    let mut ids: Vec<_> =
        racers.into_iter().map(|mut racer| racer.finish().exits(0).stdout.trim().to_owned()).collect();
    cluster.kill_master();
    cluster.start_master();
    ids.push(cluster.start_run("job", &["--key", "order 7"]));
    ids.dedup();
    assert_eq!(ids.len(), 1);
    assert_ne!(cluster.start_run("job", &["--key", "order 8"]), ids[0]);
    let submit = || cluster.ok(&["submit", "job.yaml", "--key", "file"]).stdout;
    assert_eq!(submit(), submit());
    assert_eq!(cluster.runs_of("job").len(), 3);
}

#[test]
fn retry_latest_reruns_only_the_failed_part_with_the_mended_version() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let source = |extra: &str, command: &str| {
        format!(
            "params: {{p: x}}\ntasks:\n{extra}  fan: {{foreach: [a, b], run: 'mark ran $FINBACK_TASK; [ $FINBACK_ITEM = a ] || {command}'}}\n  last: {{needs: fan, run: mark ran last $p}}"
        )
    };
    cluster.apply("job", &source("", "false"));
    let run = cluster.start_run("job", &["-p", "p=given"]);
    cluster.wait(&run, "failed");
    cluster.apply("job", &source("  new: {run: mark ran new}\n", "true"));
    cluster.ok(&["retry", &run]);
    assert_eq!(cluster.wait(&run, "failed")["version"], 1);
    cluster.ok(&["retry", &run, "--latest"]);
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(
        (&status["version"], history(&status, "fan[b]")),
        (&json!(2), "succeeded: failed failed succeeded".into())
    );
    assert_eq!(cluster.sorted_lines("ran"), ["fan[a]", "fan[b]", "fan[b]", "fan[b]", "last given", "new"]);

    let submitted = cluster.submit("tasks: {t: {run: 'false'}}");
    cluster.wait(&submitted, "failed");
    assert_has(cluster.run(&["retry", &submitted, "--latest"]).exits(2).stderr, "no stored workflow");
}

#[test]
fn the_published_schema_is_current_and_has_every_kind() {
    let schema = Sandbox::new().ok(&["schema"]).stdout;
    let published = std::fs::read_to_string(repository("docs/workflow.schema.json")).unwrap();
    assert!(schema == published, "run: finback schema > docs/workflow.schema.json");
    let keys = &serde_json::from_str::<Value>(&schema).unwrap()["properties"]["tasks"]["additionalProperties"]
        ["properties"];
    assert!(
        ["run", "http", "sql", "foreach", "retries"].iter().all(|key| keys[key]["description"].is_string())
    );
}

#[test]
fn retry_latest_takes_up_a_mended_list_call_condition_and_place() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    cluster.apply("inner", "params: {w: }\ntasks: {t: {run: 'mark ran inner $w; [ $w != typo ]'}}");
    let source = |word: &str, top: &str, worker: &str| {
        format!(
            "{top}tasks:
  fan: {{foreach: [{word}, 2.1489705265908883e-7], on: {{worker: {worker}}}, run: 'mark ran $FINBACK_ITEM; [ $FINBACK_ITEM != typo ]'}}
  call: {{workflow: {{name: inner, params: {{w: {word}}}}}}}
  maybe: {{if: \"'{word}' == 'good'\", run: mark ran maybe}}"
        )
    };
    cluster.apply("job", &source("typo", "same_worker: true\n", "a"));
    let run = cluster.start_run("job", &[]);
    cluster.wait(&run, "failed");
    cluster.apply(
        "job",
        &source("new, good", "", "b").replace("{w: new, good}", "{w: good}").replace("'new, good'", "'good'"),
    );
    cluster.ok(&["retry", &run, "--latest"]);
    assert_eq!(
        history(&cluster.wait(&run, "succeeded"), "fan[2.1489705265908883e-7]"),
        "succeeded: succeeded"
    );
    assert_eq!(
        cluster.sorted_lines("ran"),
        ["2.1489705265908883e-7", "good", "inner good", "inner typo", "maybe", "new", "typo"]
    );
}

#[test]
fn apply_warns_of_likely_slips_and_a_failed_retry_names_the_newer_version() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("load", "tasks: {t: {run: 'false'}}");
    cluster.write("s.sh", "");
    cluster.write(
        "slips.yaml",
        "tasks:
  a: {wait_for_run: laod}
  b: {workflow: {name: load, params: {p: 1}}}
  c: {run: sh s.sh, on: {worker: db2}}
  d: {run: x, user: nobody-at-all}",
    );
    let output = cluster.ok(&["apply", "slips.yaml"]);
    for warning in
        ["did you mean `load`", "in the call of `load`", "no worker has worker=db2", "allows the user"]
    {
        assert_has(&output.stdout, warning);
    }
    assert_has(output.stderr, "names s.sh");

    let run = cluster.submit("tasks: {t: {workflow: load}}");
    cluster.wait(&run, "failed");
    cluster.apply("load", "tasks: {t: {run: 'true'}}");
    let output = cluster.run(&["retry", &run, "--wait"]).exits(1);
    assert_has(output.stdout + &output.stderr, &format!("finback retry {run} --latest"));
}

#[test]
fn a_deleted_workflow_leaves_its_version_numbers_to_no_other() {
    let cluster = Cluster::start();
    cluster.apply("job", "tasks: {old: {run: x}}");
    cluster.ok(&["delete", "job"]);
    cluster.apply("job", "tasks: {new: {run: x}}");
    assert_eq!(cluster.get("workflows/job")["version"], 2);
}

#[test]
fn a_run_counts_its_items_once_says_what_it_is_for_and_leaves_a_break_out_of_its_duration() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "params: {a: 1, b: 2}\ntasks: {t: {foreach: [x, y, z], run: '[ $FINBACK_ITEM != y -o -e $T/mended ]'}}");
    let run = cluster.start_run("job", &["-p", "a=1", "-p", "b=3", "--at", "2025-03-01"]);
    let failed = cluster.wait(&run, "failed");
    assert_eq!((&failed["counts"]["failed"], &failed["counts"]["succeeded"]), (&json!(1), &json!(2)));
    assert_eq!(failed["subject"], "2025-03-01 b=3");

    cluster.write("mended", "");
    let ended: jiff::Timestamp = failed["finished_at"].as_str().unwrap().parse().unwrap();
    let least = jiff::Timestamp::now().duration_since(ended).as_secs_f64();
    cluster.ok(&["retry", &run]);
    let idle = cluster.wait(&run, "succeeded")["idle_seconds"].as_f64().unwrap();
    assert!((least..jiff::Timestamp::now().duration_since(ended).as_secs_f64()).contains(&idle), "{idle}");
}
