//! What each service's reply means.

use super::retry::{MAX_AGE, SendError, SendErrorKind, SendResult};
use finback_workflow::alerts::Format;
use finback_workflow::format_duration;
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;
use std::time::Duration;

const MAX_QUOTED_CHARS: usize = 200;
/// Feishu sends this in place of `Retry-After`.
const FEISHU_RESET: &str = "x-ogw-ratelimit-reset";

pub struct HttpReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn judge(format: Format, reply: &HttpReply, now: Timestamp) -> SendResult {
    let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let outcome = match format {
        _ if is_busy(reply.status) => Err(SendError::transient(format!("it answered {}", reply.status))),
        Format::Webhook => check_status(reply.status),
        Format::Slack => slack(reply, &json),
        Format::Dingtalk => dingtalk(reply.status, &json),
        Format::Feishu => feishu(reply.status, &json),
    };
    outcome.map_err(|mut fault| {
        fault.retry_after = retry_after(&reply.headers, now);
        if let Some(wait) = fault.retry_after {
            fault.why += &format!(", and asked for a pause of {}", format_duration(wait));
            // Some services throttle with 403.
            if reply.status == StatusCode::FORBIDDEN {
                fault.kind = SendErrorKind::Transient;
            }
        }
        fault
    })
}

fn is_busy(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn check_status(status: StatusCode) -> SendResult {
    if status.is_success() { Ok(()) } else { Err(SendError::refused(format!("it answered {status}"))) }
}

/// The header has either seconds or a date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER).or(headers.get(FEISHU_RESET))?.to_str().ok()?.trim();
    let seconds = match text.parse::<f64>() {
        Ok(seconds) => seconds,
        Err(_) => {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            now.duration_until(date).as_secs_f64()
        }
    };
    (seconds > 0.0).then(|| Duration::from_secs(seconds.ceil() as u64).min(MAX_AGE))
}

fn slack(reply: &HttpReply, json: &Value) -> SendResult {
    if reply.status.is_success() && json["ok"] != false {
        return Ok(());
    }
    // Slack names its error with one word. Any other body might repeat the URL, which is a credential.
    let word = json["error"].as_str().or(str::from_utf8(&reply.body).ok()).unwrap_or_default().trim();
    let is_word = (1..=MAX_QUOTED_CHARS).contains(&word.len())
        && word.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let kind = if word == "invalid_payload" { SendErrorKind::Unacceptable } else { SendErrorKind::Refused };
    let cause = if is_word { format!(": {word}") } else { String::new() };
    Err(SendError::new(kind, format!("it answered {}{cause}", reply.status)))
}

/// DingTalk answers 200 even when it refuses, so only the code 0 is a success.
fn dingtalk(status: StatusCode, json: &Value) -> SendResult {
    let Some(code) = code(&json["errcode"]) else {
        // An address that sends too much gets a page, a redirect or `{"status": 1111}` in place of a code.
        if status.is_client_error() {
            return check_status(status);
        }
        return Err(SendError::transient(format!(
            "it answered {status} without `errcode`, as it does when it throttles"
        )));
    };
    let kind = match code {
        0 => return check_status(status),
        // It is busy, or a limit on the rate of calls is reached.
        -1 | 90002 | 90018 | 130101 | 410100 | 660026 => SendErrorKind::Transient,
        // The token, the robot or its group is gone, its security settings say no, or its quota is used up.
        90030 | 300001 | 300005 | 310000 | 400013 | 400101 | 400102 | 400106 => SendErrorKind::Refused,
        // These include links and words that its filter dislikes, and a message that is too long.
        _ => SendErrorKind::Unacceptable,
    };
    Err(coded_fault(kind, code, &json["errmsg"]))
}

/// Feishu also answers 200 to much that it refuses. Its older replies have only `StatusCode`.
fn feishu(status: StatusCode, json: &Value) -> SendResult {
    let Some(code) = code(&json["code"]).or(code(&json["StatusCode"])) else {
        check_status(status)?;
        return Err(SendError::transient(format!("it answered {status} without `code`")));
    };
    let kind = match code {
        0 => return check_status(status),
        11232 | 99991400 => SendErrorKind::Transient,
        // This code is also that of a malformed message.
        9499 if json["msg"].as_str().is_some_and(|text| text.contains("too many")) => {
            SendErrorKind::Transient
        }
        // The token is wrong, the bot is off, or its signature, address list or keywords say no.
        19001 | 19007 | 19021 | 19022 | 19024 => SendErrorKind::Refused,
        _ => SendErrorKind::Unacceptable,
    };
    Err(coded_fault(kind, code, &json["msg"]))
}

