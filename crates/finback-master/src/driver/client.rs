//! How the rest of the master reaches the engine.

use super::inbox::{Event, Inbox, QUEUE_LENGTH, Request};
use crate::{Error, Performed};
use finback_api::RunSummary;
use finback_engine::{Command, Engine, Now, Reply};
use tokio::sync::{mpsc, oneshot};

#[derive(Clone)]
pub struct EngineClient {
    events: mpsc::Sender<Event>,
    requests: mpsc::Sender<Request>,
}

impl EngineClient {
    pub fn new() -> (Self, Inbox) {
        let (event_sender, events) = mpsc::channel(QUEUE_LENGTH);
        let (request_sender, requests) = mpsc::channel(QUEUE_LENGTH);
        (Self { events: event_sender, requests: request_sender }, Inbox { events, requests })
    }

    pub fn is_running(&self) -> bool {
        !self.events.is_closed()
    }

    pub async fn stopped(&self) {
        self.events.closed().await;
    }

    /// An event that comes after the loop has stopped is dropped.
    pub async fn tell(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    /// Returns when the command's changes are on disk. The engine finishes it even if the caller stops waiting.
    pub async fn execute(&self, command: Command) -> Result<Performed<Reply>, Error> {
        let (sender, reply) = oneshot::channel();
        self.requests.send(Request::Command(command, sender)).await.map_err(|_| Error::stopped())?;
        let stopped = "the master has stopped, so a change may or may not have taken effect";
        let (value, had_effect) = reply.await.map_err(|_| Error::OutcomeUnknown(stopped.into()))??.split();
        Ok(Performed { value, had_effect })
    }

    /// Executes a command whose reply is a run.
    pub async fn execute_for_run(&self, command: Command) -> Result<Performed<RunSummary>, Error> {
        Ok(self.execute(command).await?.map(|reply| match reply {
            Reply::Run(run) => *run,
            other => unreachable!("expected a run, and got {other:?}"),
        }))
    }

    /// Returns when all that has been decided is on disk.
    pub async fn sync(&self) -> Result<(), Error> {
        match self.execute(Command::Sync).await {
            Ok(_) => Ok(()),
            Err(Error::OutcomeUnknown(fault)) => Err(Error::Unavailable(fault)),
            Err(error) => Err(error),
        }
    }

    /// Reads the engine on its own thread, so `read` must be quick. It may see what is not yet stored.
    pub async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, Now) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = oneshot::channel();
        let query = Box::new(move |engine: &Engine, now| {
            let _ = sender.send(read(engine, now));
        });
        self.requests.send(Request::Query(query)).await.map_err(|_| Error::stopped())?;
        answer.await.map_err(|_| Error::stopped())
    }
}
