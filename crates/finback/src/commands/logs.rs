use crate::arguments::run_id;
use crate::client::{Client, whole};
use crate::ui::{self, printable};
use finback_protocol::RunId;
use finback_protocol::api::{AttemptState, LogQuery, ProgressQuery, StatusQuery, TaskStatus};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::json;
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

/// Each is a connection to the master.
const MOST_FOLLOWED_AT_ONCE: usize = 128;
/// A longer line is broken, so that memory stays flat.
const LONGEST_LINE: usize = 1 << 20;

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
    /// Print a JSON object for each line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Raw,
    Prefixed,
    Json,
}

impl Logs {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let format = match &self.task {
            _ if self.json => Format::Json,
            Some(_) => Format::Raw,
            None => Format::Prefixed,
        };
        match (&self.task, self.attempt) {
            (Some(task), Some(_)) => self.print(client, task, self.attempt, format).await,
            (Some(task), None) if !self.follow => self.print(client, task, None, format).await,
            (Some(task), None) => {
                // Fails for a task that the run does not have.
                let query = LogQuery { task: task.clone(), tail_bytes: Some(0), ..LogQuery::default() };
                whole(client.log(self.run, &query).await?).await?;
                follow(client, self.run, Some(task), format).await
            }
            (None, _) if self.follow => follow(client, self.run, None, format).await,
            (None, _) => {
                for task in client.status(self.run, &StatusQuery::default()).await?.tasks {
                    if let Some(attempt) = task.attempts.last().filter(|attempt| attempt.log_bytes != Some(0))
                    {
                        self.print(client, &task.name, Some(attempt.number), format).await?;
                    }
                }
                Ok(())
            }
        }
    }

    async fn print(
        &self,
        client: &Client,
        task: &str,
        attempt: Option<u32>,
        format: Format,
    ) -> anyhow::Result<()> {
        let query = LogQuery { task: task.to_owned(), attempt, follow: self.follow, ..LogQuery::default() };
        let Some(lines) = self.tail else { return copy(client, self.run, query, format).await };
        let mut printer = Printer { task, format, partial: Vec::new() };
        printer.write(&last_lines(client, self.run, query, lines).await?)?;
        Ok(printer.finish()?)
    }
}

/// Prints the task's bytes as it writes them, from its latest attempt on.
pub async fn follow_task(client: &Client, run: RunId, task: &str) -> anyhow::Result<()> {
    let query = |attempt| LogQuery {
        task: task.to_owned(),
        attempt: Some(attempt),
        follow: true,
        ..LogQuery::default()
    };
    // The run is new, so even attempts that have ended by now are news.
    let mut attempt = 1;
    loop {
        copy(client, run, query(attempt), Format::Raw).await?;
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
    let (mut is_first, mut is_over) = (true, false);
    let attempts = client.progress(run, ProgressQuery::default(), false).map_ok(|progress| {
        let mut new = Vec::new();
        for TaskStatus { name, state, attempts, .. } in
            progress.tasks.into_iter().filter(|task| only.is_none_or(|only| only == &*task.name))
        {
            let last_followed = followed.entry(name.clone()).or_insert(if is_first {
                attempts.len().max(1) as u32 - 1
            } else {
                0
            });
            for attempt in attempts.iter().filter(|attempt| attempt.state != AttemptState::Assigned) {
                if attempt.number > std::mem::replace(last_followed, attempt.number.max(*last_followed))
                    && attempt.log_bytes != Some(0)
                {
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
        // `None` ends the stream.
        stream::iter(new.into_iter().chain(is_over.then_some(None)).map(anyhow::Ok))
    });
    let attempts = attempts
        .err_into::<anyhow::Error>()
        .try_flatten()
        .take_while(|next| future::ready(!matches!(next, Ok(None))));
    let at_once = if only.is_some() { 1 } else { MOST_FOLLOWED_AT_ONCE };
    attempts
        .try_filter_map(future::ok)
        .try_for_each_concurrent(at_once, |query| copy(client, run, query, format))
        .await
}

async fn copy(client: &Client, run: RunId, query: LogQuery, format: Format) -> anyhow::Result<()> {
    let mut printer = Printer { task: &query.task.clone(), format, partial: Vec::new() };
    client.read_log(run, query, |bytes| printer.write(&bytes)).await?;
    Ok(printer.finish()?)
}

/// Asks for ever more of the log's end, until it holds the lines.
async fn last_lines(
    client: &Client,
    run: RunId,
    query: LogQuery,
    lines: usize,
) -> anyhow::Result<bytes::Bytes> {
    const MOST_BYTES: u64 = 64 << 20;
    let mut wanted = 16 << 10;
    loop {
        let tail =
            whole(client.log(run, &LogQuery { tail_bytes: Some(wanted), ..query.clone() }).await?).await?;
        let length: usize =
            tail.split_inclusive(|&byte| byte == b'\n').rev().take(lines).map(<[u8]>::len).sum();
        if length < tail.len() || (tail.len() as u64) < wanted {
            return Ok(tail.slice(tail.len() - length..));
        } else if wanted >= MOST_BYTES {
            ui::note("these lines are longer than 64 MiB together, so only their end is shown");
            return Ok(tail);
        }
        wanted *= 4;
    }
}

struct Printer<'a> {
    task: &'a str,
    format: Format,
    partial: Vec<u8>,
}

impl Printer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut output = io::BufWriter::new(io::stdout().lock());
        if self.format == Format::Raw {
            output.write_all(bytes)?;
        } else {
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                self.partial.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.partial.len() >= LONGEST_LINE {
                    self.write_line(&mut output)?;
                }
            }
        }
        output.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        if self.partial.is_empty() { Ok(()) } else { self.write_line(&mut io::stdout()) }
    }

    fn write_line(&mut self, output: &mut impl Write) -> io::Result<()> {
        let line = self.partial.strip_suffix(b"\n").unwrap_or(&self.partial);
        if self.format == Format::Json {
            write!(output, "{}", json!({"task": self.task, "line": String::from_utf8_lossy(line)}))?;
        } else {
            write!(output, "{} ", console::style(format!("{} |", printable(self.task))).cyan())?;
            output.write_all(line)?;
        }
        self.partial.clear();
        writeln!(output)
    }
}
