//! Webhooks, in the form and at the pace that each service wants.

use super::digest;
use super::message::{Message, Secrets, reveal};
use super::replies::{self, HttpReply};
use super::retry::{SendError, SendResult};
use base64::prelude::{BASE64_STANDARD, Engine};
use finback_workflow::alerts::Format;
use finback_workflow::expression::{Escape, Template};
use jiff::Timestamp;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use ring::hmac;
use serde_json::{Value, json};
use std::time::Duration;

const MAX_REPLY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// DingTalk and Feishu take 20,000 bytes, which must hold a signature too. Slack takes 40,000 characters.
const MAX_CHAT_BYTES: usize = 18_000;

/// A destination with its secrets filled in.
pub struct Hook {
    format: Format,
    pub url: Url,
    signing_key: Option<String>,
}

impl Hook {
    pub fn new(
        format: Format,
        url: &Template,
        key: Option<&Template>,
        secrets: &Secrets,
    ) -> Result<Self, SendError> {
        let url = reveal(url, secrets, Escape::Url).map_err(SendError::transient)?;
        let url =
            Url::parse(&url).map_err(|error| SendError::refused(format!("the URL is not valid: {error}")))?;
        let signing_key =
            key.map(|key| reveal(key, secrets, Escape::None)).transpose().map_err(SendError::transient)?;
        Ok(Self { format, url, signing_key })
    }

    /// The least time between two messages.
    pub fn interval(&self) -> Duration {
        Duration::from_millis(match self.format {
            Format::Webhook => 0,
            // Slack takes one message a second.
            Format::Slack => 1000,
            // A robot that gets more than 20 in a minute is blocked for ten.
            Format::Dingtalk => 3200,
            // Feishu takes five messages a second, and 100 in a minute.
            Format::Feishu => 650,
        })
    }

    /// A program that takes webhooks expects one alert in each.
    pub fn merges(&self) -> bool {
        self.format != Format::Webhook
    }

    /// Gives a body, and how many of the messages it tells. There must be at least one.
    pub fn compose(&self, messages: &[Message]) -> (Value, usize) {
        let wrap = match self.format {
            Format::Webhook => return (webhook_body(&messages[0]), 1),
            Format::Slack => slack_body,
            Format::Dingtalk => dingtalk_body,
            Format::Feishu => feishu_body,
        };
        let (text, count) = digest::merge(messages, |text| wrap(text).to_string().len() <= MAX_CHAT_BYTES);
        (wrap(&text), count)
    }

    pub async fn send(&self, mut body: Value) -> SendResult {
        let mut url = self.url.clone();
        let now = Timestamp::now();
        match (self.format, &self.signing_key) {
            (Format::Dingtalk, Some(key)) => {
                let time = now.as_millisecond().to_string();
                let signature = sign(key, &format!("{time}\n{key}"));
                url.query_pairs_mut().append_pair("timestamp", &time).append_pair("sign", &signature);
            }
            (Format::Feishu, Some(key)) => {
                let time = now.as_second().to_string();
                body["sign"] = sign(&format!("{time}\n{key}"), "").into();
                body["timestamp"] = time.into();
            }
            _ => {}
        }
        let client = client().await.map_err(SendError::transient)?;
        // The URL is often the credential, so no error names it.
        let reply = post(&client, url, &body).await.map_err(|error| anyhow::Error::from(error.without_url()));
        let reply = reply.map_err(|error| SendError::transient(format!("{error:#}")))?;
        replies::judge(self.format, &reply, Timestamp::now())
    }
}

async fn client() -> anyhow::Result<Client> {
    // This reads the machine's certificates.
    tokio::task::spawn_blocking(|| Ok(finback_tls::web::http_client()?.redirect(Policy::none()).build()?))
        .await?
}

async fn post(client: &Client, url: Url, body: &Value) -> reqwest::Result<HttpReply> {
    let request = client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string());
    let mut response = request.send().await?;
    let mut reply =
        HttpReply { status: response.status(), headers: response.headers().clone(), body: Vec::new() };
    let read_body = async {
        while reply.body.len() < MAX_REPLY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            reply.body.extend_from_slice(&chunk);
        }
    };
    // A body that breaks off or stalls is judged as it is, since the status may be all that counts.
    let _ = tokio::time::timeout(BODY_TIMEOUT, read_body).await;
    Ok(reply)
}

fn webhook_body(message: &Message) -> Value {
    let alert = message.alert;
    json!({
        "id": alert.id,
        "event": alert.event,
        "at": alert.at,
        "summary": alert.summary,
        "project": alert.project,
        "workflow": alert.workflow,
        "run": alert.run,
        "worker": alert.worker,
        "task": alert.log.as_ref().map(|log| &log.task),
        "last_lines": message.last_lines,
        "text": message.text(),
    })
}

/// A task's output must not be able to call `<!channel>`.
fn slack_body(text: &str) -> Value {
    json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
}

fn dingtalk_body(text: &str) -> Value {
    json!({"msgtype": "text", "text": {"content": text}})
}

/// A task's output must not be able to call `<at user_id="all">`.
fn feishu_body(text: &str) -> Value {
    json!({"msg_type": "text", "content": {"text": text.replace("<at", "<\u{200b}at")}})
}

fn sign(key: &str, text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
}
