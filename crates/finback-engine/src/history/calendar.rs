//! A workflow's days, as users see them.

use super::{History, Standing, StreamOrigin, Timetable};
use crate::store::{RunStore, StoreFault};
use crate::{CommandError, WorkflowState};
use finback_api::{CalendarQuery, DayStatus, FiringCounts, FiringStatus};
use finback_core::FiringState;
use finback_workflow::Variables;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const DEFAULT_DAYS: i32 = 28;
const MAX_DAYS: i32 = 400;
/// Once so many runs or firings have been read, earlier days are left out.
const MAX_EFFORT: usize = 200_000;

/// The days that have firings, oldest first. Those from before the workflow and its first run are left out.
pub fn calendar(
    state: &WorkflowState,
    query: &CalendarQuery,
    store: &impl RunStore,
    now: Timestamp,
) -> Result<Vec<DayStatus>, CommandError> {
    let timetable = &*state.timetable;
    let today = timetable.zone.as_ref().unwrap_or(&TimeZone::UTC).to_datetime(now).date();
    let last = query.to.unwrap_or(today);
    let first = query.from.unwrap_or(last.saturating_sub(Span::new().days(DEFAULT_DAYS - 1)));
    if !(0..MAX_DAYS).contains(&(last - first).get_days()) {
        return Err(CommandError::Invalid(format!(
            "a calendar has 1 to {MAX_DAYS} days, and ends after it starts"
        )));
    }
    let first_run = store.first_date(&timetable.workflow.name)?;
    let created_at = state.record.created_at.unwrap_or(now);
    let history = History::new(store, now);
    let mut days = Vec::new();
    for date in std::iter::successors(Some(last), |date| date.yesterday().ok()) {
        if date < first || history.effort.get() > MAX_EFFORT {
            break;
        }
        let has_begun = first_run.is_some_and(|first| first <= date)
            || timetable.firings_on(date).iter().any(|firing| firing.due_at >= created_at);
        if !has_begun {
            continue;
        }
        let mut day = DayStatus {
            date,
            state: FiringState::Done,
            counts: FiringCounts::default(),
            firings: Vec::new(),
        };
        let standings = history.day(timetable, date)?;
        for standing in &*standings {
            let status = firing_status(state, timetable, standing, &history)?;
            *day.counts.of(status.state) += 1;
            day.state = day.state.min(status.state);
            if query.firings {
                day.firings.push(status);
            }
        }
        if !standings.is_empty() {
            days.push(day);
        }
    }
    days.reverse();
    Ok(days)
}

pub(crate) fn firing_status(
    workflow: &WorkflowState,
    timetable: &Timetable,
    standing: &Standing,
    history: &History<impl RunStore>,
) -> Result<FiringStatus, StoreFault> {
    let Standing { firing, run, .. } = standing;
    let mut state = history.state(timetable, standing)?;
    let mut params = Variables::new();
    if let StreamOrigin::Schedule(index) = timetable.origin(firing) {
        params.clone_from(&timetable.workflow.schedules[index].params);
        let record = &workflow.record;
        if state == FiringState::Missing
            && !record.paused
            && record.cursor_of(index).has_yet_to_start(firing.time)
        {
            state = FiringState::Coming;
        }
    }
    let run = run.filter(|run| run.is_kept).map(|run| run.id);
    Ok(FiringStatus { scheduled_at: timetable.due(firing).at, params, state, run })
}
