//! Setting the cluster's alerts, and delivering those that the engine has raised.

mod courier;
mod digest;
mod hooks;
mod labels;
mod mail;
mod message;
mod pacer;
mod relay;
mod replies;
mod retry;
mod service;
mod settings;

pub use courier::Courier;
pub use labels::labels;
pub use service::Alerts;
