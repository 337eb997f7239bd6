mod chat;
mod mail;

use crate::harness::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What each chat service says when it has taken a message.
const TAKEN: &str = r#"{"errcode": 0, "code": 0}"#;

/// It needs no worker.
const FAILS_AT_ONCE: &str = "tasks: {t: {if: 1 // 0, run: x}}";

/// Newest first.
fn alerts(cluster: &Cluster) -> Vec<Value> {
    cluster.get("alerts")["alerts"].as_array().unwrap().clone()
}

fn set_alerts(cluster: &Cluster, file: &str) {
    cluster.write("alerts.yaml", file);
    cluster.ok(&["alerts", "set", "alerts.yaml"]);
}

fn fail(cluster: &Cluster, name: &str) -> String {
    cluster.try_submit(&format!("name: {name}\n{FAILS_AT_ONCE}")).unwrap()
}

#[test]
fn a_failure_and_its_recovery_reach_every_kind_of_destination() {
    let hooks = Server::http(|_| ("200 OK".into(), TAKEN.into()));
    let cluster = Cluster::start();
    let mail = Server::smtp();
    let _worker = cluster.worker("w", &[]);
    cluster.set_secret("SLACK", &hooks.url("/slack")).exits(0);
    cluster.set_secret("KEY", "signing key").exits(0);
    let routes = "smtp: {host: 127.0.0.1, port: SMTP, from: finback@example.com}
alerts:
  - slack: '{{ secrets.SLACK }}'
  - {dingtalk: 'URL/dingtalk?access_token=t', sign: '{{ secrets.KEY }}'}
  - {feishu: URL/feishu, sign: '{{ secrets.KEY }}'}
  - {email: [ops@example.com, data@example.com], on: failure}";
    cluster
        .write("alerts.yaml", routes.replace("SMTP", &mail.port.to_string()).replace("URL", &hooks.url("")));
    cluster.ok(&["alerts", "set", "alerts.yaml"]);
    cluster.apply("汇总", &format!("alerts: {{webhook: '{}'}}\ntasks: {{load: {{run: 'seq 100; echo \"<!channel> <at user_id=all>\"; [ -e $T/mended ]'}}}}", hooks.url("/plain")));
    cluster.run(&["exec", "--", "false"]).exits(1);
    let run = cluster.start_run("汇总", &[]);
    let first = |path: &str| hooks.await_one(path, |request| request.line.contains(path));

    let plain = first("/plain").json();
    assert_eq!(
        [&plain["event"], &plain["workflow"], &plain["run"], &plain["task"]],
        ["failure", "汇总", &run, "load"]
    );
    assert!(plain["last_lines"].as_str().unwrap().starts_with("82\n83\n"));
    assert_has(&first("/slack").json()["text"], "Finback: 汇总 failed\\ntask `load` on w: exit code 1");
    assert_has(first("/slack").body, "&lt;!channel&gt;");
    assert_has(first("/dingtalk").line, "access_token=t&timestamp=");
    assert_has(&first("/dingtalk").json()["text"]["content"], "100\\n");
    assert!(first("/feishu").json()["sign"].is_string() && !first("/feishu").body.contains("<at"));
    let letter = mail.await_one("the mail has come", |_| true);
    for part in &[
        "RCPT TO:<ops@example.com>",
        "RCPT TO:<data@example.com>",
        "Subject: Finback:",
        "exit code 1",
        "99\n100\n",
    ] {
        assert_has(&letter, part);
    }

    cluster.write("mended", "");
    for _ in 0..2 {
        let _ = cluster.wait(&cluster.start_run("汇总", &[]), "succeeded");
    }
    assert_has(cluster.ok(&["alerts", "test", "汇总"]).stdout, "delivered");
    let events: Vec<_> = hooks
        .received()
        .iter()
        .filter(|it| it.line.contains("/plain"))
        .map(|it| it.json()["event"].clone())
        .collect();
    assert_eq!((json!(events), mail.received().len()), (json!(["failure", "recovery", "test"]), 2));
}

#[test]
fn an_alert_is_retried_across_a_restart_and_holds_up_no_other_destination() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen_up = is_up.clone();
    let hooks = Server::http(move |request| match request.line.as_str() {
        _ if seen_up.load(Ordering::SeqCst) => ("200 OK".into(), r#"{"errcode": 0}"#.into()),
        "POST /down" => ("503 Service Unavailable".into(), String::new()),
        "POST /busy" => ("200 OK".into(), r#"{"errcode": 130101, "errmsg": "send too fast"}"#.into()),
        _ => ("200 OK".into(), String::new()),
    });
    let mut cluster = Cluster::start();
    let source = "alerts: [{webhook: URL/down}, {dingtalk: URL/busy}, {webhook: URL/up}]\ntasks: {t: {if: 1 // 0, run: x}}";
    cluster.wait(&cluster.submit(&source.replace("URL", &hooks.url(""))), "failed");
    until("two are tried again", || {
        alerts(&cluster)
            .iter()
            .filter(|it| it["tries"].as_u64() >= Some(2) && it["state"] == "pending")
            .count()
            == 2
    });
    assert_has(cluster.ok(&["alerts", "list"]).stdout, "send too fast");
    cluster.kill_master();
    is_up.store(true, Ordering::SeqCst);
    cluster.start_master();
    until("all are delivered", || alerts(&cluster).iter().all(|it| it["state"] == "delivered"));
    let sent_to =
        |path: &str| hooks.received().into_iter().filter(|it| it.line.ends_with(path)).collect::<Vec<_>>();
    assert!(
        sent_to("/up").len() == 1 && sent_to("/down").windows(2).all(|pair| pair[0].body == pair[1].body)
    );
}

#[test]
fn skipped_firings_deadlines_approvals_and_lost_workers_raise_one_alert_each() {
    let cluster = Cluster::with_short_lease();
    let hook = Server::accepting();
    let mut worker = cluster.worker("w", &[]);
    cluster.write("alerts.yaml", format!("alerts: {{webhook: '{}'}}", hook.url("/")));
    cluster.ok(&["alerts", "set", "alerts.yaml"]);
    cluster.apply("slow", "schedule: every 1s\ndeadline: 1s\ntasks: {ask: {approval: Go on?}}");
    worker.kill();
    hook.await_one("the worker is lost", |it| {
        it.json()["event"] == "worker_lost" && it.json()["worker"] == "w"
    });
    until("the others have come", || hook.received().len() >= 4);
    let mut events: Vec<_> = cluster.get("alerts")["alerts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["event"].as_str().unwrap().to_owned())
        .collect();
    events.sort();
    assert_eq!(events, ["approval", "deadline", "skipped", "worker_lost"]);
}
