//! What a page shows is what has happened.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn attempts_decisions_and_the_timeline_keep_their_own_through_a_rerun_with_the_latest_version() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let version = |word: &str| {
        let make = format!("echo word={word} >> $FINBACK_OUTPUT; touch {word}-{{1..30}}");
        let tasks = json!({
            "make": {"run": make, "artifacts": ["*-*"]},
            "gate": {"needs": "make", "approval": "Go?"},
            "ship": {"needs": "gate", "run": "true"},
        });
        cluster.apply("job", &json!({"tasks": tasks}).to_string());
    };
    version("old");
    let run = cluster.start_run("job", &[]);
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{run}"));
    browser.click("button", "Reject");
    browser.fill("dialog[open] [name=note]", &format!("not today{}", Browser::ENTER));
    browser.sees("#run-state", "Failed");
    browser.click("button", "Retry");
    browser.click("button", "Approve");
    browser.click("dialog[open] button", "Approve");
    browser.sees("#run-state", "Succeeded");

    version("new");
    browser.open(&format!("/runs/{run}?task=make"));
    browser.click("button", "Rerun from here");
    browser.sees("dialog[open] select", "Version 2, the latest");
    browser.click("dialog[open] button", "Rerun");
    browser.sees(".details", "word=new");
    browser.click(".node", "gate");
    browser.click("button", "Approve");
    browser.click("dialog[open] button", "Approve");
    let status = cluster.wait(&run, "succeeded");
    browser.sees("#decisions", "Rejected: not today");
    assert_has(cluster.ok(&["status", &run]).stdout, "rejected: not today");

    browser.open(&format!("/runs/{run}?task=make&attempt=1"));
    browser.sees(".details pre", "word=old");
    assert_eq!(browser.texts(".details dd code"), ["old"]);
    browser.click(".details a", "Show more");
    until("all files are listed", || browser.texts(".details a[href*='file=old-']").len() == 30);

    browser.click("a", "Timeline");
    browser.sees(".timeline", "ship");
    assert_eq!(browser.texts(".timeline a > span > span:not([class])"), ["make", "gate", "ship"]);
    assert_eq!(browser.texts(".timeline a:nth-of-type(2) rect").len(), 3, "the gate has waited three times");
    let seconds = task(&status, "make")["attempts"][1]["seconds"].as_f64().unwrap();
    let took = finback_workflow::format_duration(Duration::from_micros((seconds * 1e6).round() as u64));
    assert_eq!(browser.texts(".timeline a > small")[0], took);
    browser.click("a", "Graph");
    browser.sees(".node", &format!("succeeded · {took}"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_success_clears_only_its_own_parameters_and_a_failure_can_be_dismissed() {
    let hooks = Server::accepting();
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let workflow = json!({
        "params": {"region": "eu"},
        "alerts": [{"webhook": hooks.url("/")}],
        "tasks": {"t": {"run": "[ $region = eu ] || [ -e $T/$region ]"}},
    });
    cluster.apply("job", &workflow.to_string());
    let start = |region: &str, state| {
        let run = cluster.start_run("job", &["-p", &format!("region={region}")]);
        cluster.wait(&run, state);
        run
    };
    let is_failing = || cluster.owner().get("/metrics").body.contains(r#"failing{workflow="job"} 1"#);
    let us = start("us", "failed");
    start("eu", "succeeded");
    cluster.run(&["retry", &us, "--wait"]).exits(1);
    let asia = start("asia", "failed");
    let browser = Browser::signed_in(&cluster);
    assert_eq!(browser.texts("#failing .tag"), ["region=asia", "region=us"]);

    cluster.write("us", "");
    start("us", "succeeded");
    until("only the other is left", || browser.texts("#failing .tag") == ["region=asia"]);
    assert_has(
        hooks.await_one("a recovery", |request| request.json()["event"] == "recovery").body,
        "region=us",
    );
    assert!(is_failing());
    assert_eq!(cluster.json(&["runs", "--failing"])[0]["id"], asia);
    browser.click("#failing button", "Dismiss");
    browser.sees("#failing", "Nothing is failing");
    assert!(!is_failing());
    assert_has(cluster.run(&["dismiss", &asia]).exits(2).stderr, "does not count as failing");
    assert_eq!(hooks.received().iter().filter(|request| request.json()["event"] == "recovery").count(), 1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_mark_says_what_follows_and_takes_outputs() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
           first: {run: gate go}
           count: {needs: first, run: 'false'}
           use: {needs: count, env: {N: '{{ tasks.count.outputs.n }}'}, run: echo $N}",
    );
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{run}?task=count"));
    browser.click("button", "Mark as succeeded");
    browser.sees("dialog[open]", "still wait until those above it have ended");
    browser.fill("dialog[open] [name=outputs]", "seven");
    browser.click("dialog[open] button", "Mark as succeeded");
    browser.sees("dialog[open] [role=alert]", "as NAME=VALUE");
    browser.fill("dialog[open] [name=outputs]", &format!("n=7 = 3 + 4{}", Browser::ENTER));
    browser.click("dialog[open] button", "Mark as succeeded");
    browser.click(".node", "use");
    browser.sees(".reason", "Waiting for first");
    cluster.write("go", "");
    browser.sees(".log", "7 = 3 + 4");

    let run = cluster.submit("tasks: {ask: {approval: Go?}, then: {needs: ask, run: 'true'}}");
    cluster.ok(&["cancel", &run]);
    browser.open(&format!("/runs/{run}?task=ask"));
    browser.click("button", "Mark as succeeded");
    browser.sees("dialog[open]", "go on only if you retry it");
    browser.click("dialog[open] button", "Mark as succeeded");
    browser.sees(".node", "marked");
    browser.sees("#run-state", "Cancelled");
    browser.click("button", "Retry");
    browser.sees("#run-state", "Succeeded");
}

#[test]
#[ignore = "needs Chromium"]
fn lists_follow_a_forgotten_worker_and_a_mark() {
    let cluster = Cluster::with_short_lease();
    let mut worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: gate never}, u: {if: 1 // 0, run: x}}");
    cluster.await_task(&run, "t", "running: running");
    worker.kill();
    let browser = Browser::signed_in(&cluster);
    browser.open("/runs");
    browser.sees("td", "it may still be running");
    cluster.ok(&["forget", "w"]);
    until("the list follows", || !browser.shows("td", "it may still be running"));
    cluster.ok(&["mark", &run, "t"]);
    browser.sees("td small code", "u");
}

#[test]
#[ignore = "needs Chromium"]
fn a_log_is_searched_in_any_case_and_its_box_says_what_was_sought() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(r#"tasks: {t: {run: 'printf "оШИБКа here\r100%%\nend\n"'}}"#);
    cluster.wait(&run, "succeeded");
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{run}"));
    browser.fill("[name=find]", &format!("Ошибка{}", Browser::ENTER));
    browser.sees(".hit mark", "оШИБКа");
    browser.sees(".log", "1 line with “Ошибка”");
    browser.click(".toolbar a", "Bottom");
    browser.sees(".log", "end");
    assert_eq!(browser.value("[name=find]"), "");
}

#[test]
#[ignore = "needs Chromium"]
fn a_dialog_says_that_its_request_is_unanswered_and_the_log_is_no_longer_live() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: echo begun; gate never}}");
    let browser = Browser::signed_in(&cluster);
    browser.open(&format!("/runs/{run}"));
    browser.sees(".is-live", "Live");
    browser.click("button", "Cancel");
    cluster.master().signal(Signal::SIGSTOP);
    browser.click("button", "Cancel the run");
    browser.sees("dialog[open] [role=alert]", "may still take effect");
    until("the log is not called live", || !browser.shows(".is-live", ""));
    cluster.master().signal(Signal::SIGCONT);
    browser.sees("#run-state", "Cancelled");
}

