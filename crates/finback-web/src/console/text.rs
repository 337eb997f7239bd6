//! Formats messages, times and numbers.

use finback_workflow::format_duration;
use jiff::Timestamp;
use maud::{Markup, html};
use std::fmt::Display;
use std::time::Duration;

/// The text with a capital first letter.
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

/// A time that the browser shows as "3 min ago" or "in 2 h".
pub fn relative(moment: Timestamp) -> Markup {
    time(moment, "relative")
}

/// A time that the browser shows in the viewer's zone.
pub fn date_time(moment: Timestamp) -> Markup {
    time(moment, "absolute")
}

pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// The time from `start` to `end`. Without an end, the browser keeps counting.
pub fn elapsed(start: Timestamp, end: Option<Timestamp>) -> Markup {
    match end {
        Some(end) => html! { (format_duration(between(start, end))) },
        None => html! { time datetime=(format!("{start:.3}")) data-show="elapsed" { "…" } },
    }
}

/// A number with commas between the thousands.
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

pub fn percent(share: f64) -> String {
    format!("{share:.2}%")
}
