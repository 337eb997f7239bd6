//! An empty database of either kind.

use finback_postgres::Target;
use finback_store::{Database, Election, Reader, Server, Store};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tempfile::TempDir;

pub struct Db {
    pub store: Store,
    pub reader: Reader,
    _folder: Option<TempDir>,
}

/// Makes two tests of each function that takes a `fn() -> Db`.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(crate::databases::sqlite) })*
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(crate::databases::postgres) })*
        }
    };
}
pub(crate) use on_both_databases;

pub fn sqlite() -> Db {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("finback.db");
    Db { store: Store::open(&path).unwrap(), reader: Reader::open(&path).unwrap(), _folder: Some(folder) }
}

pub fn postgres() -> Db {
    let url = new_postgres_database();
    let (_, store) = elect(&url, "first");
    let reader = Database::Postgres(server(&url), Arc::new(|| true)).reader().unwrap();
    Db { store: store.unwrap(), reader, _folder: None }
}

/// Stands for election under this name. There is a store only for the winner.
pub fn elect(url: &str, name: &str) -> (Election, Option<Store>) {
    let server = server(url);
    let election = Election::open(&server, name.into()).unwrap();
    let term = election.claim(name, Duration::from_secs(50)).unwrap();
    (election, term.map(|term| Store::for_term(&server, term, || true)))
}

/// Returns the database's URL.
pub fn new_postgres_database() -> String {
    static SERVER: LazyLock<(Child, String)> = LazyLock::new(start_postgres);
    let (_, url) = &*SERVER;
    let name = format!("test_{}", finback_core::random_u64());
    let create = format!("CREATE DATABASE {name} ENCODING UTF8 TEMPLATE template0");
    let status = Command::new("psql").args(["-Xq", &format!("{url}/postgres"), "-c", &create]).status();
    assert!(status.unwrap().success());
    format!("{url}/{name}")
}

fn server(url: &str) -> Server {
    Server::new(Target::resolve(url).unwrap().hosts)
}

/// Debian's `pg_virtualenv` removes its server when `cat` ends, which it does with this process.
fn start_postgres() -> (Child, String) {
    let script = "echo postgres://$PGUSER:$PGPASSWORD@127.0.0.1:$PGPORT >&2; cat";
    let mut command = Command::new("pg_virtualenv");
    command.args(["-t", "sh", "-c", script]);
    // It prints as it cleans up, and would stop halfway if that went to a closed pipe.
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find(|line| line.starts_with("postgres://")).unwrap();
    (child, url)
}
