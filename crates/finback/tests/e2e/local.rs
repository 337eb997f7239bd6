//! `finback run`, which needs no master.

use crate::harness::*;

#[test]
fn the_example_does_real_work() {
    let sandbox = Sandbox::new();
    sandbox.write("flows/report.yaml", include_str!("../../../../examples/folder-report.yaml"));
    for (name, content) in [("a.txt", "twin"), ("sub/b c.txt", "twin"), ("c.csv", "the largest")] {
        sandbox.write(&format!("files/{name}"), content);
    }
    let status = sandbox.json(&[
        "run",
        "flows/report.yaml",
        "-p",
        &format!("folder={}", sandbox.path("files").display()),
    ]);
    let report = sandbox.lines("flows/folder-report/report.txt");
    assert_has(&report[0], "holds 3 files, of which 2 have a twin");
    assert_has(&report[3], "c.csv");

    let run = status["id"].as_str().unwrap();
    assert_eq!(sandbox.ok(&["logs", run, "report"]).stdout.lines().collect::<Vec<_>>(), report);
    assert_eq!(sandbox.json(&["status", run]), status);
    assert_eq!(sandbox.json(&["runs"])[0]["id"], run);
    until("the keeper has gone", || sandbox.keepers("").is_empty());
}

#[test]
fn a_failure_ends_with_its_last_lines_and_resume_takes_the_mended_file() {
    let sandbox = Sandbox::new();
    let workflow = "params: {n: }\ntasks:\n  a: {run: begin}\n  b: {needs: a, run: 'seq $n; exit 3'}\n  c: {needs: b, run: begin}\n";
    sandbox.write("w.yaml", workflow);
    assert_has(sandbox.run(&["run", "w.yaml", "--resume"]).exits(2).stderr, "no run to resume");
    assert_has(sandbox.run(&["run", "w.yaml"]).exits(2).stderr, "give it with -p n=VALUE");
    let output = sandbox.run(&["run", "w.yaml", "-p", "n=50"]).exits(1).stdout;
    for part in [
        "succeeded a on",
        "b failed: exit code 3",
        "  | 41\n",
        "  | 50\n",
        "1 succeeded, 1 failed, 1 skipped",
        "finback run w.yaml --resume",
    ] {
        assert_has(&output, part);
    }
    assert!(!output.contains("| 40") && !output.contains('\x1b'));

    sandbox.write(
        "w.yaml",
        workflow.replace("exit 3", "mark n $n").replace("tasks:", "tasks:\n  new: {run: begin}"),
    );
    assert_has(sandbox.run(&["run", "w.yaml", "--resume", "-p", "n=1"]).exits(2).stderr, "began with n=50");
    assert_eq!(history(&sandbox.json(&["run", "w.yaml", "--resume"]), "b"), "succeeded: failed succeeded");
    sandbox.ok(&["run", "w.yaml", "--resume"]);
    assert_eq!(["a.starts", "c.starts", "new.starts"].map(|file| sandbox.lines(file).len()), [1; 3]);
    assert_eq!(sandbox.lines("n"), ["50"]);
}

const THREE: &str = "tasks:\n  a: {run: begin}\n  b: {needs: a, run: 'begin; gate go; echo end'}\n  c: {needs: b, run: begin}\n";

#[test]
fn ctrl_c_stops_the_tasks_and_resume_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", THREE);
    let mut run = sandbox.spawn(&["run", "w.yaml", "--json"]);
    sandbox.await_lines("b.starts", 1);
    assert_has(sandbox.run(&["run", "w.yaml", "--resume"]).exits(2).stderr, "is still going");
    run.signal(Signal::SIGINT);
    assert_eq!(run.finish().exits(1).json()["state"], "cancelled");
    assert!(!is_alive(sandbox.pids("b.pids")[0]));
    sandbox.write("go", "");
    sandbox.ok(&["run", "w.yaml", "--resume"]);
    assert_eq!(["a", "b", "c"].map(|task| sandbox.lines(&format!("{task}.starts")).len()), [1, 2, 1]);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_the_grace() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", "tasks: {t: {kill_grace: 1h, run: 'trap \"\" TERM; begin; gate never'}}");
    let mut run = sandbox.spawn(&["run", "w.yaml"]);
    sandbox.await_lines("t.starts", 1);
    run.signal(Signal::SIGINT);
    until("it is stopping", || run.stderr().contains("stopping"));
    run.signal(Signal::SIGINT);
    assert_has(run.finish().exits(1).stdout, "1 cancelled");
    assert!(!is_alive(sandbox.pids("t.pids")[0]));
}

