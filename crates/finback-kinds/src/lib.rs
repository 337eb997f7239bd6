//! The kinds of task beside `run`. Each runs on a worker, as a process of its own whose standard output is the
//! task's log.
//!
//! # Adding a kind
//!
//! `wait_for_file.rs` is the smallest example. No code outside this crate changes.
//!
//! 1. Write a module with a `pub const BUILTIN: Builtin`. Its [`Kind`] gives the key in the workflow file and the
//!    fields, each with a shape, a line of documentation and perhaps a check. Plain text and paths have
//!    `Escape::None`; the example escapes values only because its path is a pattern.
//! 2. Write its `run`. That gets the fields as a JSON object, with expressions and secrets filled in, and what it prints
//!    is the log. It adds to the outputs and returns [`Ending::Done`], or an error, which fails the attempt. A kind with
//!    `polls: true` may return [`Ending::NotYet`], to be started again later.
//! 3. Declare the module below, and list its `BUILTIN` in [`TABLE`].
//! 4. Run `finback schema > docs/workflow.schema.json`, which `the_published_schema_is_current_…` compares, and
//!    describe the kind in `docs/kinds.md`.
//! 5. Test it in `crates/finback/tests/e2e/kinds`. A later task takes an output through its `env`, as in
//!    `env: {N: "{{ tasks.count.outputs.n }}"}`.
//!
//! Checking, expressions, secrets, retries, timeouts and cancelling then work for it. A worker of an older release fails
//! such a task with a request to upgrade.

mod http;
mod json;
mod sql;
mod wait_for_file;

use finback_workflow::kind::{Ending, Kind};
use finback_workflow::{Variables, limits};
use futures_util::future::LocalBoxFuture;

const TABLE: &[Builtin] = &[http::BUILTIN, sql::BUILTIN, wait_for_file::BUILTIN];

struct Builtin {
    kind: Kind,
    /// Runs the task. It gets the fields as a JSON object, and adds to the outputs.
    run: for<'a> fn(&'a str, &'a mut Variables) -> LocalBoxFuture<'a, anyhow::Result<Ending>>,
}

/// Returns what the workflow reader must know of each kind in this crate.
pub fn builtins() -> impl Iterator<Item = Kind> {
    TABLE.iter().map(|builtin| builtin.kind)
}

/// Runs a task of the named kind. Outputs may be set even if it fails.
pub async fn run(kind: &str, fields: &str, outputs: &mut Variables) -> anyhow::Result<Ending> {
    match TABLE.iter().find(|builtin| builtin.kind.name == kind) {
        Some(builtin) => (builtin.run)(fields, outputs).await,
        None => anyhow::bail!("this worker's release has no `{kind}` tasks; upgrade it"),
    }
}

/// Refuses outputs that are too large or hold a NUL. The worker refuses them too, but only once the task has ended,
/// when its work can no longer be undone.
fn check_outputs(outputs: &Variables) -> anyhow::Result<()> {
    /// The lines around a value, in the file that carries it to the worker, take at most this many bytes.
    const FRAME_BYTES: usize = 64;
    let mut bytes = 0;
    for (name, value) in outputs {
        anyhow::ensure!(!value.contains('\0'), "the output `{name}` holds a NUL character");
        bytes += name.len() + value.len() + FRAME_BYTES;
    }
    anyhow::ensure!(
        bytes <= limits::OUTPUT_BYTES,
        "the outputs are over the limit of {} MiB",
        limits::OUTPUT_BYTES >> 20
    );
    Ok(())
}
