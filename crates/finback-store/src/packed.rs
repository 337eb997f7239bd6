use finback_engine::RunSpec;
use rusqlite::types::{FromSqlError, FromSqlResult};

/// A spec as it is stored. Packing it first, and apart from the writer, keeps a huge submission from holding up
/// other runs' commits.
pub struct PackedSpec(pub(crate) Vec<u8>);

impl PackedSpec {
    pub fn new(spec: &RunSpec) -> Self {
        Self(lz4_flex::block::compress_prepend_size(crate::to_json(spec).as_bytes()))
    }

    pub(crate) fn unpack(bytes: &[u8]) -> FromSqlResult<RunSpec> {
        let json = lz4_flex::block::decompress_size_prepended(bytes).map_err(FromSqlError::other)?;
        serde_json::from_slice(&json).map_err(FromSqlError::other)
    }
}
