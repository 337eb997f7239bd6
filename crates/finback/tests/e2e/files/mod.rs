//! Shipped files and artifacts, between workers with separate folders.

mod attempt_folders;
mod crashes;
mod model;
mod one_folder;
mod other_users;
mod random_graphs;
mod untouched;

use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

fn entries(cluster: &Cluster, folder: &str) -> usize {
    std::fs::read_dir(cluster.path(folder)).map_or(0, Iterator::count)
}

/// The paths of the files and links below a folder, sorted. Anything may vanish meanwhile.
fn files_in(cluster: &Cluster, folder: &str) -> Vec<String> {
    let root = cluster.path(folder);
    let entries = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.map(|entry| entry.path().strip_prefix(&root).unwrap().display().to_string()).collect()
}

/// What the run's attempts have left on a worker, each as `TASK.NUMBER/PATH`.
fn leftovers(cluster: &Cluster, worker: &str, run: &str) -> Vec<String> {
    let without_ticket = |file: String| {
        let (folder, path) = file.split_once('/').unwrap();
        format!("{}/{path}", folder.rsplit_once('.').unwrap().0)
    };
    files_in(cluster, &format!("{worker}/runs/{run}.attempts")).into_iter().map(without_ticket).collect()
}

fn drafts(cluster: &Cluster, worker: &str) -> usize {
    entries(cluster, &format!("{worker}/runs/.drafts"))
}

/// With those that are being uploaded.
fn archives(cluster: &Cluster) -> usize {
    let count = |postgres: &Postgres| postgres.ask("SELECT count(*) FROM archives").parse().unwrap();
    entries(cluster, "data/files") + cluster.postgres.as_ref().map_or(0, count)
}

#[test]
fn files_and_artifacts_cross_workers_and_keep_their_modes() {
    let mut cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    cluster.write("job/scripts/make é.sh", "#!/bin/sh\nmkdir -p out/empty; echo 'echo made' > out/run; chmod +x out/run; ln -s /etc/passwd out/link; echo x > 'a[1].txt'\n");
    std::fs::set_permissions(cluster.path("job/scripts/make é.sh"), std::fs::Permissions::from_mode(0o700))
        .unwrap();
    cluster.write("job/scripts/__pycache__/litter", "");
    cluster.write(
        "job/job.yaml",
        r#"files: [scripts/]
params: {name: "a[1]"}
tasks:
  make: {on: {worker: a}, run: ["scripts/make é.sh"], artifacts: [out, "{{ params.name }}.txt"]}
  change: {on: {worker: b}, needs: make, run: 'echo y >> "a[1].txt"', artifacts: ["*.txt"]}
  back: {on: {worker: a}, needs: change, run: 'cat "a[1].txt"'}
  use: {on: {worker: b}, needs: back, run: 'gate go; sh -c out/run; readlink out/link; ls -d out/empty scripts/*; echo mine > own'}"#,
    );
    let run = cluster.ok(&["submit", "job/job.yaml"]).stdout.trim().to_owned();
    cluster.await_task(&run, "use", "running: running");
    cluster.kill_master();
    cluster.start_master();
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
    assert_eq!(
        (cluster.log(&run, "back"), cluster.log(&run, "use")),
        ("x\ny\n".into(), "made\n/etc/passwd\nout/empty\nscripts/make é.sh\n".into())
    );

    cluster.ok(&["artifacts", &run, "make", "--out", "got"]);
    assert_eq!(
        (cluster.mode("got/out/run") & 0o100, cluster.lines("got/a[1].txt")),
        (0o100, vec!["x".to_owned()])
    );
    assert_has(cluster.run(&["artifacts", &run, "--out", "got"]).exits(2).stderr, "in the way");
    // The artifacts are so small that they are in the database.
    assert_eq!((entries(&cluster, "a/cache"), archives(&cluster)), (1, 1));
    until("the copies are gone, and the tasks' own files are left", || {
        leftovers(&cluster, "b", &run) == ["use.1/own"] && drafts(&cluster, "a") + drafts(&cluster, "b") == 0
    });

    cluster.ok(&["retry", &run, "--from", "use"]);
    cluster.wait(&run, "succeeded");
}

