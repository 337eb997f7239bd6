use crate::harness::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

fn apply_import(cluster: &Cluster, keys: &str) {
    let pattern = cluster.path("in/*.csv");
    let trigger = format!("{{path: {}, params: {{path: '{{{{ file.path }}}}'}}, {keys}}}", pattern.display());
    let task = r#"{run: 'cat "$path" >> "$T/rows"'}"#;
    cluster
        .apply("import", &format!("params: {{path: }}\ntriggers: {{file: {trigger}}}\ntasks: {{t: {task}}}"));
}

#[test]
fn each_version_of_a_file_starts_one_run_on_two_workers_and_across_outages() {
    let mut cluster = Cluster::start();
    let workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    apply_import(&cluster, "stable_for: 200ms");
    cluster.write("in/folder.csv/inside", "no\n");
    cluster.write("in/other.txt", "no\n");
    std::os::unix::fs::symlink("nowhere", cluster.path("in/dangling.csv")).unwrap();
    std::fs::write(cluster.path("in").join(OsStr::from_bytes(b"\xe4.csv")), "no\n").unwrap();
    let arrive = |cluster: &Cluster, name: &str, row: &str| {
        cluster.write("upload", format!("{row}\n"));
        std::fs::rename(cluster.path("upload"), cluster.path("in").join(name)).unwrap();
    };
    arrive(&cluster, "a $(b) *.csv", "first");
    cluster.await_lines("rows", 1);
    arrive(&cluster, "a $(b) *.csv", "second");
    cluster.await_lines("rows", 2);

    drop(workers);
    cluster.kill_master();
    arrive(&cluster, "late.csv", "third");
    cluster.start_master();
    let _workers = ["a", "b"].map(|name| cluster.worker(name, &[]));
    cluster.await_lines("rows", 3);
    arrive(&cluster, "last.csv", "fourth");
    cluster.await_lines("rows", 4);
    assert_eq!(cluster.lines("rows"), ["first", "second", "third", "fourth"]);
    assert_eq!(cluster.runs_of("import").len(), 4);
    let failed = cluster.json(&["events", "--state", "failed"]);
    assert_eq!(failed.as_array().unwrap().len(), 1);
    assert_has(&failed[0]["reason"], "not UTF-8");
}

#[test]
fn a_new_file_is_found_in_a_full_folder() {
    let count = sized(5000, 100_000);
    let cluster = Cluster::start();
    for number in 0..count {
        cluster.write(&format!("in/{number}.csv"), "");
    }
    let _worker = cluster.worker("w", &[]);
    apply_import(&cluster, "stable_for: 0, if: file.size > 0");
    until("all are seen", || cluster.json(&["events"]).as_array().unwrap().len() == count);
    cluster.write("in/new.csv", "row\n");
    cluster.await_lines("rows", 1);
    assert_eq!(cluster.runs_of("import").len(), 1);
}
