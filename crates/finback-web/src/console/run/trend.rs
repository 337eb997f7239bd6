//! What a task has used in the runs up to this one.

use crate::console::links;
use crate::console::widgets::*;
use finback_api::PastUsage;
use finback_workflow::format_duration;
use maud::{Markup, html};

/// One measure of an attempt, as a number to compare and in words.
type Measure = fn(&PastUsage) -> Option<(f64, String)>;

const MEASURES: [(&str, Measure); 3] = [
    ("Time", |past| Some((past.seconds.as_secs_f64(), format_duration(past.seconds)))),
    ("CPU", |past| past.cpu_seconds.map(|cpu| (cpu.as_secs_f64(), format_duration(cpu)))),
    ("Memory", |past| past.peak_memory_bytes.map(|bytes| (bytes as f64, size(bytes)))),
];

/// `history` comes oldest first.
pub fn trend(task: &str, history: &[PastUsage]) -> Markup {
    html! {
        @if history.len() > 1 {
            h3 { "Trend over " (count(history.len(), "run")) }
            dl.facts #trend {
                @for (name, measure) in MEASURES {
                    @if let Some(highest) = history.iter().filter_map(measure).max_by(|a, b| a.0.total_cmp(&b.0)) {
                        dt { (name) }
                        dd { (bars(task, history, measure, highest.0)) small { "Up to " (highest.1) } }
                    }
                }
            }
        }
    }
}

fn bars(task: &str, history: &[PastUsage], measure: Measure, highest: f64) -> Markup {
    html! {
        span.bars {
            @for (past, (amount, words)) in history.iter().filter_map(|past| Some((past, measure(past)?))) {
                @let share = (100.0 * amount / highest).max(5.0);
                a href=(links::task(past.run, task)) tabindex="-1" aria-label=(words)
                    data-at=(format!("{:.0}", past.started_at)) data-tip=(words) {
                    svg aria-hidden="true" {
                        rect.fill.(state_class(past.state)) width="100%" y=(percent(100.0 - share)) height="100%" {}
                    }
                }
            }
        }
    }
}
