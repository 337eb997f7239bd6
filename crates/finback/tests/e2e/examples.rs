//! The examples, each on two workers with separate folders.

use crate::harness::*;

fn workers_of(status: &Value, prefix: &str) -> Vec<String> {
    let tasks = status["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|task| task["name"].as_str().unwrap().starts_with(prefix));
    let workers: std::collections::BTreeSet<_> =
        tasks.filter_map(|task| task["attempts"][0]["worker"].as_str()).collect();
    workers.into_iter().map(str::to_owned).collect()
}

#[test]
fn the_backup_ends_up_in_the_vault() {
    let cluster = Cluster::start();
    let _workers = ["app", "vault"].map(|role| cluster.worker(role, &["--label", &format!("role={role}")]));
    cluster.write("site/index.html", "hello");
    cluster.ok(&["apply", &repository("examples/backup.yaml")]);
    let [source, vault] = [("source", "site"), ("vault", "kept")]
        .map(|(name, folder)| format!("{name}={}", cluster.path(folder).display()));
    let run = cluster.start_run("backup", &["--at", "2026-03-01", "-p", &source, "-p", &vault]);
    assert_eq!(workers_of(&cluster.wait(&run, "succeeded"), ""), ["app", "vault"]);
    let content = cluster
        .launch(cluster.program("tar").args(["-xOf", "kept/backup-2026-03-01.tar.gz", "./index.html"]))
        .finish();
    assert_eq!(content.exits(0).stdout, "hello");
    until("no folder is left", || cluster.status(&run)["folders"] == json!([]));
}

#[test]
fn the_word_counts_add_up() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "1"]));
    let run = cluster
        .ok(&["submit", &repository("examples/word-counts/word-counts.yaml")])
        .stdout
        .trim()
        .to_owned();
    assert_eq!(workers_of(&cluster.wait(&run, "succeeded"), "count["), ["a", "b"]);
    assert_eq!(cluster.log(&run, "merge"), "23 words, of which the commonest is: 6 the\n");
    cluster.ok(&["artifacts", &run, "merge", "--out", "counts"]);
    assert_eq!(cluster.lines("counts/all.txt")[1], "2 master");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn the_etl_loads_each_day_with_the_same_packages_on_another_worker() {
    let cluster = Cluster::with_python();
    let _builder = cluster.worker("builder", &[]);
    cluster.ok(&["apply", &repository("examples/etl")]);
    let database = format!("database={}", cluster.path("sales data.db").display());
    let backfill = cluster
        .ok(&[
            "backfill",
            "sales",
            "--from",
            "2026-03-02",
            "--to",
            "2026-03-03",
            "--parallel",
            "2",
            "-p",
            &database,
        ])
        .stdout;
    let runs =
        eventually("both days have runs", || Some(cluster.runs_of("sales")).filter(|runs| runs.len() == 2));
    let ids = [0, 1].map(|day| runs[day]["id"].as_str().unwrap());
    for run in &ids {
        let _ = cluster.await_task(run, "load", "queued:");
    }
    let _db = cluster.worker("db", &["--label", "role=db"]);
    cluster.wait(backfill.trim(), "succeeded");
    let statuses = ids.map(|run| cluster.status(run));
    assert_eq!(
        statuses.each_ref().map(|status| task(status, "total")["outputs"]["cents"].clone()),
        ["2509", "4200"]
    );
    assert_eq!(workers_of(&statuses[0], ""), ["builder", "db"]);
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn the_sweep_reruns_only_its_edited_last_step() {
    let cluster = Cluster::with_python();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "1"]));
    cluster.launch(cluster.program("cp").args(["-r", &repository("examples/sweep"), "."])).finish().exits(0);
    let submit = || cluster.ok(&["submit", "sweep/sweep.yaml", "--wait", "--json"]).json();
    let first = submit();
    assert_eq!(workers_of(&first, "train["), ["a", "b"]);
    assert_eq!(task(&first, "train[degree=9,penalty=0.001]")["outputs"], task(&first, "report")["outputs"]);

    cluster.write(
        "sweep/report.py",
        cluster.lines("sweep/report.py").join("\n").replace("best of", "finest of"),
    );
    let second = submit();
    assert_eq!(attempted(&second), ["report"]);
    assert_eq!(reason(&second, "report"), "not from the cache: its files changed");
    assert_eq!(task(&second, "prepare")["cached_from"], first["id"]);
    assert_eq!(cluster.log(second["id"].as_str().unwrap(), "report"), "the finest of 6 fits has degree 9\n");
}

#[test]
fn a_mended_hour_of_visits_flows_through_to_its_report() {
    let cluster = Cluster::start();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    let log = |day, hour: u32| format!("visits/logs/2026-03-0{day}T{hour:02}.log");
    for (day, hour) in (1..=2).flat_map(|day| (0..24).map(move |hour| (day, hour))) {
        cluster.write(&log(day, hour), "GET /\n");
    }
    std::fs::remove_file(cluster.path(&log(2, 13))).unwrap();
    cluster.ok(&["apply", &repository("examples/visits")]);
    cluster.ok(&["pause", "load-visits"]);
    let range = ["--from", "2026-03-01", "--to", "2026-03-02"];
    let backfill =
        |options: &[&str]| cluster.run(&[&["backfill", "load-visits"], &range[..], options].concat());
    let days = |name| {
        let days = cluster.json(&[&["calendar", name], &range[..]].concat());
        Vec::from_iter(days.as_array().unwrap().iter().map(|day| day["state"].clone()))
    };
    let await_report = |day, visits| {
        let expected = [format!("2026-03-0{day} had {visits} visits")];
        until("the report is written", || {
            cluster.lines(&format!("visits/reports/2026-03-0{day}.txt")) == expected
        });
    };

    backfill(&["--parallel", "4", "--wait"]).exits(1);
    await_report(1, 24);
    assert_eq!(days("load-visits"), ["done", "failed"]);
    assert_eq!(days("roll-up-visits"), ["done", "missing"]);
    assert_has(cluster.ok(&["show", "roll-up-visits"]).stdout, "2026-03-02 13:05 (failed)");

    cluster.write(&log(2, 13), "GET /\n".repeat(100));
    assert_eq!(
        backfill(&["--missing", "--dry-run", "--json"]).json()["firings"].as_array().unwrap().len(),
        1
    );
    backfill(&["--missing", "--wait"]).exits(0);
    await_report(2, 123);

    cluster.write(&log(1, 5), "");
    cluster.start_run("load-visits", &["--at", "2026-03-01T05:05", "--no-downstream", "--wait"]);
    assert_eq!(days("roll-up-visits"), ["stale", "done"]);
    cluster.ok(&[&["backfill", "roll-up-visits", "--missing"], &range[..]].concat());
    await_report(1, 23);
    until("both days are whole", || days("report-visits") == ["done", "done"]);
    assert_eq!(["roll-up-visits", "report-visits"].map(|name| cluster.runs_of(name).len()), [3, 3]);
}
