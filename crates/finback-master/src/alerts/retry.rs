//! What becomes of an alert after a try.

use finback_core::{AlertId, Delivery};
use finback_store::{AlertForm, StoredAlert};
use finback_workflow::alerts::{Destination, Event};
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// An alert that is this old gets no further try after a failure, so no destination is waited for longer.
pub const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
/// An alert is abandoned after this many refusals. They are few, since the alerts behind it must wait.
const MAX_REFUSALS: u32 = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct SendError {
    pub kind: SendErrorKind,
    pub why: String,
    /// How long the destination wants to be left alone.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendErrorKind {
    /// The destination is down or busy.
    Transient,
    /// The destination would refuse any message, as for a wrong token.
    Refused,
    /// The destination objects to what this message holds.
    Unacceptable,
}

pub type SendResult = Result<(), SendError>;

impl SendError {
    pub fn new(kind: SendErrorKind, why: impl ToString) -> Self {
        Self { kind, why: why.to_string(), retry_after: None }
    }

    pub fn transient(why: impl ToString) -> Self {
        Self::new(SendErrorKind::Transient, why)
    }

    pub fn refused(why: impl ToString) -> Self {
        Self::new(SendErrorKind::Refused, why)
    }
}

pub fn settle(stored: &mut StoredAlert, outcome: &SendResult, now: Timestamp) {
    stored.tries += 1;
    let progress = &mut stored.progress;
    let Err(fault) = outcome else {
        stored.state = Delivery::Delivered;
        stored.error =
            progress.objection.as_ref().map(|why| format!("only its headline; for the whole, {why}"));
        return;
    };
    stored.error = Some(fault.why.clone());
    progress.not_before = fault.retry_after.and_then(|wait| now.checked_add(wait).ok());
    if fault.kind == SendErrorKind::Transient {
        progress.backoff_steps += 1;
    } else {
        // The destination is up, so the long pauses of an earlier outage would only hold up the queue.
        progress.refusals += 1;
        progress.backoff_steps = progress.refusals;
    }
    if fault.kind == SendErrorKind::Unacceptable {
        progress.objection.get_or_insert_with(|| fault.why.clone());
        progress.form = match progress.form {
            AlertForm::Whole => AlertForm::Headline,
            AlertForm::Headline | AlertForm::HeadlineAlone => AlertForm::HeadlineAlone,
        };
    }
    let is_stale = now.duration_since(stored.alert.at).max(SignedDuration::ZERO).unsigned_abs() > MAX_AGE;
    // A test gets only one try, since someone is waiting for its result.
    if progress.refusals >= MAX_REFUSALS || is_stale || stored.alert.event == Event::Test {
        stored.state = Delivery::Abandoned;
    }
}

/// If the addresses of a mail fared differently, each that failed becomes an alert of its own. So it is tried again, and
/// shown, apart from the others.
pub fn settle_mail(
    mut stored: StoredAlert,
    outcomes: Vec<(String, SendResult)>,
    now: Timestamp,
) -> Vec<StoredAlert> {
    if outcomes.iter().all(|(_, outcome)| *outcome == outcomes[0].1) {
        settle(&mut stored, outcomes.first().map_or(&Ok(()), |(_, outcome)| outcome), now);
        return vec![stored];
    }
    let mut reached = Vec::new();
    let mut groups = Vec::new();
    for (address, outcome) in outcomes {
        match outcome {
            Ok(()) => reached.push(address),
            failure => groups.push((vec![address], failure)),
        }
    }
    if !reached.is_empty() {
        groups.insert(0, (reached, Ok(())));
    }
    let mut parts = Vec::new();
    for (addresses, outcome) in groups {
        let mut part = stored.clone();
        part.alert.to = Destination::Email(addresses);
        if !parts.is_empty() {
            part.alert.id = AlertId::from_bits(finback_core::random_u64());
        }
        settle(&mut part, &outcome, now);
        parts.push(part);
    }
    parts
}

/// How long a queue rests after a try of this alert.
pub fn pause_after(stored: &StoredAlert) -> Duration {
    if stored.state != Delivery::Pending {
        return Duration::ZERO;
    }
    let doublings = stored.progress.backoff_steps.saturating_sub(1);
    FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_PAUSE)
}

/// What is left of the time for which the destination asked to be left alone.
pub fn wait_before(stored: &StoredAlert, now: Timestamp) -> Duration {
    let left = now.duration_until(stored.progress.not_before.unwrap_or(now));
    Duration::try_from(left).unwrap_or_default().min(MAX_AGE)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use finback_engine::Alert;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    pub fn pending(summary: &str) -> StoredAlert {
        let alert = Alert {
            id: AlertId::from_bits(1),
            project: Default::default(),
            at: NOW,
            event: Event::Failure,
            to: Destination::Email(vec!["a@x".into(), "b@x".into(), "c@x".into(), "d@x".into()]),
            summary: summary.into(),
            details: vec!["exit code 1".into()],
            workflow: None,
            run: None,
            worker: None,
            log: None,
        };
        StoredAlert { alert, state: Delivery::Pending, tries: 0, error: None, progress: Default::default() }
    }

    #[test]
    fn only_refusals_count_toward_giving_up_within_a_day() {
        let mut stored = pending("x");
        for _ in 0..20 {
            settle(&mut stored, &Err(SendError::transient("down")), NOW);
        }
        assert_eq!((stored.state, pause_after(&stored)), (Delivery::Pending, MAX_PAUSE));
        let mut stale = stored.clone();
        settle(&mut stale, &Err(SendError::transient("down")), NOW + SignedDuration::from_hours(25));
        assert_eq!(stale.state, Delivery::Abandoned);
        for _ in 0..MAX_REFUSALS {
            assert_eq!(stored.state, Delivery::Pending);
            settle(&mut stored, &Err(SendError::refused("404")), NOW);
            assert!(pause_after(&stored).as_secs() <= 8);
        }
        assert_eq!((stored.state, stored.progress.form), (Delivery::Abandoned, AlertForm::Whole));
    }

    #[test]
    fn a_message_that_is_objected_to_shrinks_and_then_lets_the_next_pass() {
        let mut stored = pending("x");
        let mut forms = Vec::new();
        let mut held_up = Duration::ZERO;
        while stored.state == Delivery::Pending {
            forms.push(stored.progress.form);
            settle(&mut stored, &Err(SendError::new(SendErrorKind::Unacceptable, "bad words")), NOW);
            held_up += pause_after(&stored);
        }
        assert_eq!(forms[..3], [AlertForm::Whole, AlertForm::Headline, AlertForm::HeadlineAlone]);
        assert_eq!((stored.state, held_up.as_secs()), (Delivery::Abandoned, 15));
    }

    #[test]
    fn addresses_that_fail_go_on_alone() {
        let outcomes = [
            ("a@x", Err(SendError::refused("550"))),
            ("b@x", Ok(())),
            ("c@x", Err(SendError::transient("450"))),
            ("d@x", Ok(())),
        ];
        let outcomes = outcomes.map(|(address, outcome)| (address.to_owned(), outcome));
        let parts = settle_mail(pending("x"), outcomes.into(), NOW);
        let shown: Vec<_> = parts.iter().map(|part| format!("{} {}", part.alert.to, part.state)).collect();
        assert_eq!(shown, ["email b@x, d@x delivered", "email a@x pending", "email c@x pending"]);
        assert_eq!(parts[0].alert.id, AlertId::from_bits(1));
        assert!(parts[1].alert.id != parts[0].alert.id && parts[1].alert.id != parts[2].alert.id);
    }
}
