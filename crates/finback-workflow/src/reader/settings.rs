//! Reads the keys that a task shares with `defaults`.

use super::Reader;
use super::expressions::Secrets;
use super::shapes::Entry;
use crate::expression::Template;
use crate::problem::{Problem, quoted};
use crate::yaml::{Node, Value};
use crate::{Labels, OnLost, Settings, limits};
use std::ops::RangeInclusive;

const ON_LOST: [(&str, OnLost); 2] = [("fail", OnLost::Fail), ("retry", OnLost::Retry)];

impl Reader<'_> {
    /// Applies one entry to `settings`. Returns false if its key is not a setting.
    pub(super) fn setting(&mut self, entry: &Entry, settings: &mut Settings) -> bool {
        match entry.key {
            "shell" => settings.shell = self.shell(entry.value),
            "python" => settings.python = self.python(entry),
            "image" => settings.image = self.image(entry),
            "cache" => settings.cache = self.caching(entry),
            "verbatim" => self.is_verbatim = self.flag(entry),
            "env" => self.env(entry.value, settings),
            "dir" => settings.dir = self.dir(entry.value),
            "on" => self.labels(entry.value, &mut settings.on),
            "secrets" => self.secrets(entry.value, settings),
            "user" => settings.user = self.optional_name(entry),
            "pool" => settings.pool = self.optional_name(entry),
            "cpus" => {
                settings.resources.millicpus =
                    self.parsed(entry.value, "`cpus`", millicpus).unwrap_or_default();
            }
            "memory" => {
                settings.resources.memory_bytes =
                    self.parsed(entry.value, "`memory`", memory).unwrap_or_default();
            }
            "gpus" => settings.resources.gpus = self.whole_number(entry, 0..=256).unwrap_or_default(),
            "priority" => settings.priority = self.whole_number(entry, -1000..=1000).unwrap_or_default(),
            "allow_failure" => settings.allow_failure = self.flag(entry),
            "queue_timeout" => settings.queue_timeout = self.optional_duration(entry),
            "retries" => settings.retries = self.whole_number(entry, 0..=limits::RETRIES).unwrap_or(1),
            "retry_on" => {
                let items = Self::items(entry.value).iter();
                settings.retry_on = items.filter_map(|item| self.parsed(item, "`retry_on`", codes)).collect();
            }
            "retry_delay" => settings.retry_delay = self.duration(entry).unwrap_or_default(),
            "max_retry_delay" => settings.max_retry_delay = self.duration(entry),
            "timeout" => settings.timeout = self.optional_duration(entry),
            "kill_grace" => settings.kill_grace = self.duration(entry).unwrap_or_default(),
            "delay" => settings.delay = self.duration(entry).unwrap_or_default(),
            "lease" => settings.lease = self.optional_duration(entry),
            "on_lost" => settings.on_lost = self.choice(entry, &ON_LOST).unwrap_or(OnLost::Fail),
            _ => return false,
        }
        true
    }

    fn shell(&mut self, node: &Node) -> Option<Vec<String>> {
        let mut words: Vec<String> = match &node.value {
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
        // Naming a shell must not make a script go on after a failure.
        let strict: &[&str] = match &words[..] {
            [alone] => match alone.rsplit('/').next() {
                Some("bash" | "zsh") => &["-e", "-o", "pipefail"],
                Some("sh" | "dash" | "ash" | "ksh") => &["-e"],
                _ => &[],
            },
            _ => &[],
        };
        words.extend(strict.iter().map(|&option| option.to_owned()));
        Some(words)
    }

    fn env(&mut self, node: &Node, settings: &mut Settings) {
        let mut variables = Vec::new();
        for entry in self.entries(node, "`env`", "variable") {
            let name = entry.key;
            self.check_variable_name(name, entry.at);
            let Some(value) = self.template(entry.value, &quoted(name), Secrets::Allowed) else { continue };
            variables.push((name.to_owned(), value));
        }
        settings.env.extend(variables);
    }

    /// Reads `secrets`, which is short for variables that hold the secrets of the same names.
    fn secrets(&mut self, node: &Node, settings: &mut Settings) {
        let mut variables = Vec::new();
        for item in Self::items(node) {
            let Some(name) = self.text(item, "a secret's name") else { continue };
            self.check_variable_name(name, item.at);
            if let Ok((template, _)) = Template::new(&format!("{{{{ secrets.{name} }}}}")) {
                self.secrets.insert(name.to_owned());
                variables.push((name.to_owned(), template));
            }
        }
        settings.env.extend(variables);
    }

    fn optional_name(&mut self, entry: &Entry) -> Option<String> {
        if entry.is_none() { None } else { self.name(entry) }
    }

    fn dir(&mut self, node: &Node) -> Option<Template> {
        let dir = self.template(node, "`dir`", Secrets::Refused)?;
        if dir.source().len() > limits::PATH_BYTES {
            self.report(Problem::new(
                node.at,
                format!("`dir` is over the limit of {} bytes", limits::PATH_BYTES),
            ));
            return None;
        }
        Some(dir).filter(|dir| !dir.source().is_empty())
    }

    pub(super) fn labels(&mut self, node: &Node, labels: &mut Labels) {
        // A task's labels replace the default ones, so that `on: {}` can mean anywhere.
        labels.clear();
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
            if matches!(entry.value.value, Value::List(_)) {
                let help = "give those workers a label in common; `every_worker: true` runs the task on each";
                self.refuse(entry.value.at, "a label has one value", help);
                continue;
            }
            let Some(value) = self.text(entry.value, "a label's value") else { continue };
            self.check_name(entry.key, entry.at, "a label");
            self.check_name(value, entry.at, "a label's value");
            if value.contains("{{") {
                self.report(
                    Problem::new(entry.value.at, "labels take no expressions").help("write the value itself"),
                );
            }
            labels.insert(entry.key.to_owned(), value.to_owned());
        }
    }
}

fn codes(text: &str) -> Result<RangeInclusive<i32>, String> {
    let range = match text.trim().to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => class
            .parse()
            .ok()
            .filter(|class| (1..=5).contains(class))
            .map(|class: i32| class * 100..=class * 100 + 99),
        None => text.trim().parse().ok().filter(|code| (1..=599).contains(code)).map(|code| code..=code),
    };
    range.ok_or_else(|| {
        format!("{} is neither an exit code such as 75 nor a status such as 429 or 5xx", quoted(text))
    })
}

fn millicpus(text: &str) -> Result<u64, String> {
    let cpus =
        text.trim().parse().ok().filter(|cpus: &f64| *cpus == 0.0 || (0.01..=100_000.0).contains(cpus));
    cpus.map(|cpus| (cpus * 1000.0).round() as u64)
        .ok_or_else(|| format!("`cpus` is a number such as 4 or 0.5, not {}", quoted(text)))
}

fn memory(text: &str) -> Result<u64, String> {
    const MIN_BYTES: u64 = 1_000_000;
    match text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()) {
        Ok(bytes @ (0 | MIN_BYTES..)) if bytes == 0 || text.contains(char::is_alphabetic) => Ok(bytes),
        _ => Err(format!("`memory` is a size of 1MB or more, such as 512MiB or 4GB, not {}", quoted(text))),
    }
}
