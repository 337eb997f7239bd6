//! What people read. Names, reasons and output come from users and tasks, so all go through [`printable`].

pub mod log_printer;
pub mod starts;
pub mod summary;
pub mod watch;

use comfy_table::{ContentArrangement, Table};
use console::Style;
use finback_core::{Counts, RunState, TaskState};
use finback_workflow::format_duration;
use jiff::Timestamp;
use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

/// Where a command's messages go.
#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    /// Writes a line. A reader that has gone away must not stop a run, so errors are ignored.
    pub fn say(self, text: impl Display) {
        let line = format!("{text}\n");
        let _ = match self {
            Self::Stdout => io::stdout().write_all(line.as_bytes()),
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
        };
    }

    pub fn is_terminal(self) -> bool {
        if self == Self::Stdout { io::stdout().is_terminal() } else { io::stderr().is_terminal() }
    }

    pub fn style(self) -> Style {
        if self == Self::Stdout { Style::new().for_stdout() } else { Style::new().for_stderr() }
    }

    pub fn task_style(self, state: TaskState) -> Style {
        match state {
            TaskState::Succeeded => self.style().green(),
            TaskState::Failed => self.style().red().bold(),
            TaskState::Cancelled | TaskState::Cancelling | TaskState::Skipped => self.style().yellow(),
            TaskState::Assigned | TaskState::Running => self.style().cyan(),
            TaskState::Waiting | TaskState::Queued => self.style().dim(),
        }
    }

    pub fn run_style(self, state: RunState) -> Style {
        self.task_style(match state {
            RunState::Queued => TaskState::Queued,
            RunState::Running => TaskState::Running,
            RunState::Held | RunState::Cancelling | RunState::Cancelled => TaskState::Cancelled,
            RunState::Succeeded => TaskState::Succeeded,
            RunState::Failed => TaskState::Failed,
        })
    }
}

/// Writes a remark to standard error, apart from the command's output.
pub fn note(text: impl Display) {
    Channel::Stderr.say(text);
}

/// Writes a line of the command's output.
pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    if io::stdout().is_terminal() {
        serde_json::to_writer_pretty(&mut output, value)?;
    } else {
        serde_json::to_writer(&mut output, value)?;
    }
    writeln!(output)?;
    output.flush()
}

/// Escapes control characters, so that the text stays on one line and a terminal acts on none of it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| match c {
        '\t' => " ".into(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Quotes the text as one word of a command that the user can paste.
pub fn shell_word(text: &str) -> String {
    printable(&shlex::try_quote(text).unwrap_or_default()).into_owned()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(header.map(|title| Style::new().bold().apply_to(title).to_string())).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Prints JSON, or a table, or a note that there is nothing.
pub fn list<T: serde::Serialize, const N: usize>(
    items: &[T],
    json: bool,
    if_empty: &str,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    match items {
        _ if json => return print_json(&items),
        [] => note(if_empty),
        _ => print(table(header, items.iter().map(row)))?,
    }
    Ok(())
}

pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Lists the counts that are not zero, as in `3 succeeded, 1 failed`.
pub fn counts(counts: &Counts) -> String {
    let Counts { waiting, queued, running, succeeded, failed, cancelled, skipped } = *counts;
    let named = [
        (succeeded, "succeeded"),
        (failed, "failed"),
        (cancelled, "cancelled"),
        (skipped, "skipped"),
        (running, "running"),
        (queued, "queued"),
        (waiting, "waiting"),
    ];
    named
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!("{count} {name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Formats the time from `start` to `end`, or to now if there is no end.
pub fn span(start: Timestamp, end: Option<Timestamp>) -> String {
    let elapsed = end.unwrap_or_else(Timestamp::now).duration_since(start);
    format_duration(Duration::try_from(elapsed).unwrap_or_default())
}

pub fn local_time(time: Timestamp) -> String {
    jiff::tz::TimeZone::system().to_datetime(time).strftime("%F %T").to_string()
}
