//! From SQLite to PostgreSQL.

use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn an_installation_moves_whole_while_its_tasks_run_on() {
    let mut cluster = Cluster::on_sqlite(&[]);
    let postgres = Postgres::start();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    cluster.add_user("ana", "operator");
    cluster.set_secret("KEY", "hunter22").exits(0);
    cluster.ok(&["pool", "set", "db", "2"]);
    cluster.ok(&["rotate-token"]);
    cluster.write("code.sh", "seq 400000");
    let source = "schedule: '@yearly'\nfiles: [code.sh]\ntasks:
      big: {run: 'sh code.sh | tee rows', artifacts: rows, pool: db}
      naïve: {foreach: [a, b], secrets: KEY, run: 'printf \"${#KEY}\\0\\377\"'}";
    cluster.apply("job", "tasks: {t: {run: first}}");
    cluster.apply("job", source);
    let done = cluster.start_run("job", &["--wait"]);
    let open = cluster
        .submit("tasks: {t: {run: 'begin; seq 50000; gate go; echo end'}, next: {needs: t, run: begin}}");
    until("its log has begun", || cluster.log(&open, "t").ends_with("50000\n"));
    cluster.apply("hooked", "triggers: {webhook: {secret: KEY, if: 'false'}}\ntasks: {t: {run: x}}");
    let sender = cluster.stranger().with_token("hunter22");
    let deliver = |id| sender.with("idempotency-key", id).send("POST", "/hooks/hooked", "").status;
    assert_eq!(deliver("a"), 202);
    let ana = cluster.stranger().signed_in("ana");
    let token = cluster.join_token().reveal();
    let routes = [
        "workflows",
        "workflows/job/versions/1",
        "users",
        "secrets",
        "pools",
        "runs",
        "audit",
        "events",
        &format!("runs/{done}"),
    ]
    .map(String::from);
    let view = |cluster: &Cluster| {
        let logs = ["big", "naïve[b]"].map(|task| cluster.ok(&["logs", &done, task]).bytes);
        (routes.each_ref().map(|route| cluster.get(route)), logs)
    };
    let before = view(&cluster);

    let url = postgres.url();
    assert_has(cluster.run(&["migrate", "--db", &url]).exits(2).stderr, "another master is using");
    cluster.kill_master();
    assert_has(cluster.run(&["master", "--db", &url]).exits(2).stderr, "finback migrate");
    // A first try fails halfway.
    postgres.ask("CREATE FUNCTION public.spoil() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                      IF to_regclass('finback.pieces') IS NOT NULL AND current_query() NOT LIKE '%spoil%' THEN
                          ALTER TABLE finback.pieces DROP CONSTRAINT IF EXISTS spoilt, ADD CONSTRAINT spoilt CHECK (start = 0);
                      END IF;
                  END $$; CREATE EVENT TRIGGER spoil ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION public.spoil()");
    assert_has(cluster.run(&["migrate", "--db", &url]).exits(2).stderr, "spoilt");
    postgres.ask("DROP EVENT TRIGGER spoil; ALTER TABLE pieces DROP CONSTRAINT spoilt");
    assert_has(cluster.ok(&["migrate", "--db", &url]).stdout, "2 runs and 2 workflows, and 4 files");
    assert_has(cluster.run(&["master"]).exits(2).stderr, "name that with --db");
    assert!(cluster.path("data/before-postgres/finback.db").exists());

    cluster.postgres = Some(postgres);
    cluster.start_master();
    assert!(view(&cluster) == before);
    assert_eq!(["a", "b"].map(deliver), [200, 202]);
    assert_eq!((ana.get("/api/v1/me").status, cluster.join_token().reveal()), (200, token));
    cluster.ok(&["artifacts", &done, "big", "--out", "fetched"]);
    assert_eq!(cluster.lines("fetched/rows").len(), 400_000);
    cluster.write("go", "");
    cluster.wait(&open, "succeeded");
    assert!(cluster.log(&open, "t").ends_with("49999\n50000\nend\n") && cluster.lines("t.starts").len() == 1);
    let again = cluster.start_run("job", &["--wait"]);
    assert_eq!(cluster.json(&["runs"])[0]["id"], again);

    let mut other = Cluster::on_sqlite(&[]);
    other.kill_master();
    assert_has(other.run(&["migrate", "--db", &url]).exits(2).stderr, "name an empty one");
}
