//! `finback login`, and the certificates of the HTTP port.

use crate::harness::*;

/// Writes a new certificate for the master's address, which is its own authority.
fn certify(cluster: &Cluster) {
    let made = rcgen::generate_simple_self_signed([cluster.host.to_string()]).unwrap();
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
