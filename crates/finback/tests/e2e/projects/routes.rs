//! Every route, page and stream, tried by those who are not in the project.

use super::*;
use crate::roles::routes;
use std::collections::BTreeMap;

/// It is in each name and each text of the project that is tried for.
const MARK: &str = "zebra";
const WORKFLOW: &str = "description: zebra
files: [zebra.txt]
defaults: {secrets: [zebra_key]}
params: {p: zebra}
triggers: {webhook: {secret: zebra_key}}
tasks:
  made: {run: 'echo zebra | tee out; echo o=zebra > $FINBACK_OUTPUT', artifacts: [out], pool: zebra-pool}
  fails: {needs: made, run: 'echo zebra; false'}";

/// What to put in place of each part of a route's path.
type Names = BTreeMap<&'static str, String>;

fn fill(cluster: &mut Cluster, project: &str) -> (Worker, Names) {
    cluster.enter(project);
    let worker = cluster.worker_for(&[project], "zebra-worker", NOBODY, &[]);
    cluster.set_secret("zebra_key", "a secret of the zebra").exits(0);
    cluster.ok(&["pool", "set", "zebra-pool", "1"]);
    cluster.ok(&["variable", "set", "zebra_value", MARK]);
    cluster.ok(&["project", "group", "zebra-group", "viewer"]);
    cluster.member("zebra-user", "admin");
    cluster.write("zebra.txt", MARK);
    cluster.apply("zebra-flow", WORKFLOW);
    cluster.apply("deploy", "tasks: {t: {run: 'true'}}");
    let hook = format!("/projects/{project}/hooks/zebra-flow");
    let event = cluster
        .stranger()
        .with_token("a secret of the zebra")
        .send("POST", &hook, r#"{"a": "zebra"}"#)
        .json();
    let run = eventually("it has started a run", || cluster.runs_of("zebra-flow").pop());
    let run = run["id"].as_str().unwrap();
    let status = cluster.wait(run, "failed");
    assert!(event["event"].is_string(), "{event}");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let names = [
        ("{run}", run.into()),
        ("{event}", text(&event["event"])),
        ("{hash}", text(&task(&status, "made")["artifacts"]["id"])),
        ("{id}", text(&cluster.json(&["token", "list"])[0]["id"])),
        ("{worker}", "zebra-worker".into()),
        ("{workflow}", "zebra-flow".into()),
        ("{project}", project.into()),
        ("{number}", "1".into()),
        ("{edition}", "1".into()),
    ];
    (worker, names.into())
}

fn path_of(pattern: &str, names: &Names) -> String {
    let name = match pattern.trim_start_matches("/api/v1").split('/').nth(1).unwrap() {
        "secrets" => "zebra_key",
        "pools" => "zebra-pool",
        "variables" => "zebra_value",
        "groups" => "zebra-group",
        "users" | "members" => "zebra-user",
        _ => "zebra-flow",
    };
    let part = |part| match part {
        "{name}" => name,
        _ if str::starts_with(part, '{') => &names[part],
        _ => part,
    };
    let query = if pattern.contains("{run}/log") || pattern.ends_with("/usage") { "?task=made" } else { "" };
    pattern.split('/').map(part).collect::<Vec<_>>().join("/") + query
}

/// A body that gets as far as a check of rights.
fn body_of(method: &str, pattern: &str) -> &'static str {
    match (method, pattern) {
        ("GET" | "DELETE", _) => "",
        (_, "/api/v1/users/{name}") => r#"{"password": "another long password"}"#,
        (_, "/api/v1/tokens") => r#"{"name": "stolen", "user": "zebra-user"}"#,
        (_, "/api/v1/runs/{run}/tasks") => r#"{"task": "fails", "action": "mark_succeeded"}"#,
        _ => "{}",
    }
}

fn contents(cluster: &Cluster, project: &str) -> [Value; 7] {
    ["runs", "workflows", "secrets", "pools", "project", "users", "events"]
        .map(|list| cluster.owner().get(&format!("/projects/{project}/api/v1/{list}")).json())
}

