//! The audit log, sessions, and the words around users and workers.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn the_audit_log_has_every_name_each_effect_and_who_cancelled_a_called_run() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    for number in 1..=80 {
        cluster
            .write(&format!("all/a-workflow-with-a-long-name-{number}.yaml"), "tasks: {t: {approval: Go?}}");
    }
    cluster.ok(&["apply", "all"]);
    cluster.ok(&["drain", "w"]);
    cluster.add_user("ana", "operator");
    let outer = cluster.submit("tasks: {call: {workflow: a-workflow-with-a-long-name-1}}");
    let inner = eventually("it has called", || {
        Some(task(&cluster.status(&outer), "call")["run"].as_str()?.to_owned())
    });
    let ana = cluster.stranger().signed_in("ana");
    for _ in 0..2 {
        assert_eq!(ana.send("POST", &format!("/api/v1/runs/{outer}/cancel"), "").status, 200);
        cluster.wait(&outer, "cancelled");
    }

    let browser = Browser::signed_in(&cluster);
    browser.open("/audit");
    browser.fill("[name=find]", "name-79");
    browser.sees("td", "a-workflow-with-a-long-name-79 version 1");
    for words in ["cancel ANA", &inner] {
        browser.open(&format!("/audit?find={words}"));
        assert_eq!(browser.texts("td .badge"), ["No effect", "Done"]);
    }
    browser.open(&format!("/runs/{inner}"));
    browser.sees(".summary", &format!("By ana, with run {outer}"));
    assert_has(cluster.ok(&["status", &inner]).stdout, &format!("cancelled by ana, with run {outer}"));

    browser.open("/workers");
    browser.click("button", "Undrain");
    browser.sees(".badge", "Live");
    browser.open("/audit?find=undrain");
    browser.sees("td", "Undrain");
    assert!(!browser.shows("td a", ""), "a worker's id is no run's");
}

#[test]
#[ignore = "needs Chromium"]
fn dialogs_name_what_they_are_about_and_a_used_link_leads_on() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let browser = Browser::start(&cluster);
    let link = cluster.ok(&["console"]).stdout;
    for _ in 0..2 {
        browser.open(link.trim());
        browser.sees("h1", "Overview");
    }
    browser.open("/workers");
    browser.click("button", "Revoke");
    browser.sees("dialog[open] h2", cluster.worker_status("w")["id"].as_str().unwrap());
    browser.click("dialog[open] button", "Close");
    browser.click("button", "Add a worker");
    browser.sees("dialog[open]", "--name");

    browser.open("/tokens");
    browser.click("button", "Revoke");
    browser.sees("dialog[open] h2", "Session in Chrome on Linux, from 127.");
    cluster.add_user("ada", "admin");
    browser.open("/sign-in?then=/users");
    browser.fill("[name=user]", "ada");
    browser.fill("[name=password]", &format!("{PASSWORD}{}", Browser::ENTER));
    browser.click("button", "Set password");
    browser.sees("dialog[open]", "This session stays");
}
