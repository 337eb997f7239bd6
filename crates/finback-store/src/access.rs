//! Users, their credentials, and the audit log.

use crate::rows::AuditRow;
use crate::sql::{Connection, Filter, Result, params};
use crate::{Reader, Store, to_json};
use finback_api::{AuditEntry, AuditQuery, CredentialStatus, Rights};
use finback_core::{CredentialId, Digest, Role, RunId, Search};
use finback_engine::Cancellation;
use finback_workflow::Project;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const AUDIT_PAGE: u32 = 100;
const MAX_AUDIT_PAGE: u32 = 10_000;
const AUDIT_ROWS_PER_STEP: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: String,
    /// `admin` makes a cluster admin. Version 1 of the schema has the other roles here too, which are those in `default`.
    pub role: Option<Role>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub projects: BTreeMap<Project, Role>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<ProviderAccount>,
    /// In the PHC string format.
    pub password_hash: Option<String>,
    pub created_at: Timestamp,
}

/// What the sign-on provider has last said of a user.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProviderAccount {
    pub issuer: String,
    pub subject: String,
    pub groups: BTreeSet<String>,
    /// `None` once the provider has disowned the user.
    pub confirmed_at: Option<Timestamp>,
    /// It is sealed like a secret.
    pub refresh_token: Option<Vec<u8>>,
}

impl UserRecord {
    /// The roles that an admin has given to the user by name.
    pub fn own_rights(&self) -> Rights {
        let mut rights = Rights { cluster_role: None, projects: self.projects.clone() };
        match self.role {
            Some(Role::Admin) => rights.cluster_role = self.role,
            Some(role) => _ = rights.projects.insert(Project::DEFAULT, role),
            None => {}
        }
        rights
    }

    pub fn with_rights(self, Rights { cluster_role, projects }: Rights) -> Self {
        Self { role: cluster_role, projects, ..self }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CredentialRecord {
    pub digest: Digest,
    /// The digest of a session's second secret.
    pub proof: Option<Digest>,
    /// The role here is an upper limit. The user's own role may be lower.
    #[serde(with = "crate::rows::credential")]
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

    /// The entries that the query asks for, newest first: those of one project, or all.
    pub fn audit(
        &self,
        project: Option<&Project>,
        AuditQuery { find, before, limit }: &AuditQuery,
    ) -> Result<Vec<AuditEntry>> {
        let mut filter = Filter::default();
        filter.add("number < ?", *before);
        filter.add("project = ?", project);
        for word in Search::new(find.as_deref().unwrap_or_default()).words() {
            let mut condition = format!("instr(words, {}) > 0", filter.bind(word));
            if let Some(caller) = self.cancelled_with(word)? {
                condition += &format!(" OR instr(words, {}) > 0", filter.bind(format!("cancel {caller}")));
            }
            filter.require(condition);
        }
        let limit = limit.unwrap_or(AUDIT_PAGE).min(MAX_AUDIT_PAGE);
        let (sql, params) = filter.select("SELECT record FROM audit", "number DESC", limit);
        let rows: Vec<AuditRow> = self.connection.records(&sql, params)?;
        Ok(rows.into_iter().map(|row| row.0).collect())
    }

    /// If the word is the id of a run that a person has cancelled, the run that they named for that. An entry names
    /// only that one, and not all that it has called.
    fn cancelled_with(&self, word: &str) -> Result<Option<RunId>> {
        let Ok(id) = word.parse() else { return Ok(None) };
        match self.run_record(id)?.and_then(|record| record.cancellation).as_deref() {
            Some(&Cancellation::Person { run, .. }) => Ok(Some(run)),
            _ => Ok(None),
        }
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

    /// This goes through the writer, so that a leader which cannot write finds out at its first request.
    pub fn last_audit_number(&mut self) -> Result<u64> {
        let sql = "SELECT coalesce(max(number), 0) FROM audit";
        Ok(self.write(|db| db.value(sql, params![]))?.unwrap_or(0))
    }

    /// Deletes some of the oldest entries, if they are from before this time. Returns whether there may be more.
    pub fn purge_audit(&mut self, before: Timestamp) -> Result<bool> {
        let sql = "DELETE FROM audit WHERE number IN (SELECT number FROM audit ORDER BY number LIMIT ?1) AND at < ?2";
        Ok(self.write(|db| db.change(sql, params![AUDIT_ROWS_PER_STEP, before.as_second()]))? > 0)
    }
}

pub(crate) fn put_audit(db: &Connection, entry: &AuditEntry) -> Result<()> {
    let AuditEntry { user, token, address, project, action, subject, detail, outcome, result, .. } = entry;
    let project_name = project.as_ref().filter(|it| !it.is_default()).map_or("", Project::as_str);
    let token = token.as_deref().unwrap_or_default();
    let address = address.map(|it| it.to_string()).unwrap_or_default();
    let words = Search::folded(
        &[user, token, &address, project_name, action, subject, detail, outcome.as_str(), result].join(" "),
    );
    let sql = "INSERT INTO audit VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (number) DO UPDATE SET words = ?3, record = ?4";
    db.execute(
        sql,
        params![
            entry.number,
            entry.at.as_second(),
            words,
            to_json(&AuditRow(entry.clone())),
            project.as_ref()
        ],
    )
}
