//! Two tasks that share a folder, and of which neither is above the other, must not declare the same file.
//!
//! A task claims the files that its `artifacts` name outright, and those in a folder or under a wildcard that changed
//! while it ran. No other task that declares them runs at the same time.

use super::ledger::{KnownFile, Ledger, Line};
use crate::agent::files::attempt::SharedAttempt;
use crate::agent::files::packing::Selection;
use crate::core::Staging;
use anyhow::bail;
use finback_core::TaskKey;
use finback_files::{Kind, Pattern, RelPath, Stamp};
use finback_wire::{Declaration, Workspace};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::time::Duration;

/// The kernel's clock for files ticks at least every 10 ms.
const MAX_TICK_WAITS: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    /// The key of the task that made the claim. All items of a task have the same key.
    task: TaskKey,
    name: String,
    stamp: Stamp,
}

/// A file that an attempt may have written.
pub struct Candidate {
    path: RelPath,
    stamp: Stamp,
    /// A pattern names the file without a wildcard, so it is the attempt's whether or not it has changed.
    is_named: bool,
}

/// The time that a file would get if it were written now, in nanoseconds. This clock lags by up to one tick.
fn file_time() -> i128 {
    clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map_or(0, |time| Duration::from(time).as_nanos() as i128)
}

/// Waits until the clock for files has ticked, so that the next task's writes cannot have the same time as these files.
pub fn wait_for_clock_tick(candidates: &[Candidate]) {
    let Some(latest) = candidates.iter().map(|it| it.stamp.changed).max() else { return };
    for _ in 0..MAX_TICK_WAITS {
        if file_time() > latest {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn begin_attempt(ledger: &Ledger, staging: &Staging) -> SharedAttempt {
    let started = file_time();
    let declaration = match &staging.workspace {
        Workspace::Declared(declaration) => Some(Declaration::clone(declaration)),
        Workspace::Shared | Workspace::Own => None,
    };
    let task = TaskKey::of(&staging.task);
    let name = staging.task.clone();
    SharedAttempt { task, name, declaration, earlier_claims: ledger.claim_count, started }
}

/// Keeps a task from overwriting a file that another has declared already.
pub fn check_before_start(ledger: &Ledger, declaration: &Declaration, name: &str) -> anyhow::Result<()> {
    let paths: Vec<_> =
        declaration.patterns.iter().filter_map(|it| Pattern::inside(it).ok()?.literal()).collect();
    if let Some((path, rival)) = rivals(ledger, declaration, name, ledger.claim_count, &paths).first() {
        bail!(conflict(path, rival, name));
    }
    Ok(())
}

/// Returns the selected files that a pattern names without a wildcard, or that have changed in any way since the
/// attempt started.
pub fn candidates(
    selection: &Selection,
    patterns: &[Pattern],
    shared_attempt: &SharedAttempt,
) -> Vec<Candidate> {
    let named: HashSet<_> = patterns.iter().filter_map(Pattern::literal).collect();
    let mut candidates = Vec::new();
    for (path, stat) in selection.iter().filter(|(_, stat)| stat.kind != Kind::Folder) {
        let is_named = named.contains(path);
        if is_named || stat.stamp.changed >= shared_attempt.started {
            candidates.push(Candidate { path: path.clone(), stamp: stat.stamp, is_named });
        }
    }
    candidates
}

impl Candidate {
    pub fn path(&self) -> &RelPath {
        &self.path
    }

    /// Whether the file counts as written by the attempt: it is named, or its data differs from when it was staged and
    /// from when it was last claimed. A new mode is not enough.
    pub fn is_written(&self, staged: Option<&KnownFile>, claim: Option<&Claim>) -> bool {
        let is_as_staged = staged.is_some_and(|known| known.stamp.has_same_data(self.stamp));
        let is_as_claimed = claim.is_some_and(|claim| claim.stamp.has_same_data(self.stamp));
        self.is_named || !(is_as_staged || is_as_claimed)
    }
}

/// Claims the files that the attempt has written. If a rival has claimed one of them, returns why the attempt must
/// fail.
pub fn claim(
    ledger: &mut Ledger,
    shared_attempt: &SharedAttempt,
    mut files: Vec<Candidate>,
) -> anyhow::Result<Option<String>> {
    let Some(declaration) = &shared_attempt.declaration else { return Ok(None) };
    files.retain(|file| {
        let claim = ledger.claims.get(&file.path).map(|(claim, _)| claim);
        file.is_written(ledger.known.get(&file.path), claim)
    });
    let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
    let rivals = rivals(ledger, declaration, &shared_attempt.name, shared_attempt.earlier_claims, &paths);
    let Some((path, rival)) = rivals.first() else {
        let claim = |stamp| Claim { task: declaration.task, name: shared_attempt.name.clone(), stamp };
        ledger.commit(files.into_iter().map(|file| Line::Claim(file.path, claim(file.stamp))).collect())?;
        return Ok(None);
    };
    let fault = conflict(path, rival, &shared_attempt.name);
    // The tasks below the rivals must not take what this attempt has written for the work of a task above them.
    let suspect = |(path, _): &(&RelPath, &Claim)| {
        let known = KnownFile { is_suspect: true, ..ledger.known.get(path)?.clone() };
        Some(Line::Known(RelPath::clone(path), Some(known)))
    };
    let lines = rivals.iter().filter_map(suspect).collect();
    ledger.commit(lines)?;
    Ok(Some(fault))
}

/// Returns the claims to these paths by tasks that are not above this one. A claim whose number is `earlier_claims` or
/// more was made while this attempt ran, and so is a rival's in any case.
fn rivals<'a>(
    ledger: &'a Ledger,
    declaration: &Declaration,
    name: &str,
    earlier_claims: u64,
    paths: &'a [RelPath],
) -> Vec<(&'a RelPath, &'a Claim)> {
    let superseded: HashSet<_> = declaration.superseded.iter().chain([&declaration.task]).collect();
    let mut rivals = Vec::new();
    for path in paths {
        if let Some((claim, number)) = ledger.claims.get(path)
            && claim.name != name
            && (*number >= earlier_claims || !superseded.contains(&claim.task))
        {
            rivals.push((path, claim));
        }
    }
    rivals
}

fn conflict(path: &RelPath, rival: &Claim, name: &str) -> String {
    format!(
        "`{}` and `{name}` both declare `{path}` in the folder that they share, and neither is above the other; give \
         the files different paths, or make one task need the other",
        rival.name
    )
}
