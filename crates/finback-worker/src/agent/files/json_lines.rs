//! Append-only files with one JSON value on each line. Noting a change costs only as much as the change itself.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

pub fn append<T: Serialize>(path: &Path, values: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        // Each line starts with its line break, so that it does not run on from a line that a crash has cut off.
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, &value)?;
    }
    File::options().append(true).create(true).open(path)?.write_all(&lines)
}

/// Reads all values, and leaves out lines that were cut off. A missing file counts as empty.
pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let lines = match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        lines => lines?,
    };
    Ok(lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}
