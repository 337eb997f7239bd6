//! Credentials and users' secrets, as types that cannot be logged by accident.

use crate::WorkerId;
use crate::ids::random_bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// 256 random bits, written in hex.
// It has no `==` and no `Display`, so that it is neither compared in variable time nor logged by accident.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Secret(
    #[serde(with = "hex")]
    #[schemars(with = "String", pattern("^[0-9a-fA-F]{64}$"))]
    [u8; 32],
);

/// A SHA-256. That of a [`Secret`] is safe to store and to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

/// A secret's value or a password, which is never logged.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Hidden")]
pub struct SecretString(pub String);

impl fmt::Debug for SecretString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SecretString(…)")
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    pub fn from_key(key: [u8; 32]) -> Self {
        Self(key)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub fn reveal(&self) -> String {
        hex::encode(self.0)
    }

    pub fn as_key(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

impl FromStr for Secret {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
        Self(digest)
    }

    /// The id of the worker whose key this is the digest of.
    pub fn worker_id(&self) -> WorkerId {
        WorkerId::from_bits(u64::from_be_bytes(std::array::from_fn(|i| self.0[i])))
    }
}
