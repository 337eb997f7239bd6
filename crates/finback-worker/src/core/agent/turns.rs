//! Attempts that declare overlapping paths in a shared folder take turns, since otherwise nobody could tell which of
//! them wrote a file.

use super::staging::attempts_of;
use finback_core::AttemptId;
use finback_files::Pattern;
use finback_wire::{Assignment, Workspace};
use std::collections::BTreeMap;

/// The paths that an attempt declares in a shared folder.
pub(super) struct DeclaredPaths {
    task: String,
    patterns: Vec<Pattern>,
}

impl DeclaredPaths {
    pub fn of(assignment: &Assignment) -> Option<Self> {
        let Workspace::Declared(declaration) = &assignment.workspace else { return None };
        Some(Self {
            task: assignment.env.get("FINBACK_TASK").cloned().unwrap_or_default(),
            patterns: declaration.patterns.iter().flat_map(|pattern| Pattern::inside(pattern)).collect(),
        })
    }
}

/// The attempts whose turn it is, from their staging until the master has stored their report. For one that an earlier
/// agent staged, the paths are unknown, so it may have declared anything.
#[derive(Default)]
pub(super) struct Turns(BTreeMap<AttemptId, Option<DeclaredPaths>>);

impl Turns {
    pub fn recovered(ids: impl Iterator<Item = AttemptId>) -> Self {
        Self(ids.map(|id| (id, None)).collect())
    }

    pub fn begin(&mut self, id: AttemptId, declared: DeclaredPaths) {
        self.0.insert(id, Some(declared));
    }

    pub fn end(&mut self, id: AttemptId) {
        self.0.remove(&id);
    }

    /// Returns a note for the user if the attempt must wait, or `None` if it may start.
    pub fn why_wait(&self, id: AttemptId, wanted: &DeclaredPaths) -> Option<String> {
        self.0.range(attempts_of(id.run)).find_map(|(_, held)| {
            let Some(held) = held else {
                return Some("it waited for the tasks that ran in its folder before the worker restarted".into());
            };
            let is_shared = |pattern: &&Pattern| held.patterns.iter().any(|it| it.may_overlap(pattern));
            Some(format!(
                "it waited for `{}`, whose artifacts overlap `{}` in the folder that they share; declare separate \
                 paths to run them side by side",
                held.task,
                wanted.patterns.iter().find(is_shared)?.source()
            ))
        })
    }
}
