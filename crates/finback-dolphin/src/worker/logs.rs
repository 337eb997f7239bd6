//! Tasks' logs, in the Java worker's form, and the requests for them.

use crate::messages::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// A reply of lines ends with the line that reaches this size.
const LINES_BYTES: usize = 65_535;
/// The limit on a reply with a whole log. A longer log is sent without its middle.
const WHOLE_BYTES: u64 = 8 << 20;
const MAX_BOOKMARKS: usize = 1024;
const MAX_APP_IDS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Level {
    Info,
    Error,
}

/// Formats one entry of a log. Lines after the first are indented, so that none can pass for an entry of its own.
pub fn entry(level: Level, now: &jiff::ZonedDateTime, text: &str) -> String {
    let level = match level {
        Level::Info => "INFO",
        Level::Error => "ERROR",
    };
    format!("[{level}] {} - {}\n", now.strftime("%Y-%m-%d %H:%M:%S%.3f %z"), text.replace('\n', "\n\t"))
}

pub struct Logs {
    folder: PathBuf,
    /// For each file's path and inode, the line and the byte at which the last request ended. The next request is
    /// likely to go on from there.
    bookmarks: Mutex<HashMap<(String, u64), (u32, u64)>>,
}

impl Logs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, bookmarks: Mutex::default() }
    }

    pub fn lines(&self, request: LogLinesRequest) -> LogLines {
        LogLines { msg: self.read_lines(request).unwrap_or_else(error_text) }
    }

    pub fn whole(&self, WholeLogRequest { path }: WholeLogRequest) -> WholeLog {
        let text = self.read_whole(&path).map(|bytes| String::from_utf8_lossy(&bytes).replace('\n', "\r\n"));
        WholeLog { msg: text.unwrap_or_else(error_text) }
    }

    pub fn bytes(&self, LogBytesRequest { path }: LogBytesRequest) -> LogBytes {
        LogBytes {
            data: BASE64_STANDARD
                .encode(self.read_whole(&path).unwrap_or_else(|error| error_text(error).into())),
        }
    }

    pub fn remove(&self, RemoveLogRequest { path }: RemoveLogRequest) -> LogRemoved {
        let removed = self.check(&path).and_then(|()| std::fs::remove_file(path));
        LogRemoved { status: removed.err().is_none_or(|error| error.kind() == ErrorKind::NotFound) }
    }

    /// Finds the ids of YARN jobs in a log. A master stops those jobs when it gives a task up.
    pub fn app_ids(&self, AppIdsRequest { log_path }: AppIdsRequest) -> AppIds {
        const PREFIX: &str = "application_";
        let mut found = BTreeSet::new();
        for line in self
            .open(&log_path)
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'))
            .map_while(Result::ok)
        {
            let line = String::from_utf8_lossy(&line);
            let ids = line.split(PREFIX).skip(1).filter_map(|rest| {
                let mut numbers = rest.split(|c: char| !c.is_ascii_digit() && c != '_').next()?.split('_');
                let mut number = || numbers.next().filter(|digits| (1..=20).contains(&digits.len()));
                Some(format!("{PREFIX}{}_{}", number()?, number()?))
            });
            found.extend(ids.take(MAX_APP_IDS.saturating_sub(found.len())));
        }
        AppIds { app_ids: found.into_iter().collect() }
    }

    /// Refuses any path that this worker could not have given to a log.
    fn check(&self, path: &str) -> io::Result<()> {
        let is_plain =
            |part: &str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit() || b"_-".contains(&c));
        let rest = self
            .folder
            .to_str()
            .and_then(|folder| path.strip_prefix(folder)?.strip_prefix('/')?.strip_suffix(".log"));
        match rest.and_then(|rest| rest.split_once('/')) {
            Some((day, name)) if is_plain(day) && is_plain(name) => Ok(()),
            _ => Err(io::Error::other(format!(
                "this worker serves only its own tasks' logs, from {}",
                self.folder.display()
            ))),
        }
    }

    fn open(&self, path: &str) -> io::Result<File> {
        self.check(path)?;
        File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path)
    }

    fn read_whole(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut file = self.open(path)?;
        let mut bytes = Vec::new();
        let cut = file.metadata()?.len().saturating_sub(WHOLE_BYTES);
        (&mut file).take(WHOLE_BYTES / 2).read_to_end(&mut bytes)?;
        if cut > 0 {
            bytes.extend(
                format!("\n[finback: {cut} bytes cut here; the whole log is {path} on its worker]\n").bytes(),
            );
            file.seek_relative(cut as i64)?;
        }
        file.take(WHOLE_BYTES / 2).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_lines(
        &self,
        LogLinesRequest { path, skip_line_num: first, limit }: LogLinesRequest,
    ) -> io::Result<String> {
        let file = self.open(&path)?;
        let key = (path, file.metadata()?.ino());
        let bookmarks = || self.bookmarks.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut number, mut offset) =
            bookmarks().get(&key).copied().filter(|&(number, _)| number <= first).unwrap_or_default();
        let mut file = BufReader::new(file);
        let mut line = Vec::new();
        let mut text = String::new();
        file.seek(SeekFrom::Start(offset))?;
        while number < first.saturating_add(limit) && text.len() < LINES_BYTES {
            line.clear();
            file.read_until(b'\n', &mut line)?;
            // A line that is still being written would be sent in part, and its rest then skipped.
            let Some(whole) = line.strip_suffix(b"\n") else { break };
            if number >= first {
                text += &String::from_utf8_lossy(&whole[..whole.len().min(LINES_BYTES)]);
                if whole.len() > LINES_BYTES {
                    text += &format!(" [finback: cut from {} bytes]", whole.len());
                }
                text += "\r\n";
            }
            number += 1;
            offset += line.len() as u64;
        }
        let mut bookmarks = bookmarks();
        if bookmarks.len() >= MAX_BOOKMARKS {
            bookmarks.clear();
        }
        bookmarks.insert(key, (number, offset));
        Ok(text)
    }
}

/// Returns the text that is sent in place of a log that cannot be read. A log that is not there yet is empty.
fn error_text(error: io::Error) -> String {
    if error.kind() == ErrorKind::NotFound { String::new() } else { format!("[finback: {error}]\r\n") }
}
