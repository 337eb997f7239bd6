//! A real PgBouncer between Finback and PostgreSQL.

use super::sql::{check_sql, check_transactions, check_values};
use crate::harness::*;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

/// It listens beside its server, and passes on the database `postgres`.
struct PgBouncer {
    url: String,
    _process: Process,
}

impl PgBouncer {
    fn start(server: &Postgres, port: u16, settings: &str) -> Self {
        let sandbox = &server.sandbox;
        let host = server.address.ip();
        sandbox.write("users.txt", "\"tester\" \"pass-word\"\n");
        let config = format!(
            "[databases]\npostgres = host={host}\n[pgbouncer]\nlisten_addr = {host}\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = md5\nauth_file = users.txt\n{settings}\n"
        );
        let file = format!("{port}.ini");
        sandbox.write(&file, config);
        // It refuses to run as root.
        let owner = sandbox.root().metadata().unwrap();
        let mut command = sandbox.program("/usr/sbin/pgbouncer");
        let mut process = sandbox.launch(command.arg(file).uid(owner.uid()).gid(owner.gid()));
        until("PgBouncer is up", || {
            assert!(!process.has_exited());
            process.stderr().contains("process up")
        });
        Self { url: Postgres::url_at(format!("{host}:{port}")), _process: process }
    }
}

#[test]
#[ignore = "needs root, PostgreSQL and PgBouncer"]
fn sql_tasks_work_through_pgbouncer_in_transaction_mode() {
    let sandbox = Sandbox::new();
    let server = Postgres::start();
    // Each transaction goes to another of the sessions.
    let settings =
        "pool_mode = transaction\ndefault_pool_size = 3\nmin_pool_size = 3\nserver_round_robin = 1";
    let pooler = PgBouncer::start(&server, 6432, settings);
    check_sql(&sandbox, &pooler.url, r#"{"day":null,"id":"1","name":"first"}"#);
    check_values(&sandbox, &server, &pooler.url);
    check_transactions(&sandbox, &server, &pooler.url);
}

#[test]
#[ignore = "needs root, PostgreSQL and PgBouncer"]
fn a_master_refuses_a_pooler_that_shares_sessions_and_leaves_them_as_they_were() {
    let sandbox = Sandbox::new();
    let server = Postgres::start();
    let modes = [
        "pool_mode = transaction\ndefault_pool_size = 1",
        "pool_mode = transaction\ndefault_pool_size = 2\nmin_pool_size = 2\nserver_round_robin = 1",
        "pool_mode = statement",
    ];
    for (port, settings) in (6432..).zip(modes) {
        let pooler = PgBouncer::start(&server, port, settings);
        let arguments = ["master", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--db", &pooler.url];
        assert_has(sandbox.run(&arguments).exits(2).stderr, "a pooler that shares sessions");

        let inherited = "SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name')
                              + (SELECT count(*) FROM pg_prepared_statements)";
        let mut psql = sandbox.program("psql");
        psql.args(["-XAt", &pooler.url, "-c", inherited, "-c", inherited]);
        assert_eq!(sandbox.launch(&mut psql).finish().exits(0).stdout, "0\n0\n");
    }
    assert_eq!(server.ask("SELECT to_regnamespace('finback') IS NULL"), "t");
}

#[test]
#[ignore = "needs root, PostgreSQL and PgBouncer"]
fn a_master_works_through_pgbouncer_in_session_mode() {
    let server = Postgres::start();
    let pooler = PgBouncer::start(&server, 6432, "pool_mode = session");
    let mut cluster = Cluster::prepare_on(Some(server), &[]);
    cluster.environment.push(("FINBACK_DB", pooler.url.clone()));
    cluster.start_master();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {t: {run: 'true'}}");
    cluster.wait(&run, "succeeded");
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.status(&run)["state"], "succeeded");
}
