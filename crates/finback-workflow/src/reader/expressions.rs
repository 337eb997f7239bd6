//! Reads values that hold expressions, and checks that what they name exists.

use super::Reader;
use crate::expression::{Data, Escape, EventPart, Expression, Reference, Template};
use crate::problem::{Position, nearest, quoted};
use crate::yaml::{Node, Style, Value};
use crate::{TaskIndex, limits};
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path};

/// Secrets are refused wherever the value would be stored or shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Allowed,
    Refused,
}

/// The part of the file that is being read, which decides what its expressions may name.
#[derive(Clone, Copy, Default)]
pub enum Place {
    #[default]
    Run,
    /// The events of the trigger have these parts.
    Trigger(&'static [EventPart]),
    ConcurrencyKey,
}

impl Place {
    /// What is wrong with naming this here, and the way out.
    fn refusal(self, reference: &Reference) -> Option<(String, String)> {
        match (self, reference) {
            (_, Reference::ScheduledAt) | (Self::ConcurrencyKey, Reference::Param(_)) => None,
            (Self::Trigger(parts), Reference::Event(part)) if parts.contains(part) => None,
            (Self::Trigger(parts), _) => {
                let names: String = parts.iter().map(|part| format!("`{}`, ", part.name())).collect();
                let help = format!("this one's can name {names}`scheduled_at` and `date`");
                Some(("a trigger's expressions know only of its event".into(), help))
            }
            (Self::ConcurrencyKey, _) => Some((
                "the key is worked out before the run begins".into(),
                "name only `params`, `scheduled_at` and `date`".into(),
            )),
            (Self::Run, Reference::Event(part)) => Some((
                format!("in the expression: `{}` is unknown outside a trigger", part.name()),
                "write a parameter as `params.NAME`; a trigger's `params` can fill one from its event".into(),
            )),
            (Self::Run, _) => None,
        }
    }
}

/// An expression's use of `item`, or of a task.
pub struct Mention {
    pub at: Position,
    /// The task's name, or `None` for `item`.
    pub task: Option<String>,
}

impl Reader<'_> {
    pub(super) fn within<T>(&mut self, place: Place, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.place, place);
        let outcome = read(self);
        self.place = outer;
        outcome
    }

    pub(super) fn template(&mut self, node: &Node, what: &str, secrets: Secrets) -> Option<Template> {
        let text = self.value(node, what)?;
        match Template::new(text) {
            Ok((template, references)) => {
                self.check_references(references, node.at, secrets);
                self.refuse_shell_syntax(&template, node.at);
                Some(template)
            }
            Err(fault) => {
                self.refuse(
                    node.at,
                    format!("in the expression: {fault}"),
                    "write a literal `{{` as `{{ '{{' }}`",
                );
                None
            }
        }
    }

    pub(super) fn templates(
        &mut self,
        node: &Node,
        what: &str,
        secrets: Secrets,
    ) -> BTreeMap<String, Template> {
        let entries = self.entries(node, what, "name");
        let templates = entries.iter().filter_map(|entry| {
            Some((entry.key.to_owned(), self.template(entry.value, &quoted(entry.key), secrets)?))
        });
        templates.collect()
    }

    pub(super) fn expression(&mut self, node: &Node, what: &str) -> Option<Expression> {
        let parsed =
            Expression::new(self.text(node, what)?).map_err(|fault| format!("in the expression: {fault}"));
        let (expression, references) = self.accept(node.at, parsed)?;
        self.check_references(references, node.at, Secrets::Refused);
        Some(expression)
    }

    /// Reads a structure with templates in it. With `is_json`, unquoted numbers and the like are JSON's; without,
    /// they stay text.
    pub(super) fn data(&mut self, node: &Node, is_json: bool, secrets: Secrets) -> Option<Data> {
        match &node.value {
            Value::List(items) => {
                Some(Data::List(items.iter().filter_map(|item| self.data(item, is_json, secrets)).collect()))
            }
            Value::Map(_) => {
                let entries = self.entries(node, "a mapping", "key");
                let entries = entries
                    .iter()
                    .filter_map(|it| Some((it.key.to_owned(), self.data(it.value, is_json, secrets)?)));
                Some(Data::Map(entries.collect()))
            }
            _ if is_json && node.is_null() => Some(Data::Raw("null".into())),
            Value::Text(text, Style::Plain)
                if is_json && serde_json::from_str::<serde_json::Value>(text).is_ok() =>
            {
                Some(Data::Raw(text.to_string()))
            }
            Value::Text(..) => self.template(node, "a value", secrets).map(Data::Typed),
        }
    }

    /// Reads paths within the run's folder, which may hold `*`, `?` and `[…]`.
    pub(super) fn patterns(&mut self, node: &Node, what: &str) -> Vec<Template> {
        let items = Self::items(node);
        if let Some(item) = items.get(limits::PATTERNS) {
            self.refuse(
                item.at,
                format!("{what} is over the limit of {} entries", limits::PATTERNS),
                "name a folder",
            );
            return Vec::new();
        }
        let patterns = items.iter().filter_map(|item| {
            let template = self.template(item, "a path", Secrets::Refused)?;
            let text = template.source();
            let leaves = Path::new(text)
                .components()
                .any(|part| matches!(part, Component::RootDir | Component::ParentDir));
            if leaves || text.starts_with("~/") || text.is_empty() || text.len() > limits::PATH_BYTES {
                self.refuse(
                    item.at,
                    format!("{} is not a path inside the run's folder", quoted(text)),
                    "write it without `/` or `~/` at its start, and without `..`",
                );
            } else if !template.has_expressions()
                && let Err(error) = glob::Pattern::new(text)
            {
                self.refuse(
                    item.at,
                    format!("{} is not a pattern: {}", quoted(text), error.msg),
                    "write a literal `[` as `[[]`",
                );
            }
            Some(template)
        });
        patterns.collect()
    }

    pub(super) fn text_data(&mut self, node: &Node, what: &str, escape: Escape) -> Option<Data> {
        Some(Data::Text(self.template(node, what, Secrets::Allowed)?, escape))
    }

    /// Refuses every use of `item` or a task so far. This is for the parts of a file that belong to no one task.
    pub(super) fn refuse_mentions(&mut self) {
        for mention in std::mem::take(&mut self.mentions) {
            self.refuse(
                mention.at,
                "`item` and `tasks` have no meaning here",
                "move this value into the task that uses it",
            );
        }
    }

    pub(super) fn mentioned_task(
        &mut self,
        Mention { at, task }: &Mention,
        has_item: bool,
        names: &HashMap<&str, TaskIndex>,
    ) -> Option<(String, TaskIndex)> {
        match task.as_deref().map(|name| (name, names.get(name))) {
            Some((name, Some(&index))) => return Some((name.to_owned(), index)),
            Some((name, None)) if !self.has_enough_problems() => {
                let help = nearest(name, names.keys().copied())
                    .map_or("write a name with spaces or dots as tasks['NAME']".into(), |near| {
                        format!("did you mean {}?", quoted(near))
                    });
                self.refuse(*at, format!("in the expression: no task is named {}", quoted(name)), help);
            }
            None if !has_item => {
                self.refuse(*at, "there is no `item` here", "only a task with `foreach` or `matrix` has one");
            }
            _ => {}
        }
        None
    }

    fn check_references(&mut self, references: Vec<Reference>, at: Position, secrets: Secrets) {
        for reference in references {
            match reference {
                _ if let Some((message, help)) = self.place.refusal(&reference) => {
                    self.refuse(at, message, help);
                }
                Reference::Param(name) if !self.params.contains_key(&name) => {
                    let help = nearest(&name, self.params.keys().map(String::as_str))
                        .map_or("declare it under `params`".into(), |near| {
                            format!("did you mean `params.{near}`?")
                        });
                    self.refuse(
                        at,
                        format!("in the expression: {} is unknown", quoted(&format!("params.{name}"))),
                        help,
                    );
                }
                Reference::Secret(_) if secrets == Secrets::Refused => {
                    self.refuse(
                        at,
                        "a secret cannot stand here, where it would be stored or shown",
                        "give it to the task in `secrets` or `env`",
                    );
                }
                Reference::Secret(name) => {
                    self.secrets.insert(name);
                }
                Reference::Output { task, .. }
                | Reference::Result(task)
                | Reference::State(task)
                | Reference::ExitCode(task) => {
                    self.mentions.push(Mention { at, task: Some(task) });
                }
                Reference::Item => self.mentions.push(Mention { at, task: None }),
                Reference::Param(_) | Reference::ScheduledAt | Reference::Run | Reference::Event(_) => {}
            }
        }
    }
}
