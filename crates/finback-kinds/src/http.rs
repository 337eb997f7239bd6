use crate::{Builtin, Ending, output, tls};
use anyhow::{Context, bail, ensure};
use finback_workflow::expression::Escape;
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Variables, quoted};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Method, Response, Url};
use serde::Deserialize;
use std::io::Write;
use std::time::Duration;

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 10;
/// Of a body that is looked into.
const BODY_BYTES: usize = 16 << 20;

pub const BUILTIN: Builtin = Builtin {
    kind: Kind {
        name: "http",
        doc: "Send an HTTP request. The reply's body is the task's log.",
        fields: &[
            Field::required("url", Shape::Text(Escape::Url), "Values in it are percent-encoded.")
                .checked(|text| url(text).map(drop)),
            Field::optional("method", Shape::Text(Escape::None), "By default GET, or POST with a body.")
                .checked(|text| method(text).map(drop)),
            Field::optional("headers", Shape::Map, "Request headers."),
            Field::optional("body", Shape::Text(Escape::None), "The body, as text."),
            Field::optional("json", Shape::Json, "The body, as JSON."),
            Field::optional("status", Shape::List, "The statuses that are a success; by default 2xx.")
                .checked(check_status),
            Field::optional("contains", Shape::Text(Escape::None), "Text that the reply's body must hold."),
            Field::optional("lacks", Shape::Text(Escape::None), "Text that the reply's body must not hold."),
            Field::optional("outputs", Shape::Map, "Each is body, headers.NAME, json or json.PATH.")
                .checked(check_output),
            Field::optional(
                "save",
                Shape::Text(Escape::None),
                "A file for the reply's body, in place of the log.",
            ),
        ],
        polls: false,
        is_bridged: false,
    },
    run: |fields, outputs| Box::pin(async { request(serde_json::from_str(fields)?, outputs).await }),
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    url: String,
    method: Option<String>,
    headers: Variables,
    body: Option<String>,
    json: Option<String>,
    status: Vec<String>,
    contains: Option<String>,
    lacks: Option<String>,
    outputs: Variables,
    save: Option<String>,
}

/// Its errors do not quote it, since it may hold a secret in a form that no mask knows.
fn url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("the URL is not valid: {error}"))?;
    if matches!(url.scheme(), "http" | "https") {
        Ok(url)
    } else {
        Err("the URL must start with http:// or https://".into())
    }
}

fn method(text: &str) -> Result<Method, String> {
    text.to_ascii_uppercase().parse().map_err(|_| format!("{} is not an HTTP method", quoted(text)))
}

fn check_status(text: &str) -> Result<(), String> {
    match text.as_bytes() {
        [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] | [b'1'..=b'5', b'x', b'x'] => Ok(()),
        _ => Err(format!("{} is not a status such as 200 or 2xx", quoted(text))),
    }
}

fn check_output(text: &str) -> Result<(), String> {
    match text.split_once('.').unwrap_or((text, "")) {
        ("body" | "status", "") | ("json", _) => Ok(()),
        ("headers", name) if !name.is_empty() => Ok(()),
        _ => Err(format!("{} is none of body, status, headers.NAME, json and json.PATH", quoted(text))),
    }
}

