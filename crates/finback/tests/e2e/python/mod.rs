//! Python: functions, their environments, and the package.

mod environments;
mod functions;
mod package;
mod warm_starts;

use crate::harness::*;

/// The outputs of all items of a task, in order.
fn outputs_of<'a>(status: &'a Value, name: &str) -> Vec<&'a Value> {
    let is_item = |task: &&Value| task["name"].as_str().unwrap().starts_with(&format!("{name}["));
    status["tasks"].as_array().unwrap().iter().filter(is_item).map(|task| &task["outputs"]).collect()
}
