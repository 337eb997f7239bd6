//! The ids of runs, workers, attempts and the like, written as twelve characters of base 32.

use crate::Digest;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::str::FromStr;

/// Crockford's base 32, which leaves out the letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const CHARS: usize = 12;
const BITS: usize = 5 * CHARS;

#[derive(Debug, thiserror::Error)]
#[error("not an id, which is {CHARS} letters and digits")]
pub struct BadId;

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("the kernel gives random bytes");
    bytes
}

pub fn random_u64() -> u64 {
    u64::from_ne_bytes(random_bytes())
}

fn write_id(bits: u64, f: &mut fmt::Formatter) -> fmt::Result {
    let text: [u8; CHARS] = std::array::from_fn(|i| ALPHABET[(bits >> (BITS - 5 * (i + 1))) as usize % 32]);
    f.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
}

fn read_id(text: &str) -> Result<u64, BadId> {
    if text.len() != CHARS {
        return Err(BadId);
    }
    text.bytes().try_fold(0, |bits, c| {
        let digit = ALPHABET.iter().position(|&known| known == c.to_ascii_lowercase()).ok_or(BadId)?;
        Ok(bits << 5 | digit as u64)
    })
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            /// Keeps the low 60 bits.
            pub const fn from_bits(bits: u64) -> Self {
                Self(bits % (1 << BITS))
            }

            pub const fn bits(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write_id(self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write_id(self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                read_id(text).map(Self)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "pattern": "^[0-9a-hjkmnp-tv-zA-HJKMNP-TV-Z]{12}$"})
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

id!(
    /// Random, and never reused.
    RunId
);
id!(
    /// Names one message to one destination.
    AlertId
);
id!(
    /// Names one delivery of a webhook, one success upstream, or one version of a file.
    EventId
);
id!(
    /// Stands for a workflow's watch on a pattern of files.
    WatchId
);
id!(
    /// Stands for the settings of an alert route.
    RouteId
);
id!(
    /// Names a token or a session, and tells nothing of its secret.
    CredentialId
);
id!(
    /// Stands for a task's name, or for a part of its definition.
    TaskKey
);

impl TaskKey {
    pub fn of(text: &str) -> Self {
        Digest::of(text.as_bytes()).into()
    }
}

impl From<Digest> for TaskKey {
    fn from(Digest(bytes): Digest) -> Self {
        Self::from_bits(u64::from_be_bytes(std::array::from_fn(|i| bytes[i])))
    }
}

id!(
    /// Derived from the key in the worker's folder, so it survives restarts and changes of address.
    WorkerId
);
id!(
    /// Names an unbroken memory of what a worker was given. It changes when the keeper dies unexpectedly.
    Incarnation
);
id!(
    /// Names one dispatch. A task that is given back keeps its attempt number but gets a new ticket, so no
    /// message about the old dispatch can be taken for the new one.
    Ticket
);

/// One attempt of one task, as master and worker name it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub run: RunId,
    pub ticket: Ticket,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.ticket)
    }
}

impl fmt::Debug for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for AttemptId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let (run, ticket) = text.split_once('.').ok_or(BadId)?;
        Ok(Self { run: run.parse()?, ticket: ticket.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_and_nothing_else_does() {
        assert_eq!(RunId::from_bits(u64::MAX).to_string(), "zzzzzzzzzzzz");
        assert_eq!("00000000001Z".parse::<RunId>().unwrap().bits(), 63);
        for bad in ["", "short", "../../../etc", "éééééé", "0000000000000"] {
            assert!(bad.parse::<RunId>().is_err(), "{bad}");
        }
    }
}
