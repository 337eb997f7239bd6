use super::*;
use std::net::{Ipv4Addr, SocketAddr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Open,
    /// Connections stay open, and nothing passes.
    Stalled,
    /// Only what the client sends passes.
    RepliesStalled,
    /// Connections are closed, with all that was stalled in them.
    Cut,
    /// The first connection passes, the second is closed unanswered, and so on.
    EveryOtherCut,
    BytesPerSecond(u32),
}

/// A link between a client and its server that can misbehave.
pub struct Proxy {
    pub address: String,
    flow: watch::Sender<Flow>,
}

impl Proxy {
    /// The master sees connections come from `source`.
    pub fn from(source: Ipv4Addr, master: SocketAddr) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (flow, mut flows) = watch::channel(Flow::Open);
        std::thread::spawn(move || {
            block_on(async {
                tokio::spawn(accept(TcpListener::from_std(listener).unwrap(), source, master, flows.clone()));
                let _ = flows.wait_for(|_| false).await;
            });
        });
        Self { address, flow }
    }

    pub fn to(cluster: &Cluster) -> Self {
        Self::from(Ipv4Addr::LOCALHOST, cluster.rpc_address())
    }

    pub fn set(&self, flow: Flow) {
        self.flow.send_replace(flow);
    }
}

async fn accept(listener: TcpListener, source: Ipv4Addr, master: SocketAddr, flows: watch::Receiver<Flow>) {
    let mut is_second = true;
    while let Ok((near, _)) = listener.accept().await {
        is_second = !is_second;
        if is_second && *flows.borrow() == Flow::EveryOtherCut {
            continue;
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((source, 0).into()).unwrap();
        let Ok(far) = socket.connect(master).await else { continue };
        let (near_in, near_out) = near.into_split();
        let (far_in, far_out) = far.into_split();
        let mut flows = flows.clone();
        tokio::spawn(async move {
            let up = pump(near_in, far_out, flows.clone(), false);
            let down = pump(far_in, near_out, flows.clone(), true);
            tokio::select! {
                biased;
                _ = flows.wait_for(|&flow| flow == Flow::Cut) => {}
                _ = up => {}
                _ = down => {}
            }
        });
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut flows: watch::Receiver<Flow>,
    is_reply: bool,
) -> Option<()> {
    let mut piece = vec![0; 16 << 10];
    to.as_ref().set_nodelay(true).ok()?;
    loop {
        let count = from.read(&mut piece).await.unwrap_or(0);
        let passes = |flow: &Flow| {
            !matches!((flow, is_reply), (Flow::Stalled | Flow::Cut, _) | (Flow::RepliesStalled, true))
        };
        let flow = *flows.wait_for(passes).await.ok()?;
        if let Flow::BytesPerSecond(rate) = flow {
            tokio::time::sleep(Duration::from_secs(count as u64) / rate).await;
        }
        to.write_all(&piece[..count]).await.ok().filter(|()| count > 0)?;
    }
}
