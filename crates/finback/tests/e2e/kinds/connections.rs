//! Each URL is tried with `psql`, with a task and with the master's own check, and all three must agree.

use super::Run;
use crate::harness::*;

/// These are the steps in PostgreSQL's manual, which make certificates of version 1 with only a common name.
const MAKE_CERTIFICATES: &str = r#"set -e
key='-nodes -newkey rsa:2048'
openssl req -x509 $key -keyout root.key -out root.crt -subj /CN=root
openssl req -x509 -key root.key -out other.crt -subj /CN=other
openssl req $key -keyout leaf.key -out server.csr -subj /CN=db.example
openssl req -new -key leaf.key -out client.csr -subj /CN=tester
for name in server client; do openssl x509 -req -in $name.csr -CA root.crt -CAkey root.key -out $name.crt; done
openssl x509 -in server.crt -text | grep -q 'Version: 1'
cat server.crt leaf.key > tls.pem
"#;

#[derive(Clone, Copy)]
enum Expected {
    Tls,
    Plain,
    Refusal(&'static str),
}

use Expected::{Plain, Refusal, Tls};

fn restart(server: &mut Postgres, rules: &str, settings: &str) {
    server.halt();
    server.sandbox.write("db/pg_hba.conf", rules);
    server.sandbox.write("db/postgresql.auto.conf", settings);
    server.resume();
}

/// Each case is the query of a URL. Files in it are in `home`.
#[track_caller]
fn check(home: &Sandbox, server: &Postgres, cases: &[(&str, Expected)]) {
    const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    let url = |query: &str| format!("postgres://tester@/postgres?hostaddr={}&{query}", server.address.ip());
    let mut workflow = String::from("tasks:\n");
    for (place, (query, _)) in cases.iter().enumerate() {
        let url = url(query);
        workflow += &format!(
            "  t{place}: {{sql: {{url: '{url}', query: {IS_ENCRYPTED}, outputs: {{ssl: row.ssl}}}}}}\n"
        );
    }
    let run = Run::new(home, "", &workflow);
    for (place, &(query, expected)) in cases.iter().enumerate() {
        let psql =
            home.launch(home.program("psql").args(["-XAtw", &url(query), "-c", IS_ENCRYPTED])).finish();
        let doctor = home.run(&["doctor", "--data", "master", "--db", &url(query)]).stdout;
        let name = format!("t{place}");
        assert_eq!(psql.code != 0, matches!(expected, Refusal(_)), "{query}: {}", psql.stderr);
        match expected {
            Tls => {
                assert_eq!(run.succeeded(&name)["ssl"], "t", "{query}");
                assert_has(doctor, "lets this master in, with TLS");
            }
            Plain => {
                assert_eq!(run.succeeded(&name)["ssl"], "f", "{query}");
                assert_has(doctor, "lets this master in, without TLS");
            }
            Refusal(reason) => {
                run.failed(&name, reason);
                assert_has(doctor, reason);
            }
        }
    }
}

#[test]
#[ignore = "needs root, PostgreSQL and OpenSSL"]
fn certificates_from_postgresqls_manual_are_checked_as_psql_checks_them() {
    let home = Sandbox::new();
    let mut server = Postgres::start();
    home.launch(home.program("sh").args(["-c", MAKE_CERTIFICATES])).finish().exits(0);
    for name in ["tls.pem", "root.crt"] {
        server.sandbox.write(name, std::fs::read(home.path(name)).unwrap());
    }

    restart(&mut server, "hostssl all all all scram-sha-256", "");
    let cases = [
        ("password=pass-word&channel_binding=require", Tls),
        ("password=pass-word&sslmode=verify-ca&sslrootcert=root.crt", Tls),
        ("password=pass-word&sslmode=verify-full&sslrootcert=root.crt&host=db.example", Tls),
        ("sslmode=verify-full&sslrootcert=root.crt&host=other.example", Refusal("not valid for name")),
        ("sslmode=verify-ca&sslrootcert=other.crt", Refusal("UnknownIssuer")),
        ("sslmode=verify-ca&sslrootcert=absent.crt", Refusal("there is no file absent.crt")),
        ("password=wrong", Refusal("password authentication failed")),
    ];
    check(&home, &server, &cases);

    let settings = "ssl_ca_file = '../root.crt'\nssl_max_protocol_version = 'TLSv1.2'";
    restart(&mut server, "hostssl all all all cert", settings);
    let cases = [
        ("sslcert=client.crt&sslkey=leaf.key&sslmode=verify-full&sslrootcert=root.crt&host=db.example", Tls),
        ("sslmode=require", Refusal("requires a valid client certificate")),
    ];
    check(&home, &server, &cases);
    for (name, usual) in [("client.crt", "postgresql.crt"), ("leaf.key", "postgresql.key")] {
        std::fs::create_dir_all(home.path(".postgresql")).unwrap();
        std::fs::copy(home.path(name), home.path(".postgresql").join(usual)).unwrap();
    }
    check(&home, &server, &[("", Tls)]);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn prefer_falls_back_and_require_does_not() {
    let home = Sandbox::new();
    let mut server = Postgres::start();
    // Others can read this file, which matters only to a server that asks for a password.
    home.write(".pgpass", "*:*:*:*:unused");
    home.write(".pg_service.conf", "[plain]\nsslmode=disable\n");

    restart(&mut server, "hostnossl all all all trust", "");
    let cases = [
        ("", Plain),
        ("sslmode=allow&gssencmode=disable&target_session_attrs=primary&client_encoding=utf8", Plain),
        ("service=plain", Plain),
        ("sslmode=require", Refusal("no pg_hba.conf entry")),
    ];
    check(&home, &server, &cases);

    // No client agrees to this cipher, so the handshake itself fails.
    let settings = "ssl_max_protocol_version = 'TLSv1.2'\nssl_ciphers = 'PSK-AES128-GCM-SHA256'";
    restart(&mut server, "host all all all trust", settings);
    check(&home, &server, &[("", Plain), ("sslmode=require", Refusal("HandshakeFailure"))]);
}
