//! Printing one attempt's log: as it is, or line by line with the task's name and the time.

use super::printable;
use crate::client::Client;
use finback_api::{LogMark, LogQuery, LogTimesQuery};
use finback_core::RunId;
use jiff::tz::TimeZone;
use serde_json::json;
use std::io::{self, Write};

/// A longer line is broken, so that memory stays flat.
const MAX_LINE: usize = 1 << 20;
const MAX_TAIL_BYTES: u64 = 64 << 20;
const UNKNOWN_TIME: &str = "????-??-??T??:??:??.???+??:??";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    Raw,
    Prefixed,
    Json,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub layout: Layout,
    pub has_times: bool,
}

pub struct Printer<'a> {
    client: &'a Client,
    run: RunId,
    query: LogQuery,
    label: &'a str,
    format: Format,
    partial: Vec<u8>,
    /// Where `partial` starts in the log.
    offset: u64,
    marks: Vec<LogMark>,
}

impl<'a> Printer<'a> {
    pub fn new(client: &'a Client, run: RunId, query: LogQuery, label: &'a str, format: Format) -> Self {
        Self { client, run, query, label, format, partial: Vec::new(), offset: 0, marks: Vec::new() }
    }

    pub async fn print_all(mut self) -> anyhow::Result<()> {
        let Self { client, run, .. } = self;
        client.read_log(run, self.query.clone(), async |bytes| self.write(&bytes).await).await?;
        Ok(self.finish()?)
    }

    /// Prints a whole log that has been read already.
    pub async fn print(mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.write(bytes).await?;
        Ok(self.finish()?)
    }

    /// It asks for a longer and longer tail, until that holds enough lines.
    pub async fn print_last(mut self, lines: usize) -> anyhow::Result<()> {
        self.fetch_marks().await?;
        let mut wanted = 16 << 10;
        loop {
            // Times go by offsets, and the last mark is one near the end.
            let offset = self.marks.last().map(|mark| mark.offset.saturating_sub(wanted));
            let query =
                LogQuery { offset, tail_bytes: offset.is_none().then_some(wanted), ..self.query.clone() };
            let tail = self.client.log(self.run, &query).await?;
            let length: usize =
                tail.split_inclusive(|&byte| byte == b'\n').rev().take(lines).map(<[u8]>::len).sum();
            let is_enough =
                length < tail.len() || offset.map_or((tail.len() as u64) < wanted, |offset| offset == 0);
            if !is_enough && wanted < MAX_TAIL_BYTES {
                wanted *= 4;
                continue;
            } else if !is_enough {
                super::note("these lines are longer than 64 MiB together, so only their end is shown");
            }
            let skipped = tail.len() - length;
            self.offset = offset.unwrap_or(0) + skipped as u64;
            self.write_lines(&tail[skipped..])?;
            return Ok(self.finish()?);
        }
    }

    async fn fetch_marks(&mut self) -> anyhow::Result<()> {
        if self.format.has_times {
            let LogQuery { task, attempt, .. } = self.query.clone();
            let query = LogTimesQuery { task, attempt, offset: Some(self.offset) };
            self.marks = self.client.log_times(self.run, &query).await?;
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        let end = self.offset + (self.partial.len() + bytes.len()) as u64;
        if self.marks.last().is_none_or(|mark| mark.offset < end) {
            self.fetch_marks().await?;
        }
        Ok(self.write_lines(bytes)?)
    }

    fn write_lines(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut output = io::BufWriter::new(io::stdout().lock());
        if self.format.layout == Layout::Raw && !self.format.has_times {
            output.write_all(bytes)?;
        } else {
            let zone = TimeZone::system();
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                self.partial.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.partial.len() >= MAX_LINE {
                    self.write_line(&mut output, &zone)?;
                }
            }
        }
        output.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        if self.partial.is_empty() { Ok(()) } else { self.write_line(&mut io::stdout(), &TimeZone::system()) }
    }

    fn write_line(&mut self, output: &mut impl Write, zone: &TimeZone) -> io::Result<()> {
        let line = self.partial.strip_suffix(b"\n").unwrap_or(&self.partial);
        let time = LogMark::time_of(&self.marks, self.offset);
        if self.format.layout == Layout::Json {
            let mut object = json!({"task": self.label, "line": String::from_utf8_lossy(line)});
            if self.format.has_times {
                object["time"] = json!(time.map(|time| format!("{time:.3}")));
            }
            write!(output, "{object}")?;
        } else {
            if self.format.has_times {
                let time = time.map(|time| format!("{:.3}", time.display_with_offset(zone.to_offset(time))));
                write!(output, "{} ", console::style(time.as_deref().unwrap_or(UNKNOWN_TIME)).dim())?;
            }
            if self.format.layout == Layout::Prefixed {
                write!(output, "{} ", console::style(format!("{} |", printable(self.label))).cyan())?;
            }
            output.write_all(line)?;
        }
        self.offset += self.partial.len() as u64;
        self.partial.clear();
        writeln!(output)
    }
}
