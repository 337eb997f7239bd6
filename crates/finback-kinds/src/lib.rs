//! The kinds of task beside `run`. Each runs on a worker, as a process of its own whose standard output is the
//! task's log.
//!
//! To add one, write a module with a `BUILTIN` and list that in [`TABLE`]. Checking, the JSON Schema, expressions,
//! secrets, retries and cancelling then work for it.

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
    /// Gets the fields as a JSON object, and adds to the outputs.
    run: for<'a> fn(&'a str, &'a mut Variables) -> LocalBoxFuture<'a, anyhow::Result<Ending>>,
}

/// What the workflow reader must know of each kind in this crate.
pub fn builtins() -> impl Iterator<Item = Kind> {
    TABLE.iter().map(|builtin| builtin.kind)
}

/// Outputs may be set even after an error.
pub async fn run(kind: &str, fields: &str, outputs: &mut Variables) -> anyhow::Result<Ending> {
    match TABLE.iter().find(|builtin| builtin.kind.name == kind) {
        Some(builtin) => (builtin.run)(fields, outputs).await,
        None => anyhow::bail!("this worker's release has no `{kind}` tasks; upgrade it"),
    }
}

/// The worker refuses such outputs too, but only once the task has ended, when its work can no longer be undone.
fn check_outputs(outputs: &Variables) -> anyhow::Result<()> {
    /// The lines around a value in the file that carries it to the worker take at most this.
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
