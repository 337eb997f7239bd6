//! `{{ params.NAME }}` in `env` values and in `dir`. Commands are never templated, and a value is never read as
//! a template in its turn. The syntax is a subset of Jinja's, and the rest of that is refused, so it can grow.

use crate::problem::{nearest, quoted};
use std::collections::BTreeMap;

pub enum Piece<'a> {
    Text(&'a str),
    Param(&'a str),
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{")
}

/// Splits a template, in which only declared parameters may be named.
pub fn parse<'a, V>(mut template: &'a str, params: &BTreeMap<String, V>) -> Result<Vec<Piece<'a>>, String> {
    if template.contains("{%") || template.contains("{#") {
        return Err("a value with `{{` cannot also hold `{%` or `{#`".into());
    }
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.split_once("{{") {
        let (expression, rest) = rest.split_once("}}").ok_or("`{{` has no `}}` after it")?;
        let expression = expression.trim();
        let name = expression.strip_prefix("params.");
        let piece = match name {
            _ if matches!(expression, "'{{'" | "\"{{\"") => Piece::Text("{{"),
            Some(name) if params.contains_key(name) => Piece::Param(name),
            _ => {
                return Err(match nearest(name.unwrap_or(expression), params.keys().map(String::as_str)) {
                    Some(near) => format!("{} is unknown; did you mean `params.{near}`?", quoted(expression)),
                    None => format!(
                        "{} is unknown; it must be a declared parameter, as `params.NAME`",
                        quoted(expression)
                    ),
                });
            }
        };
        pieces.extend([Piece::Text(text), piece]);
        template = rest;
    }
    pieces.push(Piece::Text(template));
    Ok(pieces)
}
