//! What users do every day, from start to end.

use crate::harness::*;

const PIPELINE: &str = r#"params: {region: eu}
tasks:
  fetch: {run: 'echo $region > rows.csv; echo rows=7 >> $FINBACK_OUTPUT', artifacts: [rows.csv]}
  load:
    needs: fetch
    run: |
      printf 'loading \e[32m%s\e[0m\n' "$region"
      gate go
      [ -e $T/mended ] || { echo 'the table is locked'; exit 3; }
      echo loaded
  report: {needs: load, run: 'true'}
"#;

#[test]
#[ignore = "needs Chromium"]
fn a_user_signs_in_starts_a_run_sees_why_it_fails_and_retries_it() {
    let mut cluster = Cluster::start();
    let browser = Browser::start(&cluster);
    main_journey(&mut cluster, &browser);
}

#[test]
#[ignore = "needs Firefox, and geckodriver from .ci/run"]
fn the_same_in_firefox() {
    let mut cluster = Cluster::start();
    let browser = Browser::firefox(&cluster);
    main_journey(&mut cluster, &browser);
    browser.open(cluster.ok(&["console"]).stdout.trim());
    browser.sees("h1", "Overview");
    browser.open("/workflows/sales/edit");
    browser.fill("#source", "tasks: {t: {rum: x}}");
    browser.sees("#verdict", "did you mean run?");
    browser.fill("#source", "tasks: {t: {run: x}}");
    browser.click("button", "Save");
    browser.sees(".lead", "Version 2");
}

#[test]
#[ignore = "needs Chromium and nginx"]
fn the_same_under_a_path_behind_nginx_whether_that_passes_the_path_on_or_not() {
    for upstream_path in ["", "/"] {
        let mut cluster = Cluster::prepare(&[]);
        let url = format!("https://{}:8443/tools/finback", cluster.host);
        cluster.options = ["--behind-proxy", "--url", &url].map(String::from).into();
        cluster.start_master();
        crate::login::certify(&cluster);
        let server = format!(
            "listen {}:8443 ssl; ssl_certificate ../cert.pem; ssl_certificate_key ../key.pem;
             location /tools/finback/ {{ proxy_pass http://{}{upstream_path}; }}",
            cluster.host,
            cluster.http_address()
        );
        let _nginx = cluster.nginx(&server, 8443);
        let mut browser = Browser::start(&cluster);
        browser.base.clone_from(&url);
        main_journey(&mut cluster, &browser);

        browser.open(cluster.ok(&["console"]).stdout.trim());
        browser.click("nav a", "Workflows");
        browser.click("a", "New workflow");
        browser.click("button", "Save");
        browser.sees("h1", "hello");
        assert_eq!(browser.run("return location.href"), format!("{url}/workflows/hello"));
        browser.click("[aria-label='Sign out']", "");
        browser.sees("button", "Sign in");

        let laptop = Sandbox::new();
        let from_laptop = |words: &[&str]| {
            laptop
                .feed(PASSWORD, laptop.command(words).env("SSL_CERT_FILE", cluster.path("cert.pem")))
                .exits(0)
        };
        cluster.add_user("bob", "viewer");
        from_laptop(&["login", &url, "--user", "bob"]);
        assert_has(from_laptop(&["workflows"]).stdout, "hello");
    }
}

fn main_journey(cluster: &mut Cluster, browser: &Browser) {
    let _worker = cluster.worker("w", &[]);
    cluster.apply("sales", PIPELINE);
    cluster.add_user("ana", "operator");

    browser.open("/workflows/sales");
    browser.fill("[name=user]", "Ana");
    browser.fill("[name=password]", &format!("a wrong password{}", Browser::ENTER));
    browser.sees("[role=alert]", "The name or the password is wrong");
    browser.fill("[name=password]", &format!("{PASSWORD}{}", Browser::ENTER));
    browser.click("button", "Start");
    browser.fill("dialog[open] [name='params.region']", "asia");
    browser.click("button", "Start the run");

    browser.sees(".log .f2", "asia");
    browser.sees("#run-state", "Running");
    cluster.kill_master();
    browser.sees("#offline", "not answering");
    cluster.start_master();
    cluster.write("go", "");
    browser.sees("#run-state", "Failed");
    assert!(!browser.shows("#offline", ""));

    browser.click("nav a", "Overview");
    browser.click("#failing a", "load: exit code 3");
    browser.sees(".log", "the table is locked");
    cluster.write("mended", "");
    browser.click("button", "Retry");
    browser.sees("#run-state", "Succeeded");
    browser.sees(".summary", "Started by ana");
    browser.click(".node text", "load");
    browser.sees(".log", "loaded");
    browser.click("a", "Attempt 1");
    browser.sees(".log", "the table is locked");
    browser.back();
    browser.sees(".log", "loaded");

    browser.click("a", "Timeline");
    browser.click(".path a", "fetch");
    browser.sees(".details a", "rows.csv");
    browser.sees(".details dd code", "7");
    let download =
        "return fetch(document.querySelector('.details a[href*=blobs]').href).then(it => it.text())";
    assert_eq!(browser.run(download), "asia\n");
    let actions: Vec<_> = cluster
        .get("audit?find=ana")
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["action"], it["outcome"]))
        .collect();
    assert_eq!(
        actions[..4].join(", ").replace('"', ""),
        "retry done, start done, sign in done, sign in refused"
    );

    cluster.ok(&["user", "delete", "ana"]);
    browser.sees("button", "Sign in");
}

