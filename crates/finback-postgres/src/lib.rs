//! Connections to PostgreSQL, made as `psql` makes them: from a URL, and for what that leaves out, from the usual
//! variables and files.
//!
//! The store gets a driver's client from [`Host::connect_unshared`], and `sql` tasks a [`Session`] from
//! [`Target::open_session`].

mod error;
mod host;
mod keywords;
mod login;
mod password_file;
mod pooler;
mod session;
mod target;
mod tls;

pub use error::ConnectError;
pub use host::Host;
pub use session::{Canceller, Event, QueryError, Session, TransactionStatus};
pub use target::Target;

use std::path::PathBuf;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The account that this process runs as.
fn account() -> Option<nix::unistd::User> {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten()
}

/// Returns the file that a keyword names, or else the usual one in the home folder. A file that is missing counts as
/// none.
fn existing_file(named: Option<&str>, in_home: &str) -> Option<PathBuf> {
    let path = match (named, variable("HOME")) {
        (Some(path), _) => PathBuf::from(path),
        (None, Some(home)) => PathBuf::from(home).join(in_home),
        (None, None) => account()?.dir.join(in_home),
    };
    path.exists().then_some(path)
}
