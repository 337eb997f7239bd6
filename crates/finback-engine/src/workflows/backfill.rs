//! A backfill is a run with one task, which calls the workflow for each past firing. So it is stored, followed,
//! cancelled and retried like any other.

use crate::{Definition, Due, RunSpec};
use finback_api::Backfill;
use finback_workflow::expression::{Data, Template};
use finback_workflow::schedule::{Rule, Schedule};
use finback_workflow::{Action, Call, Fan, Flow, Settings, Task, Variables, Workflow, limits};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

const MAX_RUNS: usize = 50_000;
const MAX_AT_ONCE: u32 = 1000;

/// What the backfills of a workflow are listed under.
pub fn name_for(workflow: &str) -> String {
    format!("{} (backfill)", workflow.chars().take(limits::NAME_CHARS).collect::<String>())
}

/// A workflow without a schedule gets a run for each day, at midnight in `zone`.
pub fn spec(
    definition: &Definition,
    request: &Backfill,
    zone: &TimeZone,
    now: Timestamp,
) -> Result<RunSpec, String> {
    let target = &definition.workflow;
    target.bind(&request.params).map_err(|error| error.to_string())?;
    let parallel = request.parallel.unwrap_or(1);
    if !(1..=MAX_AT_ONCE).contains(&parallel) {
        return Err(format!("a backfill has 1 to {MAX_AT_ONCE} runs at once"));
    }
    let daily = Schedule {
        timezone: zone.iana_name().map(str::to_owned),
        ..Schedule::new(Rule::Cron("@daily".into()))
    };
    let calendar = target.schedule.as_ref().unwrap_or(&daily).calendar()?;
    let instant = |text: &str| {
        Due::parse(text, &calendar.zone)?.at.parse::<Timestamp>().map_err(|error| error.to_string())
    };
    let just_before = |time: Timestamp| time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time);
    let from = instant(&request.from)?;
    let to = match Date::strptime("%F", request.to.trim()).and_then(Date::tomorrow) {
        Ok(next_day) => just_before(instant(&next_day.to_string())?),
        Err(_) => instant(&request.to)?,
    };
    if to < from {
        return Err(format!("the range ends before it starts; swap {} and {}", request.from, request.to));
    }

    // Later firings are the schedule's own.
    let firings = calendar.firings_after(just_before(from)).take_while(|&time| time <= to.min(now));
    let times: Vec<_> = firings.take(MAX_RUNS + 1).map(|time| calendar.show(time)).collect();
    if times.is_empty() {
        return Err(format!("`{}` has no past firing from {} to {}", target.name, request.from, request.to));
    } else if times.len() > MAX_RUNS {
        return Err(format!("that is more than the limit of {MAX_RUNS} runs; take a shorter range"));
    }

    let day = |time| calendar.zone.to_datetime(time).date();
    let days = format!("{} to {}", day(from), day(to.min(now)));
    let params =
        request.params.iter().map(|(name, value)| (name.clone(), Template::literal(value))).collect();
    let call = Call { workflow: target.name.clone(), params, at: Some(Template::new("{{ item }}")?.0) };
    let list = Data::Raw(serde_json::Value::from(times).to_string());
    let task = Task {
        name: target.name.as_str().into(),
        action: Action::Call(Box::new(call)),
        needs: Box::default(),
        settings: 0,
        flow: Some(Box::new(Flow {
            fan: Some(Fan::List(list)),
            parallel: Some(parallel),
            ..Flow::default()
        })),
    };
    let workflow = Workflow {
        name: name_for(&target.name),
        description: crate::records::subject(Some(days), request.params.iter()).as_deref().map(str::to_owned),
        alerts: target.alerts.clone(),
        settings: vec![Settings::default()],
        tasks: vec![task],
        ..Workflow::default()
    };
    Ok(RunSpec::new(Arc::new(workflow), Variables::new(), Due::new(from, &calendar.zone)))
}
