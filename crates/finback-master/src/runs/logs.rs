//! Reading an attempt's log: its file, and then the end that came with its result.

use super::reader::RunReader;
use crate::Error;
use crate::driver::{Watcher, Watchers};
use crate::objects::ObjectStore;
use crate::scope::Scope;
use bytes::Bytes;
use finback_api::{LogMark, LogQuery, LogTimesQuery};
use finback_core::{AttemptId, LogTimes, RunId};
use finback_engine::LogRef;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

const PIECE_BYTES: u64 = 256 << 10;
/// A follower looks at once at first, so that a short task shows quickly, and then no more often than `LOOK_EVERY`.
const EAGER_LOOKS: u64 = 4;
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// How long to wait for more of a log whose result has come ahead of it.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);

/// What the master has of a log at one moment.
#[derive(Default)]
struct Stored {
    id: Option<AttemptId>,
    number: u32,
    in_file: u64,
    /// Bytes between the file and `end` that are still on the worker.
    missing: u64,
    end: Bytes,
    is_over: bool,
}

/// A log as it was at one moment, to be read in any order.
pub struct Log {
    objects: ObjectStore,
    id: Option<AttemptId>,
    in_file: u64,
    ending: Bytes,
    pub is_over: bool,
}

/// The bytes of a log, as they are read.
pub struct LogStream {
    /// How many bytes there will be, unless the log may grow meanwhile.
    pub length: Option<u64>,
    pieces: BoxStream<'static, Result<Bytes, Error>>,
}

struct Cursor {
    logs: Logs,
    run: RunId,
    query: LogQuery,
    watcher: Watcher,
    stored: Stored,
    position: u64,
    looks: u64,
    done: bool,
}

#[derive(Clone)]
pub struct Logs {
    reader: RunReader,
    objects: ObjectStore,
    watchers: Watchers,
    /// When this master stops, another may go on with its runs, which is not so under `finback run`.
    may_have_successor: bool,
}

impl Logs {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { reader: self.reader.within(scope), ..self.clone() }
    }

    pub(crate) fn new(
        reader: RunReader,
        objects: ObjectStore,
        watchers: Watchers,
        may_have_successor: bool,
    ) -> Self {
        Self { reader, objects, watchers, may_have_successor }
    }

    /// The bytes of one attempt's log. A task that has had no attempt has an empty one.
    pub async fn stream(&self, run: RunId, mut query: LogQuery) -> Result<LogStream, Error> {
        let watcher = self.watchers.watch(run, false);
        let stored = self.stored_log(run, &query).await?;
        if stored.id.is_none() {
            self.check_names(run, &query).await?;
        }
        query.attempt = Some(stored.number);
        let tail_start =
            query.tail_bytes.map(|tail| (stored.in_file + stored.end.len() as u64).saturating_sub(tail));
        let position = tail_start.max(query.offset).unwrap_or(0);
        let is_settled = stored.missing == 0 && (stored.is_over || !query.follow);
        let length = is_settled
            .then(|| stored.in_file.saturating_sub(position) + stored.ending(position).len() as u64);
        let cursor =
            Cursor { logs: self.clone(), run, query, watcher, stored, position, looks: 0, done: false };
        let pieces = futures_util::stream::try_unfold(cursor, |mut cursor| async {
            Ok(cursor.next().await?.map(|bytes| (bytes, cursor)))
        });
        Ok(LogStream { length, pieces: pieces.boxed() })
    }

    pub async fn open(&self, LogRef { run, task, attempt }: &LogRef) -> Result<Log, Error> {
        let stored = self
            .stored_log(
                *run,
                &LogQuery { task: task.to_string(), attempt: Some(*attempt), ..LogQuery::default() },
            )
            .await?;
        let Stored { id, in_file, is_over, .. } = stored;
        Ok(Log { objects: self.objects.clone(), id, in_file, ending: stored.ending(0), is_over })
    }

    /// When the parts of a log were written.
    pub async fn times(&self, run: RunId, query: LogTimesQuery) -> Result<Vec<LogMark>, Error> {
        let LogTimesQuery { task, attempt: number, offset } = query;
        let offset = offset.unwrap_or(0);
        let live_times = self.objects.live_times.clone();
        let scope = self.reader.scope.clone();
        let read = move |reader: &finback_store::Reader| {
            scope.run(reader, run)?;
            let attempts = reader.task(run, &task)?.unwrap_or_default().attempts;
            let attempt =
                number.map_or(attempts.last(), |number| attempts.get((number as usize).checked_sub(1)?));
            let Some((attempt, start)) = attempt.and_then(|it| Some((it, it.started_at?))) else {
                return Ok(Vec::new());
            };
            let id = AttemptId { run, ticket: attempt.ticket };
            let times = match reader.log_times(id)? {
                Some(times) => times.since(offset),
                None if attempt.ran_for.is_some_and(|took| took <= LogTimes::BRIEF) => {
                    return Ok(vec![LogMark { offset: 0, at: Some(start) }]);
                }
                None => live_times.since(id, offset).unwrap_or_default(),
            };
            let mark = |(offset, elapsed): (u64, Option<Duration>)| LogMark {
                offset,
                at: elapsed.and_then(|it| start.checked_add(it).ok()),
            };
            Ok(times.marks().map(mark).collect())
        };
        self.reader.storage.read(read).await
    }

    async fn check_names(&self, run: RunId, query: &LogQuery) -> Result<(), Error> {
        let task = query.task.clone();
        let attempt = query.attempt.filter(|_| !query.follow);
        let check = move |run: finback_engine::Run, _: &_| match (
            run.named(&task).map(|id| run.items_of(id.task).next().filter(|_| id.item.is_none()))?,
            attempt,
        ) {
            (Some(item), _) => Err(Error::Invalid(format!(
                "each item of `{task}` has its own log, such as `{}`",
                run.name_of(item)
            ))),
            (None, Some(number)) => Err(Error::NotFound(format!("task `{task}` has no attempt {number}"))),
            (None, None) => Ok(()),
        };
        self.reader.with_run(run, check).await
    }

    async fn stored_log(&self, run: RunId, query: &LogQuery) -> Result<Stored, Error> {
        let task = query.task.clone();
        let number = query.attempt;
        let scope = self.reader.scope.clone();
        let read = move |reader: &finback_store::Reader| {
            let run_is_over = scope.run(reader, run)?.state.is_final();
            let attempts = reader.task(run, &task)?.unwrap_or_default().attempts;
            let number = number.unwrap_or(attempts.len().max(1) as u32);
            let Some(attempt) = number.checked_sub(1).and_then(|index| attempts.get(index as usize)) else {
                return Ok((Stored { number, is_over: run_is_over, ..Stored::default() }, None));
            };
            let id = AttemptId { run, ticket: attempt.ticket };
            let is_over = attempt.state.is_final();
            let end = if is_over { reader.small_log(id)? } else { None }.unwrap_or_default().into();
            Ok((Stored { id: Some(id), number, end, is_over, ..Stored::default() }, attempt.log_bytes))
        };
        let (stored, total) = self.reader.storage.read(read).await?;
        let Some(id) = stored.id else { return Ok(stored) };
        let file_length = self.objects.log_length(id).await?;
        // A worker that lost its spool reports less than the master has; that is kept unless an end follows it.
        let spooled = total.map_or(file_length, |total| total.saturating_sub(stored.end.len() as u64));
        let in_file = if stored.end.is_empty() { file_length } else { file_length.min(spooled) };
        Ok(Stored { in_file, missing: spooled.saturating_sub(in_file), ..stored })
    }
}

