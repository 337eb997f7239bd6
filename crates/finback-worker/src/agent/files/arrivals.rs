//! Checks which of the files that tasks wait for have arrived.

use super::Files;
use crate::core::AwaitedFile;
use finback_core::AttemptId;
use finback_files::as_user;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

impl Files {
    /// Looks with the rights of each task's user. An error counts as an arrival, so that the task's own look reports it.
    pub fn arrived(&self, awaited: &[Arc<AwaitedFile>]) -> Vec<AttemptId> {
        let mut by_user: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in awaited {
            by_user.entry(file.user.as_deref()).or_default().push(&**file);
        }
        let has_arrived = |file: &&&AwaitedFile| {
            !finback_files::find(Path::new(&file.folder), &file.pattern).is_ok_and(|found| found.is_empty())
        };
        let mut arrived = Vec::new();
        for (user, files) in by_user {
            let check = || Ok(files.iter().filter(has_arrived).collect());
            let found = self.owner(user).and_then(|owner| as_user(owner.as_ref(), check));
            arrived.extend(found.unwrap_or_else(|_| Vec::from_iter(&files)).into_iter().map(|file| file.id));
        }
        arrived
    }
}
