//! Events, and the files that have become such.

use crate::sql::{Connection, Filter, Result, Value, params};
use crate::{Packed, Reader, Store, StoreError, to_json};
use finback_api::{EventsQuery, RunsQuery};
use finback_core::{Digest, EventId, EventState};
use finback_engine::EventRecord;
use finback_workflow::expression::Json;
use finback_workflow::{Name, Project};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

const EVENTS_PER_STEP: u32 = 200;
/// Each question has just this many, so that one statement serves all.
const DIGESTS_PER_QUESTION: usize = 50;

pub(crate) fn insert(db: &Connection, event: &EventRecord, payload: &Json) -> Result<()> {
    let EventRecord { id, workflow, received_at, .. } = event;
    db.execute(
        "INSERT INTO events (id, workflow, key, state, received_at, record, payload, project) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
        params![*id, workflow, event.key(), event.state().as_str(), received_at.as_second(), to_json(event), Packed::new(payload).0, &workflow.project],
    )
}

pub(crate) fn update(db: &Connection, event: &EventRecord) -> Result<()> {
    db.execute(
        "UPDATE events SET state = ?2, record = ?3 WHERE id = ?1",
        params![event.id, event.state().as_str(), to_json(event)],
    )
}

pub(crate) fn drop_waiting(db: &Connection, workflow: &Name) -> Result<()> {
    for event in waiting(db, workflow, u32::MAX)? {
        update(db, &EventRecord { outcome: EventRecord::dropped_with_workflow(), ..event })?;
    }
    Ok(())
}

pub(crate) fn waiting(db: &Connection, workflow: &Name, limit: u32) -> Result<Vec<EventRecord>> {
    let sql = "SELECT record FROM events INDEXED BY waiting_events WHERE workflow = ?1 AND state = 'waiting' ORDER BY sequence LIMIT ?2";
    db.records(sql, params![workflow, limit])
}

pub(crate) fn waiting_counts(db: &Connection) -> Result<BTreeMap<Name, u64>> {
    let sql = "SELECT workflow, count(*) FROM events INDEXED BY waiting_events WHERE state = 'waiting' GROUP BY workflow";
    Ok(db.rows(sql, params![], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
}

pub(crate) fn seen_files(db: &Connection, digests: &[Digest]) -> Result<BTreeSet<Digest>> {
    let places: Vec<_> = (1..=DIGESTS_PER_QUESTION).map(|place| format!("?{place}")).collect();
    let sql = format!("SELECT digest FROM seen_files WHERE digest IN ({})", places.join(", "));
    let mut seen = BTreeSet::new();
    for some in digests.chunks(DIGESTS_PER_QUESTION) {
        let params = some.iter().cycle().take(DIGESTS_PER_QUESTION).map(|digest| Value::from(digest.0));
        for bytes in db.column::<Vec<u8>>(&sql, params.collect())? {
            seen.insert(Digest(
                bytes.try_into().map_err(|_| StoreError::Damaged("a digest has the wrong length".into()))?,
            ));
        }
    }
    Ok(seen)
}

impl Reader {
    /// The events that the query asks for, newest first.
    pub fn events(&self, project: &Project, query: &EventsQuery) -> Result<Vec<EventRecord>> {
        if self.is_at_version_1 {
            return Ok(Vec::new());
        }
        let mut filter = Filter::default();
        match &query.workflow {
            Some(name) => filter.add("workflow = ?", Some(&project.name(name))),
            None => filter.add("project = ?", Some(project)),
        }
        filter.add("state = ?", query.state.map(EventState::as_str));
        filter.add("sequence < (SELECT sequence FROM events WHERE id = ?)", query.before);
        let limit = query.limit.unwrap_or(RunsQuery::DEFAULT_PAGE).min(RunsQuery::MAX_PAGE);
        let (sql, params) = filter.select("SELECT record FROM events", "sequence DESC", limit);
        self.connection.records(&sql, params)
    }

    pub fn event(&self, id: EventId) -> Result<Option<(EventRecord, Json)>> {
        if self.is_at_version_1 {
            return Ok(None);
        }
        self.connection.row("SELECT record, payload FROM events WHERE id = ?1", params![id], |row| {
            Ok((row.json(0)?, Packed::unpack(row, 1)?))
        })
    }
}

impl Store {
    /// Deletes some events that are older than this, and that do not wait. Returns whether there may be more.
    pub fn purge_events(&mut self, before: Timestamp) -> Result<bool> {
        let sql = "DELETE FROM events WHERE received_at < ?1 AND sequence IN (
            SELECT sequence FROM events WHERE state <> 'waiting' ORDER BY sequence LIMIT ?2
        )";
        self.write(|db| Ok(db.change(sql, params![before.as_second(), EVENTS_PER_STEP])? > 0))
    }
}
