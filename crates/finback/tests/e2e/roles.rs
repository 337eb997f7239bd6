//! Every route, as each role and as nobody.

use crate::harness::*;
use std::collections::BTreeSet;

/// The least that each route needs. `any` is anyone who is signed in. `person` is that too, but no token short of a
/// cluster admin's. `fleet` and `cluster` are a cluster admin, and an operator may do the former while `default` is alone.
const ROUTES: [(&str, &str); 9] = [
    (
        "none",
        "POST sessions, POST logins, GET /healthz, GET /readyz, GET /sign-in, GET /sign-on, GET /sign-on/callback,
         GET /assets/{edition}/{name}",
    ),
    ("signature", "POST /hooks/{name}"),
    ("any", "GET me, GET masters, GET openapi.json, GET projects, GET /projects, POST /live"),
    (
        "viewer",
        "GET runs, GET runs/{run}, GET runs/{run}/progress, GET runs/{run}/log, GET runs/{run}/log/frames,
         GET runs/{run}/log/times, GET runs/{run}/usage,
         GET workflows, GET workflows/{name}, GET workflows/{name}/dependants, GET dependencies,
         GET workflows/{name}/calendar, GET events, GET events/{event}, GET maintenance,
         POST workflows/{name}/backfill/plan,
         GET workflows/{name}/versions, GET workflows/{name}/versions/{number},
         GET workflows/{name}/versions/{number}/source, GET workers, GET project, GET pools, GET secrets,
         GET alerts, GET blobs/{hash}, GET blobs/{hash}/files, GET /project, GET /metrics, GET /,
         GET /workflows, GET /workflows/{name}, GET /runs, GET /runs/{run}, GET /workers, GET /pools, GET /secrets,
         GET /alerts",
    ),
    ("person", "POST me/password, POST me/links, GET tokens, POST tokens, DELETE tokens/{id}, GET /tokens"),
    (
        "operator",
        "POST runs, POST runs/{run}/cancel, POST runs/{run}/retry, POST runs/{run}/release, POST runs/{run}/tasks,
         POST runs/{run}/dismiss, POST workflows/{name}/merge, POST workflows/{name}/versions/{number}/restore,
         POST workflows, DELETE workflows/{name}, POST workflows/{name}/pause, POST workflows/{name}/resume,
         POST workflows/{name}/start, POST workflows/{name}/backfill,
         PUT pools/{name}, DELETE pools/{name}, POST alerts/test, PUT blobs/{hash},
         POST events/{event}/replay, POST blobs/{hash}/refresh, GET /new-workflow, GET /workflows/{name}/edit",
    ),
    (
        "admin",
        "PUT project/triggers, PUT variables/{name}, DELETE variables/{name}, PUT groups/{name}, DELETE groups/{name},
         PUT shares/{workflow}/{project}, DELETE shares/{workflow}/{project},
         PUT secrets/{name}, DELETE secrets/{name}, PUT alerts, GET users, POST users, PATCH users/{name},
         DELETE members/{name}, GET alerts/settings, POST alerts/routes, PUT alerts/routes/{id}, DELETE alerts/routes/{id},
         PUT alerts/smtp, DELETE alerts/smtp, GET audit, GET /users, GET /audit",
    ),
    ("fleet", "POST workers/{worker}/drain, POST workers/{worker}/undrain, PUT maintenance"),
    (
        "cluster",
        "POST workers/{worker}/forget, POST workers/{worker}/revoke, POST join-token/reveal, POST join-token/rotate,
         DELETE users/{name}, POST projects, PATCH projects/{project}, DELETE projects/{project}, GET sign-on,
         PUT sign-on, DELETE sign-on",
    ),
];
/// It ends the credential, so it comes last.
const SIGN_OUT: (&str, &str, &str) = ("any", "POST", "me/sign-out");

/// What each route needs, its method and its path.
pub fn routes() -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let listed = ROUTES.into_iter().flat_map(|(need, routes)| {
        routes
            .split(',')
            .map(|route| route.trim().split_once(' ').unwrap())
            .map(move |(method, path)| (need, method, path))
    });
    listed.chain([SIGN_OUT]).map(|(need, method, path)| {
        (need, method, if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") })
    })
}

