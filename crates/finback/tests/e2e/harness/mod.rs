mod browser;
mod cluster;
mod dolphin;
mod masters;
mod nginx;
mod podman;
mod postgres;
mod process;
mod proxy;
mod s3;
mod scripted_worker;
mod servers;
mod visitor;

pub use browser::Browser;
pub use cluster::{Cluster, Worker};
pub use dolphin::{DolphinPeer, ZooKeeper};
pub use masters::Masters;
pub use podman::Podman;
pub use postgres::Postgres;
pub use process::{Output, Process, Sandbox, is_alive, signal};
pub use proxy::{Flow, Proxy};
pub use s3::S3;
pub use scripted_worker::{ScriptedWorker, block_on};
pub use servers::Server;
pub use visitor::{PASSWORD, Visitor};

pub use nix::sys::signal::Signal;
pub use serde_json::{Value, json};
pub use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub fn patience() -> Duration {
    Duration::from_secs(sized(90, 900))
}

pub fn sized<T>(small: T, full: T) -> T {
    if std::env::var_os("FINBACK_TEST_FULL").is_some() { full } else { small }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < patience(), "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// For promises of the form "nothing happens for a whole lease".
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut check: impl FnMut() -> bool) {
    let began = Instant::now();
    until(what, || {
        assert!(check(), "after {:?} it no longer held that {what}", began.elapsed());
        began.elapsed() > period
    });
}

pub fn shared(path: &str) -> String {
    repository(&format!("../shared/{path}"))
}

pub fn repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn task<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == name).unwrap()
}

/// Such as `failed: timed_out failed`: the task's state, and those of its attempts.
#[track_caller]
pub fn history(status: &Value, name: &str) -> String {
    let task = task(status, name);
    let attempts = task["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| format!(" {}", attempt["state"].as_str().unwrap()));
    format!("{}:{}", task["state"].as_str().unwrap(), attempts.collect::<String>())
}

#[track_caller]
pub fn assert_has(text: impl std::fmt::Display, part: &str) {
    assert!(text.to_string().contains(part), "expected {part:?} in:\n{text}");
}

/// `count` tasks named `t0`, `t1`, … with the same body.
pub fn many(count: usize, body: &str) -> String {
    format!("tasks:\n{}", (0..count).map(|n| format!("  t{n}: {body}\n")).collect::<String>())
}

#[track_caller]
pub fn reason<'a>(status: &'a Value, name: &str) -> &'a str {
    task(status, name)["reason"].as_str().unwrap_or_default()
}

/// The tasks and items that have had an attempt, sorted.
pub fn attempted(status: &Value) -> Vec<&str> {
    let tasks = status["tasks"].as_array().unwrap().iter().filter(|task| task["attempts"] != json!([]));
    let mut names = Vec::from_iter(tasks.map(|task| task["name"].as_str().unwrap()));
    names.sort_unstable();
    names
}
