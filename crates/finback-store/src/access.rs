//! Users, their credentials, and the audit log.

use crate::{Reader, Store, StoreError, to_json};
use finback_protocol::api::{AuditEntry, AuditQuery, CredentialStatus, Role};
use finback_protocol::{CredentialId, Digest};
use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

const AUDIT_PAGE: u32 = 100;
const LARGEST_AUDIT_PAGE: u32 = 10_000;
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
    /// Of a session's second secret.
    pub proof: Option<Digest>,
    /// Its role is only the most that it may have.
    pub status: CredentialStatus,
}

pub enum AccessEdit {
    PutUser(UserRecord),
    /// With their credentials.
    DeleteUser(String),
    PutCredential(CredentialRecord),
    DeleteCredential(CredentialId),
}

impl Reader {
    pub fn users(&self) -> Result<Vec<UserRecord>, StoreError> {
        self.all("SELECT record FROM users ORDER BY name", [])
    }

    pub fn user(&self, name: &str) -> Result<Option<UserRecord>, StoreError> {
        Ok(self.all("SELECT record FROM users WHERE name = ?", [name])?.pop())
    }

    pub fn credential(&self, digest: Digest) -> Result<Option<CredentialRecord>, StoreError> {
        Ok(self.all("SELECT record FROM credentials WHERE digest = ?", [digest.0])?.pop())
    }

    /// Those of one user, or of all.
    pub fn credentials(&self, user: Option<&str>) -> Result<Vec<CredentialRecord>, StoreError> {
        self.all("SELECT record FROM credentials WHERE ?1 IS NULL OR user_name = ?1", [user])
    }

    /// Newest first.
    pub fn audit(
        &self,
        AuditQuery { find, before, limit }: &AuditQuery,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        let (before, limit) =
            (before.and_then(|it| it.try_into().ok()).unwrap_or(i64::MAX), limit.unwrap_or(AUDIT_PAGE));
        self.all(
            "SELECT record FROM audit WHERE number < ? AND instr(words, ?) ORDER BY number DESC LIMIT ?",
            params![
                before,
                find.as_deref().unwrap_or_default().trim().to_lowercase(),
                limit.min(LARGEST_AUDIT_PAGE)
            ],
        )
    }
}

impl Store {
    /// All of them, or none.
    pub fn edit_access(&mut self, edits: &[AccessEdit]) -> Result<(), StoreError> {
        self.write(|transaction| {
            for edit in edits {
                match edit {
                    AccessEdit::PutUser(user) => transaction
                        .execute("REPLACE INTO users VALUES (?, ?)", params![user.name, to_json(user)]),
                    AccessEdit::DeleteUser(name) => {
                        transaction.execute("DELETE FROM credentials WHERE user_name = ?", [name])?;
                        transaction.execute("DELETE FROM users WHERE name = ?", [name])
                    }
                    AccessEdit::PutCredential(it) => transaction.execute(
                        "REPLACE INTO credentials VALUES (?, ?, ?, ?)",
                        params![it.status.id.bits() as i64, it.digest.0, it.status.user, to_json(it)],
                    ),
                    AccessEdit::DeleteCredential(id) => {
                        transaction.execute("DELETE FROM credentials WHERE id = ?", [id.bits() as i64])
                    }
                }?;
            }
            Ok(())
        })
    }

    /// Adds an entry with the number 0, or replaces one. It costs no sync, and is on disk no later than any write
    /// after it.
    pub fn put_audit(&mut self, mut entry: AuditEntry) -> Result<AuditEntry, StoreError> {
        self.write_unsynced(|transaction| {
            if entry.number == 0 {
                let last: Option<i64> =
                    transaction.query_row("SELECT max(number) FROM audit", [], |row| row.get(0))?;
                entry.number = last.unwrap_or(0) as u64 + 1;
            }
            let AuditEntry { user, token, address, action, subject, detail, outcome, result, .. } = &entry;
            let (token, address) =
                (token.as_deref().unwrap_or_default(), address.map(|it| it.to_string()).unwrap_or_default());
            let words = [user, token, &address, action, subject, detail, outcome.as_str(), result]
                .join(" ")
                .to_lowercase();
            transaction.prepare_cached("REPLACE INTO audit VALUES (?, ?, ?, ?)")?.execute(params![
                entry.number as i64,
                entry.at.as_second(),
                words,
                to_json(&entry)
            ])
        })?;
        Ok(entry)
    }

    /// Deletes some of the oldest entries, if they are from before this time. Returns whether there may be more.
    pub fn purge_audit(&mut self, before: Timestamp) -> Result<bool, StoreError> {
        let sql =
            "DELETE FROM audit WHERE number IN (SELECT number FROM audit ORDER BY number LIMIT ?) AND at < ?";
        Ok(self.write(|transaction| {
            transaction.execute(sql, params![AUDIT_ROWS_PER_STEP, before.as_second()])
        })? > 0)
    }
}
