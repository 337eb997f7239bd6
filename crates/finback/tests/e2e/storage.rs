//! Acknowledged means stored.

use crate::harness::*;
use rusqlite::Connection;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

/// A small file system in memory.
struct Volume(PathBuf);

impl Volume {
    fn mount(path: PathBuf) -> Self {
        std::fs::create_dir(&path).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=24m,nr_inodes=200", "tmpfs"])
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        Self(path)
    }

    fn fill_space(&self) {
        std::fs::create_dir(self.0.join("ballast")).unwrap();
        let mut file = std::fs::File::create(self.0.join("ballast/bytes")).unwrap();
        assert!((0..10_000).any(|_| file.write_all(&[0; 4096]).is_err()));
    }

    fn fill_inodes(&self) {
        std::fs::create_dir(self.0.join("ballast")).unwrap();
        assert!((0..1000).any(|n| std::fs::write(self.0.join(format!("ballast/{n}")), "").is_err()));
    }

    fn free(&self) {
        std::fs::remove_dir_all(self.0.join("ballast")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

const ACROSS_THE_FAULT: &str =
    "tasks: {a: {retries: 1, run: 'begin; gate go; seq 30000'}, b: {needs: a, run: begin}}";

fn assert_nothing_is_acknowledged_until_healed(
    cluster: &Cluster,
    run: &str,
    cause: &str,
    heal: impl FnOnce(),
) {
    cluster.write("w.yaml", "tasks: {refused: {run: begin}}");
    assert_has(cluster.run(&["submit", "w.yaml"]).exits(3).stderr, cause);
    cluster.write("go", "");
    until("the master says what is wrong", || cluster.master().stderr().contains("no result is taken"));
    assert_has(cluster.run(&["cancel", run]).exits(3).stderr, "nothing was changed");
    throughout(Duration::from_secs(3), "the worker is live and the result is not shown", || {
        cluster.worker_status("w")["state"] == "live"
            && history(&cluster.status(run), "a") == "running: running"
            && !cluster.path("b.starts").exists()
    });
    heal();
    assert_eq!(history(&cluster.wait(run, "succeeded"), "a"), "succeeded: succeeded");
    assert_eq!(cluster.log(run, "a").lines().count(), 30_000);
    assert_eq!(cluster.get("runs").as_array().unwrap().len(), 1);
    assert!(!cluster.path("refused.starts").exists());
}

#[test]
fn a_locked_database_acknowledges_nothing_and_heals() {
    let cluster = Cluster::on_sqlite(&Cluster::SHORT_LEASE_OPTIONS);
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(ACROSS_THE_FAULT);
    cluster.await_task(&run, "a", "running: running");
    let intruder = Connection::open(cluster.path("data/finback.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_nothing_is_acknowledged_until_healed(&cluster, &run, "locked by another program", || {
        drop(intruder);
    });
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_on_the_master_acknowledges_nothing_and_heals() {
    let mut cluster =
        Cluster::prepare_on(None, &["--lease", "5s", "--heartbeat", "500ms", "--unreachable-after", "2s"]);
    let volume = Volume::mount(cluster.path("data"));
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(ACROSS_THE_FAULT);
    cluster.await_task(&run, "a", "running: running");
    volume.fill_space();
    assert_nothing_is_acknowledged_until_healed(&cluster, &run, "disk is full", || volume.free());

    volume.fill_inodes();
    let run = cluster.submit("tasks: {t: {run: seq 30000}}");
    cluster.wait(&run, "succeeded");
    assert_has(
        cluster.ok(&["logs", &run, "t", "--tail", "20000"]).stdout,
        "have not arrived from the worker",
    );
    volume.free();
    assert_eq!(cluster.log(&run, "t").lines().count(), 30_000);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_on_a_worker_flags_lost_output_and_heals() {
    let cluster = Cluster::with_short_lease();
    let volume = Volume::mount(cluster.path("w"));
    let _worker = cluster.worker("w", &[]);
    for (fill, go) in [(Volume::fill_inodes as fn(&Volume), "go1"), (Volume::fill_space, "go2")] {
        let run = cluster.submit(&format!("tasks: {{a: {{run: 'gate {go}; seq 1000000; exit 6'}}}}"));
        cluster.await_task(&run, "a", "running: running");
        fill(&volume);
        cluster.write(go, "");
        let status = cluster.wait(&run, "failed");
        assert_has(
            &task(&status, "a")["reason"],
            "exit code 6; 6.6 MiB of its log were cut: the worker could not write to its disk",
        );
        let log = cluster.log(&run, "a");
        assert!(log.contains("bytes cut here") && log.ends_with("\n1000000\n"));

        until("the worker says why it takes no work", || {
            cluster.worker_status("w")["reason"].to_string().contains("short of disk")
        });
        let next = cluster.submit("tasks: {a: {run: seq 30000}}");
        assert_has(&task(&cluster.status(&next), "a")["reason"], "short of disk");
        volume.free();
        cluster.wait(&next, "succeeded");
        assert_eq!(cluster.log(&next, "a").lines().count(), 30_000);
        until("the worker has deleted its copy of the log", || !cluster.has_spooled_logs("w"));
    }
}

#[test]
fn a_database_from_a_newer_release_or_another_program_is_refused_untouched() {
    let mut cluster = Cluster::on_sqlite(&[]);
    assert_has(
        cluster.launch(&mut cluster.master_command("master")).finish().exits(2).stderr,
        "another master is using",
    );
    cluster.kill_master();
    let database = cluster.path("data/finback.db");
    for (change, cause) in [
        ("PRAGMA user_version = 99", "schema version 99, from a newer Finback"),
        ("PRAGMA application_id = 5", "not Finback's"),
    ] {
        Connection::open(&database).unwrap().execute_batch(change).unwrap();
        let before = std::fs::read(&database).unwrap();
        assert_has(cluster.launch(&mut cluster.master_command("master")).finish().exits(2).stderr, cause);
        assert!(std::fs::read(&database).unwrap() == before);
    }
}

#[test]
fn a_restored_backup_holds_unfinished_runs_until_they_are_released() {
    let mut cluster = Cluster::on_sqlite(&[]);
    let _worker = cluster.worker("w", &[]);
    let finished = cluster.submit("tasks: {large: {run: seq 30000}, small: {run: echo small}}");
    cluster.wait(&finished, "succeeded");
    let unfinished = cluster
        .submit("tasks: {a: {retries: 1, retry_delay: 0, run: 'begin; gate go'}, b: {needs: a, run: begin}}");
    cluster.await_task(&unfinished, "a", "running: running");
    assert_has(cluster.ok(&["backup", "copy"]).stdout, "holds 1 unfinished run");
    assert_has(cluster.run(&["backup", "copy"]).exits(2).stderr, "is in the way");
    cluster.write("go", "");
    cluster.wait(&unfinished, "succeeded");

    cluster.kill_master();
    std::fs::remove_dir_all(cluster.path("data")).unwrap();
    std::fs::rename(cluster.path("copy"), cluster.path("data")).unwrap();
    cluster.start_master();
    assert_eq!(
        (cluster.log(&finished, "large").lines().count(), cluster.log(&finished, "small").as_str()),
        (30_000, "small\n")
    );
    cluster.ok(&["exec", "--", "true"]);
    let status = cluster.status(&unfinished);
    assert_eq!(
        (&status["state"], cluster.lines("a.starts").len(), cluster.lines("b.starts").len()),
        (&json!("held"), 1, 1)
    );
    cluster.ok(&["release", "--all"]);
    cluster.wait(&unfinished, "succeeded");
    assert_eq!(cluster.lines("b.starts").len(), 2);
}

#[test]
fn retention_deletes_old_runs_beside_live_work_and_keeps_each_workflows_latest() {
    let (rounds, tasks) = sized((8, 300), (200, 5000));
    let cluster = Cluster::on_sqlite(&["--retention", "1s", "--keep-runs", "2"]);
    let _worker = cluster.worker("w", &["--slots", "5"]);
    let rare = cluster.submit("name: rare\ntasks: {t: {run: seq 30000}}");
    let active = cluster.submit("name: busy\ntasks: {first: {run: seq 30000}, t: {run: gate go}}");
    let busy = format!("name: busy\n{}  large: {{run: seq 30000}}", many(tasks, "{run: [echo, hello]}"));
    let database_size = || cluster.path("data/finback.db").metadata().unwrap().len();
    let mut runs = Vec::new();
    let mut size_halfway = 0;
    for round in 0..rounds {
        runs.push(cluster.submit(&busy));
        cluster.ok(&["wait", runs.last().unwrap()]);
        size_halfway = if round == rounds / 2 { database_size() } else { size_halfway };
    }

    let kept = [&runs[rounds - 1], &runs[rounds - 2], &active, &rare];
    until("only the kept runs are listed", || {
        cluster.get("runs").as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).eq(kept)
    });
    let database = Connection::open(cluster.path("data/finback.db")).unwrap();
    let rows = |table: &str| {
        database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, u32>(0)).unwrap()
            as usize
    };
    until("their rows are gone", || [rows("tasks"), rows("specs"), rows("expired")] == [2 * tasks + 5, 4, 0]);
    assert!(rows("small_logs") <= rows("tasks"));
    assert_eq!(std::fs::read_dir(cluster.path("data/logs")).unwrap().count(), 4);
    assert!(database_size() < size_halfway * 3 / 2 + (2 << 20), "disk use levels off");
    assert_has(cluster.run(&["status", &runs[0]]).exits(2).stderr, "there is no run");
    cluster.write("go", "");
    assert_eq!(cluster.log(&rare, "t").lines().count(), 30_000);
}
