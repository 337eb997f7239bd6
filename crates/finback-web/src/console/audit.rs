//! The page of the audit log.

use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use finback_api::{AuditEntry, AuditQuery};
use finback_core::RunId;
use maud::{Markup, html};

const AUDIT_PAGE: usize = 100;
const RESULT_CHARS: usize = 200;
/// The actions whose subject is a run. Workers and tokens have ids of the same form.
const RUN_ACTIONS: [&str; 5] = ["cancel", "retry", "dismiss", "release", "rule on task"];

pub async fn page(View { master, query, .. }: View<(), AuditQuery>) -> Result<Page, ApiError> {
    let mut entries = master
        .audit
        .list(
            master.scope.narrowed_to().cloned(),
            AuditQuery { limit: Some(AUDIT_PAGE as u32 + 1), ..query.clone() },
        )
        .await?;
    let from = |before| links::with_query("/audit", AuditQuery { before, ..query.clone() });
    let older = (entries.len() > AUDIT_PAGE).then(|| ("Older", from(Some(entries[AUDIT_PAGE - 1].number))));
    entries.truncate(AUDIT_PAGE);
    let rows = html! { @for entry in &entries { tr.cardlike id={ "entry-" (entry.number) } {
        td { (date_time(entry.at)) }
        td.who {
            b { (entry.user) }
            small { @if let Some(token) = &entry.token { "token " (token) ", " } @if let Some(address) = entry.address { (address) } }
        }
        td.main { b { (sentence(&entry.action)) } " " (subject(entry)) @if let Some(project) = entry.project.as_ref().filter(|&it| *it != master.scope.project) { " " span.tag { (project) } } small { (entry.detail) } small.wrap { (result(entry, query.find.as_deref())) } }
        td { (badge(entry.outcome)) }
    } } };
    let content = html! {
        form.filters data-soft { (search_field("find", "Find a user, action or run", query.find.as_deref())) }
        @if entries.is_empty() { (empty("No entry matches.", html! {})) } @else { (table(&["When", "Who", "What", "Outcome"], rows)) }
        (pager(query.before.map(|_| ("Newest", from(None))), older))
    };
    Ok(listing("Audit log", html! {}, html! { "Every change and sign-in, newest first." }, content))
}

fn subject(entry: &AuditEntry) -> Markup {
    match entry.subject.parse::<RunId>() {
        Ok(run) if RUN_ACTIONS.contains(&&*entry.action) => html! { a href=(links::run(run)) { (run) } },
        _ => html! { (entry.subject) },
    }
}

/// A long list of names is cut to those that the search has found, or else to its start.
fn result(entry: &AuditEntry, find: Option<&str>) -> Markup {
    let text = &entry.result;
    let named = text.strip_prefix("run ").and_then(|rest| rest.split_once(" of ")?.0.parse::<RunId>().ok());
    if let Some(run) = named.filter(|_| entry.action != "apply") {
        return html! { a href=(links::run(run)) { (text) } };
    }
    if entry.action != "apply" || text.chars().nth(RESULT_CHARS).is_none() {
        return prose(text);
    }
    let words: Vec<_> = find.unwrap_or_default().split_whitespace().collect();
    let parts: Vec<_> = text.split(", ").collect();
    let found: Vec<_> =
        parts.iter().copied().filter(|part| words.iter().any(|word| matches(part, Some(word)))).collect();
    let shown = if found.is_empty() { text.clone() } else { found.join(", ") };
    let all = links::with_query("/api/v1/audit", [("before", entry.number + 1), ("limit", 1)]);
    html! { (clipped(&shown, RESULT_CHARS)) " " a href=(all) { "All " (number(parts.len())) } }
}
