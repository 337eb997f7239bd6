//! Delivers stored alerts. Each destination gets its alerts in order, and one that is down holds up no other. An alert
//! is marked only after it was taken, so a crash in between sends it twice.

use super::hooks::Hook;
use super::message::{Message, Secrets};
use super::pacer::Pacer;
use super::retry::{self, SendError, SendResult};
use super::{digest, mail};
use crate::Error;
use crate::driver::EngineClient;
use crate::runs::Logs;
use crate::storage::Storage;
use finback_core::Delivery;
use finback_store::{AlertQueue, StoredAlert};
use finback_workflow::alerts::{Destination, MailServer};
use jiff::Timestamp;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const TRY_TIMEOUT: Duration = Duration::from_secs(30);
const LOG_TIMEOUT: Duration = Duration::from_secs(3);
const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SENDERS: usize = 32;
const MAX_MERGED: u32 = 100;
/// A message that tells of more alerts leaves out their logs, so that a burst takes few messages.
const MAX_MERGED_WITH_LOGS: usize = 5;

pub struct Courier {
    engine: EngineClient,
    storage: Arc<Storage>,
    logs: Logs,
    /// The console's address, which messages link to.
    console: Option<String>,
    alert_raised: Arc<Notify>,
    pacer: Pacer,
    senders: Semaphore,
}

impl Courier {
    pub fn new(
        engine: EngineClient,
        storage: Arc<Storage>,
        logs: Logs,
        console: Option<String>,
        alert_raised: Arc<Notify>,
    ) -> Self {
        Self {
            engine,
            storage,
            logs,
            console,
            alert_raised,
            pacer: Pacer::default(),
            senders: Semaphore::new(MAX_SENDERS),
        }
    }

    pub async fn run(self) {
        let courier = Arc::new(self);
        let mut drains = JoinSet::new();
        let mut draining = HashSet::new();
        loop {
            let Ok(queues) = courier.storage.read(|reader| Ok(reader.alert_queues()?)).await else {
                sleep(STORE_RETRY_INTERVAL).await;
                continue;
            };
            for queue in queues {
                if draining.insert(queue.clone()) {
                    drains.spawn(courier.clone().drain(queue));
                }
            }
            tokio::select! {
                () = courier.alert_raised.notified() => {}
                Some(Ok(queue)) = drains.join_next() => { draining.remove(&queue); }
            }
        }
    }

    /// Returns the queue once it is empty.
    async fn drain(self: Arc<Self>, queue: AlertQueue) -> AlertQueue {
        loop {
            match self.try_next(&queue).await {
                Ok(Some(pause)) => sleep(pause).await,
                Ok(None) => return queue,
                Err(_) => sleep(STORE_RETRY_INTERVAL).await,
            }
        }
    }

    /// Makes one try, and gives the pause before the next. It gives `None` if there was nothing to try.
    async fn try_next(&self, queue: &AlertQueue) -> Result<Option<Duration>, Error> {
        let Some(first) = self.read(queue, 1).await?.pop() else { return Ok(None) };
        sleep(retry::wait_before(&first, Timestamp::now())).await;
        let project = first.alert.project.clone();
        let (secrets, smtp) = self
            .engine
            .query(move |engine, _| (engine.secrets(&project).clone(), engine.alerts(&project).smtp.clone()))
            .await?;
        let tried = match &first.alert.to {
            Destination::Email(addresses) => self.try_mail(&first, addresses, smtp, &secrets).await,
            Destination::Hook { format, url, signing_key } => {
                match Hook::new(*format, url, signing_key.as_ref(), &secrets) {
                    Ok(hook) => self.try_hook(queue, &hook).await?,
                    Err(fault) => settled(&[first], &Err(fault)),
                }
            }
        };
        let pause = tried.first().map(retry::pause_after).unwrap_or_default();
        self.record(tried).await;
        Ok(Some(pause))
    }

