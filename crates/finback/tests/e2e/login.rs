//! `finback login`, the certificates of the HTTP port, and how commands connect to it.

use crate::harness::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

/// An address that does not count as loopback, although a connection to it reaches a listener on 127.0.0.1.
const NOT_LOOPBACK: &str = "0.0.0.0";

/// Writes a new certificate for the master's addresses, which is its own authority.
pub fn certify(cluster: &Cluster) {
    let made = rcgen::generate_simple_self_signed([cluster.host.to_string(), NOT_LOOPBACK.into()]).unwrap();
    cluster.write("key.pem", made.signing_key.serialize_pem());
    cluster.write("cert.pem", made.cert.pem().replace('\n', "\r\n"));
}

pub fn with_certificate() -> Cluster {
    let mut cluster = Cluster::prepare(&["--http-cert", "cert.pem", "--http-key", "key.pem"]);
    certify(&cluster);
    cluster.start_master();
    cluster
}

#[test]
fn a_login_needs_a_certificate_that_is_vouched_for_or_pinned_and_ends_with_logout() {
    let cluster = with_certificate();
    let laptop = Sandbox::new();
    cluster.add_user("ana", "viewer");
    let url = cluster.http_address().to_string();
    let log_in = |password, options: &[&str]| {
        laptop.feed(password, laptop.command(&["login", &url, "--user", "ana"]).args(options))
    };
    let pin = cluster.master().stderr().split_once("--pin ").unwrap().1[..64].to_owned();
    assert_has(log_in(PASSWORD, &[]).exits(2).stderr, &format!("whose pin is\n{pin}"));
    assert_has(log_in(PASSWORD, &["--pin", &"1".repeat(64)]).exits(3).stderr, "not the pinned one");
    assert_has(log_in("wrong", &["--pin", &pin]).exits(3).stderr, "password is wrong");
    assert_has(laptop.run(&["login", "http://192.0.2.1", "--user", "ana"]).exits(2).stderr, "in the clear");
    assert_has(cluster.stranger().get("/").body, "this port speaks HTTPS");

    assert_has(
        log_in(&format!("{PASSWORD}\r\n"), &["--pin", &pin]).exits(0).stdout,
        "you are ana at https://",
    );
    assert_eq!(laptop.mode(".config/finback/client.toml"), 0o600);
    assert_eq!(laptop.json(&["runs"]), json!([]));
    assert_has(laptop.run(&["exec", "--", "true"]).exits(3).stderr, "this needs the role operator");
    laptop.write("stolen.toml", laptop.lines(".config/finback/client.toml").join("\n"));
    laptop.ok(&["logout"]);
    assert_has(laptop.run(&["whoami"]).exits(3).stderr, "finback login URL");
    assert_has(laptop.run(&["whoami", "--config", "stolen.toml"]).exits(3).stderr, "revoked");
    assert_has(cluster.run(&["logout", "--config", "data/client.toml"]).exits(2).stderr, "owner's token");

    let token = cluster.ok(&["token", "create", "ci"]).stdout;
    let trusting = |arguments: &[&str]| {
        laptop.feed(&token, laptop.command(arguments).env("SSL_CERT_FILE", cluster.path("cert.pem")))
    };
    assert_has(trusting(&["login", &url, "--token"]).exits(0).stdout, "through the token ci");
    certify(&cluster);
    until("the renewed certificate is shown", || trusting(&["whoami"]).code == 0);
    assert_has(laptop.run(&["whoami"]).exits(3).stderr, "certificate");
    cluster.ok(&["whoami"]);
}

#[test]
fn a_certificate_that_does_not_fit_its_key_is_refused_at_the_start() {
    let cluster = Cluster::prepare(&["--http-cert", "cert.pem", "--http-key", "old-key.pem"]);
    certify(&cluster);
    std::fs::rename(cluster.path("key.pem"), cluster.path("old-key.pem")).unwrap();
    certify(&cluster);
    assert_has(
        cluster.launch(&mut cluster.master_command("master")).finish().exits(2).stderr,
        "cannot use cert.pem with the key",
    );
}

/// Reads the head of an HTTP request, and returns its first line. Returns `None` if the connection ends first.
fn read_request_line(stream: &TcpStream) -> Option<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    head.into_iter().next()
}

fn copy_in_background(mut from: TcpStream, mut to: TcpStream) {
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

/// Starts a CONNECT proxy whose tunnels all lead to `master`. Returns its URL and the requests that it gets.
fn connect_proxy(master: SocketAddr) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            sender.send(read_request_line(&client).unwrap()).unwrap();
            let server = TcpStream::connect(master).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            copy_in_background(client.try_clone().unwrap(), server.try_clone().unwrap());
            copy_in_background(server, client);
        }
    });
    (url, requests)
}

/// Writes the owner's `client.toml` with another URL, and with its pin only if `is_pinned`.
fn write_config(cluster: &Cluster, url: &str, is_pinned: bool) {
    let mut lines = cluster.lines("data/client.toml");
    lines.retain(|line| line.starts_with("token") || (is_pinned && line.starts_with("pin")));
    cluster.write("other.toml", format!("url = \"{url}\"\n{}", lines.join("\n")));
}

