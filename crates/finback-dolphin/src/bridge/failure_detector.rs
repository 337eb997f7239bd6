//! Decides whether a worker has vanished. The protocol has no way to ask about a task, so this goes by what can be
//! observed.

use finback_core::time::Tick;
use std::time::Duration;

/// How long a task may go without a first report. It may be waiting in a worker's queue, which the worker does not
/// report.
const START_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Observation {
    /// The worker has reported on this task.
    Report,
    /// The hub is back, and no report could arrive while it was away.
    HubReturned,
    /// The worker reported on some task at this time.
    HeardAt(Tick),
    /// The task waits behind others that the worker runs.
    Queued,
    Connected,
    Disconnected,
    /// Nothing listens, so the worker's process has ended.
    Refused,
    Unreachable,
    LogAnswered,
    LogUnanswered,
}

pub struct FailureDetector {
    timeout: Duration,
    /// When the task was dispatched. The first report clears this.
    dispatched_at: Option<Tick>,
    /// A Java worker ignores requests for logs outside its own folder, so silence counts only after an answer.
    serves_log: bool,
    /// Since when the worker may have lost the task. Only a report disproves that.
    suspected_since: Option<Tick>,
    silent_since: Option<Tick>,
}

impl FailureDetector {
    pub fn new(timeout: Duration, now: Tick) -> Self {
        Self {
            timeout,
            dispatched_at: Some(now),
            serves_log: false,
            suspected_since: None,
            silent_since: None,
        }
    }

    pub fn note(&mut self, observation: Observation, now: Tick) {
        match observation {
            Observation::Report => {
                self.dispatched_at = None;
                self.suspected_since = None;
                self.silent_since = None;
            }
            Observation::HubReturned => {
                for since in [&mut self.dispatched_at, &mut self.suspected_since].into_iter().flatten() {
                    *since = now;
                }
            }
            Observation::HeardAt(at) => self.silent_since = self.silent_since.map(|since| since.max(at)),
            Observation::Queued => self.dispatched_at = self.dispatched_at.map(|_| now),
            Observation::Connected => self.silent_since = self.silent_since.filter(|_| self.serves_log),
            Observation::LogAnswered => {
                self.serves_log = true;
                self.silent_since = None;
            }
            Observation::Disconnected if self.dispatched_at.is_none() => {}
            Observation::Disconnected | Observation::Refused => {
                self.suspected_since.get_or_insert(now);
            }
            Observation::LogUnanswered if !self.serves_log => {}
            Observation::LogUnanswered | Observation::Unreachable => {
                self.silent_since.get_or_insert(now);
            }
        }
    }

    /// Says what has become of the worker, if the task must count as lost.
    pub fn verdict(&self, now: Tick) -> Option<&'static str> {
        let has_lasted = |since: Option<Tick>, limit| since.is_some_and(|since| now.since(since) >= limit);
        if has_lasted(self.suspected_since, self.timeout) {
            Some("has stopped or restarted")
        } else if has_lasted(self.silent_since, self.timeout) {
            Some("does not answer")
        } else if has_lasted(self.dispatched_at, START_TIMEOUT) {
            Some("has not started it in 10 minutes, or cannot reach the bridge")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Observation::*;
    use super::*;

    #[test]
    fn only_lasting_trouble_loses_a_task() {
        let is_lost = |observations: &[Observation]| {
            let mut detector = FailureDetector::new(Duration::from_secs(30), Tick::default());
            for &observation in observations {
                detector.note(observation, Tick::default());
            }
            assert_eq!(detector.verdict(Tick(Duration::from_secs(29))), None);
            detector.verdict(Tick(Duration::from_secs(30))).is_some()
        };
        assert!(
            !is_lost(&[])
                && !is_lost(&[Report, LogUnanswered])
                && !is_lost(&[Report, Disconnected, Unreachable, Connected])
        );
        assert!(!is_lost(&[Report, Disconnected, Refused, Connected, Report]));
        assert!(is_lost(&[Disconnected, Connected]) && is_lost(&[Report, Refused, Connected, LogAnswered]));
        assert!(is_lost(&[Report, LogAnswered, LogUnanswered, Connected]) && is_lost(&[Report, Unreachable]));
    }

    #[test]
    fn reports_on_other_tasks_show_that_a_worker_lives_but_not_that_it_has_this_one() {
        let at = |seconds| Tick(Duration::from_secs(seconds));
        let after = |observations: &[Observation]| {
            let mut detector = FailureDetector::new(Duration::from_secs(30), at(0));
            for &observation in observations {
                detector.note(observation, at(0));
            }
            detector.note(HeardAt(at(590)), at(600));
            detector.note(Queued, at(600));
            detector
        };
        let slow = after(&[Report, LogAnswered, LogUnanswered]);
        assert_eq!((slow.verdict(at(619)), slow.verdict(at(620))), (None, Some("does not answer")));
        assert!(after(&[]).verdict(at(1199)).is_none() && after(&[]).verdict(at(1200)).is_some());
        assert_eq!(after(&[Report, Refused]).verdict(at(600)), Some("has stopped or restarted"));
    }
}
