//! A backfill is a run with one task, which calls the workflow for each past firing. So it is stored, followed,
//! cancelled and retried like any other.

use crate::history::{Firing, History, Standing, StreamOrigin, Timetable, firing_status};
use crate::records::{BackfillItem as Item, backfill_name};
use crate::store::{RunStore, load_open_run};
use crate::triggers::{HIDDEN_FAULT, success_payload};
use crate::{CommandError, Due, Now, RunSpec, WorkflowState};
use finback_api::{Backfill, BackfillPlan};
use finback_core::{FiringState, Trigger};
use finback_workflow::expression::{Data, Json, Template};
use finback_workflow::schedule::midnight;
use finback_workflow::triggers::{Decision, EventScope};
use finback_workflow::{
    Action, BackfillCall, Call, Fan, Flow, Settings, Task, Variables, Workflow, limits, nearest,
};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::ops::Range;
use std::sync::Arc;

const MAX_RUNS: usize = 50_000;
/// With `missing`, so many firings may be looked at.
const MAX_FIRINGS: usize = 2_000_000;
const MAX_AT_ONCE: u32 = 1000;
const MOMENT: SignedDuration = SignedDuration::from_nanos(1);

/// What a backfill would do, and the spec of its run.
pub struct Planned {
    pub plan: BackfillPlan,
    /// It has none if there is nothing to do, and this then says why.
    pub spec: Result<RunSpec, String>,
}

struct Planner<'a, S> {
    state: &'a WorkflowState,
    timetable: &'a Timetable,
    request: &'a Backfill,
    zone: TimeZone,
    history: History<'a, S>,
    now: Now,
}

/// A workflow without firings gets a run for each day, at midnight in its own zone or else in `zone`.
pub fn plan(
    state: &WorkflowState,
    request: &Backfill,
    zone: &TimeZone,
    store: &impl RunStore,
    now: Now,
) -> Result<Planned, CommandError> {
    check(&state.definition.workflow, request).map_err(CommandError::Invalid)?;
    let made_up = state.timetable.is_empty().then(|| state.timetable.for_backfill(zone));
    let made_up = made_up.transpose().map_err(CommandError::Invalid)?;
    let timetable = made_up.as_ref().unwrap_or(&state.timetable);
    let zone = timetable.zone.clone().unwrap_or(TimeZone::UTC);
    Planner { state, timetable, request, zone, history: History::new(store, now.wall), now }.plan()
}

fn check(target: &Workflow, request: &Backfill) -> Result<(), String> {
    if !(1..=MAX_AT_ONCE).contains(&request.parallel.unwrap_or(1)) {
        return Err(format!("a backfill has 1 to {MAX_AT_ONCE} runs at once"));
    }
    if !request.missing && (request.from.is_none() || request.to.is_none()) {
        return Err("a backfill needs `from` and `to`, or `missing`".into());
    }
    let is_trial = |(name, value): &(&String, &String)| {
        let is_scheduled = target.schedules.iter().any(|schedule| schedule.params.get(*name) == Some(value));
        !is_scheduled && matches!(target.params.get(*name), Some(Some(default)) if default != *value)
    };
    if let Some((name, _)) = request.params.iter().find(is_trial).filter(|_| request.missing) {
        return Err(format!(
            "runs with another `{name}` than its default are trials, and fill no hole; leave it out"
        ));
    }
    let Some(name) = &request.from_task else { return Ok(()) };
    if !request.params.is_empty() {
        return Err("runs that go on from a task keep their parameters; leave out one or the other".into());
    }
    if target.tasks.iter().any(|task| *task.name == **name) {
        return Ok(());
    }
    let hint = nearest(name, target.tasks.iter().map(|task| &*task.name))
        .map(|near| format!("; did you mean `{near}`?"));
    Err(format!("`{}` has no task `{name}`{}", target.name, hint.unwrap_or_default()))
}

