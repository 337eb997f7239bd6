#![no_main]

use bytes::BytesMut;
use finback_rpc::FrameCodec;
use tokio_util::codec::{Decoder, Encoder};

/// The frames before the first error, encoded again, and whether there was one.
fn round_trip(stream: &[u8], piece: usize) -> (BytesMut, bool) {
    let (mut codec, mut input, mut output) = (FrameCodec::new(1024), BytesMut::new(), BytesMut::new());
    for piece in stream.chunks(piece) {
        input.extend_from_slice(piece);
        while let Some(decoded) = codec.decode(&mut input).transpose() {
            let Ok(frame) = decoded else { return (output, true) };
            let _ = frame.message.context.items();
            codec.encode(&frame, &mut output).unwrap();
        }
    }
    (output, codec.decode_eof(&mut input).is_err())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&piece, stream)) = data.split_first() else { return };
    let (bytes, failed) = round_trip(stream, usize::MAX);
    assert!(stream.starts_with(&bytes) && failed == (bytes.len() < stream.len()));
    assert_eq!(round_trip(stream, usize::from(piece) + 1), (bytes, failed));
});
