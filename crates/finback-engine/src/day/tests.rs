//! Tests of what `wait_for_run` finds for a day.

use super::*;
use crate::RunOfDay;
use finback_workflow::schedule::{Rule, Schedule};
use finback_workflow::{Name, Workflow};

fn at(clock: &str) -> Timestamp {
    format!("2026-03-02T{clock}+01:00").parse().unwrap()
}

/// A schedule in Berlin that has got to noon of Monday, 2 March 2026.
fn schedule(cron: &str) -> ScheduleState {
    let schedule =
        Schedule { timezone: Some("Europe/Berlin".into()), ..Schedule::new(Rule::Cron(cron.into())) };
    let workflow = Workflow { schedules: vec![schedule], ..Workflow::default() };
    let timetable = Arc::new(Timetable::new(Arc::new(workflow), BTreeMap::new()));
    ScheduleState { timetable, record: WorkflowRecord::new(Name::in_default("load"), at("12:00")) }
}

/// Each run is its time and `ok`, `failed` or `trial`. Their ids count from 0.
fn stored(runs: &[(&str, &str)]) -> StoredDay {
    let run = |(id, &(clock, how)): (u64, &(&str, &str))| RunOfDay {
        id: RunId::from_bits(id),
        scheduled_at: at(clock),
        state: if how == "failed" { RunState::Failed } else { RunState::Succeeded },
        overrides_defaults: how == "trial",
        lane: None,
        variant: None,
        began_at: at(clock),
        finished_at: Some(at(clock)),
        is_kept: true,
    };
    StoredDay {
        runs: (0..).zip(runs).map(run).collect(),
        applied_at: Some("2026-01-01T00:00Z".parse().unwrap()),
    }
}

fn judge(source: impl Into<Option<ScheduleState>>, stored: &StoredDay, wanted: Wanted) -> String {
    let source = source.into().map_or(Source::Unscheduled, |state| Source::Scheduled(Box::new(state)));
    let day = Day { workflow: Name::in_default("load"), date: jiff::civil::date(2026, 3, 2) };
    let answer = DayQuestion { day, source, wanted: vec![wanted] }.answer(stored);
    match &answer.findings[&wanted] {
        Finding::Met(run) => format!("met by {}", (0..).find(|&id| RunId::from_bits(id) == *run).unwrap()),
        Finding::Missing(text) => text.to_string(),
        Finding::Hopeless(text) => format!("fails: {text}"),
    }
}

#[test]
fn by_default_it_needs_every_firing_so_far_and_at_least_the_first() {
    let six_hourly = || schedule("0 3-23/6 * * *");
    let day = stored(&[("03:00", "ok"), ("09:00", "failed")]);
    assert_eq!(judge(six_hourly(), &day, Wanted::UpTo(at("00:00"))), "met by 0");
    assert_eq!(judge(six_hourly(), &day, Wanted::UpTo(at("08:59"))), "met by 0");
    assert_eq!(
        judge(six_hourly(), &day, Wanted::UpTo(at("09:00"))),
        "waiting for 1 of 2 firings of `load` on 2026-03-02: 09:00 (failed)"
    );
    assert_eq!(
        judge(six_hourly(), &day, Wanted::WholeDay),
        "waiting for 3 of 4 firings of `load` on 2026-03-02: 09:00 (failed), 15:00, 21:00"
    );
    assert_eq!(judge(six_hourly(), &day, Wanted::AnyRun), "met by 0");
    let mended = stored(&[("03:00", "ok"), ("09:00", "ok"), ("09:00", "failed")]);
    assert_eq!(judge(six_hourly(), &mended, Wanted::UpTo(at("10:00"))), "met by 1");
}