impl<S: RunStore> Planner<'_, S> {
    fn plan(&self) -> Result<Planned, CommandError> {
        let times = self.times()?;
        let mut plan = BackfillPlan { firings: Vec::new(), left_out: Vec::new() };
        let mut items = Vec::new();
        let mut count = 0;
        for date in self.timetable.dates_within(&times) {
            // Later firings are the schedule's own.
            let is_wanted = |it: &&Standing| {
                times.contains(&it.firing.time)
                    && it.firing.due_at <= self.now.wall
                    && self.is_in_lane(&it.firing)
            };
            for standing in self.history.day(self.timetable, date)?.iter().filter(is_wanted) {
                count += 1;
                let status = firing_status(self.state, self.timetable, standing, &self.history)?;
                if self.request.missing && !status.state.is_hole() {
                    continue;
                }
                match self.item(standing)? {
                    Some(item) => {
                        items.push((standing.firing.time, item));
                        plan.firings.push(status);
                    }
                    None => plan.left_out.push(status),
                }
            }
            if items.len() + plan.left_out.len() > MAX_RUNS || count > MAX_FIRINGS {
                return Err(CommandError::Invalid(format!(
                    "that is more than the limit of {MAX_RUNS} runs; take a shorter range"
                )));
            }
        }
        // Schedules in different zones have overlapping days.
        items.sort_by_key(|&(time, _)| time);
        let spec = if items.is_empty() {
            Err(self.why_empty(&plan, &times))
        } else {
            Ok(self
                .spec(items.into_iter().map(|(_, item)| item).collect(), &times)
                .map_err(CommandError::Invalid)?)
        };
        Ok(Planned { plan, spec })
    }

    fn times(&self) -> Result<Range<Timestamp>, CommandError> {
        let Backfill { from, to, .. } = self.request;
        let instant = |text: &str| {
            let due = Due::parse(text, &self.zone).map_err(CommandError::Invalid)?;
            due.at.parse::<Timestamp>().map_err(|error| CommandError::Invalid(error.to_string()))
        };
        let just_after = |time: Timestamp| time.checked_add(MOMENT).unwrap_or(time);
        let start = match from {
            Some(text) => instant(text)?,
            None => self.beginning()?,
        };
        let end = match to
            .as_ref()
            .map(|text| (text, Date::strptime("%F", text.trim()).and_then(Date::tomorrow)))
        {
            Some((_, Ok(next_day))) => instant(&next_day.to_string())?,
            Some((text, Err(_))) => just_after(instant(text)?),
            None => Timestamp::MAX,
        };
        if let (Some(from), Some(to), true) = (from, to, end <= start) {
            return Err(CommandError::Invalid(format!(
                "the range ends before it starts; swap {from} and {to}"
            )));
        }
        Ok(start..end.min(just_after(self.now.wall)).max(start))
    }

    /// The start of the first day that the workflow's calendar has.
    fn beginning(&self) -> Result<Timestamp, CommandError> {
        let created_at = self.state.record.created_at.unwrap_or(self.now.wall);
        let first_due = self.timetable.dates_due_within(&(created_at..self.now.wall)).pop_first();
        let first_run = self.history.store.first_date(&self.state.record.name)?;
        let first = first_due.into_iter().chain(first_run).min();
        Ok(first.and_then(|date| midnight(date, &self.zone)).unwrap_or(self.now.wall))
    }

    /// Parameters that are those of some schedules choose the firings of those.
    fn is_in_lane(&self, firing: &Firing) -> bool {
        let schedules = &self.timetable.workflow.schedules;
        let agrees = |index: usize| {
            self.request
                .params
                .iter()
                .all(|(name, value)| schedules[index].params.get(name).is_none_or(|own| own == value))
        };
        match self.timetable.origin(firing) {
            StreamOrigin::Schedule(index) => agrees(index) || !(0..schedules.len()).any(agrees),
            _ => true,
        }
    }

    /// Whether the firing is a hole because its sources have one. A run for it would build on what is not there.
    fn has_hole_upstream(&self, firing: &Firing) -> Result<bool, CommandError> {
        let StreamOrigin::Trigger(index) = self.timetable.origin(firing) else { return Ok(false) };
        let Some(after) = self.timetable.workflow.triggers[index].after() else { return Ok(false) };
        let mut sources = self.history.sources_of(self.timetable, firing)?;
        sources.retain(|(source, _)| after.workflows.contains(&source.workflow.name));
        let mut done = 0;
        for (source, standing) in &sources {
            done += usize::from(self.history.state(source, standing)? == FiringState::Done);
        }
        Ok(if after.per.is_some() { done < sources.len() } else { done == 0 })
    }

    /// `None` if the firing lacks the run that it would go on from, or the successes upstream that it needs.
    fn item(&self, standing: &Standing) -> Result<Option<Item>, CommandError> {
        let firing = &standing.firing;
        if self.request.missing && self.has_hole_upstream(firing)? {
            return Ok(None);
        }
        let due = self.timetable.due(firing);
        let zone = due.timezone.as_ref().filter(|_| *self.timetable.zone_of(firing) != self.zone);
        let at = format!("{}{}", due.at, zone.map(|name| format!("[{name}]")).unwrap_or_default());
        if self.request.from_task.is_some() {
            let run = standing.run.filter(|run| run.is_kept && run.state.is_final());
            let record = run.map(|run| self.history.store.record(run.id)).transpose()?.flatten();
            // A called run belongs to its caller.
            let record = record.filter(|record| record.trigger != Trigger::Workflow && !record.is_open());
            return Ok(record.map(|record| Item { at, run: Some(record.id), ..Item::default() }));
        }
        let params = match self.timetable.origin(firing) {
            StreamOrigin::Schedule(index) => Some(self.timetable.workflow.schedules[index].params.clone()),
            StreamOrigin::Trigger(index) => self.filled_by(index, firing)?,
            StreamOrigin::Nothing => Some(Variables::new()),
        };
        let lane = firing.lane.filter(|_| self.timetable.has_several_lanes());
        Ok(params.map(|params| Item { at, params, lane, run: None }))
    }

    /// The parameters that the trigger would fill, from the source's latest success if it names that.
    fn filled_by(&self, index: usize, firing: &Firing) -> Result<Option<Variables>, CommandError> {
        let mut trigger = self.timetable.workflow.triggers[index].clone();
        trigger.params.retain(|name, _| !self.request.params.contains_key(name));
        trigger.condition = None;
        let mut payload = Json::Null;
        if trigger.has_expressions() && trigger.after().is_some_and(|after| after.per.is_none()) {
            let mut sources = self.history.sources_of(self.timetable, firing)?.into_iter();
            let is_own = |source: &Timetable| {
                trigger.after().is_some_and(|after| after.workflows.contains(&source.workflow.name))
            };
            let success = sources
                .find_map(|(source, standing)| standing.success.filter(|run| run.is_kept && is_own(source)));
            let Some(success) = success else { return Ok(None) };
            let run = load_open_run(self.history.store, success.id, self.now)?;
            let is_own = run.project() == self.timetable.workflow.project();
            let outputs = run.outputs().map_err(|fault| if is_own { fault } else { HIDDEN_FAULT.into() });
            payload = success_payload(&run, outputs.map_err(CommandError::Invalid)?, is_own);
        }
        let due = self.timetable.due(firing);
        match trigger.decide(&EventScope { payload: &payload, scheduled_at: due.time() }) {
            Decision::Start(params) => Ok(Some(params)),
            Decision::Ignore(fault) | Decision::Fail(fault) => {
                Err(CommandError::Invalid(format!("for {}: {fault}", due.at)))
            }
        }
    }

    fn days(&self, times: &Range<Timestamp>) -> String {
        let day = |time: Timestamp| self.zone.to_datetime(time).date();
        format!(
            "{} to {}",
            day(times.start),
            day(times.end.checked_sub(MOMENT).unwrap_or(times.end).max(times.start))
        )
    }

    fn why_empty(&self, plan: &BackfillPlan, times: &Range<Timestamp>) -> String {
        let name = &self.state.record.name;
        let range = match (&self.request.from, &self.request.to) {
            (Some(from), Some(to)) => format!("{from} to {to}"),
            _ => self.days(times),
        };
        match (&plan.left_out[..], &self.request.from_task) {
            ([], _) if self.request.missing => {
                format!("`{name}` has no missing, failed or stale firing from {range}")
            }
            ([], _) => format!("`{name}` has no past firing from {range}"),
            (_, Some(_)) => format!(
                "no firing of `{name}` from {range} has a finished run to go on from; backfill them whole"
            ),
            (_, None) => format!(
                "the firings of `{name}` from {range} need successes upstream that are not there; backfill its sources"
            ),
        }
    }

    fn spec(&self, mut items: Vec<Item>, times: &Range<Timestamp>) -> Result<RunSpec, String> {
        let Backfill { params, parallel, from_task, no_downstream, no_cache, missing, .. } = self.request;
        let target = &self.state.definition.workflow;
        let mut given = params.clone();
        // Items that are only times give their tasks names that people can read.
        if target.schedules.iter().any(|it| items.iter().all(|item| item.params == it.params)) {
            given = items[0].params.clone().into_iter().chain(given).collect();
            for item in &mut items {
                item.params.clear();
            }
        }
        for item in items.iter().filter(|item| item.run.is_none()) {
            target
                .bind(&item.params.clone().into_iter().chain(given.clone()).collect())
                .map_err(|error| error.to_string())?;
        }
        let list = serde_json::Value::from_iter(items.iter().map(Item::to_json)).to_string();
        if list.len() > limits::EXPRESSION_BYTES {
            return Err(
                "the parameters of that many runs are too large together; take a shorter range".into()
            );
        }
        let call = Call {
            workflow: target.name.clone(),
            params: given.iter().map(|(name, value)| (name.clone(), Template::literal(value))).collect(),
            at: None,
            backfill: Some(BackfillCall {
                from_task: from_task.clone(),
                no_downstream: *no_downstream,
                no_cache: *no_cache,
            }),
        };
        let flow = Flow {
            fan: Some(Fan::List(Data::Raw(list))),
            parallel: Some(parallel.unwrap_or(1)),
            ..Flow::default()
        };
        let task = Task {
            name: target.name.local.clone(),
            action: Action::Call(Box::new(call)),
            needs: Box::default(),
            settings: 0,
            flow: Some(Box::new(flow)),
        };
        let mut days = self.days(times);
        days.extend(missing.then_some(" missing"));
        days.extend(from_task.as_ref().map(|task| format!(" from {task}")));
        let workflow = Workflow {
            name: backfill_name(&target.name),
            description: crate::records::subject(Some(days), params.iter()).as_deref().map(str::to_owned),
            alerts: target.alerts.clone(),
            settings: vec![Settings::default()],
            tasks: vec![task],
            ..Workflow::default()
        };
        Ok(RunSpec::new(Arc::new(workflow), Variables::new(), Due::new(times.start, &self.zone)))
    }
}