#[test]
#[ignore = "needs Chromium"]
fn a_workflow_is_written_approved_rerun_and_cancelled_and_the_keyboard_suffices() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let browser = Browser::signed_in(&cluster);
    browser.emulate("setTimezoneOverride", json!({"timezoneId": "Asia/Tokyo"}));
    let source =
        "{name: ship, schedule: '0 9 1 1 *', tasks: {ask: {approval: Go?}, go: {neds: ask, run: begin}}}";
    browser.click("a", "Write a workflow");
    browser.fill("#source", source);
    browser.sees(".backdrop .wrong u", "neds");
    browser.sees("#verdict", "did you mean needs?");
    browser.fill("#source", &source.replace("neds", "needs"));
    browser.click("button", "Save");
    browser.sees(".facts", "Asia/Tokyo");
    browser.sees("time", "09:00:00");
    browser.emulate("setTimezoneOverride", json!({"timezoneId": "Asia/Kolkata"}));
    browser.open("/workflows/ship");
    browser.sees("time", "05:30:00");

    let tab_to = |label: &str| {
        until(&format!("the focus is on {label}"), || {
            browser.shows(":focus:is(a, button)", label) || (browser.press(Browser::TAB), false).1
        });
        browser.press(Browser::ENTER);
    };
    tab_to("Pause");
    browser.sees(".heading .badge", "Paused");
    tab_to("Start");
    tab_to("Start the run");
    browser.sees(".reason", "Waiting for approval: Go?");
    tab_to("Approve");
    browser.press(&format!("fine{}", Browser::ENTER));
    browser.sees("#run-state", "Succeeded");
    tab_to("ask");
    browser.sees(".reason", "Approved: fine");
    tab_to("Rerun from here");
    browser.click("dialog[open] button", "Rerun");
    browser.sees("#run-state", "Running");
    browser.click("button", "Cancel");
    browser.click("button", "Cancel the run");
    browser.sees("#run-state", "Cancelled");
    assert_eq!(cluster.lines("go.starts").len(), 1);

    browser.open("/workflows/ship/edit");
    browser.fill("#source", "tasks: {t: {run: mine}}");
    browser.sees("#verdict", "No errors");
    browser.click("button", "Save");
    browser.sees(".lead", "Version 2");
    browser.click("a", "Graph");
    browser.sees(".node", "mine");
    browser.click("button", "Backfill");
    browser.set("dialog[open] [name=from]", "2025-01-01");
    browser.set("dialog[open] [name=to]", "2025-01-03");
    browser.click("button", "Start the backfill");
    browser.sees(".node", "3 failed");
    browser.sees(".summary", "2025-01-01 to 2025-01-03");
    browser.open("/runs");
    browser.sees("td .tag", "2025-01-02");
}

