use super::*;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

const NOBODY: u32 = 65534;

/// A server of its own from Debian's package, on loopback, with a password and a self-signed certificate.
pub struct Postgres {
    server: Process,
    host: String,
    _sandbox: Sandbox,
}

impl Postgres {
    pub fn start() -> Self {
        let sandbox = Sandbox::new();
        let programs = std::fs::read_dir("/usr/lib/postgresql")
            .unwrap()
            .flatten()
            .map(|version| version.path().join("bin"))
            .max()
            .unwrap();
        sandbox.write("password", "pass-word");
        sandbox.write("tls.pem", finback_rpc::tls::Identity::generate_pem().unwrap());
        std::fs::set_permissions(sandbox.path("tls.pem"), std::fs::Permissions::from_mode(0o600)).unwrap();
        ["", "tls.pem"]
            .iter()
            .for_each(|name| chown(sandbox.path(name), Some(NOBODY), Some(NOBODY)).unwrap());
        let launch = |program: &str, arguments: &str| {
            sandbox.launch(
                sandbox.program(programs.join(program)).args(arguments.split(' ')).uid(NOBODY).gid(NOBODY),
            )
        };
        launch("initdb", "-D db -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-sync")
            .finish()
            .exits(0);
        let host = format!("127.{}.{}.1", fastrand::u8(1..255), fastrand::u8(..));
        let tls = "-c ssl=on -c ssl_cert_file=../tls.pem -c ssl_key_file=../tls.pem";
        let mut server =
            launch("postgres", &format!("-D db -h {host} -c unix_socket_directories= -c fsync=off {tls}"));
        until("PostgreSQL is up", || {
            assert!(!server.has_exited());
            server.stderr().contains("ready to accept connections")
        });
        Self { server, host, _sandbox: sandbox }
    }

    pub fn url(&self) -> String {
        format!("postgres://tester:pass-word@{}/postgres", self.host)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.server.signal(Signal::SIGQUIT);
        self.server.finish();
    }
}
