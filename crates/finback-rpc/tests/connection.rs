//! Tests of connections: calls, limits, timers and TLS.

#![allow(clippy::unwrap_used)]

use finback_rpc::*;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const ECHO: TypeCode = TypeCode(1);
/// Replies after as many seconds as the body's first byte.
const SLOW: TypeCode = TypeCode(2);
const FORGETFUL: TypeCode = TypeCode(3);
const LONG: Duration = Duration::from_secs(30);

fn processors() -> Processors<()> {
    Processors::new()
        .ordered(ECHO, |(), request| async { request.responder.reply(request.message.body) })
        .ordered(FORGETFUL, |(), _| async {})
        .concurrent(SLOW, 2, |(), request| async {
            sleep(Duration::from_secs(request.message.body[0].into())).await;
            request.responder.reply(request.message.body);
        })
}

fn start(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + 'static,
) -> (Peer, JoinHandle<Closed>) {
    let connection = Connection::new(stream, Options::default());
    (connection.peer(), tokio::spawn(connection.serve(processors(), ())))
}

fn pair() -> (Peer, Peer) {
    let (near, far) = duplex(1024);
    (start(near).0, start(far).0)
}

fn slow(seconds: u8) -> Message {
    Message::new(SLOW, vec![seconds])
}

#[tokio::test(start_paused = true)]
async fn both_ends_call_at_once_with_more_than_the_queues_hold() {
    let (near, far) = pair();
    let mut calls = tokio::task::JoinSet::new();
    for n in 0..40u8 {
        let peer = if n % 2 == 0 { near.clone() } else { far.clone() };
        calls.spawn(async move {
            let body = vec![n; 100_000];
            assert_eq!(peer.call(Message::new(ECHO, body.clone()), LONG).await.unwrap(), body);
        });
    }
    calls.join_all().await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_processor_holds_up_no_other_and_replies_find_their_calls() {
    let (peer, _far) = pair();
    let began = Instant::now();
    let timed = async |message| {
        (peer.call(message, LONG).await.map_err(|e| e.to_string()), began.elapsed().as_secs())
    };
    let (five, two, third, echo) =
        tokio::join!(timed(slow(5)), timed(slow(2)), timed(slow(1)), timed(Message::new(ECHO, "hi")));
    assert_eq!(five, (Ok(vec![5].into()), 5));
    assert_eq!(two, (Ok(vec![2].into()), 2));
    assert_eq!(third, (Err("busy with 2 calls of type 2".into()), 0));
    assert_eq!(echo, (Ok("hi".into()), 0));
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_is_not_taken_for_the_next_call() {
    let (peer, _far) = pair();
    assert!(matches!(peer.call(slow(2), Duration::from_secs(1)).await, Err(CallError::Deadline(_))));
    assert_eq!(peer.call(slow(3), LONG).await.unwrap(), vec![3]);
}

#[tokio::test(start_paused = true)]
async fn unknown_and_unanswered_calls_get_error_replies() {
    let (peer, _far) = pair();
    peer.notify(Message::new(TypeCode(99), "")).await.unwrap();
    let refusal = async |code| peer.call(Message::new(code, ""), LONG).await.unwrap_err().to_string();
    assert_eq!(refusal(TypeCode(99)).await, "unknown message type 99");
    assert_eq!(refusal(FORGETFUL).await, "the call was dropped without a reply");
}

#[tokio::test(start_paused = true)]
async fn closing_fails_pending_calls() {
    let (near, far) = pair();
    let close = async {
        sleep(Duration::from_secs(1)).await;
        far.close();
    };
    assert!(matches!(tokio::join!(near.call(slow(9), LONG), close).0, Err(CallError::Closed)));
    assert!(matches!(near.try_notify(slow(1)), Err(SendError::Closed)));
}

#[tokio::test(start_paused = true)]
async fn pings_keep_an_idle_connection_and_silence_closes_it() {
    let (peer, _far) = pair();
    sleep(Duration::from_secs(600)).await;
    assert_eq!(peer.call(Message::new(ECHO, "alive"), LONG).await.unwrap(), "alive");

    let (near, _silent) = duplex(1024);
    let began = Instant::now();
    assert!(matches!(start(near).1.await.unwrap(), Closed::Idle(_)));
    assert_eq!(began.elapsed().as_secs(), 45);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_pushes_back_until_the_other_end_reads() {
    let (near, mut stalled) = duplex(1024);
    let (peer, _) = start(near);
    let message = Message::new(ECHO, vec![0; 100_000]);
    let mut queued = 0;
    while timeout(Duration::from_secs(1), peer.notify(message.clone())).await.is_ok() {
        queued += 1;
        assert!(queued <= 6, "one batch in the writer and one in the queue");
    }
    assert!(matches!(peer.try_notify(message.clone()), Err(SendError::Full)));
    stalled.read_exact(&mut vec![0; queued * 100_000]).await.unwrap();
    peer.notify(message).await.unwrap();
}

#[tokio::test]
async fn a_bad_frame_costs_only_its_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connect = async || {
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (client, start(accept(&listener).await.0).1)
    };
    let good = start(connect().await.0).0;
    let oversized = [&[0xBE, 1, 1][..], &[0; 12], &i32::MAX.to_be_bytes()].concat();
    for (bytes, fault) in
        [(&b"GET /"[..], "starts with"), (&[0xBE, 0], "version 0"), (&oversized, "over the limit")]
    {
        let (mut bad, server) = connect().await;
        bad.write_all(bytes).await.unwrap();
        assert!(server.await.unwrap().to_string().contains(fault));
        assert_eq!(good.call(Message::new(ECHO, "fine"), LONG).await.unwrap(), "fine");
    }
}

#[tokio::test]
async fn tls_trusts_only_the_pinned_server() {
    let identity = || tls::Identity::from_pem(&tls::Identity::generate_pem().unwrap()).unwrap();
    let server = identity();
    let other = identity();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let handshake = async || server.acceptor().accept(accept(&listener).await.0).await;

    let (refused, _) = tokio::join!(tls::connect(address, other.pin()), handshake());
    assert!(matches!(refused, Err(tls::ConnectError::WrongServer(_))));

    let (near, far) = tokio::join!(tls::connect(address, server.pin()), handshake());
    start(far.unwrap());
    assert_eq!(start(near.unwrap()).0.call(Message::new(ECHO, "secret"), LONG).await.unwrap(), "secret");
}

#[tokio::test(start_paused = true)]
async fn the_limiter_evicts_the_oldest_and_the_slow_but_never_the_admitted() {
    let limiter = PreAuthLimiter::new(2, Duration::from_secs(10));
    let admitted = limiter.enter().await;
    admitted.admit();
    let began = Instant::now();
    let oldest = limiter.enter().await;
    let second = limiter.enter().await;
    let _third = limiter.enter().await;
    oldest.evicted().await;
    assert_eq!(began.elapsed().as_secs(), 1);
    second.evicted().await;
    assert_eq!(began.elapsed().as_secs(), 10);
    assert!(timeout(LONG, admitted.evicted()).await.is_err());
}

#[test]
fn backoff_doubles_to_its_cap_with_jitter() {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(400));
    for limit in [100, 200, 400, 400] {
        assert!((limit / 2..=limit).contains(&backoff.next_delay().as_millis()));
    }
    assert_ne!(backoff.next_delay(), backoff.next_delay());
    backoff.reset();
    assert!(backoff.next_delay() <= Duration::from_millis(100));
}
