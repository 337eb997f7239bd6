//! `finback logs`: printing and following the logs of a run's tasks.

use crate::arguments::run_id;
use crate::client::{Client, REQUESTS_AT_ONCE};
use crate::ui::log_printer::{Format, Layout, Printer};
use crate::ui::{self, printable};
use finback_api::{LogQuery, ProgressQuery, StatusQuery, TaskStatus};
use finback_core::{AttemptState, RunId};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

/// Each log that is followed takes a connection to the master, so their number is limited.
const MAX_FOLLOWED_AT_ONCE: usize = 128;
const SMALL_LOG_BYTES: u64 = 16 << 10;

#[derive(clap::Args)]
pub struct Logs {
    #[arg(value_parser = run_id)]
    pub run: RunId,
    /// Print this task's bytes as it wrote them [default: every task's lines, each after its name]
    task: Option<String>,
    /// Go on as tasks write, until they have ended
    #[arg(short, long)]
    follow: bool,
    /// Which attempt, from 1 [default: the latest]
    #[arg(long, value_name = "N", requires = "task", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Print only this many of the last lines
    #[arg(long, short = 'n', value_name = "LINES", conflicts_with = "follow")]
    tail: Option<usize>,
    /// Start each line with the time at which it was written
    #[arg(long, short)]
    timestamps: bool,
    /// Print a JSON object for each line
    #[arg(long)]
    json: bool,
}

/// What there is to print of a task.
enum Found {
    Nothing,
    SmallLog(LogQuery, Vec<u8>),
    /// It is read when its turn has come.
    Log {
        attempt: u32,
    },
    Call(RunId, Vec<TaskStatus>),
}

impl Logs {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let client = &if self.follow { client.patient() } else { client.clone() };
        let layout = match &self.task {
            _ if self.json => Layout::Json,
            Some(_) => Layout::Raw,
            None => Layout::Prefixed,
        };
        let format = Format { layout, has_times: self.timestamps };
        let Some(task) = self.task.as_deref() else {
            return self.print_run(client, self.run, "", format).await;
        };
        if self.attempt.is_none() {
            // This request fails if the run has no such task.
            let query = LogQuery { task: task.into(), tail_bytes: Some(1), ..LogQuery::default() };
            if client.log(self.run, &query).await?.is_empty() {
                let status = client.status(self.run, &StatusQuery::default()).await?;
                let found = status.tasks.iter().find(|it| *it.name == *task);
                if let Some(called) = found.and_then(called_run) {
                    return self
                        .print_run(
                            client,
                            called,
                            "",
                            Format { layout: layout.max(Layout::Prefixed), ..format },
                        )
                        .await;
                }
                if let Some(source) = found.and_then(|it| it.cached_from) {
                    ui::note(format_args!(
                        "{} is cached from run {source}, which has its log",
                        printable(task)
                    ));
                }
                if found.is_some_and(|it| it.attempts.is_empty() && !it.state.is_final()) {
                    ui::note(format_args!("{} has not started yet", printable(task)));
                }
            }
            if self.follow {
                return follow(client, self.run, Some(task), format).await;
            }
        }
        self.print(client, self.run, task, task, self.attempt, format).await
    }

    /// Prints the logs of all of a run's tasks. The tasks of the runs that it has called are named `call/task`.
    async fn print_run(&self, client: &Client, run: RunId, path: &str, format: Format) -> anyhow::Result<()> {
        if self.follow {
            return follow(client, run, None, format).await;
        }
        let tasks = client.status(run, &StatusQuery::default()).await?.tasks;
        self.print_tasks(client, run, tasks, path, format).await
    }

    async fn print_tasks(
        &self,
        client: &Client,
        run: RunId,
        tasks: Vec<TaskStatus>,
        path: &str,
        format: Format,
    ) -> anyhow::Result<()> {
        // No request is under way while this prints, since a pager may hold it up for longer than one may take.
        let fetch = async |some: &[TaskStatus]| {
            let found =
                future::try_join_all(some.iter().map(|task| self.fetch_ahead(client, run, task))).await?;
            anyhow::Ok(stream::iter(found.into_iter().map(anyhow::Ok)))
        };
        let mut fetched = pin!(stream::iter(tasks.chunks(REQUESTS_AT_ONCE)).then(fetch).try_flatten());
        for TaskStatus { name, .. } in &tasks {
            let label = format!("{path}{name}");
            match fetched.try_next().await?.unwrap_or(Found::Nothing) {
                Found::Nothing => {}
                Found::SmallLog(query, bytes) => {
                    Printer::new(client, run, query, &label, format).print(&bytes).await?;
                }
                Found::Log { attempt } => {
                    self.print(client, run, name, &label, Some(attempt), format).await?;
                }
                Found::Call(called, tasks) => {
                    Box::pin(self.print_tasks(client, called, tasks, &format!("{label}/"), format)).await?;
                }
            }
        }
        Ok(())
    }

    async fn fetch_ahead(&self, client: &Client, run: RunId, task: &TaskStatus) -> anyhow::Result<Found> {
        let attempt = task.attempts.last().filter(|attempt| attempt.log_bytes != Some(0));
        let is_small = |bytes| bytes <= SMALL_LOG_BYTES && self.tail.is_none();
        Ok(match (attempt, called_run(task)) {
            (Some(attempt), _) if attempt.log_bytes.is_some_and(is_small) => {
                let query = LogQuery {
                    task: task.name.to_string(),
                    attempt: Some(attempt.number),
                    ..LogQuery::default()
                };
                let bytes = client.log(run, &query).await?;
                Found::SmallLog(query, bytes.into())
            }
            (Some(attempt), _) => Found::Log { attempt: attempt.number },
            (None, Some(called)) => match client.status(called, &StatusQuery::default()).await {
                // The logs of another project's run are its own.
                Err(error) if error.is_out_of_sight() => Found::Nothing,
                status => Found::Call(called, status?.tasks),
            },
            (None, None) => Found::Nothing,
        })
    }

    async fn print(
        &self,
        client: &Client,
        run: RunId,
        task: &str,
        label: &str,
        attempt: Option<u32>,
        format: Format,
    ) -> anyhow::Result<()> {
        let query = LogQuery { task: task.to_owned(), attempt, follow: self.follow, ..LogQuery::default() };
        let printer = Printer::new(client, run, query, label, format);
        match self.tail {
            Some(lines) => printer.print_last(lines).await,
            None => printer.print_all().await,
        }
    }
}

