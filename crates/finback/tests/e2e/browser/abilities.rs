//! The console can do what the commands can.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn alert_routes_and_the_mail_server_are_added_changed_tested_and_deleted() {
    let hooks = Server::accepting();
    let mail = Server::smtp();
    let cluster = Cluster::start();
    let browser = Browser::signed_in(&cluster);
    let add = |kind: &str, to: &str| {
        browser.click("button", "New route");
        browser.set("dialog[open] [name=kind]", kind);
        browser.fill("dialog[open] [name=to]", &format!("{to}{}", Browser::ENTER));
    };
    let await_routes =
        |count| until("the routes are listed", || browser.texts("#routes .row").len() == count);
    browser.open("/alerts");
    add("webhook", "{{ secrets.MISSING }}");
    browser.sees("dialog[open] [role=alert]", "MISSING");
    browser.fill("dialog[open] [name=to]", &format!("{}{}", hooks.url("/first-token"), Browser::ENTER));
    await_routes(1);
    add("webhook", &hooks.url("/second-token"));
    await_routes(2);
    let labels = browser.texts("#routes b");
    assert_ne!(labels[0], labels[1]);
    cluster.add_user("oli", "operator");
    assert!(!cluster.stranger().signed_in("oli").get("/alerts").body.contains("first-token"));

    browser.click("#routes .row:nth-child(2) button", "Edit");
    browser.fill("dialog[open] [name=to]", &hooks.url("/third-token"));
    browser.click("dialog[open] label", "success");
    browser.click("dialog[open] button", "Save");
    browser.sees("#routes .row:nth-child(2) .tag", "success");
    browser.click("#routes .row:nth-child(2) button", "Test");
    browser.sees("td", "Delivered");
    assert_eq!(hooks.received().len(), 1);
    assert_has(&hooks.received()[0].line, "/third-token");

    browser.click("#routes .row:first-child button", "Delete");
    browser.click("button", "Delete the route");
    await_routes(1);
    add("email", "a@example.com, b@example.com");
    browser.sees("dialog[open] [role=alert]", "need a mail server");
    browser.click("dialog[open] button", "Close");
    browser.click("button", "Mail server");
    for (name, value) in
        [("host", "127.0.0.1"), ("from", "finback@example.com"), ("port", &mail.port.to_string())]
    {
        browser.fill(&format!("dialog[open] [name={name}]"), value);
    }
    browser.click("dialog[open] button", "Save");
    browser.sees("small", "Mail goes through");
    add("email", "a@example.com, b@example.com");
    await_routes(2);
    browser.click("button", "Test all");
    mail.await_one("the test", |_| true);

    cluster.apply("job", &format!("alerts: {{webhook: '{}'}}\ntasks: {{t: {{run: x}}}}", hooks.url("/own")));
    browser.open("/workflows/job");
    browser.click("#routes button", "Test");
    hooks.await_one("the workflow's own", |request| request.line.contains("/own"));
    browser.sees("h1", "Alerts");
}

#[test]
#[ignore = "needs Chromium"]
fn runs_are_found_by_their_parameters_and_items_by_their_values() {
    let cluster = Cluster::start();
    let deep = "/very/deep".repeat(20);
    let items: Vec<_> = (1..=150).map(|number| format!("{deep}/File-{number}.csv")).collect();
    let tasks = json!({"get": {"foreach": items, "on": {"zone": "moon"}, "run": "x"}});
    cluster.apply("job", &json!({"params": {"source": null}, "tasks": tasks}).to_string());
    let start = |name| cluster.start_run("job", &["-p", &format!("source={deep}/{name}{deep}")]);
    let [_, pears] = ["Äpfel", "pears"].map(start);
    let browser = Browser::signed_in(&cluster);
    browser.open("/runs");
    assert!(browser.shows("td .tag", "Äpfel") && browser.shows("td .tag", "pears"));
    browser.fill("[name=find]", "PEARS job");
    until("one is left", || browser.texts("td .id") == [&*pears]);
    let found = |options: &[&str]| cluster.json(&[&["runs"], options].concat()).as_array().unwrap().len();
    until("the items are made", || found(&["--find", "file-77.csv"]) == 2);
    assert_eq!(found(&["--find", "äpfel"]), 1);
    assert_eq!(found(&["-p", &format!("source={deep}/pears{deep}")]), 1);
    assert_eq!(found(&["-p", "source=pears"]), 0);
    assert_eq!(cluster.json(&["status", &pears, "--find", "file-77.csv"])["tasks"][0]["name"], "get[77]");

    browser.open(&format!("/runs/{pears}?view=tasks&task=get"));
    browser.click("a", "List its items");
    browser.click("#task .pager a", "Next");
    browser.sees("#task td", "File-150.csv");
    assert_eq!(browser.run("return document.querySelector('#task .pane').scrollTop"), 0);
    browser.fill("#task [name=name]", "file-77.csv");
    until("one is left", || browser.texts("#task td .name") == ["get[77]"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_backfill_is_followed_and_cancelled_from_its_workflow() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "tasks: {t: {run: '[ $FINBACK_DATE = 2025-01-01 ] || gate never'}}");
    let backfill = cluster.ok(&["backfill", "job", "--from", "2025-01-01", "--to", "2025-01-03"]).stdout;
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/job");
    browser.sees("#backfills", "1/3");
    browser.click("#backfills button", "Cancel");
    browser.click("button", "Cancel the backfill");
    browser.click("#backfills a", "Cancelled");
    browser.sees(".crumbs", backfill.trim());
}

#[test]
#[ignore = "needs Chromium"]
fn the_overview_leads_to_the_rest_of_its_lists_and_many_runs_are_steered_at_once() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("bad", "params: {n: null}\ntasks: {t: {run: '[ -e $T/mended ]'}}");
    cluster.apply("ask", "tasks: {t: {approval: Go?}}");
    for number in 0..10 {
        cluster.start_run("ask", &[]);
        cluster.wait(&cluster.start_run("bad", &["-p", &format!("n={number}")]), "failed");
    }
    let browser = Browser::signed_in(&cluster);
    for (list, text) in [("#waiting", "Go?"), ("#failing", "exit code 1")] {
        browser.open("/");
        browser.click(&format!("{list} header a"), "2 more");
        browser.sees(".crumbs", "Overview");
        assert_eq!(browser.texts("a.row").iter().filter(|row| row.contains(text)).count(), 10);
    }

    let in_state = |state| cluster.get(&format!("runs?state={state}")).as_array().unwrap().len();
    browser.click("a", "Select several");
    browser.click("tbody tr:first-child input", "");
    browser.click("#selection button", "Dismiss");
    browser.click("button", "Dismiss them");
    until("nine are left", || browser.texts("tbody tr").len() == 9);

    browser.click("a", "Clear");
    browser.sees("td", "ask");
    browser.click("#pick-all", "");
    let late = cluster.start_run("ask", &[]);
    browser.sees("td", &late);
    browser.sees("#selection", "20 runs selected");
    browser.click("#selection button", "Cancel");
    browser.sees("dialog[open]", "leaves out 10 selected runs");
    browser.click("button", "Cancel them");
    browser.sees("#toast", "Done for 10 runs");
    assert_eq!([in_state("cancelled"), in_state("running")], [10, 1]);

    cluster.apply("bad", "params: {n: null}\ntasks: {t: {run: 'true'}}");
    browser.click("#selection button", "Retry");
    browser.set("dialog[open] [name=latest]", "true");
    browser.click("button", "Retry them");
    until("all have succeeded", || in_state("succeeded") == 10);
}
