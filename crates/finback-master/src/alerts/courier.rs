//! Each destination gets its alerts in order, and one that is down holds up no other. An alert is marked only
//! after it was taken, so a crash in between sends it twice.

use super::message::{Fault, Message};
use super::{hooks, mail};
use crate::{Error, Handle};
use finback_engine::Alert;
use finback_protocol::AlertId;
use finback_protocol::api::Delivery;
use finback_store::StoredAlert;
use finback_workflow::alerts::{Destination, Event};
use jiff::{SignedDuration, Timestamp};
use std::collections::HashSet;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const TRY_PATIENCE: Duration = Duration::from_secs(30);
/// An alert that is this old gets no further try after a failure.
const WORTH_TRYING_FOR: SignedDuration = SignedDuration::from_hours(24);
/// For one that the receiver calls wrong, since the alerts behind it wait.
const TRIES_WHEN_REFUSED: u32 = 5;
const MOST_AT_ONCE: usize = 32;

static SENDERS: Semaphore = Semaphore::const_new(MOST_AT_ONCE);

pub async fn deliver(handle: Handle) {
    let (mut tries, mut under_way) = (JoinSet::new(), HashSet::<AlertId>::new());
    loop {
        let Ok(next) = handle.shared.storage.read(|reader| Ok(reader.next_alerts()?)).await else {
            sleep(FIRST_PAUSE).await;
            continue;
        };
        for stored in next.into_iter().filter(|stored| under_way.insert(stored.alert.id)) {
            tries.spawn(try_once(handle.clone(), stored));
        }
        tokio::select! {
            () = handle.shared.alert_raised.notified() => {}
            Some(Ok(id)) = tries.join_next() => { under_way.remove(&id); }
        }
    }
}

/// Returns when the alert is settled, or due for another try.
async fn try_once(handle: Handle, StoredAlert { alert, tries, .. }: StoredAlert) -> AlertId {
    let permit = SENDERS.acquire().await;
    let outcome = timeout(TRY_PATIENCE, send(&handle, &alert))
        .await
        .unwrap_or_else(|_| Err(Fault::Passing("no answer".into())));
    drop(permit);
    let is_stale = Timestamp::now().duration_since(alert.at) > WORTH_TRYING_FOR || alert.event == Event::Test;
    let (state, error) = match outcome {
        Ok(()) => (Delivery::Delivered, None),
        Err(Fault::Refused(error)) if tries + 1 >= TRIES_WHEN_REFUSED => (Delivery::Abandoned, Some(error)),
        Err(Fault::Refused(error) | Fault::Passing(error)) => {
            (if is_stale { Delivery::Abandoned } else { Delivery::Pending }, Some(error))
        }
    };
    if let Some(error) = error.as_ref().filter(|_| tries == 0 || state == Delivery::Abandoned) {
        tracing::warn!("an alert to {} is {state}: {}", alert.to, error.escape_debug());
    }
    // Sending again is no answer to a full disk.
    while handle
        .shared
        .storage
        .write({
            let error = error.clone();
            move |store| store.record_try(alert.id, state, error.as_deref())
        })
        .await
        .is_err()
    {
        sleep(FIRST_PAUSE).await;
    }
    if state == Delivery::Pending {
        sleep(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(tries)).min(LONGEST_PAUSE)).await;
    }
    alert.id
}

async fn send(handle: &Handle, alert: &Alert) -> Result<(), Fault> {
    let settings = handle
        .with_engine(|engine, _| (engine.secrets().clone(), engine.cluster_alerts().smtp.clone()))
        .await;
    let (secrets, smtp) = settings.map_err(|error: Error| Fault::Passing(error.to_string()))?;
    let message = Message::of(alert, handle).await;
    match &alert.to {
        Destination::Hook { format, url, signing_key } => {
            hooks::send(&message, *format, url, signing_key.as_ref(), &secrets).await
        }
        Destination::Email(addresses) => {
            let server = smtp.ok_or(Fault::Passing(
                "no mail server is set; name one with `finback alerts set FILE`".into(),
            ))?;
            mail::send(&message, addresses, &server, &secrets).await
        }
    }
}