#[test]
fn https_proxy_applies_only_to_a_master_beyond_loopback_that_has_no_pin() {
    let cluster = with_certificate();
    let (proxy, requests) = connect_proxy(cluster.http_address());
    let forwarder = Proxy::from(Ipv4Addr::LOCALHOST, cluster.http_address());
    let address = forwarder.address.replace("127.0.0.1", NOT_LOOPBACK);
    let whoami = |variables: &[(&str, &str)]| {
        let mut command = cluster.command(&["whoami", "--config", "other.toml"]);
        command.env("SSL_CERT_FILE", "cert.pem").env("HTTPS_PROXY", &proxy).envs(variables.iter().copied());
        cluster.launch(&mut command).finish()
    };

    write_config(&cluster, &format!("https://{address}"), false);
    whoami(&[]).exits(0);
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [format!("CONNECT {address} HTTP/1.1")]);

    let dead_proxy = format!("ana:hunter2@{}:7472", cluster.host);
    let refusal = whoami(&[("HTTPS_PROXY", &format!("http://{dead_proxy}"))]).exits(3).stderr;
    assert_has(&refusal, &format!("its proxy http://{}:7472/ failed: Connection refused", cluster.host));
    assert!(!refusal.contains("hunter2"));

    whoami(&[("NO_PROXY", NOT_LOOPBACK)]).exits(0);
    write_config(&cluster, &format!("https://{address}"), true);
    whoami(&[]).exits(0);
    write_config(&cluster, &format!("https://{}", cluster.http_address()), false);
    whoami(&[]).exits(0);
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
fn plain_and_pinned_requests_use_no_proxy_and_do_not_load_the_systems_certificates() {
    for (cluster, scheme) in [(Cluster::start(), "http"), (with_certificate(), "https")] {
        let (proxy, requests) = connect_proxy(cluster.http_address());
        let forwarder = Proxy::from(Ipv4Addr::LOCALHOST, cluster.http_address());
        write_config(
            &cluster,
            &format!("{scheme}://{}", forwarder.address.replace("127.0.0.1", NOT_LOOPBACK)),
            true,
        );
        // A command that opened this pipe would wait for ever.
        nix::unistd::mkfifo(&cluster.path("roots"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut command = cluster.command(&["whoami", "--config", "other.toml"]);
        command.env("SSL_CERT_FILE", "roots");
        command.envs(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &proxy)));
        cluster.launch(&mut command).finish().exits(0);
        assert_eq!(requests.try_iter().count(), 0);
    }
}

/// A listener that the test answers on in place of a master.
struct MockMaster {
    listener: TcpListener,
    sandbox: Sandbox,
}

impl MockMaster {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let sandbox = Sandbox::new();
        let url = format!("http://{}", listener.local_addr().unwrap());
        // With a second address, at which nothing listens, each request follows a probe. That leaves a connection in the pool.
        let absent = Cluster::prepare_on(None, &[]).http_address();
        let token = "1".repeat(64);
        sandbox.write(
            "data/client.toml",
            format!("url = '{url}'\nothers = ['http://{absent}']\ntoken = '{token}'"),
        );
        Self { listener, sandbox }
    }

    /// Accepts a connection, whose first request must start with `expected`.
    #[track_caller]
    fn accept(&self, expected: &str) -> TcpStream {
        let (stream, _) = eventually("the command connects", || self.listener.accept().ok());
        stream.set_read_timeout(Some(patience())).unwrap();
        assert_has(read_request_line(&stream).unwrap(), expected);
        stream
    }

    /// Answers the probe that comes before a request, and returns its connection.
    fn answer_probe(&self) -> TcpStream {
        let mut stream = self.accept("GET /readyz");
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
        stream
    }
}

#[test]
fn a_read_reuses_a_connection_and_outlasts_its_loss() {
    let master = MockMaster::start();
    let mut command = master.sandbox.spawn(&["workers", "--json"]);
    let pooled = master.answer_probe();
    assert_has(read_request_line(&pooled).unwrap(), "GET /api/v1/workers");
    drop(pooled);
    let mut fresh = master.accept("GET /api/v1/workers");
    fresh.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n[]").unwrap();
    assert_eq!(command.finish().exits(0).json(), json!([]));
}

#[test]
fn a_change_has_its_own_connection_and_is_neither_repeated_nor_redirected() {
    let redirect = "HTTP/1.1 307 Temporary Redirect\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
    for (reply, cause) in
        [("", "connection closed before message completed"), (redirect, "307 Temporary Redirect")]
    {
        let master = MockMaster::start();
        let mut command = master.sandbox.spawn(&["rotate-token"]);
        let mut pooled = master.answer_probe();
        master.accept("POST /api/v1/join-token/rotate").write_all(reply.as_bytes()).unwrap();
        assert_has(command.finish().exits(3).stderr, &format!("the master did not answer ({cause})"));
        assert_eq!(pooled.read(&mut [0]).unwrap(), 0);
        assert!(master.listener.accept().is_err());
    }
}

#[test]
fn a_name_of_dots_does_not_lead_to_another_route() {
    let master = MockMaster::start();
    for name in [".", ".."] {
        assert_has(master.sandbox.run(&["pool", "delete", name]).exits(2).stderr, "cannot be used as names");
    }
    assert!(master.listener.accept().is_err());
}
