//! Every kind of task that this binary knows. Kinds that need nothing else of Finback are listed in `finback-kinds`.

use finback_dolphin::{bridge, worker};
use finback_workflow::Variables;
use finback_workflow::kind::{Ending, Kind};
use std::sync::LazyLock;

/// Returns the kinds that a workflow file may name.
pub fn all() -> &'static [Kind] {
    static ALL: LazyLock<Vec<Kind>> =
        LazyLock::new(|| finback_kinds::builtins().chain([bridge::KIND]).collect());
    &ALL
}

/// Carries out one task, in the process that a keeper has started for it.
pub async fn run(kind: &str, fields: &str, outputs: &mut Variables) -> anyhow::Result<Ending> {
    if kind == worker::KIND {
        worker::run_task(serde_json::from_str(fields)?, outputs).await?;
    } else if kind == bridge::KIND.name {
        bridge::stand_in(serde_json::from_str(fields)?, outputs).await?;
    } else {
        return finback_kinds::run(kind, fields, outputs).await;
    }
    Ok(Ending::Done)
}
