//! Editing a workflow beside others, and going back to an earlier version.

use crate::harness::*;

const FIRST: &str = "schedule: '0 9 * * *'\ntasks:\n  a: {run: a1}\n  b: {run: b1}\n  c: {run: c1}\n";

fn source(cluster: &Cluster) -> String {
    cluster.ok(&["show", "job", "--source"]).stdout
}

fn apply_in(cluster: &Cluster, zone: &str, text: &str) {
    cluster.write("job.yaml", text);
    cluster.launch(cluster.command(&["apply", "job.yaml"]).env("TZ", zone)).finish().exits(0);
}

#[test]
#[ignore = "needs Chromium"]
fn an_edit_is_merged_with_all_that_others_have_saved_and_keeps_their_zone() {
    let cluster = Cluster::start();
    apply_in(&cluster, "Europe/Berlin", FIRST);
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/job/edit");
    browser.sees("#verdict", "in Europe/Berlin. The text names no time zone");
    browser.set("#source", &FIRST.replace("b1", "mine"));
    apply_in(&cluster, "Europe/Berlin", &FIRST.replace("a1", "a2"));
    let theirs = FIRST.replace("a1", "a2").replace("c1", "c3");
    apply_in(&cluster, "Asia/Tokyo", &theirs);

    browser.click("button", "Save");
    browser.sees("#merged", "from Europe/Berlin to Asia/Tokyo");
    assert_eq!(browser.texts("#merged ins"), ["+   a: {run: a2}", "+   c: {run: c3}"]);
    assert_eq!(source(&cluster), theirs);
    // Save still has the focus. Another click so soon would count as the second half of a double click.
    browser.press(Browser::ENTER);
    browser.sees(".lead", "Version 4");
    let merged = theirs.replace("b1", "mine");
    assert_eq!(source(&cluster), merged);
    assert_eq!(cluster.get("workflows/job")["schedule"]["timezone"], "Asia/Tokyo");

    browser.open("/workflows/job/edit");
    browser.set("#source", &merged.replace("a2", "ours"));
    apply_in(&cluster, "Asia/Tokyo", &merged.replace("a2", "yours"));
    browser.click("button", "Save");
    browser.sees("#merged", "In 1 place you changed the same lines");
    assert_has(browser.value("#source"), "  a: {run: ours}\n=======\n  a: {run: yours}\n");
    browser.press(Browser::ENTER);
    browser.sees(".editing [role=alert]", "errors");
    browser.click("button", "Go back to my text alone");
    browser.sees("#verdict", "No errors");
    assert!(!browser.shows(".editing [role=alert]", ""));
    browser.click("button", "Save");
    browser.sees(".lead", "Version 6");
    assert_eq!(source(&cluster), merged.replace("a2", "ours"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_new_workflow_needs_a_name_and_what_is_typed_during_a_slow_save_stays() {
    let cluster = Cluster::start();
    let browser = Browser::signed_in(&cluster);
    browser.open("/new-workflow");
    browser.set("#source", "tasks: {t: {run: x}}\n");
    browser.sees("#verdict", "has no name");
    browser.set("#source", "name: job\ntasks: {t: {run: x}}\n");
    browser.sees("#verdict", "No errors");

    cluster.master().signal(Signal::SIGSTOP);
    browser.click("button", "Save");
    browser.run("document.querySelector('#source').focus()");
    browser.press("# more");
    cluster.master().signal(Signal::SIGCONT);
    browser.sees("#toast", "Version 1 is saved, but not");
    browser.click("button", "Save");
    browser.sees(".lead", "Version 2");
    assert_has(source(&cluster), "# more");
}

#[test]
#[ignore = "needs Chromium"]
fn a_version_is_compared_copied_downloaded_and_restored_as_it_was() {
    let cluster = Cluster::start();
    let first = "schedule: '@daily'\nfiles: [code]\n\ntasks:\n  t:\n    run: |\n      one\n\n      two";
    cluster.write("code", "1");
    apply_in(&cluster, "Asia/Tokyo", first);
    apply_in(&cluster, "Asia/Tokyo", &format!("{first}\n"));
    cluster.write("code", "2");
    apply_in(&cluster, "UTC", "schedule: '@daily'\ntasks: {t: {run: x}}");
    let browser = Browser::signed_in(&cluster);
    browser.open("/workflows/job?view=changes&version=2");
    browser.sees("del", "two  (no line end)");

    browser.open("/workflows/job?view=source&version=1");
    let selected =
        "getSelection().selectAllChildren(document.querySelector('.source')); return String(getSelection())";
    assert_eq!(browser.run(selected).as_str().unwrap().trim_end(), first);
    browser.run("navigator.clipboard.writeText = async (text) => { window.copied = text }");
    browser.click("button", "Copy");
    browser.sees("#toast", "Copied");
    assert_eq!(browser.run("return window.copied"), first);
    let download = "return fetch(document.querySelector('a[href$=\"/source\"]').href).then(it => it.text())";
    assert_eq!(browser.run(download), first);

    browser.click("button", "Restore");
    browser.click("button", "Restore it");
    browser.sees(".lead", "Version 4");
    let [old, new] = [1, 4].map(|number| cluster.get(&format!("workflows/job/versions/{number}")));
    for field in ["source", "timezone", "files"] {
        assert_eq!(old[field], new[field]);
    }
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
    until("it is saved or refused", || browser.shows("#merged", "") || browser.shows("h2", "Schedule"));
    assert!(cluster.ok(&["show", "ship", "--source"]).stdout.contains("theirs"));
}
