//! Secrets reach the tasks that name them, and show nowhere else.

use crate::harness::*;

const SECRET: &str = "s3cr3t/\"value\"+42";

fn holds_secret(bytes: &[u8]) -> bool {
    bytes.windows(6).any(|window| window == &SECRET.as_bytes()[..6])
}

#[test]
fn a_secret_reaches_only_its_tasks_and_shows_nowhere() {
    let mut cluster = Cluster::start();
    let hook = Server::accepting();
    let _worker = cluster.worker("w", &["--slots", "4"]);
    let source = format!(
        r#"alerts: {{webhook: "{0}"}}
tasks:
  leak:
    secrets: [TOKEN]
    allow_failure: true
    run: |
      printf %s "$TOKEN" | cksum
      echo "whole $TOKEN"
      printf 'split %s' "${{TOKEN:0:9}}"; sleep 0.2; printf '%s\n' "${{TOKEN:9}}" >&2
      for n in $(seq 3000); do echo "$TOKEN"; done
      echo "passed=$TOKEN" > "$FINBACK_OUTPUT"
      mark ready x; gate go
      false
  downstream: {{needs: leak, run: 'echo "${{TOKEN-unset}}"'}}
  call: {{http: {{url: "{0}?key={{{{ secrets.TOKEN }}}}", headers: {{Authorization: "Bearer {{{{ secrets.TOKEN }}}}"}}}}}}
  garbled: {{env: {{URL: "db://{{{{ secrets.TOKEN }}}}@host"}}, run: 'echo "$URL"; echo "$URL" > $FINBACK_OUTPUT'}}"#,
        hook.url("/hook")
    );
    cluster.write("job.yaml", &source);
    assert_has(cluster.run(&["submit", "job.yaml"]).exits(2).stderr, "finback secret set TOKEN");
    assert_has(cluster.set_secret("TOKEN", "ab\n").exits(2).stderr, "could not be masked");
    cluster.set_secret("TOKEN", &format!("{SECRET}\r\n")).exits(0);
    let first_log = cluster.master().stderr();
    cluster.kill_master();
    cluster.start_master();

    let run = cluster.submit(&source);
    cluster.await_lines("ready", 1);
    let files = || {
        walkdir::WalkDir::new(cluster.root())
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
    };
    let on_disk = || {
        files()
            .find(|file| std::fs::read(file.path()).is_ok_and(|bytes| holds_secret(&bytes)))
            .map(|file| file.into_path())
    };
    assert_eq!(on_disk(), None);
    let processes = procfs::process::all_processes().unwrap().flatten();
    assert!(
        !processes
            .filter_map(|process| process.cmdline().ok())
            .any(|words| holds_secret(words.concat().as_bytes()))
    );
    cluster.write("go", "");
    let status = cluster.wait(&run, "failed");

    let log = cluster.log(&run, "leak");
    assert!(log.starts_with("2234480307 17\nwhole ***\nsplit ***\n***\n"), "{}", &log[..60]);
    assert_eq!(
        (cluster.log(&run, "downstream"), cluster.log(&run, "garbled")),
        ("unset\n".into(), "db://***@host\n".into())
    );
    assert_has(
        hook.await_one("the task has called", |it| it.line.starts_with("GET")).headers,
        &format!("bearer {SECRET}"),
    );
    let alert = hook.await_one("the alert has come", |it| it.line.starts_with("POST")).body;
    assert_has(&alert, "db://***@host");
    let replies = ["secrets", "alerts", "runs"].map(|route| cluster.get(route).to_string());
    assert!(
        ![&replies[..], &[alert, status.to_string(), first_log]]
            .concat()
            .iter()
            .any(|text| holds_secret(text.as_bytes()))
    );
    assert_eq!(on_disk(), None);
}

