//! What masters and API servers say, and the connections on which reports go to them.

use super::Event;
use super::logs::Logs;
use super::resends::Kind;
use crate::messages::*;
use crate::network::dial;
use finback_rpc::{Message, Peer, Processors, Request};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

const REPORT_QUEUE: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const LOG_READS_AT_ONCE: usize = 2;

pub enum Heard {
    Dispatch(Dispatch),
    Kill(TaskId, Peer),
    Redirect(TaskId, String),
    Ack(TaskId, Kind),
    Disconnected(String),
}

#[derive(Clone)]
pub struct Ear {
    events: mpsc::Sender<Event>,
    logs: Arc<Logs>,
}

impl Ear {
    pub(super) fn new(events: mpsc::Sender<Event>, logs: Logs) -> Self {
        Self { events, logs: Arc::new(logs) }
    }

    async fn hear(&self, heard: Heard) {
        let _ = self.events.send(Event::Master(heard)).await;
    }
}

fn forward<B: Body + 'static>(all: Processors<Ear>, read: fn(B, &Peer) -> Option<Heard>) -> Processors<Ear> {
    all.ordered(B::CODE, move |ear: Ear, Request { message, responder }| {
        let heard = B::decode(&message.body).and_then(|body| read(body, responder.peer()));
        async move {
            if let Some(heard) = heard {
                ear.hear(heard).await;
            }
        }
    })
}

/// Beside the connection, so that a large log holds up no dispatch or kill.
fn serve<B: Body + 'static, R: Body + 'static>(
    all: Processors<Ear>,
    answer: fn(&Logs, B) -> R,
) -> Processors<Ear> {
    all.concurrent(B::CODE, LOG_READS_AT_ONCE, move |ear: Ear, Request { message, responder }| async move {
        let reply =
            tokio::task::spawn_blocking(move || Some(answer(&ear.logs, B::decode(&message.body)?).encode()));
        if let Ok(Some(reply)) = reply.await {
            responder.reply_with(reply);
        }
    })
}

fn acknowledgements() -> Processors<Ear> {
    let all = forward(Processors::new(), |it: RunningAck, _| {
        it.success.then_some(Heard::Ack(it.task_instance_id, Kind::Running))
    });
    let all =
        forward(all, |it: ResultAck, _| it.success.then_some(Heard::Ack(it.task_instance_id, Kind::Result)));
    forward(all, |it: RejectAck, _| it.success.then_some(Heard::Ack(it.task_instance_id, Kind::Reject)))
}

/// For the worker's own port.
pub fn processors() -> Processors<Ear> {
    let all = forward(acknowledgements(), |it: Dispatch, _| {
        // The code of a dispatch is that of another message in 3.0 and 3.2.
        let is_whole =
            !it.envelope.sender.is_empty() && it.task_execution_context.task_instance_id != TaskId(0);
        if !is_whole {
            tracing::warn!(
                "ignoring a dispatch without a sender or a task; only masters of DolphinScheduler 3.1 are understood"
            );
        }
        is_whole.then_some(Heard::Dispatch(it))
    });
    let all = forward(all, |it: Kill, peer| Some(Heard::Kill(it.task_instance_id, peer.clone())));
    let all = forward(all, |it: HostUpdate, _| Some(Heard::Redirect(it.task_instance_id, it.process_host)));
    let all = serve(serve(all, Logs::lines), Logs::whole);
    serve(serve(serve(all, Logs::bytes), Logs::remove), Logs::app_ids)
}

pub fn answer(peer: &Peer, killed: &Killed) {
    let _ = peer.try_notify(killed.encode());
}

pub struct Masters {
    ear: Ear,
    queues: HashMap<String, mpsc::Sender<Message>>,
    links: JoinSet<()>,
    /// The last that could not be reached, so that it is named once.
    unreachable: Arc<std::sync::Mutex<String>>,
}

impl Masters {
    pub fn new(ear: Ear) -> Self {
        Self { ear, queues: HashMap::new(), links: JoinSet::new(), unreachable: Arc::default() }
    }

    /// A report that cannot go now is dropped, and sent again later.
    pub fn send(&mut self, master: String, report: Message) {
        while self.links.try_join_next().is_some() {}
        self.queues.retain(|_, queue| !queue.is_closed());
        let queue = self.queues.entry(master).or_insert_with_key(|master| {
            let (queue, reports) = mpsc::channel(REPORT_QUEUE);
            let master = master.clone();
            let ear = self.ear.clone();
            let unreachable = self.unreachable.clone();
            self.links.spawn(async move {
                if let Err(error) = link(&master, reports, &ear).await
                    && unreachable
                        .lock()
                        .is_ok_and(|mut last| std::mem::replace(&mut *last, master.clone()) != master)
                {
                    tracing::warn!("cannot reach the master at {master}: {error}; reports wait for it");
                }
                ear.hear(Heard::Disconnected(master)).await;
            });
            queue
        });
        let _ = queue.try_send(report);
    }
}

async fn link(master: &str, mut reports: mpsc::Receiver<Message>, ear: &Ear) -> std::io::Result<()> {
    let connection = dial(master).await?;
    let peer = connection.peer();
    let sending = async {
        while let Ok(Some(report)) = timeout(IDLE_TIMEOUT, reports.recv()).await {
            let _ = peer.notify(report).await;
        }
    };
    tokio::select! {
        _ = connection.serve(acknowledgements(), ear.clone()) => {}
        () = sending => {}
    }
    Ok(())
}
