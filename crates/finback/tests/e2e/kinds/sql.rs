use super::{HOSTILE, Run};
use crate::harness::*;

pub fn check_sql(sandbox: &Sandbox, url: &str, rows: &str) {
    sandbox.write(
        "sql.yaml",
        r#"params: {url: , p: }
x-db: &db {url: "{{ params.url }}"}
tasks:
  make:
    sql:
      <<: *db
      query: |
        CREATE TABLE t (id integer, name text, day date);
        INSERT INTO t VALUES (1, 'first', NULL);
  add:
    needs: make
    sql: {<<: *db, query: "INSERT INTO t (name, id, day) VALUES ($2, $1, $3)", params: [2, "{{ params.p }}", "{{ yesterday }}"]}
  half:
    needs: add
    allow_failure: true
    sql: {<<: *db, query: "INSERT INTO t VALUES (3, 'undone', NULL); SELECT * FROM absent"}
  read:
    needs: half
    sql:
      <<: *db
      query: SELECT * FROM t WHERE id + 0 >= $1 ORDER BY id DESC
      params: ["{{ 0 + 1 }}"]
      outputs: {name: row.name, days: column.day, all: rows}"#,
    );
    let status = sandbox.json(&[
        "run",
        "sql.yaml",
        "--at",
        "2025-03-01",
        "-p",
        &format!("url={url}"),
        "-p",
        &format!("p={HOSTILE}"),
    ]);
    assert_eq!(task(&status, "add")["outputs"]["count"], "1");
    assert_has(&task(&status, "half")["reason"], "absent");
    let outputs = &task(&status, "read")["outputs"];
    assert_eq!(
        [&outputs["count"], &outputs["name"], &outputs["days"]],
        ["2", HOSTILE, r#"["2025-02-28",null]"#]
    );
    assert_has(outputs["all"].as_str().unwrap(), rows);
}

#[test]
fn sql_binds_parameters_on_sqlite() {
    let sandbox = Sandbox::new();
    check_sql(&sandbox, "sqlite:data.db", r#"{"day":null,"id":1,"name":"first"}"#);
    sandbox.write(
        "keys.yaml",
        "tasks:
  make: {sql: {url: 'sqlite:k.db', query: 'CREATE TABLE p (id PRIMARY KEY); CREATE TABLE c (p REFERENCES p ON DELETE CASCADE, v TEXT); INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, $1); DELETE FROM p; SELECT v FROM c', params: [1.10], outputs: {v: row.v}}}
  strict: {needs: make, allow_failure: true, sql: {url: 'sqlite:k.db', query: 'PRAGMA foreign_keys = ON; INSERT INTO c VALUES (2, 2)'}}",
    );
    let status = sandbox.json(&["run", "keys.yaml"]);
    assert_eq!(task(&status, "make")["outputs"]["v"], "1.10");
    assert_has(&task(&status, "strict")["reason"], "FOREIGN KEY");
    sandbox.write(
        "pasted.yaml",
        "params: {p: 1}\ntasks: {t: {sql: {url: 'sqlite:x', query: 'SELECT {{ params.p }}'}}}",
    );
    assert_has(sandbox.run(&["check", "pasted.yaml"]).exits(2).stderr, "write $1 there");
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn sql_binds_parameters_on_postgresql_and_a_timeout_stops_the_statement() {
    let sandbox = Sandbox::new();
    let server = Postgres::start();
    check_sql(&sandbox, &server.url(), r#"{"day":null,"id":"1","name":"first"}"#);
    let tasks = "tasks:
  slow: {sql: {url: 'URL', query: SELECT pg_sleep(1000)}, timeout: 2s, kill_grace: 1m, allow_failure: true}
  check: {needs: slow, sql: {url: 'URL', query: \"SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'\", outputs: {n: row.count}}}
  strict: {sql: {url: 'URL?sslmode=verify-full', query: SELECT 1}, allow_failure: true}
  encrypted: {sql: {url: 'URL', query: SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid(), outputs: {ssl: row.ssl}}}";
    sandbox.write("more.yaml", tasks.replace("URL", &server.url()));
    let status = sandbox.json(&["run", "more.yaml"]);
    assert_eq!(
        (history(&status, "slow"), &task(&status, "check")["outputs"]["n"]),
        ("failed: timed_out".into(), &json!("0"))
    );
    assert_has(&task(&status, "strict")["reason"], "certificate");
    assert_eq!(task(&status, "encrypted")["outputs"]["ssl"], "t");
}

#[test]
fn sqlite_keeps_long_numbers_and_stores_nothing_of_a_task_that_fails() {
    let sandbox = Sandbox::new();
    let workflow = "x-db: &db {url: 'URL'}
defaults: {allow_failure: true}
tasks:
  make: {sql: {<<: *db, query: 'CREATE TABLE t (a); CREATE TABLE seen (a); CREATE TRIGGER note AFTER INSERT ON t BEGIN INSERT INTO seen VALUES (1); END'}}
  output: {needs: make, sql: {<<: *db, query: INSERT INTO t VALUES (1) RETURNING a, outputs: {b: row.b}}}
  reopened: {needs: make, sql: {<<: *db, query: 'DELETE FROM seen; COMMIT; BEGIN; INSERT INTO t VALUES (2)'}}
  twins: {sql: {<<: *db, query: 'SELECT 1 AS a, 2 AS a', outputs: {all: rows}}}
  in: {sql: {<<: *db, query: 'SELECT 1 IN ($1)', params: [[1, 2]]}}
  add: {needs: [output, reopened], sql: {<<: *db, query: 'INSERT INTO t SELECT value FROM json_each($1)', params: [[3, 4]]}}
  read:
    needs: add
    sql:
      <<: *db
      query: SELECT a, $1 AS unsigned, $2 AS long, $3 AS whole, 9e999 AS far FROM t
      params: [18446744073709551615, 0.12345678901234567890123, 9007199254740993]
      outputs: {stored: column.a, unsigned: row.unsigned, long: row.long, whole: row.whole, far: row.far}";
    let run = Run::new(&sandbox, "sqlite:data.db", workflow);
    run.failed("output", "the transaction is undone");
    run.failed("reopened", "ends without COMMIT");
    run.failed("twins", "two columns are named `a`");
    run.failed("in", "json_each($1)");
    assert_eq!(run.succeeded("add")["count"], "2");
    let expected = json!({
        "count": "2", "stored": "[3,4]", "unsigned": "18446744073709551615", "long": "0.12345678901234567890123",
        "whole": "9007199254740993", "far": "Inf",
    });
    assert_eq!(run.succeeded("read"), &expected);
}

/// Each task inserts its own name, so the table shows which of them stored something.
pub fn check_transactions(sandbox: &Sandbox, server: &Postgres, url: &str) {
    server.ask(
        "CREATE TABLE public.done (task text); CREATE TABLE public.once (a int UNIQUE DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION public.note(text) RETURNS void LANGUAGE sql AS 'INSERT INTO public.done VALUES ($1)';
         CREATE PROCEDURE public.batches(task text) LANGUAGE plpgsql AS 'BEGIN PERFORM note(task); COMMIT; END'",
    );
    let workflow = r#"x-db: &db {url: "URL"}
defaults: {retries: 1, retry_delay: 10ms}
tasks:
  void: {sql: {<<: *db, query: SELECT note($1), params: [void]}}
  call: {sql: {<<: *db, query: CALL batches($1), params: [call]}}
  open: {sql: {<<: *db, query: "BEGIN; SELECT note('open');"}}
  closed: {sql: {<<: *db, query: "BEGIN; SELECT note('closed'); COMMIT"}}
  savepoint: {sql: {<<: *db, query: "SELECT note('savepoint'); SAVEPOINT s; SELECT note('undone'); ROLLBACK TO s"}}
  output: {sql: {<<: *db, query: SELECT note($1), params: [output], outputs: {a: row.absent}}}
  large: {sql: {<<: *db, query: "SELECT note('large'); SELECT repeat('x', 2000000) AS a", outputs: {a: row.a}}}
  deferred: {sql: {<<: *db, query: "INSERT INTO once VALUES ($1), ($1)", params: [1]}}
  vacuum: {sql: {<<: *db, query: VACUUM done}}
  mixed: {sql: {<<: *db, query: "SELECT note('mixed'); VACUUM done"}}
  apart: {retries: 0, sql: {<<: *db, transaction: false, query: "SELECT note('apart;'); VACUUM done; SELECT 1 / 0"}}
  apart_open: {sql: {<<: *db, transaction: false, query: "BEGIN; SELECT note('apart_open')"}}
  two: {sql: {<<: *db, query: "SELECT note($1); SELECT 1", params: [two]}}
  copy_in: {sql: {<<: *db, query: "SELECT note('copy_in'); COPY done FROM STDIN"}}
  late:
    retries: 0
    timeout: 2s
    kill_grace: 1m
    sql:
      <<: *db
      query: DO $$ BEGIN PERFORM pg_sleep(1000); EXCEPTION WHEN query_canceled THEN PERFORM note('late'); END $$"#;
    let run = Run::new(sandbox, url, workflow);
    for name in ["void", "call", "closed", "savepoint", "vacuum"] {
        run.succeeded(name);
    }
    run.failed("open", "ends without COMMIT");
    run.failed("output", "the transaction is undone");
    run.failed("large", "over the limit of 1 MiB; the transaction is undone");
    run.failed("deferred", "duplicate key");
    run.failed("mixed", "set `transaction: false`");
    run.failed("apart", "division by zero");
    run.failed("apart_open", "ends without COMMIT");
    run.failed("two", "takes one statement");
    run.failed("copy_in", "`\\copy` in a `run` task");
    assert_eq!(history(&run.status, "late"), "failed: timed_out");
    assert_eq!(
        server.ask("SELECT string_agg(task, ' ' ORDER BY task) FROM public.done"),
        "apart; call closed savepoint void"
    );
    assert_eq!(server.ask("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"), "0");
}

pub fn check_values(sandbox: &Sandbox, server: &Postgres, url: &str) {
    server.ask("CREATE TYPE public.mood AS ENUM ('calm', 'glad')");
    let workflow = r#"x-db: &db {url: "URL"}
tasks:
  ids: {sql: {<<: *db, query: "SELECT generate_series(2, 3) AS id", outputs: {ids: column.id}}}
  lists:
    needs: ids
    sql:
      <<: *db
      query: SELECT 3 = ANY($1) AS found, array_to_json($2::text[]) AS texts, $3::mood[] AS moods, $4::jsonb AS document
      params: ["{{ tasks.ids.outputs.ids }}", ['a,"b\', null], [glad], [20270102000000000000123]]
      outputs: {found: row.found, texts: row.texts, moods: row.moods, document: row.document}
  in: {sql: {<<: *db, query: "SELECT 'a' IN ($1)", params: [[a, b]]}}
  odd:
    sql:
      <<: *db
      query: SELECT $1::numeric AS long, ROW(1, 'a b') AS pair, acldefault('r', 10) AS rights, $2::bool AS flag
      params: [20270102000000000000123.4500, false]
      outputs: {long: row.long, pair: row.pair, rights: row.rights, flag: row.flag}
  notices: {sql: {<<: *db, query: "DO 'BEGIN RAISE NOTICE ''one''; RAISE WARNING ''two'' USING HINT = ''h''; RAISE ''three''; END'"}}
  copy: {sql: {<<: *db, query: "COPY (VALUES (1, 'a,b'), (2, NULL)) TO STDOUT (FORMAT csv)"}}
  each: {foreach: range(12), sql: {<<: *db, query: "SELECT $1::mood, $2::int", params: [calm, "{{ item }}"]}}"#;
    let run = Run::new(sandbox, url, workflow);
    let lists = json!({
        "count": "1", "found": "t", "texts": r#"["a,\"b\\",null]"#, "moods": "{glad}",
        "document": "[20270102000000000000123]",
    });
    assert_eq!(run.succeeded("lists"), &lists);
    run.failed("in", "write `= ANY($1)`");
    let odd = json!({
        "count": "1", "long": "20270102000000000000123.4500", "pair": "(1,\"a b\")", "flag": "f",
        "rights": server.ask("SELECT acldefault('r', 10)"),
    });
    assert_eq!(run.succeeded("odd"), &odd);
    run.failed("notices", "ERROR: three");
    assert!(run.log("notices").starts_with("NOTICE: one\nWARNING: two\nHINT: h\n"));
    assert_eq!(run.log("copy"), "1,\"a,b\"\n2,\n(2 rows)\n");
    run.succeeded("each");
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_postgresql_task_has_committed_exactly_if_it_succeeds() {
    let server = Postgres::start();
    check_transactions(&Sandbox::new(), &server, &server.url());
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn lists_long_numbers_notices_and_copy_work_on_postgresql() {
    let server = Postgres::start();
    check_values(&Sandbox::new(), &server, &server.url());
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_postgresql_boolean_decides_a_branch() {
    let sandbox = Sandbox::new();
    let server = Postgres::start();
    let workflow = "tasks:
  look: {sql: {url: 'URL', query: 'SELECT true AS due, false AS late', outputs: {due: row.due, late: row.late}}}
  due: {needs: look, if: tasks.look.outputs.due, run: mark ran due}
  late: {needs: look, if: tasks.look.outputs.late, run: mark ran late}
  equal: {needs: look, if: tasks.look.outputs.late == false, run: mark ran equal}";
    let run = Run::new(&sandbox, &server.url(), workflow);
    assert_eq!(run.status["state"], "succeeded");
    assert_eq!(sandbox.sorted_lines("ran"), ["due", "equal"]);
}
