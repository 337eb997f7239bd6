//! Setting the cluster's alerts, and delivering those that the engine has raised.

mod courier;
mod digest;
mod hooks;
mod mail;
mod message;
mod pacer;
mod relay;
mod replies;
mod retry;
mod service;

pub use courier::Courier;
pub use service::Alerts;
