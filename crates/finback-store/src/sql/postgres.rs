//! A connection that blocks, reconnects by itself, and sends a whole transaction in one round trip.

use super::{Result, Row, Value};
use crate::StoreError;
use finback_postgres::Host;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How much earlier each host is tried than the next one in the URL.
const HEAD_START: Duration = Duration::from_millis(250);
const WARN_AFTER: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_millis(100);
const MAX_IN_FLIGHT: usize = 256;
const BYTES_PER_INSERT: usize = 4 << 20;

/// A cached plan must not be one that suited a table only while it was empty. A commit must wait for the disk,
/// whatever the server's default. A client that freezes within a transaction must not keep its locks.
const SETUP: &str =
    "SET search_path = finback; SET enable_seqscan = off; SET jit = off; SET statement_timeout = 0;
    SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Where the database is, and how to get in.
#[derive(Clone)]
pub struct Server {
    hosts: Arc<[Host]>,
    /// Tells this process's connections from other masters'.
    pub(crate) holder: i64,
}

/// Says whether waiting is still of any use.
pub type Guard = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Postgres {
    server: Server,
    guard: Guard,
    /// The longest that a statement may go without any answer.
    pub(crate) timeout: Duration,
    session: Option<Session>,
    /// The server's process of a session that was given up, which may yet get a commit that was on its way.
    abandoned: Option<String>,
    /// When the present series of failed connects began.
    locked_out_since: Option<Instant>,
    queued: Vec<Step>,
    transaction: Transaction,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// The server knows nothing of it yet, so a new connection can take it over.
    Queued,
    Begun,
    Broken,
}

struct Step {
    sql: String,
    params: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
}

struct Session {
    client: Client,
    process: String,
    statements: HashMap<String, Statement>,
    runtime: OwnRuntime,
}

/// A runtime that may be dropped within another one.
struct OwnRuntime(Option<Runtime>);

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Server {
    pub fn new(mut hosts: Vec<Host>) -> Self {
        let holder = (finback_core::random_u64() >> 1) as i64;
        for host in &mut hosts {
            host.config
                .application_name(format!("finback {holder}"))
                .keepalives(true)
                .tcp_user_timeout(Duration::from_secs(10))
                .keepalives_idle(Duration::from_secs(5))
                .keepalives_interval(Duration::from_secs(2));
        }
        Self { hosts: hosts.into(), holder }
    }

    /// Connects to the first host that takes writes. All are tried side by side, so that one which hangs costs little time.
    async fn connect(&self) -> Result<Client> {
        let try_host = async |(index, host): (u32, &Host)| {
            tokio::time::sleep(HEAD_START * index).await;
            let timeout = host.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
            match tokio::time::timeout(timeout, host.connect_unshared()).await {
                Ok(connected) => connected.map_err(StoreError::from),
                Err(_) => Err(StoreError::Unreachable(format!("{} does not answer", host.name))),
            }
        };
        let mut tries = FuturesUnordered::from_iter((0..).zip(self.hosts.iter()).map(try_host));
        let mut faults = Vec::new();
        while let Some(outcome) = tries.next().await {
            match outcome {
                Ok(client) => return Ok(client),
                Err(fault) => faults.push(fault),
            }
        }
        Err(faults
            .into_iter()
            .min_by_key(StoreError::may_pass)
            .unwrap_or(StoreError::Refused("the URL names no host".into())))
    }
}

impl Postgres {
    /// It connects when it is first used.
    pub(crate) fn new(server: Server, guard: Guard) -> Self {
        Self {
            server,
            guard,
            timeout: DEFAULT_TIMEOUT,
            session: None,
            abandoned: None,
            locked_out_since: None,
            queued: Vec::new(),
            transaction: Transaction::None,
        }
    }

    pub(crate) fn locked_out_for(&self) -> Option<Duration> {
        self.locked_out_since.map(|since| since.elapsed())
    }

    pub(crate) fn begin(&mut self, sql: &str) {
        self.queued.clear();
        self.transaction = Transaction::Queued;
        self.queue(sql, Vec::new());
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let outcome = self.query("COMMIT", Vec::new(), &mut |_| Ok(()));
        self.transaction = Transaction::None;
        outcome.map(drop)
    }

