//! Tests of when the worker reports to its master.

use super::*;
use finback_core::Exit;
use finback_wire::Outcome;
use jiff::tz::TimeZone;
use std::path::Path;
use std::time::Duration;

const TASK: TaskId = TaskId(1);
const DAY_MILLIS: u64 = 24 * 3600 * 1000;

/// A worker with one running task, which it has reported at the time 0.
struct Fixture {
    core: Core,
    attempt: AttemptId,
}

fn at(millis: u64) -> Now {
    let wall = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
    Now { tick: Tick(Duration::from_millis(millis)), wall }
}

impl Fixture {
    fn new() -> Self {
        let mut core = Core::new("worker:1".into(), 1, Registration::Independent, Vec::new(), &at(0));
        core.has_keeper = true;
        let context = Box::new(Context { task_instance_id: TASK, ..Context::default() });
        let record =
            Record::new(Dispatch { task_execution_context: context, ..Dispatch::default() }, Path::new("/"));
        let mut fixture = Self { core, attempt: record.attempt };
        fixture.core.dispatch(record, None, &at(0));
        assert_eq!(fixture.sent_at(0), [Running::CODE]);
        fixture
    }

    fn end(&mut self, outcome: Outcome, millis: u64) {
        self.core.ended(Report::new(self.attempt, outcome, Duration::ZERO), &at(millis));
    }

    /// Advances to this time, and returns the types of the messages that go to the master.
    fn sent_at(&mut self, millis: u64) -> Vec<finback_rpc::TypeCode> {
        self.core.tick(&at(millis));
        let mut sent = Vec::new();
        while let Some(action) = self.core.next_action() {
            match action {
                Action::ToMaster(_, message) => sent.push(message.type_code),
                Action::AnswerKill(_) => sent.push(Killed::CODE),
                _ => {}
            }
        }
        sent
    }
}

#[test]
fn a_quick_result_follows_just_after_the_acknowledgement_of_running() {
    let mut fixture = Fixture::new();
    fixture.end(Outcome::Finished(Exit::Code(0)), 5);
    assert_eq!(fixture.sent_at(900), []);
    fixture.core.acknowledged(TASK, ReportKind::Running, &at(900));
    assert_eq!(fixture.core.next_wake(), Some(at(1100).tick));
    assert_eq!(fixture.sent_at(1100), [TaskResult::CODE]);
    assert_eq!(fixture.core.next_wake(), Some(at(6100).tick));
}

#[test]
fn a_result_does_not_wait_long_for_a_silent_master() {
    let mut fixture = Fixture::new();
    fixture.end(Outcome::Finished(Exit::Code(0)), 5);
    assert_eq!(fixture.sent_at(2999), []);
    assert_eq!(fixture.sent_at(3000), [TaskResult::CODE]);
    fixture.core.acknowledged(TASK, ReportKind::Running, &at(3500));
    assert_eq!(fixture.sent_at(7999), []);
}

#[test]
fn the_result_of_a_longer_task_is_sent_at_once_and_again_for_a_day() {
    let mut fixture = Fixture::new();
    fixture.core.acknowledged(TASK, ReportKind::Running, &at(10));
    fixture.end(Outcome::Finished(Exit::Code(0)), 300);
    assert_eq!(fixture.sent_at(300), [TaskResult::CODE]);
    assert_eq!(fixture.sent_at(DAY_MILLIS - 1_000_000), [TaskResult::CODE]);
    assert_eq!(fixture.sent_at(DAY_MILLIS + 1000), []);
    assert_eq!(fixture.core.outstanding(), (0, 0));
}

#[test]
fn the_result_of_a_killed_task_is_sent_once() {
    let mut fixture = Fixture::new();
    assert!(fixture.core.kill(TASK, &at(10)));
    fixture.end(Outcome::Finished(Exit::Code(143)), 20);
    assert_eq!(fixture.sent_at(20), [TaskResult::CODE, Killed::CODE]);
    assert_eq!((fixture.core.next_wake(), fixture.core.outstanding()), (None, (0, 0)));
}

#[test]
fn a_kill_that_crosses_the_result_ends_its_resending() {
    let mut fixture = Fixture::new();
    fixture.end(Outcome::Finished(Exit::Code(0)), 4000);
    assert_eq!(fixture.sent_at(4000), [TaskResult::CODE]);
    assert!(fixture.core.kill(TASK, &at(4001)));
    assert_eq!(fixture.sent_at(4001), [TaskResult::CODE, Killed::CODE]);
    assert_eq!((fixture.core.next_wake(), fixture.core.outstanding()), (None, (0, 0)));
}
