//! Receives the messages of masters and API servers, and keeps the connections on which reports go to masters.

use super::Event;
use super::logs::Logs;
use super::resends::ReportKind;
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

pub enum MasterEvent {
    Dispatch(Dispatch),
    Kill(TaskId, Peer),
    Redirect(TaskId, String),
    Ack(TaskId, ReportKind),
    Disconnected(String),
}

/// The state of every connection: where its messages go, and the logs that it serves.
#[derive(Clone)]
pub struct Inbox {
    events: mpsc::Sender<Event>,
    logs: Arc<Logs>,
}

impl Inbox {
    pub(super) fn new(events: mpsc::Sender<Event>, logs: Logs) -> Self {
        Self { events, logs: Arc::new(logs) }
    }

    async fn deliver(&self, event: MasterEvent) {
        let _ = self.events.send(Event::Master(event)).await;
    }
}

/// Registers a processor that turns messages of type `B` into events for the driver.
fn forward<B: Body + 'static>(
    all: Processors<Inbox>,
    read: fn(B, &Peer) -> Option<MasterEvent>,
) -> Processors<Inbox> {
    all.ordered(B::CODE, move |inbox: Inbox, Request { message, responder }| {
        let event = B::decode(&message.body).and_then(|body| read(body, responder.peer()));
        async move {
            if let Some(event) = event {
                inbox.deliver(event).await;
            }
        }
    })
}

/// Registers a processor for a request about logs. It runs beside the connection, so that a large log holds up no
/// dispatch or kill.
fn serve<B: Body + 'static, R: Body + 'static>(
    all: Processors<Inbox>,
    answer: fn(&Logs, B) -> R,
) -> Processors<Inbox> {
    all.concurrent(
        B::CODE,
        LOG_READS_AT_ONCE,
        move |inbox: Inbox, Request { message, responder }| async move {
            let reply = tokio::task::spawn_blocking(move || {
                Some(answer(&inbox.logs, B::decode(&message.body)?).encode())
            });
            if let Ok(Some(reply)) = reply.await {
                responder.reply_with(reply);
            }
        },
    )
}

fn acknowledgements() -> Processors<Inbox> {
    let all = forward(Processors::new(), |it: RunningAck, _| {
        it.success.then_some(MasterEvent::Ack(it.task_instance_id, ReportKind::Running))
    });
    let all = forward(all, |it: ResultAck, _| {
        it.success.then_some(MasterEvent::Ack(it.task_instance_id, ReportKind::Result))
    });
    forward(all, |it: RejectAck, _| {
        it.success.then_some(MasterEvent::Ack(it.task_instance_id, ReportKind::Reject))
    })
}

/// Returns the processors for the worker's own port.
pub fn processors() -> Processors<Inbox> {
    let all = forward(acknowledgements(), |it: Dispatch, _| {
        // The code of a dispatch is that of another message in 3.0 and 3.2.
        let is_whole =
            !it.envelope.sender.is_empty() && it.task_execution_context.task_instance_id != TaskId(0);
        if !is_whole {
            tracing::warn!(
                "ignoring a dispatch without a sender or a task; only masters of DolphinScheduler 3.1 are understood"
            );
        }
        is_whole.then_some(MasterEvent::Dispatch(it))
    });
    let all = forward(all, |it: Kill, peer| Some(MasterEvent::Kill(it.task_instance_id, peer.clone())));
    let all =
        forward(all, |it: HostUpdate, _| Some(MasterEvent::Redirect(it.task_instance_id, it.process_host)));
    let all = serve(all, Logs::lines);
    let all = serve(all, Logs::whole);
    let all = serve(all, Logs::bytes);
    let all = serve(all, Logs::remove);
    serve(all, Logs::app_ids)
}

pub fn answer(peer: &Peer, killed: &Killed) {
    let _ = peer.try_notify(killed.encode());
}

pub struct Masters {
    inbox: Inbox,
    queues: HashMap<String, mpsc::Sender<Message>>,
    links: JoinSet<()>,
    /// The last master that could not be reached, so that the warning about it is given only once.
    unreachable: Arc<std::sync::Mutex<String>>,
}

impl Masters {
    pub fn new(inbox: Inbox) -> Self {
        Self { inbox, queues: HashMap::new(), links: JoinSet::new(), unreachable: Arc::default() }
    }

    /// Queues a report for a master. A report that cannot go now is dropped here, and the core sends it again later.
    pub fn send(&mut self, master: String, report: Message) {
        while self.links.try_join_next().is_some() {}
        self.queues.retain(|_, queue| !queue.is_closed());
        let queue = self.queues.entry(master).or_insert_with_key(|master| {
            let (queue, reports) = mpsc::channel(REPORT_QUEUE);
            let master = master.clone();
            let inbox = self.inbox.clone();
            let unreachable = self.unreachable.clone();
            self.links.spawn(async move {
                if let Err(error) = link(&master, reports, &inbox).await
                    && let Ok(mut last) = unreachable.lock()
                    && *last != master
                {
                    last.clone_from(&master);
                    tracing::warn!("cannot reach the master at {master}: {error}; reports wait for it");
                }
                inbox.deliver(MasterEvent::Disconnected(master)).await;
            });
            queue
        });
        let _ = queue.try_send(report);
    }
}

async fn link(master: &str, mut reports: mpsc::Receiver<Message>, inbox: &Inbox) -> std::io::Result<()> {
    let connection = dial(master).await?;
    let peer = connection.peer();
    let sending = async {
        while let Ok(Some(report)) = timeout(IDLE_TIMEOUT, reports.recv()).await {
            let _ = peer.notify(report).await;
        }
    };
    tokio::select! {
        _ = connection.serve(acknowledgements(), inbox.clone()) => {}
        () = sending => {}
    }
    Ok(())
}