    /// Ends a transaction without its effects.
    pub(crate) fn abandon(&mut self) {
        self.queued.clear();
        if std::mem::replace(&mut self.transaction, Transaction::None) == Transaction::Begun {
            self.disconnect();
        }
    }

    pub(crate) fn queue(&mut self, sql: &str, params: Vec<Value>) {
        let param = |value| -> (Box<dyn ToSql + Send + Sync>, _) {
            match value {
                Value::Integer(number) => (Box::new(number), Type::INT8),
                Value::Text(text) => (Box::new(text.map(escaped)), Type::TEXT),
                Value::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
            }
        };
        self.queued.push(Step { sql: sql.into(), params: params.into_iter().map(param).collect() });
    }

    /// Many rows go as one statement, with an array for each column.
    pub(crate) fn queue_rows(&mut self, sql: &str, rows: impl Iterator<Item = Vec<Value>>) {
        let mut rows = rows.peekable();
        while let Some(first) = rows.peek() {
            let mut columns = vec![Vec::new(); first.len()];
            let mut bytes = 0;
            while let Some(row) = rows.next_if(|_| bytes < BYTES_PER_INSERT) {
                bytes += row.iter().map(Value::size).sum::<usize>();
                for (column, value) in columns.iter_mut().zip(row) {
                    column.push(value);
                }
            }
            let sql = sql.replacen("VALUES (", "SELECT * FROM unnest(", 1);
            self.queued.push(Step { sql, params: columns.into_iter().map(array).collect() });
        }
    }

    /// Sends what is queued, and then this statement.
    pub(crate) fn query(
        &mut self,
        sql: &str,
        params: Vec<Value>,
        take: &mut dyn FnMut(&Row) -> Result<()>,
    ) -> Result<u64> {
        self.queue(sql, params);
        let steps = std::mem::take(&mut self.queued);
        let has_given_rows = Cell::new(false);
        let mut take = |row: &Row| {
            has_given_rows.set(true);
            take(row)
        };
        // A connection that has been idle may have died unnoticed. Whoever commits knows best what to do then.
        let may_repeat = self.session.is_some() && self.transaction != Transaction::Begun && sql != "COMMIT";
        let outcome = match self.exchange(&steps, &mut take) {
            Err(StoreError::Unreachable(_)) if may_repeat && !has_given_rows.get() => {
                self.exchange(&steps, &mut take)
            }
            outcome => outcome,
        };
        if self.transaction != Transaction::None {
            self.transaction = if outcome.is_ok() { Transaction::Begun } else { Transaction::Broken };
        }
        outcome
    }

    /// Runs several statements as one transaction.
    pub(crate) fn script(&mut self, sql: &str) -> Result<()> {
        let mut session = self.session.take().map_or_else(|| self.connect(), Ok)?;
        let Session { client, runtime, .. } = &mut session;
        self.wait(runtime, &Cell::new(Instant::now()), async { Ok(client.batch_execute(sql).await?) })?;
        self.session = Some(session);
        Ok(())
    }

    fn exchange(&mut self, steps: &[Step], take: &mut dyn FnMut(&Row) -> Result<()>) -> Result<u64> {
        if self.transaction == Transaction::Broken {
            return Err(StoreError::Unreachable("the connection broke within a transaction".into()));
        }
        let mut session = self.session.take().map_or_else(|| self.connect(), Ok)?;
        let Session { client, statements, runtime, .. } = &mut session;
        let heard_at = Cell::new(Instant::now());
        let work = async {
            for Step { sql, params } in steps {
                if !statements.contains_key(sql) {
                    let types: Vec<_> = params.iter().map(|(_, kind)| kind.clone()).collect();
                    statements.insert(sql.clone(), client.prepare_typed(&translated(sql), &types).await?);
                }
            }
            let requests = steps.iter().map(|Step { sql, params }| {
                client.query_raw(&statements[sql], params.iter().map(|(value, _)| &**value as &dyn ToSql))
            });
            let mut replies = stream::iter(requests).buffered(MAX_IN_FLIGHT).enumerate();
            let mut changed = 0;
            while let Some((index, rows)) = replies.next().await {
                let mut rows = pin!(rows?);
                while let Some(row) = rows.try_next().await? {
                    if index + 1 == steps.len() {
                        take(&Row::Postgres(&row))?;
                    }
                    heard_at.set(Instant::now());
                }
                changed = rows.rows_affected().unwrap_or_default();
                heard_at.set(Instant::now());
            }
            Ok(changed)
        };
        let outcome = self.wait(runtime, &heard_at, work);
        self.session = Some(session);
        // Replies may still be on their way, and a transaction may be open.
        outcome.inspect_err(|_| self.disconnect())
    }

