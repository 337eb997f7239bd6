//! The file in which results wait for the master, one JSON entry to a line.
//!
//! Entries are never synced. A power cut may lose some, but it also changes the incarnation, and so the master does not
//! conclude that a missing attempt never ran.

mod recovery;

use crate::core::Ended;
use crate::folder::Folder;
use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation};
use recovery::Recovered;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::time::Duration;

const FORMAT: u32 = 1;
/// The file is rewritten when it has grown by this much, and by its own size.
const REWRITE_AFTER_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// This is always the first entry, and looks the same in every format.
    Format(u32),
    Opened(Header),
    Ended(Box<Ended>),
    Discarded(AttemptId),
    /// The keeper exited with nothing running, and the earlier entries hold all that it knew.
    Closed,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    incarnation: Incarnation,
    /// The latest earlier incarnations of which no process is left.
    buried: Vec<Incarnation>,
    boot: String,
    /// The inode and the device tell the folder from a copy of it, whose original may still be running tasks.
    spool_inode: u64,
    spool_device: u64,
}

pub struct Journal {
    folder: Folder,
    header: Header,
    file: File,
    unwritten: Vec<u8>,
    /// The attempts that have a log file.
    spooled: HashSet<AttemptId>,
    bytes_until_rewrite: usize,
    /// When to rewrite the file. It is set while the file is incomplete, after a write has failed.
    retry_at: Option<Tick>,
}

impl Journal {
    /// Kills what an earlier keeper left running, and returns the reports that the master may still need.
    pub fn take_over(folder: &Folder) -> anyhow::Result<(Self, Vec<Ended>)> {
        let Recovered { header, ended, has_predecessor } = recovery::recover(folder)?;
        let (file, length) = rewrite(folder, &header, ended.values())?;
        let synced = [file.try_clone()?, File::open(folder.spool())?];
        let sync = move || synced.iter().try_for_each(File::sync_all);
        if has_predecessor {
            // An old `Closed` must not come back, or a third keeper would trust a journal with a gap.
            sync()?;
        } else {
            // Nothing waits for this sync. If a power cut loses the first header, attempts merely wait out their
            // leases.
            std::thread::Builder::new().spawn(sync)?;
        }
        let spooled = ended
            .values()
            .filter(|ended| ended.report.spooled_bytes() > 0)
            .map(|ended| ended.report.id)
            .collect();
        let bytes_until_rewrite = REWRITE_AFTER_BYTES + length;
        let journal = Self {
            folder: folder.clone(),
            header,
            file,
            unwritten: Vec::new(),
            spooled,
            bytes_until_rewrite,
            retry_at: None,
        };
        Ok((journal, ended.into_values().collect()))
    }

    pub fn incarnation(&self) -> Incarnation {
        self.header.incarnation
    }

    pub fn buried(&self) -> Vec<Incarnation> {
        self.header.buried.clone()
    }

    pub fn record(&mut self, ended: Box<Ended>) {
        if ended.report.spooled_bytes() > 0 {
            self.spooled.insert(ended.report.id);
        }
        append(&mut self.unwritten, &Entry::Ended(ended));
    }

    pub fn discard(&mut self, id: AttemptId) {
        if self.spooled.remove(&id) {
            // If this fails, the next keeper finds the file and the master has it deleted again.
            let _ = fs::remove_file(self.folder.log(id));
        }
        append(&mut self.unwritten, &Entry::Discarded(id));
    }

    /// Writes the new entries. `ended` is all that the file must hold, in case it is rewritten.
    pub fn flush<'a>(&mut self, ended: impl Iterator<Item = &'a Ended>, now: Tick) {
        let written = match self.retry_at {
            None if self.unwritten.len() < self.bytes_until_rewrite => {
                self.bytes_until_rewrite -= self.unwritten.len();
                self.file.write_all(&self.unwritten)
            }
            Some(at) if now < at => {
                // The rewrite that is due then will hold these entries too.
                self.unwritten.clear();
                return;
            }
            _ => self.rewrite(ended),
        };
        self.unwritten.clear();
        self.retry_at = written.is_err().then(|| now + RETRY_AFTER);
    }

    fn rewrite<'a>(&mut self, ended: impl Iterator<Item = &'a Ended>) -> io::Result<()> {
        let (file, length) = rewrite(&self.folder, &self.header, ended)?;
        self.file = file;
        self.bytes_until_rewrite = REWRITE_AFTER_BYTES + length;
        Ok(())
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.retry_at
    }

    /// Lets the next keeper carry on under this incarnation. Returns false if the file is not complete.
    pub fn close(&mut self) -> bool {
        let mut line = Vec::new();
        append(&mut line, &Entry::Closed);
        self.retry_at.is_none() && self.file.write_all(&line).is_ok()
    }
}

fn append(lines: &mut Vec<u8>, entry: &Entry) {
    serde_json::to_writer(&mut *lines, entry).expect("entries have only text keys");
    lines.push(b'\n');
}

/// Replaces the journal with one that holds only these results. Returns the new file and its length.
fn rewrite<'a>(
    folder: &Folder,
    header: &Header,
    ended: impl Iterator<Item = &'a Ended>,
) -> io::Result<(File, usize)> {
    let mut lines = Vec::new();
    let head = [Entry::Format(FORMAT), Entry::Opened(header.clone())];
    for entry in head.into_iter().chain(ended.cloned().map(Box::new).map(Entry::Ended)) {
        append(&mut lines, &entry);
    }
    let draft = folder.journal().with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&lines)?;
    fs::rename(draft, folder.journal())?;
    Ok((file, lines.len()))
}
