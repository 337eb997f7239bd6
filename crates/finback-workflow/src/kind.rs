//! How a kind of task, such as `http`, describes itself. The checks of its keys, its part of the JSON Schema, and the
//! way that values get into it all follow from this description.

use crate::expression::{Data, Escape, Fault, Scope};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Kind {
    /// The key that selects this kind in a task.
    pub name: &'static str,
    pub doc: &'static str,
    /// The first field is shown beside the task's name. If no other is required, it can be given alone, as text.
    pub fields: &'static [Field],
    /// Whether the task only looks for something, and is started again and again until that is there. If it
    /// has a field `path`, that must lie where a file can arrive.
    pub polls: bool,
    /// Whether the task is carried out elsewhere, through a worker that is [`DEDICATED`](crate::DEDICATED) to the
    /// kind's name.
    pub is_bridged: bool,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub doc: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// The reader calls this for each piece of text in the field that has no expression.
    pub check: fn(&str) -> Result<(), String>,
}

/// What a field's value looks like. All shapes but `Code` and `Verbatim` may hold expressions.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Text(Escape),
    /// Text that is run, so no value may become part of it.
    Code,
    Flag,
    List,
    Map,
    /// Any structure, in which unquoted numbers, `true`, `false` and `null` are those of JSON. It arrives as text.
    Json,
    /// Any structure, like `Json`, but without expressions, since it may be code.
    Verbatim,
}

impl Field {
    pub const fn optional(name: &'static str, shape: Shape, doc: &'static str) -> Self {
        Self { name, doc, shape, required: false, check: |_| Ok(()) }
    }

    pub const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Self {
        Self { required: true, ..Self::optional(name, shape, doc) }
    }

    pub const fn checked(self, check: fn(&str) -> Result<(), String>) -> Self {
        Self { check, ..self }
    }
}

/// How a task of a kind has ended, if not with an error.
#[derive(PartialEq)]
pub enum Ending {
    Done,
    /// A kind that polls has not found what it looks for.
    NotYet,
}

impl Ending {
    /// With `NotYet`, these two outputs have the worker watch for a path, so that the task need not look in vain again.
    pub const AWAITED_FOLDER: &str = "FINBACK_AWAITED_FOLDER";
    pub const AWAITED_PATTERN: &str = "FINBACK_AWAITED_PATTERN";
    /// A task that fails may ask with this output for so many seconds of rest before its retry.
    pub const RETRY_AFTER: &str = "FINBACK_RETRY_AFTER";
}

/// One task's use of a kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub kind: String,
    /// The start of the first field's text, which is shown beside the task's name.
    pub subject: String,
    pub polls: bool,
    pub fields: BTreeMap<String, Data>,
}

impl Job {
    pub fn has_field(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Returns the fields as a JSON object, with their expressions evaluated.
    pub fn render(&self, scope: &dyn Scope) -> Result<String, Fault> {
        let fields = self.fields.iter().map(|(name, data)| (name.as_str(), data));
        Data::render_object(fields, scope)
    }
}
