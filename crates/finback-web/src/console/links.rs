//! The addresses of pages. Users' text gets into an address only through these functions, which escape it.

use finback_core::{EventId, RunId, Secret};
use finback_workflow::Project;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use std::fmt::Display;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn segment(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

pub fn with_query(path: &str, query: impl Serialize) -> String {
    match serde_html_form::to_string(query).expect("queries are flat") {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

pub fn workflow(name: &str) -> String {
    format!("/workflows/{}", segment(name))
}

pub fn run(id: RunId) -> String {
    format!("/runs/{id}")
}

pub fn event(workflow_name: &str, id: EventId) -> String {
    format!("{}?view=events&event={id}", workflow(workflow_name))
}

pub fn task(id: RunId, name: &str) -> String {
    with_query(&run(id), [("task", name)])
}

pub fn sign_in_address(then: Option<&str>) -> String {
    with_query("/sign-in", [("then", then.filter(|&it| it != "/"))])
}

/// A page of any project.
pub fn in_project(project: &Project, page: &str) -> String {
    format!("~{}{page}", project.path())
}

/// The code stands after the `#`, so no proxy logs it and no preview of the link spends it.
pub fn sign_in_link(base: &str, code: &Secret) -> String {
    format!("{}/sign-in#{}", base.trim_end_matches('/'), code.reveal())
}
