//! The type code and the body of each message.

use bytes::Bytes;
use finback_rpc::Message;
use finback_wire::{Outcome, StopCause, ToMaster, ToWorker};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Type codes. A code never moves and is never reused.
pub mod codes {
    use finback_rpc::TypeCode;

    pub const HELLO: TypeCode = TypeCode(1);
    pub const REGISTER: TypeCode = TypeCode(2);
    pub const REGISTERED: TypeCode = TypeCode(3);
    pub const REFUSED: TypeCode = TypeCode(4);
    pub const HEARTBEAT: TypeCode = TypeCode(5);
    pub const HEARTBEAT_REPLY: TypeCode = TypeCode(6);
    pub const LEAVE: TypeCode = TypeCode(7);
    pub const MASTERS: TypeCode = TypeCode(8);
    pub const DISPATCH: TypeCode = TypeCode(10);
    pub const RUNNING: TypeCode = TypeCode(11);
    pub const RUNNING_ACK: TypeCode = TypeCode(12);
    pub const RESULT: TypeCode = TypeCode(13);
    pub const REJECT: TypeCode = TypeCode(14);
    pub const KILL: TypeCode = TypeCode(15);
    pub const KILLED: TypeCode = TypeCode(16);
    pub const REPORT_ACK: TypeCode = TypeCode(17);
    pub const LOOK_AGAIN: TypeCode = TypeCode(18);
    pub const LOG_CHUNK: TypeCode = TypeCode(20);
    pub const BLOB_GET: TypeCode = TypeCode(21);
    pub const BLOB_PUT: TypeCode = TypeCode(22);
    pub const RUN_FATES: TypeCode = TypeCode(23);
    pub const LOG_TIMES: TypeCode = TypeCode(24);
    pub const WATCH: TypeCode = TypeCode(30);
    pub const UNWATCH: TypeCode = TypeCode(31);
    pub const ARRIVALS: TypeCode = TypeCode(32);
    pub const ARRIVALS_ACK: TypeCode = TypeCode(33);
    pub const KEY_PATH: TypeCode = TypeCode(40);
    pub const SEES_MASTER: TypeCode = TypeCode(41);

    /// The types that [`ToMaster`](finback_wire::ToMaster) decodes.
    pub const TO_MASTER: [TypeCode; 10] =
        [REGISTER, HEARTBEAT, LEAVE, RUNNING, RESULT, REJECT, KILLED, LOOK_AGAIN, ARRIVALS, SEES_MASTER];
    /// The types that [`ToWorker`](finback_wire::ToWorker) decodes.
    pub const TO_WORKER: [TypeCode; 10] = [
        REGISTERED,
        REFUSED,
        HEARTBEAT_REPLY,
        DISPATCH,
        RUNNING_ACK,
        KILL,
        REPORT_ACK,
        WATCH,
        UNWATCH,
        ARRIVALS_ACK,
    ];
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("unexpected message type {0}")]
    Type(u8),
    #[error("malformed message: {0}")]
    Json(#[from] serde_json::Error),
    #[error("a chunk's context must say whose it is, and its `offset`")]
    ChunkContext,
}

pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("messages have only text keys").into()
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, WireError> {
    Ok(serde_json::from_slice(body)?)
}

/// A message that gets no reply.
pub trait Notification: Sized {
    fn encode(&self) -> Message;
    fn decode(message: &Message) -> Result<Self, WireError>;
}

impl Notification for ToMaster {
    fn encode(&self) -> Message {
        let (code, body) = match self {
            Self::Register(register) => (codes::REGISTER, to_json(register)),
            Self::Heartbeat(heartbeat) => (codes::HEARTBEAT, to_json(heartbeat)),
            Self::Running(running) => (codes::RUNNING, to_json(running)),
            Self::Report(report) => match report.outcome {
                Outcome::NotStarted(_) => (codes::REJECT, to_json(report)),
                Outcome::Stopped(StopCause::Killed, _) => (codes::KILLED, to_json(report)),
                _ => (codes::RESULT, to_json(report)),
            },
            Self::LookAgain(id) => (codes::LOOK_AGAIN, to_json(id)),
            Self::Arrivals(arrivals) => (codes::ARRIVALS, to_json(arrivals)),
            Self::Leave => (codes::LEAVE, Bytes::new()),
            Self::SeesMaster => (codes::SEES_MASTER, Bytes::new()),
        };
        Message::new(code, body)
    }

    fn decode(Message { type_code, body, .. }: &Message) -> Result<Self, WireError> {
        match *type_code {
            codes::REGISTER => from_json(body).map(Self::Register),
            codes::HEARTBEAT => from_json(body).map(Self::Heartbeat),
            codes::RUNNING => from_json(body).map(Self::Running),
            codes::RESULT | codes::REJECT | codes::KILLED => from_json(body).map(Self::Report),
            codes::LOOK_AGAIN => from_json(body).map(Self::LookAgain),
            codes::ARRIVALS => from_json(body).map(Self::Arrivals),
            codes::SEES_MASTER => Ok(Self::SeesMaster),
            codes::LEAVE => Ok(Self::Leave),
            other => Err(WireError::Type(other.0)),
        }
    }
}

impl Notification for ToWorker {
    fn encode(&self) -> Message {
        let (code, body) = match self {
            Self::Registered(timing) => (codes::REGISTERED, to_json(timing)),
            Self::Refused(refusal) => (codes::REFUSED, to_json(refusal)),
            Self::HeartbeatReply(number) => (codes::HEARTBEAT_REPLY, to_json(number)),
            Self::Dispatch(assignment) => (codes::DISPATCH, to_json(assignment)),
            Self::RunningAck(id) => (codes::RUNNING_ACK, to_json(id)),
            Self::Kill(id) => (codes::KILL, to_json(id)),
            Self::ReportAck(id) => (codes::REPORT_ACK, to_json(id)),
            Self::Watch(orders) => (codes::WATCH, to_json(orders)),
            Self::Unwatch(ids) => (codes::UNWATCH, to_json(ids)),
            Self::ArrivalsAck(id) => (codes::ARRIVALS_ACK, to_json(id)),
        };
        Message::new(code, body)
    }

    fn decode(Message { type_code, body, .. }: &Message) -> Result<Self, WireError> {
        match *type_code {
            codes::REGISTERED => from_json(body).map(Self::Registered),
            codes::REFUSED => from_json(body).map(Self::Refused),
            codes::HEARTBEAT_REPLY => from_json(body).map(Self::HeartbeatReply),
            codes::DISPATCH => from_json(body).map(Self::Dispatch),
            codes::RUNNING_ACK => from_json(body).map(Self::RunningAck),
            codes::KILL => from_json(body).map(Self::Kill),
            codes::REPORT_ACK => from_json(body).map(Self::ReportAck),
            codes::WATCH => from_json(body).map(Self::Watch),
            codes::UNWATCH => from_json(body).map(Self::Unwatch),
            codes::ARRIVALS_ACK => from_json(body).map(Self::ArrivalsAck),
            other => Err(WireError::Type(other.0)),
        }
    }
}
