//! Hashing what a cached task reads and makes in a shared folder, before it starts and after it has ended.

use super::{blocking, locked};
use crate::core::Staging;
use finback_core::{AttemptId, Digest, DiskState};
use finback_files::{FolderHasher, Owner, as_user};
use finback_wire::DiskCheck;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// An attempt that an earlier agent has staged is unknown here, and so leaves no entry in the cache.
#[derive(Default)]
pub struct DiskChecks {
    hasher: Arc<FolderHasher>,
    begun: Mutex<HashMap<AttemptId, Begun>>,
}

#[derive(Clone)]
struct Begun {
    check: Arc<Check>,
    inputs: Result<Digest, String>,
}

struct Check {
    wanted: DiskCheck,
    root: PathBuf,
    owner: Option<Owner>,
    hasher: Arc<FolderHasher>,
}

impl DiskChecks {
    /// Returns whether the folder is as an earlier success has left it. `shared` is the run's folder on this worker.
    pub async fn begin(&self, staging: &Staging, shared: PathBuf, owner: Option<Owner>) -> bool {
        let Some(wanted) = staging.disk_check.as_deref().cloned() else { return false };
        let unchanged = wanted.unchanged;
        let root = staging.run_dir.as_ref().map_or(shared, PathBuf::from);
        let check = Arc::new(Check { wanted, root, owner, hasher: self.hasher.clone() });
        let inputs = check.hash_inputs().await;
        if let Some(earlier) = unchanged.filter(|earlier| inputs == Ok(earlier.inputs))
            && check.hash_artifacts().await == Ok(earlier.artifacts)
        {
            return true;
        }
        locked(&self.begun).insert(staging.id, Begun { check, inputs });
        false
    }

    /// The state in which a success has left the folder, or why it must not be reused.
    pub async fn finish(&self, id: AttemptId) -> Option<Result<DiskState, String>> {
        let Begun { check, inputs } = locked(&self.begun).get(&id).cloned()?;
        let state = async {
            let inputs = inputs?;
            if check.hash_inputs().await != Ok(inputs) {
                return Err("its inputs changed while it ran".into());
            }
            Ok(DiskState { inputs, artifacts: check.hash_artifacts().await? })
        };
        Some(state.await)
    }

    pub fn forget(&self, id: AttemptId) {
        locked(&self.begun).remove(&id);
    }
}

impl Check {
    async fn hash_inputs(self: &Arc<Self>) -> Result<Digest, String> {
        self.hash(|wanted| (&wanted.inputs.named, &wanted.inputs.optional)).await
    }

    async fn hash_artifacts(self: &Arc<Self>) -> Result<Digest, String> {
        self.hash(|wanted| (&wanted.artifacts, &[])).await
    }

    /// `patterns` gives those that must match something, and those that need not.
    async fn hash(
        self: &Arc<Self>,
        patterns: fn(&DiskCheck) -> (&[String], &[String]),
    ) -> Result<Digest, String> {
        let check = self.clone();
        let hash = move || {
            let (named, optional) = patterns(&check.wanted);
            as_user(check.owner.as_ref(), || check.hasher.hash(&check.root, named, optional))
        };
        blocking(hash).await.map_err(|error| format!("{error:#}"))
    }
}
