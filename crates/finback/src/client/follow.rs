//! Streams that go on across restarts of the master.

use super::{Client, ClientError, Target};
use crate::ui;
use axum::body::BodyDataStream;
use bytes::{Bytes, BytesMut};
use finback_protocol::RunId;
use finback_protocol::api::{LogQuery, Progress, ProgressQuery};
use finback_rpc::Backoff;
use futures_util::{Stream, StreamExt, stream};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long a master that was there may be away before a follower gives up.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(600);
/// The master says something more often than this.
const SILENCE_PATIENCE: Duration = Duration::from_secs(35);

/// Decides whether a follower tries again.
#[derive(Default)]
struct Outage {
    has_connected: bool,
    current: Option<(Instant, Backoff)>,
}

impl Outage {
    fn connected(&mut self) {
        (self.has_connected, self.current) = (true, None);
    }

    /// Returns whether the outage has just begun.
    async fn endure(&mut self, error: ClientError) -> Result<bool, ClientError> {
        let is_new = self.current.is_none();
        let (since, backoff) = self.current.get_or_insert_with(|| {
            (Instant::now(), Backoff::new(Duration::from_millis(50), Duration::from_secs(1)))
        });
        if !self.has_connected || !error.may_pass() || since.elapsed() > OUTAGE_PATIENCE {
            return Err(error);
        }
        backoff.wait().await;
        Ok(is_new)
    }
}

struct ProgressReader {
    client: Client,
    run: RunId,
    query: ProgressQuery,
    body: Option<BodyDataStream>,
    unread: BytesMut,
    outage: Outage,
    has_warned: bool,
}

impl ProgressReader {
    async fn next(&mut self) -> Result<Progress, ClientError> {
        loop {
            let error = match self.read_line().await {
                Ok(line) => {
                    self.outage.connected();
                    self.has_warned = false;
                    return serde_json::from_slice(&line).map_err(ClientError::no_answer);
                }
                Err(error) => error,
            };
            (self.body, self.unread) = Default::default();
            let is_new = self.outage.endure(error).await?;
            if !is_new && !std::mem::replace(&mut self.has_warned, true) {
                ui::note(
                    "the master is away; the run is not affected, and this waits for the master's return",
                );
            }
        }
    }

    async fn read_line(&mut self) -> Result<BytesMut, ClientError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.unread.split_to(searched + end + 1));
            }
            searched = self.unread.len();
            let body = match &mut self.body {
                Some(body) => body,
                none => none.insert(
                    self.client
                        .get(&format!("runs/{}/progress", self.run), &self.query)
                        .await?
                        .into_data_stream(),
                ),
            };
            match (
                timeout(SILENCE_PATIENCE, body.next()).await.map_err(ClientError::no_answer)?,
                &self.client.target,
            ) {
                (Some(bytes), _) => self.unread.extend_from_slice(&bytes.map_err(ClientError::no_answer)?),
                (None, Target::Local(run)) if !run.is_running() => return Err(Target::ended(run)),
                (None, _) => return Err(ClientError::no_answer("the stream ended early")),
            }
        }
    }
}

impl Client {
    /// The run's progress, up to and including its end. After a reconnect, tasks are told again.
    pub fn progress(
        &self,
        run: RunId,
        query: ProgressQuery,
        has_connected: bool,
    ) -> impl Stream<Item = Result<Progress, ClientError>> + use<> {
        let outage = Outage { has_connected, current: None };
        let reader = ProgressReader {
            client: self.clone(),
            run,
            query,
            body: None,
            unread: BytesMut::new(),
            outage,
            has_warned: false,
        };
        stream::try_unfold(Some(reader), |reader| async {
            let Some(mut reader) = reader else { return Ok(None) };
            let progress = reader.next().await?;
            let reader = (!progress.run.state.is_final()).then_some(reader);
            Ok(Some((progress, reader)))
        })
    }

    /// Gives each byte of one attempt's log to `sink` once, in order.
    pub async fn read_log(
        &self,
        run: RunId,
        mut query: LogQuery,
        mut sink: impl FnMut(Bytes) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut outage = Outage { has_connected: query.follow, current: None };
        loop {
            let error = match self.log(run, &query).await {
                Err(error) => error,
                Ok(response) => {
                    let (offset, mut body) = (query.offset.get_or_insert(0), response.into_data_stream());
                    loop {
                        match body.next().await {
                            None => return Ok(()),
                            Some(Err(error)) => break ClientError::no_answer(error),
                            Some(Ok(bytes)) => {
                                outage.current = None;
                                *offset += bytes.len() as u64;
                                sink(bytes)?;
                            }
                        }
                    }
                }
            };
            outage.endure(error).await?;
        }
    }
}
