//! Expressions: alone in `if` and `foreach`, and between `{{` and `}}` in some values. Commands are never
//! templated, and a value is never read as a template in its turn.
//!
//! They look like Jinja's, but run on the master, so their size and memory are bounded. And since parameters and
//! outputs are text, they convert it or fail where Jinja would quietly find `"false"` true and `"10" < "9"`.

mod cache;
mod data;
mod eval;
mod filters;
mod json;
mod parser;
mod template;
mod value;

pub use cache::Cache;
pub use data::Data;
pub use json::Json;
pub use template::{Escape, Template};
pub use value::{Value, parse_list};

use serde::{Deserialize, Serialize};

/// What an expression can name.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    Param(String),
    Output {
        task: String,
        name: String,
    },
    /// What the task's function has returned.
    Result(String),
    State(String),
    ExitCode(String),
    Item,
    ScheduledAt,
    Run,
    /// A secret may stand only as a whole `{{ secrets.NAME }}`, so that no error can quote it.
    Secret(String),
    Event(EventPart),
}

/// What the expressions of a trigger can name of its event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventPart {
    Body,
    Headers,
    Query,
    File,
    Source,
}

impl EventPart {
    const NAMED: [(&str, Self); 5] = [
        ("body", Self::Body),
        ("headers", Self::Headers),
        ("query", Self::Query),
        ("file", Self::File),
        ("source", Self::Source),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    fn named(word: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(name, _)| *name == word).map(|&(_, part)| part)
    }
}

/// Gives names their values.
pub trait Scope {
    fn get(&self, reference: &Reference) -> Result<Value, Fault>;

    /// Is called for each value that an evaluation reads or makes, and may stop the evaluation with an error.
    fn spend(&self, _cost: Cost) -> Result<(), Fault> {
        Ok(())
    }

    fn cache(&self) -> Option<&Cache> {
        None
    }
}

/// The cost of one value in an evaluation.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub bytes: usize,
    /// The most bytes that working with it may go through. Text that is read as a list takes more than its size.
    pub effort: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// A value does not exist. `default` and `is defined` catch this fault.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

/// One expression, kept as its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expression(String);

impl Expression {
    /// Checks an expression, with or without `{{ }}` around it, and also returns the references in it.
    pub fn new(text: &str) -> Result<(Self, Vec<Reference>), String> {
        let text = text.trim();
        let inner = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text).trim();
        let (_, references) = parser::parse_whole(inner)?;
        Ok((Self(inner.to_owned()), references))
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn names_item(&self) -> bool {
        parser::parse_whole(&self.0).is_ok_and(|(_, references)| references.contains(&Reference::Item))
    }

    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Fault> {
        let (node, _) = parser::parse_whole(&self.0)?;
        eval::Evaluator::new(scope).evaluate(&node)
    }
}
