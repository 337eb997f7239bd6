//! Listing and finding runs.

use crate::Reader;
use crate::projects::range_of;
use crate::sql::{Filter, Result, params};
use crate::words::param_token;
use finback_api::RunsQuery;
use finback_core::{RunState, Search, Trigger};
use finback_engine::RunRecord;
use finback_workflow::{Name, Project};
use jiff::Timestamp;

/// A submitted file may never run again, so its failure is not listed for good.
const SUBMITTED_FAILURES_STAY_SECONDS: i64 = 24 * 3600;

impl Reader {
    /// The runs that the query asks for, newest first.
    pub fn runs(&self, project: &Project, query: &RunsQuery) -> Result<Vec<RunRecord>> {
        let mut filter = Filter::default();
        // Any other index that applies finds fewer runs than that of a whole project.
        let has_better_index = query.unfinished == Some(true)
            || query.failing == Some(true)
            || query.state.is_some_and(|it| it != RunState::Succeeded);
        match &query.workflow {
            Some(name) => filter.add("workflow = ?", Some(&project.name(name))),
            None if self.is_at_version_1 => {}
            None if has_better_index => filter.add("project || '' = ?", Some(project)),
            None => filter.add("project = ?", Some(project)),
        }
        filter.add("state = ?", query.state.map(RunState::as_str));
        // The unary plus rules out an index that would need a sort.
        filter.add("+stored = ?", query.stored);
        filter.add("cause = ?", query.trigger.map(Trigger::as_str));
        filter.add("date = ?", query.date.map(|date| date.to_string()));
        filter.add("coalesce(closed_at >= ?, true)", query.since.map(Timestamp::as_second));
        filter.add("+closed_at < ?", query.until.map(Timestamp::as_second));
        if query.unfinished == Some(true) {
            filter.require("closed_at IS NULL AND state NOT IN ('succeeded', 'failed', 'cancelled')".into());
        }
        filter.add("sequence < (SELECT sequence FROM runs WHERE id = ?)", query.before);
        if self.is_at_version_1 {
            search_records(&mut filter, query);
        } else {
            search_words(&mut filter, query);
        }
        let limit = query.limit.unwrap_or(RunsQuery::DEFAULT_PAGE).min(RunsQuery::MAX_PAGE);
        let (sql, params) = filter.select("SELECT record FROM runs", "sequence DESC", limit);
        self.connection.records(&sql, params)
    }

    /// A stored workflow's latest run that has succeeded. The runs of a backfill are for the past, and do not count.
    pub fn latest_success(&self, workflow: &Name) -> Result<Option<RunRecord>> {
        let sql = "SELECT record FROM runs INDEXED BY runs_by_success
                   WHERE stored = 1 AND workflow = ?1 AND state = 'succeeded' AND cause <> 'backfill'
                   ORDER BY sequence DESC LIMIT 1";
        self.connection.record(sql, params![workflow])
    }

    /// The stored workflows that have a run which counts as failing.
    pub fn failing_workflows(&self) -> Result<Vec<Name>> {
        let sql = "SELECT DISTINCT workflow FROM runs WHERE id IN (SELECT run FROM failures) AND +stored = 1";
        self.connection.column(sql, params![])
    }

    /// The stored workflows of one project, or of all.
    pub fn stored_names(&self, project: Option<&Project>) -> Result<Vec<Name>> {
        let mut filter = Filter::default();
        if let Some(project) = project {
            filter.require_name_in("name", project);
        }
        let (sql, params) = filter.select("SELECT name FROM workflows", "name", u32::MAX);
        self.connection.column(&sql, params)
    }

    /// The names under which there are runs. The query steps from name to name, so the number of runs does not matter.
    pub fn names_of_runs(&self, project: &Project, limit: u32) -> Result<Vec<Name>> {
        let sql = "WITH RECURSIVE names (name) AS (
                       SELECT min(workflow) FROM runs WHERE workflow >= ?1 UNION ALL
                       SELECT (SELECT min(workflow) FROM runs WHERE workflow > name) FROM names WHERE name < ?2
                   ) SELECT name FROM names WHERE name < ?2 LIMIT ?3";
        let [start, end] = range_of(project);
        self.connection.column(sql, params![start, end, limit])
    }
}

fn search_words(filter: &mut Filter, query: &RunsQuery) {
    for word in Search::new(query.find.as_deref().unwrap_or_default()).words() {
        let condition = "instr(runs.words, ?) > 0
                         OR EXISTS (SELECT 1 FROM item_words WHERE run = runs.id AND instr(item_words.words, ?) > 0)";
        filter.add(condition, Some(word));
    }
    for pair in &query.param {
        filter.add("instr(words, ?) > 0", Some(param_token(pair)));
    }
    if query.failing == Some(true) {
        let since = Timestamp::now().as_second() - SUBMITTED_FAILURES_STAY_SECONDS;
        let condition = "id IN (SELECT run FROM failures) AND (+stored = 1 OR coalesce(closed_at > ?, true))";
        filter.add(condition, Some(since));
    }
}

/// The database of a finished `finback run` is only read, and so is never migrated.
fn search_records(filter: &mut Filter, query: &RunsQuery) {
    for text in query.find.iter().chain(&query.param) {
        for word in Search::new(text).words() {
            filter.add("instr(lower(record), ?) > 0", Some(word));
        }
    }
    filter.add("state = ?", (query.failing == Some(true)).then_some(RunState::Failed.as_str()));
}
