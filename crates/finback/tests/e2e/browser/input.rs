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

#[test]
#[ignore = "needs Chromium"]
fn new_asks_before_it_overwrites_and_bad_names_and_numbers_are_explained() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.ok(&["pool", "set", "db", "4"]);
    cluster.set_secret("KEY", "the first").exits(0);
    let browser = Browser::signed_in(&cluster);
    browser.open("/pools");
    browser.click("button", "New pool");
    browser.fill("dialog[open] [name=name]", &format!("  {}", Browser::ENTER));
    browser.sees("dialog[open] [role=alert]", "The name cannot be blank");
    browser.fill("dialog[open] [name=size]", "99999999999");
    browser.sees("dialog[open] [name=size]:invalid", "");
    browser.fill("dialog[open] [name=size]", "1");
    for _ in 0..2 {
        browser.fill("dialog[open] [name=name]", &format!("db{}", Browser::ENTER));
        browser.sees("dialog[open] [role=alert]", "There is a pool db already");
    }
    assert_eq!(cluster.get("pools")[0]["size"], 4);
    browser.click("button", "Replace it");
    browser.sees("td", "0/1");

    browser.open("/secrets");
    browser.click("button", "New secret");
    browser.fill("dialog[open] [name=name]", "KEY");
    browser.fill("dialog[open] [name=value]", "the second");
    browser.click("button", "Set the secret");
    browser.sees("dialog[open] [role=alert]", "There is a secret KEY already");
    cluster
        .wait(&cluster.submit(r#"tasks: {t: {secrets: KEY, run: '[ "$KEY" = "the first" ]'}}"#), "succeeded");
}

#[test]
#[ignore = "needs Chromium"]
fn the_start_form_starts_what_the_command_line_would() {
    let mut cluster = Cluster::start();
    let apply = |cluster: &Cluster, params: Value| {
        cluster
            .apply("job", &json!({"params": params, "tasks": {"t": {"if": false, "run": "x"}}}).to_string());
    };
    let latest_params =
        |cluster: &Cluster| cluster.status(cluster.get("runs")[0]["id"].as_str().unwrap())["params"].take();
    apply(&cluster, json!({"needed": null, "lines": "a\r\nb", "region": "eu"}));
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/job");
    browser.click("button", "Start");
    apply(&cluster, json!({"needed": null, "lines": "a\r\nb", "region": "us"}));
    browser.click("button", "Start the run");
    browser.sees("dialog[open] [role=alert]", "Nothing is given for needed");
    browser.click("button", "Start with an empty value");
    browser.sees("#run-state", "Succeeded");
    assert_eq!(latest_params(&cluster), json!({"needed": "", "lines": "a\r\nb", "region": "us"}));

    // Another value after a lost reply is another request.
    browser.open("/workflows/job");
    browser.click("button", "Start");
    browser.fill("dialog[open] [name='params.needed']", "one");
    browser.run("const real = fetch; window.fetch = (...all) => real(...all).then(() => { window.fetch = real; throw 0 })");
    browser.click("button", "Start the run");
    browser.sees("dialog[open] [role=alert]", "did not answer");
    browser.fill("dialog[open] [name='params.needed']", "two");
    browser.click("button", "Start the run");
    browser.sees(".summary", "two");

    apply(&cluster, json!({"lines": "other", "fresh": null}));
    browser.open(browser.run("return location.href").as_str().unwrap());
    browser.click("button", "Run again");
    browser.sees("dialog[open]", "no parameter needed any more");
    browser.fill("dialog[open] [name='params.fresh']", "new");
    browser.click("button", "Start the run");
    browser.sees(".summary", "new");
    assert_eq!(latest_params(&cluster), json!({"lines": "a\r\nb", "fresh": "new"}));

    cluster.ok(&["delete", "job"]);
    cluster.kill_master();
    cluster.start_master();
    until("it is not offered", || !browser.shows("button", "Run again"));
    browser.open("/runs");
    browser.sees("select[name=workflow]", "job");
    browser.run("document.querySelector('[name=date]').focus()");
    browser.press("010120255");
    assert!(browser.value("[name=date]").len() <= "2025-01-01".len());
}
