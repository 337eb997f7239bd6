//! The problems found in a file, with their positions, and helpers for wording them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A place in a file. Both count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

/// One thing wrong with a workflow file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    #[serde(flatten)]
    pub at: Position,
    pub message: String,
    /// The way out.
    pub help: Option<String>,
}

impl Problem {
    pub fn new(at: Position, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.at.line, self.at.column, self.message)?;
        if let Some(help) = &self.help {
            write!(f, " ({help})")?;
        }
        Ok(())
    }
}

/// Finds the known word that `word` is most likely a typo for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// Comparing with more than this would make a typo in a huge file slow to report.
    const CANDIDATES: usize = 5000;
    let word = word.to_lowercase();
    let tolerance = (word.chars().count() / 3).clamp(1, 4);
    known
        .into_iter()
        .take(CANDIDATES)
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 4 * tolerance)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Joins the first `limit` names with commas, and says how many more make up the `total`.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>, limit: usize, total: usize) -> String {
    let named: Vec<_> = names.into_iter().take(limit).map(|name| name.to_string()).collect();
    match total.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// Quotes the user's text for a message, on one line and cut short.
pub fn quoted(text: &str) -> String {
    const CHARS: usize = 100;
    let mut shown = String::from("`");
    for c in text.chars().take(CHARS) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown + if text.chars().nth(CHARS).is_some() { "…`" } else { "`" }
}
