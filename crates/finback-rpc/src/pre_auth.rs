//! Accepts connections, and limits those that have not authenticated yet.

use crate::Backoff;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::Instant;

/// A connection is not evicted to make room until it is this old.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Accepts the next connection, with `TCP_NODELAY` set. It waits out errors, such as a lack of descriptors.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let accept = || async {
        let (stream, address) = listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok::<_, std::io::Error>((stream, address))
    };
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
    backoff.retry(accept, |error| tracing::warn!("cannot accept a connection: {error}")).await
}

/// Bounds the number and the age of connections that have not authenticated.
///
/// When it is full the oldest connection is evicted, so that silent connections cannot lock honest ones out. Each
/// connection is safe for its first second, so that a crowd of honest ones waits its turn and does not evict itself.
#[derive(Clone)]
pub struct PreAuthLimiter {
    capacity: usize,
    timeout: Duration,
    permits: Arc<Mutex<Permits>>,
}

#[derive(Default)]
struct Permits {
    issued: u64,
    taken: BTreeMap<u64, Holder>,
}

/// What the limiter knows of a connection that holds a permit.
struct Holder {
    since: Instant,
    eviction: Arc<Notify>,
}

/// One connection's place in a [`PreAuthLimiter`], given up when it is admitted or dropped.
pub struct Permit {
    limiter: PreAuthLimiter,
    number: u64,
    deadline: Instant,
    eviction: Arc<Notify>,
    admitted: AtomicBool,
}

impl PreAuthLimiter {
    /// Makes a limiter for `capacity` connections, each of which may stay for at most `timeout`.
    pub fn new(capacity: usize, timeout: Duration) -> Self {
        Self { capacity, timeout, permits: Arc::default() }
    }

    /// Permits a new connection, waiting for room if need be.
    pub async fn enter(&self) -> Permit {
        loop {
            if let Some(permit) = self.try_enter() {
                return permit;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn try_enter(&self) -> Option<Permit> {
        let mut permits = self.permits();
        let now = Instant::now();
        if permits.taken.len() >= self.capacity {
            let oldest =
                permits.taken.first_entry().filter(|oldest| oldest.get().since + EVICTION_GRACE <= now)?;
            oldest.remove().eviction.notify_one();
        }
        permits.issued += 1;
        let number = permits.issued;
        let eviction = Arc::new(Notify::new());
        permits.taken.insert(number, Holder { since: now, eviction: eviction.clone() });
        let deadline = now + self.timeout;
        Some(Permit { limiter: self.clone(), number, deadline, eviction, admitted: false.into() })
    }

    fn permits(&self) -> MutexGuard<'_, Permits> {
        self.permits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Permit {
    /// Marks the connection as authenticated: it is never evicted.
    pub fn admit(&self) {
        self.admitted.store(true, Ordering::Relaxed);
        self.limiter.permits().taken.remove(&self.number);
    }

    /// Resolves when the connection must be dropped, because its time is up or the limiter needs its place.
    pub async fn evicted(&self) {
        let _ = tokio::time::timeout_at(self.deadline, self.eviction.notified()).await;
        if self.admitted.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.permits().taken.remove(&self.number);
    }
}
