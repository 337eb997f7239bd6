//! A workflow that one project shares with another.

use super::*;

#[test]
#[ignore = "needs root"]
fn a_shared_workflow_gives_its_state_and_outputs_and_nothing_more() {
    let mut cluster = with_projects(&["data", "web"]);
    let _data = cluster.worker_for(&["data"], "d", NOBODY, &[]);
    let _web = cluster.worker_for(&["web"], "w", DAEMON, &[]);
    cluster.enter("data");
    cluster.apply(
        "load",
        r#"params: {code: 0}
outputs: {rows: "{{ tasks.zebra.outputs.rows }}"}
tasks: {zebra: {run: 'echo zebra | tee zebra; printf "rows=7\nown=zebra" > $FINBACK_OUTPUT; exit $code', artifacts: [zebra]}}"#,
    );
    cluster.ok(&["project", "share", "load", "--with", "web"]);
    cluster.enter("web");
    let token = cluster.member("web-admin", "admin");
    cluster.apply("follower", "triggers: {after: {workflows: load, project: data}}\ntasks: {t: {run: 'ls'}}");
    let run = cluster.submit(
        r#"tasks:
  good: {foreach: [1, 2], workflow: {name: load, project: data}}
  once: {workflow: {name: load, project: data}}
  bad: {workflow: {name: load, project: data, params: {code: 3}}, allow_failure: true}
  uses: {needs: once, env: {N: '{{ tasks.once.outputs.rows }}'}, run: 'ls; echo $N'}
  waits: {needs: once, wait_for_run: {workflow: load, project: data, any: true}}"#,
    );
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "uses"), "7\n");
    until("the follower has run", || {
        cluster.runs_of("follower").iter().any(|run| run["state"] == "succeeded")
    });

    let called = task(&status, "once")["run"].as_str().unwrap();
    for refused in [["status", called], ["logs", called], ["cancel", called]] {
        assert_ne!(cluster.run_as(&token, &refused).code, 0, "{refused:?}");
    }
    for arguments in
        [&["status", &run, "--json"][..], &["logs", &run], &["events", "--json"], &["runs", "--json"]]
    {
        let shown = cluster.run_as(&token, arguments).exits(0).stdout;
        assert!(!shown.contains("zebra"), "{shown}");
    }
    let member = cluster.stranger().signed_in("web-admin");
    for page in [format!("runs/{run}?task=bad"), format!("runs/{run}?task=once"), "workflows/follower".into()]
    {
        let page = member.get(&format!("/projects/web/{page}"));
        assert!(page.status == 200 && !page.body.contains("zebra"), "{page:?}");
    }
}
