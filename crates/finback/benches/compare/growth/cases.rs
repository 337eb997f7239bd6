//! The work whose growth is measured. Each case has its usual size.

use super::Measure;
use crate::figures::*;
use crate::harness::*;
use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
}

pub struct Case {
    pub label: &'static str,
    pub size: usize,
    pub store: Store,
    pub restarts_master: bool,
    pub run: fn(&mut Cluster, usize, Measure),
}

const fn case(label: &'static str, size: usize, run: fn(&mut Cluster, usize, Measure)) -> Case {
    Case { label, size, store: Store::Sqlite, restarts_master: false, run }
}

/// A label that starts with `=` is that of work which should not depend on the size.
pub static CASES: [Case; 17] = [
    case("items that read their entry of a list", 1000, list_entries),
    case("a chain that adds artifacts", 200, chain_that_adds),
    case("a chain that rewrites one artifact", 200, chain_that_rewrites),
    case("items below as many with artifacts", 200, items_below_items),
    case("dense layers of 50 below an artifact", 10, dense_layers),
    case("= 500 tasks with so many `files`", 2000, many_files),
    case("= the same with an artifact each", 2000, many_files_and_artifacts),
    case("= `?limit=1` with so many MB of outputs", 24, status_beside_outputs),
    case("MB of outputs for a stalled follower", 24, stalled_follower),
    case("200 streams opening on so many tasks", 1000, progress_streams),
    case("calls in a `foreach`", 10_000, calls),
    case("= 100 approvals among so many", 10_000, approvals),
    Case { store: Store::Postgres, ..case("`retry --latest` on PostgreSQL", 10_000, retry_latest) },
    Case {
        store: Store::Postgres,
        restarts_master: true,
        ..case("retention on PostgreSQL", 10_000, retention)
    },
    case("= Overview and metrics after backfills", 10_000, overview),
    case("10 s of so many `wait_for_file`", 100, file_waits),
    case("tasks with their own `env`", 10_000, own_variables),
];

fn run_to_end(cluster: &Cluster, source: &str) -> String {
    cluster.write("w.yaml", source);
    time(&mut cluster.command(&["submit", "w.yaml", "--wait"])).1
}

fn measure_run(cluster: &Cluster, source: &str, measure: Measure) {
    measure(&|| drop(run_to_end(cluster, source)));
}

/// `body` has `$N` for the task's number.
fn numbered(count: usize, body: &str) -> String {
    let task = |n: usize| format!("  t{n}: {}\n", body.replace("$N", &n.to_string()));
    format!("tasks:\n{}", (0..count).map(task).collect::<String>())
}

fn chain(count: usize, keys: &str) -> String {
    let task = |n: usize| {
        let needs = n.checked_sub(1).map(|above| format!("t{above}")).unwrap_or_default();
        format!("  t{n}: {{needs: [{needs}], {}}}\n", keys.replace("$N", &n.to_string()))
    };
    format!("tasks:\n{}", (0..count).map(task).collect::<String>())
}