#[test]
fn a_time_of_day_means_that_firing() {
    let day = stored(&[("05:00", "failed"), ("06:00", "ok")]);
    let hourly = || schedule("@hourly");
    assert_eq!(judge(hourly(), &day, Wanted::Firing(at("06:00"))), "met by 1");
    assert_eq!(
        judge(hourly(), &day, Wanted::Firing(at("05:00"))),
        "waiting for the firing of `load` on 2026-03-02 at 05:00 (failed)"
    );
    assert!(judge(hourly(), &day, Wanted::Firing(at("06:30"))).starts_with(
        "fails: `load` has no firing at 2026-03-02T06:30:00+01:00; name one such as 2026-03-02T06:00:00+01:00"
    ));
    assert_eq!(judge(None, &day, Wanted::Firing(at("06:00"))), "met by 1");
    assert!(judge(None, &day, Wanted::Firing(at("05:00"))).starts_with("waiting for a successful run"));
}

#[test]
fn a_run_that_overrode_a_default_counts_only_for_any() {
    let day = stored(&[("15:00", "trial")]);
    for source in [None, Some(schedule("0 15 * * *"))] {
        let text = judge(source.clone(), &day, Wanted::UpTo(at("16:00")));
        assert!(text.starts_with("waiting") && text.ends_with("overrode a default parameter"), "{text}");
        assert_eq!(judge(source, &day, Wanted::AnyRun), "met by 0");
    }
}

#[test]
fn any_run_of_the_day_stands_for_its_only_firing() {
    let nightly = || schedule("0 2 * * *");
    assert_eq!(
        judge(nightly(), &stored(&[("02:00", "failed"), ("09:12", "ok")]), Wanted::WholeDay),
        "met by 1"
    );
    assert_eq!(judge(nightly(), &stored(&[("02:00", "ok")]), Wanted::FiringOrDay(at("03:00"))), "met by 0");
    assert!(judge(nightly(), &stored(&[("02:00", "ok")]), Wanted::Firing(at("03:00"))).starts_with("fails"));
    assert!(judge(nightly(), &stored(&[("00:00", "failed")]), Wanted::WholeDay).ends_with("02:00 (failed)"));
}

#[test]
fn a_firing_that_will_not_come_fails_the_wait_with_the_way_out() {
    let day = stored(&[("03:00", "ok")]);
    let mut source = schedule("0 3,9 * * *");
    assert!(judge(source.clone(), &day, Wanted::WholeDay).contains("it was paused, or that run"));
    source.record.skipped.push_back(crate::SkippedFirings {
        first: at("09:00"),
        last: at("09:00"),
        count: Some(1),
        reason: crate::SkipReason::Text("it overlapped".into()),
    });
    assert_eq!(
        judge(source.clone(), &day, Wanted::WholeDay),
        "fails: `load` has no run for 09:00 on 2026-03-02: it overlapped; run `finback backfill load --from \
         2026-03-02T09:00:00+01:00 --to 2026-03-02T09:00:00+01:00`, and then retry"
    );
    assert_eq!(judge(source, &day, Wanted::UpTo(at("08:00"))), "met by 0");
    assert!(
        judge(schedule("0 3 * * sun"), &day, Wanted::WholeDay).starts_with("fails: `load` has no firing on")
    );
}

#[test]
fn firings_that_are_owed_or_older_than_the_workflow_are_waited_for() {
    let mut owing = schedule("0 9 * * *");
    owing.record.cursor.owed.push_back(at("09:00"));
    assert!(judge(owing, &stored(&[]), Wanted::WholeDay).ends_with("at 09:00"));
    let applied_late = StoredDay { applied_at: Some(at("12:00")), ..stored(&[]) };
    assert_eq!(
        judge(schedule("@hourly"), &applied_late, Wanted::UpTo(at("07:00"))),
        "waiting for 8 of 8 firings of `load` on 2026-03-02: 00:00 (never ran), 01:00 (never ran), 02:00 (never ran), \
         03:00 (never ran), 04:00 (never ran), 05:00 (never ran) and 2 more; `finback backfill load --from \
         2026-03-02T00:00:00+01:00 --to 2026-03-02T07:00:00+01:00` runs what never ran"
    );
}
