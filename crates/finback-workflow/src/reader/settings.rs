//! The keys that a task shares with `defaults`.

use super::Reader;
use super::shapes::Entry;
use crate::problem::{Problem, quoted};
use crate::yaml::{Node, Value};
use crate::{OnLost, Settings, limits};

pub const KEYS: &[&str] = &[
    "shell",
    "env",
    "dir",
    "on",
    "retries",
    "retry_delay",
    "max_retry_delay",
    "timeout",
    "kill_grace",
    "delay",
    "lease",
    "on_lost",
];

impl Reader {
    /// Applies one entry. False if its key is not a setting.
    pub(super) fn setting(&mut self, entry: &Entry, settings: &mut Settings) -> bool {
        match entry.key {
            "shell" => settings.shell = self.shell(entry.value),
            "env" => self.env(entry.value, settings),
            "dir" => settings.dir = self.dir(entry.value),
            "on" => self.labels(entry.value, settings),
            "retries" => settings.retries = self.retries(entry.value).unwrap_or(1),
            "retry_delay" => settings.retry_delay = self.duration(entry).unwrap_or_default(),
            "max_retry_delay" => settings.max_retry_delay = self.duration(entry),
            "timeout" => settings.timeout = self.optional_duration(entry),
            "kill_grace" => settings.kill_grace = self.duration(entry).unwrap_or_default(),
            "delay" => settings.delay = self.duration(entry).unwrap_or_default(),
            "lease" => settings.lease = self.optional_duration(entry),
            "on_lost" => settings.on_lost = self.on_lost(entry.value).unwrap_or(OnLost::Fail),
            _ => return false,
        }
        true
    }

    fn shell(&mut self, node: &Node) -> Option<Vec<String>> {
        let words = match &node.value {
            Value::List(items) => {
                items.iter().filter_map(|item| Some(self.value(item, "`shell`")?.to_owned())).collect()
            }
            _ => shlex::split(self.value(node, "`shell`")?).unwrap_or_default(),
        };
        let size: usize = words.iter().map(|word| word.len() + 1).sum();
        if words.first().is_none_or(String::is_empty) || size > limits::PATH_BYTES {
            let problem = Problem::new(node.at, "`shell` must be a program and its options, within 4 KiB");
            self.report(problem.help("for example `python3 -u` or `[sh, -e]`"));
            return None;
        }
        Some(words)
    }

    fn env(&mut self, node: &Node, settings: &mut Settings) {
        for entry in self.entries(node, "`env`", "variable") {
            let name = entry.key;
            self.check_variable_name(&entry);
            let Some(value) = self.template(entry.value, &quoted(name)) else { continue };
            if value
                .split(':')
                .any(|part| part.strip_prefix('$').is_some_and(|rest| rest.trim_matches(['{', '}']) == name))
            {
                let problem = Problem::new(
                    entry.value.at,
                    format!("`${name}` would stay as it is: `env` expands no variables"),
                );
                self.report(problem.help(format!("extend it in the script, with `export {name}=…`")));
            }
            settings.env.insert(name.to_owned(), value.to_owned());
        }
    }

    fn dir(&mut self, node: &Node) -> Option<String> {
        let dir = self.template(node, "`dir`")?;
        if dir.len() > limits::PATH_BYTES {
            self.report(Problem::new(
                node.at,
                format!("`dir` is over the limit of {} bytes", limits::PATH_BYTES),
            ));
            return None;
        }
        Some(dir.to_owned()).filter(|dir| !dir.is_empty())
    }

    fn labels(&mut self, node: &Node, settings: &mut Settings) {
        // A task's labels replace the default ones, so that `on: {}` can mean anywhere.
        settings.on.clear();
        if matches!(node.value, Value::Text(..)) && !node.is_null() {
            let problem = Problem::new(node.at, "`on` must be a mapping of labels, not text");
            return self.report(problem.help("for example `{zone: db}`, or `{worker: NAME}` for one worker"));
        }
        let entries = self.entries(node, "`on`", "label");
        if entries.len() > limits::LABELS {
            return self.report(Problem::new(
                node.at,
                format!("`on` is over the limit of {} labels", limits::LABELS),
            ));
        }
        for entry in entries {
            let Some(value) = self.text(entry.value, "a label's value") else { continue };
            self.check_name(entry.key, entry.at, "a label");
            self.check_name(value, entry.at, "a label's value");
            if crate::expression::is_template(value) {
                self.report(
                    Problem::new(entry.value.at, "labels take no expressions").help("write the value itself"),
                );
            }
            settings.on.insert(entry.key.to_owned(), value.to_owned());
        }
    }

    fn retries(&mut self, node: &Node) -> Option<u32> {
        let retries = match &node.value {
            Value::Text(text, _) => text.trim().parse().ok().filter(|&retries| retries <= limits::RETRIES),
            _ => None,
        };
        if retries.is_none() {
            let problem = Problem::new(
                node.at,
                format!("`retries` must be a whole number from 0 to {}", limits::RETRIES),
            );
            self.report(problem.help("`retry_delay` and `max_retry_delay`, beside it, set the pauses"));
        }
        retries
    }

    fn on_lost(&mut self, node: &Node) -> Option<OnLost> {
        match self.text(node, "`on_lost`")? {
            "fail" => Some(OnLost::Fail),
            "retry" => Some(OnLost::Retry),
            other => {
                self.report(Problem::new(
                    node.at,
                    format!("`on_lost` is `fail` or `retry`, not {}", quoted(other)),
                ));
                None
            }
        }
    }
}
