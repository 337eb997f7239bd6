//! Users, their credentials, and the audit log.

use crate::rows::{AuditRow, CredentialFields};
use crate::sql::{Connection, Result, params};
use crate::{Reader, Store, to_json};
use finback_api::{AuditEntry, AuditQuery, CredentialStatus};
use finback_core::{CredentialId, Digest, Role};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const AUDIT_PAGE: u32 = 100;
const MAX_AUDIT_PAGE: u32 = 10_000;
const AUDIT_ROWS_PER_STEP: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: String,
    pub role: Role,
    /// In the PHC string format.
    pub password_hash: Option<String>,
    pub created_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CredentialRecord {
    pub digest: Digest,
    /// The digest of a session's second secret.
    pub proof: Option<Digest>,
    /// The role here is an upper limit. The user's own role may be lower.
    #[serde(with = "CredentialFields")]
    pub status: CredentialStatus,
}

pub enum AccessEdit {
    PutUser(UserRecord),
    /// This deletes the user's credentials too.
    DeleteUser(String),
    PutCredential(CredentialRecord),
    DeleteCredential(CredentialId),
}

impl AccessEdit {
    fn write(&self, db: &Connection) -> Result<()> {
        match self {
            Self::PutUser(user) => {
                let sql = "INSERT INTO users VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2";
                db.execute(sql, params![&user.name, to_json(user)])
            }
            Self::DeleteUser(name) => {
                db.execute("DELETE FROM credentials WHERE user_name = ?1", params![name])?;
                db.execute("DELETE FROM users WHERE name = ?1", params![name])
            }
            Self::PutCredential(record) => {
                let sql = "INSERT INTO credentials VALUES (?1, ?2, ?3, ?4)
                           ON CONFLICT (id) DO UPDATE SET record = ?4";
                db.execute(
                    sql,
                    params![record.status.id, record.digest.0, &record.status.user, to_json(record)],
                )
            }
            Self::DeleteCredential(id) => db.execute("DELETE FROM credentials WHERE id = ?1", params![*id]),
        }
    }
}

impl Reader {
    pub fn users(&self) -> Result<Vec<UserRecord>> {
        self.connection.records("SELECT record FROM users ORDER BY name", params![])
    }

    pub fn user(&self, name: &str) -> Result<Option<UserRecord>> {
        self.connection.record("SELECT record FROM users WHERE name = ?1", params![name])
    }

    pub fn credential(&self, digest: Digest) -> Result<Option<CredentialRecord>> {
        self.connection.record("SELECT record FROM credentials WHERE digest = ?1", params![digest.0])
    }

    /// The credentials of one user, or of all.
    pub fn credentials(&self, user: Option<&str>) -> Result<Vec<CredentialRecord>> {
        self.connection
            .records("SELECT record FROM credentials WHERE ?1 IS NULL OR user_name = ?1", params![user])
    }

    /// The entries that the query asks for, newest first.
    pub fn audit(&self, AuditQuery { find, before, limit }: &AuditQuery) -> Result<Vec<AuditEntry>> {
        let find = find.as_deref().unwrap_or_default().trim().to_lowercase();
        let limit = limit.unwrap_or(AUDIT_PAGE);
        let sql = "SELECT record FROM audit WHERE number < ?1 AND instr(words, ?2) > 0
                   ORDER BY number DESC LIMIT ?3";
        let params = params![before.unwrap_or(u64::MAX), find, limit.min(MAX_AUDIT_PAGE)];
        let rows: Vec<AuditRow> = self.connection.records(sql, params)?;
        Ok(rows.into_iter().map(|row| row.0).collect())
    }
}

impl Store {
    /// Stores all of the edits, or none.
    pub fn edit_access(&mut self, edits: &[AccessEdit]) -> Result<()> {
        self.write(|db| {
            for edit in edits {
                edit.write(db)?;
            }
            Ok(())
        })
    }

    /// Adds an entry with the number 0, or replaces one. It is on disk no later than any write after it.
    pub fn put_audit(&mut self, entry: &AuditEntry) -> Result<AuditEntry> {
        let AuditEntry { user, token, address, action, subject, detail, outcome, result, .. } = entry;
        let token = token.as_deref().unwrap_or_default();
        let address = address.map(|it| it.to_string()).unwrap_or_default();
        let words = [user, token, &address, action, subject, detail, outcome.as_str(), result]
            .join(" ")
            .to_lowercase();
        self.write_unsynced(|db| {
            let number = match entry.number {
                0 => db.value("SELECT coalesce(max(number), 0) + 1 FROM audit", params![])?.unwrap_or(1),
                number => number,
            };
            let row = AuditRow(AuditEntry { number, ..entry.clone() });
            let sql = "INSERT INTO audit VALUES (?1, ?2, ?3, ?4)
                       ON CONFLICT (number) DO UPDATE SET words = ?3, record = ?4";
            db.execute(sql, params![number, entry.at.as_second(), &words, to_json(&row)])?;
            Ok(row.0)
        })
    }

    /// Deletes some of the oldest entries, if they are from before this time. Returns whether there may be more.
    pub fn purge_audit(&mut self, before: Timestamp) -> Result<bool> {
        let sql = "DELETE FROM audit WHERE number IN (SELECT number FROM audit ORDER BY number LIMIT ?1) AND at < ?2";
        Ok(self.write(|db| db.change(sql, params![AUDIT_ROWS_PER_STEP, before.as_second()]))? > 0)
    }
}
