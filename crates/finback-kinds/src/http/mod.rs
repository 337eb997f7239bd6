//! The `http` task: its keys, and what makes a reply a success.

mod atomic_file;
mod body;
mod redirect;
mod request;
mod text;

use crate::{Builtin, Ending, check_outputs, json};
use anyhow::{Context, bail, ensure};
use body::Received;
use finback_workflow::expression::Escape;
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Variables, quoted};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use serde::Deserialize;
use text::Text;

pub const BUILTIN: Builtin = Builtin {
    kind: Kind {
        name: "http",
        doc: "Send an HTTP request. The reply's body is the task's log.",
        fields: &[
            Field::required("url", Shape::Text(Escape::Url), "Values in it are percent-encoded.")
                .checked(|text| request::parse_url(text).map(drop)),
            Field::optional("method", Shape::Text(Escape::None), "By default GET, or POST with a body.")
                .checked(|text| request::parse_method(text).map(drop)),
            Field::optional("headers", Shape::Map, "Request headers."),
            Field::optional("body", Shape::Text(Escape::None), "The body, as text."),
            Field::optional("json", Shape::Json, "The body, as JSON."),
            Field::optional("status", Shape::List, "The statuses that are a success; by default 2xx.")
                .checked(check_status),
            Field::optional("contains", Shape::Text(Escape::None), "Text that the reply's body must hold."),
            Field::optional("lacks", Shape::Text(Escape::None), "Text that the reply's body must not hold."),
            Field::optional(
                "charset",
                Shape::Text(Escape::None),
                "The charset of the reply's body, if its server names none or a wrong one.",
            )
            .checked(|text| text::parse_charset(text).map(drop)),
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
    run: |fields, outputs| Box::pin(async { run(serde_json::from_str(fields)?, outputs).await }),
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
    charset: Option<String>,
    outputs: Variables,
    save: Option<String>,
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

impl Fields {
    fn expects(&self, status: StatusCode) -> bool {
        if self.status.is_empty() {
            return status.is_success();
        }
        self.status.iter().any(|listed| status.as_str().starts_with(listed.trim_end_matches('x')))
    }

    /// Redirects are followed, unless only a redirect counts as a success, in which case the task wants to see it.
    fn follows_redirects(&self) -> bool {
        self.status.is_empty() || !self.status.iter().all(|listed| listed.starts_with('3'))
    }

    fn looks_into_body(&self) -> bool {
        let has_output = self.outputs.values().any(|source| source == "body" || source.starts_with("json"));
        has_output || self.contains.is_some() || self.lacks.is_some()
    }

    /// Checks the values that came from expressions, before anything is sent.
    fn check(&self) -> Result<(), String> {
        for status in &self.status {
            check_status(status)?;
        }
        for source in self.outputs.values() {
            check_output(source)?;
        }
        Ok(())
    }
}

async fn run(fields: Fields, outputs: &mut Variables) -> anyhow::Result<Ending> {
    fields.check().map_err(anyhow::Error::msg)?;
    let charset =
        fields.charset.as_deref().map(text::parse_charset).transpose().map_err(anyhow::Error::msg)?;
    let (response, redirects) = request::send(&fields).await?;
    let status = response.status();
    let headers = response.headers().clone();
    let charset = charset.unwrap_or_else(|| text::declared_charset(&headers));
    outputs.insert("status".into(), status.as_str().into());

    if !fields.expects(status) {
        outputs
            .extend(retry_after(&headers).map(|seconds| (Ending::RETRY_AFTER.into(), seconds.to_string())));
        let refusal = redirects.explain(&response);
        // The body is only a hint at the cause, so a flaw in it must not hide the status.
        let _ = body::receive(response, charset, None, false).await;
        match refusal {
            Some(why) => bail!("the server answered {status}; {why}"),
            None => bail!("the server answered {status}"),
        }
    }

    let Received { bytes, file } =
        body::receive(response, charset, fields.save.clone(), fields.looks_into_body()).await?;
    let text = Text::decode(&bytes, charset);
    if let Some(part) = &fields.contains {
        ensure!(text.holds(part)?, "the body lacks the text under `contains`");
    }
    if let Some(part) = &fields.lacks {
        ensure!(!text.holds(part)?, "the body holds the text under `lacks`");
    }
    let mut picked = outputs.clone();
    for (name, source) in &fields.outputs {
        let value = pick(source, status, &headers, &text).with_context(|| format!("the output `{name}`"))?;
        picked.insert(name.clone(), value);
    }
    check_outputs(&picked)?;
    if let Some(file) = file {
        file.publish()?;
    }
    *outputs = picked;
    Ok(Ending::Done)
}

/// The seconds that the server asks a client to wait. A date counts from the server's own clock, if it tells that.
fn retry_after(headers: &HeaderMap) -> Option<u64> {
    let text_of = |name| headers.get(name)?.to_str().ok();
    let time_of = |name| DateTimeParser::new().parse_timestamp(text_of(name)?).ok();
    let until_then = || {
        Some(time_of(DATE).unwrap_or_else(Timestamp::now).duration_until(time_of(RETRY_AFTER)?).as_secs_f64())
    };
    let seconds = text_of(RETRY_AFTER)?.trim().parse().ok().or_else(until_then)?;
    Some(seconds.ceil() as u64)
}

fn pick(source: &str, status: StatusCode, headers: &HeaderMap, text: &Text) -> anyhow::Result<String> {
    Ok(match source.split_once('.').unwrap_or((source, "")) {
        ("status", _) => status.as_str().into(),
        ("body", _) => text.exact()?.into(),
        ("headers", name) => {
            let value = headers.get(name).with_context(|| format!("the reply has no header {name}"))?;
            String::from_utf8_lossy(value.as_bytes()).into()
        }
        (_, path) => {
            let mut found = json::parse(text.exact()?).context("the body is not JSON")?;
            for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
                found =
                    json::child(found, step).with_context(|| format!("the body has nothing at {path}"))?;
            }
            json::to_text(found)
        }
    })
}
