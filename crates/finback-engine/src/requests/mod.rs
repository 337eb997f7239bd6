//! Commands that wait for the store. Each part only keeps their order; the engine carries them out.

mod creations;
mod reopenings;

pub use creations::{Creations, Inserting};
pub use reopenings::{Job, Reopenings};
