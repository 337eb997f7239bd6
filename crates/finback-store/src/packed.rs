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
        Self::of_bytes(crate::to_json(value).as_bytes())
    }

    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        Self(lz4_flex::block::compress_prepend_size(bytes))
    }

    pub(crate) fn unpack_bytes(row: &Row, index: usize) -> Result<Vec<u8>> {
        let bytes = lz4_flex::block::decompress_size_prepended(row.bytes(index)?.unwrap_or_default());
        bytes.map_err(|error| StoreError::Damaged(error.to_string()))
    }

    pub(crate) fn unpack<T: DeserializeOwned>(row: &Row, index: usize) -> Result<T> {
        let json = Self::unpack_bytes(row, index)?;
        serde_json::from_slice(&json).map_err(|error| StoreError::Damaged(error.to_string()))
    }
}
