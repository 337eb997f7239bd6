//! The file in which a keeper lists the marks of its running attempts, for whoever must kill them in its place.
//!
//! Each attempt has a row of fixed size, which is overwritten in place and reused. Nothing is synced, since no
//! process outlives the page cache.

use super::marks::{Mark, Marks, Owners, Slack, Tag};
use super::table::{ProcessInfo, ProcessTable};
use crate::core::Signal;
use crate::folder::Folder;
use finback_core::{AttemptId, Incarnation};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const ROW_BYTES: usize = 1024;
/// This many groups always fit in a row.
const MAX_GROUPS_IN_ROW: usize = 10;

pub struct Roster {
    file: File,
    incarnation: Incarnation,
    free_rows: Vec<u64>,
    rows: u64,
}

/// An attempt's place in the roster.
pub struct Row {
    number: u64,
    pub marks: Marks,
}

fn path(folder: &Folder) -> PathBuf {
    folder.spool().join("roster")
}

impl Roster {
    /// Creates an empty roster. The file is overwritten, so an earlier keeper's processes must be dead by now.
    pub fn create(folder: &Folder, incarnation: Incarnation) -> io::Result<Self> {
        Ok(Self { file: File::create(path(folder))?, incarnation, free_rows: Vec::new(), rows: 0 })
    }

    pub fn add(&mut self, id: AttemptId) -> Row {
        let number = self.free_rows.pop().unwrap_or(self.rows);
        self.rows = self.rows.max(number + 1);
        let marks = Marks::new(Tag::new(self.incarnation, id), Slack::new(self.incarnation, number));
        let row = Row { number, marks };
        self.save(&row);
        row
    }

    pub fn save(&self, row: &Row) {
        let mut marks = row.marks.clone();
        marks.groups.truncate(MAX_GROUPS_IN_ROW);
        let mut bytes = serde_json::to_vec(&marks).expect("marks are only numbers");
        bytes.resize(ROW_BYTES - 1, b' ');
        bytes.push(b'\n');
        // A full disk must not stop tasks. Without the row, their tags still mark all but the processes that have lost
        // them.
        let _ = self.file.write_all_at(&bytes, row.number * ROW_BYTES as u64);
    }

    /// Frees the row for reuse. It stays in the file until then, which is harmless since no process has its marks any
    /// more.
    pub fn remove(&mut self, row: &Row) {
        self.free_rows.push(row.number);
    }
}

/// Kills attempts in place of a keeper that is dead or stuck. `is_wanted` chooses them by their tags.
pub struct Killer<F> {
    attempts: Vec<Marks>,
    is_wanted: F,
}

impl<F: Fn(Tag) -> bool> Killer<F> {
    pub fn new(folder: &Folder, is_wanted: F) -> Self {
        // If the file is missing, processes are found by their tags alone.
        let rows = fs::read(path(folder)).unwrap_or_default();
        let listed = rows.chunks(ROW_BYTES).filter_map(|row| serde_json::from_slice::<Marks>(row).ok());
        Self::of(listed.filter(|marks| is_wanted(marks.tag)).collect(), is_wanted)
    }

    pub(super) fn of(attempts: Vec<Marks>, is_wanted: F) -> Self {
        Self { attempts, is_wanted }
    }

    /// Kills the attempts' processes with all their descendants, and returns how many it found alive. A process may
    /// fork between being listed and being killed, so the caller must repeat this until it finds none.
    pub fn pass(&mut self) -> procfs::ProcResult<usize> {
        let table = ProcessTable::read()?;
        let owners = Owners::new(&table, self.attempts.iter().enumerate());
        let mut roots = Vec::new();
        let mut listed_roots: HashMap<usize, Vec<&ProcessInfo>> = HashMap::new();
        for entry in table.entries() {
            // A keeper carries the tag of a task while it starts that task, and must not be killed for it.
            let mark = if entry.is_keeper { None } else { entry.mark() };
            if let Some(attempt) = owners.of(entry, mark) {
                listed_roots.entry(attempt).or_default().push(entry);
                roots.push(entry);
            } else if matches!(mark, Some(Mark::Tag(tag)) if (self.is_wanted)(tag)) {
                roots.push(entry);
            }
        }
        for (attempt, roots) in listed_roots {
            self.attempts[attempt].note_family(&table.families(roots), &table);
        }
        let mut alive = table.families(roots);
        alive.retain(|entry| !entry.is_zombie && entry.can_be_signalled());
        for entry in &alive {
            entry.signal(Signal::Kill);
        }
        Ok(alive.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use finback_core::{RunId, Ticket};

    #[test]
    fn rows_are_reused_and_read_back_however_many_groups_were_seen() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path()).unwrap();
        let mut roster = Roster::create(&folder, Incarnation::from_bits(7)).unwrap();
        let id = |ticket| AttemptId { run: RunId::from_bits(1), ticket: Ticket::from_bits(ticket) };
        let first = roster.add(id(1));
        let mut second = roster.add(id(2));
        for pid in 0..100 {
            second.marks.note_main_process(i32::MAX - pid);
        }
        roster.save(&second);
        roster.remove(&first);
        let third = roster.add(id(3));

        let listed = Killer::new(&folder, |_| true).attempts;
        let tags: Vec<_> = listed.iter().map(|marks| marks.tag).collect();
        assert_eq!(tags, [third.marks.tag, second.marks.tag]);
        assert_ne!(third.marks.slack, second.marks.slack);
    }
}
