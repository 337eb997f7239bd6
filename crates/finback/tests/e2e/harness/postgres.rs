use super::*;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

const NOBODY: u32 = 65534;
/// Unpacking one is much faster than making one.
static EMPTY_DATABASE: OnceLock<Vec<u8>> = OnceLock::new();

/// A server of its own from Debian's package, on loopback, with a password and a self-signed certificate.
pub struct Postgres {
    server: Option<Process>,
    pub address: SocketAddr,
    programs: PathBuf,
    settings: &'static str,
    pub sandbox: Sandbox,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with("-c fsync=off")
    }

    pub fn with(settings: &'static str) -> Self {
        Self::from(settings, &EMPTY_DATABASE)
    }

    /// The others are copies of one, with its system identifier.
    pub fn of_its_own() -> Self {
        Self::from("-c fsync=off", &OnceLock::new())
    }

    fn from(settings: &'static str, empty: &OnceLock<Vec<u8>>) -> Self {
        let sandbox = Sandbox::new();
        let programs = std::fs::read_dir("/usr/lib/postgresql")
            .unwrap()
            .flatten()
            .map(|version| version.path().join("bin"))
            .max()
            .unwrap();
        let certificate = rcgen::generate_simple_self_signed(["db.example".to_owned()]).unwrap();
        sandbox.write("password", "pass-word");
        sandbox.write("tls.pem", certificate.cert.pem() + &certificate.signing_key.serialize_pem());
        sandbox.write("root.crt", certificate.cert.pem());
        std::fs::set_permissions(sandbox.path("tls.pem"), std::fs::Permissions::from_mode(0o600)).unwrap();
        for name in ["", "tls.pem"] {
            chown(sandbox.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let address = (Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), 1), 5432).into();
        let mut postgres = Self { server: None, address, programs, settings, sandbox };
        let empty = empty.get_or_init(|| {
            postgres.run(
                "initdb",
                "-D db -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-sync --wal-segsize 4",
            );
            postgres.run("/bin/tar", "-cf db.tar --remove-files db");
            std::fs::read(postgres.sandbox.path("db.tar")).unwrap()
        });
        postgres.sandbox.write("db.tar", empty);
        postgres.run("/bin/tar", "-xf db.tar");
        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address)
    }

    pub fn url_at(address: impl std::fmt::Display) -> String {
        format!("postgres://tester:pass-word@{address}/postgres")
    }

    /// As in a crash.
    pub fn halt(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::SIGQUIT);
            server.finish();
        }
    }

    pub fn resume(&mut self) {
        let tls = "-c ssl=on -c ssl_cert_file=../tls.pem -c ssl_key_file=../tls.pem";
        let arguments =
            format!("-D db -h {} -c unix_socket_directories= {} {tls}", self.address.ip(), self.settings);
        let mut server = self.sandbox.launch(&mut self.command("postgres", &arguments));
        until("PostgreSQL is up", || {
            assert!(!server.has_exited());
            server.stderr().contains("ready to accept connections")
        });
        self.server = Some(server);
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &str) {
        self.sandbox.launch(&mut self.command(program, arguments)).finish().exits(0);
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        let mut command = self.command("psql", "-XAtq -v ON_ERROR_STOP=1 -c");
        let command = command.arg(sql).env("PGOPTIONS", "-c search_path=finback");
        self.sandbox.launch(command).finish().exits(0).stdout.trim().into()
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.sandbox.program(self.programs.join(program));
        command
            .args(arguments.split(' '))
            .uid(NOBODY)
            .gid(NOBODY)
            .env("PGHOST", self.address.ip().to_string());
        command.envs([("PGUSER", "tester"), ("PGPASSWORD", "pass-word"), ("PGDATABASE", "postgres")]);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.halt();
    }
}
