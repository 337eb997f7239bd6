//! `finback debug`: decoding RPC frames.

use crate::ui;
use anyhow::Context;
use bytes::BytesMut;
use finback_rpc::{Frame, FrameCodec, Message, Options};
use serde_json::{Value, json};
use std::io::Read;
use tokio_util::codec::Decoder;

#[derive(clap::Subcommand)]
pub enum Debug {
    /// Turn RPC frames on standard input, Finback's or DolphinScheduler's, into JSON lines
    Frames {
        /// The output is always JSON
        #[arg(long, hide = true)]
        json: bool,
    },
}

impl Debug {
    pub fn run(self) -> anyhow::Result<()> {
        let mut codec = FrameCodec::new(Options::default().max_frame_bytes);
        let mut input = BytesMut::new();
        let mut piece = vec![0; 64 << 10];
        let mut received = 0;
        loop {
            let count = std::io::stdin().read(&mut piece)?;
            input.extend_from_slice(&piece[..count]);
            received += count;
            loop {
                let offset = received - input.len();
                let frame = if count == 0 { codec.decode_eof(&mut input) } else { codec.decode(&mut input) };
                match frame.with_context(|| format!("bad frame at byte {offset}"))? {
                    Some(frame) => ui::print(describe(frame))?,
                    None if count == 0 => return Ok(()),
                    None => break,
                }
            }
        }
    }
}

/// Turns a frame into JSON. A context or body that is not JSON becomes null, with its bytes beside it in hex.
fn describe(Frame { version, opaque, message: Message { type_code, context, body } }: Frame) -> Value {
    let mut line = json!({"version": version as u8, "type_code": type_code.0, "opaque": opaque});
    for (name, bytes) in [("context", context.0), ("body", body)] {
        line[name] = serde_json::from_slice(&bytes).unwrap_or_default();
        if line[name].is_null() && !bytes.is_empty() {
            line[format!("{name}_hex")] = hex::encode(bytes).into();
        }
    }
    line
}
