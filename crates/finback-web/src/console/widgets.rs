//! The pieces that pages share.

use super::links;
use finback_api::RunSummary;
use finback_core::{Counts, Trigger};
use finback_workflow::format_duration;
use jiff::Timestamp;
use maud::{Markup, html};
use std::fmt::Display;
use std::time::Duration;

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

/// The class, and the icon, that a state shares with those that mean the same to a viewer.
pub fn look(state: impl Display) -> &'static str {
    match state.to_string().as_str() {
        "succeeded" | "live" | "leader" | "delivered" | "done" => "succeeded",
        "failed" | "timed_out" | "abandoned" | "refused" => "failed",
        "running" | "assigned" => "running",
        "queued" | "pending" => "queued",
        "cancelled" | "cancelling" => "cancelled",
        "lost" | "unreachable" | "away" | "unknown" => "lost",
        "held" | "draining" | "paused" => "paused",
        "skipped" => "skipped",
        _ => "waiting",
    }
}

pub fn badge(state: impl Display + Copy) -> Markup {
    html! { span.badge.(look(state)) { (icon(look(state))) (sentence(&state.to_string().replace('_', " "))) } }
}

/// A state where there is no room for its word.
pub fn mark(state: impl Display + Copy) -> Markup {
    html! { span.mark.(look(state)) role="img" aria-label=(state) title=(state) { (icon(look(state))) } }
}

pub fn sentence(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// One of Finback's own messages, with its `code` and its times made readable.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else {
                @for word in part.split_inclusive(' ') {
                    @match word.trim_end().parse::<Timestamp>() {
                        Ok(time) => { (date_time(time)) " " }
                        Err(_) => (word),
                    }
                }
            }
        }
    }
}

fn time(time: Timestamp, style: &str) -> Markup {
    html! { time datetime=(format!("{time:.3}")) data-show=(style) { (time.strftime("%F %T UTC")) } }
}

/// As "3 min ago" or "in 2 h".
pub fn relative(moment: Timestamp) -> Markup {
    time(moment, "relative")
}

/// In the viewer's zone.
pub fn date_time(moment: Timestamp) -> Markup {
    time(moment, "absolute")
}

pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// It counts on in the browser if there is no end.
pub fn elapsed(start: Timestamp, end: Option<Timestamp>) -> Markup {
    match end {
        Some(end) => html! { (format_duration(between(start, end))) },
        None => html! { time datetime=(format!("{start:.3}")) data-show="elapsed" { "…" } },
    }
}

/// With commas between the thousands.
pub fn number(number: impl Display) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn count(amount: impl Display, noun: &str) -> String {
    let amount = number(amount);
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// The start of a text that may be long.
pub fn clipped(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// The states that have tasks, the most pressing first.
pub fn shares(counts: &Counts) -> impl Iterator<Item = (&'static str, u32)> {
    let Counts { waiting, queued, running, succeeded, failed, cancelled, skipped } = *counts;
    let all = [
        ("failed", failed),
        ("running", running),
        ("queued", queued),
        ("waiting", waiting),
        ("cancelled", cancelled),
        ("succeeded", succeeded),
        ("skipped", skipped),
    ];
    all.into_iter().filter(|&(_, amount)| amount > 0)
}

/// The state that stands for several tasks.
pub fn overall(counts: &Counts) -> &'static str {
    shares(counts).next().map_or("succeeded", |(state, _)| state)
}

pub fn tally(counts: &Counts) -> String {
    shares(counts).map(|(state, amount)| format!("{} {state}", number(amount))).collect::<Vec<_>>().join(", ")
}

/// For the inside of an `svg`.
pub fn stripes(counts: &Counts) -> Markup {
    let Counts { succeeded, failed, cancelled, skipped, running, .. } = *counts;
    let parts = [
        ("succeeded", succeeded),
        ("skipped", skipped),
        ("cancelled", cancelled),
        ("failed", failed),
        ("running", running),
    ];
    // One failure among thousands must still show.
    let weight =
        |amount: u32| if amount == 0 { 0.0 } else { f64::from(amount).max(f64::from(counts.total()) / 25.0) };
    let whole =
        parts.iter().map(|&(_, amount)| weight(amount)).sum::<f64>() + weight(counts.waiting + counts.queued);
    let mut left = 0.0;
    html! {
        rect.track width="100%" height="100%" {}
        @for (state, amount) in parts.into_iter().filter(|&(_, amount)| amount > 0) {
            @let width = 100.0 * weight(amount) / whole;
            rect.fill.(state) x=(percent(left)) width=(percent(width)) height="100%" {}
            ({ left += width; "" })
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{share:.2}%")
}

pub fn progress(counts: &Counts) -> Markup {
    html! {
        span.progress title=(tally(counts)) {
            svg.bar aria-hidden="true" { (stripes(counts)) }
            (number(counts.succeeded)) "/" (number(counts.total()))
            @if counts.failed > 0 { span.failed.word { (number(counts.failed)) " failed" } }
        }
    }
}

pub fn meter(used: u32, size: u32) -> Markup {
    html! {
        span.progress {
            svg.bar aria-hidden="true" {
                rect.track width="100%" height="100%" {}
                rect.fill.running width=(percent(100.0 * f64::from(used.min(size)) / f64::from(size.max(1)))) height="100%" {}
            }
            (number(used)) "/" (number(size))
        }
    }
}

pub fn trigger_name(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::Submit => "Submitted",
        Trigger::Start => "Started",
        Trigger::Schedule => "Scheduled",
        Trigger::Backfill => "Backfill",
        Trigger::Workflow => "Called",
    }
}

pub fn trigger(run: &RunSummary) -> String {
    match (&run.by, run.trigger) {
        (Some(user), trigger) => format!("{} by {user}", trigger_name(trigger)),
        (None, Trigger::Start) => "Started by hand".into(),
        (None, trigger) => trigger_name(trigger).into(),
    }
}

pub fn run_link(run: &RunSummary) -> Markup {
    html! { a.name href=(links::run(run.id)) { (run.workflow) } (subject(run)) }
}

/// To stand after the workflow's name.
pub fn subject(run: &RunSummary) -> Markup {
    html! { @if let Some(subject) = &run.subject { " " span.tag { (subject) } } }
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

/// What stands where a list has nothing: that, and what to do about it.
pub fn empty(fact: &str, advice: Markup) -> Markup {
    html! { .empty { p { (prose(fact)) } div { (advice) } } }
}

pub fn command(line: &str) -> Markup {
    html! { .command { code { (line) } button.plain type="button" data-copy title="Copy" aria-label="Copy" { (icon("copy")) } } }
}

/// A title that starts with `-` is of a column that phones leave out.
pub fn table(titles: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll {
            table {
                thead { tr { @for title in titles {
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

/// For a list that is whole in memory. Gives the part to show, and its pager.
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
    search.is_none_or(|search| name.to_lowercase().contains(&search.trim().to_lowercase()))
}
