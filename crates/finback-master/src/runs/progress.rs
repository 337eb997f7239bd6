//! Following a run: lines of JSON, each of which is a [`Progress`](finback_api::Progress).

use super::reader::RunReader;
use crate::Error;
use crate::driver::{Commit, Detail, Watcher};
use crate::storage::off_loop;
use bytes::Bytes;
use finback_api::{ProgressQuery, RunSummary, TaskStatus};
use finback_core::RunId;
use finback_engine::{Run, view};
use finback_store::Reader;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// Changes are gathered for this long, except for the run's end.
const GATHER_FOR: Duration = Duration::from_millis(50);
/// A line without tasks after this long shows the client that the master is there.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(10);
/// Fewer changes are encoded in less time than a hand-over to another thread takes.
const FEW_CHANGES_BYTES: usize = 16 << 10;

/// Has the shape of a `Progress`, with tasks that are encoded already.
#[derive(Serialize)]
struct Line<'a> {
    run: &'a RunSummary,
    tasks: Vec<&'a RawValue>,
}

/// The run as it stands, and then its changes until it ends. The stream also ends if its reader falls far behind, or no
/// master is running. A change may be told twice, but the last word on a task is right.
pub async fn follow(
    runs: &RunReader,
    id: RunId,
    watcher: Watcher,
    query: ProgressQuery,
) -> Result<impl Stream<Item = Bytes> + use<>, Error> {
    let (summary, detail, first) =
        runs.with_run(id, move |run, reader| first_line(run, reader, &query)).await?;
    let state = (runs.engine.is_running() && !summary.state.is_final()).then_some((watcher, summary));
    let changes = stream::unfold(state, move |state| async move {
        let (watcher, summary) = state?;
        let (summary, line) = next_line(&watcher, summary, detail).await?;
        Some((line, (!summary.state.is_final()).then_some((watcher, summary))))
    });
    Ok(stream::once(std::future::ready(first)).chain(changes))
}

fn first_line(
    mut run: Run,
    reader: &Reader,
    query: &ProgressQuery,
) -> Result<(RunSummary, Detail, Bytes), Error> {
    let summary = run.record().summary();
    let detail = Detail {
        has_all_tasks: query.detail_up_to.is_none_or(|limit| summary.counts.total() <= limit),
        has_outputs: query.outputs != Some(false),
    };
    let is_wanted = |&task: &_| match run.task_record(task) {
        Some(record) => detail.has_outputs && (detail.has_all_tasks || view::has_failed(record)),
        None => detail.has_all_tasks,
    };
    let wanted: Vec<_> = run.tasks().filter(is_wanted).collect();
    reader.recall(&mut run, &wanted)?;
    let tasks = encode(view::touched_tasks(&run, detail.has_all_tasks), detail);
    let line = line(&summary, &tasks);
    Ok((summary, detail, line))
}

async fn next_line(watcher: &Watcher, summary: RunSummary, detail: Detail) -> Option<(RunSummary, Bytes)> {
    if timeout(KEEP_ALIVE_AFTER, watcher.changed()).await.is_ok() {
        let _ = timeout(GATHER_FOR, watcher.finished()).await;
    }
    let commits = watcher.take_changes()?;
    let is_few = commits.iter().map(|commit| commit.bytes).sum::<usize>() < FEW_CHANGES_BYTES;
    let work = move || {
        let summary = commits.last().map_or(summary, |commit| commit.change.record.summary());
        let line = line(&summary, commits.iter().flat_map(|commit| tasks_of(commit, detail)));
        Ok((summary, line))
    };
    if is_few { work().ok() } else { off_loop(work).await.ok() }
}

fn tasks_of(commit: &Arc<Commit>, detail: Detail) -> &[Box<RawValue>] {
    commit.encoded(detail, || encode(view::changed_tasks(&commit.change, detail.has_all_tasks), detail))
}

fn encode(tasks: impl Iterator<Item = TaskStatus>, detail: Detail) -> Vec<Box<RawValue>> {
    let encode = |mut task: TaskStatus| {
        if !detail.has_outputs {
            task.outputs.clear();
            for attempt in &mut task.attempts {
                attempt.outputs.clear();
            }
        }
        to_raw_value(&task).expect("a status has only text keys")
    };
    tasks.map(encode).collect()
}

fn line<'a>(run: &'a RunSummary, tasks: impl IntoIterator<Item = &'a Box<RawValue>>) -> Bytes {
    let line = Line { run, tasks: tasks.into_iter().map(|task| &**task).collect() };
    let mut json = serde_json::to_vec(&line).expect("a run has only text keys");
    json.push(b'\n');
    json.into()
}
