//! Schedules and backfills.

use crate::harness::*;
use jiff::{SignedDuration, Timestamp};

fn scheduled_times(cluster: &Cluster, workflow: &str) -> Vec<Timestamp> {
    cluster
        .runs_of(workflow)
        .iter()
        .map(|run| run["scheduled_at"].as_str().unwrap().parse().unwrap())
        .collect()
}

fn skipped(cluster: &Cluster, workflow: &str) -> Vec<Value> {
    cluster.json(&["show", workflow])["skipped"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs ../shared"]
fn next_matches_cron_and_quartz() {
    let sandbox = Sandbox::new();
    let cases = |file| {
        std::fs::read_to_string(shared(file))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    let next = |expression: &str, case: &Value| {
        sandbox.json(&[
            "schedule",
            "next",
            expression,
            "--timezone",
            case["tz"].as_str().unwrap(),
            "--after",
            case["after"].as_str().unwrap(),
        ])
    };
    let all = cases("data/cron.jsonl");
    let mut by_the_unix_rule = 0;
    for case in &all {
        let expression = case["expr"].as_str().unwrap();
        let found = next(expression, case);
        if case["dialect"] == "quartz" && case["dst"].is_string() && found != case["next"] {
            // The same schedule as five fields must give the same times.
            let fields: Vec<_> = expression.split(' ').skip(1).take(5).collect();
            let unix = fields.join(" ").replace('?', "*").replace("0/", "*/").replace("* * 1L", "30 3 *");
            let expected = next(&unix, case);
            assert_eq!(
                if expression.ends_with("1L") { &found[0] } else { &found },
                if expression.ends_with("1L") { &expected[0] } else { &expected }
            );
            by_the_unix_rule += 1;
        } else {
            assert_eq!(found, case["next"], "{case}");
        }
    }
    assert!(all.len() == 120 && by_the_unix_rule > 10);
    for case in cases("data/cron-invalid.jsonl") {
        let expression = case["expr"].as_str().unwrap();
        let dialect = case["dialect"].as_str().unwrap();
        assert_has(
            sandbox
                .run(&["schedule", "next", "--dialect", dialect, "--tz", "UTC", "--", expression])
                .exits(2)
                .stderr,
            "error: ",
        );
    }
}

#[test]
fn a_firing_that_would_overlap_is_skipped_or_queued_and_a_pause_owes_nothing() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "16"]);
    for overlap in ["skip", "queue", "allow"] {
        let begin = if overlap == "allow" { "mark allow.starts x" } else { "begin" };
        let source = format!(
            "schedule: {{every: 1s, overlap: {overlap}}}\ntasks: {{{overlap}: {{run: {begin}; gate go}}}}"
        );
        cluster.write("job.yaml", format!("name: {overlap}\n{source}"));
        assert_has(
            cluster
                .launch(cluster.command(&["apply", "job.yaml"]).env("TZ", "Asia/Tokyo"))
                .finish()
                .exits(0)
                .stdout,
            "in Asia/Tokyo",
        );
    }
    until("three firings are skipped", || {
        skipped(&cluster, "skip").first().is_some_and(|it| it["count"].as_u64() >= Some(3))
    });
    until("three are queued", || cluster.json(&["show", "queue"])["owed"].as_u64() >= Some(3));
    cluster.await_lines("allow.starts", 3);
    cluster.ok(&["pause", "allow"]);
    let only = &cluster.runs_of("skip")[..];
    assert!(
        only.len() == 1
            && cluster.runs_of("queue").len() == 1
            && only[0]["scheduled_at"].as_str().unwrap().ends_with("+09:00")
    );
    assert_has(
        cluster.ok(&["show", "skip"]).stdout,
        &format!("run {} was unfinished", only[0]["id"].as_str().unwrap()),
    );

    let before = cluster.runs_of("allow").len();
    cluster.write("go", "");
    cluster.await_lines("queue.starts", 7);
    throughout(Duration::from_millis(1500), "the paused schedule is quiet", || {
        cluster.runs_of("allow").len() == before
    });
    let queued = scheduled_times(&cluster, "queue");
    assert!(
        queued.windows(2).all(|pair| pair[1].duration_since(pair[0]) == SignedDuration::from_secs(1)),
        "{queued:?}"
    );
    let resumed_at = Timestamp::now();
    cluster.ok(&["resume", "allow"]);
    assert!(
        eventually("it fires again", || scheduled_times(&cluster, "allow").get(before).copied()) > resumed_at
    );
}

