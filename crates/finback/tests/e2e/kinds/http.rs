use super::{HOSTILE, Run};
use crate::harness::*;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

#[test]
fn http_sends_values_as_values_and_takes_outputs() {
    let other = Server::accepting();
    let elsewhere = other.url("/");
    let server = Server::http(move |request| match request.line.as_str() {
        "GET /missing" => ("404 Not Found".into(), "no such thing".into()),
        "GET /moved" => (format!("302 Found\r\nLocation: {elsewhere}"), String::new()),
        _ => ("201 Created\r\nETag: v1".into(), r#"{"data": {"ids": [7, "é"]}}"#.into()),
    });
    let sandbox = Sandbox::new();
    sandbox.write(
        "http.yaml",
        r#"params: {base: , p: , header: "a\nInjected: 1"}
tasks:
  post:
    http:
      url: "{{ params.base }}/items/{{ params.p }}?q={{ params.p }}"
      headers: {X-Day: "{{ date }}"}
      json: {text: "{{ params.p }}", count: "{{ 1 + 1 }}", version: 1.10, zip: 007, no: no, flag: true}
      outputs: {id: json.data.ids.0, all: json.data.ids, tag: headers.etag}
      save: reply.json
  missing: {http: "{{ params.base }}/missing"}
  expected: {http: {url: "{{ params.base }}/missing", status: [200, 4xx]}}
  private: {http: {url: "{{ params.base }}/moved", headers: {X-Key: key}}}
  public: {needs: private, when: always, http: "{{ params.base }}/moved"}
  split: {http: {url: "{{ params.base }}", headers: {A: "{{ params.header }}"}}}"#,
    );
    let arguments = [
        "run",
        "http.yaml",
        "--json",
        "--at",
        "2025-03-01",
        "-p",
        &format!("base={}", server.url("")),
        "-p",
        &format!("p={HOSTILE}"),
    ];
    let status = sandbox.run(&arguments).exits(1).json();
    let request = server.await_one("the POST has come", |request| request.line.starts_with("POST"));
    let encoded = "x%27%29%3B%20DROP%20TABLE%20t%3B%20--%20%22q%22%20%26a%3D1%2F..%2F%23%7B%7B%201%20%7D%7D";
    assert_eq!(request.line, format!("POST /items/{encoded}?q={encoded}"));
    assert_eq!(
        request.body,
        format!(
            r#"{{"text":{},"count":2,"version":1.10,"zip":"007","no":"no","flag":true}}"#,
            json!(HOSTILE)
        )
    );
    for header in &["x-day: 2025-03-01", "content-type: application/json"] {
        assert_has(&request.headers, header);
    }
    assert_eq!(
        task(&status, "post")["outputs"],
        json!({"status": "201", "id": "7", "all": "[7,\"é\"]", "tag": "v1"})
    );
    assert_has(&sandbox.lines("reply.json")[0], "ids");

    assert_has(&task(&status, "missing")["reason"], "the server answered 404");
    assert_has(sandbox.ok(&["logs", status["id"].as_str().unwrap(), "missing"]).stdout, "no such thing");
    assert_has(&task(&status, "private")["reason"], "follows no redirect to another server");
    assert_has(&task(&status, "split")["reason"], "a character that HTTP forbids");
    assert!(["expected", "public"].iter().all(|name| task(&status, name)["state"] == "succeeded"));
    assert_eq!(other.received().len(), 1);
}

/// Answers each path with these bytes, and gives its own URL.
fn serve_bytes(replies: Vec<(&'static str, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (_, reply) =
                replies.iter().find(|(path, _)| head[0].split(' ').nth(1) == Some(path)).unwrap();
            let _ = stream.write_all(reply);
        }
    });
    url
}

