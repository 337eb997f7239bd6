//! Closed by default.

use crate::harness::*;
use finback_core::Secret;
use finback_protocol::Notification;
use finback_protocol::{JoinToken, LogChunk, codes};
use finback_rpc::{Message, tls};
use finback_wire::{Refusal, Versions};
use std::io::{Read, Write};
use std::net::TcpStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[test]
fn the_api_refuses_all_but_its_token() {
    let cluster = Cluster::on_sqlite(&[]);
    let other = Cluster::start();
    let submission = json!({"source": "tasks: {t: {run: 'true'}}"}).to_string();
    let join_secret = format!("Authorization: Bearer {}\r\n", cluster.join_token().secret.reveal());
    for headers in [
        "",
        "Authorization: \r\n",
        "Authorization: Bearer \r\n",
        "Authorization: Bearer admin\r\n",
        &other.authorization(),
        &join_secret,
    ] {
        for (method, route) in [
            ("POST", "runs"),
            ("GET", "runs"),
            ("GET", "workers"),
            ("POST", "join-token/rotate"),
            ("GET", "nothing"),
        ] {
            let body = if method == "POST" { submission.as_str() } else { "" };
            assert_eq!(cluster.http(method, route, headers, body).unwrap().0, 401, "{headers:?} {route}");
        }
    }
    assert_eq!(cluster.get("runs"), json!([]));

    let wrong = other
        .lines("data/client.toml")
        .join("\n")
        .replace(&other.host.to_string(), &cluster.host.to_string());
    cluster.write("wrong.toml", wrong);
    assert_has(cluster.run(&["runs", "--config", "wrong.toml"]).exits(3).stderr, "token is missing or wrong");
    for (file, mode) in [
        ("", 0o700),
        ("join-token", 0o600),
        ("client.toml", 0o600),
        ("finback.db", 0o600),
        ("finback.db-wal", 0o600),
        ("identity/tls.pem", 0o600),
    ] {
        assert_eq!(cluster.mode(&format!("data/{file}")), mode, "{file}");
    }
    assert!(!cluster.master().stderr().contains(&cluster.join_token().secret.reveal()));
}

