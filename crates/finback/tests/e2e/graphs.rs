use crate::harness::*;
use std::collections::BTreeSet;

/// Each task checks that its parents ran, and fails if it has run itself.
#[test]
#[ignore = "needs ../shared"]
fn real_graphs_run_each_task_once_and_in_order() {
    let cluster = Cluster::start();
    let _workers = ["a", "b", "c"].map(|name| cluster.worker(name, &["--slots", "2"]));
    for (name, size) in [
        ("1000genome-52", 52),
        ("rnaseq-197", 197),
        ("soykb-416", 416),
        ("bwa-1004", 1004),
        ("montage-2122", 2122),
    ] {
        let graph: Value =
            serde_json::from_slice(&std::fs::read(shared(&format!("data/graphs/{name}.json"))).unwrap())
                .unwrap();
        let tasks = graph["tasks"].as_array().unwrap().iter().map(|task| {
            let parents: Vec<_> = task["parents"].as_array().unwrap().iter().map(|parent| parent.as_str().unwrap()).collect();
            let body = json!({
                "needs": parents,
                "env": {"PARENTS": parents.join(" ")},
                "run": r#"for p in $PARENTS; do [ -s "$p" ]; done; echo "$FINBACK_TASK" >> ../order; set -C; echo "$FINBACK_WORKER" > "$FINBACK_TASK""#,
            });
            (task["id"].as_str().unwrap().to_owned(), body)
        });
        let dir = format!("{name}/done");
        std::fs::create_dir_all(cluster.path(&dir)).unwrap();
        let run = cluster.submit_with(
            &json!({"tasks": tasks.collect::<serde_json::Map<_, _>>()}).to_string(),
            &["--dir", &dir],
        );
        let status = cluster.wait(&run, "succeeded");

        let order = cluster.lines(&format!("{name}/order"));
        assert_eq!((order.len(), order.iter().collect::<BTreeSet<_>>().len()), (size, size));
        let mut workers = BTreeSet::new();
        for task in status["tasks"].as_array().unwrap() {
            let [attempt] = &task["attempts"].as_array().unwrap()[..] else { panic!("{task}") };
            let worker = cluster.lines(&format!("{dir}/{}", task["name"].as_str().unwrap())).remove(0);
            assert_eq!(attempt["worker"], worker);
            workers.insert(worker);
        }
        assert_eq!(workers.len(), 3);
    }
}
