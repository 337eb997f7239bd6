//! The building blocks that pages share. It re-exports those for states and for text, so that a page imports one module.

pub use super::states::*;
pub use super::text::*;

use super::{Page, links};
use finback_api::RunSummary;
use finback_core::{Search, TaskKey, Trigger};
use maud::{Markup, html};
use std::fmt::Display;

/// An element's id that is valid whatever characters `name` holds.
pub fn id(kind: &str, name: &str) -> String {
    format!("{kind}-{}", TaskKey::of(name))
}

/// A page with a heading, a sentence of explanation, and one card.
pub fn listing(title: &str, action: Markup, lead: Markup, content: Markup) -> Page {
    Page::new(title, html! { (heading(title, action)) p.lead { (lead) } section.card { (content) } })
}

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

pub fn trigger_name(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::Submit => "Submitted",
        Trigger::Start => "Started",
        Trigger::Schedule => "Scheduled",
        Trigger::Backfill => "Backfill",
        Trigger::Workflow => "Called",
        Trigger::Webhook => "Webhook",
        Trigger::After => "After a source",
        Trigger::File => "File",
    }
}

pub fn trigger(run: &RunSummary) -> String {
    match (&run.by, run.trigger) {
        (Some(user), trigger) if trigger.is_event() => format!("Replayed by {user}"),
        (Some(user), trigger) => format!("{} by {user}", trigger_name(trigger)),
        (None, Trigger::Start) => "Started by hand".into(),
        (None, trigger) => trigger_name(trigger).into(),
    }
}

pub fn run_link(run: &RunSummary) -> Markup {
    html! { a.name href=(links::run(run.id)) { (run.workflow) } (subject(run)) }
}

/// The run's subject as a tag, to stand after the workflow's name.
pub fn subject(run: &RunSummary) -> Markup {
    html! { @if let Some(subject) = &run.subject { " " span.tag title=(subject) { (subject) } } }
}

pub fn took(run: &RunSummary) -> Markup {
    elapsed(run.clock_start(), run.finished_at)
}

pub fn heading(title: &str, actions: Markup) -> Markup {
    html! { header.heading { h1 { (title) } .actions { (actions) } } }
}

pub fn card(title: &str, beside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } (beside) } (content) } }
}

/// Stands in for an empty list, with advice on what to do about it.
pub fn empty(fact: &str, advice: Markup) -> Markup {
    html! { .empty { p { (prose(fact)) } div { (advice) } } }
}

pub fn command(line: &str) -> Markup {
    html! { .command { code { (line) } button.plain type="button" data-copy title="Copy" aria-label="Copy" { (icon("copy")) } } }
}

/// A title that starts with `-` marks a column that narrow screens leave out.
pub fn table(titles: &[&str], rows: Markup) -> Markup {
    table_with(html! {}, titles, rows)
}

/// A table whose head has a further cell before the titles.
pub fn table_with(first: Markup, titles: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll {
            table {
                thead { tr { (first) @for title in titles {
                    @let name = title.trim_start_matches('-');
                    th.wide[title.starts_with('-')] scope="col" { @if name.is_empty() { span.unseen { "Actions" } } @else { (name) } }
                } } }
                tbody { (rows) }
            }
        }
    }
}

/// Links that change only the query, and so need no new document.
pub fn tabs<'a>(label: &str, tabs: impl IntoIterator<Item = (&'a str, String, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (name, href, is_current) in tabs {
                a href=(href) data-soft aria-current=[is_current.then_some("page")] { (name) }
            }
        }
    }
}

pub fn pager(earlier: Option<(&str, String)>, later: Option<(&str, String)>) -> Markup {
    html! {
        @if earlier.is_some() || later.is_some() {
            nav.pager aria-label="Pages" {
                @for (label, href) in earlier.into_iter().chain(later) { a.button href=(href) data-soft="top" { (label) } }
            }
        }
    }
}

/// Returns one page of a list that is whole in memory, and its pager.
pub fn paged<T>(items: &[T], page: Option<usize>, href: impl Fn(usize) -> String) -> (&[T], Markup) {
    const PAGE: usize = 100;
    let last = items.len().div_ceil(PAGE).max(1);
    let page = page.unwrap_or(1).clamp(1, last);
    let pager = pager(
        (page > 1).then(|| ("Previous", href(page - 1))),
        (page < last).then(|| ("Next", href(page + 1))),
    );
    (items.chunks(PAGE).nth(page - 1).unwrap_or_default(), pager)
}

pub fn search_field(name: &str, label: &str, value: Option<&str>) -> Markup {
    html! {
        label.search { (icon("search")) input type="search" name=(name) value=[value] placeholder=(label) aria-label=(label) maxlength="255"; }
    }
}

pub fn choice<'a>(
    name: &str,
    label: &str,
    chosen: Option<&str>,
    options: impl IntoIterator<Item = &'a str>,
) -> Markup {
    labelled_choice(name, label, chosen, options.into_iter().map(|option| (option, sentence(option))))
}

pub fn labelled_choice<'a>(
    name: &str,
    label: &str,
    chosen: Option<&str>,
    options: impl IntoIterator<Item = (&'a str, impl Display)>,
) -> Markup {
    html! {
        select name=(name) aria-label=(label) {
            option value="" { (label) }
            @for (value, text) in options { option value=(value) selected[chosen == Some(value)] { (text) } }
        }
    }
}

pub fn matches(name: &str, search: Option<&str>) -> bool {
    search.is_none_or(|search| Search::new(search).matches(name))
}
