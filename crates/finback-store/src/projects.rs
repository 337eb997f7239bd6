//! Projects, and what belongs to each.

use crate::sql::{Filter, Result, params};
use crate::{Reader, Store};
use finback_core::BlobId;
use finback_engine::ProjectRecord;
use finback_workflow::{Name, Project};
use jiff::Timestamp;

/// The stored names from the first of these up to the second are those of all projects but `default`.
const MARKED: [&str; 2] = ["\u{1f}", " "];

impl Filter {
    /// Requires that the column holds a stored name of this project.
    pub(crate) fn require_name_in(&mut self, column: &str, project: &Project) {
        let [start, end] = if project.is_default() { MARKED.map(str::to_owned) } else { range_of(project) };
        let [start, end] = [start, end].map(|bound| self.bind(bound));
        self.require(if project.is_default() {
            format!("{column} < {start} OR {column} >= {end}")
        } else {
            format!("{column} >= {start} AND {column} < {end}")
        });
    }
}

/// The stored names of a project lie from the first of these up to the second. For `default`, that leaves out those which
/// start with a control character.
pub(crate) fn range_of(project: &Project) -> [String; 2] {
    if project.is_default() {
        return [MARKED[1].into(), char::MAX.into()];
    }
    let start = project.name("").stored().into_owned();
    let end = format!("{}{}", start.strip_suffix(Name::MARK).unwrap_or_default(), MARKED[1]);
    [start, end]
}

impl Reader {
    pub fn project(&self, name: &Project) -> Result<Option<ProjectRecord>> {
        self.connection.record("SELECT record FROM projects WHERE name = ?1", params![name])
    }

    /// Whether the project has uploaded the archive, or one of its runs or workflows uses it.
    pub fn has_blob(&self, project: &Project, blob: BlobId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM uploads WHERE project = ?1 AND blob = ?2) OR EXISTS (
                       SELECT 1 FROM blob_uses WHERE blob = ?2 AND (SELECT project FROM runs WHERE id = run) = ?1
                   )";
        if self.connection.is_true(sql, params![project, blob.0])? {
            return Ok(true);
        }
        let users: Vec<Name> =
            self.connection.column("SELECT DISTINCT name FROM versions WHERE files = ?1", params![blob.0])?;
        Ok(users.iter().any(|name| name.project == *project))
    }
}

impl Store {
    pub fn note_upload(&mut self, project: &Project, blob: BlobId) -> Result<()> {
        let sql = "INSERT INTO uploads VALUES (?1, ?2, ?3) ON CONFLICT (project, blob) DO UPDATE SET at = ?3";
        self.write(|db| db.execute(sql, params![project, blob.0, Timestamp::now().as_second()]))
    }

    pub fn purge_uploads(&mut self, before: Timestamp) -> Result<()> {
        self.write(|db| db.execute("DELETE FROM uploads WHERE at < ?1", params![before.as_second()]))
    }
}
