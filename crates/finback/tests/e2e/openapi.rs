use crate::harness::*;

#[test]
fn the_document_in_the_docs_is_current() {
    let committed = std::fs::read_to_string(repository("docs/openapi.json")).unwrap();
    assert!(Sandbox::new().ok(&["openapi"]).stdout == committed, "run: finback openapi > docs/openapi.json");
}

/// The master has no worker by then, so nothing that is generated can run.
#[test]
#[ignore = "needs schemathesis from .ci/run"]
fn the_api_keeps_to_its_document() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &[]);
    cluster.apply(
        "job",
        "schedule: '@yearly'\ntasks: {t: {run: echo hi | tee out, artifacts: [out]}, u: {run: 'false'}}",
    );
    let run = cluster.start_run("job", &[]);
    let status = cluster.wait(&run, "failed");
    worker.signal(Signal::SIGTERM);
    worker.finish().exits(0);
    cluster.add_user("job", "viewer");
    let hash = &task(&status, "t")["artifacts"]["id"];
    let token = cluster.authorization();

    let known = format!(
        r#"parameters = {{"path.run" = "{run}", "path.name" = "job", "path.number" = 1, "path.hash" = {hash}, task = "t", "query.from" = "2026-01-01", "query.to" = "2026-12-31"}}"#
    );
    // First with what exists, so that replies are checked. Then with whatever it makes up, where a text of the right
    // shape may well be refused for what it means, and to follow its runs or their logs would never end.
    // A made-up sign-on provider would be dialled.
    for (settings, options) in [
        (known.as_str(), "--include-method GET --phases fuzzing"),
        (
            r#"parameters = {"query.follow" = "false"}"#,
            "--exclude-checks positive_data_acceptance --phases coverage,fuzzing --exclude-path-regex progress|sign-on",
        ),
    ] {
        cluster.write(
            "schemathesis.toml",
            format!("base-url = \"http://{}\"\n{settings}", cluster.http_address()),
        );
        let mut command = cluster.program(repository("target/python/bin/schemathesis"));
        command.args([
            "run",
            &repository("docs/openapi.json"),
            "--header",
            token.trim(),
            "--checks",
            "all",
            "--seed",
            "1",
        ]);
        let output =
            command.args(["--max-examples", sized("8", "200")]).args(options.split(' ')).output().unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
    }
    assert!(!cluster.master.as_mut().unwrap().has_exited());
}
