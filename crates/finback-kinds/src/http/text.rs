//! A reply's body as text.

use crate::json;
use anyhow::ensure;
use encoding_rs::{Encoding, UTF_8};
use finback_workflow::quoted;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use std::borrow::Cow;

pub struct Text<'a> {
    bytes: &'a [u8],
    decoded: Cow<'a, str>,
    charset: &'static Encoding,
    /// Some bytes mean nothing in the charset, so it is probably the wrong one.
    is_malformed: bool,
}

pub fn parse_charset(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| format!("{} is not a charset such as utf-8, gbk or iso-8859-1", quoted(label)))
}

/// Returns the charset that the reply names, or else UTF-8.
pub fn declared_charset(headers: &HeaderMap) -> &'static Encoding {
    let declared = || {
        let media_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        parse_charset(media_type.get_param(mime::CHARSET)?.as_str()).ok()
    };
    declared().unwrap_or(UTF_8)
}

impl<'a> Text<'a> {
    pub fn decode(bytes: &'a [u8], charset: &'static Encoding) -> Self {
        let (decoded, charset, is_malformed) = charset.decode(bytes);
        Self { bytes, decoded, charset, is_malformed }
    }

    pub fn exact(&self) -> anyhow::Result<&str> {
        ensure!(
            !self.is_malformed,
            "the body is not {} text; name its encoding with `charset`",
            self.charset.name()
        );
        Ok(&self.decoded)
    }

    /// Whether the body holds `part`. It is an error if the part is not found, but might be there in another charset.
    pub fn holds(&self, part: &str) -> anyhow::Result<bool> {
        let is_found = self.decoded.contains(part)
            || json::parse(&self.decoded).is_ok_and(|json| json::unescape(json).contains(part))
            // Many servers declare ISO-8859-1 by default, whatever they send.
            || str::from_utf8(self.bytes).is_ok_and(|text| text.contains(part));
        if !is_found && !part.is_ascii() {
            self.exact()?;
        }
        Ok(is_found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(content_type: &str, bytes: &[u8], part: &str) -> Option<bool> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
        Text::decode(bytes, declared_charset(&headers)).holds(part).ok()
    }

    #[test]
    fn a_part_is_found_however_the_reply_writes_it() {
        const GBK: &[u8] = b"\xbd\xe1\xb9\xfb\xca\xa7\xb0\xdc";
        assert_eq!(holds("text/plain; Charset=\"GB2312\"", GBK, "失败"), Some(true));
        assert_eq!(holds("text/plain; charset=gbk", GBK, "成功"), Some(false));
        assert_eq!(holds("text/plain", b"\xff\xfen\0o\0", "no"), Some(true));
        assert_eq!(holds("application/json", br#"{"a": "\u5931\u8d25"}"#, r#""a": "失败""#), Some(true));
        assert_eq!(holds("text/html;charset=ISO-8859-1", "失败".as_bytes(), "失败"), Some(true));
    }

    #[test]
    fn a_body_in_an_unknown_charset_is_not_said_to_lack_a_part() {
        assert_eq!(holds("text/plain", b"ung\xfcltig", "ungültig"), None);
        assert_eq!(holds("application/pdf", b"%PDF\xfc", "<html"), Some(false));
    }
}
