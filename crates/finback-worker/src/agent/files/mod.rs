//! Brings an attempt's inputs into its folder, and its artifacts to the master.
//!
//! The agent may drop any of these futures at any moment. So whatever changes a folder runs on a blocking thread
//! that holds the folder's lock until it is done, and everything unfinished is in the folder of drafts.

mod archive;
mod arrivals;
mod attempt;
mod disk_checks;
mod drafts;
mod inputs;
mod json_lines;
mod locks;
mod own;
mod packing;
mod shared;
mod store;
mod stored;
mod tidy;
mod transfer;

use crate::core::{Collected, Collecting, Staged, Staging};
use crate::folder::Folder;
use crate::{accounts, containers};
use attempt::{Attempt, Location};
use drafts::Drafts;
use finback_core::{AttemptId, RunId};
use finback_files::Owner;
use finback_rpc::Peer;
use finback_wire::{NotStarted, Profile, Workspace};
use inputs::RecentResolutions;
use locks::{KeyedLocks, locked};
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use store::Store;
use tokio::sync::{OwnedMutexGuard, Semaphore, watch};
use transfer::MasterClient;

/// A run's use of the worker is noted on disk at most this often.
const NOTE_USE_EVERY: Duration = Duration::from_secs(1);

pub struct Files {
    folder: Folder,
    /// The users that tasks may run as. The worker's own comes first.
    users: Vec<String>,
    client: MasterClient,
    drafts: Drafts,
    store: Store,
    /// Whoever needs both an attempt's lock and its run's must take the attempt's first.
    attempts: KeyedLocks<AttemptId, Option<Attempt>>,
    runs: KeyedLocks<RunId, RunFiles>,
    /// Limits how many large folders exist at once. The master queues many short tasks ahead, and each would otherwise
    /// get a copy of large inputs while it waits.
    large_folders: Arc<Semaphore>,
    reviews: tidy::ReviewSchedule,
    disk_checks: disk_checks::DiskChecks,
    python: finback_python::Root,
}

/// What is kept in memory about a run's files. All of it can be had again from the disk or the master.
#[derive(Default)]
struct RunFiles {
    resolved: RecentResolutions,
    /// When the run's use of this worker was last noted on disk, and with which `keep_files`.
    noted: Option<(Instant, Option<Duration>)>,
    spares: Vec<own::SpareFolder>,
    shared: Option<shared::SharedFolder>,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Small work is done in less time than a hand-over to another thread takes.
async fn blocking_if<T: Send + 'static>(
    is_large: bool,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    if is_large { blocking(work).await } else { work() }
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

impl Files {
    /// This also starts to delete the drafts that an earlier agent has left.
    pub fn new(
        folder: Folder,
        python: finback_python::Root,
        profile: &Profile,
        master: watch::Receiver<Option<Peer>>,
    ) -> Arc<Self> {
        let drafts = Drafts::open(&folder);
        Arc::new(Self {
            users: profile.users.clone(),
            client: MasterClient::new(master),
            store: Store::new(folder.cache(), drafts.clone()),
            drafts,
            attempts: KeyedLocks::new(),
            runs: KeyedLocks::new(),
            large_folders: Arc::new(Semaphore::new(2 * profile.slots as usize)),
            reviews: tidy::ReviewSchedule::default(),
            disk_checks: Default::default(),
            python,
            folder,
        })
    }

    /// Prepares the attempt's folder. While the master cannot be reached, it keeps trying.
    pub async fn stage(self: Arc<Self>, staging: Staging) -> Result<Staged, NotStarted> {
        let staging = Arc::new(staging);
        let stage = async {
            self.note_use(&staging).await?;
            let files = self.clone();
            let user = staging.user.clone();
            let owner = blocking_if(user.is_some(), move || files.owner(user.as_deref())).await?;
            if staging.has_image {
                static NAMESPACE: Once = Once::new();
                blocking_if(!NAMESPACE.is_completed(), || {
                    NAMESPACE.call_once(containers::prepare_namespace);
                    Ok(())
                })
                .await?;
            }
            let staged = match staging.workspace {
                Workspace::Own => self.stage_own(staging.clone(), owner.clone()).await?,
                Workspace::Shared | Workspace::Declared(_) => {
                    self.stage_shared(staging.clone(), owner.clone()).await?
                }
            };
            anyhow::Ok((staged, owner))
        };
        // Even with a full disk the fault is this task's, since a smaller one may fit.
        let (staged, owner) = stage
            .await
            .map_err(|error| NotStarted::TaskFault(format!("cannot bring its files: {error:#}")))?;
        if staged == Staged::Ready(None)
            && self.disk_checks.begin(&staging, self.folder.run(staging.id.run), owner).await
        {
            return Err(NotStarted::Unchanged);
        }
        Ok(staged)
    }

