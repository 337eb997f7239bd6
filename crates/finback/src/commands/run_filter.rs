//! The options by which `runs`, `retry` and `cancel` pick runs.

use crate::arguments::{key_value, scheduled_time};
use finback_api::RunsQuery;
use finback_core::{RunState, Trigger};
use finback_workflow::parse_duration;
use jiff::Timestamp;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct RunFilter {
    /// Only runs of this workflow
    #[arg(long = "workflow", value_name = "NAME")]
    named: Option<String>,
    /// Only runs in this state
    #[arg(long)]
    state: Option<RunState>,
    /// The same as --state failed
    #[arg(long, conflicts_with = "state")]
    failed: bool,
    /// Only failed runs that no success has cleared, and that nobody has dismissed
    #[arg(long)]
    failing: bool,
    /// Only runs that began in this way
    #[arg(long)]
    trigger: Option<Trigger>,
    /// Only runs that have each of these words in their id, workflow, user, key, scheduled time, parameters, items or failure
    #[arg(long, value_name = "TEXT")]
    find: Option<String>,
    /// Only runs in which this parameter has exactly this value; it may be repeated
    #[arg(long, short = 'p', value_name = "K=V", value_parser = key_value)]
    param: Vec<(String, String)>,
    /// Only runs that have ended since this date or time, or within a span such as 12h, or that have not ended
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// Only runs that have ended before this date or time, or at least so long ago
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    until: Option<Timestamp>,
}

impl RunFilter {
    pub fn query(&self) -> RunsQuery {
        RunsQuery {
            workflow: self.named.clone(),
            state: self.state.or(self.failed.then_some(RunState::Failed)),
            trigger: self.trigger,
            find: self.find.clone(),
            param: self.param.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            failing: self.failing.then_some(true),
            since: self.since,
            until: self.until,
            ..RunsQuery::default()
        }
    }
}

fn past_time(text: &str) -> Result<Timestamp, String> {
    // A bare number could be seconds or a year.
    let span = parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
    let time = match span {
        Some(span) => Timestamp::now().checked_sub(span).ok(),
        None => scheduled_time(text).ok().and_then(|time| time.parse().ok()),
    };
    time.ok_or_else(|| {
        "write a span such as 12h, a date such as 2026-03-01, or a time such as 2026-03-01T02:00".into()
    })
}
