//! Everything about Apache DolphinScheduler 3.1: a [`worker`] for its masters, a [`bridge`] to its workers, and an
//! [`import`] of its workflows.

pub mod bridge;
pub mod import;
mod local_users;
pub mod messages;
mod network;
mod placeholders;
mod release;
mod time;
pub mod worker;
mod zookeeper;

pub use local_users::LocalUsers;
pub use network::{Peers, Port};
pub use zookeeper::ZooKeeper;

/// Quotes the text as one word for a shell.
fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
