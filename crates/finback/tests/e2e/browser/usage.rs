//! Typed parameters, cached tasks, and what an attempt has used.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn a_form_follows_its_parameters_and_a_task_shows_its_usage_or_its_source() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply(
        "job",
        "params: {size: {default: 40, type: integer, description: In <MiB>}, mode: {choices: [fast, slow], default: fast}}
tasks: {t: {run: 'dd if=/dev/zero of=/dev/null bs=${size}M count=1', cache: {inputs: [], ignore: [time]}}}",
    );
    let first = cluster.start_run("job", &["--wait"]);
    let browser = Browser::signed_in(&cluster);
    let start = |fill: &dyn Fn()| {
        let count = cluster.runs_of("job").len();
        browser.open("/workflows/job");
        browser.click("button", "Start");
        browser.sees("dialog[open]", "In <MiB>");
        fill();
        browser.click("dialog[open] button", "Start");
        let run = eventually("it has started", || cluster.runs_of("job").get(count).cloned());
        let run = run["id"].as_str().unwrap();
        let status = cluster.wait(run, "succeeded");
        browser.open(&format!("/runs/{run}?task=t"));
        status
    };

    start(&|| {});
    browser.click("dd a", &first);
    browser.sees("main", "Peak memory");

    let status = start(&|| {
        assert_eq!(browser.texts("dialog[open] select option"), ["fast", "slow"]);
        browser.set("dialog[open] select", "slow");
        browser.set("dialog[open] [name='params.size']", "80");
    });
    assert_eq!(status["params"], json!({"mode": "slow", "size": "80"}));
    browser.sees("main", "its values changed");
    browser.sees("main", "Trend over 2 runs");
    assert_eq!(
        browser.run("return /^\\d\\d:\\d\\d:\\d\\d$/.test(document.querySelector('.log > *').dataset.clock)"),
        true
    );

    assert_eq!(attempted(&start(&|| browser.click("dialog[open] label", "Reuse nothing"))), ["t"]);
}
