//! Encodes and decodes frames, without I/O.

use crate::{Context, Frame, Message, TypeCode, Version};
use bytes::{Buf, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

const MAGIC: u8 = 0xBE;
const CONTEXT_LENGTH_AT: usize = 11;
const LENGTH_BYTES: usize = 4;
const FIXED_BYTES: usize = CONTEXT_LENGTH_AT + 2 * LENGTH_BYTES;

/// Why bytes are not a frame. The stream cannot be trusted after any of these.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The first byte is wrong.
    #[error("a frame starts with 0xbe, not {0:#04x}")]
    Magic(u8),
    /// The version is unknown, or not the one expected.
    #[error("frame version {0} is not spoken here")]
    Version(u8),
    /// A length is negative.
    #[error("a frame announces a negative length, {0}")]
    NegativeLength(i32),
    /// The frame is over the codec's limit.
    #[error("a frame of {length} bytes or more is over the limit of {limit}")]
    TooLarge {
        /// The bytes announced so far.
        length: usize,
        /// The limit in force.
        limit: usize,
    },
    /// The stream ended inside a frame.
    #[error("the stream ended {0} bytes into a frame")]
    CutOff(usize),
    /// The stream failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Turns bytes into frames and back. It never reserves memory for a length that is only announced.
#[derive(Clone, Copy, Debug)]
pub struct FrameCodec {
    only: Option<Version>,
    limit: usize,
}

impl FrameCodec {
    /// A codec for frames of either version and at most `limit` bytes in all.
    pub fn new(limit: usize) -> Self {
        Self { only: None, limit: limit.min(i32::MAX as usize) }
    }

    /// Refuses to decode any other version.
    pub fn only(self, version: Version) -> Self {
        Self { only: Some(version), ..self }
    }

    fn version(&self, byte: u8) -> Result<Version, FrameError> {
        [Version::Dolphin, Version::Finback]
            .into_iter()
            .find(|&known| known as u8 == byte && self.only.is_none_or(|only| only == known))
            .ok_or(FrameError::Version(byte))
    }

    fn check_size(&self, length: usize) -> Result<(), FrameError> {
        if length > self.limit { Err(FrameError::TooLarge { length, limit: self.limit }) } else { Ok(()) }
    }
}

fn length_at(bytes: &[u8], at: usize) -> Result<Option<usize>, FrameError> {
    let Some(mut field) = bytes.get(at..at + LENGTH_BYTES) else { return Ok(None) };
    let length = field.get_i32();
    usize::try_from(length).map(Some).map_err(|_| FrameError::NegativeLength(length))
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = FrameError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        match input.first() {
            None => return Ok(None),
            Some(&MAGIC) => {}
            Some(&other) => return Err(FrameError::Magic(other)),
        }
        let Some(&version) = input.get(1) else { return Ok(None) };
        let version = self.version(version)?;
        let Some(context_length) = length_at(input, CONTEXT_LENGTH_AT)? else { return Ok(None) };
        self.check_size(FIXED_BYTES + context_length)?;
        let body_length_at = CONTEXT_LENGTH_AT + LENGTH_BYTES + context_length;
        let Some(body_length) = length_at(input, body_length_at)? else { return Ok(None) };
        let length = FIXED_BYTES + context_length + body_length;
        self.check_size(length)?;
        if input.len() < length {
            return Ok(None);
        }

        let mut bytes = input.split_to(length).freeze();
        bytes.advance(2);
        let type_code = TypeCode(bytes.get_u8());
        let opaque = bytes.get_i64();
        bytes.advance(LENGTH_BYTES);
        let context = Context(bytes.split_to(context_length));
        bytes.advance(LENGTH_BYTES);
        Ok(Some(Frame { version, opaque, message: Message { type_code, context, body: bytes } }))
    }

    fn decode_eof(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        match self.decode(input)? {
            None if !input.is_empty() => Err(FrameError::CutOff(input.len())),
            frame => Ok(frame),
        }
    }
}

impl Encoder<&Frame> for FrameCodec {
    type Error = FrameError;

    fn encode(&mut self, frame: &Frame, output: &mut BytesMut) -> Result<(), FrameError> {
        let Message { type_code, context, body } = &frame.message;
        let length = FIXED_BYTES + context.0.len() + body.len();
        self.check_size(length)?;
        output.reserve(length);
        output.extend_from_slice(&[MAGIC, frame.version as u8, type_code.0]);
        output.extend_from_slice(&frame.opaque.to_be_bytes());
        for part in [&context.0, body] {
            output.extend_from_slice(&(part.len() as i32).to_be_bytes());
            output.extend_from_slice(part);
        }
        Ok(())
    }
}
