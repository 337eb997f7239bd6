//! What a task declares but has not touched must not undo the work of others.

use crate::harness::*;

fn start() -> (Cluster, Worker) {
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &["--slots", "4"]);
    (cluster, worker)
}

#[test]
fn an_old_copy_neither_undoes_later_work_nor_conflicts_with_it() {
    let (cluster, _worker) = start();
    cluster.apply("inner", "tasks: {count: {run: echo 1 > out/count, artifacts: [out]}}");
    let run = cluster.submit(
        "tasks:
  raw: {run: mkdir -p out/pii; echo raw | tee out/x out/pii/names, artifacts: [out]}
  clean: {needs: raw, run: echo clean > out/x; rm -r out/pii, artifacts: [out]}
  old: {needs: clean, artifacts_from: [raw], run: echo 1 > out/count, artifacts: [out]}
  call: {needs: clean, artifacts_from: [raw], workflow: inner}
  beside: {needs: raw, run: echo 1 > out/count, artifacts: [out]}
  new: {needs: clean, run: 'true', artifacts: [out]}
  below-old: {needs: old, run: ls out; cat out/x}
  below-call: {needs: call, run: ls out; cat out/x}
  ordered: {needs: old, artifacts_from: [clean, old], run: ls out; cat out/x}
  unordered: {needs: [clean, beside], artifacts_from: [clean, beside], run: ls out; cat out/x}
  without-writer: {needs: new, artifacts_from: [raw, new], run: cat out/x}",
    );
    cluster.wait(&run, "succeeded");
    for name in ["below-old", "below-call", "ordered", "unordered"] {
        assert_eq!(cluster.log(&run, name), "count\nx\nclean\n", "{name}");
    }
    assert_eq!(cluster.log(&run, "without-writer"), "clean\n");
}

#[test]
fn a_retry_with_the_latest_version_gets_its_files_although_an_artifact_holds_the_old_ones() {
    let (cluster, _worker) = start();
    for same_worker in [false, true] {
        cluster.write("src/test.sh", "exit 1");
        cluster.write("src/old/gone", "");
        let source = format!(
            "files: [src/]
same_worker: {same_worker}
tasks:
  generate: {{run: touch src/made, artifacts: [src]}}
  test: {{needs: generate, run: sh src/test.sh}}"
        );
        cluster.apply("job", &source);
        let run = cluster.start_run("job", &[]);
        cluster.wait(&run, "failed");
        cluster.write("src/test.sh", "ls src");
        std::fs::remove_dir_all(cluster.path("src/old")).unwrap();
        cluster.apply("job", &source);
        cluster.ok(&["retry", &run, "--latest"]);
        cluster.wait(&run, "succeeded");
        assert_eq!(cluster.log(&run, "test"), "made\ntest.sh\n", "{source}");
    }
}

#[test]
fn shipped_files_stay_on_their_side_of_a_call() {
    let (cluster, _worker) = start();
    cluster.write("config", "inner\n");
    cluster.apply("inner", "files: [config]\ntasks: {show: {run: cat config, artifacts: ['*']}}");
    cluster.write("config", "outer\n");
    let run = cluster.submit(
        "files: [config]
tasks:
  first: {run: touch made, artifacts: ['*']}
  call: {needs: first, artifacts_from: [first], workflow: inner}
  last: {needs: call, run: cat config made}",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(["call", "last"].map(|name| cluster.log(&run, name)), ["show | inner\n", "outer\n"]);
}

#[test]
fn a_copy_whose_writer_is_left_out_conflicts_with_that_writers_rival() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        "tasks:
  eu: {run: echo eu > rows, artifacts: [rows]}
  us: {run: echo us > rows, artifacts: [rows]}
  checked: {needs: eu, run: 'true', artifacts: [rows]}
  load: {needs: [checked, us], artifacts_from: [checked, us], run: cat rows}",
    );
    assert_has(
        &task(&cluster.wait(&run, "failed"), "load")["reason"],
        "pass on different versions of `rows`",
    );
}

#[test]
fn a_task_below_a_call_gets_the_artifacts_of_that_call_alone() {
    let (cluster, _worker) = start();
    cluster
        .apply("make", "params: {zone: x}\ntasks: {t: {run: mkdir out; touch out/$zone, artifacts: [out]}}");
    let run = cluster.submit(
        "tasks:
  eu: {workflow: {name: make, params: {zone: eu}}}
  us: {workflow: {name: make, params: {zone: us}}}
  load-eu: {needs: eu, run: mark eu; gate us; ls out}
  load-us: {needs: us, run: mark us; gate eu; ls out}",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(["load-eu", "load-us"].map(|name| cluster.log(&run, name)), ["eu\n", "us\n"]);
}