    async fn note_use(&self, &Staging { id, keep_files, .. }: &Staging) -> anyhow::Result<()> {
        let mut run = self.runs.lock(id.run).await;
        self.reviews.note(id.run);
        if run.noted.is_some_and(|(at, kept_for)| at.elapsed() < NOTE_USE_EVERY && kept_for == keep_files) {
            return Ok(());
        }
        let folder = self.folder.clone();
        blocking(move || {
            tidy::note_use(&folder, id.run, keep_files)?;
            run.noted = Some((Instant::now(), keep_files));
            Ok(())
        })
        .await
    }

    /// Collects the attempt's folder, and returns when the master has the artifacts on its disk. It is called again if
    /// the report does not get through.
    pub async fn collect(self: Arc<Self>, mut collecting: Collecting) -> Collected {
        let Collecting { id, has_succeeded, .. } = collecting;
        let collect = async {
            let attempt = self.attempt(id, !collecting.patterns.is_empty()).await?;
            let Some(found) = &*attempt else { return Ok(Collected::default()) };
            self.reviews.note(id.run);
            if !has_succeeded && !collecting.patterns.is_empty() {
                let (root, owner, patterns) =
                    (self.path_of(found), found.record.owner.clone(), collecting.patterns);
                collecting.patterns =
                    blocking(move || packing::matching(patterns, &root, owner.as_ref())).await?;
            }
            match found.record.place {
                Location::Own { .. } => self.collect_own(attempt, collecting).await,
                Location::Shared(_) => self.collect_shared(attempt, collecting).await,
            }
        };
        let mut collected = collect.await.unwrap_or_else(|error| Collected {
            fault: Some(packing::fault(&error)),
            ..Collected::default()
        });
        if has_succeeded {
            collected.disk = self.disk_checks.finish(id).await;
        } else {
            // The reason for its failure matters more.
            collected.note = collected.fault.take().or(collected.note);
        }
        collected
    }

    pub async fn release(self: Arc<Self>, id: AttemptId) {
        let release = async {
            let mut attempt = self.attempt(id, false).await?;
            let Some(ended) = attempt.take() else { return Ok(()) };
            // The run's next attempt asks for this lock a moment later. It waits for the release, and so can reuse the
            // folder.
            let mut run = self.runs.lock(id.run).await;
            self.reviews.note(id.run);
            let files = self.clone();
            blocking(move || match ended.record.place {
                Location::Own { .. } => files.release_own(ended, &mut run.spares),
                Location::Shared(_) => Ok(ended.forget(&files.folder)?),
            })
            .await
        };
        if let Err(error) = release.await {
            tracing::warn!("cannot tidy the folder of attempt {id}: {error:#}");
        }
        self.attempts.forget(&id);
        self.disk_checks.forget(id);
    }

    /// The attempts that are not yet released, whether this agent knows of them or an earlier one did.
    pub fn unreleased(&self) -> BTreeSet<AttemptId> {
        let records = fs::read_dir(self.folder.records()).into_iter().flatten().flatten();
        let recorded = records.filter_map(|record| record.file_name().to_str()?.parse().ok());
        recorded.chain(self.attempts.keys()).collect()
    }

    /// Locks the attempt, and reads its record if an earlier agent has staged it.
    async fn attempt(
        &self,
        id: AttemptId,
        has_artifacts: bool,
    ) -> anyhow::Result<OwnedMutexGuard<Option<Attempt>>> {
        let mut attempt = self.attempts.lock(id).await;
        if attempt.is_some() {
            return Ok(attempt);
        }
        let folder = self.folder.clone();
        blocking(move || {
            *attempt = Attempt::load(&folder, id)?;
            if attempt.is_none() && has_artifacts {
                *attempt = Some(shared::unrecorded_attempt(&folder, id)?);
            }
            Ok(attempt)
        })
        .await
    }

    pub fn users(&self) -> Arc<[String]> {
        self.users.iter().cloned().collect()
    }

    /// Looks up who is to own a task's files. It returns `None` for the worker's own user, and also for a user who is
    /// unknown or not allowed, since the keeper refuses such a task.
    fn owner(&self, name: Option<&str>) -> anyhow::Result<Option<Owner>> {
        accounts::find(name, &self.users).ok().flatten().as_ref().map(accounts::owner).transpose()
    }
}
