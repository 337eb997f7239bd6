//! The messages between DolphinScheduler 3.1's master and worker. A missing field has its default, as in Java.

mod context;
mod values;

pub use context::Context;
pub use values::{Date, Direction, Property, Status, TaskId};

use finback_rpc::{Message, TypeCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub trait Body: Serialize + DeserializeOwned {
    const CODE: TypeCode;

    fn encode(&self) -> Message {
        let context = finback_rpc::Context::from_items([]);
        Message { context, ..Message::new(Self::CODE, finback_protocol::to_json(self)) }
    }

    /// A body that does not parse is logged, since the protocol has no way to say so.
    fn decode(body: &[u8]) -> Option<Self> {
        // The error's own text may quote a secret.
        let warn = |error: &serde_json::Error| {
            tracing::warn!(
                "ignoring a message of type {} that is not DolphinScheduler 3.1's (at byte {}); check the peer's release",
                Self::CODE.0,
                error.column()
            );
        };
        serde_json::from_slice(body).inspect_err(warn).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Envelope {
    #[serde(rename = "messageSenderAddress")]
    pub sender: String,
    #[serde(rename = "messageReceiverAddress")]
    pub receiver: Option<String>,
    #[serde(rename = "messageSendTime")]
    pub sent_at_millis: i64,
}

impl Envelope {
    pub fn new(sender: &str, receiver: Option<&str>, now: jiff::Timestamp) -> Self {
        Self {
            sender: sender.into(),
            receiver: receiver.map(Into::into),
            sent_at_millis: now.as_millisecond(),
        }
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $code:literal $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$attribute])* pub $field: $kind),*
        }

        impl Body for $name {
            const CODE: TypeCode = TypeCode($code);
        }
    )*};
}

messages! {
    0 AppIdsRequest { log_path: String }
    1 AppIds { app_ids: Vec<String> }
    2 RemoveLogRequest { path: String }
    3 LogRemoved { status: bool }
    4 LogLinesRequest { path: String, skip_line_num: u32, limit: u32 }
    5 LogLines { msg: String }
    6 WholeLogRequest { path: String }
    7 WholeLog { msg: String }
    8 LogBytesRequest { path: String }
    /// The data is in Base64.
    9 LogBytes { data: String }
    13 Dispatch { #[serde(flatten)] envelope: Envelope, task_execution_context: Box<Context> }
    14 Running {
        #[serde(flatten)] envelope: Envelope,
        task_instance_id: TaskId,
        process_instance_id: i32,
        start_time: Option<Date>,
        host: Option<String>,
        status: Status,
        log_path: Option<String>,
        execute_path: Option<String>,
        process_id: u32,
        app_ids: Option<String>,
    }
    15 RunningAck { success: bool, task_instance_id: TaskId }
    /// With [`Status::DelayExecution`] this is only a notice of the delay, and the real result follows.
    16 TaskResult {
        #[serde(flatten)] envelope: Envelope,
        task_instance_id: TaskId,
        process_instance_id: i32,
        #[serde(with = "values::status_number")] status: Status,
        start_time: Option<Date>,
        host: Option<String>,
        log_path: Option<String>,
        execute_path: Option<String>,
        end_time: Option<Date>,
        process_id: u32,
        app_ids: Option<String>,
        /// A list of [`Property`], as JSON.
        var_pool: Option<String>,
    }
    17 ResultAck { #[serde(flatten)] envelope: Envelope, task_instance_id: TaskId, success: bool }
    18 Kill { task_instance_id: TaskId }
    /// [`Status::Kill`] says that the task had not started, and that no result follows.
    19 Killed {
        task_instance_id: TaskId,
        host: Option<String>,
        status: Status,
        process_id: u32,
        app_ids: Option<Vec<String>>,
    }
    20 Reject {
        #[serde(flatten)] envelope: Envelope,
        task_instance_id: TaskId,
        host: Option<String>,
        process_instance_id: i32,
    }
    21 RejectAck { #[serde(flatten)] envelope: Envelope, task_instance_id: TaskId, success: bool }
    29 HostUpdate { task_instance_id: TaskId, process_host: String }
}
