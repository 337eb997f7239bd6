//! What is particular to PostgreSQL and S3. The other tests run on PostgreSQL too, with `FINBACK_TEST_POSTGRES`.

use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn masters_that_start_together_migrate_once_and_strangers_are_turned_away() {
    let mut masters = Masters::prepare(&[]);
    for name in &["shared", "data", "data2"] {
        std::fs::create_dir(masters.path(name)).unwrap();
    }
    for data in ["data", "data2"] {
        std::os::unix::fs::symlink("../shared", masters.path(data).join("identity")).unwrap();
    }
    masters.processes = [0, 1].map(|which| Some(masters.launch(&mut masters.command_of(which))));
    until("one stands by", || (0..2).any(|which| masters.process(which).stderr().contains("standing by")));
    assert_eq!(masters.postgres().ask("SELECT count(*), (SELECT epoch FROM leader) FROM migrations"), "2|1");

    let url = masters.postgres().url();
    let refusal = |options: &[&str]| {
        masters
            .run(&[&["master", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"], options].concat())
            .exits(2)
            .stderr
    };
    assert_has(refusal(&["--data", "other", "--db", &url]), "copy the folder `identity`");
    assert!(!masters.path("other/identity").exists());
    let wrong = refusal(&["--data", "other", "--db", &url.replace("pass-word", "wr0ng")]);
    assert!(wrong.contains("password authentication failed") && !wrong.contains("wr0ng"), "{wrong}");
    assert_has(refusal(&["--data", "other", "--db", "mysql://db"]), "write it as postgres://");
    assert_has(refusal(&["--data", "other", "--db", &url, "--storage", "s3://results"]), "AWS_ACCESS_KEY_ID");
    assert_has(masters.run(&["backup", "copy"]).exits(2).stderr, "pg_dump");
    masters.ok(&["pool", "set", "p", "1"]);
    for mut master in masters.processes.each_mut().map(|it| it.take().unwrap()) {
        master.signal(Signal::SIGTERM);
        master.finish().exits(0);
    }
    masters.postgres().ask("CREATE DATABASE other");
    let elsewhere = masters.run(&[
        "master",
        "--data",
        ["data2", "data"][usize::from(masters.lines("data/uses-postgres") != ["0"])],
        "--db",
        &url.replace("5432/postgres", "5432/other"),
    ]);
    assert_has(elsewhere.exits(2).stderr, "this database is empty");
    masters.postgres().ask("INSERT INTO migrations VALUES (3)");
    assert_has(masters.run(&["master"]).exits(2).stderr, "name that with --db");
    assert_has(masters.launch(&mut masters.command_of(0)).finish().exits(2).stderr, "from a newer Finback");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_usual_variables_and_files_say_how_to_connect() {
    let postgres = Postgres::start();
    let sandbox = Sandbox::new();
    let host = postgres.address.ip().to_string();
    let roots = postgres.sandbox.path("root.crt").display().to_string();
    let link = Proxy::from([127, 0, 0, 1].into(), postgres.address);
    let port = link.address.split_once(':').unwrap().1;
    sandbox.write(".pgpass", "*:*:postgres:tester:pass-word\r\n");
    let check = |url: &str, variables: &[(&str, &str)]| {
        let mut doctor = sandbox.command(&["doctor", "--db", url]);
        sandbox
            .launch(
                doctor
                    .envs([("PGUSER", "tester"), ("PGDATABASE", "postgres")])
                    .envs(variables.iter().copied()),
            )
            .finish()
            .stdout
    };
    assert_has(check("postgres://", &[("PGHOST", &host)]), "chmod 600");
    assert!(sandbox.program("chmod").args(["600", ".pgpass"]).status().unwrap().success());
    assert_has(check("postgres://", &[("PGHOST", &host)]), "lets this master in, with TLS");
    assert_has(
        check("postgres://127.0.0.1", &[("PGPORT", port), ("PGSSLMODE", "disable")]),
        "lets this master in, without TLS",
    );
    assert_has(
        check(&format!("postgres://{host}"), &[("PGPASSWORD", "wrong")]),
        "password authentication failed",
    );
    assert_has(check(&format!("postgres://{host}?sslmode=verify-full"), &[]), "invalid peer certificate");
    assert_has(
        check(&format!("postgres://{host}?sslmode=verify-ca&sslrootcert={roots}"), &[]),
        "lets this master in",
    );
    assert_has(
        check(&format!("postgres://{host}?sslmode=verify-full"), &[("PGSSLROOTCERT", &roots)]),
        "not valid for name",
    );
    assert_has(
        check(
            &format!("postgres://db.example?hostaddr={host}&sslmode=verify-full"),
            &[("PGSSLROOTCERT", &roots)],
        ),
        "lets this master in",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_answer_is_lost_is_applied_once() {
    let mut masters = Masters::prepare(&[]);
    masters.start_one(0);
    let _worker = masters.worker("w", &[]);
    masters.apply("job", "tasks: {t: {run: 'mark ran $FINBACK_RUN'}}");
    masters.wait(&masters.start_run("job", &[]), "succeeded");
    // It holds a commit up, so that the link can be broken exactly then.
    masters.postgres().ask(
        "CREATE TABLE hold (); CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN WHILE EXISTS (SELECT FROM finback.hold) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON runs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()",
    );
    for (runs, goes_through) in [(2, true), (3, false)] {
        masters.postgres().ask("INSERT INTO hold DEFAULT VALUES");
        let mut start = masters.spawn(&["start", "job", "--wait"]);
        let lingering = || {
            masters
                .postgres()
                .ask("SELECT string_agg(pid::text, '') FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        };
        let first = eventually("the commit is under way", || Some(lingering()).filter(|pid| !pid.is_empty()));
        if goes_through {
            masters.links[0].set(Flow::RepliesStalled);
            masters.postgres().ask("DELETE FROM hold");
            until("it has gone through", || {
                masters.postgres().ask("SELECT count(*) FROM runs") == runs.to_string()
            });
        }
        masters.links[0].set(Flow::Cut);
        until("the link is down", || {
            masters.process(0).stderr().lines().last().unwrap().contains("keeps trying")
        });
        masters.links[0].set(Flow::Open);
        until("the first try has ended", || !lingering().contains(&first));
        masters.postgres().ask("DELETE FROM hold");
        start.finish().exits(0);
        assert_eq!((masters.runs_of("job").len(), masters.lines("ran").len()), (runs, runs));
        until("it has noticed", || {
            masters.process(0).stderr().lines().last().unwrap().contains("answers again")
        });
    }
    assert_eq!(masters.postgres().ask("SELECT epoch FROM leader"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_crashes_loses_nothing_and_one_that_goes_back_in_time_has_its_runs_held() {
    let mut cluster = Cluster::prepare_on(Some(Postgres::start()), &[]);
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {a: {run: 'begin; gate go'}, b: {needs: a, when: always, run: begin}}");
    cluster.await_task(&run, "a", "running: running");
    let mut postgres = cluster.postgres.take().unwrap();
    postgres.run("pg_dump", "-f dump.sql");
    postgres.halt();
    postgres.run("/bin/cp", "-a db replica");
    until("the master has given up the lead", || cluster.master().stderr().contains("lost the lead"));
    cluster.write("go", "");
    postgres.resume();
    until("it leads again", || cluster.master().stderr().matches("this master leads").count() == 2);
    cluster.wait(&run, "succeeded");

    postgres.halt();
    postgres.run("/bin/rm", "-r db");
    postgres.run("/bin/mv", "replica db");
    postgres.resume();
    until("the run is held", || cluster.master().stderr().matches("this master leads").count() == 3);
    assert_eq!(cluster.status(&run)["state"], "held");

    cluster.kill_master();
    postgres.ask("DROP SCHEMA finback CASCADE");
    postgres.run("psql", "-Xq -f dump.sql");
    cluster.write("data/uses-postgres", "0");
    cluster.postgres = Some(postgres);
    cluster.start_master();
    assert_eq!(cluster.status(&run)["state"], "held");
    assert_eq!([cluster.lines("a.starts").len(), cluster.lines("b.starts").len()], [1, 1]);
}

const PRODUCER: &str = "files: [script.sh]
tasks:
  make: {run: 'sh script.sh > rows; cat rows; mark made; gate go; echo end', artifacts: [rows]}
  use: {needs: make, on: {worker: b}, run: 'gate more; cksum < rows'}
defaults: {on: {worker: a}}";

fn logs_and_artifacts_outlive_a_failover_and_then_retention(
    mut masters: Masters,
    stored_bytes: impl Fn(&Masters) -> u64,
) {
    masters.cluster.options.extend(["--retention", "1s", "--keep-runs", "1"].map(String::from));
    masters.start_both();
    let _workers = ["a", "b"].map(|name| masters.worker(name, &[]));
    masters.write("script.sh", "seq 1500000");
    masters.write("job.yaml", PRODUCER);
    let run = masters.ok(&["submit", "job.yaml"]).stdout.trim().to_owned();
    let rows: String = (1..=1_500_000).map(|n| format!("{n}\n")).collect();
    until("the log is whole so far", || masters.log(&run, "make") == rows);

    masters.processes[0] = None;
    masters.write("go", "");
    masters.await_leader(1);
    masters.start_one(0);
    masters.await_task(&run, "use", "running: running");
    masters.process(1).signal(Signal::SIGTERM);
    masters.await_leader(0);
    masters.write("more", "");
    masters.wait(&run, "succeeded");
    assert!(masters.log(&run, "make") == rows.clone() + "end\n");
    assert_has(masters.log(&run, "use"), &rows.len().to_string());
    masters.ok(&["artifacts", &run, "make", "--out", "fetched"]);
    assert!(std::fs::read_to_string(masters.path("fetched/rows")).unwrap() == rows);
    // On a busy machine one search covers only a mebibyte.
    assert_has(
        masters.owner_at(0).get(&format!("/runs/{run}?task=make&find=1234567&from=8000000")).body,
        "1 line with “1234567”",
    );
    assert!((2..3).contains(&(stored_bytes(&masters) / rows.len() as u64)));
    assert!(
        !masters.path("data/logs").exists()
            && std::fs::read_dir(masters.path("data2/files")).unwrap().count() == 0
    );

    masters.write("job.yaml", "tasks: {t: {run: 'true'}}");
    masters.ok(&["submit", "job.yaml", "--wait"]);
    until("all is deleted", || stored_bytes(&masters) == 0);
}

fn bytes_in_postgres(masters: &Masters) -> u64 {
    masters.postgres().ask("SELECT coalesce(sum(length(bytes)), 0) FROM pieces").parse().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn logs_and_artifacts_live_in_postgresql() {
    logs_and_artifacts_outlive_a_failover_and_then_retention(Masters::prepare(&[]), bytes_in_postgres);
}

#[test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
fn logs_and_artifacts_live_in_a_bucket() {
    let (s3, mut masters) = (S3::start(), Masters::prepare(&["--storage", "s3://results/my cluster"]));
    masters.cluster.environment = s3.variables();
    let refusal =
        masters.launch(masters.command_of(0).env("AWS_SECRET_ACCESS_KEY", "wrong")).finish().exits(2);
    assert_has(refusal.stderr, "cannot use s3://results/my cluster");
    logs_and_artifacts_outlive_a_failover_and_then_retention(masters, |masters| {
        assert_eq!(bytes_in_postgres(masters), 0);
        s3.bytes()
    });
}

#[test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
fn results_arrive_while_the_bucket_hangs_and_tasks_see_none_of_the_masters_passwords() {
    let (s3, mut cluster) =
        (S3::start(), Cluster::prepare_on(Some(Postgres::start()), &["--storage", "s3://results"]));
    cluster.environment = [s3.variables(), vec![("PGPASSWORD", "pass-word".into())]].concat();
    let _up = cluster.join("up", &mut cluster.master_command("up"));
    assert!(!cluster.ok(&["exec", "--", "env"]).stdout.contains("pass-word"));
    s3.signal(Signal::SIGSTOP);
    let run = cluster.submit("tasks: {t: {run: seq 100000}, next: {needs: t, run: 'true'}}");
    cluster.wait(&run, "succeeded");
    s3.signal(Signal::SIGCONT);
    let printed: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    // Up to 16 KiB of its end may have come with the result.
    until("the log is stored", || s3.bytes() + (16 << 10) >= printed.len() as u64);
    assert!(cluster.log(&run, "t") == printed);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_is_noticed_on_a_server_where_its_tables_get_the_same_numbers() {
    let mut cluster = Cluster::prepare_on(Some(Postgres::start()), &[]);
    cluster.start_master();
    let run = cluster.submit("tasks: {t: {run: 'true'}}");
    for _ in 0..2 {
        cluster.kill_master();
        let old = cluster.postgres.take().unwrap();
        let new = Postgres::of_its_own();
        old.run("pg_dump", "--schema finback -f dump.sql");
        new.sandbox.write("copy.sql", std::fs::read(old.sandbox.path("dump.sql")).unwrap());
        new.run("psql", "-Xq -f copy.sql");
        cluster.postgres = Some(new);
        cluster.write("data/uses-postgres", "0");
        cluster.start_master();
        assert_eq!(cluster.status(&run)["state"], "held");
        cluster.ok(&["release", &run]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_that_no_synchronous_replica_has_is_not_acknowledged() {
    let mut cluster = Cluster::prepare_on(Some(Postgres::start()), &[]);
    cluster.start_master();
    let postgres = cluster.postgres.as_ref().unwrap();
    let _worker = cluster.worker("w", &[]);
    let want_replica = |name: &str| {
        postgres.ask(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        postgres.ask("SELECT pg_reload_conf()");
    };
    want_replica("absent");
    // The server's own processes take a moment to hear of it.
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let mut command = eventually("a commit waits", || {
        let mut command = cluster.spawn(&["pool", "set", "p", "1"]);
        let waits = || postgres.ask(&format!("SELECT count(*) {waiting}")) == "1";
        until("it waits or ends", || command.has_exited() || waits());
        Some(command).filter(|_| waits())
    });
    for _ in 0..4 {
        until("a commit waits again", || {
            postgres.ask(&format!("SELECT count(pg_terminate_backend(pid, 5000)) {waiting}")) == "1"
        });
        assert!(!command.has_exited());
    }
    want_replica("");
    command.finish().exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_hangs_is_passed_over_and_a_leader_that_is_locked_out_hands_over() {
    let mut masters = Masters::start(&[]);
    let hung = Proxy::from([127, 0, 0, 1].into(), masters.postgres().address);
    hung.set(Flow::Stalled);
    masters.postgres().ask("CREATE ROLE second SUPERUSER LOGIN PASSWORD 'pass-word'");
    let url = Postgres::url_at(format!("{},{}", hung.address, masters.links[1].address))
        .replace("tester", "second");
    masters.processes[1] = None;
    masters.processes[1] = Some(masters.launch(masters.command_of(1).env("FINBACK_DB", url)));
    until("it stands by", || masters.process(1).stderr().contains("standing by"));
    // All but the connection of the first master's renewals.
    masters.postgres().ask(
        "ALTER ROLE tester PASSWORD 'changed'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE application_name LIKE 'finback %' AND (usename = 'second' OR query !~ 'leader|masters|settings')",
    );
    until("a change gets through", || masters.run(&["pool", "set", "p", "1"]).code == 0);
    assert_has(masters.process(1).stderr(), "this master leads");
    assert!(!masters.processes[0].as_mut().unwrap().has_exited());
}
