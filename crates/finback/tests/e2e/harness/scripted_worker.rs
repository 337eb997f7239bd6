use super::*;
use finback_core::{Incarnation, Secret};
use finback_protocol::{JoinToken, Notification, codes, from_json, to_json};
use finback_rpc::{Connection, Message, Options, Peer, Processors, Request, tls};
use finback_wire::*;
use tokio::sync::mpsc;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Speaks the worker's protocol, as a test tells it to.
pub struct ScriptedWorker {
    pub peer: Peer,
    inbox: mpsc::Receiver<ToWorker>,
}

impl ScriptedWorker {
    pub async fn connect(token: &JoinToken) -> Self {
        let connection =
            Connection::new(tls::connect(&token.addresses[0], token.pin).await.unwrap(), Options::default());
        let forward = |sender: mpsc::Sender<ToWorker>, request: Request| async move {
            let _ = sender.send(ToWorker::decode(&request.message).unwrap()).await;
        };
        let processors =
            codes::TO_WORKER.into_iter().fold(Processors::new(), |all, code| all.ordered(code, forward));
        let peer = connection.peer();
        let (sender, inbox) = mpsc::channel(64);
        tokio::spawn(connection.serve(processors, sender));
        Self { peer, inbox }
    }

    pub async fn hello(&self, versions: Versions, token: &JoinToken) -> Result<u32, Refusal> {
        let JoinToken { secret, projects, .. } = token.clone();
        let hello = Hello { versions, key: Secret::random(), join_secret: secret, projects };
        from_json(&self.peer.call(Message::new(codes::HELLO, to_json(&hello)), patience()).await.unwrap())
            .unwrap()
    }

    pub fn registration(name: &str, slots: u32) -> ToMaster {
        let profile = Profile {
            name: name.into(),
            cpus: 1,
            memory_bytes: 1,
            slots,
            labels: Default::default(),
            gpus: 0,
            users: Vec::new(),
            protocol: PROTOCOL,
        };
        ToMaster::Register(Box::new(Register {
            profile,
            incarnation: Incarnation::from_bits(1),
            buried: Vec::new(),
            held: Vec::new(),
            heartbeat: Heartbeat::default(),
        }))
    }

    /// Connects, is let in, and registers.
    pub async fn join(token: &JoinToken, name: &str, slots: u32) -> Self {
        let worker = Self::connect(token).await;
        worker.hello(Versions::ours(), token).await.unwrap();
        worker.send(&Self::registration(name, slots));
        worker
    }

    pub fn send(&self, message: &ToMaster) {
        self.peer.try_notify(message.encode()).unwrap();
    }

    /// `None` when the master has closed the connection.
    pub async fn next(&mut self) -> Option<ToWorker> {
        tokio::time::timeout(patience(), self.inbox.recv()).await.unwrap()
    }

    pub async fn next_dispatch(&mut self) -> Box<Assignment> {
        loop {
            if let ToWorker::Dispatch(assignment) = self.next().await.unwrap() {
                return assignment;
            }
        }
    }
}
