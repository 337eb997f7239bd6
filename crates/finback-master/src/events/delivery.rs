//! A request to a webhook, and the payload that is made of it.

use bytes::Bytes;
use finback_workflow::expression::{EventPart, Json};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// The first of these that a request has is its id. They are those of Standard Webhooks, of GitLab and others, and of
/// GitHub.
const ID_HEADERS: [&str; 3] = ["webhook-id", "idempotency-key", "x-github-delivery"];
/// Whoever may read events must not be able to send one.
const CREDENTIAL_HEADERS: [&str; 7] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-gitlab-token",
    "x-hub-signature",
    "x-hub-signature-256",
    "webhook-signature",
];

#[derive(Default)]
pub struct Delivery {
    pub address: Option<IpAddr>,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub query: String,
    pub body: Bytes,
}

impl Delivery {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub(super) fn id(&self) -> Option<&str> {
        ID_HEADERS.iter().find_map(|name| self.header(name).filter(|id| !id.is_empty()))
    }

    /// Whatever holds one of the `secrets` is left out of the headers and the query.
    pub(super) fn payload(&self, secrets: &[&str]) -> Result<Json, String> {
        let is_harmless = |(name, value): &(String, String)| {
            !CREDENTIAL_HEADERS.contains(&name.as_str())
                && !secrets.iter().any(|secret| value.contains(secret))
        };
        let parts = [
            (EventPart::Body, self.parse_body()?),
            (EventPart::Headers, object(self.headers.clone().into_iter().filter(is_harmless))),
            (
                EventPart::Query,
                object(form_urlencoded::parse(self.query.as_bytes()).into_owned().filter(is_harmless)),
            ),
        ];
        Ok(Json::object(parts.into_iter().map(|(part, value)| (part.name().to_owned(), value))))
    }

    fn parse_body(&self) -> Result<Json, String> {
        let text =
            str::from_utf8(&self.body).map_err(|_| "the body is not UTF-8; send JSON, a form or text")?;
        let text = text.trim_start_matches('\u{feff}');
        let media_type = self.header("content-type").and_then(|value| value.split(';').next());
        let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
        // `curl -d` sends JSON as a form.
        let is_json = media_type.ends_with("json")
            || (media_type != "text/plain" && text.trim_start().starts_with(['{', '[']));
        if text.trim().is_empty() {
            Ok(Json::object([]))
        } else if is_json {
            parse_json(text)
        } else if media_type == "application/x-www-form-urlencoded" {
            let fields: BTreeMap<_, _> = form_urlencoded::parse(text.as_bytes()).into_owned().collect();
            // GitHub and Slack wrap their JSON in a form with this one field.
            match fields.get("payload").filter(|value| fields.len() == 1 && value.starts_with('{')) {
                Some(json) => parse_json(json),
                None => Ok(object(fields)),
            }
        } else {
            Ok(text.into())
        }
    }
}

fn parse_json(text: &str) -> Result<Json, String> {
    Json::parse_nested(text, 1).map_err(|error| format!("the body is not JSON: {error}"))
}

fn object(pairs: impl IntoIterator<Item = (String, String)>) -> Json {
    Json::object(pairs.into_iter().map(|(name, value)| (name, value.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_json_a_form_or_text() {
        const FORM: &str = "application/x-www-form-urlencoded";
        let deep = "[".repeat(200) + &"]".repeat(200);
        for (media_type, body, expected) in [
            (
                "Application/JSON; charset=utf-8",
                "\u{feff}{\"id\": 12345678901234567890123}",
                r#"{"id":12345678901234567890123}"#,
            ),
            (FORM, r#"{"a": "x&y=z"}"#, r#"{"a":"x&y=z"}"#),
            (FORM, "payload=%7B%22a%22%3A1%7D", r#"{"a":1}"#),
            (FORM, "a=1+2&b=%C3%A4", r#"{"a":"1 2","b":"ä"}"#),
            ("text/plain", "[warning] disk", r#""[warning] disk""#),
            ("application/json", "", "{}"),
            ("application/json", "{\"a\": ", "the body is not JSON"),
            ("application/json", &deep, "the body is not JSON"),
        ] {
            let headers = [("content-type".into(), media_type.into())].into();
            let parsed =
                Delivery { headers, body: body.to_owned().into(), ..Delivery::default() }.parse_body();
            let shown = parsed.map_or_else(|fault| fault, |json| json.to_string());
            assert!(shown.starts_with(expected), "{body}: {shown}");
        }
    }

    #[test]
    fn no_credential_is_in_the_payload() {
        let headers = [("x-gitlab-token", "a"), ("x-own", "is sesame"), ("x-event", "push")];
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let delivery = Delivery { headers, query: "token=sesame&to=a%20b".into(), ..Delivery::default() };
        assert_eq!(
            delivery.payload(&["sesame"]).unwrap().to_string(),
            r#"{"body":{},"headers":{"x-event":"push"},"query":{"to":"a b"}}"#
        );
    }
}
