//! Shows a workflow's text, and what each version changed.

use super::links;
use super::widgets::*;
use crate::error::ApiError;
use crate::off_loop;
use finback_master::Handle;
use maud::{Markup, html};

const LINES_SHOWN: usize = 5000;
const LINE_CHARS: usize = 2000;

pub async fn versions(
    master: &Handle,
    name: &str,
    number: u32,
    wants_changes: bool,
) -> Result<Markup, ApiError> {
    let all = master.workflows.versions(name.into()).await?;
    let version = master.workflows.version(name.into(), number).await?;
    let earlier = all.iter().map(|it| it.number).find(|&other| other < number);
    let before = match earlier.filter(|_| wants_changes) {
        Some(earlier) => Some(master.workflows.version(name.into(), earlier).await?.source),
        None => None,
    };
    let files = version.files;
    let is_diff = before.is_some();
    let text = off_loop(move || match before {
        Some(before) => changes(&before, &version.source),
        None => numbered(&version.source),
    })
    .await?;

    let href = |view: &str, number: u32| format!("{}?view={view}&version={number}", links::workflow(name));
    let beside = html! {
        span.links {
            @if let Some(blob) = files { a href={ "/api/v1/blobs/" (blob.id) } { "Its files (" (size(blob.bytes)) ")" } }
            @if is_diff { a href=(href("source", number)) data-soft { "Show the whole text" } }
            @else if let Some(earlier) = earlier { a href=(href("changes", number)) data-soft { "Compare with version " (earlier) } }
        }
    };
    let list = html! { .rows { @for other in &all {
        a.row.tight href=(href(if wants_changes { "changes" } else { "source" }, other.number)) data-soft aria-current=[(other.number == number).then_some("true")] {
            span { b { "Version " (other.number) } @if let Some(user) = &other.by { " by " (user) } }
            small { (relative(other.applied_at)) }
        }
    } } };
    Ok(
        html! { .columns { (card(&format!("Version {number}"), beside, text)) (card("Versions", html! {}, list)) } },
    )
}

fn lines(source: &str) -> impl Iterator<Item = String> {
    source.trim_start_matches('\u{feff}').lines().take(LINES_SHOWN).map(|line| clipped(line, LINE_CHARS))
}

fn numbered(source: &str) -> Markup {
    html! {
        .source.numbered tabindex="0" role="group" aria-label="Source" { @for line in lines(source) { div { (coloured(&line)) } } }
        (cut_note(source))
    }
}

fn cut_note(source: &str) -> Markup {
    html! { @if source.lines().nth(LINES_SHOWN).is_some() {
        p.quiet { span { "Only the first " (number(LINES_SHOWN)) " lines are shown here. " code { "finback show" } " has all." } }
    } }
}

fn coloured(line: &str) -> Markup {
    let is_key = |key: &str| {
        key.trim_start_matches([' ', '-']).chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    html! { @match line.split_once(':').filter(|(key, rest)| is_key(key) && (rest.is_empty() || rest.starts_with(' '))) {
        _ if line.trim_start().starts_with('#') => i { (line) },
        Some((key, rest)) => { b { (key) } ":" (rest) }
        None => (line),
    } }
}

fn changes(before: &str, after: &str) -> Markup {
    let [old, new] = [before, after].map(|source| lines(source).map(|line| line + "\n").collect::<String>());
    let patch = diffy::create_patch(&old, &new);
    html! {
        @if patch.hunks().is_empty() { p.quiet { "The text is the same. Its files or its time zone changed." } } @else {
            .source tabindex="0" role="group" aria-label="Changes" { @for hunk in patch.hunks() {
                .hunk { "From line " (hunk.new_range().start()) }
                @for line in hunk.lines() { @match line {
                    diffy::Line::Context(text) => div { "  " (text.trim_end()) },
                    diffy::Line::Delete(text) => del { "− " (text.trim_end()) },
                    diffy::Line::Insert(text) => ins { "+ " (text.trim_end()) },
                } }
            } }
        }
        (cut_note(after))
    }
}
