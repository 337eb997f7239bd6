//! JSON that stays text, so that each number keeps the digits that it was written with.

use serde_json::value::RawValue;
use std::collections::HashMap;

pub fn parse(text: &str) -> serde_json::Result<&RawValue> {
    serde_json::from_str(text)
}

/// Returns the items of a JSON array, or `None` for any other text.
pub fn items(text: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(text).ok()
}

/// Returns the member of an object with this name, or the item of an array with this number.
pub fn child<'a>(json: &'a RawValue, step: &str) -> Option<&'a RawValue> {
    match items(json.get()) {
        Some(items) => items.get(step.parse::<usize>().ok()?).copied(),
        None => serde_json::from_str::<HashMap<String, &RawValue>>(json.get()).ok()?.remove(step),
    }
}

/// Returns a string's own text, and any other value as JSON on one line.
pub fn to_text(json: &RawValue) -> String {
    if let Ok(text) = serde_json::from_str(json.get()) {
        return text;
    }
    let mut compact = String::new();
    for piece in pieces(json) {
        match piece {
            Piece::String(text) => compact += &serde_json::Value::from(text).to_string(),
            Piece::Unpaired(literal) => compact += literal,
            Piece::Between(between) => compact.extend(between.split_ascii_whitespace()),
        }
    }
    compact
}

/// Returns the JSON as people read it, with the characters that escapes such as `\u00fc` stand for.
pub fn unescape(json: &RawValue) -> String {
    let mut unescaped = String::new();
    for piece in pieces(json) {
        match piece {
            Piece::String(text) => unescaped += &format!("\"{text}\""),
            Piece::Unpaired(written) | Piece::Between(written) => unescaped += written,
        }
    }
    unescaped
}

enum Piece<'a> {
    String(String),
    /// A string with half of a surrogate pair, which JSON allows and Unicode text cannot hold.
    Unpaired(&'a str),
    Between(&'a str),
}

fn pieces(json: &RawValue) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = json.get();
    std::iter::from_fn(move || {
        if !rest.starts_with('"') {
            let between;
            (between, rest) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
            return (!between.is_empty()).then_some(Piece::Between(between));
        }
        let literal = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().next()?.ok()?.get();
        rest = &rest[literal.len()..];
        Some(serde_json::from_str(literal).map_or(Piece::Unpaired(literal), Piece::String))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = r#"{"rows": [ {"id": 20270102000000000000123, "price": 1.10, "far": 1e999}, "a \"\u00fc\" b", "\ud800" ]}"#;

    #[test]
    fn numbers_keep_their_digits_at_any_depth() {
        let rows = child(parse(REPLY).unwrap(), "rows").unwrap();
        assert_eq!(
            to_text(rows),
            r#"[{"id":20270102000000000000123,"price":1.10,"far":1e999},"a \"ü\" b","\ud800"]"#
        );
        assert_eq!(to_text(child(child(rows, "0").unwrap(), "id").unwrap()), "20270102000000000000123");
        assert_eq!(to_text(child(rows, "1").unwrap()), "a \"ü\" b");
        assert!(child(rows, "3").is_none() && child(rows, "id").is_none());
    }

    #[test]
    fn unescaping_keeps_all_else_as_it_is() {
        assert_eq!(
            unescape(parse(r#"{"a": "\u5931\u8d25\/", "b":  1}"#).unwrap()),
            r#"{"a": "失败/", "b":  1}"#
        );
    }
}
