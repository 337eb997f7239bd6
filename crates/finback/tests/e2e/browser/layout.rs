//! Pages fit their screens, however awkward or large their content is.

use crate::harness::*;

/// Whether the last of these elements is wholly in sight, with nothing in front of it.
fn is_on_screen(browser: &Browser, selector: &str) -> bool {
    let script = format!(
        "const last = [...document.querySelectorAll({})].pop(); const box = last.getBoundingClientRect();
         return [box.top + 2, box.bottom - 2].every(y => last.contains(document.elementFromPoint(box.left + 20, y)))",
        json!(selector)
    );
    browser.run(&script) == true
}

#[test]
#[ignore = "needs Chromium"]
fn the_cause_is_on_screen_when_a_failed_run_opens_or_a_watched_one_fails() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "8"]);
    let bad = "  bad: {run: 'seq 200; gate go; echo the cause; false', retries: 1, retry_delay: 0}\n";
    let tall = many(30, "{run: 'true'}") + bad;
    let browser = Browser::signed_in(&cluster);
    browser.resize(1280, 800);
    let watched = cluster.submit(&tall);
    browser.open(&format!("/runs/{watched}?task=bad"));
    browser.sees(".log", "200");
    cluster.write("go", "");
    browser.sees("#run-state", "Failed");
    browser.sees(".log > div:last-child", "the cause");
    assert!(is_on_screen(&browser, ".log > div"));

    cluster.apply("inner", &tall);
    let params: String = (0..40).map(|number| format!("  p{number}: {}\n", "x".repeat(100))).collect();
    let workflows = [
        (many(6, "{run: 'true'}") + bad, ".log > div"),
        (format!("name: {}\nparams:\n{params}{tall}", "long name ".repeat(25)), ".log > div"),
        (many(30, "{run: 'true'}") + "  call: {workflow: inner}", ".log > div"),
        (many(30, "{run: 'true'}") + "  each: {foreach: range(30), run: 'seq 50; false'}", ".log > div"),
        (many(30, "{run: 'true'}") + "  odd: {if: 1 // 0, run: x}", ".reason"),
    ];
    for (workflow, cause) in workflows {
        let run = cluster.submit(&workflow);
        cluster.wait(&run, "failed");
        for (width, height) in [(1280, 800), (1280, 660), (1920, 950)] {
            browser.resize(width, height);
            browser.open(&format!("/runs/{run}"));
            browser.sees(cause, "");
            assert!(is_on_screen(&browser, cause), "at {width} × {height}:\n{workflow}");
            assert!(is_on_screen(&browser, ".reason"), "at {width} × {height}:\n{workflow}");
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn no_table_is_cut_off_and_a_phone_has_large_targets() {
    let cluster = Cluster::start();
    let user = "a-user-with-a-very-long-name.of-some-department@example.com";
    cluster.add_user(user, "operator");
    cluster.apply("job", "params: {region: eu}\ntasks: {t: {if: 1 // 0, run: x}}");
    let start = json!({"params": {"region": "somewhere far away"}}).to_string();
    assert_eq!(
        cluster.stranger().signed_in(user).send("POST", "/api/v1/workflows/job/start", &start).status,
        201
    );
    let browser = Browser::signed_in(&cluster);
    for page in ["/", "/workflows/job", "/runs", "/audit", "/tokens"] {
        for width in [1280, 375] {
            browser.resize(width, 800);
            browser.open(page);
            let is_cut = "return [...document.querySelectorAll('.scroll')].some(it => it.scrollWidth > it.clientWidth)";
            assert_eq!(browser.run(is_cut), false, "{page} at {width}");
        }
        let small = "return [...document.querySelectorAll('button, .button, nav a, select, a.row, .pick')]
            .filter(it => it.checkVisibility() && it.offsetHeight < 44).map(it => it.outerHTML)";
        assert_eq!(browser.run(small), json!([]), "{page}");
    }
    browser.sees("td", "Expires in");
}

/// Every kind of page, with markup in every text that a user controls.
fn pages_with_awkward_text(cluster: &Cluster, text: &str) -> Vec<String> {
    let tasks = json!({
        text: {"run": r#"printf '%s\0\377\e]8;;javascript:1\a link\n' "$p"; echo "out=$p" >> $FINBACK_OUTPUT; touch "${p//\//}""#, "artifacts": ["*"], "pool": text},
        "each": {"needs": [text], "foreach": [text, "plain"], "run": r#"echo "$FINBACK_ITEM"; exit 1"#, "retries": 1, "retry_delay": 0},
        "ask": {"approval": text},
        "far": {"run": "x", "on": {"zone": text}},
    });
    let alerts = json!([{"webhook": format!("http://127.0.0.1:1/{text}"), "on": ["output"]}]);
    cluster.write("alerts.yaml", json!({"alerts": alerts}).to_string());
    cluster.ok(&["alerts", "set", "alerts.yaml"]);
    let triggers = json!([{"webhook": {"secret": "KEY", "if": "body.go"}}, {"file": format!("/{text}")}]);
    let workflow = json!({"name": text, "alerts": alerts, "description": text, "schedule": "@yearly", "triggers": triggers, "params": {"p": text}, "tasks": tasks});
    cluster.ok(&["pool", "set", text, "2"]);
    cluster.apply("awkward", &workflow.to_string());
    cluster.apply("awkward", &format!("{workflow:#}"));
    cluster.set_secret("KEY", "hunter22").exits(0);
    cluster.add_user("ana", "viewer");
    cluster.ok(&["token", "create", text]);
    cluster.ok(&["variable", "set", "unused", text]);
    cluster.ok(&["project", "group", text, "viewer"]);
    cluster.ok(&["backfill", text, "--from", "2025-01-01", "--to", "2025-01-01", "-p", &format!("p={text}")]);
    let [ended, open] = [(); 2].map(|()| cluster.start_run(text, &[]));
    for run in &[&ended, &open] {
        let _ = cluster.await_task(run, "each", "failed:");
    }
    cluster.run(&["cancel", &ended, "--wait"]);

    let name = percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    cluster
        .apply("follower", &json!({"triggers": {"after": text}, "tasks": {"t": {"run": "x"}}}).to_string());
    let sender = cluster.stranger().with_token("hunter22");
    let receipt =
        sender.send("POST", &format!("/hooks/{name}"), &json!({"go": false, text: text}).to_string()).json();
    cluster.ok(&["maintenance", "on", "-m", &"W".repeat(80)]);
    let mut pages = Vec::from(
        ["/", "/?list=failing", "/workflows", "/runs", "/workers", "/pools", "/tokens", "/audit", "/project"]
            .map(String::from),
    );
    pages.extend(
        ["", "?view=calendar&date=2025-01-01", "?view=graph", "?view=source", "?view=changes", "/edit"]
            .map(|rest| format!("/workflows/{name}{rest}")),
    );
    pages.extend(
        ["", "?view=timeline", "?view=tasks", "?task=ask", "?task=each"]
            .map(|rest| format!("/runs/{open}{rest}")),
    );
    pages.extend([
        format!("/runs/{ended}?task={name}"),
        format!("/runs/{ended}?task={name}&find={name}"),
        format!("/workflows/{name}?view=events&event={}", receipt["event"].as_str().unwrap()),
        "/workflows?view=dependencies".into(),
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
    let plain = ["/secrets", "/alerts", "/users", "/projects", "/new-workflow", "/sign-in"].map(String::from);
    for page in pages.iter().chain(&plain) {
        browser.open(page);
        browser.sees("main", if plain.contains(page) { "" } else { "<img src=x onerror=alert(1)>&amp;" });
        assert_eq!(browser.run("return document.querySelectorAll('img[src=x]').length"), 0, "{page}");
        browser.run(&axe);
        for (theme, width) in [("light", 1400), ("dark", 375)] {
            browser.emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": theme}, {"name": "prefers-reduced-motion", "value": "reduce"}]}));
            browser.resize(width, 900);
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
