//! Whether a worker has vanished. The protocol has no way to ask after a task, so this goes by signs.

use finback_core::time::Tick;
use std::time::Duration;

/// A task may wait in a worker's queue, of which that says nothing.
const START_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Sign {
    Report,
    /// The hub was away, and with it any report.
    HubReturned,
    /// The worker reported on some task then.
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

pub struct Vigil {
    patience: Duration,
    /// Until the first report.
    dispatched_at: Option<Tick>,
    /// A Java worker ignores requests for logs outside its own folder, so silence counts only after an answer.
    serves_log: bool,
    /// It may not have the task, which only a report disproves.
    doubted_since: Option<Tick>,
    silent_since: Option<Tick>,
}

impl Vigil {
    pub fn new(patience: Duration, now: Tick) -> Self {
        Self {
            patience,
            dispatched_at: Some(now),
            serves_log: false,
            doubted_since: None,
            silent_since: None,
        }
    }

    pub fn note(&mut self, sign: Sign, now: Tick) {
        match sign {
            Sign::Report => {
                self.dispatched_at = None;
                self.doubted_since = None;
                self.silent_since = None;
            }
            Sign::HubReturned => {
                for since in [&mut self.dispatched_at, &mut self.doubted_since].into_iter().flatten() {
                    *since = now;
                }
            }
            Sign::HeardAt(at) => self.silent_since = self.silent_since.map(|since| since.max(at)),
            Sign::Queued => self.dispatched_at = self.dispatched_at.map(|_| now),
            Sign::Connected => self.silent_since = self.silent_since.filter(|_| self.serves_log),
            Sign::LogAnswered => {
                self.serves_log = true;
                self.silent_since = None;
            }
            Sign::Disconnected if self.dispatched_at.is_none() => {}
            Sign::Disconnected | Sign::Refused => _ = self.doubted_since.get_or_insert(now),
            Sign::LogUnanswered if !self.serves_log => {}
            Sign::LogUnanswered | Sign::Unreachable => _ = self.silent_since.get_or_insert(now),
        }
    }

    /// What has become of the worker, if the task must count as lost.
    pub fn verdict(&self, now: Tick) -> Option<&'static str> {
        let signs = [
            (self.doubted_since, self.patience, "has stopped or restarted"),
            (self.silent_since, self.patience, "does not answer"),
            (
                self.dispatched_at,
                START_TIMEOUT,
                "has not started it in 10 minutes, or cannot reach the bridge",
            ),
        ];
        signs
            .into_iter()
            .find(|&(since, patience, _)| since.is_some_and(|since| now.since(since) >= patience))
            .map(|(.., why)| why)
    }
}

#[cfg(test)]
mod tests {
    use super::Sign::*;
    use super::*;

    #[test]
    fn only_lasting_signs_lose_a_task() {
        let is_lost = |signs: &[Sign]| {
            let mut vigil = Vigil::new(Duration::from_secs(30), Tick::default());
            for &sign in signs {
                vigil.note(sign, Tick::default());
            }
            assert_eq!(vigil.verdict(Tick(Duration::from_secs(29))), None);
            vigil.verdict(Tick(Duration::from_secs(30))).is_some()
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
    fn news_of_other_tasks_shows_that_a_worker_lives_but_not_that_it_has_this_one() {
        let at = |seconds| Tick(Duration::from_secs(seconds));
        let after = |signs: &[Sign]| {
            let mut vigil = Vigil::new(Duration::from_secs(30), at(0));
            for &sign in signs {
                vigil.note(sign, at(0));
            }
            vigil.note(HeardAt(at(590)), at(600));
            vigil.note(Queued, at(600));
            vigil
        };
        let slow = after(&[Report, LogAnswered, LogUnanswered]);
        assert_eq!((slow.verdict(at(619)), slow.verdict(at(620))), (None, Some("does not answer")));
        assert!(after(&[]).verdict(at(1199)).is_none() && after(&[]).verdict(at(1200)).is_some());
        assert_eq!(after(&[Report, Refused]).verdict(at(600)), Some("has stopped or restarted"));
    }
}