#[test]
fn the_commands_find_a_backfills_failed_days_and_tell_long_values_apart() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let item = "/a-folder".repeat(9) + "/rows.csv";
    cluster
        .apply("job", &format!("params: {{a: x, b: x}}\ntasks: {{t: {{foreach: [{item}], run: 'false'}}}}"));
    let days = ["--from", "2026-01-01", "--to", "2026-01-02"];
    cluster.run(&[&["backfill", "job", "-p", "a=1", "-p", "b=2", "--wait"][..], &days].concat()).exits(1);
    let failing = |b: &str| cluster.json(&["runs", "job", "--failing", "-p", "a=1", "-p", b]);
    assert_eq!(failing("b=3"), json!([]));
    let days = failing("b=2");
    assert_eq!(days.as_array().unwrap().len(), 2);
    assert_has(&days[0]["failure"]["item"], "/rows.csv");

    let [first, second] = [0, 1].map(|day| days[day]["id"].as_str().unwrap());
    assert_has(cluster.run(&["dismiss", first, first, second]).exits(2).stderr, "does not count as failing");
    assert_eq!(cluster.json(&["runs", "--failing"]), json!([]));

    for part in ["one", "two"] {
        cluster.start_run("job", &["-p", &format!("a={item}/{part}/{item}")]);
    }
    let listed = cluster.ok(&["runs", "--find", "owner"]).stdout;
    assert!(listed.contains("/one/") && listed.contains("/two/"), "{listed}");
}