#[test]
fn a_secret_that_looks_like_an_output_does_not_become_one() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    for (name, value) in
        [("PADDED", "bWFkZS11cA=="), ("SHIFT", "made<<up\nnothing\nup"), ("LINES", "made=1\nup=2\n")]
    {
        cluster.set_secret(name, value).exits(0);
    }
    let run = cluster.submit(
        r#"defaults: {secrets: [PADDED, SHIFT, LINES], allow_failure: true}
tasks:
  padded: {run: 'echo "$PADDED" > $FINBACK_OUTPUT'}
  shift: {run: 'echo "$SHIFT" > $FINBACK_OUTPUT'}
  lines: {run: 'echo "$LINES" > $FINBACK_OUTPUT'}
  value: {run: 'printf "a=%s\nb=2\n" "$LINES" > $FINBACK_OUTPUT'}"#,
    );
    let status = cluster.wait(&run, "succeeded");
    for name in ["padded", "shift", "lines"] {
        assert_has(&task(&status, name)["reason"], "is `***`, with a secret where a name belongs");
    }
    assert_eq!(task(&status, "value")["outputs"], json!({"a": "***", "b": "2"}));
    assert!(["bWFk", "made"].iter().all(|part| !status.to_string().contains(part)), "{status:#}");
}

#[test]
fn base64_is_masked_when_it_is_wrapped_or_offset_and_so_is_a_trace_of_the_shell() {
    let sandbox = Sandbox::new();
    let script = r#"
      printf %s "$KEY" | base64
      echo "$KEY" | base64 -w 64 | sed 's/$/\r/'
      printf 'user:%s' "$KEY" | base64 | tr +/ -_
      echo $(printf 'bob:%s' "$KEY" | base64)
      printf %s "$KEY" | base64 | while read -r line; do echo "  $line"; sleep 0.1; done
      set -x; : "$KEY"
"#;
    sandbox.write("job.yaml", format!("tasks:\n  t:\n    secrets: [KEY]\n    run: |{script}"));
    let key = "it's made up???>>>".repeat(4) + "and ends like this";
    let status =
        sandbox.launch(sandbox.command(&["run", "job.yaml", "--json"]).env("KEY", key)).finish().json();
    assert_eq!(
        sandbox.ok(&["logs", status["id"].as_str().unwrap(), "t"]).stdout,
        "***\n***Cg==\r\ndXNlcjp***=\nYm9iOm***==\n  ***\n+ : '***'\n"
    );
}

#[test]
fn finback_run_takes_secrets_from_variables_and_hides_them_from_other_tasks() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", "tasks:\n  named: {secrets: TOKEN, run: 'echo $TOKEN ${#TOKEN}'}\n  other: {run: 'echo ${TOKEN-unset}'}");
    assert_has(sandbox.run(&["run", "job.yaml"]).exits(2).stderr, "the secret `TOKEN` from the variable");
    let status = sandbox
        .launch(sandbox.command(&["run", "job.yaml", "--json"]).env("TOKEN", SECRET))
        .finish()
        .exits(0)
        .json();
    assert_eq!(
        sandbox.ok(&["logs", status["id"].as_str().unwrap()]).stdout.replace(' ', ""),
        "named|***17\nother|unset\n"
    );
}

/// As docs/operations.md has it.
#[test]
fn after_a_change_of_identity_the_old_secrets_are_marked_until_set_again_or_deleted() {
    let mut cluster = Cluster::start();
    let mut worker = cluster.worker("w", &[]);
    let old_token = cluster.owner();
    for name in ["KEPT", "UNUSED"] {
        cluster.set_secret(name, SECRET).exits(0);
    }
    worker.kill();
    cluster.kill_master();
    std::fs::remove_dir_all(cluster.path("data/identity")).unwrap();
    if let Some(postgres) = &cluster.postgres {
        postgres.ask("UPDATE finback.cluster SET identity = NULL");
    }
    cluster.start_master();

    assert_eq!(old_token.get("/secrets").status, 303);
    assert_has(cluster.owner().get("/secrets").body, "It does not open");
    assert_has(cluster.ok(&["secret", "list"]).stdout, "does not open with identity/secret-key");
    cluster.set_secret("KEPT", "another value").exits(0);
    cluster.ok(&["secret", "delete", "UNUSED"]);
    assert_has(cluster.run(&["secret", "delete", "UNUSED"]).exits(2).stderr, "no such secret");
    assert_eq!(cluster.get("secrets").as_array().unwrap().len(), 1);
    assert!(cluster.get("secrets")[0]["problem"].is_null());

    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(r#"tasks: {t: {secrets: [KEPT], run: 'test "$KEPT" = "another value"'}}"#);
    cluster.wait(&run, "succeeded");
}
