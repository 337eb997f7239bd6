//! The text that a search of runs looks through. It is kept beside each run, since its spec is packed.

use crate::sql::{Connection, Result, params};
use crate::{Reader, Store};
use finback_core::{RunId, RunState, Search, TaskKey};
use finback_engine::view::item_text;
use finback_engine::{RunRecord, RunSpec};
use finback_workflow::expression::Json;

/// A run's row is rewritten with every change, so it holds only this much of its parameters.
const PARAMS_BYTES: usize = 8 << 10;
const RUNS_PER_STEP: u32 = 200;

/// What an earlier run lacks.
pub struct RunWords {
    run: RunId,
    words: String,
    /// Each task that has items, with their words.
    items: Vec<(String, String)>,
}

pub(crate) fn of_run(record: &RunRecord, spec: &RunSpec) -> String {
    let RunRecord { id, workflow, scheduled_at, .. } = record;
    let mut text = format!("{id}\n{workflow}\n{scheduled_at}\n");
    let failure = record.failure.as_deref().filter(|_| record.state == RunState::Failed);
    let optional = [
        record.starter(),
        record.key.as_deref(),
        record.subject.as_deref(),
        failure.map(|failure| &*failure.task),
        failure.map(|failure| &*failure.reason),
    ];
    for part in optional.into_iter().flatten() {
        text += part;
        text += "\n";
    }

    let mut pairs: Vec<_> = spec.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.sort_by_key(String::len);
    let listed = pairs.join("\n");
    text += &listed[..listed.floor_char_boundary(PARAMS_BYTES)];
    let mut words = Search::folded(&text);
    for pair in &pairs {
        words += "\n";
        words += &param_token(pair);
    }
    words
}

/// Stands for exactly this `NAME=VALUE`. It is in capitals, which no search for words can match.
pub(crate) fn param_token(pair: &str) -> String {
    let bits = TaskKey::of(pair).bits();
    (0..15).map(|digit| char::from(b'A' + (bits >> (4 * digit)) as u8 % 16)).collect()
}

pub(crate) fn of_items(items: &[Json]) -> String {
    Search::folded(&items.iter().map(item_text).collect::<Vec<_>>().join("\n"))
}

pub(crate) fn put_items(db: &Connection, run: RunId, task: &str, words: &str) -> Result<()> {
    let sql = "INSERT INTO item_words VALUES (?1, ?2, ?3) ON CONFLICT (run, task) DO UPDATE SET words = excluded.words";
    db.execute(sql, params![run, task, words])
}

impl Reader {
    /// The words of some runs that version 1 of the schema has stored without them, the newest first.
    pub fn missing_words(&self) -> Result<Vec<RunWords>> {
        let sql = "SELECT record FROM runs WHERE words IS NULL ORDER BY sequence DESC LIMIT ?1";
        let mut all = Vec::new();
        for record in self.connection.records::<RunRecord>(sql, params![RUNS_PER_STEP])? {
            let mut found = RunWords { run: record.id, words: String::new(), items: Vec::new() };
            if let Some(spec) = self.spec(record.id)? {
                found.words = of_run(&record, &spec);
                for (id, task) in self.brief_tasks(record.id, spec.later_workflow())?.others {
                    if let Some(items) = task.items {
                        found.items.push((spec.workflow.task(id.task).name.to_string(), of_items(&items)));
                    }
                }
            }
            let has_items = !found.items.is_empty();
            all.push(found);
            // Items can be large, so a step takes those of one run.
            if has_items {
                break;
            }
        }
        Ok(all)
    }
}

impl Store {
    /// Whatever a run has been given since its words were worked out stays.
    pub fn put_missing_words(&mut self, all: &[RunWords]) -> Result<()> {
        self.write(|db| {
            for RunWords { run, words, items } in all {
                db.execute("UPDATE runs SET words = ?2 WHERE id = ?1 AND words IS NULL", params![*run, words])?;
                for (task, words) in items {
                    let sql = "INSERT INTO item_words SELECT id, ?2, ?3 FROM runs WHERE id = ?1 ON CONFLICT DO NOTHING";
                    db.execute(sql, params![*run, task, words])?;
                }
            }
            Ok(())
        })
    }
}
