//! Reading a node as the shape that its key calls for.

use super::Reader;
use crate::bind::check_value;
use crate::problem::{Position, Problem, quoted};
use crate::yaml::{Node, Style, Value};
use crate::{expression, parse_duration};
use std::collections::HashMap;
use std::time::Duration;

pub struct Entry<'n, 's> {
    pub key: &'n str,
    pub at: Position,
    pub value: &'n Node<'s>,
}

fn shape_of(node: &Node) -> &'static str {
    match node.value {
        Value::Text(..) => "text",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    }
}

impl Reader {
    /// The entries of a mapping in file order, with `<<` merged in and no key twice.
    pub(super) fn entries<'n, 's>(
        &mut self,
        node: &'n Node<'s>,
        what: &str,
        key_noun: &str,
    ) -> Vec<Entry<'n, 's>> {
        let Value::Map(children) = &node.value else {
            if !node.is_null() {
                let problem =
                    Problem::new(node.at, format!("{what} must be a mapping, not {}", shape_of(node)));
                self.report(
                    problem.help("write `name: value` on each line, with a space after the colon and no `-`"),
                );
            }
            return Vec::new();
        };
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut seen = HashMap::with_capacity(children.len() / 2);
        let mut merges = Vec::new();
        for [key_node, value] in children.as_chunks().0 {
            let at = key_node.at;
            match (&key_node.value, &value.value) {
                (Value::Text(key, Style::Plain), Value::List(items)) if key == "<<" => {
                    merges.extend(items.iter())
                }
                (Value::Text(key, Style::Plain), _) if key == "<<" => merges.push(value),
                _ => {
                    let Some(key) = self.text(key_node, "a key") else { continue };
                    match seen.insert(key, at) {
                        None => entries.push(Entry { key, at, value }),
                        Some(Position { line, .. }) => self.report(
                            Problem::new(at, format!("duplicate {key_noun} {}", quoted(key)))
                                .help(format!("it is also on line {line}; rename or remove one")),
                        ),
                    }
                }
            }
        }
        for merge in merges {
            let merged = self.entries(merge, "what `<<` merges", key_noun);
            entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key, entry.at).is_none()));
        }
        entries
    }

    /// The items of a list; a lone value is a list of one.
    pub(super) fn items<'n, 's>(node: &'n Node<'s>) -> &'n [Node<'s>] {
        match &node.value {
            Value::List(items) => items,
            _ if node.is_null() => &[],
            _ => std::slice::from_ref(node),
        }
    }

    pub(super) fn text<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        if let Value::Text(text, _) = &node.value {
            return Some(text);
        }
        let problem = Problem::new(node.at, format!("{what} must be text, not {}", shape_of(node)));
        self.report(problem.help("text that starts with `{` or `[`, or holds `: `, needs quotes around it"));
        None
    }

    /// Text that will be a program's argument or variable.
    pub(super) fn value<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        let text = self.text(node, what)?;
        if let Err(fault) = check_value(text) {
            self.report(Problem::new(node.at, format!("{what} {fault}")));
            return None;
        }
        Some(text)
    }

    /// A value that may hold expressions.
    pub(super) fn template<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        let text = self.value(node, what)?;
        if expression::is_template(text)
            && let Err(fault) = expression::parse(text, &self.params)
        {
            let problem = Problem::new(node.at, format!("in the expression: {fault}"));
            self.report(problem.help("write a literal `{{` as `{{ '{{' }}`"));
        }
        Some(text)
    }

    pub(super) fn duration(&mut self, entry: &Entry) -> Option<Duration> {
        let text = self.text(entry.value, "a duration")?;
        parse_duration(text).map_err(|fault| self.report(Problem::new(entry.value.at, fault))).ok()
    }

    /// A duration that `none` switches off.
    pub(super) fn optional_duration(&mut self, entry: &Entry) -> Option<Duration> {
        if entry.value.is_null() || matches!(&entry.value.value, Value::Text(text, _) if text == "none") {
            return None;
        }
        let duration = self.duration(entry)?;
        if duration.is_zero() {
            let problem = Problem::new(entry.value.at, format!("`{}` cannot be zero", entry.key));
            self.report(problem.help("give a duration such as 30s, or `none`"));
        }
        Some(duration)
    }
}