/// Returns the run that the task has called. A run that it has only waited for does not count.
fn called_run(task: &TaskStatus) -> Option<RunId> {
    task.run.filter(|_| task.command.starts_with("workflow:"))
}

/// Prints the task's bytes as it writes them, from its first attempt on.
pub async fn follow_task(client: &Client, run: RunId, task: &str) -> anyhow::Result<()> {
    let query = |attempt| LogQuery {
        task: task.to_owned(),
        attempt: Some(attempt),
        follow: true,
        ..LogQuery::default()
    };
    // The run is new, so the user has not seen even the attempts that have ended by now.
    let mut attempt = 1;
    loop {
        copy(client, run, query(attempt), Format { layout: Layout::Raw, has_times: false }).await?;
        let tasks = client.status(run, &StatusQuery::default()).await?.tasks;
        if tasks.iter().all(|task| task.state.is_final() && task.attempts.len() <= attempt as usize) {
            return Ok(());
        }
        attempt += 1;
    }
}

/// Follows each attempt, of one task or of all, from the latest one at this moment on.
async fn follow(client: &Client, run: RunId, only: Option<&str>, format: Format) -> anyhow::Result<()> {
    let mut followed: HashMap<Arc<str>, u32> = HashMap::new();
    let mut is_first = true;
    let mut is_over = false;
    let mut announced_runs = HashSet::new();
    let query = ProgressQuery { outputs: Some(false), ..ProgressQuery::default() };
    let attempts = client.progress(run, query).map_ok(|progress| {
        let mut new = Vec::new();
        for task in progress.tasks.into_iter().filter(|task| only.is_none_or(|only| only == &*task.name)) {
            if let Some(called) = called_run(&task)
                && announced_runs.insert(called)
            {
                ui::note(format_args!(
                    "{} is a run of its own: finback logs -f {called}",
                    printable(&task.name)
                ));
            }
            let TaskStatus { name, state, attempts, .. } = task;
            // Attempts that came before the latest one when this command began are not printed.
            let skipped = if is_first { attempts.len().saturating_sub(1) as u32 } else { 0 };
            let last_followed = followed.entry(name.clone()).or_insert(skipped);
            for attempt in attempts.iter().filter(|attempt| attempt.state != AttemptState::Assigned) {
                if attempt.number <= *last_followed {
                    continue;
                }
                *last_followed = attempt.number;
                if attempt.log_bytes != Some(0) {
                    new.push(Some(LogQuery {
                        task: name.to_string(),
                        attempt: Some(attempt.number),
                        follow: true,
                        ..LogQuery::default()
                    }));
                }
            }
            is_over = only.is_some() && state.is_final();
        }
        is_first = false;
        if is_over {
            // `None` ends the stream.
            new.push(None);
        }
        stream::iter(new.into_iter().map(anyhow::Ok))
    });
    let attempts = attempts
        .err_into::<anyhow::Error>()
        .try_flatten()
        .take_while(|next| future::ready(!matches!(next, Ok(None))));
    let at_once = if only.is_some() { 1 } else { MAX_FOLLOWED_AT_ONCE };
    attempts
        .try_filter_map(future::ok)
        .try_for_each_concurrent(at_once, |query| copy(client, run, query, format))
        .await
}

async fn copy(client: &Client, run: RunId, query: LogQuery, format: Format) -> anyhow::Result<()> {
    let label = query.task.clone();
    Printer::new(client, run, query, &label, format).print_all().await
}
