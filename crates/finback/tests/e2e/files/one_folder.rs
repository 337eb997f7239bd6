//! Runs whose tasks share one folder: without artifacts, with `same_worker`, or in a folder of the user's.

use crate::harness::*;

fn start() -> (Cluster, Worker) {
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &["--slots", "4"]);
    (cluster, worker)
}

#[test]
fn nothing_is_replaced_under_a_running_task() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        "same_worker: true
tasks:
  extract: {run: echo raw > data, artifacts: [data]}
  clean: {needs: extract, run: echo clean > data, artifacts: [data]}
  load: {needs: clean, run: cat data; mark loading; gate go; cat data}
  pause: {needs: extract, artifacts_from: [], run: gate loading}
  audit: {needs: pause, run: cat data}
  last: {needs: [load, audit], run: cat data}",
    );
    let is_waiting = || history(&cluster.status(&run), "audit") == "assigned: assigned";
    until("the audit is with the worker", is_waiting);
    throughout(Duration::from_millis(500), "it waits there", is_waiting);
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
    assert_eq!(
        ["load", "audit", "last"].map(|name| cluster.log(&run, name)),
        ["clean\nclean\n", "raw\n", "clean\n"]
    );
}

#[test]
fn a_glimpse_of_another_tasks_files_is_never_put_back() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        "same_worker: true
tasks:
  eu: {run: mkdir -p out; seq 500 > out/eu; mark half; gate packed; seq 500 >> out/eu}
  us: {run: gate half; seq 1000 > out/us, artifacts: [out]}
  audit: {needs: us, run: mark packed}
  load: {needs: [eu, us], run: cat out/* | wc -l}",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "load"), "2000\n");
}

#[test]
fn two_unordered_tasks_that_declare_one_file_are_an_error_wherever_they_share_a_folder() {
    let (cluster, _worker) = start();
    let rivals = [
        "eu: {run: echo eu > rows, artifacts: [rows]}\n  us: {run: echo us > rows, artifacts: ['./{{ \"rows\" }}']}",
        "eu: {run: echo eu > rows, artifacts: ['r*']}\n  us: {run: echo us > rows, artifacts: ['*s']}",
        "eu: {run: echo eu > rows, artifacts: [rows]}\n  us: {run: echo us > x; touch -d @1 x; mv x rows, artifacts: ['r*']}",
    ];
    let friends = "tasks:
  eu: {run: mkdir -p out; echo eu | tee out/eu > rows, artifacts: [out, rows]}
  us: {run: mkdir -p out; echo us > out/us; chmod -R go-r out, artifacts: [out]}
  never: {if: 'false', run: echo never > rows, artifacts: [rows]}
  both: {needs: [eu, us], artifacts_from: [], run: cat out/* > rows, artifacts: [rows]}";
    let root = cluster.root().to_str().unwrap();
    for (keys, command) in [
        ("same_worker: true", &["submit", "job.yaml", "--wait"][..]),
        ("", &["submit", "job.yaml", "--wait", "--dir", root]),
        ("", &["run", "job.yaml", "--slots", "2"]),
        ("", &["run", "job.yaml", "--slots", "1"]),
    ] {
        for tasks in rivals {
            cluster.write("job.yaml", format!("{keys}\ntasks:\n  {tasks}"));
            let output = cluster.run(command).exits(1);
            assert_has(output.stdout + &output.stderr, "both declare `rows` in the folder that they share");
        }
        cluster.write("job.yaml", format!("{keys}\n{friends}"));
        cluster.ok(command);
    }
}

#[test]
fn only_tasks_whose_artifacts_overlap_take_turns() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        "same_worker: true
tasks:
  eu: {run: mkdir -p out; mark eu; gate us; touch out/eu, artifacts: [out/eu]}
  us: {run: mkdir -p out; mark us; gate eu; gate go; touch out/us, artifacts: ['out/u*']}
  all: {needs: eu, run: ls out, artifacts: [out]}",
    );
    cluster.await_task(&run, "all", "assigned: assigned");
    cluster.write("go", "");
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "all"), "eu\nus\n");
    assert_has(
        &task(&status, "all")["attempts"][0]["reason"],
        "it waited for `us`, whose artifacts overlap `out`",
    );
}

#[test]
fn a_rival_that_comes_later_is_caught_across_a_restart_and_a_rerun_is_none() {
    let (cluster, mut worker) = start();
    let run = cluster.submit(
        "same_worker: true
tasks:
  eu: {run: mkdir out; echo eu | tee rows > out/rows, artifacts: [rows, out]}
  below: {needs: eu, run: echo below > rows, artifacts: [rows]}
  ask: {approval: go}
  named: {needs: ask, run: mark ran, artifacts: [rows]}
  folder: {needs: named, when: always, run: echo us > out/rows, artifacts: [out]}",
    );
    cluster.await_task(&run, "below", "succeeded: succeeded");
    worker.kill();
    let _worker = cluster.worker("w", &[]);
    cluster.ok(&["approve", &run, "ask"]);
    let status = cluster.wait(&run, "failed");
    assert_has(&task(&status, "named")["reason"], "`below` and `named` both declare `rows`");
    assert_has(&task(&status, "folder")["reason"], "`eu` and `folder` both declare `out/rows`");
    assert!(cluster.lines("ran").is_empty());

    let run = cluster.submit(
        "same_worker: true
tasks:
  top: {run: ls; echo $FINBACK_ATTEMPT > rows, artifacts: [rows]}
  below: {needs: top, run: cat rows; echo below | tee rows, artifacts: [rows]}",
    );
    cluster.wait(&run, "succeeded");
    cluster.ok(&["retry", &run, "--from", "top"]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "below"), "2\nbelow\n");
}

#[test]
fn without_artifacts_changes_stay_and_shipped_files_come_back() {
    let (cluster, _worker) = start();
    for name in ["code/edited", "code/removed", "code/spoilt", "code/dropped"] {
        cluster.write(name, "shipped\n");
    }
    let source = "files: [code]
tasks:
  first: {run: 'true'}
  second: {needs: first, run: 'true'}
  edit: {needs: second, run: echo edited > code/edited; rm code/removed; echo own > own}
  last:
    needs: edit
    retries: 1
    retry_delay: 0
    run: cat own code/*; echo spoilt > code/spoilt; [ $FINBACK_ATTEMPT = 3 ]";
    cluster.apply("job", source);
    let run = cluster.start_run("job", &[]);
    cluster.wait(&run, "failed");
    assert_eq!(cluster.log(&run, "last"), "own\nshipped\nedited\nshipped\nshipped\n");

    std::fs::remove_file(cluster.path("code/dropped")).unwrap();
    cluster.write("code/edited", "mended\n");
    cluster.apply("job", source);
    cluster.ok(&["retry", &run, "--latest"]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "last"), "own\nmended\nshipped\nshipped\n");
    until("the copies are gone", || {
        super::files_in(&cluster, &format!("w/runs/{run}")) == ["code/spoilt", "own"]
    });
}

#[test]
fn a_rerun_removes_the_artifacts_of_the_attempts_that_it_discards() {
    let (cluster, _worker) = start();
    cluster.apply("inner", "tasks: {make: {run: mkdir out; touch out/$FINBACK_RUN, artifacts: [out]}}");
    let run = cluster.submit(
        "same_worker: true
tasks:
  a: {run: find . -type f; mkdir -p out/d; touch out/raw out/d/y, artifacts: [out]}
  b: {needs: a, run: touch out/part$FINBACK_ATTEMPT; rm -r out/d; touch out/d, artifacts: [out]}
  each: {needs: b, foreach: [x], run: mkdir -p out/x; touch out/x/$FINBACK_ATTEMPT, artifacts: ['out/{{ item }}']}
  last: {needs: each, run: ls out out/x}
  call: {needs: last, workflow: inner}
  end: {needs: call, run: ls out}",
    );
    cluster.wait(&run, "succeeded");
    for from in ["b", "a"] {
        cluster.ok(&["retry", &run, "--from", from]);
        cluster.wait(&run, "succeeded");
    }
    assert_eq!(cluster.log(&run, "a"), "");
    assert_eq!(cluster.log(&run, "last"), "out:\nd\npart3\nraw\nx\n\nout/x:\n3\n");
    assert_eq!(cluster.log(&run, "end").lines().count(), 5, "it has the file of one called run");
}

#[test]
fn a_relative_dir_is_made_wherever_a_workflow_with_artifacts_runs() {
    let (cluster, _worker) = start();
    let source = "tasks:
  plain: {dir: ./other/, run: 'true'}
  make: {dir: build/deep, run: echo 1 > x, artifacts: [build/deep/x]}
  use: {needs: make, dir: build, run: cat deep/x}";
    cluster.wait(&cluster.submit(&format!("same_worker: true\n{source}")), "succeeded");
    cluster.write("job/job.yaml", source);
    cluster.ok(&["run", "job/job.yaml"]);
    assert_eq!(cluster.lines("job/build/deep/x"), ["1"]);

    let absent = cluster.path("absent");
    cluster.run(&["submit", "job/job.yaml", "--wait", "--dir", absent.to_str().unwrap()]).exits(1);
    assert!(!absent.exists());
}
