//! Frames, and the messages that they carry.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Whose type codes a frame uses. The layout is the same for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Version {
    /// Apache DolphinScheduler 3.1. A reply has its call's opaque and a type of its own, and there are no errors.
    Dolphin = 0,
    /// The version that a [`Connection`](crate::Connection) speaks by default.
    Finback = 1,
}

impl Version {
    pub(crate) fn ping(self) -> Message {
        match self {
            Self::Dolphin => {
                Message { context: Context::from_items([]), ..Message::new(TypeCode(24), "heart_beat") }
            }
            Self::Finback => Message::new(TypeCode::PING, ""),
        }
    }
}

/// The type of a message, which picks its processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeCode(pub u8);

impl TypeCode {
    /// Reserved: keeps an idle connection open, and is never answered.
    pub const PING: Self = Self(254);
    /// Reserved: the reply to a call that failed. Its body says why, in UTF-8.
    pub const ERROR: Self = Self(255);

    /// Whether this is one of DolphinScheduler's replies. Its other messages have opaques too, which must complete no
    /// call.
    pub(crate) fn is_dolphin_reply(self) -> bool {
        matches!(self.0, 1 | 3 | 5 | 7 | 9 | 28 | 36)
    }
}

/// Text items that travel beside a body. Kept as received, so that a frame encodes back to the same bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context(pub Bytes);

#[derive(Serialize, Deserialize)]
struct Items {
    items: BTreeMap<String, String>,
}

impl Context {
    /// Encodes the items as `{"items":{…}}`.
    pub fn from_items<'a>(items: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let items = items.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Self(serde_json::to_vec(&Items { items }).expect("text always serialises").into())
    }

    /// Decodes the items. A context of no bytes has none.
    pub fn items(&self) -> serde_json::Result<BTreeMap<String, String>> {
        if self.0.is_empty() {
            return Ok(BTreeMap::new());
        }
        Ok(serde_json::from_slice::<Items>(&self.0)?.items)
    }
}

/// What an application sends and receives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Picks the processor.
    pub type_code: TypeCode,
    /// Items beside the body.
    pub context: Context,
    /// Bytes that this crate does not look into.
    pub body: Bytes,
}

impl Message {
    /// A message with an empty context.
    pub fn new(type_code: TypeCode, body: impl Into<Bytes>) -> Self {
        Self { type_code, context: Context::default(), body: body.into() }
    }
}

/// A message as it stands on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Whose type codes apply.
    pub version: Version,
    /// In [`Version::Finback`]: 0 for a notification, `n > 0` for a call, and `-n` for its reply.
    pub opaque: i64,
    /// The content.
    pub message: Message,
}

impl Frame {
    /// A frame that expects no reply.
    pub fn notification(message: Message) -> Self {
        Self { version: Version::Finback, opaque: 0, message }
    }
}