async fn request(fields: Fields, outputs: &mut Variables) -> anyhow::Result<Ending> {
    let mut response = send(&fields).await?;
    let status = response.status();
    outputs.insert("status".into(), status.as_str().into());
    let is_expected = match &fields.status[..] {
        [] => status.is_success(),
        listed => listed
            .iter()
            .any(|it| status.as_str().starts_with(it.trim_end_matches('x')) && check_status(it).is_ok()),
    };

    let saved = fields.save.as_ref().filter(|_| is_expected);
    // The file appears whole or not at all, for the sake of whoever waits for it.
    let draft = saved.map(|path| format!("{path}.{}.part", std::process::id()));
    let mut sink: Box<dyn Write> = match &draft {
        Some(draft) => {
            let folder = std::path::Path::new(draft).parent().map_or(Ok(()), std::fs::create_dir_all);
            let file = folder.and_then(|()| std::fs::File::create(draft));
            Box::new(file.with_context(|| format!("cannot write {draft}"))?)
        }
        None => Box::new(std::io::stdout()),
    };
    let is_read = fields.outputs.values().any(|source| source == "body" || source.starts_with("json"));
    let wants_body = is_expected && (is_read || fields.contains.is_some() || fields.lacks.is_some());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        sink.write_all(&chunk)?;
        if wants_body {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= BODY_BYTES,
                "outputs, `contains` and `lacks` need a body of at most {} MiB; use `save`",
                BODY_BYTES >> 20
            );
        }
    }
    sink.flush()?;
    let text = String::from_utf8_lossy(&body);
    if is_expected {
        ensure!(
            fields.contains.as_ref().is_none_or(|part| text.contains(part)),
            "the body lacks the text under `contains`"
        );
        ensure!(
            fields.lacks.as_ref().is_none_or(|part| !text.contains(part)),
            "the body holds the text under `lacks`"
        );
    }
    saved.zip(draft).map(|(path, draft)| std::fs::rename(draft, path)).transpose()?;

    match status {
        _ if is_expected => {}
        _ if status.is_redirection() => bail!(
            "the server answered {status}; a request with headers or a body follows no redirect to another server"
        ),
        _ => bail!("the server answered {status}"),
    }
    for (name, source) in &fields.outputs {
        let value = pick(source, &response, &body).with_context(|| format!("the output `{name}`"))?;
        outputs.insert(name.clone(), value);
    }
    Ok(Ending::Done)
}

async fn send(fields: &Fields) -> anyhow::Result<Response> {
    ensure!(fields.body.is_none() || fields.json.is_none(), "a request has `body` or `json`, not both");
    let (url, body) =
        (url(&fields.url).map_err(anyhow::Error::msg)?, fields.json.clone().or(fields.body.clone()));
    let mut headers = HeaderMap::new();
    headers
        .extend(fields.json.as_ref().map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json"))));
    for (name, value) in &fields.headers {
        let header = name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) = header
            .with_context(|| format!("the header {} holds a character that HTTP forbids", quoted(name)))?;
        headers.insert(name, value);
    }

    // Any header or body may be a credential, which another server must not see.
    let (origin, is_private) = (url.origin(), !headers.is_empty() || body.is_some());
    let redirects = Policy::custom(move |attempt| match attempt.previous().len() {
        MOST_REDIRECTS.. => attempt.error("too many redirects"),
        _ if is_private && attempt.url().origin() != origin => attempt.stop(),
        _ => attempt.follow(),
    });
    let client =
        tls::http_client()?.redirect(redirects).referer(false).connect_timeout(CONNECT_PATIENCE).build()?;
    let default_method = if body.is_some() { "POST" } else { "GET" };
    let method = method(fields.method.as_deref().unwrap_or(default_method)).map_err(anyhow::Error::msg)?;
    let request = body
        .into_iter()
        .fold(client.request(method, url).headers(headers), |request, body| request.body(body));
    Ok(request.send().await.map_err(reqwest::Error::without_url)?)
}

fn pick(source: &str, response: &Response, body: &[u8]) -> anyhow::Result<String> {
    check_output(source).map_err(anyhow::Error::msg)?;
    Ok(match source.split_once('.').unwrap_or((source, "")) {
        ("status", _) => response.status().as_str().into(),
        ("body", _) => String::from_utf8(body.into()).context("the body is not UTF-8 text")?,
        ("headers", name) => {
            let value =
                response.headers().get(name).with_context(|| format!("the reply has no header {name}"))?;
            String::from_utf8_lossy(value.as_bytes()).into()
        }
        (_, path) => {
            let json: serde_json::Value = serde_json::from_slice(body).context("the body is not JSON")?;
            let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
            let found = steps.try_fold(&json, |json, step| {
                json.get(step).or_else(|| json.get(step.parse::<usize>().ok()?))
            });
            output(found.with_context(|| format!("the body has nothing at {path}"))?)
        }
    })
}
