//! Dispatch and pages among 1,000 projects, against the same among two. It needs root.

use crate::figures::*;
use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

const TASKS: usize = 5000;
const PAGES: [&str; 5] = ["/", "/workflows", "/runs", "/workers", "/metrics"];

/// Each further project has a scheduled workflow, a secret, and a run that waits for a worker.
fn cluster_with(count: usize) -> ([Worker; 2], Cluster) {
    let cluster = Cluster::start();
    std::fs::set_permissions(cluster.root(), std::fs::Permissions::from_mode(0o755)).unwrap();
    cluster.ok(&["project", "set", "default", "--run-as", "nobody"]);
    let owner = cluster.owner();
    let send = |method, path: String, body: Value| {
        let reply = owner.send(method, &path, &body.to_string());
        assert!(reply.status < 300, "{reply:?}");
    };
    for name in (1..count).map(|number| format!("team-{number}")) {
        let source = "name: daily\nschedule: {cron: '@yearly', timezone: UTC}\ntasks: {t: {run: 'true'}}";
        let api = format!("/projects/{name}/api/v1");
        send("POST", "/api/v1/projects".into(), json!({"name": name}));
        send("POST", format!("{api}/workflows"), json!({"workflows": [{"source": source}]}));
        send("PUT", format!("{api}/secrets/KEY"), json!({"value": "a secret"}));
        send("POST", format!("{api}/workflows/daily/start"), json!({}));
    }
    cluster.add_user("member", "operator");
    cluster.write("w.yaml", many(TASKS, "{run: [/bin/true]}"));
    (["a", "b"].map(|name| cluster.worker(name, &["--slots", "2", "--allow-user", "nobody"])), cluster)
}

fn millis(visitor: &Visitor, path: &str) -> f64 {
    const TIMES: u32 = 50;
    let began = Instant::now();
    for _ in 0..TIMES {
        assert_eq!(visitor.get(path).status, 200);
    }
    (began.elapsed() / TIMES).as_secs_f64() * 1e3
}

pub fn thousand() {
    let [(_few_workers, few), (_many_workers, many)] = [2, 1000].map(cluster_with);
    let fan_out = |cluster| time_run(cluster, "w.yaml", TASKS);
    let [among_few, among_many] = interleave(5, [&|| fan_out(&few), &|| fan_out(&many)]);
    among_many.print("5,000 tasks among 1,000 projects", "s");
    among_many.over(&among_few).print("  / among 2", "x");

    let members = [&few, &many].map(|cluster| cluster.stranger().signed_in("member"));
    let owners = [&few, &many].map(Cluster::owner);
    let as_member = PAGES.map(|path| ("a member", &members, path));
    for (who, [few, many], path) in as_member.into_iter().chain([("the owner", &owners, "/")]) {
        let [among_few, among_many] = interleave(5, [&|| millis(few, path), &|| millis(many, path)]);
        among_many.print(&format!("{path} as {who}"), "ms");
        among_many.over(&among_few).print("  / among 2", "x");
    }
}