/// The events of a page's stream, up to its first drawing.
fn stream_of(visitor: &Visitor, address: &str) -> String {
    let wanted = json!([{"address": address, "id": 7, "is_hidden": false}]).to_string();
    block_on(async {
        let mut stream = visitor.open("POST", "/live", &wanted).await;
        let mut events = String::new();
        while !events.contains(r#""title":"#)
            && let Some(chunk) = stream.chunk().await.unwrap()
        {
            events += &String::from_utf8_lossy(&chunk);
        }
        events
    })
}

/// Returns what the route has let through that it should not have.
fn try_route(
    visitor: &Visitor,
    (need, method, pattern): &(&str, &str, String),
    prefix: &str,
    is_in_their_project: bool,
    names: &Names,
) -> Option<String> {
    let path = prefix.to_owned() + &path_of(pattern, names);
    let body = body_of(method, pattern);
    let reply = visitor.send(method, &path, body);
    let is_page = !pattern.starts_with("/api/") && pattern != "/metrics";
    let names_theirs = pattern.contains('{') && *need != "none";
    let must_refuse = names_theirs || (is_in_their_project && !["none", "any", "person"].contains(need));
    // A page may lead on to one of the visitor's own projects, and an archive that is not there is `false`.
    let has_refused =
        (400..500).contains(&reply.status) || (is_page && reply.status == 303) || reply.body == "false";
    if reply.status >= 500 || (must_refuse && !has_refused) {
        return Some(format!("{} {:.200}", reply.status, reply.body));
    }

    // A reply may repeat what it was asked, and the audit log what was refused.
    let mut shown = reply.body;
    if is_page && *method == "GET" && *need != "none" {
        shown += &stream_of(visitor, &path);
    }
    for asked in path.split(['/', '?']).chain(body.split('"')).filter(|part| part.len() > 7) {
        shown = shown.replace(asked, "");
    }
    let leak = shown.find(MARK).or(shown.find(&names["{run}"])).filter(|_| !pattern.ends_with("/audit"))?;
    Some(shown[shown.floor_char_boundary(leak.saturating_sub(100))..].chars().take(200).collect())
}

fn try_all(project: &str) {
    let mut cluster = with_projects(&["theirs", "ours"]);
    let (_worker, names) = fill(&mut cluster, project);
    let limited =
        ["token", "create", "ci", "--role", "operator", "--workflow", "deploy", "--action", "start"];
    let mut visitors = vec![("limited", cluster.stranger().with_token(&cluster.ok(&limited).stdout))];
    cluster.enter("ours");
    let token = cluster.ok(&["token", "create", "ours", "--role", "admin"]).stdout;
    visitors.push(("the owner's token for `ours`", cluster.stranger().with_token(&token)));
    for role in ["viewer", "operator", "admin"] {
        cluster.add_user(role, role);
        visitors.push((role, cluster.stranger().signed_in(role)));
    }
    let before = contents(&cluster, project);
    let their_prefix = format!("/projects/{project}");
    assert_has(stream_of(&cluster.owner(), &format!("{their_prefix}/workflows")), MARK);

    let list = ("viewer", "GET", "/workflows".into());
    assert!(
        try_route(&cluster.owner(), &list, &their_prefix, false, &names).is_some(),
        "a leak would go unnoticed"
    );

    let mut faults = Vec::new();
    for (who, visitor) in &visitors {
        for route in routes().filter(|(.., path)| !path.ends_with("sign-out") && path != "/live") {
            for prefix in [&*their_prefix, "/projects/ours", ""] {
                let is_own_list = *who == "limited" && (route.1, &*route.2) == ("GET", "/api/v1/runs");
                let fault =
                    try_route(visitor, &route, prefix, prefix == their_prefix && !is_own_list, &names);
                faults
                    .extend(fault.map(|fault| format!("{} {prefix}{} as {who}: {fault}", route.1, route.2)));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(contents(&cluster, project), before);
    assert_eq!(cluster.stranger().sign_in("zebra-user", PASSWORD).status, 201);
    let audit = cluster.json(&["audit", "--limit", "1000"]);
    assert!(audit.as_array().unwrap().iter().all(|entry| entry["project"] == "ours"), "{audit:#}");
}

#[test]
#[ignore = "needs root"]
fn no_route_shows_or_changes_another_project() {
    try_all("theirs");
}

#[test]
#[ignore = "needs root"]
fn no_route_shows_or_changes_default_for_those_outside_it() {
    try_all("default");
}
