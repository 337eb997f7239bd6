//! Tokens that are limited to a project, a workflow and an action.

use super::*;

#[test]
fn a_job_in_ci_starts_one_workflow_with_a_token_and_an_address() {
    let mut cluster = with_projects(&["prod"]);
    cluster.enter("prod");
    cluster.apply("deploy", "tasks: {t: {run: x, if: 'false'}}");
    cluster.apply("payroll", "tasks: {t: {approval: Pay?}}");
    let other = cluster.start_run("payroll", &[]);
    let token = cluster.ok(&["token", "create", "ci", "--workflow", "deploy", "--action", "start"]).stdout;

    let run = cluster.run_as(&token, &["start", "deploy"]).exits(0).stdout;
    cluster.run_as(&token, &["wait", run.trim()]).exits(0);
    let listed = cluster.run_as(&token, &["runs", "--json"]).exits(0).json();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    for refused in [
        &["start", "payroll"][..],
        &["start", "deploy", "--project", "default"],
        &["status", &other],
        &["approve", &other, "t"],
        &["apply", "deploy.yaml"],
        &["submit", "deploy.yaml"],
        &["pause", "deploy"],
        &["retry", run.trim()],
        &["secret", "list"],
        &["token", "create", "wider"],
    ] {
        assert_ne!(cluster.run_as(&token, refused).code, 0, "{refused:?}");
    }
    assert_has(cluster.run_as("", &["runs"]).exits(2).stderr, "FINBACK_TOKEN is not a token");
}

#[test]
fn an_approval_is_given_only_by_those_whom_it_names() {
    let cluster = Cluster::start();
    let [starter, lead, other] = ["starter", "lead", "other"].map(|name| cluster.member(name, "operator"));
    cluster.apply(
        "deploy",
        "tasks: {ask: {approval: {question: Go?, by: [starter, lead], exclude_starter: true}}}",
    );
    let run = cluster.run_as(&starter, &["start", "deploy"]).exits(0).stdout;
    for token in [&starter, &other] {
        assert_ne!(cluster.run_as(token, &["approve", run.trim(), "ask"]).code, 0);
        let claim = json!({"task": "ask", "action": "approve", "by": "lead"}).to_string();
        let path = format!("/api/v1/runs/{}/tasks", run.trim());
        assert!(cluster.stranger().with_token(token).send("POST", &path, &claim).status >= 400);
    }
    cluster.run_as(&lead, &["approve", run.trim(), "ask"]).exits(0);
    cluster.wait(run.trim(), "succeeded");
}