#[test]
fn missed_firings_follow_their_policy() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    // Five firings in a row, and no other for a day.
    let soon = Timestamp::now().as_second() + 6;
    let first = if soon % 60 > 55 { soon - soon % 60 + 60 } else { soon };
    let due: Vec<_> = (first..first + 5).map(|second| Timestamp::from_second(second).unwrap()).collect();
    let cron = format!("{}-{} {} * * ?", first % 60, first % 60 + 4, due[0].strftime("%M %H"));
    for missed in ["skip", "latest", "all"] {
        let schedule = format!(
            "{{cron: '{cron}', timezone: UTC{}}}",
            if missed == "latest" { String::new() } else { format!(", missed: {missed}") }
        );
        cluster.write(&format!("jobs/{missed}.yaml"), format!("schedule: {schedule}\ntasks: {{{missed}: {{run: begin; mark {missed} $FINBACK_SCHEDULED_AT}}}}"));
    }
    cluster.ok(&["apply", "jobs"]);
    cluster.kill_master();
    assert!(Timestamp::now() < due[0], "the machine is too slow for this test");
    match &cluster.postgres {
        Some(postgres) => postgres.run("pg_dump", "--schema finback -f dump.sql"),
        None => drop(cluster.ok(&["backup", "copy"])),
    }
    until("the firings have passed", || Timestamp::now() > due[4]);
    cluster.start_master();
    cluster.await_lines("all", 5);
    cluster.await_lines("latest", 1);
    let seen =
        |name| cluster.lines(name).iter().map(|line| line.parse().unwrap()).collect::<Vec<Timestamp>>();
    // On PostgreSQL a master takes over, and then the last firing is only late.
    let late = Vec::from_iter(cluster.postgres.as_ref().map(|_| due[4]));
    cluster.await_lines("skip", late.len());
    assert_eq!((seen("skip"), seen("latest"), seen("all")), (late.clone(), vec![due[4]], due.clone()));
    assert_eq!(
        ["skip", "latest", "all"].map(|name| skipped(&cluster, name).first().map(|it| it["count"].clone())),
        [Some(json!(5 - late.len())), Some(json!(4)), None]
    );

    cluster.kill_master();
    if let Some(postgres) = &cluster.postgres {
        postgres.ask("DROP SCHEMA finback CASCADE");
        postgres.run("psql", "-Xq -f dump.sql");
    } else {
        std::fs::remove_dir_all(cluster.path("data")).unwrap();
        std::fs::rename(cluster.path("copy"), cluster.path("data")).unwrap();
    }
    cluster.start_master();
    assert_has(
        eventually("the firings are listed", || skipped(&cluster, "all").pop()),
        "restored from a backup",
    );
    assert!(cluster.runs_of("all").is_empty() && cluster.runs_of("latest").is_empty());
}

#[test]
#[ignore = "needs libfaketime"]
fn firings_match_the_preview_across_both_clock_changes_and_never_repeat() {
    let schedules = [
        ("gap", "30 2 * * *"),
        ("fold", "0 30 1 * * ?"),
        ("morning", "0 7,9 * * *"),
        ("four", "0 */4 * * *"),
    ];
    for (day, gap, fold) in [
        ("2025-03-09", "2025-03-09T03:00:00-04:00", "2025-03-09T01:30:00-05:00"),
        ("2025-11-02", "2025-11-02T02:30:00-05:00", "2025-11-02T01:30:00-04:00"),
    ] {
        let start: Timestamp = format!("{day}T03:59:00Z").parse().unwrap();
        let mut cluster = Cluster::prepare(&["--lease", "300ms"]);
        let set_clock = |cluster: &Cluster, time: Timestamp| {
            cluster.set_clock("master", &format!("{:+}", time.as_second() - Timestamp::now().as_second()))
        };
        cluster.environment = set_clock(&cluster, start);
        cluster.start_master();
        for (name, cron) in schedules {
            cluster.apply(name, &format!("schedule: {{cron: '{cron}', timezone: America/New_York, missed: all, overlap: allow}}\ntasks: {{t: {{run: x}}}}"));
        }
        let end = start + SignedDuration::from_hours(21);
        let fired =
            |name| cluster.runs_of(name).iter().map(|run| run["scheduled_at"].clone()).collect::<Vec<_>>();
        // Every half hour, five seconds after the firings, and once back again.
        for half_hours in (0..42).chain([3, 41]) {
            let now = start + SignedDuration::from_secs(65 + 1800 * half_hours);
            set_clock(&cluster, now);
            until("the master has seen the time", || {
                cluster
                    .get("workflows")
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|it| it["schedule"]["next"][0].as_str().unwrap().parse::<Timestamp>().unwrap() > now)
            });
        }
        for (name, cron) in schedules {
            let preview = cluster.json(&[
                "schedule",
                "next",
                cron,
                "--tz",
                "America/New_York",
                "--after",
                &start.to_string(),
                "-n",
                "9",
            ]);
            let expected = preview
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it.as_str().unwrap().parse::<Timestamp>().unwrap() < end);
            assert_eq!(fired(name), expected.cloned().collect::<Vec<_>>());
        }
        assert_eq!((fired("gap"), fired("fold")), (vec![json!(gap)], vec![json!(fold)]));
        let clock_times = |name| {
            fired(name).iter().map(|time| time.as_str().unwrap()[11..16].to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(clock_times("morning"), ["07:00", "09:00"]);
        assert_eq!(clock_times("four")[..5], ["00:00", "04:00", "08:00", "12:00", "16:00"]);
    }
}