fn list_entries(cluster: &mut Cluster, size: usize, measure: Measure) {
    let source = json!({"tasks": {
        "list": {"run": format!(r#"echo "all=[$(seq -s, -f '"/in/%g.csv"' {size})]" > $FINBACK_OUTPUT"#)},
        "each": {
            "needs": "list",
            "foreach": format!("range({size})"),
            "env": {"FILE": "{{ tasks.list.outputs.all[item] }}"},
            "run": ["/bin/true"],
        },
    }});
    measure_run(cluster, &source.to_string(), measure);
}

fn chain_that_adds(cluster: &mut Cluster, size: usize, measure: Measure) {
    measure_run(cluster, &chain(size, "run: echo $N > f$N, artifacts: [f$N]"), measure);
}

fn chain_that_rewrites(cluster: &mut Cluster, size: usize, measure: Measure) {
    measure_run(cluster, &chain(size, "run: echo $N > state, artifacts: [state]"), measure);
}

fn items_below_items(cluster: &mut Cluster, size: usize, measure: Measure) {
    let items = format!("range({size})");
    let source = json!({"tasks": {
        "make": {"foreach": items, "run": "echo $FINBACK_ITEM > f$FINBACK_ITEM", "artifacts": ["f{{ item }}"]},
        "use": {"needs": "make", "foreach": items, "run": "[ -s f$FINBACK_ITEM ]"},
    }});
    measure_run(cluster, &source.to_string(), measure);
}

fn dense_layers(cluster: &mut Cluster, size: usize, measure: Measure) {
    let mut source = "tasks:\n  top: {run: echo > a, artifacts: [a]}\n".to_owned();
    let mut needs = "top".to_owned();
    for layer in 0..size {
        let names: Vec<_> = (0..50).map(|n| format!("t{layer}-{n}")).collect();
        source.extend(names.iter().map(|name| format!("  {name}: {{run: [/bin/true], needs: [{needs}]}}\n")));
        needs = names.join(", ");
    }
    measure_run(cluster, &source, measure);
}

/// Only the tasks count that come after each worker has its copies of the files.
fn measure_with_files(cluster: &Cluster, size: usize, keys: &str, measure: Measure) {
    for n in 0..size {
        cluster.write(&format!("code/{}/{n}", n / 100), n.to_string());
    }
    let from = if keys.contains("artifacts") { "artifacts_from: []," } else { "" };
    let source = format!(
        "files: [code]\ntasks:
  warm: {{foreach: range(200), {keys}}}
  gate: {{needs: warm, approval: go}}
  each: {{needs: gate, {from} foreach: range(500), {keys}}}"
    );
    let run = cluster.submit(&source);
    until("the gate asks", || {
        cluster.run(&["status", &run, "--find", "gate"]).stdout.contains("for approval")
    });
    measure(&|| drop(time(&mut cluster.command(&["approve", &run, "gate", "--wait"]))));
}

fn many_files(cluster: &mut Cluster, size: usize, measure: Measure) {
    measure_with_files(cluster, size, "run: [/bin/true]", measure);
}

fn many_files_and_artifacts(cluster: &mut Cluster, size: usize, measure: Measure) {
    measure_with_files(cluster, size, "run: echo > f$FINBACK_ITEM, artifacts: ['f{{ item }}']", measure);
}

/// The same number of tasks for any size.
fn with_outputs(megabytes: usize) -> String {
    let bytes = megabytes * 1_000_000 / 250;
    many(250, &format!("{{run: 'printf v=%0{bytes}d 0 > $FINBACK_OUTPUT'}}"))
}

fn status_beside_outputs(cluster: &mut Cluster, size: usize, measure: Measure) {
    let run = run_to_end(cluster, &(with_outputs(size) + "  small: {run: [/bin/true]}"));
    measure(&|| {
        for _ in 0..20 {
            cluster.get(&format!("runs/{run}?limit=1&find=small"));
        }
    });
}

fn stalled_follower(cluster: &mut Cluster, size: usize, measure: Measure) {
    measure(&|| {
        let run = cluster.submit(&with_outputs(size));
        let mut follower = std::net::TcpStream::connect(cluster.http_address()).unwrap();
        write!(follower, "GET /api/v1/runs/{run}/progress HTTP/1.0\r\n{}\r\n", cluster.authorization())
            .unwrap();
        until("it has succeeded", || has_succeeded(cluster, &run));
    });
}

fn has_succeeded(cluster: &Cluster, run: &str) -> bool {
    let latest = cluster.get(&format!("runs?find={run}"));
    latest[0]["state"] == "succeeded"
}

fn progress_streams(cluster: &mut Cluster, size: usize, measure: Measure) {
    let run = run_to_end(cluster, &many(size, "{run: [/bin/true]}"));
    let owner = cluster.owner();
    let follow = || async {
        let mut response = owner.open("GET", &format!("/api/v1/runs/{run}/progress"), "").await;
        assert_eq!(response.status(), 200);
        while response.chunk().await.unwrap().is_some() {}
    };
    measure(&|| drop(block_on(futures_util::future::join_all((0..200).map(|_| follow())))));
}

fn calls(cluster: &mut Cluster, size: usize, measure: Measure) {
    cluster.apply("inner", "tasks: {t: {if: false, run: x}}");
    measure_run(cluster, &format!("tasks: {{t: {{foreach: range({size}), workflow: inner}}}}"), measure);
}

fn approvals(cluster: &mut Cluster, size: usize, measure: Measure) {
    let run = cluster.submit(&format!("tasks: {{t: {{foreach: range({size}), approval: go}}}}"));
    let last = format!("runs/{run}?find=t[{}]", size - 1);
    until("all ask", || cluster.get(&last)["tasks"][0]["code"] == "waiting_for_approval");
    let owner = cluster.owner();
    measure(&|| {
        for item in size - 100..size {
            let order = json!({"task": format!("t[{item}]"), "action": "approve"}).to_string();
            assert_eq!(owner.send("POST", &format!("/api/v1/runs/{run}/tasks"), &order).status, 200);
        }
    });
}

/// Tasks that each get a row in the store, and need no worker.
fn skipped(count: usize) -> String {
    many(count, "{if: false, run: x}")
}

fn retry_latest(cluster: &mut Cluster, size: usize, measure: Measure) {
    cluster.apply("job", &(skipped(size) + "  last: {run: 'false'}"));
    let run = cluster.start_run("job", &[]);
    cluster.run(&["wait", &run]).exits(1);
    cluster.apply("job", &(skipped(size).replace("tasks:\n", "tasks:\n  last: {run: 'true'}\n")));
    measure(&|| drop(time(&mut cluster.command(&["retry", &run, "--latest", "--wait"]))));
}

fn retention(cluster: &mut Cluster, size: usize, measure: Measure) {
    let run = run_to_end(cluster, &skipped(size));
    // The latest run of a workflow is kept, whatever its age.
    run_to_end(cluster, &skipped(1));
    cluster.kill_master();
    cluster.options = ["--retention", "1s", "--keep-runs", "1"].map(String::from).into();
    cluster.start_master();
    until("the run has expired", || {
        cluster.owner().get(&format!("/api/v1/runs/{run}?limit=0")).status == 404
    });
    let postgres = cluster.postgres.as_ref().unwrap();
    measure(&|| {
        until("its rows are gone", || postgres.ask("SELECT count(*) FROM finback.expired").trim() == "0");
    });
}

fn overview(cluster: &mut Cluster, size: usize, measure: Measure) {
    cluster.apply("job", "schedule: '@daily'\ntasks: {t: {if: false, run: x}}");
    let last_day = jiff::civil::date(1990, 1, 1) + jiff::Span::new().days(9999);
    for _ in 0..size / 10_000 {
        let range = ["--from", "1990-01-01", "--to", &last_day.to_string()];
        time(cluster.command(&["backfill", "job", "--parallel", "100", "--wait"]).args(range));
    }
    let owner = cluster.owner();
    measure(&|| {
        for path in ["/", "/metrics", "/workflows", "/workflows/job", "/runs"].repeat(10) {
            assert_eq!(owner.get(path).status, 200);
        }
    });
}

fn file_waits(cluster: &mut Cluster, size: usize, measure: Measure) {
    let path = cluster.path("in").display().to_string();
    let run = cluster.submit(&numbered(size, &format!("{{wait_for_file: {path}/$N.csv}}")));
    let has_looked = |task: &Value| task["code"] == "waiting_for_file";
    until("all have looked", || {
        cluster.status(&run)["tasks"].as_array().unwrap().iter().filter(|it| has_looked(it)).count()
            > size * 9 / 10
    });
    measure(&|| std::thread::sleep(Duration::from_secs(10)));
}

fn own_variables(cluster: &mut Cluster, size: usize, measure: Measure) {
    let source = numbered(size, "{run: [/bin/true], gpus: 1, env: {FILE: /in/$N.csv}}");
    measure(&|| drop(cluster.submit(&source)));
}
