//! Taking over from an earlier keeper: reading its journal, killing what it left running, and choosing the
//! incarnation.

use super::{Entry, FORMAT, Header};
use crate::core::Ended;
use crate::folder::Folder;
use crate::keeper::scratch;
use crate::processes::Killer;
use crate::{clock, containers};
use anyhow::bail;
use finback_core::{AttemptId, Incarnation, random_u64};
use finback_wire::{Outcome, Report};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

/// How many earlier incarnations the header lists.
const MAX_BURIED: usize = 16;

pub struct Recovered {
    /// The new keeper's header. It is its predecessor's only after a clean exit, in the same boot and folder.
    pub header: Header,
    /// The results that the master may still need.
    pub ended: BTreeMap<AttemptId, Ended>,
    pub has_predecessor: bool,
}

#[derive(Default)]
struct Contents {
    header: Option<Header>,
    ended: BTreeMap<AttemptId, Ended>,
    closed: bool,
}

pub fn recover(folder: &Folder) -> anyhow::Result<Recovered> {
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
            containers::remove_recorded(folder, |tag| tag.is_of(earlier.incarnation));
            scratch::remove_all_of(earlier.incarnation);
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
    Ok(Recovered { header, ended, has_predecessor })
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
