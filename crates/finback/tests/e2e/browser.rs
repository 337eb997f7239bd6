//! The console, in a real browser.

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
    let _worker = cluster.worker("w", &[]);
    cluster.apply("sales", PIPELINE);
    cluster.add_user("ana", "operator");
    let browser = Browser::start(&cluster);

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
    browser.click(".node", "load");
    browser.sees(".log", "loaded");
    browser.click("a", "Attempt 1");
    browser.sees(".log", "the table is locked");
    browser.back();
    browser.sees(".log", "loaded");

    browser.click("a", "Timeline");
    browser.click(".path a", "fetch");
    browser.sees(".details a", "rows.csv");
    browser.sees(".details dd code", "7");
    let file = browser.run("return document.querySelector('.details a[href*=blobs]').getAttribute('href')");
    assert_eq!(cluster.owner().get(file.as_str().unwrap()).body, "asia\n");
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
    cluster.apply("ship", "tasks: {t: {run: theirs}}");
    browser.click("button", "Save");
    browser.sees("[role=alert]", "Version 2 was saved meanwhile");
    browser.click("button", "Replace it with my text");
    browser.sees(".lead", "Version 3");
    browser.click("a", "Graph");
    browser.sees(".node", "mine");
    browser.click("button", "Backfill");
    browser.run("document.querySelector('[name=from]').value = '2025-01-01'; document.querySelector('[name=to]').value = '2025-01-03'");
    browser.click("button", "Start the backfill");
    browser.sees(".node", "3 failed");
    browser.sees(".summary", "2025-01-01 to 2025-01-03");
    browser.open("/runs");
    browser.sees("td .tag", "2025-01-02");
}

