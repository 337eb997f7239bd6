//! From an event to its run's first process, and what triggers cost while nothing happens.

use crate::costs::time_single_runs;
use crate::figures::*;
use crate::harness::*;
use crate::throughput::two_by_two;
use jiff::Timestamp;

const SECRET: &str = "a secret of some length";
const STAMP: &str = "tasks: {t: {run: [/bin/date, +%s%N]}}";
const SAMPLES: usize = 100;

/// When the run's process read the clock, in nanoseconds.
fn stamp_of(cluster: &Cluster, run: &Value) -> i128 {
    cluster.log(run.as_str().unwrap(), "t").trim().parse().unwrap()
}

/// The median milliseconds from sending a delivery to its process, and from that to the next workflow's.
fn time_starts(cluster: &Cluster, sender: &Visitor) -> [f64; 2] {
    let sent = block_on(async {
        let sender = sender.clone().keeping_connections();
        let mut sent = Vec::new();
        for _ in 0..SAMPLES {
            tokio::time::sleep(Duration::from_millis(30)).await;
            let sender = sender.with("x-github-delivery", &fastrand::u128(..).to_string());
            sent.push(Timestamp::now().as_nanosecond());
            sender.open("POST", "/hooks/first", "{}").await.bytes().await.unwrap();
        }
        sent
    });
    until("all have ended", || cluster.get("runs?state=running") == json!([]));
    let [first, second] = ["first", "second"].map(|name| {
        let runs = cluster.get(&format!("runs?workflow={name}&limit={SAMPLES}"));
        Vec::from_iter(runs.as_array().unwrap().iter().rev().map(|run| stamp_of(cluster, &run["id"])))
    });
    [(&sent, &first), (&first, &second)].map(|(from, to)| {
        let mut gaps = Vec::from_iter(from.iter().zip(to).map(|(from, to)| to - from));
        gaps.sort_unstable();
        gaps[SAMPLES / 2] as f64 / 1e6
    })
}

pub fn starts() {
    const RUNS: usize = 4000;
    let (_workers, cluster) = &two_by_two(Cluster::prepare(&[]));
    cluster.set_secret("HOOK", SECRET).exits(0);
    cluster.apply("first", &format!("triggers: {{webhook: HOOK}}\n{STAMP}"));
    cluster.apply("second", &format!("triggers: {{after: first}}\n{STAMP}"));
    cluster.apply("plain", "triggers: {webhook: HOOK}\ntasks: {t: {run: [/bin/true]}}");
    let sender = cluster.stranger().with_token(SECRET);

    let after = std::cell::RefCell::new(Series::default());
    let webhook = || {
        let [webhook, next] = time_starts(cluster, &sender);
        after.borrow_mut().0.push(next);
        webhook
    };
    let [webhook, xargs] = interleave(5, [&webhook, &|| time_xargs(cluster, 1000, 1)]);
    for (label, series) in
        [("from a webhook to its process", &webhook), ("from a source to its follower", &after.borrow())]
    {
        series.print(label, "ms");
        series.over(&xargs).print("  / a step of xargs -P1", "x");
    }

    let rate = |sender, path, body| RUNS as f64 / time_single_runs(cluster, RUNS, sender, path, body);
    let owner = cluster.owner();
    let start = |body| rate(&owner, "/api/v1/workflows/plain/start", body);
    let [hooks, keyed, api] = interleave(
        5,
        [&|| rate(&sender, "/hooks/plain", "{}"), &|| start(r#"{"key": "ID"}"#), &|| start("{}")],
    );
    hooks.print("runs by webhook", "runs/s");
    hooks.over(&keyed).print("  / runs by the API's `start`, with a key", "x");
    hooks.over(&api).print("  / the same without", "x");
}

pub fn idle() {
    const TRIGGERS: usize = 10_000;
    const WATCHED_FOR: Duration = Duration::from_secs(60);
    let [none, many] = [0, TRIGGERS].map(|count| {
        let cluster = Cluster::start();
        cluster.set_secret("HOOK", SECRET).exits(0);
        cluster.write("all/w0.yaml", STAMP);
        for number in 1..=count {
            let trigger = match number % 3 {
                0 => "webhook: HOOK".to_owned(),
                1 => format!("after: w{}", number - 1),
                _ => format!("file: {}/*.csv", cluster.path(&format!("in/{number}")).display()),
            };
            cluster.write(&format!("in/{number}/readme"), "");
            cluster.write(&format!("all/w{number}.yaml"), format!("triggers: {{{trigger}}}\n{STAMP}"));
        }
        cluster.ok(&["apply", "all"]);
        (cluster.worker("w", &[]), cluster)
    });
    std::thread::sleep(Duration::from_secs(5));
    let processes = [
        ("master without triggers", none.1.master().pid()),
        ("master with 10,000", many.1.master().pid()),
        ("agent without triggers", none.0.pid()),
        ("agent with 3,333 folders", many.0.pid()),
    ];
    let before = processes.map(|(_, pid)| cpu_seconds(pid));
    std::thread::sleep(WATCHED_FOR);
    for ((label, pid), before) in processes.into_iter().zip(before) {
        print(label, 100.0 * (cpu_seconds(pid) - before) / WATCHED_FOR.as_secs_f64(), "% of a core");
    }
}
