//! Two-way RPC over Apache DolphinScheduler's frame.
//!
//! Both ends of a connection are peers: each registers [`Processors`] by message type, and each can
//! [notify](Peer::notify) or [call](Peer::call) the other. The layers stand apart:
//!
//! - [`Frame`] and [`FrameCodec`] turn bytes into frames, without I/O.
//! - [`Connection`] drives any byte stream, and [`Peer`] is the handle that sends on it.
//! - [`tls`] wraps TCP in TLS 1.3 with a pinned certificate.
//! - [`Backoff`] paces reconnects, and [`PreAuthLimiter`] bounds connections that have not authenticated.
//!
//! ```
//! use finback_rpc::{Connection, Message, Options, Processors, TypeCode};
//! use std::time::Duration;
//!
//! const SHOUT: TypeCode = TypeCode(1);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), finback_rpc::CallError> {
//! let (near, far) = tokio::io::duplex(4096);
//! let server = Processors::new().ordered(SHOUT, |(), request| async move {
//!     request.responder.reply(request.message.body.to_ascii_uppercase());
//! });
//! tokio::spawn(Connection::new(far, Options::default()).serve(server, ()));
//!
//! let client = Connection::new(near, Options::default());
//! let peer = client.peer();
//! tokio::spawn(client.serve(Processors::new(), ()));
//!
//! let reply = peer.call(Message::new(SHOUT, "hello"), Duration::from_secs(5)).await?;
//! assert_eq!(reply, "HELLO");
//! # Ok(())
//! # }
//! ```
//!
//! `examples/echo.rs` adds TLS, reconnects and a call from the server to the client.

#![warn(missing_docs)]

mod backoff;
mod calls;
mod codec;
mod connection;
mod frame;
mod peer;
mod pre_auth;
mod processors;
pub mod tls;

pub use backoff::Backoff;
pub use codec::{FrameCodec, FrameError};
pub use connection::{Closed, Connection, Options};
pub use frame::{Context, Frame, Message, TypeCode, Version};
pub use peer::{CallError, Peer, SendError};
pub use pre_auth::{Permit, PreAuthLimiter, accept};
pub use processors::{Processors, Request, Responder};
