//! Archives of files, named by their content.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The SHA-256 of a blob's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BlobId(
    #[serde(with = "hex")]
    #[schemars(with = "String", pattern("^[0-9a-fA-F]{64}$"))]
    pub [u8; 32],
);

/// A tar archive of a workflow's files or of a task's artifacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    pub id: BlobId,
    pub bytes: u64,
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for BlobId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