    async fn try_hook(&self, queue: &AlertQueue, hook: &Hook) -> Result<Vec<StoredAlert>, Error> {
        self.pacer.take_turn(hook.url.as_str(), hook.interval()).await;
        // The queue is read after the wait, so that what has come meanwhile goes along.
        let queued = self.read(queue, if hook.merges() { MAX_MERGED } else { 1 }).await?;
        let batch = digest::mergeable(&queued);
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let mut count = batch.len();
        let outcome = self
            .within_limits(async {
                let mut messages = Vec::new();
                for stored in batch {
                    messages.push(match batch.len() {
                        ..=MAX_MERGED_WITH_LOGS => self.message(stored).await,
                        _ => Message::without_log(stored, self.console.as_deref()),
                    });
                }
                let (body, included) = hook.compose(&messages);
                count = included;
                hook.send(body).await
            })
            .await;
        let asked_for = outcome.as_ref().err().and_then(|fault| fault.retry_after).unwrap_or_default();
        self.pacer.hold(hook.url.as_str(), hook.interval().max(asked_for));
        Ok(settled(&batch[..count], &outcome))
    }

    async fn try_mail(
        &self,
        stored: &StoredAlert,
        addresses: &[String],
        server: Option<MailServer>,
        secrets: &Secrets,
    ) -> Vec<StoredAlert> {
        let sent = self.within_limits(async {
            let server = server.ok_or(SendError::transient(
                "no mail server is set; name one with `finback alerts set FILE`",
            ))?;
            mail::send(&self.message(stored).await, addresses, &server, secrets).await
        });
        let outcomes = sent.await.unwrap_or_else(|fault| vec![Err(fault); addresses.len()]);
        retry::settle_mail(
            stored.clone(),
            addresses.iter().cloned().zip(outcomes).collect(),
            Timestamp::now(),
        )
    }

    /// A log in a bucket that hangs must not keep its alert from going out.
    async fn message<'a>(&self, stored: &'a StoredAlert) -> Message<'a> {
        let message =
            timeout(LOG_TIMEOUT, Message::with_log(stored, self.console.as_deref(), &self.logs)).await;
        message.unwrap_or_else(|_| Message::without_log(stored, self.console.as_deref()))
    }

    async fn within_limits<T>(
        &self,
        sending: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, SendError> {
        let _permit = self.senders.acquire().await;
        timeout(TRY_TIMEOUT, sending).await.unwrap_or_else(|_| Err(SendError::transient("no answer")))
    }

    async fn read(&self, queue: &AlertQueue, count: u32) -> Result<Vec<StoredAlert>, Error> {
        let queue = queue.clone();
        self.storage.read(move |reader| Ok(reader.queued_alerts(&queue, count)?)).await
    }

    async fn record(&self, tried: Vec<StoredAlert>) {
        for StoredAlert { alert, state, tries, error, .. } in &tried {
            let is_news = *state == Delivery::Abandoned || (*state == Delivery::Pending && *tries == 1);
            if is_news && let Some(error) = error {
                tracing::warn!("an alert to {} is {state}: {}", alert.to, error.escape_debug());
            }
        }
        let has_new_queues = tried.iter().any(|stored| stored.alert.to != tried[0].alert.to);
        let tried = Arc::new(tried);
        // The write is repeated until it works, since giving up would send the alerts again.
        loop {
            let tried = tried.clone();
            if self.storage.write(move |store| store.record_try(&tried)).await.is_ok() {
                break;
            }
            sleep(STORE_RETRY_INTERVAL).await;
        }
        if has_new_queues {
            self.alert_raised.notify_one();
        }
    }
}

fn settled(batch: &[StoredAlert], outcome: &SendResult) -> Vec<StoredAlert> {
    let mut batch = batch.to_vec();
    for stored in &mut batch {
        retry::settle(stored, outcome, Timestamp::now());
    }
    batch
}