#[test]
fn resume_picks_up_what_a_killed_run_left() {
    for keeper_dies_too in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write("w.yaml", THREE);
        let mut run = sandbox.spawn(&["run", "w.yaml"]);
        until("b is running", || run.stdout().contains("started   b") && sandbox.path("b.starts").exists());
        run.kill();
        let id = sandbox.json(&["runs"])[0]["id"].as_str().unwrap().to_owned();
        assert_has(sandbox.run(&["wait", &id]).exits(3).stderr, "--resume");
        if keeper_dies_too {
            signal(sandbox.keepers("")[0], Signal::SIGKILL);
        }
        let mut resumed = sandbox.spawn(&["run", "w.yaml", "--resume"]);
        let starts = if keeper_dies_too { 2 } else { 1 };
        sandbox.await_lines("b.starts", starts);
        sandbox.write("go", "");
        resumed.finish().exits(0);
        assert_eq!(
            ["a", "b", "c"].map(|task| sandbox.lines(&format!("{task}.starts")).len()),
            [1, starts, 1]
        );
        assert_eq!(sandbox.ok(&["logs", &id, "b"]).stdout, "end\n");
    }
}

#[test]
fn two_runs_of_one_file_work_at_once_and_can_be_steered_from_outside() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", "tasks: {t: {run: 'mark runs $FINBACK_RUN; gate go'}}");
    let mut runs = [(); 2].map(|()| sandbox.spawn(&["run", "w.yaml"]));
    sandbox.await_lines("runs", 2);
    let sockets: Vec<_> = procfs::net::tcp().unwrap().iter().map(|socket| socket.inode).collect();
    for file in procfs::process::Process::new(runs[0].pid() as i32).unwrap().fd().unwrap().flatten() {
        assert!(
            !matches!(file.target, procfs::process::FDTarget::Socket(inode) if sockets.contains(&inode)),
            "it opens no port"
        );
    }
    sandbox.ok(&["cancel", &sandbox.lines("runs")[0], "--wait"]);
    sandbox.write("go", "");
    let mut codes = runs.each_mut().map(|run| run.finish().code);
    codes.sort();
    assert_eq!(codes, [0, 1]);
}

#[test]
fn a_task_for_other_workers_runs_here_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", "tasks: {a: {run: begin}, b: {on: {zone: db}, run: begin}}");
    assert_has(sandbox.run(&["run", "w.yaml"]).exits(2).stderr, "task `b` is for a worker with zone=db");
    assert!(!sandbox.path("a.starts").exists());
    sandbox.ok(&["run", "w.yaml", "--ignore-labels"]);
}

#[test]
fn only_the_latest_runs_of_a_file_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", "tasks: {a: {run: [true]}}");
    let ids: Vec<_> = (0..22).map(|_| sandbox.json(&["run", "w.yaml"])["id"].clone()).collect();
    assert!(
        sandbox.json(&["runs"]).as_array().unwrap().iter().map(|run| &run["id"]).eq(ids[2..].iter().rev())
    );
}

#[test]
#[ignore = "needs script(1)"]
fn on_a_terminal_progress_is_live() {
    let sandbox = Sandbox::new();
    sandbox.write("w.yaml", "tasks: {slow: {run: 'gate go; echo last words; exit 1'}}");
    let command = format!("stty cols 100 rows 30; {} run w.yaml", env!("CARGO_BIN_EXE_finback"));
    let mut terminal =
        sandbox.launch(sandbox.program("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm"));
    until("the running task is drawn and redrawn", || {
        terminal.stdout().matches("1 running").count() > 1 && terminal.stdout().contains(" slow ")
    });
    sandbox.write("go", "");
    let screen = terminal.finish().exits(1).stdout;
    assert!(screen.contains("\x1b[") && screen.contains("last words"));
}
