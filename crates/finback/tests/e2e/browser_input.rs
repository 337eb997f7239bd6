//! Nothing that is typed is lost, and nothing happens by surprise.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn a_form_outlasts_redraws_a_restart_and_its_session_and_enter_sends_nothing() {
    let mut cluster = Cluster::start();
    cluster.apply("job", "schedule: '@yearly'\nparams: {text: none}\ntasks: {t: {run: x}}");
    cluster.ok(&["pause", "job"]);
    cluster.add_user("ana", "operator");
    let browser = Browser::start(&cluster);
    browser.open("/workflows/job");
    browser.fill("[name=user]", "ana");
    browser.fill("[name=password]", &format!("{PASSWORD}{}", Browser::ENTER));
    browser.click("button", "Start");
    browser.fill("dialog[open] [name='params.text']", &format!("one{}two", Browser::ENTER));

    cluster.ok(&["resume", "job"]);
    browser.sees("button", "Pause");
    cluster.kill_master();
    browser.sees("#offline", "not answering");
    cluster.start_master();
    cluster.ok(&["user", "delete", "ana"]);
    browser.sees("#signed-out", "Sign in in another tab");
    let form = browser.present_window();
    browser.open_in_new("window", cluster.ok(&["console"]).stdout.trim());
    browser.sees("h1", "Overview");
    browser.switch_to(&form);
    until("the notice goes", || !browser.shows("#signed-out", ""));

    assert!(cluster.runs_of("job").is_empty());
    browser.click("dialog[open] button", "Start the run");
    browser.sees("#run-state", "Running");
    let run = cluster.runs_of("job")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.status(&run)["params"], json!({"text": "one\ntwo"}));
}

#[test]
#[ignore = "needs Chromium"]
fn a_double_click_is_one_action_and_a_closed_dialog_keeps_no_secret() {
    let cluster = Cluster::start();
    cluster.apply("job", "schedule: '@yearly'\ntasks: {t: {run: x}}");
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/job");
    browser.double_click("button", "Pause", Duration::from_millis(150));
    browser.sees(".heading .badge", "Paused");

    browser.open("/secrets");
    browser.click("button", "New secret");
    browser.fill("dialog[open] [name=value]", "hunter22");
    browser.open("/pools");
    browser.back();
    browser.sees("h1", "Secrets");
    assert_eq!(browser.run("return [...document.querySelectorAll('textarea')].some(it => it.value)"), false);
    assert_eq!(cluster.get("audit?find=resume"), json!([]));
    assert_eq!(cluster.get("audit?find=pause").as_array().unwrap().len(), 1);
}
