//! The workflow file: [`parse`] reads and checks it, and [`Workflow::bind`] fills in its parameters.
//!
//! This crate knows nothing of runs or workers.

mod bind;
mod duration;
mod expression;
mod graph;
pub mod limits;
mod model;
mod problem;
mod reader;
mod yaml;

pub use bind::BindError;
pub use duration::{format_duration, parse_duration};
pub use graph::Graph;
pub use model::{Command, Labels, OnLost, Settings, Task, TaskIndex, Variables, Workflow};
pub use problem::{Position, Problem, nearest};

/// Reads a workflow, or returns every problem found in it, in file order.
///
/// `default_name` serves when the file has no `name`.
pub fn parse(source: &str, default_name: &str) -> Result<Workflow, Vec<Problem>> {
    let root = yaml::parse(source).map_err(|problem| vec![problem])?;
    reader::read(&root, default_name)
}
