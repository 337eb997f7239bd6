//! `http` and `sql` tasks.

use crate::harness::*;

const HOSTILE: &str = "x'); DROP TABLE t; -- \"q\" &a=1/../#{{ 1 }}";

#[test]
fn http_sends_values_as_values_and_takes_outputs() {
    let other = Server::accepting();
    let elsewhere = other.url("/");
    let server = Server::http(move |request| match request.line.as_str() {
        "GET /missing" => ("404 Not Found".into(), "no such thing".into()),
        "GET /moved" => (format!("302 Found\r\nLocation: {elsewhere}"), String::new()),
        _ => ("201 Created\r\nETag: v1".into(), r#"{"data": {"ids": [7, "é"]}}"#.into()),
    });
    let sandbox = Sandbox::new();
    sandbox.write(
        "http.yaml",
        r#"params: {base: , p: , header: "a\nInjected: 1"}
tasks:
  post:
    http:
      url: "{{ params.base }}/items/{{ params.p }}?q={{ params.p }}"
      headers: {X-Day: "{{ date }}"}
      json: {text: "{{ params.p }}", count: "{{ 1 + 1 }}", version: 1.10, zip: 007, no: no, flag: true}
      outputs: {id: json.data.ids.0, all: json.data.ids, tag: headers.etag}
      save: reply.json
  missing: {http: "{{ params.base }}/missing"}
  expected: {http: {url: "{{ params.base }}/missing", status: [200, 4xx]}}
  private: {http: {url: "{{ params.base }}/moved", headers: {X-Key: key}}}
  public: {needs: private, when: always, http: "{{ params.base }}/moved"}
  split: {http: {url: "{{ params.base }}", headers: {A: "{{ params.header }}"}}}"#,
    );
    let arguments = [
        "run",
        "http.yaml",
        "--json",
        "--at",
        "2025-03-01",
        "-p",
        &format!("base={}", server.url("")),
        "-p",
        &format!("p={HOSTILE}"),
    ];
    let status = sandbox.run(&arguments).exits(1).json();
    let request = server.await_one("the POST has come", |request| request.line.starts_with("POST"));
    let encoded = "x%27%29%3B%20DROP%20TABLE%20t%3B%20--%20%22q%22%20%26a%3D1%2F..%2F%23%7B%7B%201%20%7D%7D";
    assert_eq!(request.line, format!("POST /items/{encoded}?q={encoded}"));
    assert_eq!(
        request.body,
        format!(
            r#"{{"text":{},"count":2,"version":1.10,"zip":"007","no":"no","flag":true}}"#,
            json!(HOSTILE)
        )
    );
    ["x-day: 2025-03-01", "content-type: application/json"]
        .iter()
        .for_each(|header| assert_has(&request.headers, header));
    assert_eq!(
        task(&status, "post")["outputs"],
        json!({"status": "201", "id": "7", "all": "[7,\"é\"]", "tag": "v1"})
    );
    assert_has(&sandbox.lines("reply.json")[0], "ids");

    assert_has(&task(&status, "missing")["reason"], "the server answered 404");
    assert_has(sandbox.ok(&["logs", status["id"].as_str().unwrap(), "missing"]).stdout, "no such thing");
    assert_has(&task(&status, "private")["reason"], "follows no redirect to another server");
    assert_has(&task(&status, "split")["reason"], "a character that HTTP forbids");
    assert!(["expected", "public"].iter().all(|name| task(&status, name)["state"] == "succeeded"));
    assert_eq!(other.received().len(), 1);
}

fn check_sql(sandbox: &Sandbox, url: &str, rows: &str) {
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
    let (sandbox, server) = (Sandbox::new(), Postgres::start());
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