#[test]
#[ignore = "needs Chromium"]
fn going_back_to_the_editor_cannot_undo_a_later_version() {
    let cluster = Cluster::start();
    cluster.apply("ship", "tasks: {t: {run: first}}");
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/ship/edit");
    browser.fill("#source", "tasks: {t: {run: mine}}");
    browser.open("/runs");
    cluster.apply("ship", "tasks: {t: {run: theirs}}");
    browser.back();
    browser.click("button", "Save");
    until("it is saved or refused", || {
        browser.shows("[role=alert]", "meanwhile") || browser.shows("h2", "Schedule")
    });
    assert!(cluster.ok(&["show", "ship", "--source"]).stdout.contains("theirs"));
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

/// Every kind of page, with markup in every text that a user controls.
fn pages_with_awkward_text(cluster: &Cluster, text: &str) -> Vec<String> {
    let tasks = json!({
        text: {"run": r#"printf '%s\0\377\e]8;;javascript:1\a link\n' "$p"; echo "out=$p" >> $FINBACK_OUTPUT; touch "${p//\//}""#, "artifacts": ["*"], "pool": text},
        "each": {"needs": [text], "foreach": [text, "plain"], "run": r#"echo "$FINBACK_ITEM"; exit 1"#, "retries": 1, "retry_delay": 0},
        "ask": {"approval": text},
        "far": {"run": "x", "on": {"zone": text}},
    });
    let workflow = json!({"name": text, "description": text, "schedule": "@yearly", "params": {"p": text}, "tasks": tasks});
    cluster.ok(&["pool", "set", text, "2"]);
    cluster.apply("awkward", &workflow.to_string());
    cluster.apply("awkward", &format!("{workflow:#}"));
    cluster.set_secret("KEY", "hunter22").exits(0);
    cluster.add_user("ana", "viewer");
    cluster.ok(&["token", "create", text]);
    let [ended, open] = [(); 2].map(|()| cluster.start_run(text, &[]));
    for run in &[&ended, &open] {
        let _ = cluster.await_task(run, "each", "failed:");
    }
    cluster.run(&["cancel", &ended, "--wait"]);

    let name = percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    let mut pages =
        Vec::from(["/", "/workflows", "/runs", "/workers", "/pools", "/tokens", "/audit"].map(String::from));
    pages.extend(
        ["", "?view=graph", "?view=source", "?view=changes", "/edit"]
            .map(|rest| format!("/workflows/{name}{rest}")),
    );
    pages.extend(
        ["", "?view=timeline", "?view=tasks", "?task=ask", "?task=each"]
            .map(|rest| format!("/runs/{open}{rest}")),
    );
    pages.extend([
        format!("/runs/{ended}?task={name}"),
        format!("/runs/{ended}?task={name}&find={name}"),
        format!("/workflows/no{name}"),
    ]);
    pages
}

#[test]
#[ignore = "needs Chromium, and axe-core from .ci/run"]
fn every_page_shows_text_as_text_fits_a_phone_and_passes_axe_in_both_themes() {
    let text = r#"</textarea></title>"'><img src=x onerror=alert(1)>&amp;?#%2F/汉字WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW"#;
    let cluster = Cluster::start();
    let _worker = cluster.join(
        "w",
        &mut cluster.command(&["worker", "--join-file", "data/join-token", "--data", "w", "--name", text]),
    );
    let pages = pages_with_awkward_text(&cluster, text);
    let axe = std::fs::read_to_string(repository("target/node/node_modules/axe-core/axe.min.js")).unwrap();
    let browser = Browser::signed_in(&cluster);
    let plain = ["/secrets", "/alerts", "/users", "/new-workflow", "/sign-in"].map(String::from);
    for page in pages.iter().chain(&plain) {
        browser.open(page);
        browser.sees("main", if plain.contains(page) { "" } else { "<img src=x onerror=alert(1)>&amp;" });
        assert_eq!(browser.run("return document.querySelectorAll('img[src=x]').length"), 0, "{page}");
        browser.run(&axe);
        for (theme, width) in [("light", 1400), ("dark", 375)] {
            browser.emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": theme}, {"name": "prefers-reduced-motion", "value": "reduce"}]}));
            browser.emulate(
                "setDeviceMetricsOverride",
                json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
            );
            let faults = browser.run("return axe.run({preload: false}).then(found => found.violations.map(it => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`))");
            assert_eq!(faults, json!([]), "{page} in {theme}");
            assert_eq!(
                browser.run("return document.documentElement.scrollWidth > innerWidth"),
                false,
                "{page} at {width}"
            );
        }
    }
}

#[test]
#[ignore = "needs Chromium and ../shared"]
fn huge_graphs_fan_outs_and_logs_make_small_pages() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let browser = Browser::signed_in(&cluster);
    let elements = || browser.run("return document.querySelectorAll('*').length").as_u64().unwrap();

    let graph: Value =
        serde_json::from_slice(&std::fs::read(shared("data/graphs/montage-2122.json")).unwrap()).unwrap();
    let tasks = graph["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["id"].as_str().unwrap().into(), json!({"needs": it["parents"], "run": "x"})));
    let montage = cluster.submit(
        &json!({"defaults": {"on": {"zone": "moon"}}, "tasks": tasks.collect::<serde_json::Map<_, _>>()})
            .to_string(),
    );
    browser.open(&format!("/runs/{montage}"));
    browser.click(".node", "1,890 waiting");
    browser.fill("[name=name]", "0000100");
    browser.sees("#task .filters", "1 task");
    browser.click("a", "Draw all 2,122 tasks");
    until("all are drawn", || browser.run("return document.querySelectorAll('.node').length") == 2122);

    let fan_out = cluster.submit("tasks: {each: {foreach: range(100000), on: {zone: moon}, run: x}}");
    browser.open(&format!("/runs/{fan_out}"));
    browser.click(".node", "100,000 queued");
    browser.click("a", "Next");
    browser.sees("td", "each[199]");
    assert!(elements() < 3000);

    let megabytes = sized(30, 1000);
    let run = cluster.submit(&format!(
        "tasks: {{t: {{run: 'echo first; head -c {megabytes}M < <(yes hay); echo a Needle; seq 3000; gate more; echo later; gate end; echo last'}}}}"
    ));
    browser.open(&format!("/runs/{run}"));
    browser.sees(".log > div:last-child", "3000");
    assert!(elements() < 3000);
    browser.run("document.querySelector('.log').scrollTop = 100; return new Promise(requestAnimationFrame)");
    let shown = browser.run("return document.querySelector('.log').innerText");
    cluster.write("more", "");
    cluster.write("end", "");
    browser.sees("#run-state", "Succeeded");
    assert_eq!(
        browser.run("return document.querySelector('.log').innerText"),
        shown,
        "a log that is being read stands still"
    );
    browser.click("a", "Bottom");
    browser.sees(".log > div:last-child", "last");
    browser.click(".toolbar a", "Top");
    browser.sees(".log > div:first-child", "first");
    browser.fill("[name=find]", &format!("needle{}", Browser::ENTER));
    until("the needle is found", || {
        if browser.shows("main:not([aria-busy]) .more", "Search on") {
            browser.click(".more", "Search on");
        }
        browser.shows(".hit", "a Needle")
    });
    browser.click(".hit", "");
    browser.sees(".log [aria-current] mark", "Needle");
}