    fn disconnect(&mut self) {
        self.abandoned = self.session.take().map(|session| session.process).or(self.abandoned.take());
    }

    fn connect(&mut self) -> Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.map_err(|error| StoreError::Unreachable(error.to_string()))?));
        self.locked_out_since.get_or_insert_with(Instant::now);
        let work = async {
            let client = self.server.connect().await?;
            client.batch_execute(SETUP).await?;
            // A process is known by its start time too, since its number is used again. A pooler may have given the
            // abandoned one to another client, and then it has another name.
            let sql = "SELECT pid || ' ' || backend_start,
                              (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                               WHERE pid || ' ' || backend_start = $1 AND pid <> pg_backend_pid()
                                     AND application_name = current_setting('application_name'))
                       FROM pg_stat_activity WHERE pid = pg_backend_pid()";
            let process = client.query_one(sql, &[&self.abandoned]).await?.try_get(0)?;
            Ok((client, process))
        };
        // Each host's own timeout comes first.
        let (client, process) = self.wait(&runtime, &Cell::new(Instant::now() + CONNECT_TIMEOUT), work)?;
        self.abandoned = None;
        self.locked_out_since = None;
        Ok(Session { client, process, statements: HashMap::new(), runtime })
    }

    fn wait<T>(
        &self,
        runtime: &OwnRuntime,
        heard_at: &Cell<Instant>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        runtime.0.as_ref().expect("until it is dropped").block_on(async {
            let mut work = pin!(work);
            let mut has_warned = false;
            while (self.guard)() {
                if let Ok(outcome) = tokio::time::timeout(WATCH_EVERY, &mut work).await {
                    return outcome;
                }
                let silence = heard_at.get().elapsed();
                if silence > self.timeout {
                    return Err(StoreError::Unreachable("no answer".into()));
                }
                if silence > WARN_AFTER && !has_warned {
                    has_warned = true;
                    tracing::warn!(
                        "PostgreSQL is slow to answer; look for a lock, or a synchronous replica that is away"
                    );
                }
            }
            Err(StoreError::Deposed)
        })
    }
}

fn array(column: Vec<Value>) -> (Box<dyn ToSql + Send + Sync>, Type) {
    let mut numbers = Vec::new();
    let mut texts = Vec::new();
    let mut blobs = Vec::new();
    for value in column {
        match value {
            Value::Integer(number) => numbers.push(number),
            Value::Text(text) => texts.push(text.map(escaped)),
            Value::Bytes(bytes) => blobs.push(bytes),
        }
    }
    match (texts.is_empty(), blobs.is_empty()) {
        (false, _) => (Box::new(texts), Type::TEXT_ARRAY),
        (_, false) => (Box::new(blobs), Type::BYTEA_ARRAY),
        _ => (Box::new(numbers), Type::INT8_ARRAY),
    }
}

/// The statement in PostgreSQL's spelling, without the hints that SQLite's planner needs.
fn translated(sql: &str) -> String {
    let mut parts = sql.split(" INDEXED BY ");
    let mut translation = parts.next().unwrap_or_default().to_owned();
    for index_and_rest in parts {
        translation += index_and_rest.trim_start_matches(|c| c != ' ');
    }
    translation.replace('?', "$")
}

/// PostgreSQL's text cannot hold a NUL, and users' can. This keeps the order of texts.
fn escaped(text: String) -> String {
    if text.bytes().any(|byte| byte <= 1) {
        text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01")
    } else {
        text
    }
}

pub(super) fn unescaped(text: &str) -> Cow<'_, str> {
    if text.contains('\x01') {
        text.replace("\x01\x01", "\0").replace("\x01\x02", "\x01").into()
    } else {
        text.into()
    }
}
