//! The calendar, events and maintenance.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn a_hole_is_followed_to_its_source_and_filled_from_the_calendar() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let task = "tasks: {t: {run: '[ $FINBACK_DATE = 2025-01-01 ] || [ -e $T/mended ]'}}";
    cluster.apply("load", &format!("schedule: {{cron: '0 5 1,2 1 *', timezone: UTC}}\n{task}"));
    cluster.apply("sum", "triggers: {after: {workflows: load, per: month}}\ntasks: {t: {run: 'true'}}");
    cluster.run(&["backfill", "load", "--from", "2025-01-01", "--to", "2025-01-31", "--wait"]).exits(1);
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows?view=dependencies");
    browser.sees(".node", "failing");
    browser.click(".node", "1 period waiting");
    browser.sees("main", "2025-01-02 05:00 (failed)");

    cluster.write("mended", "");
    browser.open("/workflows/load?view=calendar&date=2025-01-02");
    browser.click("button", "Fill the holes");
    browser.click("dialog[open] button", "Start the backfill");
    until("the month is summed", || cluster.runs_of("sum").len() == 1);
    assert_eq!(cluster.runs_of("load").len(), 3);
}

#[test]
#[ignore = "needs Chromium"]
fn an_event_is_replayed_and_waits_for_the_end_of_maintenance() {
    let cluster = Cluster::start();
    cluster.set_secret("HOOK", "hunter22").exits(0);
    cluster.apply("job", "triggers: {webhook: HOOK}\ntasks: {t: {approval: Go?}}");
    assert_eq!(cluster.stranger().with_token("hunter22").send("POST", "/hooks/job", "{}").status, 202);
    let browser = Browser::signed_in(&cluster);
    browser.click("button", "Maintenance");
    browser.fill("dialog[open] [name=note]", &format!("new disks{}", Browser::ENTER));
    browser.sees("#maintenance", "new disks");

    browser.open("/workflows/job?view=events");
    browser.click("td button", "Replay");
    browser.click("dialog[open] button", "Replay");
    browser.sees(".badge", "Waiting");
    browser.open("/");
    browser.click("button", "End maintenance");
    until("the replay has its run", || cluster.runs_of("job").len() == 2);
}
