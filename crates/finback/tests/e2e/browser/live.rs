//! Pages are current, or say that they are not.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn twenty_pages_in_sight_stay_current_and_hidden_ones_keep_their_titles() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: gate go; false}}");
    let browser = Browser::signed_in(&cluster);
    browser.open_in_new("tab", &format!("/runs/{run}"));
    browser.sees("#run-state", "Running");
    browser.open_in_new("tab", "/pools");
    let titles = browser.titles();
    cluster.write("go", "");
    until("the hidden tabs follow", || {
        let now = browser.titles();
        now.contains("(1) Overview") && now.lines().filter(|title| !titles.contains(title)).count() == 2
    });

    let mut windows = Vec::new();
    for _ in 0..20 {
        browser.open_in_new("window", "/pools");
        windows.push(browser.present_window());
    }
    browser.click("button", "New pool");
    browser.fill("dialog[open] [name=name]", &format!("warehouse{}", Browser::ENTER));
    for window in &windows {
        browser.switch_to(window);
        browser.sees("td", "warehouse");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_says_when_the_master_is_frozen_or_its_log_is_paused() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: echo first; gate go; echo the cause; false}}");
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{run}"));
    browser.sees(".log", "first");
    cluster.master().signal(Signal::SIGSTOP);
    browser.sees("#offline", "not answering");
    let clocks = || browser.run("return [...document.querySelectorAll('time')].map(it => it.textContent)");
    let frozen = clocks();
    throughout(Duration::from_millis(1500), "no clock ticks", || clocks() == frozen);
    cluster.master().signal(Signal::SIGCONT);
    until("the notice goes", || !browser.shows("#offline", ""));

    browser.run("getSelection().selectAllChildren(document.querySelector('.log > div'))");
    cluster.write("go", "");
    browser.sees("#run-state", "Failed");
    browser.sees("#log-paused", "paused");
    assert!(!browser.shows(".log", "the cause"));
    browser.run("getSelection().removeAllRanges()");
    browser.sees(".log", "the cause");
    assert!(!browser.shows("#log-paused", ""));
}

#[test]
#[ignore = "needs Chromium"]
fn a_refused_page_stands_still_and_pages_follow_the_viewer() {
    let cluster = Cluster::start();
    cluster.add_user("vic", "viewer");
    let browser = Browser::start(&cluster);
    browser.open("/users");
    browser.fill("[name=user]", "vic");
    browser.fill("[name=password]", &format!("{PASSWORD}{}", Browser::ENTER));
    browser.sees("h1", "Not allowed");
    browser.run("window.untouched = true");
    cluster.ok(&["user", "role", "vic", "admin"]);
    browser.sees("h1", "Users");
    browser.sees(".account", "admin");
    cluster.ok(&["user", "role", "vic", "operator"]);
    browser.sees("h1", "Not allowed");
    assert!(browser.shows(".account", "operator") && !browser.shows("nav a", "Audit"));

    let first = browser.present_window();
    browser.open_in_new("window", cluster.ok(&["console"]).stdout.trim());
    browser.sees("h1", "Overview");
    browser.switch_to(&first);
    browser.sees(".account", "owner");
    browser.sees("h1", "Users");
    assert_eq!(browser.run("return window.untouched"), true, "the page was loaded anew");

    browser.run("localStorage.clear()");
    browser.click("[aria-label='Sign out']", "");
    browser.sees("button", "Sign in");
    browser.open("/");
    browser.sees("button", "Sign in");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_stays_current_if_the_shared_worker_ends_or_there_is_none() {
    let cluster = Cluster::start();
    let browser = Browser::signed_in(&cluster);
    browser.open("/pools");
    cluster.ok(&["pool", "set", "first", "1"]);
    browser.sees("td", "first");
    browser.end_shared_workers();
    cluster.ok(&["pool", "set", "second", "1"]);
    browser.sees("td", "second");

    browser.run_in_each_page("delete window.SharedWorker");
    browser.open("/pools");
    assert_eq!(browser.run("return typeof SharedWorker"), "undefined");
    cluster.ok(&["pool", "set", "warehouse", "1"]);
    browser.sees("td", "warehouse");
}

#[test]
fn the_live_stream_shows_no_more_than_the_role_allows_and_has_limits() {
    let cluster = Cluster::start();
    cluster.add_user("vic", "viewer");
    let viewer = cluster.stranger().signed_in("vic");
    let wanted =
        |address: &str, count| json!(vec![json!({"id": 7, "address": address, "is_hidden": false}); count]);
    assert_eq!(cluster.stranger().send("POST", "/live", &wanted("/", 1).to_string()).status, 303);
    assert_eq!(viewer.send("POST", "/live", &wanted("/", 101).to_string()).status, 400);
    assert_eq!(viewer.send("POST", "/live", &wanted("not an address", 1).to_string()).status, 400);
    block_on(async {
        let mut stream = viewer.open("POST", "/live", &wanted("/audit", 1).to_string()).await;
        let mut text = String::new();
        while !text.contains(r#""is_last":"#) {
            text += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
        }
        assert_has(text, "needs the role admin");
    });
}
