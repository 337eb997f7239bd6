//! Roles in projects, and what a project's admin may do to users.

use super::*;

#[test]
fn a_project_s_admin_manages_its_secrets_and_members_and_nothing_else() {
    let mut cluster = with_projects(&["data", "web"]);
    cluster.enter("web");
    let web = cluster.member("web-admin", "admin");
    cluster.set_secret("WEB_TOKEN", "hunter22").exits(0);
    cluster.apply("daily", "tasks: {web: {run: x}}");
    cluster.apply("checkout", "tasks: {t: {run: x}}");
    cluster.enter("data");
    let data = cluster.member("data-admin", "admin");
    let feed = |input, arguments: &[&str]| cluster.feed(input, &mut cluster.with_token(&data, arguments));

    feed("hunter23", &["secret", "set", "DATA_TOKEN"]).exits(0);
    cluster.write("daily.yaml", "tasks: {data: {run: x}}");
    assert_has(cluster.run_as(&data, &["apply", "daily.yaml"]).exits(0).stdout, "created");
    assert_has(cluster.run_as(&web, &["show", "daily", "--source"]).exits(0).stdout, "web");
    cluster.write("thief.yaml", "defaults: {secrets: [WEB_TOKEN]}\ntasks: {t: {run: x}}");
    assert_has(
        cluster.run_as(&data, &["submit", "thief.yaml", "--project", "data"]).stderr,
        "`finback --project data secret set WEB_TOKEN`",
    );
    assert!(!cluster.run_as(&data, &["start", "checkot"]).stderr.contains("checkout"));
    assert_eq!(cluster.json(&["runs"]), json!([]));
    let [hidden, missing] =
        ["web", "wob"].map(|name| cluster.run_as(&data, &["runs", "--project", name]).stderr);
    assert_eq!(hidden.replace("web", "wob"), missing);

    let admin = cluster.stranger().signed_in("data-admin");
    let send = |method, route: &str, body: Value| {
        admin.send(method, &format!("/projects/data/api/v1/{route}"), &body.to_string()).status
    };
    assert_eq!(send("POST", "users", json!({"name": "new", "role": "viewer", "password": PASSWORD})), 201);
    assert_eq!(send("PATCH", "users/web-admin", json!({"role": "viewer"})), 200);
    // A member who is in another project too is not this admin's to take over.
    assert_eq!(send("PATCH", "users/web-admin", json!({"password": "another long password"})), 403);
    assert_eq!(send("POST", "tokens", json!({"name": "t", "user": "web-admin", "all_projects": true})), 403);
    assert_ne!(feed(PASSWORD, &["user", "add", "lasting", "--role", "admin"]).code, 0);
    assert_eq!(send("POST", "projects", json!({"name": "mine"})), 403);
    assert_eq!(send("PATCH", "projects/data", json!({"max_tasks": 0})), 403);
    assert!(!admin.get("/projects/data/api/v1/users").body.contains(r#""web""#));

    let other = cluster.stranger().signed_in("web-admin");
    assert_eq!(other.get("/projects/data/api/v1/workflows").status, 200);
    cluster.ok(&["user", "remove", "web-admin"]);
    assert_eq!(other.get("/projects/data/api/v1/workflows").status, 404);
    assert_eq!(other.get("/projects/web/api/v1/workflows").status, 200);

    let audit = cluster.run_as(&data, &["audit"]).exits(0).stdout;
    assert!(audit.contains("DATA_TOKEN") && !audit.contains("checkout"), "{audit}");
}

#[test]
fn an_admin_of_default_reaches_no_further() {
    let mut cluster = with_projects(&["data"]);
    cluster.ok(&["user", "add", "robot", "--role", "admin", "--no-password"]);
    cluster.enter("data");
    cluster.apply("load", "tasks: {t: {run: x}}");
    let run = cluster.start_run("load", &["--key", "monday"]);
    cluster.enter("default");
    cluster.add_user("lead", "admin");
    let admin = cluster.stranger().signed_in("lead");

    assert_eq!(admin.send("PATCH", "/api/v1/users/robot", r#"{"role": "viewer"}"#).status, 200);
    assert_eq!(admin.send("POST", "/api/v1/tokens", r#"{"name": "t", "user": "robot"}"#).status, 403);
    // This is how the store spells the name.
    let name = "%1Fdata%1Fload";
    assert_eq!(admin.get(&format!("/api/v1/runs?workflow={name}")).json(), json!([]));
    let reply = admin.send("POST", &format!("/api/v1/workflows/{name}/start"), r#"{"key": "monday"}"#);
    assert!(reply.status == 404 && !reply.body.contains(&run), "{reply:?}");
}

#[test]
fn a_file_that_looks_like_a_backfill_takes_over_no_run() {
    let mut cluster = with_projects(&["data"]);
    cluster.apply("own", "tasks: {t: {run: x, if: 'false'}}");
    cluster.enter("data");
    let theirs = cluster.submit("tasks: {t: {run: x, if: 'false'}}");
    cluster.wait(&theirs, "succeeded");
    cluster.enter("default");
    let item = json!({"at": "2026-01-01T00:00:00+00:00", "run": theirs});
    let run =
        cluster.submit(&format!("name: own (backfill)\ntasks: {{t: {{foreach: [{item}], workflow: own}}}}"));
    assert!(!cluster.wait(&run, "succeeded")["tasks"][1]["run"].as_str().unwrap().contains(&theirs));
    assert_eq!(cluster.status(&theirs)["parent"], Value::Null);
}

#[test]
#[ignore = "needs Chromium"]
fn the_console_switches_projects_and_acts_in_the_one_that_it_shows() {
    let mut cluster = with_projects(&["data"]);
    cluster.apply("daily", "tasks: {t: {run: x}}");
    let browser = Browser::signed_in(&cluster);
    cluster.enter("data");
    cluster.apply("daily", "description: of the data team\nschedule: '@yearly'\ntasks: {t: {run: x}}");
    browser.open("/workflows");
    browser.click(".switch summary", "default");
    browser.click(".switch a", "data");
    browser.sees(".switch summary", "data");
    browser.click("nav a", "Workflows");
    browser.sees("main", "of the data team");
    browser.click("main a", "daily");
    browser.click("button", "Pause");
    browser.sees("button", "Resume");
    assert_eq!(cluster.json(&["show", "daily"])["paused"], true);
    assert_eq!(cluster.get("workflows/daily")["paused"], false);

    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_project_is_set_up_in_the_console() {
    let mut cluster = Cluster::start();
    let browser = Browser::signed_in(&cluster);
    let submit = |button, fields: &[(&str, &str)], result| {
        browser.click("button", button);
        for (name, value) in fields {
            browser.fill(&format!("dialog[open] [name$={name}]"), value);
        }
        browser.click("dialog[open] :is(.primary, .danger)", "");
        browser.sees("main", result);
    };
    browser.open("/projects");
    submit("Add a project", &[("name", "data")], "Project data");
    cluster.enter("data");
    cluster.apply("load", "tasks: {t: {run: x}}");
    submit("Set a variable", &[("name", "bucket"), ("value", "<b>scratch</b>")], "<b>scratch</b>");
    submit("Share a workflow", &[("workflow", "load"), ("project", "web")], "With web");
    submit("Give a group a role", &[("name", "/org/data team")], "/org/data team");
    submit("Set a cap", &[("max_tasks", "20")], "0/20");
    submit("Bind to users", &[("users", "etl")], "As etl");
    submit("Switch triggers off", &[], "Switch triggers on");
    let project = cluster.json(&["project", "show"]);
    assert_eq!(
        (&project["triggers"], &project["groups"]),
        (&json!(false), &json!({"/org/data team": "viewer"}))
    );

    browser.click("nav a", "Tokens");
    submit(
        "New token",
        &[("name", "deploys"), ("workflow", "load")],
        "in the project data, for the workflow load",
    );
    browser.open("/projects/data/users");
    submit("Add a", &[("name", "analyst"), ("password", PASSWORD)], "analyst");
    assert_eq!(cluster.stranger().signed_in("analyst").get("/api/v1/projects").json()[0]["name"], "data");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_serves_a_project_and_takes_it_over() {
    let mut masters = Masters::start(&[]);
    masters.ok(&["project", "add", "data", "--max-tasks", "3"]);
    masters.cluster.enter("data");
    let token = masters.member("lead", "admin");
    masters.set_secret("KEY", "hunter22").exits(0);
    masters.apply("load", "tasks: {t: {run: x, secrets: KEY}}");
    masters.ok(&["variable", "set", "bucket", "scratch"]);
    let leader = masters.leader();
    let member = Visitor::at(masters.web(1 - leader)).with_token(&token);
    let view = || {
        ["project", "secrets", "workflows"]
            .map(|list| member.get(&format!("/projects/data/api/v1/{list}")).json())
    };
    let before = view();
    assert_eq!(before[0]["variables"], json!({"bucket": "scratch"}));
    masters.process(leader).signal(Signal::SIGTERM);
    masters.await_leader(1 - leader);
    assert_eq!(view(), before);
    assert_eq!(member.get("/projects/default/api/v1/runs").status, 403);
}