#[test]
#[ignore = "needs Chromium"]
fn the_task_that_the_viewer_turns_to_stays_and_trouble_in_open_and_called_runs_shows() {
    let cluster = Cluster::start();
    let mut worker = cluster.worker("w", &[]);
    cluster.apply("inner", "tasks: {ask: {approval: Go?}, bad: {run: 'gate go; [ -e $T/mended ]'}}");
    let outer = cluster.submit("tasks: {call: {workflow: inner}}");
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{outer}"));
    browser.click(".reason a", "ask");
    browser.sees("h1", "inner");
    let inner = browser.run("return location.pathname");
    let inner = inner.as_str().unwrap();
    browser.open(inner);
    browser.click("button", "Approve");
    browser.fill("dialog[open] [name=note]", "half a no");
    cluster.write("go", "");
    browser.sees(".node.failed", "bad");
    assert!(cluster.owner().get("/").body.contains("Still running"), "it counts as failing already");
    browser.press(&format!("te{}", Browser::ENTER));
    browser.sees(".reason", "Approved: half a note");
    assert_eq!(browser.run("return document.activeElement.closest('#task') !== null"), true);

    cluster.wait(&outer, "failed");
    cluster.write("mended", "");
    browser.click("button", "Retry");
    browser.sees("#run-state", "Succeeded");
    browser.click("button", "Run again");
    browser.click("button", "Start the run");
    browser.sees("#run-state", "Running");
    browser.open(&format!("/runs/{outer}"));
    browser.sees("#run-state", "Succeeded");

    let run = cluster.submit("tasks: {t: {run: echo hello; gate never}}");
    browser.open(&format!("/runs/{run}"));
    browser.sees(".toolbar", "Live");
    worker.kill();
    browser.sees(".reason", "was last heard at");
    assert!(!browser.shows(".toolbar", "Live"));
    browser.open("/");
    browser.sees("#waiting", "was last heard at");
}

#[test]
#[ignore = "needs Chromium"]
fn an_admin_manages_users_tokens_pools_secrets_and_workers_and_https_works_too() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let browser = Browser::signed_in(&cluster);
    let add = |page: &str, opener: &str, fields: &[(&str, &str)]| {
        browser.open(page);
        browser.click("button", opener);
        for (name, value) in fields {
            browser.fill(&format!("dialog[open] [name={name}]"), value);
        }
        browser.click("dialog[open] .primary", "");
    };
    add("/users", "Add a user", &[("name", "vic"), ("password", PASSWORD)]);
    browser.sees("td", "Viewer");
    cluster.stranger().signed_in("vic");
    add("/pools", "New pool", &[("name", "a/b c"), ("size", "3")]);
    browser.sees("td", "0/3");
    add("/secrets", "New secret", &[("name", "KEY"), ("value", "hunter22")]);
    browser.sees("td", "KEY");
    let run = cluster.submit("tasks: {t: {secrets: KEY, pool: a/b c, run: '[ $KEY = hunter22 ]'}}");
    cluster.wait(&run, "succeeded");
    add("/tokens", "New token", &[("name", "scraper")]);
    browser.sees(".revealed", "Copy it now");
    let scraper = cluster.stranger().with_token(
        browser.run("return document.querySelector('[data-reveal]').textContent").as_str().unwrap(),
    );
    assert_eq!(scraper.get("/metrics").status, 200);
    browser.click("button", "Close");
    browser.sees("tr:first-child", "scraper");
    browser.click("tr:first-child button", "Revoke");
    browser.click("dialog[open] .danger", "");
    until("the token is refused", || scraper.get("/metrics").status == 401);
    browser.open("/workers");
    browser.click("button", "Drain");
    browser.sees(".badge", "Draining");
    browser.open("/runs");
    browser.run("document.querySelector('select[name=state]').focus()");
    browser.press("F");
    browser.sees(".empty", "No run matches");
    assert_eq!(browser.run("return location.search"), "?state=failed");
    browser.click("[aria-label='Sign out']", "");
    browser.sees("button", "Sign in");

    let secure = crate::login::with_certificate();
    browser.open(secure.ok(&["console"]).stdout.trim());
    browser.click("nav a", "Pools");
    browser.click("button", "New pool");
    browser.fill("[name=name]", &format!("p{}", Browser::ENTER));
    browser.sees("td", "0/1");
    assert_eq!(browser.run("return location.protocol"), "https:");
}
