//! Waiting for a master that was there and has gone away.

use super::{Client, ClientError};
use crate::ui;
use finback_rpc::Backoff;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

const TIMEOUT: Duration = Duration::from_secs(600);

/// All the requests of one command share this record of whether the master has answered.
#[derive(Default)]
pub struct Contact {
    /// Until the master has answered once, a failure more likely means a wrong address than an outage.
    has_answered: AtomicBool,
    has_warned: AtomicBool,
}

impl Contact {
    pub fn answered(&self) {
        self.has_answered.store(true, Relaxed);
        self.has_warned.store(false, Relaxed);
    }
}

/// Tracks the consecutive failures of one read.
#[derive(Default)]
pub struct Outage(Option<Failures>);

struct Failures {
    since: Instant,
    backoff: Backoff,
}

impl Outage {
    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Returns when it is time to try again, or gives the error back if the read should not be repeated.
    pub async fn wait_to_retry(&mut self, client: &Client, error: ClientError) -> Result<(), ClientError> {
        let is_first_failure = self.0.is_none();
        let failures = self.0.get_or_insert_with(|| Failures {
            since: Instant::now(),
            backoff: Backoff::new(Duration::from_millis(50), Duration::from_secs(1)),
        });
        let may_wait = client.waits_out_outages && client.contact.has_answered.load(Relaxed);
        if !may_wait || !error.is_transient() || failures.since.elapsed() > TIMEOUT {
            return Err(error);
        }
        if !is_first_failure && !client.contact.has_warned.swap(true, Relaxed) {
            ui::note("the master is away; the run is not affected, and this waits for the master's return");
        }
        failures.backoff.wait().await;
        Ok(())
    }
}