fn code(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn coded_fault(kind: SendErrorKind, code: i64, explanation: &Value) -> SendError {
    let explanation = explanation.as_str().unwrap_or_default();
    SendError::new(kind, format!("it answered with error {code}: {explanation:.MAX_QUOTED_CHARS$}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Format::{Dingtalk, Feishu, Slack, Webhook};
    use SendErrorKind::{Refused, Transient, Unacceptable};

    fn reply(status: u16, body: &str) -> HttpReply {
        HttpReply { status: status.try_into().unwrap(), headers: HeaderMap::new(), body: body.into() }
    }

    #[test]
    fn only_a_services_own_yes_counts_as_delivered() {
        let cases = [
            (Webhook, 204, "", None),
            (Webhook, 302, "", Some(Refused)),
            (Webhook, 503, "", Some(Transient)),
            (Slack, 200, "ok", None),
            (Slack, 200, r#"{"ok": false, "error": "not_authed"}"#, Some(Refused)),
            (Slack, 400, "invalid_payload", Some(Unacceptable)),
            (Slack, 410, "channel_is_archived", Some(Refused)),
            (Slack, 429, "rate_limited", Some(Transient)),
            (Dingtalk, 200, r#"{"errcode": 0, "errmsg": "ok"}"#, None),
            (Dingtalk, 200, r#"{"errcode": "0"}"#, None),
            (Dingtalk, 200, r#"{"status": 1111, "wait": 5, "punish": "deny"}"#, Some(Transient)),
            (Dingtalk, 200, "<html>", Some(Transient)),
            (Dingtalk, 302, "", Some(Transient)),
            (Dingtalk, 404, "", Some(Refused)),
            (Dingtalk, 200, r#"{"errcode": 410100}"#, Some(Transient)),
            (Dingtalk, 200, r#"{"errcode": 310000}"#, Some(Refused)),
            (Dingtalk, 200, r#"{"errcode": 430101}"#, Some(Unacceptable)),
            (Feishu, 200, r#"{"StatusCode": 0}"#, None),
            (Feishu, 200, r#"{"StatusCode": 0, "code": 19021}"#, Some(Refused)),
            (Feishu, 200, r#"{"code": 11232}"#, Some(Transient)),
            (Feishu, 400, r#"{"code": 9499, "msg": "too many request"}"#, Some(Transient)),
            (Feishu, 200, r#"{"code": 9499, "msg": "Bad Request"}"#, Some(Unacceptable)),
            (Feishu, 200, "{}", Some(Transient)),
        ];
        for (format, status, body, expected) in cases {
            let outcome = judge(format, &reply(status, body), Timestamp::UNIX_EPOCH);
            assert_eq!(outcome.err().map(|fault| fault.kind), expected, "{format:?} {status} {body}");
        }
    }

    #[test]
    fn a_body_that_might_hold_the_url_is_not_quoted() {
        let why = |body| judge(Slack, &reply(404, body), Timestamp::UNIX_EPOCH).unwrap_err().why;
        assert_eq!(why("no_service"), "it answered 404 Not Found: no_service");
        assert_eq!(why("Cannot POST /hooks/abc"), "it answered 404 Not Found");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let cases = [
            ("30", Some(30)),
            ("0.2", Some(1)),
            ("Thu, 01 Jan 1970 00:02:00 GMT", Some(120)),
            ("Wed, 31 Dec 1969 00:00:00 GMT", None),
            ("99999999999999999999999", Some(MAX_AGE.as_secs())),
            ("NaN", None),
            ("soon", None),
        ];
        for (text, expected) in cases {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(
                retry_after(&headers, Timestamp::UNIX_EPOCH).map(|wait| wait.as_secs()),
                expected,
                "{text}"
            );
        }
    }
}
