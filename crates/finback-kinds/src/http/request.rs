//! Builds a request that strict servers accept, and sends it.

use super::Fields;
use super::redirect::Redirects;
use crate::json;
use anyhow::{Context, ensure};
use finback_workflow::quoted;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, Url};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Browsers and the URL parser leave these in a path or a query. RFC 3986 allows none of them, and Tomcat answers 400.
const FORBIDDEN_IN_URLS: &AsciiSet =
    &CONTROLS.add(b'[').add(b'\\').add(b']').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// Parses a URL. The errors do not quote it, since it may hold a secret in a form that no mask knows.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text).map_err(|error| format!("the URL is not valid: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the URL must start with http:// or https://".into());
    }
    url.set_path(&escape_strictly(url.path()));
    url.set_query(url.query().map(escape_strictly).as_deref());
    Ok(url)
}

/// Escapes what is forbidden, and each `%` that starts no escape.
fn escape_strictly(text: &str) -> String {
    let mut escaped = String::new();
    for (index, piece) in text.split('%').enumerate() {
        if index > 0 {
            let is_escape =
                piece.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
            escaped += if is_escape { "%" } else { "%25" };
        }
        escaped.extend(utf8_percent_encode(piece, FORBIDDEN_IN_URLS));
    }
    escaped
}

pub fn parse_method(text: &str) -> Result<Method, String> {
    text.to_ascii_uppercase().parse().map_err(|_| format!("{} is not an HTTP method", quoted(text)))
}

/// Sends the request, and returns the last reply with the rules by which redirects were followed to it.
pub async fn send(fields: &Fields) -> anyhow::Result<(Response, Redirects)> {
    ensure!(fields.body.is_none() || fields.json.is_none(), "a request has `body` or `json`, not both");
    let url = parse_url(&fields.url).map_err(anyhow::Error::msg)?;
    let body = fields.json.as_deref().or(fields.body.as_deref());
    let default_method = if body.is_some() { "POST" } else { "GET" };
    let method =
        parse_method(fields.method.as_deref().unwrap_or(default_method)).map_err(anyhow::Error::msg)?;
    let redirects = Redirects {
        first: url.clone(),
        method: method.clone(),
        is_private: !fields.headers.is_empty() || body.is_some(),
        is_enabled: fields.follows_redirects(),
    };
    let client = finback_tls::web::http_client()?
        .redirect(redirects.clone().into_policy())
        .referer(false)
        .http1_title_case_headers()
        .connect_timeout(CONNECT_TIMEOUT)
        .build()?;
    let headers = headers(fields, &method, body)?;
    let mut request = client.request(method, url).headers(headers);
    if let Some(body) = body {
        request = request.body(body.to_owned());
    }
    Ok((request.send().await.map_err(reqwest::Error::without_url)?, redirects))
}

fn headers(fields: &Fields, method: &Method, body: Option<&str>) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if let Some(body) = body {
        let is_json =
            fields.json.is_some() || (body.trim_start().starts_with(['{', '[']) && json::parse(body).is_ok());
        let media_type = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    }
    // Servers answer 411 to a write that does not say that it is empty.
    let length = body.map_or(0, str::len);
    if length == 0 && !method.is_safe() {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    for (name, value) in &fields.headers {
        let value = HeaderValue::from_bytes(value.trim_matches([' ', '\t']).as_bytes());
        let header = name.parse::<HeaderName>().ok().zip(value.ok());
        let (name, value) = header
            .with_context(|| format!("the header {} holds a character that HTTP forbids", quoted(name)))?;
        headers.insert(name, value);
    }
    ensure!(
        headers.get(CONTENT_LENGTH).is_none_or(|stated| stated == HeaderValue::from(length)),
        "the header `Content-Length` is not the body's length of {length} bytes; leave it out"
    );
    Ok(headers)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_is_sent_with_only_what_rfc_3986_allows() {
        let url = super::parse_url("http://[::1]/a|b/%2F?ids[]=1&q={x^2}&off=5%&kept=%C3%a9,:@/?").unwrap();
        assert_eq!(
            url.as_str(),
            "http://[::1]/a%7Cb/%2F?ids%5B%5D=1&q=%7Bx%5E2%7D&off=5%25&kept=%C3%a9,:@/?"
        );
    }
}
