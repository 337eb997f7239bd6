//! Logs that are too large or too slow to travel with their result: a file for each attempt.

use crate::DataFolder;
use bytes::Bytes;
use finback_core::{AttemptId, RunId};
use finback_protocol::LogChunk;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

const EARLY_WRITE_BYTES: usize = 256 << 10;
const WRITE_BEHIND_BYTES: u64 = 64 << 20;

/// Returns the file's length. A chunk that was sent before overwrites itself, and one that would leave a hole
/// is not written, so the length tells the worker where to go on.
pub fn write(folder: &DataFolder, chunk: &LogChunk) -> io::Result<u64> {
    let open = || File::options().write(true).create(true).truncate(false).open(folder.log(chunk.id));
    let file = open().or_else(|_| fs::create_dir_all(folder.run_logs(chunk.id.run)).and_then(|()| open()))?;
    let length = file.metadata()?.len();
    if chunk.offset > length {
        return Ok(length);
    }
    file.write_all_at(&chunk.bytes, chunk.offset)?;
    if chunk.bytes.len() >= EARLY_WRITE_BYTES {
        // This starts the write to disk, so that the sync at the end has little left to do, and frees the pages
        // that are written, so that a flood of output does not push all else out of the page cache.
        let start = chunk.offset.saturating_sub(WRITE_BEHIND_BYTES);
        let _ = posix_fadvise(&file, start as i64, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
    if chunk.last {
        file.sync_all()?;
        for parent in &[folder.run_logs(chunk.id.run), folder.logs()] {
            File::open(parent)?.sync_all()?;
        }
    }
    Ok(length.max(chunk.offset + chunk.bytes.len() as u64))
}

pub fn length(folder: &DataFolder, id: AttemptId) -> io::Result<u64> {
    match fs::metadata(folder.log(id)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata?.len()),
    }
}

pub fn read(folder: &DataFolder, id: AttemptId, offset: u64, length: u64) -> io::Result<Bytes> {
    finback_files::read_range(&folder.log(id), offset, length).map(Bytes::from)
}

pub fn delete(folder: &DataFolder, run: RunId) -> io::Result<()> {
    match fs::remove_dir_all(folder.run_logs(run)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
