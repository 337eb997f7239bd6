//! Small files that only their owner may read, such as keys and tokens.

use finback_core::Secret;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use tempfile::NamedTempFile;

/// Reads the secret in this file, or writes a random one there.
pub fn read_or_create_secret(path: &Path) -> io::Result<Secret> {
    let text = read_or_create_private(path, || Ok(Secret::random().reveal() + "\n"))?;
    text.trim()
        .parse()
        .map_err(|_| io::Error::other("it is damaged; restore it, or delete it to get a new one"))
}

/// Replaces a file atomically and durably, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    write_whole(path, text, |draft| Ok(draft.persist(path)?))
}

fn write_whole(
    path: &Path,
    text: &str,
    persist: impl FnOnce(NamedTempFile) -> io::Result<File>,
) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    persist(draft)?;
    File::open(folder)?.sync_all()
}

pub fn read_or_create_private(
    path: &Path,
    create: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // Masters that share the folder may race, and must end up with the same text.
            match write_whole(path, &create()?, |draft| Ok(draft.persist_noclobber(path)?)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => std::fs::read_to_string(path),
            }
        }
        text => text,
    }
}
