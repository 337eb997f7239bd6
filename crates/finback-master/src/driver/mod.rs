//! The loop that drives the engine, and the way in which the other parts reach it.

mod client;
mod event_loop;
mod grants;
mod inbox;
mod statistics;
mod store_requests;
mod watchers;

pub use client::EngineClient;
pub use event_loop::EventLoop;
pub use grants::Grants;
pub use inbox::Event;
pub use statistics::Statistics;
pub use watchers::{Changes, Commit, Detail, Watcher, Watchers};
