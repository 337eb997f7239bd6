//! Shows how two versions of a workflow differ.

use super::widgets::*;
use finback_api::Version;
use maud::{Markup, html};

/// Comparing takes as long as the product of the lengths, so only this many lines from the first difference on count.
const LINES_COMPARED: usize = 5000;
const CONTEXT_LINES: usize = 3;
const LINE_CHARS: usize = 2000;

pub fn between(before: &Version, after: &Version) -> Markup {
    let [old, new] = [before, after].map(|it| it.source.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    let zone = |version: &Version| version.timezone.clone().unwrap_or("none".into());
    html! {
        #changes {
            @if before.timezone != after.timezone {
                p.reason.paused { "The schedule's time zone changed from " (zone(before)) " to " (zone(after)) "." }
            }
            @if before.files != after.files { p.reason.paused { "The files that it ships changed." } }
            @if old == new { p.quiet { "The text is the same." } } @else { (lines(&old, &new)) }
        }
    }
}

fn lines(old: &str, new: &str) -> Markup {
    let shared = old.split_inclusive('\n').zip(new.split_inclusive('\n')).take_while(|(a, b)| a == b).count();
    let skipped = shared.saturating_sub(CONTEXT_LINES);
    let [old_part, new_part] = [old, new]
        .map(|text| text.split_inclusive('\n').skip(skipped).take(LINES_COMPARED).collect::<String>());
    let is_cut = [old, new].iter().any(|text| text.lines().nth(skipped + LINES_COMPARED).is_some());
    let patch = diffy::create_patch(&old_part, &new_part);
    html! {
        .source tabindex="0" role="group" aria-label="Changes" { @for hunk in patch.hunks() {
            .hunk { "From line " (skipped + hunk.new_range().start()) }
            @for line in hunk.lines() { @match line {
                diffy::Line::Context(text) => div { "  " (clipped(text.trim_end(), LINE_CHARS)) },
                diffy::Line::Delete(text) => del { "− " (changed(text)) },
                diffy::Line::Insert(text) => ins { "+ " (changed(text)) },
            } }
        } }
        @if is_cut {
            p.quiet { "The texts are compared up to line " (number(skipped + LINES_COMPARED)) ". Download both for the rest." }
        }
    }
}

/// Shows what would be invisible at the end of a line, which may be all that has changed.
fn changed(line: &str) -> Markup {
    let text = line.strip_suffix('\n').unwrap_or(line);
    let visible = text.trim_end();
    html! {
        (clipped(visible, LINE_CHARS))
        i { ("·".repeat(text[visible.len()..].chars().take(LINE_CHARS).count())) }
        @if text == line { i { "  (no line end)" } }
    }
}
