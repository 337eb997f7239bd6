//! Refuses syntax that people bring from shells and other schedulers, and that would silently stay text here.

use super::Reader;
use crate::expression::Template;
use crate::problem::{Position, quoted};

/// The words that an expression starts with here, in Airflow and in GitHub Actions.
const EXPRESSION_STARTS: [&str; 16] = [
    "params",
    "tasks",
    "secrets",
    "item",
    "scheduled_at",
    "date",
    "yesterday",
    "tomorrow",
    "ds",
    "ds_nodash",
    "ts",
    "logical_date",
    "macros",
    "inputs",
    "matrix",
    "needs",
];

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

impl Reader<'_> {
    /// Refuses what looks like an expression in a script, or in one argument of a program.
    pub(super) fn refuse_expressions_in_command(&mut self, text: &str, at: Position) {
        let mut starts = text.split("{{").skip(1).filter(|rest| rest.contains("}}"));
        let found = starts.find(|rest| {
            let word = first_word(rest.trim_start());
            EXPRESSION_STARTS.contains(&word) || self.params.contains_key(word)
        });
        if let Some(inside) = found.and_then(|rest| rest.split("}}").next()).filter(|_| !self.is_verbatim) {
            self.refuse(
                at,
                format!("{} would stay as it is: `run` takes no expressions", quoted(&format!("{{{{{inside}}}}}"))),
                "compute it under `env`, and use that variable in a script; or add `verbatim: true` if the braces are meant",
            );
        }
    }

    pub(super) fn refuse_shell_syntax(&mut self, template: &Template, at: Position) {
        const LITERAL: &str = "write a literal `$` as `{{ '$' }}`";
        if template.source().contains("${{") {
            return self.refuse(
                at,
                "an expression has no `$` before its braces",
                format!("remove it, or {LITERAL}"),
            );
        }
        let texts = template.texts();
        let found = texts.iter().flat_map(|text| text.split('$').skip(1)).find_map(|rest| {
            let word = first_word(rest.strip_prefix('{').unwrap_or(rest));
            let is_variable = word.len() > 1
                && word.starts_with(|c: char| c.is_ascii_uppercase())
                && !word.contains(|c: char| c.is_ascii_lowercase());
            if rest.starts_with('(') {
                Some(("$(…)".into(), "run it in the script".into()))
            } else if self.params.contains_key(word) {
                Some((format!("${word}"), format!("write `{{{{ params.{word} }}}}`")))
            } else if is_variable {
                Some((
                    format!("${word}"),
                    format!("use it in a script, or for a secret write `{{{{ secrets.{word} }}}}`"),
                ))
            } else {
                None
            }
        });
        if let Some((syntax, advice)) = found {
            let message = format!("{} would stay as it is: only scripts expand it", quoted(&syntax));
            self.refuse(at, message, format!("{advice}; {LITERAL}"));
        }
    }
}
