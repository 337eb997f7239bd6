//! Streams that go on across restarts of the master.

use super::outage::Outage;
use super::{Client, ClientError, Target, with_query};
use axum::body::BodyDataStream;
use bytes::{Bytes, BytesMut};
use finback_protocol::RunId;
use finback_protocol::api::{LogQuery, Progress, ProgressQuery};
use futures_util::{Stream, StreamExt, stream};
use std::time::Duration;
use tokio::time::timeout;

/// The master tells of a run's progress more often than this.
const SILENCE_PATIENCE: Duration = Duration::from_secs(35);

struct ProgressReader {
    client: Client,
    run: RunId,
    query: ProgressQuery,
    body: Option<BodyDataStream>,
    unread: BytesMut,
    outage: Outage,
}

impl ProgressReader {
    async fn next(&mut self) -> Result<Progress, ClientError> {
        loop {
            let error = match self.read_line().await {
                Ok(line) => {
                    self.outage.end();
                    return serde_json::from_slice(&line).map_err(ClientError::no_answer);
                }
                Err(error) => error,
            };
            (self.body, self.unread) = Default::default();
            self.outage.endure(&self.client, error).await?;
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
                        .open(&with_query(&format!("runs/{}/progress", self.run), &self.query))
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
    ) -> impl Stream<Item = Result<Progress, ClientError>> + use<> {
        let reader = ProgressReader {
            client: self.patient(),
            run,
            query,
            body: None,
            unread: BytesMut::new(),
            outage: Outage::default(),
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
        let mut outage = Outage::default();
        loop {
            let error = match self.open(&with_query(&format!("runs/{run}/log"), &query)).await {
                Err(error) => Some(error),
                Ok(response) => {
                    let (offset, mut body) = (query.offset.get_or_insert(0), response.into_data_stream());
                    loop {
                        match timeout(SILENCE_PATIENCE, body.next()).await {
                            Ok(None) => return Ok(()),
                            Ok(Some(Ok(bytes))) => {
                                outage.end();
                                *offset += bytes.len() as u64;
                                sink(bytes)?;
                            }
                            Ok(Some(Err(error))) => break Some(ClientError::no_answer(error)),
                            // Asking again tells a quiet task from a master that vanished.
                            Err(_) if query.follow => break None,
                            Err(_) => break Some(ClientError::no_answer("timed out")),
                        }
                    }
                }
            };
            match error {
                Some(error) => outage.endure(self, error).await?,
                None => outage.end(),
            }
        }
    }
}