#[test]
fn bad_requests_get_errors_that_name_the_cause() {
    let cluster = Cluster::start();
    let token = cluster.authorization();
    let huge = format!("{token}Content-Length: 9999999999\r\n");
    for (method, route, headers, body, status, cause) in [
        ("POST", "runs", &huge, "", 413, "over the limit of 384 MiB"),
        ("POST", "runs", &token, "{", 400, "not the JSON expected"),
        ("POST", "runs", &token, r#"{"source": "tasks: {a: {rn: x}}"}"#, 400, r#""line":1,"column":13"#),
        (
            "POST",
            "runs",
            &token,
            r#"{"source": "tasks: {a: {run: x}}", "at": "soon"}"#,
            400,
            "nor a time such as",
        ),
        ("GET", "runs/../../etc", &token, "", 404, "no such route"),
        ("GET", "runs/xyz", &token, "", 400, "not an id"),
        ("GET", "runs/000000000000", &token, "", 404, "there is no run"),
        ("POST", "runs/000000000000/retry", &token, "", 404, "there is no run"),
        ("GET", "runs?stat=failed", &token, "", 400, "unknown field"),
    ] {
        let reply = cluster.http(method, route, headers, body).unwrap();
        assert!(reply.0 == status && reply.1.contains(cause), "{route}: {reply:?}");
    }
}

#[test]
fn the_worker_port_refuses_strangers_and_real_workers_are_undisturbed() {
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &["--slots", "1"]);
    let run = cluster.submit("tasks: {t: {run: 'begin; gate go'}, queued: {needs: t, run: begin}}");
    let token = cluster.join_token();
    let registration = ScriptedWorker::registration("stranger", 1);

    let mut plain = TcpStream::connect(cluster.rpc_address()).unwrap();
    plain.write_all(&[&[0xBE, 1, 1][..], &[0; 16]].concat()).unwrap();
    assert!(plain.read_to_end(&mut Vec::new()).unwrap_or(0) < 10, "at most a TLS alert");
    block_on(async {
        let header = |body_length: i32| [&[0xBE, 1, 1][..], &[0; 12], &body_length.to_be_bytes()].concat();
        for bytes in [
            header(i32::MAX),
            header(5000),
            header(-1),
            vec![0xBE, 0],
            b"GET / HTTP/1.1\r\n".to_vec(),
            header(0),
        ] {
            let mut stream = tls::connect(&token.addresses[0], token.pin).await.unwrap();
            stream.write_all(&bytes).await.unwrap();
            assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
        }
        // A frame that is cut off, on a connection that stays open.
        let mut dawdler = tls::connect(&token.addresses[0], token.pin).await.unwrap();
        dawdler.write_all(&header(100)).await.unwrap();

        let chunk = LogChunk {
            id: format!("{run}.000000000000").parse().unwrap(),
            offset: 0,
            last: true,
            bytes: "x".into(),
        };
        let no_secret = Message::new(
            codes::HELLO,
            json!({"versions": Versions::ours(), "key": Secret::random(), "join_secret": ""}).to_string(),
        );
        for message in [registration.encode(), chunk.encode(), no_secret] {
            let mut stranger = ScriptedWorker::connect(&token).await;
            assert!(stranger.peer.call(message, patience()).await.is_err());
            assert_eq!(stranger.next().await, None);
        }
        let mut stranger = ScriptedWorker::connect(&token).await;
        let wrong = finback_protocol::JoinToken { secret: Secret::random(), ..cluster.join_token() };
        assert_eq!(stranger.hello(Versions::ours(), &wrong).await, Err(Refusal::Token));
        let _ = stranger.peer.try_notify(registration.encode());
        assert_eq!(stranger.next().await, None);
        assert_eq!(tokio::time::timeout(patience(), dawdler.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
    });

    let other = Cluster::start().join_token();
    for (token, code, cause) in [
        (JoinToken { secret: other.secret.clone(), ..token.clone() }.reveal(), 3, "join token is wrong"),
        (JoinToken { pin: other.pin, ..token.clone() }.reveal(), 3, "is not the master that issued"),
        (String::new(), 2, "not a join token"),
    ] {
        cluster.write("bad-token", token);
        assert_has(
            cluster.run(&["worker", "--join-file", "bad-token", "--data", "bad"]).exits(code).stderr,
            cause,
        );
    }
    cluster.write("go", "");
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.get("workers").as_array().unwrap().len(), 1);
    assert_eq!(worker.stderr().matches("registered with").count(), 1);
}

#[test]
fn a_crowd_of_silent_connections_locks_nobody_out() {
    let cluster = Cluster::start();
    let (_, most) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most.min(8192), most).unwrap();
    let crowd = |address, size| (0..size).map(|_| TcpStream::connect(address).unwrap()).collect::<Vec<_>>();
    let _crowds = (crowd(cluster.rpc_address(), 1200), crowd(cluster.http_address(), 400));
    let _worker = cluster.worker("w", &[]);
    cluster.ok(&["exec", "--", "true"]);
    assert!(
        procfs::process::Process::new(cluster.master().pid() as i32).unwrap().fd_count().unwrap()
            < 1024 + 256 + 50
    );
}

#[test]
fn a_rotated_token_admits_nobody_new_and_a_revoked_worker_stays_out() {
    let mut cluster = Cluster::start();
    cluster.write("old-token", cluster.join_token().reveal());
    let with_old_token = |cluster: &Cluster, name| {
        cluster.command(&["worker", "--join-file", "old-token", "--data", name, "--name", name])
    };
    let mut veteran = cluster.join("veteran", &mut with_old_token(&cluster, "veteran"));
    assert_eq!(cluster.ok(&["rotate-token"]).stdout.trim(), cluster.join_token().reveal());
    cluster.ok(&["exec", "--", "true"]);
    cluster.kill_master();
    cluster.start_master();
    cluster.await_worker("veteran", "live");
    cluster.launch(&mut with_old_token(&cluster, "late")).finish().exits(3);
    let _newcomer = cluster.worker("newcomer", &[]);

    cluster.ok(&["revoke", "veteran"]);
    assert_has(veteran.finish().exits(3).stderr, "revoked");
    cluster.kill_master();
    cluster.start_master();
    assert_has(
        cluster.launch(&mut cluster.worker_command("veteran", &[])).finish().exits(3).stderr,
        "revoked",
    );
}
