//! Waiting for a master that was there and has gone away.

use super::{Client, ClientError};
use crate::ui;
use finback_rpc::Backoff;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

const TIMEOUT: Duration = Duration::from_secs(600);

/// What all the requests of one command know of the master.
#[derive(Default)]
pub struct Contact {
    /// Until then a failure more likely means a wrong address than an outage.
    has_answered: AtomicBool,
    has_warned: AtomicBool,
}

impl Contact {
    pub fn answered(&self) {
        self.has_answered.store(true, Relaxed);
        self.has_warned.store(false, Relaxed);
    }
}

/// The failures in a row of one read.
#[derive(Default)]
pub struct Outage(Option<(Instant, Backoff)>);

impl Outage {
    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Returns when it is time to try again, or gives the error back.
    pub async fn endure(&mut self, client: &Client, error: ClientError) -> Result<(), ClientError> {
        let is_new = self.0.is_none();
        let (since, backoff) = self.0.get_or_insert_with(|| {
            (Instant::now(), Backoff::new(Duration::from_millis(50), Duration::from_secs(1)))
        });
        let waits = client.is_patient && client.contact.has_answered.load(Relaxed);
        if !waits || !error.may_pass() || since.elapsed() > TIMEOUT {
            return Err(error);
        }
        if !is_new && !client.contact.has_warned.swap(true, Relaxed) {
            ui::note("the master is away; the run is not affected, and this waits for the master's return");
        }
        backoff.wait().await;
        Ok(())
    }
}
