use crate::harness::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const KEY: &[u8] = b"twenty-four bytes of key";

fn secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(KEY))
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}

fn apply_hook(cluster: &Cluster) {
    cluster.set_secret("HOOK", &secret()).exits(0);
    cluster.apply(
        "deploy",
        r#"params: {commit: }
triggers: {webhook: {secret: HOOK, if: "body.ref == 'main'", params: {commit: "{{ body.after }}"}}}
tasks: {t: {run: 'echo "$commit" >> "$T/deployed"'}}"#,
    );
}

fn push(commit: &str) -> String {
    json!({"ref": "main", "after": commit}).to_string()
}

#[test]
fn each_kind_of_sender_starts_a_run_and_its_payload_stays_a_value() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    apply_hook(&cluster);
    let commit = "$(mark hacked) {{ secrets.HOOK }} '\"; é";
    let body = push(commit);
    let now = jiff::Timestamp::now().as_second().to_string();
    let standard = BASE64_STANDARD.encode(sign(KEY, &format!("id-1.{now}.{body}")));
    let github = hex::encode(sign(secret().as_bytes(), &body));
    let stranger = cluster.stranger();
    let senders = [
        stranger.with("x-hub-signature-256", &format!("sha256={github}")).with("x-github-delivery", "id-0"),
        stranger
            .with("webhook-id", "id-1")
            .with("webhook-timestamp", &now)
            .with("webhook-signature", &format!("v1,{standard}")),
        stranger.with("x-gitlab-token", &secret()).with("idempotency-key", "id-2"),
        stranger.with_token(&secret()).with("idempotency-key", "id-3"),
    ];
    for sender in &senders {
        let [first, again] = [(); 2].map(|()| sender.send("POST", "/hooks/deploy", &body));
        assert_eq!([first.status, again.status], [202, 200], "{first:?}");
        assert_eq!(first.json()["run"], again.json()["run"]);
        cluster.wait(first.json()["run"].as_str().unwrap(), "succeeded");
        let event = cluster.ok(&["event", first.json()["event"].as_str().unwrap()]).stdout;
        assert!(
            event.contains("main")
                && ![secret(), github.clone(), standard.clone()].iter().any(|it| event.contains(it))
        );
    }
    assert_eq!(cluster.lines("deployed"), [commit; 4]);
    assert!(!cluster.path("hacked").exists());
    for signed in &senders[..2] {
        assert_eq!(signed.send("POST", "/hooks/deploy", &push("another")).status, 401);
    }
}

#[test]
fn the_secret_allows_nothing_else_and_bad_deliveries_start_nothing() {
    let cluster = Cluster::start();
    apply_hook(&cluster);
    cluster.apply("other", "tasks: {t: {run: x}}");
    let sender = cluster.stranger().with_token(&secret());
    let refusals = [
        sender.send("POST", "/hooks/other", "{}"),
        sender.send("POST", "/hooks/unknown", "{}"),
        cluster.stranger().send("POST", "/hooks/deploy", &push("a")),
        cluster.owner().send("POST", "/hooks/deploy", &push("a")),
    ];
    assert!(
        refusals.iter().all(|reply| reply.status == 401 && reply.body == refusals[0].body),
        "{refusals:?}"
    );
    assert_eq!(sender.send("POST", "/api/v1/workflows/deploy/start", "{}").status, 401);
    assert_eq!(sender.send("POST", "/hooks/deploy", "{\"ref\": ").status, 400);
    let too_large = format!("Authorization: Bearer {}\r\nContent-Length: {}\r\n", secret(), 3 << 20);
    assert_eq!(post(cluster.http_address(), &too_large, ""), Some(413));

    assert_eq!(sender.send("POST", "/hooks/deploy", r#"{"ref": "test"}"#).json()["state"], "ignored");
    let failed = sender.send("POST", "/hooks/deploy", r#"{"ref": "main", "sha": "a"}"#).json();
    assert_has(&failed["reason"], "`after`");
    assert_has(cluster.ok(&["events", "deploy"]).stdout, "its `if` is false");
    assert_eq!(cluster.runs_of("deploy").len(), 0);

    cluster.apply("deploy", &cluster.lines("deploy.yaml").join("\n").replace("body.after", "body.sha"));
    let replayed = cluster.json(&["replay", failed["event"].as_str().unwrap()]);
    assert_eq!(cluster.status(replayed[0]["run"].as_str().unwrap())["params"]["commit"], "a");
}

/// The status, unless the master is away.
fn post(address: SocketAddr, headers: &str, body: &str) -> Option<u16> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(patience())).unwrap();
    stream.write_all(format!("POST /hooks/deploy HTTP/1.0\r\n{headers}\r\n{body}").as_bytes()).ok()?;
    let mut head = [0; 12];
    stream.read_exact(&mut head).ok()?;
    str::from_utf8(&head[9..]).ok()?.parse().ok()
}

/// Eight senders deliver until they are answered, and send every third delivery twice. `strike` comes in between.
fn deliver_through_faults(
    addresses: &[SocketAddr],
    count: usize,
    faults: usize,
    mut strike: impl FnMut(usize),
) {
    let next = AtomicUsize::new(0);
    let struck = AtomicUsize::new(0);
    let share = count.div_ceil(faults + 1);
    let send = || {
        for number in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < count)
        {
            // A fault comes halfway through each share, so that deliveries are under way then.
            until("the fault is over", || number < share * (struck.load(Relaxed) + 1));
            let body = push(&number.to_string());
            let headers = format!(
                "Authorization: Bearer {}\r\nIdempotency-Key: {number}\r\nContent-Length: {}\r\n",
                secret(),
                body.len()
            );
            for _ in 0..=usize::from(number % 3 == 0) {
                let address = || addresses[fastrand::usize(..addresses.len())];
                until("it is answered", || matches!(post(address(), &headers, &body), Some(200 | 202)));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(send);
        }
        for fault in 0..faults {
            until("deliveries flow", || next.load(Relaxed) >= share * fault + share / 2);
            strike(fault);
            struck.fetch_add(1, Relaxed);
        }
    });
}

fn assert_each_ran_once(cluster: &Cluster, count: usize) {
    cluster.await_lines("deployed", count);
    until("all have ended", || cluster.get("runs?state=running") == json!([]));
    let mut commits = cluster.pids("deployed");
    commits.sort_unstable();
    assert!(commits.into_iter().eq(0..count as u32));
    assert_eq!(cluster.runs_of("deploy").len(), count);
}

#[test]
fn each_delivery_starts_one_run_through_kills() {
    let (count, faults) = sized((1000, 5), (5000, 20));
    let mut cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    apply_hook(&cluster);
    deliver_through_faults(&[cluster.http_address()], count, faults, |_| {
        cluster.kill_master();
        cluster.start_master();
    });
    assert_each_ran_once(&cluster, count);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_delivery_starts_one_run_through_kills_and_failovers() {
    let (count, faults) = sized((1000, 4), (5000, 20));
    let mut masters = Masters::start(&[]);
    let _workers = ["a", "b"].map(|name| masters.worker(name, &[]));
    apply_hook(&masters);
    deliver_through_faults(&[masters.web(0), masters.web(1)], count, faults, |fault| {
        let leader = masters.leader();
        if fault % 2 == 0 {
            masters.process(leader).signal(Signal::SIGTERM);
            masters.await_leader(1 - leader);
        }
        masters.processes[leader] = None;
        masters.await_leader(1 - leader);
        masters.start_one(leader);
    });
    assert_each_ran_once(&masters, count);
}
