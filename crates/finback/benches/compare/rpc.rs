//! A 256-byte echo over loopback TCP, with each end on a thread of its own.

use crate::figures::*;
use crate::harness::*;
use bytes::Bytes;
use finback_rpc::{Connection, Message, Options, Processors, Request, TypeCode, tls};
use futures_util::{StreamExt, stream};
use std::net::SocketAddr;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

const ECHO: TypeCode = TypeCode(1);
const PAYLOAD: [u8; 256] = [7; 256];

/// Calls a second.
fn measure(
    calls: usize,
    serve: impl AsyncFnOnce(TcpStream) + Send,
    call: impl AsyncFnOnce(SocketAddr),
) -> f64 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            block_on(async {
                serve(finback_rpc::accept(&TcpListener::from_std(listener).unwrap()).await.0).await;
            });
        });
        let began = Instant::now();
        block_on(call(address));
        calls as f64 / began.elapsed().as_secs_f64()
    })
}

async fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Runs `call` this often, with so many under way at once, on a task of the runtime.
async fn drive<F: Future<Output = ()> + Send>(
    calls: usize,
    in_flight: usize,
    call: impl Fn() -> F + Send + Sync + 'static,
) {
    let caller = async move {
        let call = &call;
        let one_after_another = |_| async move {
            for _ in 0..calls / in_flight {
                call().await;
            }
        };
        stream::iter(0..in_flight).for_each_concurrent(None, one_after_another).await;
    };
    tokio::spawn(caller).await.unwrap();
}

async fn bare_server(mut stream: TcpStream) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        stream.write_all(&buffer[..count]).await.unwrap();
    }
}

/// No frames and no callers: it counts bytes, and sends one payload for each that has come back.
async fn bare_client(address: SocketAddr, calls: usize, in_flight: usize) {
    let mut stream = connect(address).await;
    let payloads = PAYLOAD.repeat(in_flight);
    let mut buffer = vec![0; 64 << 10];
    let mut sent = 0;
    let mut received = 0;
    while received < calls * PAYLOAD.len() {
        let room = (received / PAYLOAD.len() + in_flight).min(calls) - sent;
        stream.write_all(&payloads[..room * PAYLOAD.len()]).await.unwrap();
        sent += room;
        received += stream.read(&mut buffer).await.unwrap();
    }
}

/// No frames either, but as in any RPC each caller sends its own payload and is woken with its own reply.
async fn bare_client_with_callers(address: SocketAddr, calls: usize, in_flight: usize) {
    let (mut reader, mut writer) = connect(address).await.into_split();
    let (requests, mut inbox) = mpsc::channel::<oneshot::Sender<Bytes>>(in_flight);
    tokio::spawn(async move {
        let mut callers = Vec::new();
        while inbox.recv_many(&mut callers, in_flight).await > 0 {
            let mut bytes = PAYLOAD.repeat(callers.len());
            writer.write_all(&bytes).await.unwrap();
            reader.read_exact(&mut bytes).await.unwrap();
            let mut replies = Bytes::from(bytes);
            for caller in callers.drain(..) {
                caller.send(replies.split_to(PAYLOAD.len())).unwrap();
            }
        }
    });
    let call = move || {
        let requests = requests.clone();
        let (caller, reply) = oneshot::channel();
        async move {
            requests.send(caller).await.unwrap();
            assert_eq!(reply.await.unwrap(), PAYLOAD[..]);
        }
    };
    drive(calls, in_flight, call).await;
}

async fn rpc_server(stream: impl AsyncRead + AsyncWrite + Send + 'static) {
    let processors = Processors::new()
        .ordered(ECHO, |(), request: Request| async { request.responder.reply(request.message.body) });
    tokio::spawn(Connection::new(stream, Options::default()).serve(processors, ())).await.unwrap();
}

async fn rpc_client(stream: impl AsyncRead + AsyncWrite + Send + 'static, calls: usize, in_flight: usize) {
    let connection = Connection::new(stream, Options::default());
    let peer = connection.peer();
    tokio::spawn(connection.serve(Processors::new(), ()));
    let call = move || {
        let peer = peer.clone();
        async move {
            assert_eq!(
                peer.call(Message::new(ECHO, &PAYLOAD[..]), Duration::from_secs(30)).await.unwrap(),
                PAYLOAD[..]
            );
        }
    };
    drive(calls, in_flight, call).await;
}

pub fn echo() {
    let identity = tls::Identity::from_pem(&tls::Identity::generate_pem().unwrap()).unwrap();
    for (in_flight, calls) in [(1, 20_000), (64, 640_000)] {
        let tls_server = async |stream| rpc_server(identity.acceptor().accept(stream).await.unwrap()).await;
        let tls_client = async |address| {
            rpc_client(tls::connect(address, identity.pin()).await.unwrap(), calls, in_flight).await;
        };
        let [ours, with_tls, bare, with_callers] = interleave(
            7,
            [
                &|| {
                    measure(calls, rpc_server, async |address| {
                        rpc_client(connect(address).await, calls, in_flight).await;
                    })
                },
                &|| measure(calls, tls_server, tls_client),
                &|| measure(calls, bare_server, async |address| bare_client(address, calls, in_flight).await),
                &|| {
                    measure(calls, bare_server, async |address| {
                        bare_client_with_callers(address, calls, in_flight).await;
                    })
                },
            ],
        );
        ours.print(&format!("{in_flight} in flight: finback-rpc"), "calls/s");
        with_tls.print(&format!("{in_flight} in flight: with TLS"), "calls/s");
        ours.over(&bare).print(&format!("{in_flight} in flight: / echo of bare bytes"), "x");
        ours.over(&with_callers)
            .print(&format!("{in_flight} in flight: / bare echo that wakes callers"), "x");
    }
}
