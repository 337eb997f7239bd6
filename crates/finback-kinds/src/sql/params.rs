//! The values under `params`. Numbers stay text, so that they reach the database with all their digits.

use crate::json;
use anyhow::ensure;
use serde_json::value::RawValue;

/// PostgreSQL's arrays have no more dimensions than this.
const MAX_DIMENSIONS: usize = 6;

#[derive(Debug, PartialEq)]
pub enum Param {
    Null,
    Bool(bool),
    Number(String),
    /// Text, which is also how a list or a mapping is held: as JSON, just as in another task's output.
    Text(String),
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Param>> {
    let whole = json::parse(text)?;
    ensure!(!whole.get().starts_with('{'), "`params` is a list, for $1, $2 and so on");
    Ok(json::items(text).unwrap_or(vec![whole]).into_iter().map(Param::new).collect())
}

impl Param {
    fn new(value: &RawValue) -> Self {
        match value.get() {
            "null" => Self::Null,
            "true" => Self::Bool(true),
            "false" => Self::Bool(false),
            text if text.starts_with(['"', '[', '{']) => Self::Text(json::to_text(value)),
            number => Self::Number(number.into()),
        }
    }

    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Bool(truth) => Some(truth.to_string()),
            Self::Number(text) | Self::Text(text) => Some(text.clone()),
        }
    }

    pub fn as_list(&self) -> Option<Vec<&RawValue>> {
        match self {
            Self::Text(text) => json::items(text),
            _ => None,
        }
    }
}

/// Whether the statement has `IN (OPERAND)`. A list there is compared as one value, and silently matches nothing.
pub fn is_alone_after_in(statement: &str, operand: &str) -> bool {
    statement.match_indices(operand).any(|(start, _)| {
        let is_closed = statement[start + operand.len()..].trim_start().starts_with(')');
        let Some(before) = statement[..start].trim_end().strip_suffix('(') else { return false };
        let word = before.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next();
        is_closed && word.is_some_and(|word| word.eq_ignore_ascii_case("in"))
    })
}

/// Writes a list as PostgreSQL reads an array. In an array of JSON each item is a document, even if it is a list.
pub fn array_literal(items: &[&RawValue], holds_json: bool) -> String {
    nested_literal(items, holds_json, 1)
}

fn nested_literal(items: &[&RawValue], holds_json: bool, dimension: usize) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let element = |item: &&RawValue| match json::items(item.get()) {
        _ if item.get() == "null" => "NULL".into(),
        _ if holds_json => quote(item.get()),
        Some(inner) if dimension < MAX_DIMENSIONS => nested_literal(&inner, holds_json, dimension + 1),
        _ => quote(&json::to_text(item)),
    };
    format!("{{{}}}", items.iter().map(element).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        let params =
            parse(r#"[20270102000000000000123, 1.10, {"a": [0.1234567890123456789012]}, "x", null]"#)
                .unwrap();
        let texts: Vec<_> = params.iter().map(|param| param.to_text().unwrap_or("NULL".into())).collect();
        assert_eq!(
            texts,
            ["20270102000000000000123", "1.10", r#"{"a":[0.1234567890123456789012]}"#, "x", "NULL"]
        );
        assert_eq!(parse("7").unwrap(), [Param::Number("7".into())]);
    }

    #[test]
    fn a_list_becomes_an_array() {
        let literal = |text, holds_json| array_literal(&json::items(text).unwrap(), holds_json);
        assert_eq!(
            literal(r#"["a,b", "q\"\\", null, "NULL", 1.10]"#, false),
            r#"{"a,b","q\"\\",NULL,"NULL","1.10"}"#
        );
        assert_eq!(literal("[[1], [2]]", false), r#"{{"1"},{"2"}}"#);
        assert_eq!(literal(r#"[[1], "a"]"#, true), r#"{"[1]","\"a\""}"#);
        assert_eq!(literal("[]", false), "{}");
    }

    #[test]
    fn only_a_lone_operand_of_in_is_found() {
        assert!(is_alone_after_in("WHERE a NOT in(\n$1 )", "$1"));
        for statement in ["a IN ($1, $2)", "a IN ($10)", "min($1)", "a = ANY($1)", "check_in($1)"] {
            assert!(!is_alone_after_in(statement, "$1"), "{statement}");
        }
    }
}