#[test]
fn paths_outside_the_folder_and_missing_artifacts_are_refused() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    for (keys, fault) in [
        ("files: [../x]", "not a path inside"),
        ("files: [/etc]", "not a path inside"),
        ("files: [absent]", "nothing matches `absent`"),
    ] {
        cluster.write("bad.yaml", format!("{keys}\ntasks: {{t: {{run: x}}}}"));
        assert_has(cluster.run(&["submit", "bad.yaml"]).exits(2).stderr, fault);
    }
    let status = cluster.wait(
        &cluster.submit(
            "params: {up: ../..}
tasks:
  missing: {run: touch other, artifacts: [absent.csv]}
  linked: {run: ln -s /etc etc, artifacts: [etc/passwd]}
  climbing: {run: touch other, artifacts: ['{{ params.up }}/worker-key']}
  pipe: {run: mkfifo pipe, artifacts: [pipe]}",
        ),
        "failed",
    );
    for (name, fault) in [
        ("missing", "nothing matches `absent.csv`"),
        ("linked", "symbolic link"),
        ("climbing", "not a path inside"),
        ("pipe", "neither a file"),
    ] {
        assert_has(&task(&status, name)["reason"], fault);
    }
    assert_eq!(archives(&cluster), 0);
}

#[test]
fn a_large_artifact_streams_and_outlasts_a_cut_link_and_a_killed_agent() {
    let mut cluster = Cluster::start();
    let proxy = Proxy::to(&cluster);
    let mut maker = cluster.worker("a", &["--master", &proxy.address]);
    let user = cluster.worker("b", &[]);
    proxy.set(Flow::BytesPerSecond(200_000));
    let run = cluster.submit(&format!(
        "tasks:
  make: {{on: {{worker: a}}, run: 'begin; head -c {}M /dev/urandom > big; cksum big', artifacts: [big]}}
  use: {{on: {{worker: b}}, needs: make, run: cksum big}}",
        sized(200, 4000)
    ));
    until("the upload has begun", || archives(&cluster) == 1);
    throughout(Duration::from_secs(1), "heartbeats pass it", || {
        cluster.worker_status("a")["state"] == "live"
    });
    maker.kill();
    let maker = cluster.worker("a", &["--master", &proxy.address]);
    until("it has begun again", || archives(&cluster) == 1);
    cluster.kill_master();
    proxy.set(Flow::Open);
    cluster.start_master();
    cluster.wait(&run, "succeeded");
    assert_eq!(
        (cluster.log(&run, "use"), cluster.lines("make.starts").len()),
        (cluster.log(&run, "make"), 1)
    );
    assert_eq!(archives(&cluster), 1, "the killed master's draft is gone");
    assert!(
        [cluster.master().pid(), maker.pid(), user.pid()]
            .into_iter()
            .all(|pid| Cluster::peak_memory(pid) < 150)
    );
}

#[test]
fn huge_files_are_sent_from_where_they_lie_and_reach_every_task_whole() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "2"]));
    let run = cluster.submit(
        "tasks:
  make:
    on: {worker: a}
    run: |
      mkdir out; cd out
      head -c 16777216 /dev/urandom > even; head -c 300000 /dev/urandom > middle; head -c 16777217 /dev/urandom > odd
      md5sum * > sums
    artifacts: [out]
  here: {on: {worker: a}, needs: make, foreach: range(3), run: 'cd out; md5sum -c sums; echo >> odd'}
  there: {on: {worker: b}, needs: make, run: 'cd out; md5sum -c sums'}",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "there"), "even: OK\nmiddle: OK\nodd: OK\n");
}

#[test]
fn a_huge_file_that_changes_during_its_upload_fails_its_task() {
    let cluster = Cluster::start();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("a", &["--master", &proxy.address]);
    cluster.write("huge", vec![0; 20 << 20]);
    proxy.set(Flow::BytesPerSecond(200_000));
    let run = cluster.submit(
        &json!({"tasks": {"t": {"run": ["ln", cluster.path("huge"), "."], "artifacts": "huge"}}}).to_string(),
    );
    until("the upload has begun", || archives(&cluster) > 0);
    cluster.write("huge", vec![1; 20 << 20]);
    proxy.set(Flow::Open);
    assert_has(
        &task(&cluster.wait(&run, "failed"), "t")["reason"],
        "a file has changed since the task ended",
    );
}

#[test]
fn a_cancel_ends_a_transfer() {
    let cluster = Cluster::start();
    let proxy = Proxy::to(&cluster);
    let _worker = cluster.worker("w", &["--master", &proxy.address]);
    proxy.set(Flow::BytesPerSecond(50_000));
    let run = cluster.submit("tasks: {t: {run: head -c 50M /dev/zero > big, artifacts: [big]}}");
    until("the upload has begun", || archives(&cluster) == 1);
    cluster.ok(&["cancel", &run]);
    assert_has(cluster.wait(&run, "cancelled"), "before its artifacts were stored");
}

