//! How much of the fleet a project has, and may have.

use super::class::{ClassId, ShareRank};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Share {
    pub cap: Option<u32>,
    /// Its tasks on all workers.
    pub used: u32,
    pub rank: ShareRank,
    pub classes: BTreeSet<ClassId>,
}

impl Share {
    pub fn has_room(&self) -> bool {
        self.cap.is_none_or(|cap| self.used < cap)
    }
}
