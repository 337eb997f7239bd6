//! One attempt's output on its way to its log file.
//!
//! Output stays in memory for a moment, so that a short task needs no file. The file only ever grows: when it
//! is at its limit or the disk is full, the latest output is kept in memory, and the gap is marked.

use bytes::Bytes;
use bytesize::ByteSize;
use finback_core::LogTimes;
use finback_core::time::Tick;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

/// The most bytes of a log that travel with its report.
const SMALL_LOG_BYTES: usize = 16 << 10;
/// How much of the latest output is kept in memory while nothing can be written to the file.
const TAIL_BYTES: usize = 1 << 20;
/// How long output may wait before it is written and the agent told.
const FLUSH_AFTER: Duration = Duration::from_millis(25);
/// Once this much has been written since the agent was last told, it is told at once.
const TELL_AFTER_BYTES: u64 = 512 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Why nothing can be written to the file.
#[derive(Clone, Copy, PartialEq)]
enum WriteError {
    Limit,
    Disk(io::ErrorKind),
}

pub struct Spool {
    path: PathBuf,
    limit: u64,
    file: Option<File>,
    written: u64,
    /// The length of the file that the agent was last told.
    told: u64,
    unwritten: VecDeque<u8>,
    /// The bytes that were dropped between the end of the file and `unwritten`.
    gap: u64,
    /// The bytes that were dropped from the whole log.
    dropped: u64,
    write_error: Option<WriteError>,
    /// The latest error, even if it has passed. It is given as the reason for a gap.
    last_write_error: Option<WriteError>,
    /// When to flush next.
    due: Option<Tick>,
    started_at: Tick,
    times: LogTimes,
}

/// A finished log: its length, the end of it that is in no file, and what was cut.
pub struct Finished {
    pub bytes: u64,
    pub end: Bytes,
    pub note: Option<String>,
    pub times: LogTimes,
}

impl Spool {
    pub fn new(path: PathBuf, limit: u64, started_at: Tick) -> Self {
        Self {
            path,
            limit,
            file: None,
            written: 0,
            told: 0,
            unwritten: VecDeque::new(),
            gap: 0,
            dropped: 0,
            write_error: None,
            last_write_error: None,
            due: None,
            started_at,
            times: LogTimes::default(),
        }
    }

    pub fn push(&mut self, mut bytes: &[u8], now: Tick) {
        if self.write_error.is_none() && !bytes.is_empty() {
            self.times.mark(self.written + self.unwritten.len() as u64, now.since(self.started_at));
        }
        if self.write_error.is_none() && self.unwritten.len() + bytes.len() > SMALL_LOG_BYTES {
            self.write_out();
            if self.write_error.is_none() {
                bytes = self.write_within_limit(bytes);
            }
        }
        self.unwritten.extend(bytes);
        self.drop_all_but(TAIL_BYTES);
        let due = if self.written - self.told >= TELL_AFTER_BYTES { now } else { now + FLUSH_AFTER };
        self.due = match self.write_error {
            Some(WriteError::Limit) if self.told == self.written => None,
            Some(_) => self.due.or(Some(due)),
            None => Some(self.due.map_or(due, |earlier| earlier.min(due))),
        };
    }

    pub fn due(&self) -> Option<Tick> {
        self.due
    }

    /// Writes what is due. Returns the file's length and its new times, if `may_tell` and the agent has yet to hear them.
    pub fn flush(&mut self, may_tell: bool, now: Tick) -> Option<(u64, LogTimes)> {
        if now < self.due? {
            return None;
        }
        self.due = None;
        if self.write_error != Some(WriteError::Limit) {
            self.write_out();
        }
        let has_news = self.told < self.written;
        if matches!(self.write_error, Some(WriteError::Disk(_))) || (has_news && !may_tell) {
            self.due = Some(now + RETRY_AFTER);
        }
        if !has_news || !may_tell {
            return None;
        }
        let told = std::mem::replace(&mut self.told, self.written);
        Some((self.written, self.times.since(told)))
    }

    /// Makes the file's length due to be told again, since a new agent does not know it.
    pub fn tell_again(&mut self, now: Tick) {
        self.told = 0;
        self.due = Some(now);
    }

    pub fn finish(mut self) -> Finished {
        if self.unwritten.len() > SMALL_LOG_BYTES {
            self.limit = u64::MAX;
            self.write_out();
            self.drop_all_but(SMALL_LOG_BYTES);
        }
        let end: Bytes = self.gap_mark().into_bytes().into_iter().chain(self.unwritten.drain(..)).collect();
        if self.written == 0 && self.file.is_some() {
            let _ = std::fs::remove_file(&self.path);
        }
        let note = (self.dropped > 0)
            .then(|| format!("{} of its log were cut: {}", ByteSize(self.dropped), self.cause()));
        Finished { bytes: self.written + end.len() as u64, end, note, times: self.times }
    }

    fn write_out(&mut self) {
        self.write_error = None;
        if self.gap > 0 && self.append(self.gap_mark().as_bytes()) {
            self.gap = 0;
        }
        if self.write_error.is_none() {
            let mut unwritten = std::mem::take(&mut self.unwritten);
            let left = self.write_within_limit(unwritten.make_contiguous()).len();
            unwritten.drain(..unwritten.len() - left);
            self.unwritten = unwritten;
        }
    }

    /// Writes as much as the limit and the disk allow, and returns the rest.
    fn write_within_limit<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let room = usize::try_from(self.limit.saturating_sub(self.written)).unwrap_or(usize::MAX);
        let (fits, rest) = bytes.split_at(bytes.len().min(room));
        if !self.append(fits) {
            return bytes;
        }
        if !rest.is_empty() {
            let limit = ByteSize(self.limit);
            let tail = ByteSize(TAIL_BYTES as u64);
            self.append(format!("\n[finback: the log is at its limit of {limit}; its last {tail} follow when the task ends]\n").as_bytes());
            self.block(WriteError::Limit);
        }
        rest
    }

    /// Writes all of the bytes or none of them, and returns whether it wrote them.
    fn append(&mut self, bytes: &[u8]) -> bool {
        if bytes.is_empty() {
            return true;
        }
        match self.try_append(bytes) {
            Ok(()) => {
                self.written += bytes.len() as u64;
                true
            }
            Err(error) => {
                self.block(WriteError::Disk(error.kind()));
                false
            }
        }
    }

    fn try_append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(File::create(&self.path)?),
        };
        let outcome = file.write_all_at(bytes, self.written);
        if outcome.is_err() {
            // This takes back a partial write.
            let _ = file.set_len(self.written);
        }
        outcome
    }

    fn block(&mut self, write_error: WriteError) {
        self.times.lose_track(self.written);
        self.write_error = Some(write_error);
        self.last_write_error = Some(write_error);
    }

    fn drop_all_but(&mut self, kept: usize) {
        let excess = self.unwritten.len().saturating_sub(kept);
        self.unwritten.drain(..excess);
        self.gap += excess as u64;
        self.dropped += excess as u64;
    }

    fn gap_mark(&self) -> String {
        if self.gap == 0 {
            String::new()
        } else {
            format!("\n[finback: {} bytes cut here: {}]\n", self.gap, self.cause())
        }
    }

    fn cause(&self) -> String {
        match self.last_write_error {
            Some(WriteError::Disk(kind)) => format!("the worker could not write to its disk ({kind})"),
            _ => "it was over the worker's --max-log".into(),
        }
    }
}