#[test]
fn retention_and_keep_files_delete_what_they_should() {
    let cluster = Cluster::with(&["--retention", "2s", "--keep-runs", "1"]);
    let _worker = cluster.worker("w", &[]);
    cluster.write("code", "stored");
    cluster.apply(
        "job",
        "files: [code]\nsame_worker: true\ntasks: {t: {run: seq 9000 > result; echo $FINBACK_RUN | tee -a result > notes, artifacts: [result]}}",
    );
    let [old, _new] = [0, 1].map(|_| {
        let run = cluster.start_run("job", &[]);
        cluster.wait(&run, "succeeded");
        run
    });
    let [tidy, failed] = ["true", "false"]
        .map(|end| cluster.submit(&format!("keep_files: 0\ntasks: {{t: {{run: touch left; {end}}}}}")));
    cluster.wait(&failed, "failed");
    until("the folder of a success is gone", || {
        !cluster.path(&format!("w/runs/{tidy}")).exists() && archives(&cluster) == 2
    });
    until("only the old run's notes are left", || entries(&cluster, &format!("w/runs/{old}")) == 1);
    assert!(
        cluster.path(&format!("w/runs/{old}/notes")).exists()
            && cluster.path(&format!("w/runs/{failed}/left")).exists()
    );
    cluster.wait(&cluster.start_run("job", &[]), "succeeded");
}

#[test]
fn an_attempt_gets_its_own_inputs_whatever_the_folder_has_seen() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "1"]));
    let source = r#"files: [sql]
defaults: {on: {worker: b}}
tasks:
  make: {on: {worker: a}, run: 'mkdir -p out; touch -d 1960-01-01 out/$FINBACK_ATTEMPT; echo 10 > n; touch rows $(printf "caf\351")', artifacts: [out, "n*", rows]}
  other: {needs: make, artifacts_from: [], run: echo other > n, artifacts: [n]}
  double: {needs: other, artifacts_from: [make], retries: 1, retry_delay: 0, run: 'echo $(($(cat n) * 2)) | tee m; mv m n; rm rows; ls out sql; [ $FINBACK_ATTEMPT != 1 ]'}
  last: {needs: double, artifacts_from: [make], run: cat n}"#;
    for file in &["sql/good", "sql/bad"] {
        cluster.write(file, "");
    }
    cluster.apply("job", source);
    let run = cluster.start_run("job", &[]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "double"), "20\nout:\n1\n\nsql:\nbad\ngood\n");
    assert_eq!(cluster.log(&run, "last"), "10\n", "a change that is not declared is not passed on");

    std::fs::remove_file(cluster.path("sql/bad")).unwrap();
    cluster.apply("job", source);
    cluster.ok(&["retry", &run, "--latest", "--from", "make"]);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "double"), "20\nout:\n2\n\nsql:\ngood\n");
    cluster.ok(&["artifacts", &run, "make", "--attempt", "1", "--out", "first"]);
    assert_eq!(files_in(&cluster, "first"), ["n", "out/1", "rows"]);
    assert_has(cluster.run(&["artifacts", &run, "make", "--attempt", "3"]).exits(2).stderr, "no attempt 3");
}

#[test]
fn patterns_match_names_that_are_not_utf8_and_a_dangling_link_has_not_arrived() {
    use std::os::unix::ffi::OsStrExt;
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.write("in/april.txt", "");
    std::fs::write(cluster.path("in").join(std::ffi::OsStr::from_bytes(b"m\xe4rz.csv")), "shipped\n")
        .unwrap();
    std::os::unix::fs::symlink("target", cluster.path("in/link")).unwrap();
    let root = cluster.root().display();
    let run = cluster.submit(&format!(
        r#"files: ["in/*.csv"]
tasks:
  make: {{run: 'echo made > "$(printf "caf\351.out")"', artifacts: ["*.out"]}}
  use: {{needs: make, run: cat in/* *.out}}
  named: {{wait_for_file: "{root}/in/*.csv"}}
  linked: {{wait_for_file: "{root}/in/link"}}"#
    ));
    cluster.await_task(&run, "use", "succeeded: succeeded");
    assert_eq!(cluster.log(&run, "use"), "shipped\nmade\n");
    cluster.await_task(&run, "named", "succeeded: succeeded");
    assert_has(cluster.log(&run, "named"), "there is no output `path`");
    until("it has looked in vain", || {
        task(&cluster.status(&run), "linked")["reason"].to_string().contains("not there yet")
    });
    cluster.write("in/target", "");
    cluster.wait(&run, "succeeded");
}
