//! Logs and archives as PostgreSQL has them: in pieces, each of which is in its row or in the bucket.

use crate::sql::{Result, Row, Value, params};
use crate::{Reader, Store};
use finback_core::BlobId;
use jiff::Timestamp;

/// Pieces have up to 4 MiB each. Few are deleted at once, so that a commit never waits long behind that.
const PIECES_PER_STEP: u32 = 32;
const INSERT: &str = "INSERT INTO pieces VALUES (?1, ?2, ?3, ?4, ?5, ?6)";

pub struct Piece {
    pub start: u64,
    pub length: u64,
    pub content: Content,
}

pub enum Content {
    Here(Vec<u8>),
    /// The bytes are in the bucket, under this key.
    InBucket(String),
}

impl Piece {
    fn row(&self, object: &str, is_final: bool) -> Vec<Value> {
        let (bytes, location) = match &self.content {
            Content::Here(bytes) => (Some(&bytes[..]), None),
            Content::InBucket(location) => (None, Some(location)),
        };
        params![object, self.start, self.length, is_final, bytes, location]
    }
}

fn piece(row: &Row) -> Result<Piece> {
    let content = match row.optional(2)? {
        Some(location) => Content::InBucket(location),
        None => Content::Here(row.get(3)?),
    };
    Ok(Piece { start: row.get(0)?, length: row.get(1)?, content })
}

impl Reader {
    /// Where the object ends, and where its last final piece does.
    pub fn extent(&self, object: &str) -> Result<(u64, u64)> {
        let last = |condition| {
            format!(
                "coalesce((SELECT start + length FROM pieces WHERE object = ?1 {condition} ORDER BY start DESC LIMIT 1), 0)"
            )
        };
        let sql = format!("SELECT {}, {}", last(""), last("AND is_final = 1"));
        Ok(self
            .connection
            .row(&sql, params![object], |row| Ok((row.get(0)?, row.get(1)?)))?
            .unwrap_or_default())
    }

    /// The pieces that reach into the range, in order. Bytes outside the range are left out.
    pub fn pieces(&self, object: &str, range: std::ops::Range<u64>) -> Result<Vec<Piece>> {
        let sql = "SELECT start, length, location,
                          substr(bytes, (greatest(start, ?2) - start + 1)::int, (least(start + length, ?3) - greatest(start, ?2))::int)
                   FROM pieces
                   WHERE object = ?1 AND start >= (SELECT max(start) FROM pieces WHERE object = ?1 AND start <= ?2)
                         AND start < ?3 AND start + length > ?2
                   ORDER BY start";
        self.connection.rows(sql, params![object, range.start, range.end], piece)
    }

    /// The length of an archive that is whole.
    pub fn archive_length(&self, id: BlobId) -> Result<Option<u64>> {
        self.connection
            .value("SELECT length FROM archives WHERE hash = ?1 AND length IS NOT NULL", params![id.0])
    }

    /// Some archives that nothing uses, and that have not been touched since this time.
    pub fn spare_archives(&self, since: Timestamp) -> Result<Vec<BlobId>> {
        let sql = "SELECT hash FROM archives WHERE touched_at < ?1
                   AND NOT EXISTS (SELECT FROM blob_uses WHERE blob = hash) AND NOT EXISTS (SELECT FROM versions WHERE files = hash)
                   LIMIT 1000";
        let hashes: Vec<Vec<u8>> = self.connection.column(sql, params![since.as_second()])?;
        Ok(hashes.into_iter().filter_map(|hash| hash.try_into().ok().map(BlobId)).collect())
    }

    /// Some keys in the bucket whose pieces are deleted.
    pub fn litter(&self) -> Result<Vec<String>> {
        self.connection.column("SELECT location FROM litter LIMIT 100", params![])
    }
}

/// A statement that deletes pieces, notes their keys in the bucket, and gives their number.
fn discarding(condition: &str) -> String {
    format!(
        "WITH gone AS (DELETE FROM pieces WHERE {condition} RETURNING location),
              noted AS (INSERT INTO litter SELECT location FROM gone WHERE location IS NOT NULL ON CONFLICT DO NOTHING)
         SELECT count(*) FROM gone"
    )
}

impl Store {
    /// Stores a final piece, in place of those that start within it.
    pub fn put_piece(&mut self, object: &str, piece @ Piece { start, length, .. }: &Piece) -> Result<()> {
        self.write(|db| {
            let within = discarding("object = ?1 AND start >= ?2 AND start < ?3");
            db.execute(&within, params![object, *start, start + length])?;
            db.execute(INSERT, piece.row(object, true))
        })
    }

    /// Adds each piece to the end of its object, until a final piece replaces it. The objects must differ.
    pub fn append_pieces(&mut self, pieces: &[(String, Piece)]) -> Result<()> {
        self.write(|db| db.insert_all(INSERT, pieces.iter().map(|(object, piece)| piece.row(object, false))))
    }

    /// Deletes some pieces of the objects whose names start like this. Returns whether there may be more.
    pub fn discard_pieces(&mut self, prefixes: &[String]) -> Result<bool> {
        let condition = "(object, start) IN (SELECT object, start FROM pieces WHERE object >= ?1 AND object < ?1 || '~' LIMIT ?2)";
        self.write(|db| {
            let mut left = u64::from(PIECES_PER_STEP);
            for prefix in prefixes {
                left -= db.value::<u64>(&discarding(condition), params![prefix, left])?.unwrap_or_default();
            }
            Ok(left == 0)
        })
    }

    pub fn forget_litter(&mut self, locations: &[String]) -> Result<()> {
        self.write(|db| {
            for location in locations {
                db.execute("DELETE FROM litter WHERE location = ?1", params![location])?;
            }
            Ok(())
        })
    }

    /// Notes an archive as whole if it has a length, and else as being written.
    pub fn put_archive(&mut self, id: BlobId, length: Option<u64>, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO archives VALUES (?1, ?2, ?3) ON CONFLICT (hash) DO UPDATE SET length = ?2, touched_at = ?3";
        self.write(|db| db.execute(sql, params![id.0, length, now.as_second()]))
    }

    /// Returns the length of a whole archive, which then counts as new.
    pub fn touch_archive(&mut self, id: BlobId, now: Timestamp) -> Result<Option<u64>> {
        let sql =
            "UPDATE archives SET touched_at = ?2 WHERE hash = ?1 AND length IS NOT NULL RETURNING length";
        self.write(|db| db.value(sql, params![id.0, now.as_second()]))
    }

    /// Takes an archive out of use, unless it has been touched since. Returns whether its pieces may go.
    pub fn withdraw_archive(&mut self, id: BlobId, since: Timestamp) -> Result<bool> {
        let sql = "UPDATE archives SET length = NULL WHERE hash = ?1 AND touched_at < ?2";
        self.write(|db| Ok(db.change(sql, params![id.0, since.as_second()])? > 0))
    }

    pub fn forget_archive(&mut self, id: BlobId) -> Result<()> {
        self.write(|db| db.execute("DELETE FROM archives WHERE hash = ?1", params![id.0]))
    }
}
