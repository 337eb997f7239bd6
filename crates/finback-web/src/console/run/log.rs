//! An attempt's log: its end as it grows, any other part, or the lines that match a search.

use super::excerpts::{self, Source};
use super::needle::Needle;
use super::terminal::Terminal;
use super::{RunQuery, tasks};
use crate::console::links;
use crate::console::widgets::*;
use crate::error::ApiError;
use crate::off_loop;
use finback_api::{ErrorCode, LogMark, LogTimesQuery};
use finback_core::RunId;
use finback_master::{Handle, Log, LogRef};
use maud::{Markup, html};
use std::io;
use std::time::{Duration, Instant};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct LogView {
    /// The log, which may be that of a task in a called run.
    pub log: LogRef,
    /// The run whose page shows the log.
    pub page: RunId,
    /// The query that shows the end of the log.
    pub here: RunQuery,
    pub asked: RunQuery,
    /// Whether the attempt's worker is silent.
    pub is_cut_off: bool,
}

impl Source for Log {
    fn length(&self) -> u64 {
        Log::length(self)
    }

    fn read(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        Log::read(self, start, length)
    }
}

impl LogView {
    pub async fn draw(self, master: &Handle) -> Result<Markup, ApiError> {
        let log = match master.logs.open(&self.log).await {
            Err(error) if error.is_not_found() => {
                return Ok(empty("Retention has deleted that log.", html! {}));
            }
            log => log?,
        };
        let unreadable = |error| {
            ApiError::new(ErrorCode::Unavailable, format_args!("the master cannot read the log: {error}"))
        };
        let LogRef { run, task, attempt } = &self.log;
        let query = LogTimesQuery { task: task.to_string(), attempt: Some(*attempt), offset: None };
        let marks = master.logs.times(*run, query).await?;
        off_loop(move || self.whole(&log, &marks)).await?.map_err(unreadable)
    }

    fn href(&self, change: impl FnOnce(RunQuery) -> RunQuery) -> String {
        links::with_query(&links::run(self.page), change(self.here.clone()))
    }

    fn whole(&self, log: &Log, marks: &[LogMark]) -> io::Result<Markup> {
        if log.length() == 0 {
            return Ok(empty(
                if log.is_over { "It printed nothing." } else { "It has printed nothing so far." },
                html! {},
            ));
        }
        let RunQuery { from, until, around, find, .. } = &self.asked;
        let needle = find.as_deref().and_then(Needle::new);
        let (lines, scroll) = match (&needle, around, from) {
            (Some(needle), None, _) => (self.hits(log, needle)?, None),
            (_, Some(place), _) => {
                (self.excerpt(log, marks, excerpts::around(log, *place)?, needle.as_ref()), None)
            }
            (_, _, Some(start)) => (self.excerpt(log, marks, excerpts::from(log, *start)?, None), None),
            _ => (
                self.excerpt(log, marks, excerpts::until(log, until.unwrap_or(u64::MAX))?, None),
                Some(if until.is_some() { "bottom" } else { "follow" }),
            ),
        };
        let LogRef { run, task, attempt } = &self.log;
        let download = links::with_query(
            &format!("/api/v1/runs/{run}/log"),
            [("task", &**task), ("attempt", &attempt.to_string())],
        );
        // Another part of a log is another element, and so starts with its own scroll position.
        let id = id("log", &format!("{download}{:?}", (from, until, around, find)));
        Ok(html! {
            .toolbar {
                form data-soft="enter" role="search" { (tasks::hidden_fields(self.here.clone())) (search_field("find", "Search the log", find.as_deref())) }
                @if around.is_some() && find.is_some() { a href=(self.href(|it| RunQuery { find: find.clone(), ..it })) data-soft { "All matches" } }
                span.muted { @if !log.is_over && !self.is_cut_off { span.is-live { span.pulse {} "Live · " } } (size(log.length())) }
                a.button.small href=(self.href(|it| RunQuery { from: Some(0), ..it })) data-soft { "Top" }
                a.button.small href=(self.href(|it| it)) data-soft data-follow { "Bottom" }
                a.button.small href=(download) { (icon("download")) "Download" }
            }
            .log id=(id) data-scroll=[scroll] tabindex="0" role="region" aria-label="Log" { (lines) }
        })
    }

    fn excerpt(
        &self,
        log: &Log,
        marks: &[LogMark],
        excerpt: excerpts::Excerpt,
        needle: Option<&Needle>,
    ) -> Markup {
        let mut terminal = Terminal::new(needle);
        let later = log.length().saturating_sub(excerpt.end());
        html! {
            @if excerpt.start > 0 {
                a.more href=(self.href(|it| RunQuery { until: Some(excerpt.start), ..it })) data-soft { "Earlier (" (size(excerpt.start)) ")" }
            }
            @for (start, line) in excerpt.lines() {
                @let is_sought = self.asked.around.is_some_and(|place| (start..start + line.len() as u64).contains(&place));
                @let time = LogMark::time_of(marks, start).map(|time| format!("{time:.3}"));
                div id={ "at" (start) } data-written=[time] aria-current=[is_sought.then_some("true")] { (terminal.line(line)) }
            }
            @if later > 0 { a.more href=(self.href(|it| RunQuery { from: Some(excerpt.end()), ..it })) data-soft { "Later (" (size(later)) ")" } }
        }
    }

    fn hits(&self, log: &Log, needle: &Needle) -> io::Result<Markup> {
        let began = Instant::now();
        let start = self.asked.from.unwrap_or(0);
        let find = &self.asked.find;
        let hits = excerpts::search(log, start, needle, || began.elapsed() > SEARCH_TIMEOUT)?;
        Ok(html! {
            p role="status" {
                (count(hits.lines.len(), "line")) " with “" (find.as_deref().unwrap_or_default()) "”"
                @if start > 0 || hits.rest.is_some() { " from " (size(start)) " to " (size(hits.rest.unwrap_or(log.length()))) }
            }
            @for (place, line) in &hits.lines {
                a.hit href=(self.href(|it| RunQuery { around: Some(*place), find: find.clone(), ..it })) data-soft { (Terminal::new(Some(needle)).line(&line.bytes)) }
            }
            @if let Some(rest) = hits.rest { a.more href=(self.href(|it| RunQuery { from: Some(rest), find: find.clone(), ..it })) data-soft { "Search on" } }
        })
    }
}
