//! Streams that go on across restarts of the master.
//!
//! Each stream marks its own end. The end of the HTTP body proves nothing, since a proxy may end a body cleanly
//! when its connection to the master has broken.

use super::outage::Outage;
use super::{Client, ClientError, Target, with_query};
use axum::body::BodyDataStream;
use bytes::{Bytes, BytesMut};
use finback_api::{LogQuery, Progress, ProgressQuery};
use finback_core::RunId;
use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

/// The master reports a run's progress more often than this, so a longer silence means a dead connection.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);

struct ProgressReader {
    client: Client,
    run: RunId,
    query: ProgressQuery,
    body: Option<BodyDataStream>,
    unread: BytesMut,
    outage: Outage,
}

/// Reads the frames of one reply to a request for a log.
struct LogReader {
    body: BodyDataStream,
    codec: LengthDelimitedCodec,
    unread: BytesMut,
}

enum LogEvent {
    Bytes(Bytes),
    End,
    Silence,
}

impl LogReader {
    async fn open(client: &Client, run: RunId, query: &LogQuery) -> Result<Self, ClientError> {
        let body = client.open(&with_query(&format!("runs/{run}/log/frames"), query)).await?;
        Ok(Self {
            body: body.into_data_stream(),
            codec: LengthDelimitedCodec::new(),
            unread: BytesMut::new(),
        })
    }

    async fn next(&mut self) -> Result<LogEvent, ClientError> {
        loop {
            match self.codec.decode(&mut self.unread).map_err(ClientError::no_answer)? {
                Some(frame) if frame.is_empty() => return Ok(LogEvent::End),
                Some(frame) => return Ok(LogEvent::Bytes(frame.freeze())),
                None => {}
            }
            match timeout(SILENCE_TIMEOUT, self.body.next()).await {
                Ok(Some(bytes)) => self.unread.extend_from_slice(&bytes.map_err(ClientError::no_answer)?),
                Ok(None) => return Err(ClientError::no_answer("the log ended early")),
                Err(_) => return Ok(LogEvent::Silence),
            }
        }
    }

    async fn read_to_end(mut self) -> Result<Bytes, ClientError> {
        let mut log = BytesMut::new();
        loop {
            match self.next().await? {
                LogEvent::Bytes(bytes) => log.extend_from_slice(&bytes),
                LogEvent::End => return Ok(log.freeze()),
                LogEvent::Silence => return Err(ClientError::no_answer("timed out")),
            }
        }
    }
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
            self.body = None;
            self.unread = BytesMut::new();
            self.outage.wait_to_retry(&self.client, error).await?;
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
                None => {
                    let route = with_query(&format!("runs/{}/progress", self.run), &self.query);
                    let body = self.client.open(&route).await?;
                    self.body.insert(body.into_data_stream())
                }
            };
            let chunk = timeout(SILENCE_TIMEOUT, body.next()).await.map_err(ClientError::no_answer)?;
            match (chunk, &self.client.target) {
                (Some(bytes), _) => self.unread.extend_from_slice(&bytes.map_err(ClientError::no_answer)?),
                (None, Target::Local(run)) if !run.is_running() => return Err(Target::ended(run)),
                (None, _) => return Err(ClientError::no_answer("the stream ended early")),
            }
        }
    }
}

impl Client {
    /// Streams the run's progress, up to and including its end. After a reconnect, tasks are reported again.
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

    /// Reads a part of a log that fits in memory, such as its tail.
    pub async fn log(&self, run: RunId, query: &LogQuery) -> Result<Bytes, ClientError> {
        let mut outage = Outage::default();
        loop {
            match LogReader::open(self, run, query).and_then(LogReader::read_to_end).await {
                Err(error) => outage.wait_to_retry(self, error).await?,
                log => return log,
            }
        }
    }

    /// Gives each byte of one attempt's log to `sink` once, in order.
    pub async fn read_log(
        &self,
        run: RunId,
        mut query: LogQuery,
        mut sink: impl AsyncFnMut(Bytes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut outage = Outage::default();
        loop {
            let error = match LogReader::open(self, run, &query).await {
                Err(error) => Some(error),
                Ok(mut reader) => loop {
                    match reader.next().await {
                        Ok(LogEvent::End) => return Ok(()),
                        Ok(LogEvent::Bytes(bytes)) => {
                            outage.end();
                            *query.offset.get_or_insert(0) += bytes.len() as u64;
                            sink(bytes).await?;
                        }
                        // A new request shows whether the task is merely quiet or the master has vanished.
                        Ok(LogEvent::Silence) if query.follow => break None,
                        Ok(LogEvent::Silence) => break Some(ClientError::no_answer("timed out")),
                        Err(error) => break Some(error),
                    }
                },
            };
            match error {
                Some(error) => outage.wait_to_retry(self, error).await?,
                None => outage.end(),
            }
        }
    }
}
