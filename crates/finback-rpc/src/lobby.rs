use crate::Backoff;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::Instant;

const SAFE_FOR: Duration = Duration::from_secs(1);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(2);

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
/// When it is full the oldest is evicted, so that silent connections cannot lock honest ones out. Each has a
/// second first, so that a crowd of honest ones waits its turn and does not evict itself.
#[derive(Clone)]
pub struct Lobby {
    capacity: usize,
    patience: Duration,
    seats: Arc<Mutex<Seats>>,
}

#[derive(Default)]
struct Seats {
    issued: u64,
    taken: BTreeMap<u64, (Instant, Arc<Notify>)>,
}

/// One connection's place in a [`Lobby`], given up when it is admitted or dropped.
pub struct Seat {
    lobby: Lobby,
    number: u64,
    deadline: Instant,
    eviction: Arc<Notify>,
    admitted: AtomicBool,
}

impl Lobby {
    /// A lobby for `capacity` connections, each for at most `patience`.
    pub fn new(capacity: usize, patience: Duration) -> Self {
        Self { capacity, patience, seats: Arc::default() }
    }

    /// Seats a new connection, waiting for room if need be.
    pub async fn enter(&self) -> Seat {
        loop {
            if let Some(seat) = self.try_enter() {
                return seat;
            }
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    fn try_enter(&self) -> Option<Seat> {
        let (mut seats, now) = (self.seats(), Instant::now());
        if seats.taken.len() >= self.capacity {
            let oldest = seats.taken.first_entry().filter(|oldest| oldest.get().0 + SAFE_FOR <= now)?;
            oldest.remove().1.notify_one();
        }
        seats.issued += 1;
        let (number, eviction) = (seats.issued, Arc::new(Notify::new()));
        seats.taken.insert(number, (now, eviction.clone()));
        let deadline = now + self.patience;
        Some(Seat { lobby: self.clone(), number, deadline, eviction, admitted: false.into() })
    }

    fn seats(&self) -> MutexGuard<'_, Seats> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat {
    /// Marks the connection as authenticated: it is never evicted.
    pub fn admit(&self) {
        self.admitted.store(true, Ordering::Relaxed);
        self.lobby.seats().taken.remove(&self.number);
    }

    /// Resolves when the connection must be dropped, because it ran out of time or the lobby of room.
    pub async fn evicted(&self) {
        let _ = tokio::time::timeout_at(self.deadline, self.eviction.notified()).await;
        if self.admitted.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.seats().taken.remove(&self.number);
    }
}
