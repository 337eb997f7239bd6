//! Runs a script on PostgreSQL.

use super::Job;
use super::params::{self, Param};
use super::script::{self, Statement};
use super::table::{Table, text_cell};
use anyhow::{Context, anyhow, ensure};
use finback_postgres::{Canceller, Event, QueryError, Session, Target, TransactionStatus};
use finback_workflow::Variables;
use serde_json::Value;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A cancel is repeated this often, since one that arrives just before its statement has no effect.
const CANCEL_INTERVAL: Duration = Duration::from_millis(500);

/// How a script is sent, which decides when it commits.
enum Plan<'a> {
    /// One statement, which commits once the outputs are there.
    Single(&'a str),
    /// Several statements, within a transaction that commits once the outputs are there.
    Wrapped,
    /// The script has its own `BEGIN` or `COMMIT`.
    AsWritten,
    /// Each statement commits by itself.
    OneByOne(Vec<Statement<'a>>),
}

struct Runner<'a> {
    session: Session,
    table: Table<'a>,
    is_atomic: bool,
    is_stopped: Arc<AtomicBool>,
}

pub async fn run(url: &str, job: &Job<'_>, table: Table<'_>) -> anyhow::Result<Variables> {
    let plan = plan(job)?;
    let session = Target::resolve(url)?.open_session().await.context("cannot connect")?;
    let is_stopped = Arc::new(AtomicBool::new(false));
    let watcher =
        tokio::spawn(cancel_on(signal(SignalKind::terminate())?, session.canceller(), is_stopped.clone()));
    let mut runner = Runner { session, table, is_atomic: job.is_atomic, is_stopped };
    let outcome = runner.follow(plan, job).await;
    watcher.abort();
    runner.session.close().await;
    outcome
}

fn plan<'a>(job: &Job<'a>) -> anyhow::Result<Plan<'a>> {
    let statements = script::split(job.script);
    let controls_transaction = statements.iter().any(Statement::controls_transaction);
    if statements.len() <= 1 && !controls_transaction {
        return Ok(Plan::Single(job.script));
    }
    ensure!(
        job.params.is_empty(),
        "with `params`, PostgreSQL takes one statement and no BEGIN or COMMIT; join the statements with WITH, or call \
         a function"
    );
    Ok(if !job.is_atomic {
        Plan::OneByOne(statements)
    } else if controls_transaction {
        Plan::AsWritten
    } else {
        Plan::Wrapped
    })
}

/// Cancels the running statement once the task is stopped, since a server goes on with a statement whose client has
/// merely died.
async fn cancel_on(mut stop: Signal, canceller: Canceller, is_stopped: Arc<AtomicBool>) {
    stop.recv().await;
    is_stopped.store(true, Ordering::Relaxed);
    loop {
        if let Err(error) = canceller.cancel().await {
            eprintln!("cannot cancel the statement: {error}");
        }
        tokio::time::sleep(CANCEL_INTERVAL).await;
    }
}

impl Runner<'_> {
    async fn follow(&mut self, plan: Plan<'_>, job: &Job<'_>) -> anyhow::Result<Variables> {
        match plan {
            Plan::Single(statement) => {
                let values = self.encode(statement, job.params).await?;
                self.check_not_stopped()?;
                let executed = self.session.execute(statement, &values, &mut listener(&mut self.table)).await;
                executed.map_err(|error| self.explain(error))?;
                let outputs = self.table.report(false)?;
                self.check_not_stopped()?;
                let committed = self.session.sync(&mut listener(&mut self.table)).await;
                committed.map_err(explain_commit)?;
                Ok(outputs)
            }
            Plan::Wrapped => {
                self.send("BEGIN").await?;
                self.send(job.script).await?;
                let outputs = self.table.report(false)?;
                self.check_not_stopped()?;
                let committed = self.session.run_script("COMMIT", &mut listener(&mut self.table)).await;
                committed.map_err(explain_commit)?;
                Ok(outputs)
            }
            Plan::AsWritten => self.send_in_turn([job.script]).await,
            Plan::OneByOne(statements) => {
                self.send_in_turn(statements.iter().map(|statement| statement.text)).await
            }
        }
    }

    async fn send_in_turn(&mut self, scripts: impl IntoIterator<Item = &str>) -> anyhow::Result<Variables> {
        let mut status = TransactionStatus::Idle;
        for script in scripts {
            status = self.send(script).await?;
        }
        ensure!(
            status == TransactionStatus::Idle,
            "the script ends without COMMIT, so its transaction is undone"
        );
        self.table.report(true)
    }

    async fn send(&mut self, script: &str) -> anyhow::Result<TransactionStatus> {
        self.check_not_stopped()?;
        let status = self.session.run_script(script, &mut listener(&mut self.table)).await;
        status.map_err(|error| self.explain(error))
    }

    /// Turns the parameters into text. A list becomes an array where the statement calls for one, and stays JSON
    /// elsewhere.
    async fn encode(&mut self, statement: &str, params: &[Param]) -> anyhow::Result<Vec<Option<String>>> {
        let mut values: Vec<_> = params.iter().map(Param::to_text).collect();
        if params.iter().all(|param| param.as_list().is_none()) {
            return Ok(values);
        }
        let types = self.session.parameter_types(statement).await?;
        for (index, (param, oid)) in params.iter().zip(types).enumerate() {
            let Some(items) = param.as_list() else { continue };
            let mark = format!("${}", index + 1);
            ensure!(
                !params::is_alone_after_in(statement, &mark),
                "{mark} is a list, which `IN ({mark})` would take as one value; write `= ANY({mark})`, or `<> ALL({mark})` \
                 for NOT IN"
            );
            let of_type = format!("FROM pg_catalog.pg_type WHERE oid = {oid}");
            if self.session.holds(&format!("typcategory = 'A' {of_type}")).await? {
                let condition = format!("typelem IN ('json'::regtype, 'jsonb'::regtype) {of_type}");
                values[index] = Some(params::array_literal(&items, self.session.holds(&condition).await?));
            }
        }
        Ok(values)
    }

    /// A task that is being stopped will count as failed, so it must not go on to commit.
    fn check_not_stopped(&self) -> anyhow::Result<()> {
        ensure!(!self.is_stopped.load(Ordering::Relaxed), "the task was stopped before it could commit");
        Ok(())
    }

    fn explain(&self, error: QueryError) -> anyhow::Error {
        match error {
            QueryError::WantsCopyData => {
                anyhow!(
                    "`COPY … FROM STDIN` has no data to read here; load a file with psql's `\\copy` in a `run` task"
                )
            }
            error if self.is_atomic && error.is_due_to_transaction() => {
                anyhow!("{error}; set `transaction: false`")
            }
            error => error.into(),
        }
    }
}

fn explain_commit(error: QueryError) -> anyhow::Error {
    match error {
        QueryError::Connection(_) => anyhow!("{error}; the commit was under way, and may have taken effect"),
        error => error.into(),
    }
}

fn listener(table: &mut Table) -> impl FnMut(Event) {
    |event| match event {
        Event::Columns(names) => table.begin(names),
        Event::Row(values) if table.wants_row() => {
            table.push(values.iter().map(|value| value.map_or(Value::Null, text_cell)).collect());
        }
        Event::Row(_) => {}
        Event::Completed(count) => table.count = count,
        Event::Notice(notice) => println!("{notice}"),
        // A log that cannot be written means that the worker's keeper is gone.
        Event::CopyData(bytes) => {
            let _ = std::io::stdout().write_all(bytes);
        }
    }
}
