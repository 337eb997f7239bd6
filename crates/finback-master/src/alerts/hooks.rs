//! Webhooks, in the form that each service wants.

use super::message::{Fault, Message, Secrets, reveal};
use base64::prelude::{BASE64_STANDARD, Engine};
use finback_workflow::alerts::Format;
use finback_workflow::expression::{Escape, Template};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use ring::hmac;
use serde_json::{Value, json};

const REPLY_BYTES: usize = 16 << 10;

pub async fn send(
    message: &Message<'_>,
    format: Format,
    url: &Template,
    signing_key: Option<&Template>,
    secrets: &Secrets,
) -> Result<(), Fault> {
    let url = reveal(url, secrets, Escape::Url).map_err(Fault::Passing)?;
    let mut url =
        Url::parse(&url).map_err(|error| Fault::Refused(format!("the URL is not valid: {error}")))?;
    let key =
        signing_key.map(|key| reveal(key, secrets, Escape::None)).transpose().map_err(Fault::Passing)?;
    let (mut body, now) = (body(message, format), jiff::Timestamp::now());
    match (format, key) {
        (Format::Dingtalk, Some(key)) => {
            let time = now.as_millisecond().to_string();
            url.query_pairs_mut()
                .append_pair("timestamp", &time)
                .append_pair("sign", &sign(&key, &format!("{time}\n{key}")));
        }
        (Format::Feishu, Some(key)) => {
            let time = now.as_second().to_string();
            (body["sign"], body["timestamp"]) = (sign(&format!("{time}\n{key}"), "").into(), time.into());
        }
        _ => {}
    }

    // The URL is often the credential, so no error names it.
    let passing =
        |error: reqwest::Error| Fault::Passing(format!("{:#}", anyhow::Error::from(error.without_url())));
    let client = tokio::task::spawn_blocking(|| {
        anyhow::Ok(finback_kinds::tls::http_client()?.redirect(Policy::none()).build()?)
    })
    .await;
    let client =
        client.map_err(anyhow::Error::from).flatten().map_err(|error| Fault::Passing(error.to_string()))?;
    let mut response = client
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_string())
        .send()
        .await
        .map_err(passing)?;
    let status = response.status();
    match status {
        _ if status.is_success() => {}
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            return Err(Fault::Passing(format!("it answered {status}")));
        }
        _ if status.is_server_error() => return Err(Fault::Passing(format!("it answered {status}"))),
        _ => return Err(Fault::Refused(format!("it answered {status}"))),
    }

    // These two answer 200 even when they refuse, as for too many messages in a minute.
    let (code, why) = match format {
        Format::Dingtalk => ("errcode", "errmsg"),
        Format::Feishu => ("code", "msg"),
        Format::Webhook | Format::Slack => return Ok(()),
    };
    let mut reply = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(passing)?.filter(|_| reply.len() < REPLY_BYTES) {
        reply.extend_from_slice(&chunk);
    }
    let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
    match reply[code].as_i64() {
        None | Some(0) => Ok(()),
        Some(code) => Err(Fault::Passing(format!("it answered with error {code}: {}", reply[why]))),
    }
}

fn body(message: &Message, format: Format) -> Value {
    let alert = message.alert;
    match format {
        Format::Webhook => json!({
            "id": alert.id,
            "event": alert.event,
            "at": alert.at,
            "summary": alert.summary,
            "workflow": alert.workflow,
            "run": alert.run,
            "worker": alert.worker,
            "task": alert.log.as_ref().map(|log| &log.task),
            "last_lines": message.last_lines,
            "text": message.text(),
        }),
        // A task's output must not be able to call `<!channel>`.
        Format::Slack => {
            json!({"text": message.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
        }
        Format::Dingtalk => json!({"msgtype": "text", "text": {"content": message.text()}}),
        // Nor `<at user_id="all">`.
        Format::Feishu => {
            json!({"msg_type": "text", "content": {"text": message.text().replace("<at", "<\u{200b}at")}})
        }
    }
}

fn sign(key: &str, text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
}
