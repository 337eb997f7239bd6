//! Small HTTP and SMTP servers on loopback, which keep what they are sent.

use super::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Received {
    /// Such as `POST /path?query`.
    pub line: String,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

pub struct Server<T> {
    pub port: u16,
    received: Arc<Mutex<Vec<T>>>,
}

impl<T: Clone + Send + 'static> Server<T> {
    fn serve(
        converse: impl Fn(&mut BufReader<TcpStream>, &Mutex<Vec<T>>) -> Option<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let received = Arc::<Mutex<_>>::default();
        let server = Self { port: listener.local_addr().unwrap().port(), received: received.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                _ = converse(&mut BufReader::new(stream), &received);
            }
        });
        server
    }

    pub fn received(&self) -> Vec<T> {
        self.received.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_one(&self, what: &str, wanted: impl Fn(&T) -> bool) -> T {
        eventually(what, || self.received().into_iter().find(&wanted))
    }
}

fn read_line(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut line = String::new();
    (stream.read_line(&mut line).ok()? > 0).then(|| line.trim_end_matches(['\r', '\n']).to_owned())
}

impl Server<Received> {
    /// `answer` gives a status with any further header lines, and a body.
    pub fn http(answer: impl Fn(&Received) -> (String, String) + Send + 'static) -> Self {
        Self::serve(move |stream, received| {
            let line = read_line(stream)?.trim_end_matches(" HTTP/1.1").to_owned();
            let headers: Vec<_> = std::iter::from_fn(|| read_line(stream))
                .take_while(|line| !line.is_empty())
                .map(|it| it.to_lowercase())
                .collect();
            let length =
                headers.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
            let mut body = String::new();
            stream.take(length).read_to_string(&mut body).ok()?;
            let request = Received { line, headers: headers.join("\n"), body };
            let (status, body) = answer(&request);
            received.lock().unwrap().push(request);
            write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .ok()
        })
    }

    pub fn accepting() -> Self {
        Self::http(|_| ("200 OK".into(), "{}".into()))
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

impl Server<String> {
    /// Keeps each mail with the commands that came before it.
    pub fn smtp() -> Self {
        Self::serve(|stream, received| {
            let mut said = String::new();
            stream.get_mut().write_all(b"220 ready\r\n").ok()?;
            loop {
                let command = read_line(stream)?;
                said += &format!("{command}\n");
                if command == "DATA" {
                    stream.get_mut().write_all(b"354 go on\r\n").ok()?;
                    let lines: Vec<_> =
                        std::iter::from_fn(|| read_line(stream)).take_while(|line| line != ".").collect();
                    // Undoes the line breaks of quoted-printable.
                    received
                        .lock()
                        .unwrap()
                        .push(std::mem::take(&mut said) + &lines.join("\n").replace("=\n", ""));
                }
                stream
                    .get_mut()
                    .write_all(if command == "QUIT" { b"221 bye\r\n" } else { b"250 ok!\r\n" })
                    .ok()?;
            }
        })
    }
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
