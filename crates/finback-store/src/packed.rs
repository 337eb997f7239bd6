//! Compressed JSON, for the records that can be large.

use crate::StoreError;
use crate::sql::{Result, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A spec or a workflow as it is stored. Packing it first, and apart from the writer, keeps a huge submission from
/// holding up other runs' commits.
pub struct Packed(pub(crate) Vec<u8>);

impl Packed {
    pub fn new(value: &impl Serialize) -> Self {
        Self(lz4_flex::block::compress_prepend_size(crate::to_json(value).as_bytes()))
    }

    pub(crate) fn unpack<T: DeserializeOwned>(row: &Row, index: usize) -> Result<T> {
        let json = lz4_flex::block::decompress_size_prepended(row.bytes(index)?.unwrap_or_default());
        let json = json.map_err(|error| StoreError::Damaged(error.to_string()))?;
        serde_json::from_slice(&json).map_err(|error| StoreError::Damaged(error.to_string()))
    }
}
