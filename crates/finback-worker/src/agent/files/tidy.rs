//! Deleting what runs no longer need. The worker asks the master, so nothing is left behind for a lost message.

use super::ledger::{Ledger, Origin};
use super::{Files, blocking};
use crate::folder::Folder;
use finback_protocol::RunId;
use finback_protocol::wire::{Fate, FateQuestion, codes, from_json, to_json};
use finback_rpc::Message;
use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// A run is asked about again after a quarter of the time since its folder was used, within these.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const CACHED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const RUNS_PER_QUESTION: usize = 1000;

/// When to ask about each run that has a ledger.
#[derive(Default)]
pub struct Reviews(Mutex<BTreeMap<RunId, Instant>>, Notify);

impl Reviews {
    pub fn note(&self, run: RunId) {
        self.due().insert(run, Instant::now() + SHORTEST_PAUSE);
        self.1.notify_one();
    }

    fn due(&self) -> MutexGuard<'_, BTreeMap<RunId, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Files {
    pub async fn tidy(self: Arc<Self>, worker: Arc<str>) {
        let ledgers = fs::read_dir(self.folder.ledgers()).into_iter().flatten().flatten();
        ledgers
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .for_each(|run| self.reviews.note(run));
        let (mut removed, mut next_sweep) = (Vec::new(), Instant::now() + LONGEST_PAUSE / 60);
        loop {
            let asked_at = Instant::now();
            if next_sweep <= asked_at {
                next_sweep = asked_at + LONGEST_PAUSE;
                let cache = self.folder.cache();
                let _ = blocking(move || Ok(cache.sweep(CACHED_FOR, |_| false)?)).await;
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
                let _ = timeout_at(next, self.reviews.1.notified()).await;
                continue;
            }
            let question = FateQuestion {
                runs: runs.clone(),
                worker: worker.clone(),
                removed: std::mem::take(&mut removed),
            };
            let fates: Vec<Fate> =
                from_json(&self.link.call(Message::new(codes::RUN_FATES, to_json(&question))).await.0)
                    .unwrap_or_default();
            for (run, fate) in runs.into_iter().zip(fates) {
                let (lock, folder) = (self.lock(run).await, self.folder.clone());
                // A retry has used the folder since the question.
                if self.reviews.due().contains_key(&run) {
                    continue;
                }
                match blocking(move || review(&folder, run, fate).inspect(|_| drop(lock))).await {
                    Ok(Some(pause)) => drop(self.reviews.due().entry(run).or_insert(Instant::now() + pause)),
                    Ok(None) => removed.extend((!self.folder.run(run).exists()).then_some(run)),
                    Err(error) => tracing::warn!("cannot tidy {}: {error:#}", self.folder.run(run).display()),
                }
            }
        }
    }
}

/// Returns when to look again, if ever.
fn review(folder: &Folder, run: RunId, fate: Fate) -> anyhow::Result<Option<Duration>> {
    let ledger = Ledger::new(folder, run);
    let (keep_files, idle_for) = (ledger.keep_files(), ledger.idle_for());
    let pause = (idle_for / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    let (over_for, origins): (_, &[_]) = match fate {
        Fate::Succeeded { ago } => (ago, &[Origin::Copied]),
        Fate::Unknown { retention } if idle_for > retention => (idle_for, &[Origin::Copied, Origin::Made]),
        Fate::Kept | Fate::Unknown { .. } => return Ok(Some(pause)),
    };
    if keep_files.is_some_and(|keep| over_for >= keep) {
        if folder.run(run).exists() {
            fs::remove_dir_all(folder.run(run))?;
        }
    } else if ledger.remove(origins)? || keep_files.is_some() {
        return Ok(Some(keep_files.map_or(pause, |keep| pause.min(keep - over_for))));
    }
    let _ = fs::remove_dir(folder.run(run));
    ledger.close()?;
    Ok(None)
}
