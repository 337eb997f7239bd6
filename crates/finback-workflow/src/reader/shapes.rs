//! Reads a node as the shape that its key calls for: a mapping, a list, text, a number and so on.

use super::Reader;
use crate::problem::{Position, Problem, quoted};
use crate::yaml::{Node, Style, Value};
use crate::{Project, check_value, limits, parse_duration};
use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Entry<'n, 's> {
    pub key: &'n str,
    pub at: Position,
    pub value: &'n Node<'s>,
}

impl Entry<'_, '_> {
    /// Whether it switches off what `defaults` set.
    pub fn is_none(&self) -> bool {
        self.value.is_null() || matches!(&self.value.value, Value::Text(text, _) if text == "none")
    }
}

fn shape_of(node: &Node) -> &'static str {
    match node.value {
        Value::Text(..) => "text",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    }
}

impl Reader<'_> {
    /// Returns the entries of a mapping in file order, with `<<` merged in and no key twice.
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
                    merges.extend(items.iter());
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

    /// Returns the entries of a mapping with the `known` keys. The first key's value can also be given alone, as
    /// text.
    pub(super) fn fields<'n, 's>(
        &mut self,
        whole: &Entry<'n, 's>,
        known: &[&'static str],
        required: &[&str],
    ) -> Vec<Entry<'n, 's>> {
        let problems_before = self.problems.len();
        let mut entries = match whole.value.value {
            Value::Text(..) if !whole.value.is_null() => vec![Entry { key: known[0], ..*whole }],
            _ => self.entries(whole.value, &quoted(whole.key), "key"),
        };
        for entry in entries.extract_if(.., |entry| !known.contains(&entry.key)) {
            self.unknown_key(&entry, known);
        }
        let missing = required.iter().find(|&&key| entries.iter().all(|entry| entry.key != key));
        if let Some(key) = missing.filter(|_| self.problems.len() == problems_before) {
            self.refuse(
                whole.at,
                format!("`{}` needs `{key}`", whole.key),
                format!("its keys are {}", known.join(", ")),
            );
        }
        entries
    }

    /// Converts a node to JSON. Unquoted booleans and `null` are JSON's, and so are numbers that JSON would write
    /// back as they stand.
    pub(crate) fn json(&mut self, node: &Node) -> serde_json::Value {
        match &node.value {
            Value::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Map(_) => {
                let entries = self.entries(node, "a mapping", "key");
                entries.iter().map(|entry| (entry.key, self.json(entry.value))).collect()
            }
            _ if node.is_null() => serde_json::Value::Null,
            Value::Text(text, Style::Plain) if matches!(&**text, "True" | "TRUE" | "False" | "FALSE") => {
                text.starts_with('T').into()
            }
            Value::Text(text, style) => {
                let typed = text.parse::<serde_json::Value>().ok();
                let typed = typed.filter(|json| *style == Style::Plain && json.to_string().as_str() == text);
                typed.unwrap_or_else(|| text.as_ref().into())
            }
        }
    }

    /// Returns the items of a list. A lone value counts as a list of one.
    pub(super) fn items<'n, 's>(node: &'n Node<'s>) -> &'n [Node<'s>] {
        match &node.value {
            Value::List(items) => items,
            _ if node.is_null() => &[],
            _ => std::slice::from_ref(node),
        }
    }

    /// The same for schedules, triggers and their workflows, of which there may be only so many.
    pub(super) fn limited_items<'n, 's>(&mut self, entry: &Entry<'n, 's>) -> &'n [Node<'s>] {
        let items = Self::items(entry.value);
        if items.len() <= limits::TRIGGERS {
            return items;
        }
        let message = format!("`{}` is over the limit of {} entries", entry.key, limits::TRIGGERS);
        self.refuse(entry.at, message, "split the workflow");
        &[]
    }

    pub(super) fn text<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        if let Value::Text(text, _) = &node.value {
            return Some(text);
        }
        let problem = Problem::new(node.at, format!("{what} must be text, not {}", shape_of(node)));
        self.report(problem.help("text that starts with `{` or `[`, or holds `: `, needs quotes around it"));
        None
    }

    /// Reads text that will be a program's argument or variable.
    pub(super) fn value<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        let text = self.text(node, what)?;
        if let Err(fault) = check_value(text) {
            self.report(Problem::new(node.at, format!("{what} {fault}")));
            return None;
        }
        Some(text)
    }

    pub(super) fn parsed<T>(
        &mut self,
        node: &Node,
        what: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.text(node, what)?;
        self.accept(node.at, parse(text))
    }

    /// Reads the name of something outside the file, such as a pool or a user.
    pub(super) fn name(&mut self, entry: &Entry) -> Option<String> {
        let what = quoted(entry.key);
        let name = self.text(entry.value, &what)?;
        self.check_name(name, entry.value.at, &what);
        if name.contains("{{") {
            self.refuse(entry.value.at, format!("{what} takes no expressions"), "write the name itself");
        }
        Some(name.to_owned())
    }

    pub(super) fn names(&mut self, entry: &Entry) -> BTreeSet<String> {
        self.limited_items(entry)
            .iter()
            .filter_map(|item| self.name(&Entry { value: item, ..*entry }))
            .collect()
    }

    /// The project that a `project` key among the entries names, or else the workflow's own.
    pub(super) fn project_in(&mut self, entries: &[Entry]) -> Project {
        let entry = entries.iter().find(|entry| entry.key == "project");
        let named = entry.and_then(|entry| self.parsed(entry.value, "`project`", str::parse));
        named.unwrap_or_else(|| self.project.clone())
    }

    pub(super) fn choice<T: Copy>(&mut self, entry: &Entry, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(entry.value, &quoted(entry.key), |text| {
            choices.iter().find(|(word, _)| *word == text).map(|&(_, choice)| choice).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("`{}` is one of {}; not {}", entry.key, words.join(", "), quoted(text))
            })
        })
    }

    pub(super) fn flag(&mut self, entry: &Entry) -> bool {
        let flag = self.parsed(entry.value, &quoted(entry.key), |text| {
            crate::params::parse_flag(text)
                .ok_or_else(|| format!("`{}` is `true` or `false`, not {}", entry.key, quoted(text)))
        });
        flag.unwrap_or_default()
    }

    pub(super) fn whole_number<T: FromStr + PartialOrd + Display>(
        &mut self,
        entry: &Entry,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let number = match &entry.value.value {
            Value::Text(text, _) => text.trim().parse().ok().filter(|number| range.contains(number)),
            _ => None,
        };
        let fault =
            || format!("`{}` must be a whole number from {} to {}", entry.key, range.start(), range.end());
        self.accept(entry.value.at, number.ok_or_else(fault))
    }

    pub(super) fn duration(&mut self, entry: &Entry) -> Option<Duration> {
        self.parsed(entry.value, "a duration", parse_duration)
    }

    /// Reads a duration that `none` switches off.
    pub(super) fn optional_duration(&mut self, entry: &Entry) -> Option<Duration> {
        if entry.is_none() {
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
