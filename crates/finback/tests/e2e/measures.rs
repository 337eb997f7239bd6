//! What is kept of an attempt for finding out why: its usage, the times of its log, and its files after a failure.

use crate::harness::*;
use jiff::Timestamp;

#[test]
fn each_attempt_has_its_cpu_time_and_peak_memory_with_their_trend() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply(
        "job",
        "params: {size: }\ntasks: {t: {run: 'dd if=/dev/zero of=/dev/null bs=${size}M count=4'}}",
    );
    let runs = [40, 120].map(|size| cluster.start_run("job", &["-p", &format!("size={size}"), "--wait"]));
    let trend = cluster.get(&format!("runs/{}/usage?task=t", runs[1]));
    for (run, size) in runs.iter().zip([40, 120]) {
        let attempt = task(&cluster.status(run), "t")["attempts"][0].clone();
        assert!(
            (size..size + 20).contains(&(attempt["peak_memory_bytes"].as_u64().unwrap() >> 20)),
            "{attempt}"
        );
        assert!(attempt["cpu_seconds"].as_f64().unwrap() > 0.0);
        let past = trend.as_array().unwrap().iter().find(|past| past["run"] == **run).unwrap();
        assert_eq!(past["peak_memory_bytes"], attempt["peak_memory_bytes"]);
    }
    assert_has(cluster.ok(&["status", &runs[1], "--trend", "t"]).stdout, &runs[0]);
}

#[test]
fn each_line_of_a_log_has_its_time_while_it_runs_and_after_restarts() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: 'echo one; gate first; echo two; mark done; gate second'}}");
    let times = |cluster: &Cluster| -> Vec<Option<Timestamp>> {
        let lines = cluster.run(&["logs", &run, "t", "--timestamps", "--json"]).stdout;
        let time = |line| serde_json::from_str::<Value>(line).unwrap()["time"].as_str()?.parse().ok();
        lines.lines().map(time).collect()
    };
    let first = eventually("the first line has a time", || *times(&cluster).first()?);
    throughout(Duration::from_secs(1), "the task waits", || times(&cluster).len() == 1);
    worker.kill();
    cluster.kill_master();
    cluster.write("first", "");
    cluster.await_lines("done", 1);
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    cluster.write("second", "");
    cluster.wait(&run, "succeeded");
    let [Some(one), Some(two)] = times(&cluster)[..] else { panic!("{:?}", times(&cluster)) };
    assert_eq!(one, first);
    assert!(two.duration_since(one).as_secs() >= 1 && two < Timestamp::now(), "{one} {two}");
}

#[test]
fn a_failed_attempt_keeps_its_artifacts_for_people_and_not_for_other_tasks() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
  t: {run: 'echo why > dump; touch model; false', artifacts: [model], artifacts_on_failure: [dump, core*], allow_failure: true}
  below: {needs: t, run: ls}",
    );
    assert_has(reason(&cluster.wait(&run, "succeeded"), "t"), "exit code 1");
    assert_eq!(cluster.log(&run, "below"), "");
    cluster.ok(&["artifacts", &run, "t", "--out", "kept"]);
    assert_eq!(
        (cluster.lines("kept/dump"), cluster.path("kept/model").exists()),
        (vec!["why".into()], false)
    );
}