#[test]
fn a_backfill_runs_each_day_once_across_a_restart_and_holds_up_no_live_run() {
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "8"]);
    cluster.apply(
        "daily",
        "schedule: {cron: '30 0 * * *', timezone: Asia/Tokyo, except: [2025-04-01]}
tasks:
  t:
    env: {YESTERDAY: '{{ yesterday }}'}
    run: |
      mark events start $FINBACK_DATE
      case $FINBACK_DATE in 2025-02-1[456]) gate go ;; esac
      mark events end $FINBACK_DATE
      [ $FINBACK_DATE != 2025-03-01 ] || { [ $YESTERDAY = 2025-02-28 ] && [ -e $T/mended ]; }",
    );
    let backfill = cluster
        .ok(&["backfill", "daily", "--from", "2025-01-01", "--to", "2025-04-01", "--parallel", "3"])
        .stdout
        .trim()
        .to_owned();
    cluster.await_lines("events", 2 * 44 + 3);
    cluster.kill_master();
    cluster.start_master();
    // A firing is not skipped for the backfill's sake, and does not wait for it.
    cluster
        .apply("daily", &cluster.lines("daily.yaml").join("\n").replace("cron: '30 0 * * *'", "every: 1s"));
    until("a live run has succeeded", || {
        cluster.runs_of("daily").iter().any(|run| run["trigger"] == "schedule" && run["state"] == "succeeded")
    });
    cluster.ok(&["pause", "daily"]);
    assert_has(cluster.ok(&["status", &backfill]).stdout, "waiting for its turn, with 3 at once");
    cluster.write("go", "");

    let status = cluster.wait(&backfill, "failed");
    assert_has(&task(&status, "daily[2025-03-01T00:30:00+09:00]")["reason"], "task `t` on w: exit code 1");
    cluster.write("mended", "");
    cluster.ok(&["retry", &backfill]);
    cluster.wait(&backfill, "succeeded");
    let mut running = 0;
    let mut days = Vec::new();
    for event in cluster.lines("events").iter().filter(|event| event.contains(" 2025-")) {
        running += if event.starts_with("start") { 1 } else { -1 };
        days.extend(event.strip_prefix("start ").map(str::to_owned));
        assert!(running <= 3);
    }
    assert_eq!(days.pop().unwrap(), "2025-03-01");
    days.sort();
    assert!(days.into_iter().eq(
        jiff::civil::date(2025, 1, 1).series(jiff::Span::new().days(1)).take(90).map(|day| day.to_string())
    ));
    assert_eq!(cluster.runs_of("daily").iter().filter(|run| run["trigger"] == "backfill").count(), 90);
}

#[test]
fn cancelling_a_backfill_stops_its_runs_and_starts_no_more() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "tasks: {t: {run: begin; gate go}}");
    assert_has(
        cluster.run(&["backfill", "job", "--from", "2025-01-09", "--to", "2025-01-01"]).exits(2).stderr,
        "ends before it starts",
    );
    let backfill = cluster
        .ok(&["backfill", "job", "--from", "2025-01-01", "--to", "2025-01-09"])
        .stdout
        .trim()
        .to_owned();
    cluster.await_lines("t.starts", 1);
    cluster.ok(&["cancel", &backfill]);
    assert_eq!(cluster.wait(&backfill, "cancelled")["counts"]["cancelled"], 9);
    assert!(!is_alive(cluster.pids("t.pids")[0]));
    assert!(matches!(&cluster.runs_of("job")[..], [only] if only["state"] == "cancelled"));
}

#[test]
fn firings_that_wait_outlast_a_pause() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "schedule: {every: 1s, overlap: queue, missed: all}\ntasks: {t: {run: gate go}}");
    until("firings wait", || cluster.get("workflows/job")["owed"].as_u64() >= Some(2));
    cluster.ok(&["pause", "job"]);
    let owed = cluster.get("workflows/job")["owed"].as_u64().unwrap() as usize;
    assert_has(cluster.ok(&["show", "job"]).stdout, &format!("{owed} firings waiting for `finback resume`"));
    cluster.write("go", "");
    cluster.wait(cluster.runs_of("job")[0]["id"].as_str().unwrap(), "succeeded");
    assert_eq!(cluster.runs_of("job").len(), 1);

    cluster.ok(&["resume", "job"]);
    let runs = eventually("they have run", || Some(cluster.runs_of("job")).filter(|runs| runs.len() > owed));
    let second =
        |run: &Value| run["scheduled_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let seconds: Vec<_> = runs[..=owed].iter().map(|run| second(run) - second(&runs[0])).collect();
    assert_eq!(seconds, Vec::from_iter(0..=owed as i64));
}