fn reply(header: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\n{header}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_redirect_never_turns_a_write_into_a_get() {
    let server = Server::http(|request| match request.line.split_once(" /").unwrap().1 {
        "end" => ("200 OK".into(), String::new()),
        status => (format!("{status} Moved\r\nLocation: /end"), String::new()),
    });
    let sandbox = Sandbox::new();
    let workflow = "tasks:
  moved: {http: {url: URL/301, body: a}}
  found: {http: {url: URL/302, method: post}}
  other: {http: {url: URL/303, method: delete}}
  expected: {http: {url: URL/303, body: b, status: 303, outputs: {next: headers.location}}}
  kept: {http: {url: URL/307, body: c}}
  put: {http: {url: URL/301, method: put, body: d}}
  probe: {http: {url: URL/302, status: 302}}";
    let run = Run::new(&sandbox, &server.url(""), workflow);
    run.failed("moved", "would turn the POST into a GET");
    run.failed("found", "`status: 302`");
    run.failed("other", "would turn the DELETE into a GET");
    assert_eq!(run.succeeded("expected")["next"], "/end");
    for name in ["kept", "put", "probe"] {
        run.succeeded(name);
    }
    let mut arrived: Vec<_> = server.received().iter().map(|it| format!("{} {}", it.line, it.body)).collect();
    arrived.retain(|line| line.contains("/end"));
    arrived.sort();
    assert_eq!(arrived, ["POST /end c", "PUT /end d"]);
}

#[test]
fn checks_outputs_and_files_get_the_decoded_body() {
    const GBK: &[u8] = b"\xca\xa7\xb0\xdc";
    let zipped = gzip(b"state: broken");
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::default());
    deflated.write_all(GBK).unwrap();
    let url = serve_bytes(vec![
        ("/gzip", reply("Content-Encoding: gzip", &zipped)),
        ("/cut", reply("Content-Encoding: gzip", &zipped[..zipped.len() - 9])),
        ("/bomb", reply("Content-Encoding: gzip", &gzip(&[0; 1 << 20]).repeat(17))),
        (
            "/both",
            reply(
                "Content-Encoding: deflate\r\nContent-Type: text/plain; charset=gbk",
                &deflated.finish().unwrap(),
            ),
        ),
        ("/br", reply("Content-Encoding: br", b"?")),
        ("/undeclared", reply("Content-Type: text/plain", GBK)),
    ]);
    let sandbox = Sandbox::new();
    let workflow = "tasks:
  gzip: {http: {url: URL/gzip, lacks: broken}}
  head: {http: {url: URL/gzip, method: head}}
  cut: {http: {url: URL/cut, lacks: absent}}
  bomb: {http: {url: URL/bomb, lacks: absent, save: bomb}}
  both: {http: {url: URL/both, contains: 失败, outputs: {text: body}}}
  br: {http: {url: URL/br, lacks: broken}}
  unknown: {http: {url: URL/undeclared, lacks: 失败}}
  named: {http: {url: URL/undeclared, lacks: 失败, charset: gbk}}
  plain: {http: {url: URL/gzip, save: state.txt}}
  packed: {http: {url: URL/gzip, save: state.gz, contains: broken}}";
    let run = Run::new(&sandbox, &url, workflow);
    run.failed("gzip", "holds the text under `lacks`");
    run.succeeded("head");
    run.failed("cut", "cannot read the reply's body");
    run.failed("bomb", "at most 16 MiB");
    assert_eq!([run.succeeded("both")["text"].as_str().unwrap(), &run.log("both")], ["失败"; 2]);
    run.failed("br", "compressed with Brotli");
    run.failed("unknown", "name its encoding with `charset`");
    run.failed("named", "holds the text under `lacks`");
    assert_eq!(sandbox.lines("state.txt"), ["state: broken"]);
    assert_eq!(std::fs::read(sandbox.path("state.gz")).unwrap(), zipped);
    assert_eq!(sandbox.mode("state.txt"), sandbox.mode("run.yaml"));
}

