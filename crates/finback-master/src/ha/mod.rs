//! Several masters on one database: who leads, and what the others do meanwhile.

mod admission;
mod candidate;
mod leader_state;
mod listener;
mod migration;
mod remote;

pub use candidate::Candidate;
pub use leader_state::LeaderState;
pub use listener::{RELAY_NAME, Relayed, accept};
pub use migration::{Moved, migrate};
pub use remote::Remote;
