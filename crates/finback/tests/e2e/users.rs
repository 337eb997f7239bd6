//! Passwords, sessions, tokens and the audit log.

use crate::harness::*;

fn trail(cluster: &Cluster, find: &str) -> Vec<String> {
    let line = |it: &Value| {
        ["user", "action", "subject", "detail", "outcome"]
            .map(|key| it[key].as_str().unwrap().to_owned())
            .join("|")
    };
    cluster.json(&["audit", find]).as_array().unwrap().iter().rev().map(line).collect()
}

#[test]
fn up_prints_a_link_that_works_once_and_stays_out_of_its_log() {
    let cluster = Cluster::prepare(&[]);
    let up = cluster.launch(&mut cluster.master_command("up"));
    let link = eventually("it prints the link", || up.stdout().lines().nth(1).map(str::to_owned));
    let (page, code) = link.split_once('#').unwrap();
    assert_eq!(page, format!("http://{}/sign-in", cluster.http_address()));
    assert!(!up.stderr().contains(code));
    assert_eq!(cluster.stranger().with_token(code).get("/api/v1/runs").status, 401);
    let redeem = || cluster.stranger().send("POST", "/api/v1/sessions", &json!({"code": code}).to_string());
    let replies =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(redeem)).map(|it| it.join().unwrap()));
    let [first] = replies.iter().filter(|reply| reply.status == 201).collect::<Vec<_>>()[..] else {
        panic!("{replies:?}")
    };
    assert_has(first.header("set-cookie"), "; HttpOnly; SameSite=Lax");
    assert_has(redeem().body, "finback console");
}