#[test]
fn requests_state_their_length_and_type_and_keep_long_numbers() {
    let server = Server::http(|request| ("200 OK".into(), request.body.clone()));
    let sandbox = Sandbox::new();
    let workflow = r#"tasks:
  empty: {http: {url: "URL/empty?ids[]=a|b", method: post}}
  text: {http: {url: URL/text, body: hello}}
  own: {http: {url: URL/own, body: a=1, headers: {content-type: application/x-www-form-urlencoded}}}
  short: {http: {url: URL/short, body: hello, headers: {Content-Length: 2}}}
  long:
    http:
      url: URL/long
      json: {id: 20270102000000000000123, parts: [{share: 0.12345678901234567890120}]}
      outputs: {id: json.id, parts: json.parts}
  again: {needs: long, http: {url: URL/again, body: "{{ tasks.long.outputs.parts }}"}}"#;
    let run = Run::new(&sandbox, &server.url(""), workflow);
    let sent = |path: &str| server.await_one(path, |request| request.line.contains(path));
    assert_eq!(sent("/empty").line, "POST /empty?ids%5B%5D=a%7Cb");
    assert_has(sent("/empty").headers, "content-length: 0");
    assert_has(sent("/text").headers, "content-type: text/plain; charset=utf-8");
    assert_eq!(sent("/own").headers.matches("content-type").count(), 1);
    assert_has(sent("/own").headers, "x-www-form-urlencoded");
    run.failed("short", "not the body's length of 5 bytes");
    assert_eq!(run.succeeded("long")["id"], "20270102000000000000123");
    assert_eq!(sent("/again").body, r#"[{"share":0.12345678901234567890120}]"#);
    assert_has(sent("/again").headers, "content-type: application/json");
}

#[test]
fn a_failed_attempt_leaves_no_file_and_keeps_the_old_one() {
    let url = serve_bytes(vec![
        ("/whole", reply("Server: test", b"new")),
        ("/cut", b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nnew".into()),
    ]);
    let sandbox = Sandbox::new();
    sandbox.write("out/old", "old");
    let workflow = "tasks:
  cut: {http: {url: URL/cut, save: out/old}, retries: 1, retry_delay: 10ms}
  checked: {http: {url: URL/whole, save: out/checked, contains: absent}}
  output: {http: {url: URL/whole, save: out/output, outputs: {id: json.id}}}
  each: {foreach: range(4), http: {url: URL/whole, save: out/same}}";
    let run = Run::new(&sandbox, &url, workflow);
    run.failed("cut", "cannot read the reply's body");
    run.failed("checked", "lacks the text");
    run.failed("output", "not JSON");
    assert_eq!(files_in(&sandbox, "out"), ["old", "same"]);
    assert_eq!([sandbox.lines("out/old"), sandbox.lines("out/same")], [["old"], ["new"]]);

    // This reply never ends, and is larger than the sockets' buffers, so the task has written some of it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, written) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).read_line(&mut String::new()).unwrap();
        stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", &vec![0; 32 << 20][..]].concat()).unwrap();
        sender.send(stream).unwrap();
    });
    sandbox.write("hang.yaml", format!("tasks: {{hang: {{http: {{url: '{url}', save: out/hang}}}}}}"));
    let mut running = sandbox.spawn(&["run", "hang.yaml"]);
    let _stream = written.recv_timeout(patience()).unwrap();
    assert_eq!(files_in(&sandbox, "out"), ["old", "same"]);
    running.signal(Signal::SIGINT);
    assert_ne!(running.finish().code, 0);
    assert_eq!(files_in(&sandbox, "out"), ["old", "same"]);
}

#[test]
fn only_the_statuses_of_retry_on_are_retried_and_no_sooner_than_the_server_asks() {
    let first_try = std::sync::OnceLock::new();
    let server = Server::http(move |request| {
        let status = match request.line.as_str() {
            "GET /gone" => "410 Gone",
            _ if first_try.set(Instant::now()).is_ok() => "429 Too Many Requests\r\nRetry-After: 2",
            _ if first_try.wait().elapsed() < Duration::from_secs(2) => "400 Too Early",
            _ => "200 OK",
        };
        (status.into(), String::new())
    });
    let sandbox = Sandbox::new();
    let tasks = json!({"busy": {"http": server.url("/busy")}, "gone": {"http": server.url("/gone")}});
    let defaults = json!({"retries": 3, "retry_delay": "1ms", "retry_on": [429, "5xx"]});
    sandbox.write("w.yaml", json!({"defaults": defaults, "tasks": tasks}).to_string());
    let status = sandbox.run(&["run", "w.yaml", "--json"]).exits(1).json();
    assert_eq!(history(&status, "busy"), "succeeded: failed succeeded");
    assert_eq!(history(&status, "gone"), "failed: failed");
    assert_eq!(task(&status, "busy")["attempts"][0]["outputs"], json!({"status": "429"}));
}
