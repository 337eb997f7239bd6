//! Installations that a release has left, as `fixtures/make` froze them. A fixture is never made anew.

use crate::harness::*;
use std::os::unix::fs::MetadataExt;

/// The fixtures' runs must outlast the calendar.
const OPTIONS: [&str; 2] = ["--retention", "3650d"];

/// What has happened to the worker's machine since the fixture was made.
#[derive(Clone, Copy, PartialEq)]
enum Machine {
    StayedUp,
    Rebooted,
}

#[test]
fn a_released_installation_on_sqlite_opens_whole_and_finishes_its_runs() {
    let mut cluster = Cluster::prepare_on(None, &OPTIONS);
    unpack(&cluster, "17c62cd-sqlite", Machine::StayedUp);
    cluster.start_master();
    check_history(&cluster);
    finish_runs(&cluster, Machine::StayedUp);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_released_installation_on_postgres_opens_whole_and_finishes_its_runs() {
    let postgres = Postgres::start();
    let mut cluster = Cluster::prepare_on(None, &OPTIONS);
    unpack(&cluster, "17c62cd-postgres", Machine::Rebooted);
    postgres.sandbox.write("dump.sql", std::fs::read(cluster.path("dump.sql")).unwrap());
    postgres.run("psql", "-Xq -v ON_ERROR_STOP=1 -f dump.sql");
    // The dump stands for the database itself, and not for a backup, whose runs would be held.
    postgres.ask("UPDATE cluster SET place = place()");
    cluster.postgres = Some(postgres);
    cluster.start_master();
    check_history(&cluster);
    finish_runs(&cluster, Machine::Rebooted);
}

fn unpack(cluster: &Cluster, fixture: &str, machine: Machine) {
    let archive = repository(&format!("crates/finback/tests/e2e/upgrade/fixtures/{fixture}.tar.gz"));
    cluster.launch(cluster.program("tar").args(["--no-same-owner", "-xzf", &archive])).finish().exits(0);

    // The journal names its folder and the machine's boot, and would otherwise count as a copy.
    let mut journal = cluster.lines("w/spool/journal");
    let mut header: Value = serde_json::from_str(&journal[1]).unwrap();
    let spool = cluster.path("w/spool").metadata().unwrap();
    header["opened"]["spool_inode"] = spool.ino().into();
    header["opened"]["spool_device"] = spool.dev().into();
    if machine == Machine::StayedUp {
        header["opened"]["boot"] = procfs::sys::kernel::random::boot_id().unwrap().into();
    } else {
        header["opened"]["boot"] = "an earlier boot".into();
    }
    journal[1] = header.to_string();
    cluster.write("w/spool/journal", journal.join("\n") + "\n");
}

fn run_id(cluster: &Cluster, name: &str) -> String {
    cluster.lines(&format!("runs/{name}")).remove(0)
}

/// An answer may gain fields, and must keep all that it had.
#[track_caller]
fn assert_keeps(released: &Value, now: &Value, path: &str) {
    match (released, now) {
        (Value::Object(fields), _) => {
            for (name, value) in fields {
                assert_keeps(value, &now[name], &format!("{path}.{name}"));
            }
        }
        (Value::Array(entries), Value::Array(entries_now)) if entries.len() == entries_now.len() => {
            for (index, entry) in entries.iter().enumerate() {
                assert_keeps(entry, &entries_now[index], &format!("{path}[{index}]"));
            }
        }
        (Value::Number(number), _) => assert_eq!(now.as_f64(), number.as_f64(), "at {path}"),
        _ => assert_eq!(now, released, "at {path}"),
    }
}

fn check_history(cluster: &Cluster) {
    let program = cluster.stranger().with_token(&cluster.lines("access-token")[0]);
    let answers: Value = serde_json::from_str(&cluster.lines("answers.json").concat()).unwrap();
    let answers = answers.as_object().unwrap();
    assert_eq!(answers.len(), 9);
    for (route, answer) in answers {
        assert_keeps(answer, &program.get(&format!("/api/v1/{route}")).json(), route);
    }
    assert_eq!(cluster.stranger().signed_in("ana").get("/api/v1/me").json()["role"], "operator");
    assert_has(cluster.ok(&["audit"]).stdout, "API_KEY");
    let projects = program.get("/api/v1/projects").json();
    assert_eq!((projects.as_array().unwrap().len(), &projects[0]["name"]), (1, &json!("default")));
    assert_eq!(program.get("/projects/default/api/v1/pools").json(), cluster.get("pools"));

    let listed = |query: &str| -> Vec<Value> {
        cluster
            .get(&format!("runs?{query}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["id"].clone())
            .collect()
    };
    assert_eq!(listed("failing=true&workflow=mendable"), [run_id(cluster, "mendable")]);
    assert_has(cluster.owner().get("/metrics").body, r#"finback_workflow_failing{workflow="mendable"} 1"#);
    let report = run_id(cluster, "report");
    until("earlier runs can be searched", || listed("param=region%3Dus&find=%C3%9C") == [&*report]);
    let rows: String = (1..=5000).map(|row| format!("{row}\n")).collect();
    assert_eq!(cluster.log(&report, "extract"), format!("{rows}the key is ***\n"));
    assert_eq!(cluster.log(&report, "sum"), "us 5000 5000\n");
    cluster.ok(&["artifacts", &report, "extract", "--out", "fetched"]);
    assert_eq!(std::fs::read_to_string(cluster.path("fetched/out/rows")).unwrap(), rows);

    let daily = cluster.get("workflows/daily");
    assert_eq!(daily["schedule"]["timezone"], "Europe/Berlin");
    assert_eq!(daily["schedule"]["next"].as_array().unwrap().len(), 5);
    assert_eq!(cluster.get("workflows/ticker")["paused"], true);
}

fn finish_runs(cluster: &Cluster, machine: Machine) {
    cluster.write("upgraded", "");
    cluster.write("master-is-gone", "");
    let _worker = cluster.worker("w", &["--slots", "4", "--label", "zone=new"]);

    let busy = run_id(cluster, "busy");
    if machine == Machine::Rebooted {
        let status = cluster.wait(&busy, "failed");
        assert_has(&task(&status, "spooled")["reason"], "restarted before its artifacts were stored");
        cluster.ok(&["retry", &busy]);
    }
    let status = cluster.wait(&busy, "succeeded");
    let spooled = match machine {
        Machine::StayedUp => "succeeded: succeeded",
        Machine::Rebooted => "succeeded: failed succeeded",
    };
    assert_eq!(history(&status, "spooled"), spooled);
    assert_eq!(cluster.ok(&["logs", &busy, "spooled", "--attempt", "1"]).stdout.lines().count(), 6000);
    assert_eq!(cluster.log(&busy, "count"), "6000 6000\n");
    assert_eq!(history(&status, "stopped"), "succeeded: lost succeeded");

    let caller = run_id(cluster, "caller");
    let status = cluster.wait(&caller, "succeeded");
    assert_eq!(cluster.log(&caller, "after"), "whole 2026-03-05\n");
    for item in ["a", "b", "c"] {
        let called = task(&status, &format!("each[{item}]"))["run"].as_str().unwrap();
        assert_eq!(cluster.log(called, "last"), format!("{item} 2026-03-05\n"));
    }
    assert_eq!(cluster.runs_of("gated").len(), 4);

    let status = cluster.wait(&run_id(cluster, "backfill"), "succeeded");
    let last = task(&status, "daily[2026-03-03T02:00:00+01:00]")["run"].as_str().unwrap();
    assert_eq!(cluster.log(last, "load"), "2026-03-03T02:00:00+01:00\n");

    let waiter = run_id(cluster, "waiter");
    cluster.ok(&["approve", &waiter, "ask"]);
    let status = cluster.wait(&waiter, "succeeded");
    assert_eq!(task(&status, "source")["run"], last);
    assert_eq!(cluster.log(&waiter, "secret"), "15\n");

    let mendable = run_id(cluster, "mendable");
    cluster.ok(&["retry", &mendable]);
    let status = cluster.wait(&mendable, "succeeded");
    assert_eq!(history(&status, "make"), "succeeded: succeeded");
    assert_eq!(cluster.get("runs?failing=true&workflow=mendable"), json!([]));
    assert_eq!(history(&status, "tidy"), "succeeded: succeeded succeeded");
    assert_eq!(cluster.log(&mendable, "use"), "made 5\n");
    assert_eq!(cluster.lines(&format!("w/runs/{mendable}/leftover")), ["note"]);

    let report = run_id(cluster, "report");
    cluster.ok(&["retry", &report, "--from", "part[ü]", "--wait"]);
    assert_eq!(cluster.log(&report, "sum"), "us 5000 5000\n");
    let report = cluster.start_run("report", &["--wait"]);
    assert_eq!(cluster.log(&report, "sum"), "eu 5000 5000\n");

    let ticks = cluster.runs_of("ticker").len();
    cluster.ok(&["resume", "ticker"]);
    until("the schedule fires again", || cluster.runs_of("ticker").len() > ticks);
}
