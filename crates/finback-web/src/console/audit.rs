//! The page of the audit log.

use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use finback_api::AuditQuery;
use finback_core::RunId;
use maud::{Markup, html};

const AUDIT_PAGE: usize = 100;

pub async fn page(View { master, query, .. }: View<(), AuditQuery>) -> Result<Page, ApiError> {
    let mut entries =
        master.audit.list(AuditQuery { limit: Some(AUDIT_PAGE as u32 + 1), ..query.clone() }).await?;
    let from = |before| links::with_query("/audit", AuditQuery { before, ..query.clone() });
    let older = (entries.len() > AUDIT_PAGE).then(|| ("Older", from(Some(entries[AUDIT_PAGE - 1].number))));
    entries.truncate(AUDIT_PAGE);
    let rows = html! { @for entry in &entries { tr.cardlike id={ "entry-" (entry.number) } {
        td { (date_time(entry.at)) }
        td {
            b { (entry.user) }
            small { @if let Some(token) = &entry.token { "token " (token) ", " } @if let Some(address) = entry.address { (address) } }
        }
        td.main { b { (sentence(&entry.action)) } " " (linked(&entry.subject)) small { (entry.detail) } }
        td { (badge(entry.outcome)) small.wrap { (linked(&entry.result)) } }
    } } };
    let content = html! {
        form.filters data-soft { (search_field("find", "Find a user, action or run", query.find.as_deref())) }
        @if entries.is_empty() { (empty("No entry matches.", html! {})) } @else { (table(&["When", "Who", "What", "Outcome"], rows)) }
        (pager(query.before.map(|_| ("Newest", from(None))), older))
    };
    Ok(listing("Audit log", html! {}, html! { "Every change and sign-in, newest first." }, content))
}

/// The text as a link, if it starts with a run's id.
fn linked(text: &str) -> Markup {
    match text.trim_start_matches("run ").split(' ').next().and_then(|word| word.parse::<RunId>().ok()) {
        Some(run) if text.starts_with("run ") || text.contains(|c: char| c.is_ascii_digit()) => {
            html! { a href=(links::run(run)) { (text) } }
        }
        _ => prose(text),
    }
}
