//! Mail through a relay that wants TLS and a login, and that refuses some addresses.

use super::{alerts, fail, set_alerts};
use crate::harness::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Starttls,
    Implicit,
    WithoutTls,
}

#[derive(Default)]
struct Seen {
    logins: usize,
    /// The recipients of each mail that was taken.
    mails: Vec<Vec<String>>,
    /// The address `full@` is put off until this is set.
    has_room: bool,
}

struct Relay {
    port: u16,
    certificate: String,
    seen: Arc<Mutex<Seen>>,
}

impl Relay {
    /// As with `openssl req -x509`, its certificate is its own authority and has only a common name.
    fn start(mode: Mode) -> Self {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "relay.internal");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let tls = ServerConfig::builder_with_provider(finback_tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key);
        let tls = Arc::new(tls.unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let seen = Arc::<Mutex<Seen>>::default();
        let relay = Self { port, certificate: certificate.pem(), seen: seen.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                serve(socket, mode, &tls, &seen);
            }
        });
        relay
    }

    fn config(&self, more: &str, addresses: &str) -> String {
        let login = "user: finback, password: '{{ secrets.SMTP }}'";
        format!(
            "smtp: {{host: 127.0.0.1, port: {}, from: finback@example.com, {login}, {more}}}\nalerts: {{email: [{addresses}]}}",
            self.port
        )
    }

    fn trust(&self) -> String {
        format!("certificate: {}", json!(self.certificate))
    }

    fn mails(&self) -> Vec<Vec<String>> {
        self.seen.lock().unwrap().mails.clone()
    }
}

fn serve(mut socket: TcpStream, mode: Mode, tls: &Arc<ServerConfig>, seen: &Mutex<Seen>) -> Option<()> {
    if mode != Mode::Implicit {
        socket.write_all(b"220 ready\r\n").ok()?;
        converse(&mut socket, if mode == Mode::Starttls { "STARTTLS" } else { "AUTH PLAIN" }, seen)?;
    }
    let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
    if mode == Mode::Implicit {
        stream.write_all(b"220 ready\r\n").ok()?;
    }
    converse(&mut stream, "AUTH PLAIN", seen)
}

/// Returns `Some` when the client starts TLS.
fn converse(stream: impl Read + Write, extension: &str, seen: &Mutex<Seen>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut is_logged_in = false;
    let mut recipients = Vec::new();
    loop {
        let line = (&mut stream).lines().next()?.ok()?;
        let (verb, rest) = line.split_once(' ').unwrap_or((&line, ""));
        let address = rest.trim_start_matches("TO:<").trim_end_matches('>');
        let answer = match verb {
            "EHLO" => &format!("250-relay\r\n250 {extension}"),
            "STARTTLS" => return stream.get_mut().write_all(b"220 go on\r\n").ok(),
            "AUTH" => {
                seen.lock().unwrap().logins += 1;
                is_logged_in = rest == format!("PLAIN {}", BASE64_STANDARD.encode("\0finback\0pass word"));
                if is_logged_in { "235 welcome" } else { "535 wrong password" }
            }
            "QUIT" => "221 bye",
            _ if !is_logged_in => "530 log in first",
            "RCPT" if address.starts_with("gone@") => "550 no such user",
            "RCPT" if address.starts_with("full@") && !seen.lock().unwrap().has_room => "452 mailbox full",
            "RCPT" => {
                recipients.push(address.to_owned());
                "250 ok"
            }
            "DATA" => {
                stream.get_mut().write_all(b"354 go on\r\n").ok()?;
                (&mut stream).lines().map_while(Result::ok).find(|line| line == ".")?;
                seen.lock().unwrap().mails.push(std::mem::take(&mut recipients));
                "250 taken"
            }
            _ => "250 ok",
        };
        stream.get_mut().write_all(format!("{answer}\r\n").as_bytes()).ok()?;
    }
}

#[test]
fn mail_goes_over_tls_with_a_login_only_to_a_relay_that_is_trusted() {
    let cluster = Cluster::start();
    let stranger = Relay::start(Mode::WithoutTls);
    let test = |relay: &Relay, more: &str, code| {
        set_alerts(&cluster, &relay.config(more, "ops@example.com"));
        cluster.run(&["alerts", "test"]).exits(code).stdout
    };
    for (mode, encryption) in [(Mode::Starttls, "encryption: starttls"), (Mode::Implicit, "encryption: tls")]
    {
        let relay = Relay::start(mode);
        cluster.set_secret("SMTP", "wrong word").exits(0);
        assert_has(test(&relay, encryption, 1), "give it as `certificate`");
        assert_has(
            test(&relay, &format!("{encryption}, {}", stranger.trust()), 1),
            "invalid peer certificate",
        );
        assert_eq!(relay.seen.lock().unwrap().logins, 0);

        let trusting = format!("{encryption}, {}", relay.trust());
        assert_has(test(&relay, &trusting, 1), "wrong password");
        cluster.set_secret("SMTP", "pass word").exits(0);
        assert_has(test(&relay, &trusting, 0), "delivered");
        assert_eq!(relay.mails(), [["ops@example.com"]]);
    }
    assert_has(test(&stranger, &stranger.trust(), 1), "offers no STARTTLS");
    assert_eq!(stranger.seen.lock().unwrap().logins, 0);

    for (certificate, problem) in
        [("relay.pem", "not a path"), ("'{{ secrets.SMTP }}'", "cannot read `certificate`")]
    {
        cluster.write("bad.yaml", stranger.config(&format!("certificate: {certificate}"), "ops@example.com"));
        assert_has(cluster.run(&["alerts", "set", "bad.yaml"]).exits(2).stderr, problem);
    }
}

#[test]
fn an_address_that_is_refused_silences_no_other_and_is_shown() {
    let mut cluster = Cluster::start();
    let relay = Relay::start(Mode::Starttls);
    cluster.set_secret("SMTP", "pass word").exits(0);
    set_alerts(
        &cluster,
        &relay.config(&relay.trust(), "gone@x.example, a@x.example, bø@x.example, b@x.example"),
    );
    let tested = cluster.run(&["alerts", "test"]).exits(1).stdout;
    for part in ["email a@x.example, b@x.example", "delivered", "no such user", "only addresses in ASCII"] {
        assert_has(&tested, part);
    }
    assert_eq!(relay.mails(), [["a@x.example", "b@x.example"]]);

    set_alerts(&cluster, &relay.config(&relay.trust(), "full@x.example, a@x.example"));
    fail(&cluster, "first");
    fail(&cluster, "second");
    let count = |cluster: &Cluster, to: &str, state: &str| {
        alerts(cluster).iter().filter(|alert| alert["to"] == to && alert["state"] == state).count()
    };
    until("only the full mailbox waits", || count(&cluster, "email full@x.example", "pending") == 2);
    assert_eq!(count(&cluster, "email a@x.example", "delivered"), 2);
    cluster.kill_master();
    relay.seen.lock().unwrap().has_room = true;
    cluster.start_master();
    until("it has both", || count(&cluster, "email full@x.example", "delivered") == 2);
    assert_eq!(
        relay.mails()[1..],
        [["a@x.example"], ["a@x.example"], ["full@x.example"], ["full@x.example"]]
    );
}
