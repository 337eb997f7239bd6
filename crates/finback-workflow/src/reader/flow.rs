//! Reads the keys that say how a task takes part in the graph.

use super::Reader;
use super::expressions::Secrets;
use super::shapes::Entry;
use super::tasks::TaskNames;
use crate::expression::Data;
use crate::problem::quoted;
use crate::yaml::Value;
use crate::{Action, Fan, Flow, When, keys, limits};

impl Reader<'_> {
    /// Applies one entry to `flow`. Returns false if its key is not one of the flow's.
    pub(super) fn flow_key(
        &mut self,
        entry: &Entry,
        flow: &mut Flow,
        names: &TaskNames,
        is_function: bool,
    ) -> bool {
        match entry.key {
            "when" => flow.when = self.choice(entry, &keys::WHEN).unwrap_or_default(),
            "if" => flow.condition = self.expression(entry.value, "`if`"),
            "foreach" | "matrix" | "every_worker" => {
                let fan = self.fan(entry, is_function);
                if fan.is_some() && flow.fan.is_some() {
                    self.refuse(
                        entry.at,
                        "a task has only one of `foreach`, `matrix` and `every_worker`",
                        "remove one",
                    );
                }
                flow.fan = fan.or(flow.fan.take());
            }
            "parallel" => flow.parallel = self.whole_number(entry, 1..=limits::ITEMS as u32),
            "artifacts" => flow.artifacts = self.patterns(entry.value, "`artifacts`"),
            "artifacts_on_failure" => {
                flow.artifacts_on_failure = self.patterns(entry.value, "`artifacts_on_failure`");
            }
            "artifacts_from" => {
                let tasks = self.needs(entry.value, names);
                self.mention_tasks(&tasks, entry.value.at, names);
                flow.artifacts_from = Some(tasks.into());
            }
            _ => return false,
        }
        true
    }

    /// A function's items have the types of JSON, as its `args` do.
    fn fan(&mut self, entry: &Entry, is_function: bool) -> Option<Fan> {
        if entry.key == "every_worker" {
            return self.flag(entry).then_some(Fan::EveryWorker);
        }
        let mentions_before = self.mentions.len();
        let fan = if entry.key == "matrix" {
            self.matrix(entry, is_function)
        } else {
            self.list(entry, is_function)
        };
        if self.mentions[mentions_before..].iter().any(|mention| mention.task.is_none()) {
            self.refuse(
                entry.value.at,
                format!("`{}` cannot name `item`", entry.key),
                "it is what makes the items",
            );
        }
        // After a problem, some fan must stand in, or every `item` below would be reported too.
        Some(fan.unwrap_or(Fan::List(Data::List(Vec::new()))))
    }

    fn list(&mut self, entry: &Entry, is_json: bool) -> Option<Fan> {
        match &entry.value.value {
            Value::List(items) if items.len() > limits::ITEMS => self.too_many_items(entry),
            Value::List(_) => {
                if is_json {
                    self.check_spellings(entry.value);
                }
                self.data(entry.value, is_json, Secrets::Refused).map(Fan::List)
            }
            _ => self.expression(entry.value, &quoted(entry.key)).map(Fan::Expression),
        }
    }

    fn matrix(&mut self, whole: &Entry, is_json: bool) -> Option<Fan> {
        let mut lists = Vec::new();
        let mut combinations: usize = 1;
        for entry in self.entries(whole.value, "`matrix`", "name") {
            self.check_name(entry.key, entry.at, "a name in `matrix`");
            if let Value::List(items) = &entry.value.value {
                combinations = combinations.saturating_mul(items.len());
                if matches!(entry.key, "include" | "exclude")
                    && items.iter().any(|it| matches!(it.value, Value::Map(_)))
                {
                    self.refuse(
                        entry.at,
                        format!("`matrix` has no `{}`", entry.key),
                        "skip combinations with `if`, or list them under `foreach`",
                    );
                }
            }
            lists.push((entry.key.to_owned(), self.list(&entry, is_json)?));
        }
        if lists.is_empty() || lists.len() > limits::LABELS {
            let message = format!("`matrix` needs 1 to {} named lists", limits::LABELS);
            self.refuse(whole.at, message, "for example `{depth: [2, 4], rate: [0.1, 0.01]}`");
        }
        if combinations > limits::ITEMS { self.too_many_items(whole) } else { Some(Fan::Matrix(lists)) }
    }

    fn too_many_items(&mut self, entry: &Entry) -> Option<Fan> {
        let message = format!("{} is over the limit of {} items", quoted(entry.key), limits::ITEMS);
        self.refuse(entry.at, message, "split the task");
        None
    }

    /// Refuses the keys that would have no effect.
    pub(super) fn check_flow(&mut self, entries: &[Entry], action: &Action, flow: &Flow, has_needs: bool) {
        for entry in entries {
            let needs_worker = match entry.key {
                "artifacts" | "artifacts_on_failure" | "every_worker" => true,
                "artifacts_from" => !matches!(action, Action::Call(_)),
                key => {
                    keys::SETTINGS.iter().any(|it| it.name == key)
                        && !keys::SETTINGS_WITHOUT_WORKER.contains(&key)
                }
            };
            match entry.key {
                key if needs_worker && !action.needs_worker() => {
                    self.refuse(
                        entry.at,
                        format!("`{key}` has no effect, since this task needs no worker"),
                        "remove it",
                    );
                }
                "retries"
                    if action.polls() || matches!(action, Action::WaitForRun(_) | Action::Approval(_)) =>
                {
                    self.refuse(entry.at, "`retries` has no effect on a wait", "give it a longer `timeout`");
                }
                "shell" if !matches!(action, Action::Script(_)) => {
                    self.refuse(
                        entry.at,
                        "`shell` has no effect, since only a `run` of text has one",
                        "remove `shell`, or write `run` as text",
                    );
                }
                "parallel" if flow.fan.is_none() => {
                    self.refuse(
                        entry.at,
                        "`parallel` limits the items of `foreach` or `every_worker`",
                        "to limit other tasks, use a `pool`",
                    );
                }
                // Items are not above each other, so their versions of one path would conflict.
                "artifacts" if flow.fan.is_some() && !flow.artifacts.iter().all(|path| path.names_item()) => {
                    self.refuse(
                        entry.at,
                        "each item needs artifacts of its own",
                        "put the item into each path, as in \"out/{{ item }}\"",
                    );
                }
                "artifacts_on_failure"
                    if flow.fan.is_some()
                        && !flow.artifacts_on_failure.iter().all(|path| path.names_item()) =>
                {
                    self.failure_artifacts_of_items.get_or_insert(entry.at);
                }
                "when" if flow.when != When::Success && !has_needs => {
                    self.refuse(
                        entry.at,
                        "`when` looks at a task's `needs`, and this one has none",
                        "list the tasks that it follows",
                    );
                }
                _ => {}
            }
        }
    }
}
