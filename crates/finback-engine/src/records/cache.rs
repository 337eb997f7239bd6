//! Successes that later runs may reuse, and what a run has found out about its packages and images.

use super::is_default;
use finback_core::{Blob, Digest, DiskState, RunId, TaskKey, Ticket};
use finback_workflow::Variables;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Stands for all that a task is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheKey {
    pub digest: Digest,
    /// Stands for the workflow's and the task's name. The latest entry with the same slot shows what has changed.
    pub slot: TaskKey,
    /// These hashes only serve to name what has changed.
    pub parts: BTreeMap<KeyPart, TaskKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyPart {
    Command,
    Values,
    Secrets,
    /// Its `user`, `dir`, `on` and `gpus`.
    Place,
    Packages,
    Image,
    Files,
    /// The artifacts that it is given.
    Inputs,
    /// What the tasks that it needs have left.
    Needs,
    Time,
}

/// A success, as later runs find it. It is deleted with the run that has stored it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheEntry {
    pub key: CacheKey,
    pub source: CacheSource,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Variables,
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked_outputs: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_types: Option<Box<OutputTypes>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Option<Blob>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<DiskState>,
}

/// The attempt that has done the work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheSource {
    pub run: RunId,
    pub ticket: Ticket,
}

/// What `cache` has done for a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheUse {
    Hit(CacheSource),
    Miss(Box<CacheMiss>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheMiss {
    pub reason: MissReason,
    /// The key of the attempt that is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<CacheKey>,
    /// That attempt leaves an entry only if its worker has hashed its files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_check: bool,
    /// This entry is reused if the worker finds the folder as it has left it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidate: Option<CacheEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissReason {
    NoEntry,
    Changed(Vec<KeyPart>),
    TooOld,
    ArtifactsGone,
    /// The worker is to compare the folder with the candidate.
    DiskDiffers,
    NoCache,
    Rerun,
    /// The task shares its folder, and names no `inputs`.
    NoInputs,
    /// Holds what keeps the result from being reused, in words.
    Doubt(String),
}

/// What a function has returned, beyond the text of its outputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputTypes {
    /// It has returned a mapping, and not the one output `result`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_mapping: bool,
    /// The outputs that hold JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub json: BTreeSet<String>,
    /// The keys of a mapping that has several, in its order.
    #[serde(skip_serializing_if = "is_default")]
    pub order: Vec<String>,
}

/// The versions of an environment's packages, or the digest of an image, which then hold for the whole run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub key: PinKey,
    pub value: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PinKey {
    pub digest: Digest,
    /// It stands for all that was asked for, so later runs and retries take the same pin. An image's tag does not.
    pub is_lasting: bool,
}

impl CacheKey {
    /// What differs from an earlier key.
    pub(crate) fn changes_since(&self, earlier: &Self) -> Vec<KeyPart> {
        let all: BTreeSet<_> = self.parts.keys().chain(earlier.parts.keys()).copied().collect();
        let differs = |part: &KeyPart| self.parts.get(part) != earlier.parts.get(part);
        // The second of each pair changes with the first, and tells nothing more.
        let echoes = [(KeyPart::Secrets, KeyPart::Values), (KeyPart::Inputs, KeyPart::Needs)];
        let is_echo = |part: &KeyPart| echoes.iter().any(|(cause, echo)| echo == part && differs(cause));
        all.into_iter().filter(|part| differs(part) && !is_echo(part)).collect()
    }
}

impl CacheUse {
    pub(crate) fn miss(reason: MissReason) -> Self {
        Self::Miss(Box::new(CacheMiss { reason, key: None, needs_check: false, candidate: None }))
    }
}

impl OutputTypes {
    /// Reads the output [`TYPES`](finback_wire::own_outputs::TYPES).
    pub(crate) fn parse(text: &str) -> Self {
        let (types, order) = text.split_once(" / ").unwrap_or((text, ""));
        let mut words = types.split(' ');
        Self {
            is_mapping: words.next() == Some("mapping"),
            json: words.map(str::to_owned).collect(),
            order: order.split_whitespace().map(str::to_owned).collect(),
        }
    }
}
