//! Shows states, and counts of tasks by state, as badges, words and bars.

use super::widgets::{icon, number, percent, sentence};
use finback_core::Counts;
use maud::{Markup, html};
use std::fmt::Display;

/// The CSS class and icon of a state. States that mean the same to a viewer share one.
pub fn state_class(state: impl Display) -> &'static str {
    match state.to_string().as_str() {
        "succeeded" | "live" | "leader" | "delivered" | "done" | "started" => "succeeded",
        "failed" | "timed_out" | "abandoned" | "refused" => "failed",
        "running" | "assigned" => "running",
        "queued" | "pending" => "queued",
        "cancelled" | "cancelling" => "cancelled",
        "lost" | "unreachable" | "away" | "unknown" | "missing" => "lost",
        "held" | "draining" | "paused" => "paused",
        "stale" => "outdated",
        "skipped" | "ignored" => "skipped",
        _ => "waiting",
    }
}

pub fn badge(state: impl Display + Copy) -> Markup {
    html! { span.badge.(state_class(state)) { (icon(state_class(state))) (sentence(&state.to_string().replace('_', " "))) } }
}

/// A state's icon alone, where there is no room for its word.
pub fn mark(state: impl Display + Copy) -> Markup {
    html! { span.mark.(state_class(state)) role="img" aria-label=(state) title=(state) { (icon(state_class(state))) } }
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

/// A bar's rectangles, one for each state, to go inside an `svg`.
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
    let mut rectangles = Vec::new();
    for (state, amount) in parts {
        if amount > 0 {
            let width = 100.0 * weight(amount) / whole;
            rectangles.push((state, left, width));
            left += width;
        }
    }
    html! {
        rect.track width="100%" height="100%" {}
        @for (state, left, width) in rectangles {
            rect.fill.(state) x=(percent(left)) width=(percent(width)) height="100%" {}
        }
    }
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
