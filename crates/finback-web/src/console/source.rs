//! Shows a workflow's versions: the text of one, or what it has changed.

use super::forms::{ButtonStyle, DialogButton, Form};
use super::widgets::*;
use super::{changes, links};
use crate::error::ApiError;
use crate::off_loop;
use finback_api::Version;
use finback_master::Handle;
use maud::{Markup, html};

const LINES_SHOWN: usize = 5000;
const LINE_CHARS: usize = 2000;

pub struct Wanted {
    pub number: u32,
    /// The version to compare it with. Default: the one before.
    pub base: Option<u32>,
    pub wants_changes: bool,
}

pub async fn versions(
    master: &Handle,
    name: &str,
    wanted: Wanted,
    may_restore: bool,
) -> Result<Markup, ApiError> {
    let Wanted { number, base, wants_changes } = wanted;
    let all = master.workflows.versions(name.into()).await?;
    let version = master.workflows.version(name.into(), number).await?;
    let earlier = all.iter().map(|it| it.number).find(|&other| other < number);
    let compared = base.or(earlier).filter(|_| wants_changes);
    let before = match compared {
        Some(other) => Some(master.workflows.version(name.into(), other).await?),
        None => None,
    };
    let is_latest = all.first().is_some_and(|latest| latest.number == number);
    let buttons = buttons(name, &version, may_restore && !is_latest);
    let text = off_loop(move || match before {
        Some(before) => changes::between(&before, &version),
        None => numbered(&version.source),
    })
    .await?;

    let href = |view: &str, number: u32| format!("{}?view={view}&version={number}", links::workflow(name));
    let beside = html! {
        span.links {
            @if compared.is_some() { a href=(href("source", number)) data-soft { "Show the whole text" } }
            @else if let Some(earlier) = earlier { a href=(href("changes", number)) data-soft { "Compare with version " (earlier) } }
        }
        .actions { (buttons) }
    };
    let list = html! { .rows { @for other in &all {
        a.row.tight href=(href(if wants_changes { "changes" } else { "source" }, other.number)) data-soft aria-current=[(other.number == number).then_some("true")] {
            span { b { "Version " (other.number) } @if let Some(user) = &other.by { " by " (user) } @if let Some(commit) = &other.commit { ", commit " code title=(commit) { (finback_api::short_commit(commit)) } } }
            small { (relative(other.applied_at)) }
        }
    } } };
    let title =
        compared.map_or(format!("Version {number}"), |other| format!("From version {other} to {number}"));
    Ok(html! { .columns { (card(&title, beside, text)) (card("Versions", html! {}, list)) } })
}

fn buttons(name: &str, version: &Version, may_restore: bool) -> Markup {
    let number = version.number;
    let api = format!("/api/v1{}/versions/{number}", links::workflow(name));
    let consequence = html! { p {
        "Its text and its files are stored as a new version"
        @if let Some(zone) = &version.timezone { ", with its schedule in " (zone) }
        ". The versions in between are kept."
    } };
    html! {
        button.button.small type="button" data-copy=(api) { (icon("copy")) "Copy" }
        a.button.small href={ (api) "/source" } { (icon("download")) "Download" }
        @if let Some(blob) = version.files {
            a.button.small href={ "/api/v1/blobs/" (blob.id) } { (icon("download")) "Files (" (size(blob.bytes)) ")" }
        }
        @if may_restore {
            @let form = Form::post(format!("{api}/restore")).then("/workflows/{0.name}?view=source");
            (DialogButton::new("restore", "Restore", ButtonStyle::Small)
                .icon("retry")
                .dialog(&format!("Restore version {number}?"), form.asking("Restore it", ButtonStyle::Primary, consequence)))
        }
    }
}

fn numbered(source: &str) -> Markup {
    let lines = source.trim_start_matches('\u{feff}').lines().take(LINES_SHOWN);
    html! {
        .source.numbered tabindex="0" role="group" aria-label="Source" { @for line in lines {
            // A selection leaves out a line that has nothing in it.
            div { @if line.is_empty() { br; } @else { (coloured(&clipped(line, LINE_CHARS))) } }
        } }
        @if source.lines().nth(LINES_SHOWN).is_some() {
            p.quiet { "Only the first " (number(LINES_SHOWN)) " lines are shown here. Copy and Download have all." }
        }
    }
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
