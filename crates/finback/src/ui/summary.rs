//! How a run ended, with the last log lines of the tasks that failed.

use super::{Channel, printable, shell_word};
use crate::client::Client;
use finback_api::{LogQuery, RunStatus, RunSummary, StatusQuery, TaskStatus};
use finback_core::{RunId, RunState, TaskState};

const FAILURES_SHOWN: u32 = 10;
const LINES_SHOWN: usize = 10;
const TAIL_BYTES: u64 = 8 << 10;
const LINE_WIDTH: usize = 300;

pub fn headline(run: &RunSummary, channel: Channel) -> String {
    let name = channel.style().bold().apply_to(printable(&run.workflow));
    let state = channel.run_style(run.state).apply_to(run.state);
    let took = super::span(run.clock_start(), run.finished_at);
    let outcome =
        if run.state.is_final() { format!("{state} after {took}") } else { format!("is {state}, {took} in") };
    format!("{name} {outcome}: {} (run {})", super::counts(&run.counts), run.id)
}

pub fn list(runs: &[RunSummary], json: bool, if_empty: &str) -> std::io::Result<()> {
    super::list(
        runs,
        json,
        if_empty,
        ["RUN", "WORKFLOW", "STATE", "BY", "STARTED", "TIME", "TASKS", "FOR"],
        run_row,
    )
}

fn run_row(run: &RunSummary) -> [String; 8] {
    [
        run.id.to_string(),
        printable(&run.workflow).into(),
        Channel::Stdout.run_style(run.state).apply_to(run.state).to_string(),
        run.trigger.to_string(),
        super::local_time(run.created_at),
        super::span(run.clock_start(), run.finished_at),
        super::counts(&run.counts),
        printable(run.subject.as_deref().unwrap_or_default()).into(),
    ]
}

pub fn folders(status: &RunStatus) -> impl Iterator<Item = String> {
    const SHOWN: usize = 5;
    let mut lines = Vec::new();
    for folder in status.folders.iter().take(SHOWN) {
        lines.push(format!("files on {}: {}", printable(&folder.worker), printable(&folder.path)));
    }
    if status.folders.len() > SHOWN {
        lines.push(format!("files on {} more workers", status.folders.len() - SHOWN));
    }
    lines.into_iter()
}

/// Prints how the run ended. If it did not succeed, `retry_command` is suggested to the user.
pub async fn print(
    client: &Client,
    run: &RunSummary,
    retry_command: &str,
    channel: Channel,
) -> anyhow::Result<()> {
    if run.counts.failed > 0 && run.state != RunState::Succeeded {
        let query = StatusQuery::first(FAILURES_SHOWN, Some(TaskState::Failed));
        let status = client.status(run.id, &query).await?;
        for task in &status.tasks {
            channel.say(format_args!("\n{}", describe_failure(client, run.id, task, channel).await?));
        }
        if status.omitted > 0 {
            channel.say(format_args!(
                "\nand {} more failures: finback status {} --failed",
                status.omitted, run.id
            ));
        }
        channel.say("");
    }
    channel.say(headline(run, channel));
    if run.state != RunState::Succeeded {
        channel.say(format_args!("to rerun what did not succeed: {retry_command}"));
    } else {
        let hint = format!("to see what the tasks printed: finback logs {}", run.id);
        channel.say(channel.style().dim().apply_to(hint));
    }
    Ok(())
}

async fn describe_failure(
    client: &Client,
    run: RunId,
    task: &TaskStatus,
    channel: Channel,
) -> anyhow::Result<String> {
    let red = channel.task_style(TaskState::Failed);
    let dim = channel.style().dim();
    let reason = printable(task.reason.as_deref().unwrap_or_default());
    let mut lines = vec![
        format!("{}: {reason}", red.apply_to(format!("{} failed", printable(&task.name)))),
        format!("  {}", dim.apply_to(format!("$ {}", printable(&task.command)))),
    ];
    if let Some(called) = task.run {
        let query = StatusQuery::first(2, Some(TaskState::Failed));
        let inner = client.status(called, &query).await.map(|status| status.tasks).unwrap_or_default();
        if let Some(inner) = inner.iter().find(|task| !task.attempts.is_empty() || task.run.is_some()) {
            let description = Box::pin(describe_failure(client, called, inner, channel)).await?;
            lines.extend(description.lines().map(|line| format!("  {line}")));
        }
    }
    if task.attempts.is_empty() {
        return Ok(lines.join("\n"));
    }
    let query = LogQuery { task: task.name.to_string(), tail_bytes: Some(TAIL_BYTES), ..LogQuery::default() };
    let tail = client.log(run, &query).await?;
    let text = String::from_utf8_lossy(&tail);
    let all: Vec<&str> = text.trim_end().lines().collect();
    for line in &all[all.len().saturating_sub(LINES_SHOWN)..] {
        // A line is shown as a terminal would have left it, so a progress bar has only its last state. Colours are dropped.
        let line = console::strip_ansi_codes(line.rsplit('\r').next().unwrap_or_default());
        lines.push(format!(
            "  {} {}",
            dim.apply_to("|"),
            console::truncate_str(&printable(&line), LINE_WIDTH, "…")
        ));
    }
    if all.len() > LINES_SHOWN || tail.len() as u64 >= TAIL_BYTES {
        lines.push(format!(
            "  {}",
            dim.apply_to(format!("all of it: finback logs {run} {}", shell_word(&task.name)))
        ));
    }
    Ok(lines.join("\n"))
}
