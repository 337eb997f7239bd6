//! Which master leads.

use crate::Handle;

/// Who leads, as far as this master knows.
#[derive(Clone, PartialEq)]
pub enum LeaderState {
    Here(Handle),
    /// `address` is that of the leader's port for workers.
    Elsewhere {
        epoch: u64,
        address: String,
    },
    Vacant,
    /// The database is out of reach.
    Unknown,
}
