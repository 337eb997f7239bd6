//! Several masters: failover, fencing and the loss of a database.

use crate::harness::*;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug)]
enum Fate {
    Stopped,
    Killed,
    Frozen,
    CutOff,
}

/// Returns when the other has taken over.
fn befall(masters: &mut Masters, leader: usize, fate: Fate) {
    match fate {
        Fate::Stopped => masters.process(leader).signal(Signal::SIGTERM),
        Fate::Killed => masters.processes[leader] = None,
        Fate::Frozen => masters.process(leader).signal(Signal::SIGSTOP),
        Fate::CutOff => masters.links[leader].set(Flow::Stalled),
    }
    masters.await_leader(1 - leader);
}

fn revive(masters: &mut Masters, which: usize, fate: Fate) {
    match fate {
        Fate::Stopped => drop(masters.processes[which].as_mut().unwrap().finish().exits(0)),
        Fate::Killed => {}
        Fate::Frozen => masters.process(which).signal(Signal::SIGCONT),
        Fate::CutOff => masters.links[which].set(Flow::Open),
    }
    match fate {
        Fate::Stopped | Fate::Killed => masters.start_one(which),
        _ => until("it stands by", || {
            masters.process(which).stderr().lines().last().is_some_and(|it| it.contains("standing by"))
        }),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_chain_goes_on_whatever_befalls_the_leader_and_running_tasks_are_not_disturbed() {
    let mut masters = Masters::start(&[]);
    let _worker = masters.worker("w", &["--slots", "3"]);
    let chain = (1..=4).map(|n| format!("  t{n}: {{needs: t{}, run: 'begin; gate go{n}'}}\n", n - 1));
    let long = "  long: {retries: 1, run: 'begin; seq 30000; gate go4; echo end'}\n";
    let run = masters.submit(&(many(1, "{run: 'begin; gate go0'}") + long + &chain.collect::<String>()));
    let mut waiter = masters.spawn(&["wait", &run, "--json"]);
    until("the waiter is attached", || waiter.stderr().contains("started"));
    for (n, fate) in [Fate::Frozen, Fate::Stopped, Fate::CutOff, Fate::Killed].into_iter().enumerate() {
        masters.await_lines(&format!("t{n}.starts"), 1);
        befall(&mut masters, n % 2, fate);
        masters.write(&format!("go{n}"), "");
        masters.await_lines(&format!("t{}.starts", n + 1), 1);
        assert_eq!(masters.json(&["masters"])[0]["address"], masters.rpc(1 - n % 2).to_string(), "{fate:?}");
        revive(&mut masters, n % 2, fate);
    }
    masters.write("go4", "");
    let status = waiter.finish().exits(0).json();
    for name in ["t0", "t1", "t2", "t3", "t4", "long"] {
        assert_eq!(
            (history(&status, name).as_str(), masters.lines(&format!("{name}.starts")).len()),
            ("succeeded: succeeded", 1)
        );
    }
    assert_eq!(
        masters.log(&run, "long"),
        (1..=30000).map(|n| format!("{n}\n")).collect::<String>() + "end\n"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_task_runs_once_through_kills_and_freezes() {
    let (tasks, faults) = sized((2000, 4), (20_000, 20));
    let mut masters = Masters::start(&["--heartbeat", "1s", "--unreachable-after", "5s"]);
    let _workers = ["a", "b"].map(|name| masters.worker(name, &["--slots", "4"]));
    // A share is let through for each fault, so that every one strikes while tasks flow.
    let share = tasks / (faults + 1) + 1;
    let body = format!(
        "[ -e $T/go$((FINBACK_ITEM / {share})) ] || gate go$((FINBACK_ITEM / {share})); echo $FINBACK_ITEM >> $T/ran"
    );
    let run = masters.submit(&format!("tasks: {{t: {{foreach: range({tasks}), run: '{body}'}}}}"));
    for round in 0..faults {
        let leader = masters.leader();
        let fate = [Fate::Killed, Fate::Frozen, Fate::Frozen, Fate::Killed][round % 4];
        masters.write(&format!("go{round}"), "");
        masters.await_lines("ran", round * share + share / 3);
        befall(&mut masters, leader, fate);
        revive(&mut masters, leader, fate);
    }
    masters.write(&format!("go{faults}"), "");
    let status = masters.wait(&run, "succeeded");
    assert!(
        status["tasks"].as_array().unwrap()[1..].iter().all(|task| task["attempts"]
            .as_array()
            .unwrap()
            .len()
            == 1)
    );
    let ran = masters.lines("ran");
    assert_eq!((ran.len(), BTreeSet::from_iter(&ran).len()), (tasks, tasks));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_fleet_leaves_a_master_that_hangs_with_its_connections_open() {
    let mut masters = Masters::start(&[]);
    let count = sized(16, 500);
    let workers: Vec<_> = (0..count).map(|n| masters.worker(&format!("w{n}"), &["--slots", "1"])).collect();
    // So many tasks at a gate would take every core, since it polls.
    let lock = std::fs::File::create(masters.path("lock")).unwrap();
    lock.lock().unwrap();
    let task = format!("{{run: 'begin; mark busy; flock -s {} true'}}", masters.path("lock").display());
    let run = masters.submit(&many(count / 4, &task));
    masters.await_lines("busy", count / 4);
    befall(&mut masters, 0, Fate::Frozen);
    until("all have found the other", || {
        let listed = masters.owner_at(1).get("/api/v1/workers").json();
        let listed = listed.as_array().cloned().unwrap_or_default();
        assert!(listed.len() <= count && listed.iter().all(|worker| worker["state"] != "lost"));
        listed.iter().filter(|worker| worker["state"] == "live").count() == count
    });
    revive(&mut masters, 0, Fate::Frozen);
    lock.unlock().unwrap();
    masters.wait(&run, "succeeded");
    assert_eq!(masters.lines("busy").len(), count / 4);
    assert!(workers.iter().all(|worker| worker.stderr().matches("registered with").count() <= 3));
    assert!(Cluster::peak_memory(masters.process(1).pid()) < 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_schedule_fires_twice_or_overlaps_while_masters_die() {
    // Longer than a failover may take, so that no firing counts as missed.
    const PERIOD: i64 = 11;
    let mut masters = Masters::start(&[]);
    let _worker = masters.worker("w", &["--slots", "4"]);
    let count = sized(40, 200);
    let schedule = format!("schedule: {{every: {PERIOD}s, timezone: UTC, missed: skip, overlap: allow}}");
    for n in 0..count {
        masters.write(
            &format!("jobs/j{n}.yaml"),
            format!("{schedule}\ntasks: {{t: {{run: 'echo j{n} $FINBACK_SCHEDULED_AT >> $T/fired'}}}}"),
        );
    }
    masters.write(
        "jobs/slow.yaml",
        "schedule: {every: 1s, timezone: UTC}\ntasks: {slow: {run: 'begin; gate go'}}",
    );
    masters.ok(&["apply", "jobs"]);
    // Just before a firing, within one, and just after.
    for (leader, offset) in [(0, PERIOD * 1000 - 100), (1, 0), (0, 150)] {
        let phase = || (jiff::Timestamp::now().as_millisecond() - offset).rem_euclid(PERIOD * 1000);
        until("it is before that time", || phase() > 2000);
        until("it is that time", || phase() < 2000);
        befall(&mut masters, leader, Fate::Killed);
        revive(&mut masters, leader, Fate::Killed);
    }
    let names: Vec<_> = (0..count).map(|n| format!("j{n}")).chain(["slow".into()]).collect();
    masters.ok(&["pause"].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>());
    masters.write("go", "");
    until("all runs have ended", || masters.json(&["runs", "--state", "running"]) == json!([]));

    assert_eq!(masters.lines("slow.starts").len(), 1);
    let fired = masters.lines("fired");
    let second = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_second();
    for name in &names[..count] {
        let times = fired.iter().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let mut times: Vec<_> = times.map(second).collect();
        assert!(!times.is_empty());
        // A busy machine may not have started one firing's run by the next firing.
        for skipped in masters.get(&format!("workflows/{name}"))["skipped"].as_array().unwrap() {
            assert_has(&skipped["reason"], "was still waiting for a worker");
            let [first, last] = ["first", "last"].map(|end| second(skipped[end].as_str().unwrap()));
            times.extend((first..=last).step_by(PERIOD as usize));
        }
        times.sort();
        assert!(
            times.len() >= 3 && times.windows(2).all(|pair| pair[1] - pair[0] == PERIOD),
            "{name}: {times:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_serves_the_console_and_the_api_and_shares_sessions_secrets_and_the_join_token() {
    let mut masters = Masters::start(&[]);
    masters.add_user("ana", "operator");
    masters.set_secret("KEY", "hunter22").exits(0);
    let ana = Visitor::at(masters.web(1)).signed_in("ana");
    assert_has(ana.get("/workers").body, &masters.rpc(1).to_string());
    assert_eq!(masters.get("audit?find=ana")[0]["address"], masters.get("audit?find=secret")[0]["address"]);
    assert_eq!(Visitor::at(masters.web(1)).get("/api/v1/runs").status, 401);
    assert_eq!(Visitor::at(masters.web(1)).get("/readyz").status, 200);

    masters.write("old-token", masters.join_token().reveal());
    let token = masters.ok(&["rotate-token"]).stdout;
    until("the standby has the new token", || masters.lines("data2/join-token") == [token.trim()]);
    masters.write("first-only", token.replace(&format!(",{}", masters.rpc(1)), ""));
    let _worker =
        masters.join("w", &mut masters.command(&["worker", "--join-file", "first-only", "--data", "w"]));
    masters.await_lines("w/masters", 2);
    masters
        .feed(
            PASSWORD,
            &mut masters.command(&[
                "login",
                &format!("http://{}", masters.web(0)),
                "-u",
                "ana",
                "--config",
                "ana.toml",
            ]),
        )
        .exits(0);

    masters.processes[0] = None;
    masters.write("job.yaml", "tasks: {t: {secrets: KEY, run: '[ $KEY = hunter22 ]'}}");
    eventually("a command gets through", || {
        Some(()).filter(|()| masters.run(&["--config", "ana.toml", "submit", "job.yaml", "--wait"]).code == 0)
    });
    assert_eq!(ana.get("/api/v1/me").json()["user"], "ana");
    assert_has(
        masters.run(&["worker", "--join-file", "old-token", "--data", "late"]).exits(3).stderr,
        "has been rotated",
    );
    let dump =
        masters.postgres().ask("SELECT s::text FROM settings s UNION ALL SELECT c::text FROM cluster c");
    assert!(
        !dump.contains(&masters.lines("data/identity/secret-key")[0])
            && !dump.contains(&masters.join_token().secret.reveal())
    );

    masters.links[1].set(Flow::Cut);
    until("it is not ready", || {
        Visitor::at(masters.web(1)).get("/readyz").body.contains("cannot reach its database")
    });
    assert_eq!(Visitor::at(masters.web(1)).get("/healthz").status, 200);
}
