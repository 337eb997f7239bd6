//! A session for statements that users wrote.
//!
//! The driver only logs in. Its queries would hide what a task must report: whether a transaction is left open, and the
//! server's own text for a value of any type. They also prepare named statements, which a pooler loses. Here each exchange
//! stands alone, so a pooler may give the next one to another server process.

use crate::ConnectError;
use crate::host::{Host, Route, Stream, Transport};
use crate::login::{CancelRequest, log_in};
use bytes::BytesMut;
use postgres_protocol::message::backend::{ErrorFields, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::fallible_iterator::FallibleIterator;

const READ_BYTES: usize = 64 << 10;
/// The name of the statement, and of the portal, that the next one replaces.
const UNNAMED: &str = "";

/// One logged-in connection. After an error it is good only for closing, which rolls back whatever is open.
pub struct Session {
    stream: Box<dyn Stream>,
    received: BytesMut,
    canceller: Canceller,
}

/// Stops the statement that a session is running.
#[derive(Clone)]
pub struct Canceller {
    host: Host,
    route: Route,
    request: CancelRequest,
}

/// What the server says while statements run.
pub enum Event<'a> {
    Columns(Vec<String>),
    /// Each value is in the server's text form, or NULL.
    Row(&'a [Option<&'a [u8]>]),
    /// A statement has ended, having returned or changed this many rows.
    Completed(u64),
    Notice(String),
    /// A piece of what `COPY … TO STDOUT` writes.
    CopyData(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionStatus {
    Idle,
    Open,
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("{report}")]
    Server { code: SqlState, report: String },
    #[error("the statement waits for data from the client")]
    WantsCopyData,
    #[error("the connection failed: {0}")]
    Connection(io::Error),
    #[error("the statement cannot be sent, since it holds a NUL character or is too large")]
    Unsendable,
}

impl From<io::Error> for QueryError {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

impl QueryError {
    /// Whether the statement was refused because it runs within a transaction.
    pub fn is_due_to_transaction(&self) -> bool {
        let codes = [SqlState::ACTIVE_SQL_TRANSACTION, SqlState::INVALID_TRANSACTION_TERMINATION];
        matches!(self, Self::Server { code, .. } if codes.contains(code))
    }
}

impl Host {
    pub(crate) async fn open_session(
        &self,
        accept: impl AsyncFn(Session) -> Result<Session, ConnectError>,
    ) -> Result<Session, ConnectError> {
        let start = async |transport: Transport| {
            let Transport { mut stream, binding, route } = transport;
            // The server is silent after a login, so the driver takes no unread message with it.
            let (client, _) = log_in(&self.config, &mut stream, binding).await?;
            let canceller =
                Canceller { host: self.clone(), route, request: CancelRequest::of(&client).await? };
            Ok(Session { stream, received: BytesMut::new(), canceller })
        };
        self.connect(start, accept).await
    }
}

impl Session {
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Runs any number of statements without parameters. Unless they say otherwise, they commit together.
    pub async fn run_script(
        &mut self,
        script: &str,
        listener: &mut impl FnMut(Event),
    ) -> Result<TransactionStatus, QueryError> {
        let mut request = BytesMut::new();
        frontend::query(script, &mut request).map_err(|_| QueryError::Unsendable)?;
        self.send(&request).await?;
        self.await_ready(listener).await
    }

    /// Evaluates a condition in SQL.
    pub async fn holds(&mut self, condition: &str) -> Result<bool, QueryError> {
        let mut holds = false;
        let mut listener = |event: Event| holds |= matches!(event, Event::Row([Some(b"t")]));
        self.run_script(&format!("SELECT {condition}"), &mut listener).await?;
        Ok(holds)
    }

    /// Gives the types that a statement calls for, without running it.
    pub async fn parameter_types(&mut self, statement: &str) -> Result<Vec<Oid>, QueryError> {
        let mut request = BytesMut::new();
        frontend::parse(UNNAMED, statement, [], &mut request).map_err(|_| QueryError::Unsendable)?;
        frontend::describe(b'S', UNNAMED, &mut request)?;
        frontend::sync(&mut request);
        self.send(&request).await?;
        let mut types = Vec::new();
        loop {
            match self.receive(&mut |_| {}).await? {
                Message::ParameterDescription(body) => types = body.parameters().collect()?,
                Message::ReadyForQuery(_) => return Ok(types),
                _ => {}
            }
        }
    }

