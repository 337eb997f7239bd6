//! The file in which results wait for the master, one JSON entry to a line.
//!
//! Entries are never synced. A power cut may lose some, but it also changes the incarnation, and so the master does not
//! conclude that a missing attempt never ran.

use crate::clock;
use crate::core::Ended;
use crate::folder::Folder;
use crate::processes::Killer;
use anyhow::bail;
use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation, random_u64};
use finback_wire::{Outcome, Report};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

const FORMAT: u32 = 1;
/// The file is rewritten when it has grown by this much, and by its own size.
const REWRITE_AFTER_BYTES: usize = 1 << 20;
/// How many earlier incarnations the header lists.
const MAX_BURIED: usize = 16;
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

#[derive(Default)]
struct Contents {
    header: Option<Header>,
    ended: BTreeMap<AttemptId, Ended>,
    closed: bool,
}

impl Journal {
    /// Kills what an earlier keeper left running, and returns the reports that the master may still need.
    pub fn take_over(folder: &Folder) -> anyhow::Result<(Self, Vec<Ended>)> {
        let Contents { header: earlier, mut ended, closed } = read(folder)?;
        let spool = fs::metadata(folder.spool())?;
        let mut header = Header {
            incarnation: Incarnation::from_bits(random_u64()),
            boot: procfs::sys::kernel::random::boot_id()?,
            buried: Vec::new(),
            spool_inode: spool.ino(),
            spool_device: spool.dev(),
        };
        let has_predecessor = earlier.is_some();
        let mut is_copy = false;
        // Device numbers may change with a reboot.
        let is_original = |earlier: &Header| {
            earlier.spool_inode == header.spool_inode
                && (earlier.boot != header.boot || earlier.spool_device == header.spool_device)
        };
        match earlier.filter(is_original) {
            Some(earlier) if closed && earlier.boot == header.boot => header = earlier,
            Some(earlier) => {
                if earlier.boot != header.boot {
                    for attempt in ended.values_mut() {
                        carry_over_boot(attempt);
                    }
                }
                let mut killer = Killer::new(folder, |tag| tag.is_of(earlier.incarnation));
                while earlier.boot == header.boot && killer.pass()? > 0 {
                    std::thread::sleep(Duration::from_millis(5));
                }
                super::scratch::remove_all_of(earlier.incarnation);
                header.buried =
                    [earlier.incarnation].into_iter().chain(earlier.buried).take(MAX_BURIED).collect();
            }
            // The folder is new, or is a copy. In a copy, a log without a result may belong to a task that still runs
            // on the original.
            None => is_copy = has_predecessor,
        }
        reconcile_with_logs(folder, &mut ended)?;
        if is_copy {
            for (id, _) in ended.extract_if(.., |_, ended| ended.report.outcome == Outcome::Vanished) {
                fs::remove_file(folder.log(id))?;
            }
        }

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

/// Adapts a result from before a reboot, whose time is of another clock.
fn carry_over_boot(ended: &mut Ended) {
    ended.at = clock::now();
    // A power cut may have cut its artifacts short.
    if !ended.artifacts.is_empty() {
        ended.artifacts.clear();
        ended.report.fault = Some("its worker's machine restarted before its artifacts were stored".into());
    }
}

fn append(lines: &mut Vec<u8>, entry: &Entry) {
    serde_json::to_writer(&mut *lines, entry).expect("entries have only text keys");
    lines.push(b'\n');
}

fn read(folder: &Folder) -> anyhow::Result<Contents> {
    let lines = match fs::read(folder.journal()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        lines => lines?,
    };
    let mut contents = Contents::default();
    // Reading ends at the first line that a crash has cut off.
    for entry in lines.split(|&byte| byte == b'\n').map_while(|line| serde_json::from_slice(line).ok()) {
        contents.closed = matches!(entry, Entry::Closed);
        match entry {
            Entry::Format(format) if format > FORMAT => {
                bail!(
                    "it has format {format}, from a newer Finback, and this one knows {FORMAT}; run the newer release"
                )
            }
            Entry::Opened(header) => contents.header = Some(header),
            Entry::Ended(ended) => {
                contents.ended.insert(ended.report.id, *ended);
            }
            Entry::Discarded(id) => {
                contents.ended.remove(&id);
            }
            Entry::Format(_) | Entry::Closed => {}
        }
    }
    Ok(contents)
}

/// Gives a report to each log that has none, and shortens the reports whose log a power cut has shortened.
fn reconcile_with_logs(folder: &Folder, ended: &mut BTreeMap<AttemptId, Ended>) -> io::Result<()> {
    let mut lengths = BTreeMap::new();
    for entry in fs::read_dir(folder.spool())? {
        let entry = entry?;
        let path = entry.path();
        let length = entry.metadata()?.len();
        let Some(id) = path.file_stem().and_then(|stem| stem.to_str()?.parse::<AttemptId>().ok()) else {
            continue;
        };
        if path == folder.log(id) && length > 0 {
            lengths.insert(id, length);
        } else {
            fs::remove_file(path)?;
        }
    }
    for (&id, &log_bytes) in &lengths {
        let report = Report { log_bytes, ..Report::new(id, Outcome::Vanished, Duration::ZERO) };
        ended.entry(id).or_insert(Ended { report, at: clock::now(), artifacts: Vec::new() });
    }
    for Ended { report, .. } in ended.values_mut() {
        let missing = report.spooled_bytes().saturating_sub(lengths.get(&report.id).copied().unwrap_or(0));
        if missing > 0 {
            report.log_bytes -= missing;
            report.note = Some(format!("{missing} bytes of its log were lost on the worker"));
        }
    }
    Ok(())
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
