//! Listening for Unix signals.

use std::io;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Listens for several signals that are all handled alike.
pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn of(kinds: &[SignalKind]) -> io::Result<Self> {
        kinds.iter().map(|&kind| signal(kind)).collect::<Result<_, _>>().map(Self)
    }

    /// Listens for SIGTERM and SIGINT.
    pub fn to_stop() -> io::Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt()])
    }

    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let any = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    }
}

/// Whether this process was started with the signal ignored, as `nohup` does to SIGHUP.
pub fn is_ignored(kind: SignalKind) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let bit = 1 << (kind.as_raw_value() - 1);
    status.is_ok_and(|status| status.sigign & bit != 0)
}