    /// Runs one statement, which commits only with [`sync`](Self::sync). No transaction block is opened for that, so it
    /// may be `VACUUM`, or a procedure that commits by itself.
    pub async fn execute(
        &mut self,
        statement: &str,
        params: &[Option<String>],
        listener: &mut impl FnMut(Event),
    ) -> Result<(), QueryError> {
        let write_param = |param: &Option<String>, buffer: &mut BytesMut| {
            let Some(text) = param else { return Ok(IsNull::Yes) };
            buffer.extend_from_slice(text.as_bytes());
            Ok(IsNull::No)
        };
        let mut request = BytesMut::new();
        frontend::parse(UNNAMED, statement, [], &mut request).map_err(|_| QueryError::Unsendable)?;
        // With no formats named, parameters and results are all text.
        frontend::bind(UNNAMED, UNNAMED, [], params, write_param, [], &mut request)
            .map_err(|_| QueryError::Unsendable)?;
        frontend::describe(b'P', UNNAMED, &mut request)?;
        frontend::execute(UNNAMED, 0, &mut request)?;
        frontend::flush(&mut request);
        self.send(&request).await?;
        loop {
            if let Message::CommandComplete(_) | Message::EmptyQueryResponse = self.receive(listener).await? {
                return Ok(());
            }
        }
    }

    /// Commits what [`execute`](Self::execute) has done.
    pub async fn sync(&mut self, listener: &mut impl FnMut(Event)) -> Result<TransactionStatus, QueryError> {
        let mut request = BytesMut::new();
        frontend::sync(&mut request);
        self.send(&request).await?;
        self.await_ready(listener).await
    }

    /// Ends the session. The server rolls back what is not committed, whether or not the last message reaches it.
    pub async fn close(mut self) {
        let mut request = BytesMut::new();
        frontend::terminate(&mut request);
        let _ = self.send(&request).await;
    }

    async fn await_ready(
        &mut self,
        listener: &mut impl FnMut(Event),
    ) -> Result<TransactionStatus, QueryError> {
        loop {
            if let Message::ReadyForQuery(body) = self.receive(listener).await? {
                return Ok(if body.status() == b'I' {
                    TransactionStatus::Idle
                } else {
                    TransactionStatus::Open
                });
            }
        }
    }

    async fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.stream.write_all(request).await?;
        self.stream.flush().await
    }

    /// Reads one message, and tells the listener of it.
    async fn receive(&mut self, listener: &mut impl FnMut(Event)) -> Result<Message, QueryError> {
        let message = self.read_message().await?;
        match &message {
            Message::RowDescription(body) => {
                listener(Event::Columns(body.fields().map(|field| Ok(field.name().to_owned())).collect()?));
            }
            Message::DataRow(body) => {
                let values = body.ranges().map(|range| Ok(range.map(|range| &body.buffer()[range])));
                listener(Event::Row(&values.collect::<Vec<_>>()?));
            }
            Message::CommandComplete(body) => {
                // A tag such as `INSERT 0 5` ends in the number of rows, if the statement has any.
                let rows = body.tag()?.rsplit(' ').next().and_then(|last| last.parse().ok());
                listener(Event::Completed(rows.unwrap_or(0)));
            }
            Message::NoticeResponse(body) => listener(Event::Notice(read_report(body.fields(), false)?.1)),
            Message::CopyData(body) => listener(Event::CopyData(body.data())),
            Message::CopyInResponse(_) => return Err(QueryError::WantsCopyData),
            Message::ErrorResponse(body) => {
                let (code, report) = read_report(body.fields(), true)?;
                return Err(QueryError::Server { code, report });
            }
            _ => {}
        }
        Ok(message)
    }

    async fn read_message(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.received)? {
                return Ok(message);
            }
            self.received.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

/// Writes an error or a notice as `psql` does, which shows the context only for errors.
fn read_report(mut fields: ErrorFields, has_context: bool) -> io::Result<(SqlState, String)> {
    let mut code = SqlState::INTERNAL_ERROR;
    let mut severity = String::new();
    let mut message = String::new();
    let mut further_lines = String::new();
    while let Some(field) = fields.next()? {
        let value = String::from_utf8_lossy(field.value_bytes());
        match field.type_() {
            b'C' => code = SqlState::from_code(&value),
            b'S' => severity = value.into(),
            b'M' => message = value.into(),
            b'D' => further_lines += &format!("\nDETAIL: {value}"),
            b'H' => further_lines += &format!("\nHINT: {value}"),
            b'W' if has_context => further_lines += &format!("\nCONTEXT: {value}"),
            _ => {}
        }
    }
    Ok((code, format!("{severity}: {message}{further_lines}")))
}

impl Canceller {
    pub async fn cancel(&self) -> Result<(), ConnectError> {
        let mut stream = self.host.redial(self.route.clone()).await?.stream;
        stream.write_all(&self.request.0).await?;
        stream.flush().await?;
        // The server answers only by hanging up. That is awaited, since PgBouncer drops a request whose sender hangs
        // up first.
        let _ = stream.read_u8().await;
        Ok(())
    }
}
