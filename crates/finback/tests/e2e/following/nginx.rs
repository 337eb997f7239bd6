//! By default nginx buffers replies, and speaks HTTP/1.0 to the master, in which a reply that breaks off looks complete.

use crate::harness::*;

const BEHIND_PROXY: [&str; 3] = ["--behind-proxy", "--url", "https://finback.test"];

/// Also writes a `nginx.toml` that leads through it, and gives its address.
fn start_nginx(cluster: &Cluster, back: &str) -> (Process, String) {
    let front = format!("{}:8080", cluster.host);
    let direct = cluster.lines("data/client.toml").join("\n");
    cluster.write("nginx.toml", direct.replace(&cluster.http_address().to_string(), &front));
    (cluster.nginx(&format!("listen {front}; location / {{ proxy_pass http://{back}; }}"), 8080), front)
}

#[test]
#[ignore = "needs nginx"]
fn followers_behind_nginx_see_lines_at_once_and_go_on_after_the_master_has_died() {
    let mut cluster = Cluster::with(&BEHIND_PROXY);
    let _worker = cluster.worker("w", &[]);
    let _nginx = start_nginx(&cluster, &cluster.http_address().to_string());
    let run = cluster.submit("tasks: {a: {run: 'echo one; gate restarted; echo two; gate go; echo three'}}");
    let spawn = |words: &[&str]| cluster.spawn(&[&["--config", "nginx.toml"], words].concat());
    let mut followers = [
        spawn(&["logs", &run, "a", "-f"]),
        spawn(&["logs", &run, "a", "-f", "--attempt", "1"]),
        spawn(&["logs", &run, "-f"]),
    ];
    let mut waiter = spawn(&["wait", &run, "--json"]);
    until("the first line shows", || followers.iter().all(|it| it.stdout().ends_with("one\n")));

    cluster.kill_master();
    until("the followers wait", || followers.iter().all(|it| it.stderr().contains("the master is away")));
    cluster.start_master();
    cluster.write("restarted", "");
    until("the second line shows", || followers.iter().all(|it| it.stdout().ends_with("two\n")));
    cluster.write("go", "");
    for follower in &mut followers {
        assert_eq!(follower.finish().exits(0).stdout.replace("a | ", ""), "one\ntwo\nthree\n");
    }
    assert_eq!(waiter.finish().exits(0).json()["state"], "succeeded");
}

#[test]
#[ignore = "needs nginx and curl"]
fn a_download_that_breaks_off_behind_nginx_is_an_error() {
    let cluster = Cluster::with(&BEHIND_PROXY);
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit("tasks: {a: {run: 'seq 1000000 | tee out', artifacts: [out]}}");
    let status = cluster.wait(&run, "succeeded");
    let whole = cluster.log(&run, "a");
    let link = Proxy::from(std::net::Ipv4Addr::LOCALHOST, cluster.http_address());
    let (_nginx, front) = start_nginx(&cluster, &link.address);
    let curl = |route: &str| {
        let mut command = cluster.program("curl");
        command.args([
            "-sf",
            "-H",
            cluster.authorization().trim(),
            &format!("http://{front}/api/v1/{route}"),
        ]);
        cluster.launch(&mut command)
    };
    let blob = task(&status, "a")["artifacts"]["id"].as_str().unwrap();
    let start = || {
        [
            cluster.spawn(&["--config", "nginx.toml", "logs", &run, "a"]),
            curl(&format!("runs/{run}/log?task=a")),
            curl(&format!("blobs/{blob}?file=out")),
        ]
    };
    for mut reader in start() {
        assert!(reader.finish().exits(0).stdout == whole);
    }

    link.set(Flow::BytesPerSecond(300_000));
    let mut readers = start();
    until("each has a part", || readers.iter().all(|reader| !reader.stdout().is_empty()));
    link.set(Flow::Cut);
    let [logs, log_download, file_download] = readers.each_mut().map(Process::finish);
    assert_has(logs.exits(3).stderr, "the log ended early");
    // This is curl's code for a partial file.
    assert_eq!([log_download.code, file_download.code], [18, 18]);
}
