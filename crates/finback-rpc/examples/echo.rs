//! A server and a client over TLS on loopback. The client calls the server, which calls back to ask who it is.
//!
//!     cargo run -p finback-rpc --example echo

use finback_rpc::{Backoff, Connection, Message, Options, Processors, TypeCode, accept, tls};
use std::error::Error;
use std::time::Duration;
use tokio::net::TcpListener;

const ECHO: TypeCode = TypeCode(1);
const WHO: TypeCode = TypeCode(2);
const DEADLINE: Duration = Duration::from_secs(5);

async fn serve_one_client(listener: TcpListener, identity: tls::Identity) -> std::io::Result<()> {
    // Concurrent, because it awaits a call on the connection that the request came from.
    let processors = Processors::new().concurrent(ECHO, 16, |(), request| async move {
        match request.responder.peer().call(Message::new(WHO, ""), DEADLINE).await {
            Ok(name) => request.responder.reply([&name[..], b" said: ", &request.message.body].concat()),
            Err(error) => request.responder.refuse(error),
        }
    });
    let (stream, _) = accept(&listener).await;
    let stream = identity.acceptor().accept(stream).await?;
    let closed = Connection::new(stream, Options::default()).serve(processors, ()).await;
    println!("server: connection {closed}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let identity = tls::Identity::from_pem(&tls::Identity::generate_pem()?)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let pin = identity.pin();
    let server = tokio::spawn(serve_one_client(listener, identity));

    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
    let dialling = backoff.retry(|| tls::connect(address, pin), |error| eprintln!("client: {error}"));
    let connection = Connection::new(tokio::time::timeout(DEADLINE, dialling).await?, Options::default());
    let peer = connection.peer();
    let processors =
        Processors::new().ordered(WHO, |(), request| async { request.responder.reply("the client") });
    let client = tokio::spawn(connection.serve(processors, ()));

    let reply = peer.call(Message::new(ECHO, "hello"), DEADLINE).await?;
    println!("client: {}", String::from_utf8_lossy(&reply));
    peer.close();
    client.await?;
    Ok(server.await??)
}
