//! The tasks that people write, each against the same work under `xargs -P4`.

use crate::figures::*;
use crate::harness::*;
use crate::throughput::two_by_two;

const ROUNDS: usize = 7;
/// What Finback puts before a script.
const BASH: [&str; 5] = ["bash", "-e", "-o", "pipefail", "-c"];

/// Seconds that `xargs -P4` takes for `count` of this command, in which `{}` stands for a number.
fn time_command(sandbox: &Sandbox, count: usize, command: &[&str]) -> f64 {
    let folder = sandbox.path(&sandbox.unique_name("xargs"));
    std::fs::create_dir(&folder).unwrap();
    sandbox.write("numbers", (0..count).map(|number| format!("{number}\n")).collect::<String>());
    let mut xargs = sandbox.program("xargs");
    xargs.current_dir(folder).arg("-a").arg(sandbox.path("numbers")).args(["-P4", "-I{}"]);
    time(xargs.args(command)).0
}

fn compare(cluster: &Cluster, label: &str, count: usize, task: &str, command: &[&str]) {
    cluster.write("w.yaml", many(count, task));
    let rate = |seconds| count as f64 / seconds;
    let [ours, theirs] = interleave(
        ROUNDS,
        [&|| rate(time_run(cluster, "w.yaml", count)), &|| rate(time_command(cluster, count, command))],
    );
    ours.print(label, "tasks/s");
    ours.over(&theirs).print("  / xargs", "x");
}

pub fn scripts() {
    let (_workers, cluster) = &two_by_two(Cluster::prepare(&[]));
    cluster.set_secret("KEY", "c1f0a9e2d4b86357a0e1").exits(0);
    for (label, task, script) in [
        ("a Bash line that prints", "{run: echo hello}", "echo hello"),
        ("with an output", "{run: 'echo n=1 > $FINBACK_OUTPUT'}", "echo n=1 > {}"),
        ("with a secret", "{run: echo hello, env: {KEY: '{{ secrets.KEY }}'}}", "echo hello"),
        (
            "with a small artifact",
            "{run: 'echo $FINBACK_RUN $FINBACK_TASK > out', artifacts: [out]}",
            "echo {} > {}",
        ),
    ] {
        compare(cluster, label, 2000, task, &[&BASH[..], &[script]].concat());
    }
}

pub fn kinds() {
    let (_workers, cluster) = &two_by_two(Cluster::prepare(&[]));
    let server = Server::accepting();
    let url = server.url("/");
    compare(
        cluster,
        "`http`, against curl",
        1000,
        &json!({"http": url}).to_string(),
        &["curl", "-fsS", &url],
    );

    let file = cluster.path("rows.db").display().to_string();
    time(cluster.program("sqlite3").args([&file, "CREATE TABLE rows (n); INSERT INTO rows VALUES (1)"]));
    let query = "SELECT count(*) FROM rows";
    let task = json!({"sql": {"url": format!("sqlite:{file}"), "query": query}}).to_string();
    compare(cluster, "`sql`, against sqlite3", 1000, &task, &["sqlite3", &file, query]);
}

pub fn single_runs() {
    const RUNS: usize = 4000;
    for (label, store) in [("SQLite", None), ("PostgreSQL", Some(Postgres::with("-c fsync=on")))] {
        let (_workers, cluster) = &two_by_two(Cluster::prepare_on(store, &[]));
        let master_cpu = std::cell::RefCell::new(Series::default());
        let finback = || {
            let before = cpu_seconds(cluster.master().pid());
            let body = json!({"source": "tasks: {t: {run: [/bin/true]}}"}).to_string();
            let seconds = time_single_runs(cluster, RUNS, &cluster.owner(), "/api/v1/runs", &body);
            master_cpu
                .borrow_mut()
                .0
                .push((cpu_seconds(cluster.master().pid()) - before) * 1e3 / RUNS as f64);
            RUNS as f64 / seconds
        };
        let [ours, xargs] = interleave(ROUNDS, [&finback, &|| RUNS as f64 / time_xargs(cluster, RUNS, 4)]);
        ours.print(&format!("one-task runs on {label}"), "runs/s");
        ours.over(&xargs).print("  / xargs", "x");
        master_cpu.borrow().print("  the master's CPU for each", "ms");
    }
}

/// Seconds until 8 clients have started this many runs, and all have succeeded. Each request has a delivery's id,
/// which also stands for `ID` in its body.
pub fn time_single_runs(cluster: &Cluster, runs: usize, sender: &Visitor, path: &str, body: &str) -> f64 {
    const CLIENTS: usize = 8;
    let succeeded = || metric(cluster, r#"finback_runs_finished_total{state="succeeded"}"#);
    let wanted = succeeded() + runs as f64;
    let began = Instant::now();
    let client = || async {
        let visitor = sender.clone().keeping_connections();
        for _ in 0..runs / CLIENTS {
            let id = fastrand::u128(..).to_string();
            let response =
                visitor.with("x-github-delivery", &id).open("POST", path, &body.replace("ID", &id)).await;
            assert!(matches!(response.status().as_u16(), 201 | 202));
            response.bytes().await.unwrap();
        }
    };
    block_on(futures_util::future::join_all((0..CLIENTS).map(|_| client())));
    until("all have succeeded", || succeeded() == wanted);
    began.elapsed().as_secs_f64()
}
