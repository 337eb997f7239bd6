//! Templates, which are text with expressions in it, and the escaping of the values that go into them.

use super::eval::Evaluator;
use super::parser::{self, Node};
use super::{Fault, Reference, Scope, Value};
use crate::limits;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const KEPT_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

/// Text with expressions between `{{` and `}}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template(String);

/// How a value is kept from meaning something in the text around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Escape {
    None,
    /// A value is percent-encoded, except at the very start, where it is the base of the URL.
    Url,
    /// A value's `*`, `?` and `[` are escaped, so that they match themselves.
    Pattern,
}

enum Piece<'a> {
    Text(&'a str),
    Expression(Node),
}

impl Escape {
    pub fn apply(self, text: String) -> String {
        match self {
            Self::None => text,
            Self::Url => utf8_percent_encode(&text, KEPT_IN_URLS).to_string(),
            Self::Pattern => glob::Pattern::escape(&text),
        }
    }
}

impl Template {
    /// Checks a template, and also returns the references in it.
    pub fn new(text: &str) -> Result<(Self, Vec<Reference>), String> {
        let template = Self(text.to_owned());
        let mut references = Vec::new();
        template.pieces(&mut references)?;
        Ok((template, references))
    }

    /// Makes a template that renders as exactly this text, whatever the text holds.
    pub fn literal(text: &str) -> Self {
        let parts: Vec<_> = text.split('$').map(|part| part.replace("{{", "{{ '{{' }}")).collect();
        // A lone brace must not join those of the expression after it.
        Self(parts.join("{{ '$' }}").replace("{{{", "{{ '{' }}{{"))
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn has_expressions(&self) -> bool {
        self.0.contains("{{")
    }

    /// Returns the pieces of text between the expressions.
    pub(crate) fn texts(&self) -> Vec<&str> {
        let pieces = self.pieces(&mut Vec::new()).unwrap_or_default().into_iter();
        pieces.filter_map(|piece| if let Piece::Text(text) = piece { Some(text) } else { None }).collect()
    }

    pub fn references(&self) -> Vec<Reference> {
        let mut references = Vec::new();
        self.pieces(&mut references).map(|_| references).unwrap_or_default()
    }

    pub fn names_item(&self) -> bool {
        self.references().contains(&Reference::Item)
    }

    pub fn names_secret(&self) -> bool {
        self.references().iter().any(|it| matches!(it, Reference::Secret(_)))
    }

    pub fn render(&self, scope: &dyn Scope, escape: Escape) -> Result<String, Fault> {
        if !self.has_expressions() {
            return Ok(self.0.clone());
        }
        let mut text = String::new();
        let mut evaluator = Evaluator::new(scope);
        for (index, piece) in self.pieces(&mut Vec::new())?.into_iter().enumerate() {
            match piece {
                Piece::Text(piece) => text += piece,
                Piece::Expression(node) => match (evaluator.evaluate(&node)?.to_string(), escape) {
                    (value, Escape::Url) if index == 0 => text += &value,
                    // No encoding keeps a URL's parser from taking this as a step in the path.
                    (value, Escape::Url) if value == ".." || (value == "." && text.ends_with('/')) => {
                        return Err(format!("`{value}` cannot go into a URL").into());
                    }
                    (value, _) => text += &escape.apply(value),
                },
            }
            if text.len() > limits::COMMAND_BYTES {
                return Err(format!("it grows past the limit of {} MiB", limits::COMMAND_BYTES >> 20).into());
            }
        }
        Ok(text)
    }

    /// Like [`render`](Self::render), but a lone expression keeps its type.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Fault> {
        match &self.pieces(&mut Vec::new())?[..] {
            [Piece::Expression(node)] => Evaluator::new(scope).evaluate(node),
            _ => self.render(scope, Escape::None).map(Value::from),
        }
    }

    fn pieces(&self, references: &mut Vec<Reference>) -> Result<Vec<Piece<'_>>, String> {
        let mut pieces = Vec::new();
        let mut rest = self.source();
        while let Some((text, inside)) = rest.split_once("{{") {
            let (node, named, after) = parser::parse(inside)?;
            rest = after.ok_or("`{{` has no `}}` after it")?;
            references.extend(named);
            if !text.is_empty() {
                pieces.push(Piece::Text(text));
            }
            pieces.push(Piece::Expression(node));
        }
        if !rest.is_empty() {
            pieces.push(Piece::Text(rest));
        }
        Ok(pieces)
    }
}
