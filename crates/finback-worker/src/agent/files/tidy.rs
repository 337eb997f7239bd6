//! Deletes the files that runs no longer need. The worker asks the master about each run, so a lost message leaves
//! nothing behind.

use super::{Files, RunFiles, blocking, create_private, locked};
use crate::folder::Folder;
use finback_core::RunId;
use finback_protocol::{codes, from_json, to_json};
use finback_rpc::Message;
use finback_wire::{Fate, FateQuestion};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// The master is asked about a run again after a quarter of the time since its folder was used, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// An unused piece of a workflow's files stays in the cache this long.
const CACHED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Spare folders and the pieces of artifacts are kept this long for a run that has not succeeded.
const SPARE_FOR: Duration = Duration::from_secs(600);
const RUNS_PER_QUESTION: usize = 1000;

/// When to ask the master about each run that has a ledger.
#[derive(Default)]
pub struct ReviewSchedule {
    due: Mutex<BTreeMap<RunId, Instant>>,
    changed: Notify,
}

impl ReviewSchedule {
    pub fn note(&self, run: RunId) {
        let at = Instant::now() + MIN_PAUSE;
        // A review that is only put off needs no wake-up.
        if self.due().insert(run, at).is_none_or(|earlier| earlier > at) {
            self.changed.notify_one();
        }
    }

    fn due(&self) -> MutexGuard<'_, BTreeMap<RunId, Instant>> {
        locked(&self.due)
    }
}

impl Files {
    pub async fn tidy(self: Arc<Self>, worker: Arc<str>) {
        let ledgers = fs::read_dir(self.folder.ledgers()).into_iter().flatten().flatten();
        for run in ledgers.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            self.reviews.note(run);
        }
        let mut removed = Vec::new();
        let mut next_sweep = Instant::now() + MAX_PAUSE / 60;
        loop {
            let asked_at = Instant::now();
            if next_sweep <= asked_at {
                next_sweep = asked_at + SPARE_FOR;
                let files = self.clone();
                let sweep = move || {
                    files.store.drop_unused(SPARE_FOR);
                    files.python.sweep(finback_python::Root::KEPT_FOR)?;
                    Ok(files.folder.cache().sweep(CACHED_FOR, |_| false)?)
                };
                let _ = blocking(sweep).await;
            }
            let runs: Vec<_> = self
                .reviews
                .due()
                .extract_if(.., |_, at| *at <= asked_at)
                .take(RUNS_PER_QUESTION)
                .map(|(run, _)| run)
                .collect();
            if runs.is_empty() && removed.is_empty() {
                let next = self.reviews.due().values().copied().fold(next_sweep, Instant::min);
                let _ = timeout_at(next, self.reviews.changed.notified()).await;
                continue;
            }
            let question = FateQuestion {
                runs: runs.clone(),
                worker: worker.clone(),
                removed: std::mem::take(&mut removed),
            };
            let (reply, _) = self.client.call(Message::new(codes::RUN_FATES, to_json(&question))).await;
            let fates: Vec<Fate> = from_json(&reply).unwrap_or_default();
            for (run, fate) in runs.into_iter().zip(fates) {
                let mut state = self.runs.lock(run).await;
                // A retry has used the folder since the question was asked, so the answer is out of date.
                if self.reviews.due().contains_key(&run) {
                    continue;
                }
                let files = self.clone();
                match blocking(move || files.review(&mut state, run, fate)).await {
                    Ok(Some(pause)) => {
                        self.reviews.due().entry(run).or_insert(Instant::now() + pause);
                    }
                    Ok(None) => {
                        self.runs.forget(&run);
                        if !self.folder.run(run).exists() && !self.folder.attempts(run).exists() {
                            removed.push(run);
                        }
                    }
                    Err(error) => tracing::warn!("cannot tidy {}: {error:#}", self.folder.run(run).display()),
                }
            }
        }
    }

    /// Deletes what the run's fate allows. Returns how long to wait before the next review, or `None` if none is
    /// needed.
    fn review(&self, state: &mut RunFiles, run: RunId, fate: Fate) -> anyhow::Result<Option<Duration>> {
        let (keep_files, idle_for) = last_use(&self.folder, run);
        let pause = (idle_for / 4).clamp(MIN_PAUSE, MAX_PAUSE);
        if idle_for > SPARE_FOR {
            *state = RunFiles::default();
        }
        if self.attempts.keys().iter().any(|id| id.run == run) {
            return Ok(Some(pause));
        }
        // This fails, as it should, if an attempt has left anything.
        let _ = fs::remove_dir(self.folder.attempts(run));
        let (over_for, has_expired) = match fate {
            Fate::Succeeded { ago } => (ago, false),
            Fate::Unknown { retention } if idle_for > retention => (idle_for, true),
            Fate::Kept | Fate::Unknown { .. } => return Ok(Some(pause)),
        };
        self.store.drop_run(run);
        let mut state = std::mem::take(state);
        if keep_files.is_some_and(|keep| over_for >= keep) {
            finback_files::remove_all(&self.folder.run(run))?;
            finback_files::remove_all(&self.folder.attempts(run))?;
        } else {
            let has_artifacts =
                self.folder.run(run).exists() && state.shared(&self.folder, run)?.tidy(has_expired)?;
            if has_artifacts || keep_files.is_some() {
                return Ok(Some(keep_files.map_or(pause, |keep| pause.min(keep - over_for))));
            }
        }
        let _ = fs::remove_dir(self.folder.run(run));
        finback_files::remove_all(&self.folder.ledger(run))?;
        Ok(None)
    }
}

/// Notes that the run has used this worker now, and how long its folders are to be kept.
pub fn note_use(folder: &Folder, run: RunId, keep_files: Option<Duration>) -> io::Result<()> {
    create_private(&folder.ledger(run))?;
    fs::write(folder.ledger(run).join("keep"), serde_json::to_vec(&keep_files)?)
}

/// The run's `keep_files`, and how long ago it last used this worker.
fn last_use(folder: &Folder, run: RunId) -> (Option<Duration>, Duration) {
    let ledger = folder.ledger(run);
    let keep = folder.ledger(run).join("keep");
    let keep_files = fs::read(&keep).ok().and_then(|json| serde_json::from_slice(&json).ok()?);
    let used_at = keep.metadata().or_else(|_| ledger.metadata()).and_then(|file| file.modified());
    (keep_files, used_at.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default())
}
