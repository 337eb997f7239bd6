//! `finback calendar`: which of a workflow's days are whole.

use crate::client::Client;
use crate::ui::{self, Channel, shell_word, starts};
use finback_api::{CalendarQuery, DayStatus, FiringStatus};
use finback_core::{FiringState, TaskState};
use finback_workflow::some_of;
use jiff::civil::Date;

const DAYS_IN_BRIEF: usize = 7;
const FIRINGS_NAMED: usize = 6;

#[derive(clap::Args)]
pub struct Calendar {
    /// A stored workflow
    name: String,
    /// The first day [default: 27 days before the last]
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
    /// List each firing with its run
    #[arg(long)]
    firings: bool,
    /// Print JSON, which has each day's firings
    #[arg(long)]
    json: bool,
}

impl Calendar {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        const NONE: &str =
            "it has no firing on those days, or they are from before it was applied and first ran";
        let days = client
            .calendar(&self.name, &CalendarQuery { from: self.from, to: self.to, firings: true })
            .await?;
        if self.firings && !self.json {
            return Ok(list_firings(&Vec::from_iter(days.into_iter().flat_map(|day| day.firings)), NONE)?);
        }
        let row =
            |day: &DayStatus| [day.date.to_string(), styled(day.state), day.counts.to_string(), holes(day)];
        ui::list(&days, self.json, NONE, ["DAY", "STATE", "FIRINGS", "HOLES"], row)?;
        if let Some(hint) = way_out(&self.name, &days).filter(|_| !self.json) {
            let workflow = client.workflow(&self.name).await?;
            let has_firings = !workflow.schedules.is_empty() || workflow.follows_others();
            let retry =
                format!("to mend those: finback retry --workflow {} --failed", shell_word(&self.name));
            ui::note(if has_firings { hint } else { retry });
        }
        Ok(())
    }
}

pub fn list_firings(firings: &[FiringStatus], if_empty: &str) -> std::io::Result<()> {
    let row = |it: &FiringStatus| {
        let run = it.run.map(|run| run.to_string()).unwrap_or_default();
        [format!("{}{}", it.scheduled_at, starts::with(&it.params)), styled(it.state), run]
    };
    ui::list(firings, false, if_empty, ["FIRING", "STATE", "RUN"], row)
}

/// The lines that `show` has of the latest days.
pub async fn brief(client: &Client, name: &str) -> anyhow::Result<Vec<String>> {
    let days = client.calendar(name, &CalendarQuery { firings: true, ..CalendarQuery::default() }).await?;
    let Some(first) = days.first() else { return Ok(Vec::new()) };
    let mut total = finback_api::FiringCounts::default();
    for firing in days.iter().flat_map(|day| &day.firings) {
        *total.of(firing.state) += 1;
    }
    let mut lines = vec![format!("firings since {}: {total}", first.date)];
    let with_holes: Vec<_> = days.iter().rev().filter(|day| day.state.is_hole()).collect();
    lines.extend(with_holes.iter().take(DAYS_IN_BRIEF).map(|day| format!("  {}: {}", day.date, holes(day))));
    if with_holes.len() > DAYS_IN_BRIEF {
        lines.push(format!(
            "  and {}; see finback calendar {}",
            ui::count(with_holes.len() - DAYS_IN_BRIEF, "earlier day"),
            shell_word(name)
        ));
    }
    lines.extend(way_out(name, &days).map(|hint| format!("  {hint}")));
    Ok(lines)
}

fn way_out(name: &str, days: &[DayStatus]) -> Option<String> {
    let with_holes = || days.iter().filter(|day| day.state.is_hole()).map(|day| day.date);
    let range = format!("--from {} --to {}", with_holes().next()?, with_holes().next_back()?);
    Some(format!("to run those: finback backfill {} --missing {range}", shell_word(name)))
}

fn holes(day: &DayStatus) -> String {
    let name = |firing: &&FiringStatus| {
        let clock = firing.scheduled_at.get(11..19).unwrap_or_default();
        format!(
            "{} {}{}",
            clock.strip_suffix(":00").unwrap_or(clock),
            firing.state,
            starts::with(&firing.params).replacen(',', "", 1)
        )
    };
    let holes: Vec<_> = day.firings.iter().filter(|firing| firing.state.is_hole()).collect();
    some_of(holes.iter().map(name), FIRINGS_NAMED, holes.len())
}

fn styled(state: FiringState) -> String {
    let like = match state {
        FiringState::Failed => TaskState::Failed,
        FiringState::Missing | FiringState::Stale => TaskState::Skipped,
        FiringState::Running => TaskState::Running,
        FiringState::Coming => TaskState::Waiting,
        FiringState::Done => TaskState::Succeeded,
    };
    Channel::Stdout.task_style(like).apply_to(state).to_string()
}