impl Stream for LogStream {
    type Item = Result<Bytes, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.pieces.poll_next_unpin(context)
    }
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let backlog_deadline = Instant::now() + BACKLOG_TIMEOUT;
        while !self.done {
            let Stored { id, in_file, missing, is_over, .. } = self.stored;
            if let Some(id) = id.filter(|_| self.position < in_file) {
                let offset = self.position;
                let length = PIECE_BYTES.min(in_file - self.position);
                self.position += length;
                return self.logs.objects.read_log(id, offset, length).await.map(Some);
            }
            let may_grow = self.logs.reader.engine.is_running();
            // A clean end would pass a part for the whole, where the client could go on with the next master.
            if !may_grow && !is_over && self.query.follow && self.logs.may_have_successor {
                return Err(Error::stopped());
            }
            let wants_backlog = missing > 0 && (self.query.follow || self.query.tail_bytes.is_none());
            if may_grow && !is_over && self.query.follow {
                self.watcher.changed().await;
            } else if !(may_grow && wants_backlog && Instant::now() < backlog_deadline) {
                self.done = true;
                return Ok(Some(self.stored.ending(self.position)).filter(|bytes| !bytes.is_empty()));
            } else {
                let _ = timeout_at(backlog_deadline, self.watcher.changed()).await;
            }
            if self.looks >= EAGER_LOOKS {
                sleep(LOOK_EVERY).await;
            }
            self.looks += 1;
            self.stored = self.logs.stored_log(self.run, &self.query).await?;
        }
        Ok(None)
    }
}

impl Stored {
    /// What follows the file, from this position on.
    fn ending(&self, position: u64) -> Bytes {
        let Stored { in_file, missing, end, .. } = self;
        let end = end.slice((position.saturating_sub(in_file + missing) as usize).min(end.len())..);
        match missing {
            0 => end,
            _ => [
                format!("\n[finback: {missing} bytes here have not arrived from the worker]\n").as_bytes(),
                &end,
            ]
            .concat()
            .into(),
        }
    }
}

impl Log {
    pub fn length(&self) -> u64 {
        self.in_file + self.ending.len() as u64
    }

    /// Reads a stretch of the log, which is shorter at its end. This blocks.
    pub fn read(&self, start: u64, length: u64) -> std::io::Result<Vec<u8>> {
        let mut bytes = match self.id.filter(|_| start < self.in_file) {
            Some(id) => {
                let read = self.objects.read_log(id, start, length.min(self.in_file - start));
                tokio::runtime::Handle::current().block_on(read).map_err(std::io::Error::other)?.into()
            }
            None => Vec::new(),
        };
        let rest = self.ending.iter().skip(start.saturating_sub(self.in_file) as usize);
        bytes.extend(rest.take(length as usize - bytes.len()));
        Ok(bytes)
    }
}
