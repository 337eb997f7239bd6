//! The parts behind `triggers` and `deadline: {at}`. Each keeps only what it must ask the store next, and
//! `engine/events.rs` and `engine/followers.rs` make runs of the answers.

mod deadlines;
mod event;
mod files;
mod periods;
mod queues;

pub(crate) use deadlines::Deadlines;
pub use event::NewEvent;
pub(crate) use event::{HIDDEN_FAULT, WaitingQuestion, success_payload};
pub(crate) use files::{Arrived, FileWatches, can_watch};
pub(crate) use periods::{PeriodKey, Periods};
pub(crate) use queues::{EventQueues, MAX_WAITING_EVENTS};

/// Each part has so many questions under way at most, so that they leave readers to users.
const MAX_QUESTIONS: usize = 16;
