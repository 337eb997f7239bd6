//! The keeper's end of the Unix socket to its agent. It uses the RPC frame, without a runtime.

use super::EventSource;
use crate::core::{KEEPER_PROTOCOL, ToAgent, ToKeeper};
use crate::folder::Folder;
use bytes::{Buf, BytesMut};
use finback_protocol::{from_json, to_json};
use finback_rpc::{Frame, FrameCodec, Message, Options, TypeCode};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use tokio_util::codec::{Decoder, Encoder};

/// The keeper's first frame, which holds its protocol version. This frame is the same in every version.
pub const VERSION: TypeCode = TypeCode(1);
/// The agent's first frame, which holds a [`Setup`]. It is sent if the agent speaks the keeper's version.
pub const SETUP: TypeCode = TypeCode(2);
/// Every later frame, which holds a `ToKeeper` or a `ToAgent`.
pub const MESSAGE: TypeCode = TypeCode(3);

/// What each agent tells its keeper, so that a restart with other settings takes effect for new tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub slots: u32,
    pub max_log_bytes: u64,
    pub open_files_limit: u64,
    pub environment: Vec<(OsString, OsString)>,
    pub gpus: Vec<String>,
    pub users: Vec<String>,
    pub cgroup: Option<std::path::PathBuf>,
    /// The folder of Python environments.
    #[serde(default)]
    pub python: std::path::PathBuf,
}

pub enum Incoming {
    Setup(Setup),
    Message(ToKeeper),
}

pub struct AgentSocket {
    listener: UnixListener,
    connection: Option<Connection>,
    read_buffer: Box<[u8]>,
}

struct Connection {
    stream: UnixStream,
    input: BytesMut,
    /// This is bounded by the attempts that the keeper holds, since each causes only a few messages.
    output: BytesMut,
    /// The agent has sent its `Setup`.
    is_set_up: bool,
    /// The socket is full, and `epoll` watches for room in it.
    is_waiting_to_write: bool,
}

fn codec() -> FrameCodec {
    FrameCodec::new(Options::default().max_frame_bytes)
}

impl AgentSocket {
    pub fn listen(folder: &Folder, epoll: &Epoll) -> io::Result<Self> {
        // An earlier keeper may have left its socket. If that cannot be removed, binding reports the error.
        let _ = std::fs::remove_file(folder.socket());
        let listener = UnixListener::bind(folder.socket())?;
        listener.set_nonblocking(true)?;
        EventSource::Listener.watch(epoll, &listener)?;
        Ok(Self { listener, connection: None, read_buffer: vec![0; 64 << 10].into() })
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn is_keeping_up(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.is_set_up && !connection.is_waiting_to_write)
    }

    /// Accepts a new agent. Unread messages from the previous agent are dropped with its connection, so that the list
    /// of attempts that the new one gets is final.
    pub fn accept(&mut self, epoll: &Epoll) {
        let Ok((stream, _)) = self.listener.accept() else { return };
        self.disconnect(epoll);
        if stream.set_nonblocking(true).is_ok() && EventSource::Agent.watch(epoll, &stream).is_ok() {
            let connection = self.connection.insert(Connection {
                stream,
                input: BytesMut::new(),
                output: BytesMut::new(),
                is_set_up: false,
                is_waiting_to_write: false,
            });
            connection.queue(Message::new(VERSION, to_json(&KEEPER_PROTOCOL)));
        }
    }

    pub fn read(&mut self, epoll: &Epoll) -> Vec<Incoming> {
        let mut incoming = Vec::new();
        let Some(connection) = &mut self.connection else { return incoming };
        match connection.stream.read(&mut self.read_buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.disconnect(epoll),
            Ok(count) => {
                connection.input.extend_from_slice(&self.read_buffer[..count]);
                if let Err(error) = connection.decode(&mut incoming) {
                    eprintln!("dropping the agent: {error}");
                    self.disconnect(epoll);
                }
            }
        }
        incoming
    }

    /// Queues the message. With no agent there it is dropped, since the next one is told everything when it attaches.
    pub fn send(&mut self, message: &ToAgent) {
        if let Some(connection) = self.connection.as_mut().filter(|connection| connection.is_set_up) {
            connection.queue(Message::new(MESSAGE, to_json(message)));
        }
    }

    pub fn flush(&mut self, epoll: &Epoll) {
        if let Some(connection) = &mut self.connection
            && connection.flush(epoll).is_err()
        {
            self.disconnect(epoll);
        }
    }

    fn disconnect(&mut self, epoll: &Epoll) {
        if let Some(connection) = self.connection.take() {
            let _ = epoll.delete(&connection.stream);
        }
    }
}

impl Connection {
    fn decode(&mut self, incoming: &mut Vec<Incoming>) -> anyhow::Result<()> {
        while let Some(Frame { message, .. }) = codec().decode(&mut self.input)? {
            match message.type_code {
                SETUP => {
                    incoming.push(Incoming::Setup(from_json(&message.body)?));
                    self.is_set_up = true;
                }
                MESSAGE => incoming.push(Incoming::Message(from_json(&message.body)?)),
                _ => {}
            }
        }
        Ok(())
    }

    fn queue(&mut self, message: Message) {
        codec()
            .encode(&Frame::notification(message), &mut self.output)
            .expect("the keeper's messages are small");
    }

    fn flush(&mut self, epoll: &Epoll) -> io::Result<()> {
        if !self.output.is_empty() {
            match self.stream.write(&self.output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => self.output.advance(written?),
            }
        }
        let has_unsent = !self.output.is_empty();
        if self.is_waiting_to_write != has_unsent {
            self.is_waiting_to_write = has_unsent;
            let interest = if self.is_waiting_to_write {
                EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT
            } else {
                EpollFlags::EPOLLIN
            };
            epoll.modify(&self.stream, &mut EpollEvent::new(interest, EventSource::Agent.token()))?;
        }
        Ok(())
    }
}