#[test]
fn the_tests_know_every_route_and_page() {
    let served = finback_web::all_routes().into_iter().map(|(method, path)| format!("{method} {path}"));
    let known = routes().map(|(_, method, path)| format!("{method} {path}"));
    let [served, known]: [BTreeSet<_>; 2] = [served.collect(), known.collect()];
    assert_eq!(Vec::from_iter(served.symmetric_difference(&known)), [""; 0]);
}

#[test]
fn every_route_lets_in_those_that_it_should_and_no_others() {
    let cluster = Cluster::start();
    let document = cluster.get("openapi.json");
    let operations = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().iter().map(move |(method, it)| {
            format!("{} {} {path}", it["x-role"].as_str().unwrap(), method.to_uppercase())
        })
    });
    let tried = routes()
        .filter(|(.., path)| path.starts_with("/api/"))
        .map(|(need, method, path)| format!("{need} {method} {path}"));
    assert_eq!(operations.collect::<BTreeSet<_>>(), tried.collect());

    let mut visitors = vec![("nobody".to_owned(), cluster.stranger(), vec!["none"])];
    for (role, allowed) in [
        ("viewer", "none any viewer"),
        ("operator", "none any viewer operator fleet"),
        ("admin", "none any viewer operator fleet admin cluster person"),
    ] {
        cluster.add_user(role, role);
        let token = cluster.ok(&["token", "create", "t", "--role", role]).stdout;
        visitors.push((
            format!("a token of {role}"),
            cluster.stranger().with_token(&token),
            allowed.split(' ').collect(),
        ));
        visitors.push((
            format!("a session of {role}"),
            cluster.stranger().signed_in(role),
            allowed.split(' ').chain(["person"]).collect(),
        ));
    }
    for (who, visitor, allowed) in &visitors {
        let missing_page = ("any", "GET", "/no-such-page".into());
        for (need, method, pattern) in
            [missing_page].into_iter().chain(routes()).filter(|it| it.0 != "signature")
        {
            let part = |part| match part {
                "{hash}" => "0".repeat(64),
                _ if str::starts_with(part, '{') => "0".repeat(12),
                _ => part.into(),
            };
            let reply = visitor.send(method, &pattern.split('/').map(part).collect::<Vec<_>>().join("/"), "");
            let is_page = !pattern.starts_with("/api/") && pattern != "/metrics";
            let as_expected = match (allowed.contains(&need), who == "nobody") {
                // No sign-on has begun.
                (true, _) if pattern == "/sign-on/callback" => reply.status == 401,
                (false, true) if pattern == "/live" => [303, 401].contains(&reply.status),
                (true, _) => {
                    [200, 201, 400, 404, 409].contains(&reply.status) && !reply.body.contains("no such route")
                }
                (false, true) if is_page => {
                    reply.status == 303 && reply.header("location").starts_with("/sign-in")
                }
                (false, true) => reply.status == 401,
                (false, false) => reply.status == 403,
            };
            assert!(as_expected, "{method} {pattern} as {who}: {} {:.200}", reply.status, reply.body);
            assert!(
                reply.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';")
            );
        }
        assert_eq!(visitor.get("/api/v1/me").status, 401, "{who} has signed out");
    }
}

#[test]
fn pages_offer_a_viewer_no_change() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "schedule: '@yearly'\ntasks: {t: {run: 'false'}}");
    cluster.ok(&["pool", "set", "p", "1"]);
    cluster.set_secret("KEY", "hunter22").exits(0);
    let run = cluster.start_run("job", &[]);
    cluster.wait(&run, "failed");
    cluster.add_user("vic", "viewer");
    let viewer = cluster.stranger().signed_in("vic");
    for page in
        ["/workflows/job", &format!("/runs/{run}"), "/", "/runs", "/alerts", "/workers", "/pools", "/secrets"]
    {
        let calls = |visitor: &Visitor| visitor.get(page).body.matches("data-path=").count();
        assert!(calls(&viewer) == 1 && calls(&cluster.owner()) > 1, "{page} may only sign out");
    }
}
