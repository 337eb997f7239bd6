//! Webhooks' deliveries, the list of all events, and maintenance.

mod delivery;
mod proof;
mod rate;
mod service;

pub use delivery::Delivery;
pub use service::Events;
