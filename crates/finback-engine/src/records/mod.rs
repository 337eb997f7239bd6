//! What the engine needs stored in order to carry on after a restart. The store keeps these as JSON, so a new
//! field needs a default, a renamed one needs `serde(rename)`, and any other change needs a migration.
//!
//! No record holds a type of the API or takes its JSON from one of the wire protocol, so those can change freely.

mod attempts;
mod backfill;
mod cache;
mod changes;
mod cluster;
mod events;
mod failures;
mod ledger;
mod projects;
mod reasons;
mod revisions;
mod runs;
mod subject;
mod task_row;
mod tasks;

pub use attempts::{AttemptRecord, AttemptResults, LateResult};
pub(crate) use backfill::BackfillItem;
pub use backfill::backfill_name;
pub use cache::{
    CacheEntry, CacheKey, CacheMiss, CacheSource, CacheUse, KeyPart, MissReason, OutputTypes, Pin, PinKey,
};
pub use changes::{Changes, Edit, ReplacedItems, RunChange, SpecChange, TaskChange};
pub use cluster::{
    Alert, Cursor, Definition, Maintenance, Presence, Provenance, Recovered, SealedSecret, SkippedFirings,
    VersionRecord, WorkerRecord, WorkflowRecord,
};
pub use events::{Cause, EventOutcome, EventRecord, PeriodRecord};
pub use failures::{Audience, FailureScope, OpenFailure, ParamsKey};
pub use ledger::{Lane, LedgerEntry, RunOfDay};
pub use projects::{Binding, ProjectRecord, Served};
pub use reasons::{Reason, SkipReason};
pub use revisions::EarlierRevision;
pub use runs::{Cancellation, Due, FailureRecord, LogRef, Queueing, RunCaching, RunRecord, RunSpec};
pub(crate) use subject::{shortened, subject};
pub use tasks::{
    CallState, CalledRun, EarlierEnd, ManualDecision, Pause, Period, Resolution, ResolvedBy, StoredTasks,
    TaskId, TaskRecord, Verdict,
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