#[test]
fn no_other_site_or_port_can_make_a_session_change_anything() {
    let cluster = Cluster::start();
    cluster.add_user("ana", "admin");
    let session = cluster.stranger().signed_in("ana");
    let other = cluster.stranger().sign_in("ana", PASSWORD);
    let cookie = other.header("set-cookie").split([';', '=']).nth(1).unwrap();
    for (forger, status) in [
        (session.with("finback-proof", ""), 401),
        (session.with("finback-proof", other.json()["proof"].as_str().unwrap()), 401),
        (session.with("sec-fetch-site", "same-site"), 403),
        (session.with("content-type", "text/plain"), 403),
        (cluster.stranger().with_token(cookie), 401),
    ] {
        assert_eq!(forger.send("PUT", "/api/v1/pools/p", r#"{"size": 1}"#).status, status);
    }
    assert_eq!(cluster.get("pools"), json!([]));
    assert_eq!(cluster.stranger().with("sec-fetch-site", "cross-site").sign_in("ana", PASSWORD).status, 403);
    assert_eq!(cluster.stranger().sign_in("ana", &"x".repeat(20_000)).status, 413);
    assert_eq!(
        session.with("sec-fetch-site", "same-origin").send("PUT", "/api/v1/pools/p", r#"{"size": 1}"#).status,
        200
    );
}

#[test]
fn guessing_is_slowed_by_address_and_tells_nothing_of_who_exists() {
    let cluster = Cluster::with(&["--behind-proxy", "--url", "https://finback.test"]);
    cluster.add_user("ana", "viewer");
    let from = |address| cluster.stranger().with("x-forwarded-for", address);
    assert_eq!(
        from("192.0.2.9").sign_in("ana", "wrong").body,
        from("192.0.2.9").sign_in("typed a password", "wrong").body
    );
    let statuses: Vec<_> = (0..7).map(|_| from("192.0.2.1").sign_in("ana", "wrong").status).collect();
    assert_eq!(statuses, [401, 401, 401, 401, 401, 429, 429]);
    let refusal = from("192.0.2.2, 192.0.2.1").sign_in("ANA", PASSWORD);
    assert!(refusal.status == 429 && refusal.header("retry-after").parse::<u32>().unwrap() <= 60);

    let welcome = from("192.0.2.2").sign_in(" Ana", "a long enough pa\u{308}ssword");
    assert!(
        welcome.header("set-cookie").starts_with("__Host-")
            && welcome.header("set-cookie").ends_with("; Secure")
    );
    assert_eq!(cluster.get("audit")[0]["address"], "192.0.2.2");
    assert_eq!(trail(&cluster, "unknown"), ["(unknown)|sign in|||refused"]);
    assert!(cluster.ok(&["console"]).stdout.starts_with("https://finback.test/sign-in#"));
}

#[test]
fn access_ends_with_a_revocation_a_new_password_a_lower_role_or_the_user() {
    let mut cluster = Cluster::start();
    cluster.add_user("ana", "operator");
    let here = cluster.stranger().signed_in("ana");
    let elsewhere = cluster.stranger().signed_in("ana");
    let make = |body: Value| here.send("POST", "/api/v1/tokens", &body.to_string());
    assert_eq!(
        [json!({"name": "t", "role": "admin"}), json!({"name": "t", "user": "owner"})]
            .map(|it| make(it).status),
        [403; 2]
    );
    let [lasting, doomed, brief] =
        [json!({"name": "a"}), json!({"name": "b"}), json!({"name": "c", "expires_in": "1s"})]
            .map(|it| make(it).json());
    let holder =
        |token: &Value| Visitor::at(cluster.http_address()).with_token(token["token"].as_str().unwrap());
    let lasting = holder(&lasting);
    let doomed_holder = holder(&doomed);
    let brief = holder(&brief);
    let owners = cluster.owner().send("POST", "/api/v1/tokens", r#"{"name": "o"}"#).json();
    assert_eq!(
        here.send("DELETE", &format!("/api/v1/tokens/{}", owners["id"].as_str().unwrap()), "").status,
        404
    );
    cluster.kill_master();
    cluster.start_master();

    let run = cluster.submit("tasks: {t: {approval: Well?}}");
    block_on(async {
        let wanted = r#"[{"id": 0, "address": "/", "is_hidden": false}]"#;
        let page = doomed_holder.open("POST", "/live", wanted).await;
        let progress = doomed_holder.open("GET", &format!("/api/v1/runs/{run}/progress"), "").await;
        cluster.ok(&["token", "revoke", doomed["id"].as_str().unwrap()]);
        for stream in [page, progress] {
            assert!(stream.status() == 200 && stream.text().await.is_err_and(|error| !error.is_timeout()));
        }
    });
    let role = |visitor: &Visitor| visitor.get("/api/v1/me").json()["role"].clone();
    until("the brief token expires", || role(&brief).is_null());
    assert!(role(&doomed_holder).is_null());
    let ruling =
        here.send("POST", &format!("/api/v1/runs/{run}/tasks"), r#"{"task": "t", "action": "approve"}"#);
    assert_eq!(
        (ruling.status, &task(&cluster.status(&run), "t")["reason"]),
        (200, &json!("approved by ana"))
    );

    let change = |current| {
        here.send(
            "POST",
            "/api/v1/me/password",
            &json!({"current": current, "new": "another password"}).to_string(),
        )
        .status
    };
    assert_eq!((change("wrong"), change(PASSWORD)), (403, 200));
    cluster.ok(&["user", "role", "ana", "viewer"]);
    assert_eq!([&here, &elsewhere, &lasting].map(role), [json!("viewer"), Value::Null, json!("viewer")]);
    cluster.ok(&["user", "delete", "ana"]);
    cluster.add_user("ana", "admin");
    assert_eq!([&here, &lasting].map(role), [Value::Null, Value::Null]);
}

#[test]
fn each_change_leaves_one_record_and_no_secret_does() {
    let cluster = Cluster::start();
    cluster.add_user("vic", "viewer");
    cluster.set_secret("KEY", "hunter22").exits(0);
    cluster.set_secret("KEY=hunter22", "").exits(2);
    cluster.apply("job", "params: {p: 1}\ntasks: {t: {approval: Well?}}");
    cluster.ok(&["apply", "job.yaml", "--dry-run"]);
    let run = cluster.start_run("job", &["-p", "p=2"]);
    cluster.run(&["start", "jobb"]).exits(2);
    let token = cluster.ok(&["token", "create", "ci", "--user", "vic"]).stdout;
    assert_eq!(
        cluster.stranger().with_token(&token).send("POST", &format!("/api/v1/runs/{run}/cancel"), "").status,
        403
    );
    assert_eq!(cluster.stranger().send("POST", &format!("/api/v1/runs/{run}/cancel"), "").status, 401);
    cluster.ok(&["cancel", &run, "--force"]);
    let join_token = cluster.ok(&["rotate-token"]).stdout;
    assert_eq!(
        trail(&cluster, ""),
        [
            "owner|add user||vic role=viewer|done",
            "owner|set secret|KEY||done",
            "owner|set secret|||refused",
            "owner|apply|||done",
            "owner|start|job|p=2|done",
            "owner|start|jobb||refused",
            "owner|create token||ci|done",
            &format!("vic|cancel|{run}||refused"),
            &format!("owner|cancel|{run}|force=true|done"),
            "owner|rotate join token|||done",
        ]
    );
    assert_eq!(trail(&cluster, &run).len(), 3);
    let files = match &cluster.postgres {
        Some(postgres) => {
            let log = std::fs::read_dir(postgres.sandbox.path("db/pg_wal")).unwrap().flatten();
            log.map(|entry| entry.path()).filter(|path| path.is_file()).collect()
        }
        None => vec![cluster.path("data/finback.db"), cluster.path("data/finback.db-wal")],
    };
    let stored: Vec<_> = files.iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("$argon2id$"));
    assert!(
        [PASSWORD, "hunter22", token.trim(), join_token.trim()].iter().all(|secret| !stored.contains(secret))
    );

    for (name, password, cause) in [
        ("a b", PASSWORD, "letters, digits"),
        ("Owner", PASSWORD, "already"),
        ("VIC", PASSWORD, "already"),
        ("x", "short", "10 to 256"),
    ] {
        assert_has(
            cluster.feed(password, &mut cluster.command(&["user", "add", name])).exits(2).stderr,
            cause,
        );
    }
}
