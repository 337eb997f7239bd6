//! The console, in a real browser.

mod abilities;
mod audit;
mod editor;
mod input;
mod journeys;
mod layout;
mod live;
mod triggers;
mod truth;
mod usage;
