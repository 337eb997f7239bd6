//! How long the master takes to draw the pages of large runs and logs.

use crate::figures::*;
use crate::harness::*;

pub fn pages() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "4"]);
    let owner = cluster.owner();
    let fetch = |path: &str, expected: &str| {
        let began = Instant::now();
        let reply = owner.get(path);
        let millis = began.elapsed().as_secs_f64() * 1e3;
        assert!(reply.status == 200 && reply.body.contains(expected), "{path}");
        millis
    };
    let finished = |workflow: &str| {
        let run = cluster.submit(workflow);
        time(&mut cluster.command(&["wait", &run]));
        run
    };

    let graph: Value =
        serde_json::from_slice(&std::fs::read(shared("data/graphs/montage-2122.json")).unwrap()).unwrap();
    let tasks = graph["tasks"].as_array().unwrap().iter();
    let tasks = tasks
        .map(|it| (it["id"].as_str().unwrap().into(), json!({"needs": it["parents"], "run": ["/bin/true"]})));
    let montage = finished(&json!({"tasks": tasks.collect::<serde_json::Map<_, _>>()}).to_string());
    let fan_out = finished("tasks: {each: {foreach: range(100000), run: [/bin/true]}}");
    for (name, run, views) in [
        ("2,122 tasks", montage, &["", "all=true", "view=timeline"][..]),
        ("100,000 items", fan_out, &["", "view=tasks", "view=timeline"]),
    ] {
        for view in views {
            let page = || fetch(&format!("/runs/{run}?{view}"), "Succeeded");
            let [page, json] = interleave(7, [&page, &|| fetch(&format!("/api/v1/runs/{run}"), "succeeded")]);
            page.print(&format!("{name}, ?{view}"), "ms");
            page.over(&json).print("  / the run as JSON", "x");
        }
    }

    let run = finished(
        "tasks: {t: {run: 'head -c 1000000000 < <(yes a line of a log with nothing of note in it); echo Needle; seq 20000'}}",
    );
    cluster.owner().get(&format!("/api/v1/runs/{run}/log?task=t&offset=1000000000"));
    let grep = || time(cluster.program("grep").args(["-rci", "needle", &format!("data/logs/{run}")])).0 * 1e3;
    // The master keeps a new log out of the page cache.
    grep();
    let search = || fetch(&format!("/runs/{run}?find=needle"), "1 matching line");
    let [end, search, grep] = interleave(5, [&|| fetch(&format!("/runs/{run}"), "19999"), &search, &grep]);
    end.print("the end of a 1 GB log", "ms");
    search.print("a search through it", "ms");
    search.over(&grep).print("  / grep -i", "x");
}
