//! Exponential back-off with jitter, for reconnecting.

use std::time::Duration;

/// Delays that double up to a cap, each drawn from the upper half of its range so that clients which lost
/// one server together do not return together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    next: Duration,
}

impl Backoff {
    /// Delays that grow from about `first` to at most `cap`.
    pub fn new(first: Duration, cap: Duration) -> Self {
        let first = first.min(cap);
        Self { first, cap, next: first }
    }

    /// The time to wait before the next try.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = self.next.saturating_mul(2).min(self.cap);
        delay
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Starts over, after a connection that worked.
    pub fn reset(&mut self) {
        self.next = self.first;
    }

    /// Tries `connect` until it succeeds, showing each failure to `failed` and waiting after it.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        mut connect: impl FnMut() -> F,
        mut failed: impl FnMut(E),
    ) -> T {
        loop {
            match connect().await {
                Ok(connection) => return connection,
                Err(error) => failed(error),
            }
            self.wait().await;
        }
    }
}
