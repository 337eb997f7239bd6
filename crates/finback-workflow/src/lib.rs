//! The workflow file: [`parse`] reads and checks it. Its [expressions](expression) and [schedules](schedule) are
//! evaluated here too, for whoever supplies the values and the time.
//!
//! This crate knows nothing of runs or workers.

pub mod alerts;
mod ancestry;
mod caching;
mod concurrency;
pub mod crontab;
mod duration;
pub mod expression;
mod graph;
mod image;
mod keys;
pub mod kind;
pub mod limits;
mod model;
mod names;
mod params;
mod problem;
mod python;
mod reader;
pub mod schedule;
mod schema;
mod size;
pub mod triggers;
mod yaml;
mod zones;

pub use caching::{CacheInputs, Caching};
pub use concurrency::{AtLimit, Concurrency};
pub use duration::{format_duration, parse_duration};
pub use graph::Graph;
pub use image::check_image;
pub use model::{
    Action, Approvers, Awaited, BackfillCall, Call, Fan, Flow, Labels, OnLost, Resources, RunWait, Settings,
    Task, TaskIndex, Variables, When, Workflow,
};
pub use names::{Name, Project};
pub use params::{BindError, ParamRule, ParamType, check_value, is_variable_name};
pub use problem::{Position, Problem, nearest, quoted, some_of};
pub use python::{Function, Python, PythonEnvironment};
pub use schema::json_schema;
pub use yaml::{is_special, scalar};

/// A worker with this label takes only tasks that ask for it.
pub const DEDICATED: &str = "dedicated";

/// Reads a workflow, or returns every problem found in it, in file order.
///
/// `default_name` serves when the file has no `name`. `kinds` are the kinds of task beside `run`.
pub fn parse(source: &str, default_name: &str, kinds: &[kind::Kind]) -> Result<Workflow, Vec<Problem>> {
    parse_in(&Project::DEFAULT, source, default_name, kinds)
}

/// The same as [`parse`], for a workflow of this project.
pub fn parse_in(
    project: &Project,
    source: &str,
    default_name: &str,
    kinds: &[kind::Kind],
) -> Result<Workflow, Vec<Problem>> {
    let root = yaml::parse(source).map_err(|problem| vec![problem])?;
    reader::read(kinds, |reader| reader.workflow(&root, project, default_name))
}

/// Reads the file that sets a whole cluster's alerts.
pub fn parse_alerts(source: &str) -> Result<alerts::ClusterAlerts, Vec<Problem>> {
    let root = yaml::parse(source).map_err(|problem| vec![problem])?;
    reader::read(&[], |reader| reader.cluster_alerts(&root))
}

/// Reads another program's YAML, within the same limits.
pub fn parse_as_json(source: &str) -> Result<serde_json::Value, Vec<Problem>> {
    let root = yaml::parse(source).map_err(|problem| vec![problem])?;
    reader::read(&[], |reader| reader.json(&root))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
