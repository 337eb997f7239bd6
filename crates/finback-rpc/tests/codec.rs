//! Tests of the frame codec, including frames recorded from DolphinScheduler.

#![allow(clippy::unwrap_used)]

use bytes::BytesMut;
use finback_rpc::{Context, Frame, FrameCodec, FrameError, Message, TypeCode, Version};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio_util::codec::{Decoder, Encoder};

const LIMIT: usize = 1 << 20;

fn encode(frames: &[Frame]) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    for frame in frames {
        FrameCodec::new(LIMIT).encode(frame, &mut bytes).unwrap();
    }
    bytes.into()
}

/// The frames before the first error, and that error.
fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, Option<String>) {
    let mut codec = FrameCodec::new(LIMIT);
    let mut input = BytesMut::new();
    let mut frames = Vec::new();
    for piece in pieces {
        input.extend_from_slice(piece);
        loop {
            match codec.decode(&mut input) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error.to_string())),
            }
        }
    }
    (frames, codec.decode_eof(&mut input).err().map(|error| error.to_string()))
}

fn header(context_length: i32) -> Vec<u8> {
    [&[0xBE, 1, 7][..], &[0; 8], &context_length.to_be_bytes()].concat()
}

#[test]
fn layout_is_big_endian_with_19_fixed_bytes() {
    let message = Message { context: Context("c".into()), ..Message::new(TypeCode(7), "body") };
    let bytes = encode(&[Frame { version: Version::Finback, opaque: -2, message }]);
    assert_eq!(hex::encode(bytes), "be0107fffffffffffffffe000000016300000004626f6479");
}

#[test]
fn faults_are_named_as_soon_as_their_bytes_arrive() {
    let error = |bytes: &[u8]| FrameCodec::new(LIMIT).decode(&mut bytes.into()).unwrap_err();
    assert!(matches!(error(b"G"), FrameError::Magic(b'G')));
    assert!(matches!(error(&[0xBE, 2]), FrameError::Version(2)));
    assert!(matches!(error(&header(-1)), FrameError::NegativeLength(-1)));
    assert!(matches!(error(&header(i32::MAX)), FrameError::TooLarge { limit: LIMIT, .. }));
    let huge_body = [header(0), (LIMIT as i32).to_be_bytes().to_vec()].concat();
    assert!(matches!(error(&huge_body), FrameError::TooLarge { limit: LIMIT, .. }));
    assert_eq!(decode([&header(0)[..]]).1.unwrap(), "the stream ended 15 bytes into a frame");
}

#[test]
fn an_announced_length_reserves_nothing() {
    let mut input = BytesMut::from(&header(1_000_000)[..]);
    assert!(FrameCodec::new(LIMIT).decode(&mut input).unwrap().is_none());
    assert!(input.capacity() < 100);
}

fn any_frame() -> impl Strategy<Value = Frame> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..40);
    (any::<bool>(), any::<u8>(), any::<i64>(), bytes(), bytes()).prop_map(
        |(ours, code, opaque, context, body)| {
            let message =
                Message { type_code: TypeCode(code), context: Context(context.into()), body: body.into() };
            Frame { version: if ours { Version::Finback } else { Version::Dolphin }, opaque, message }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn frames_survive_any_split(frames in prop::collection::vec(any_frame(), 0..6), piece in 1..64usize) {
        prop_assert_eq!(decode(encode(&frames).chunks(piece)), (frames, None));
    }

    #[test]
    fn damaged_streams_decode_the_same_however_split(
        frames in prop::collection::vec(any_frame(), 1..4),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        piece in 1..64usize,
    ) {
        let mut bytes = encode(&frames);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let whole = decode([&bytes[..]]);
        prop_assert!(bytes.starts_with(&encode(&whole.0)));
        prop_assert_eq!(decode(bytes.chunks(piece)), whole);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn dolphinscheduler_frames_round_trip_however_split() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/dolphin/frames.jsonl");
    let text = std::fs::read_to_string(path).unwrap();
    let recorded: Vec<serde_json::Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(recorded.len(), 47);

    let mut stream = Vec::new();
    for record in &recorded {
        let bytes = hex::decode(record["hex"].as_str().unwrap()).unwrap();
        for cut in 0..=bytes.len() {
            let (frames, error) = decode([&bytes[..cut], &bytes[cut..]]);
            assert_eq!((encode(&frames), error), (bytes.clone(), None), "{} cut at {cut}", record["name"]);
        }
        let frame = decode([&bytes[..]]).0.remove(0);
        assert_eq!(frame.version, Version::Dolphin);
        assert_eq!(record["type_code"], frame.message.type_code.0);
        assert_eq!(record["opaque"], frame.opaque);
        assert_eq!(record["context"]["items"], serde_json::json!(frame.message.context.items().unwrap()));
        stream.extend(bytes);
    }
    for piece in 1..200 {
        let (frames, error) = decode(stream.chunks(piece));
        assert_eq!((frames.len(), error), (47, None));
        assert_eq!(encode(&frames), stream);
    }
}
