//! Runs an HTTP task as a Java worker does.

use super::{Level, Task};
use crate::messages::Status;
use anyhow::{Context, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::time::Duration;

const CHECKED_BYTES: usize = 16 << 20;
const LOGGED_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    url: String,
    http_method: String,
    http_params: Option<Vec<Param>>,
    http_check_condition: Option<Check>,
    condition: Option<String>,
    /// Both timeouts are in milliseconds, and 0 means no limit.
    connect_timeout: Option<u64>,
    socket_timeout: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Param {
    prop: String,
    http_parameters_type: Option<String>,
    value: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Check {
    StatusCodeDefault,
    StatusCodeCustom,
    BodyContains,
    BodyNotContains,
}

pub(super) async fn run(task: &Task) -> anyhow::Result<Status> {
    let params: Params = task.params()?;
    let mut response = request(task, &params)?.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let check = params.http_check_condition.unwrap_or(Check::StatusCodeDefault);
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        if body.len() < LOGGED_BYTES || matches!(check, Check::BodyContains | Check::BodyNotContains) {
            body.extend(chunk);
        }
        ensure!(body.len() <= CHECKED_BYTES, "a body of over {} MiB cannot be checked", CHECKED_BYTES >> 20);
    }
    task.log(
        Level::Info,
        &format!(
            "the server answered {status}\n{}",
            String::from_utf8_lossy(&body[..body.len().min(LOGGED_BYTES)])
        ),
    );

    let body = String::from_utf8_lossy(&body);
    let condition = params.condition.unwrap_or_default();
    let (holds, wanted) = match check {
        Check::StatusCodeDefault => (status == 200, "the status 200".into()),
        Check::StatusCodeCustom => (status.as_str() == condition, format!("the status {condition}")),
        Check::BodyContains => {
            (!body.is_empty() && body.contains(&condition), format!("a body with `{condition}`"))
        }
        Check::BodyNotContains => {
            (!body.is_empty() && !body.contains(&condition), format!("a body without `{condition}`"))
        }
    };
    if !holds {
        task.log(Level::Error, &format!("the task asks for {wanted}"));
    }
    Ok(if holds { Status::Success } else { Status::Failure })
}

fn request(task: &Task, params: &Params) -> anyhow::Result<RequestBuilder> {
    let mut url = Url::parse(&task.substitute(&params.url)?).context("its URL is not valid")?;
    let mut headers = HeaderMap::new();
    let mut body = None;
    for Param { prop, http_parameters_type, value } in params.http_params.iter().flatten() {
        let name = task.substitute(prop)?;
        let value = task.substitute(value.as_deref().unwrap_or_default())?;
        // A parameter of any type gives the request a body.
        let body: &mut Map<_, _> = body.get_or_insert_default();
        match http_parameters_type.as_deref() {
            Some("PARAMETER") => {
                url.query_pairs_mut().append_pair(&name, &value);
            }
            Some("BODY") => {
                body.insert(name, value.into());
            }
            Some("HEADERS") => {
                let header =
                    name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
                let (name, value) = header
                    .with_context(|| format!("the header `{name}` holds a character that HTTP forbids"))?;
                headers.append(name, value);
            }
            _ => {}
        }
    }
    let method: Method = params.http_method.parse().context("its httpMethod is not valid")?;
    let limit = |millis: Option<u64>| millis.filter(|&millis| millis > 0).map(Duration::from_millis);
    let redirects =
        if matches!(method, Method::GET | Method::HEAD) { Policy::default() } else { Policy::none() };
    let mut client = finback_tls::web::http_client()?.redirect(redirects).referer(false);
    if let Some(timeout) = limit(params.connect_timeout) {
        client = client.connect_timeout(timeout);
    }
    if let Some(timeout) = limit(params.socket_timeout) {
        client = client.read_timeout(timeout);
    }
    let mut request = client.build()?.request(method, url);
    if let Some(body) = body {
        request = request.header(CONTENT_TYPE, "application/json").body(Value::Object(body).to_string());
    }
    Ok(request.headers(headers))
}
