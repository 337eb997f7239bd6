//! From a workflow's text to the spec of a run.

use crate::Error;
use crate::clock::now;
use finback_api::Submission;
use finback_core::RunId;
use finback_engine::{Due, RunCaching, RunSpec};
use finback_workflow::kind::Kind;
use finback_workflow::schedule::time_zone;
use finback_workflow::{Project, Workflow, limits};
use jiff::tz::TimeZone;
use std::sync::Arc;

pub fn parse(
    project: &Project,
    source: &str,
    default_name: Option<&str>,
    kinds: &[Kind],
) -> Result<Workflow, Error> {
    finback_workflow::parse_in(project, source, default_name.unwrap_or("workflow"), kinds)
        .map_err(Error::Workflow)
}

pub fn spec_of(mut workflow: Workflow, submission: &Submission) -> Result<RunSpec, Error> {
    let params = workflow.bind(&submission.params).map_err(|error| Error::Invalid(error.to_string()))?;
    if submission.ignore_labels {
        workflow.accept_anyone();
    }
    if submission.dir.as_ref().is_some_and(|dir| dir.len() > limits::PATH_BYTES || dir.contains('\0')) {
        return Err(Error::Invalid(format!("`dir` must be a path of at most {} bytes", limits::PATH_BYTES)));
    }
    let named = workflow.zone_name().and_then(|name| time_zone(name).ok());
    let zone = named.unwrap_or_else(TimeZone::system);
    let due = match &submission.at {
        Some(at) => Due::parse(at, &zone).map_err(Error::Invalid)?,
        None => Due::new(now().whole_second(), &zone),
    };
    let spec = RunSpec {
        dir: submission.dir.clone(),
        quiet: submission.quiet,
        cache: RunCaching { is_off: submission.no_cache, is_for_today: submission.at.is_none(), above: None },
        ..RunSpec::new(Arc::new(workflow), params, due)
    };
    spec.with_concurrency_key().map_err(Error::Invalid)
}

/// The spec with which a run goes on after its file was changed. It keeps its scheduled time and its parameters.
pub fn redefined(
    id: RunId,
    before: &RunSpec,
    mut submission: Submission,
    kinds: &[Kind],
) -> Result<RunSpec, Error> {
    let workflow =
        parse(before.workflow.project(), &submission.source, submission.default_name.as_deref(), kinds)?;
    for (name, value) in before.params.iter().filter(|(name, _)| workflow.params.contains_key(*name)) {
        if submission.params.insert(name.clone(), value.clone()).is_some_and(|given| given != *value) {
            return Err(Error::Conflict(format!(
                "run {id} began with {name}={value}; for another value, start a new run"
            )));
        }
    }
    let spec = spec_of(workflow, &submission)?;
    if submission.at.is_some() && spec.due.at != before.due.at {
        return Err(Error::Conflict(format!(
            "run {id} is for {}; for another time, start a new run",
            before.due.at
        )));
    }
    let cache = RunCaching { is_off: before.cache.is_off || spec.cache.is_off, ..before.cache };
    Ok(RunSpec { due: before.due.clone(), cache, ..spec }.replacing(before))
}
