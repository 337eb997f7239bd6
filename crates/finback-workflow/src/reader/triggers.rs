//! Reads a workflow's `triggers`.

use super::Reader;
use super::expressions::{Place, Secrets};
use super::shapes::Entry;
use crate::expression::EventPart;
use crate::schedule::Period;
use crate::triggers::{After, FileWatch, Trigger, TriggerKind};
use crate::yaml::Value;
use crate::{Labels, is_variable_name, keys, limits, quoted};
use std::time::Duration;

const DEFAULT_STABLE_FOR: Duration = Duration::from_secs(10);

impl Reader<'_> {
    /// `labels` are those under `defaults`.
    pub(super) fn triggers(&mut self, whole: &Entry, own_name: &str, labels: &Labels) -> Vec<Trigger> {
        let mut triggers = Vec::<Trigger>::new();
        for item in self.limited_items(whole) {
            for entry in self.entries(item, "a trigger", "key") {
                let Some(trigger) = self.trigger(&entry, labels) else { continue };
                if let Some(after) = trigger.after() {
                    self.check_after(&entry, after, own_name, &triggers);
                }
                triggers.push(trigger);
            }
        }
        triggers
    }

    fn trigger(&mut self, whole: &Entry, labels: &Labels) -> Option<Trigger> {
        let Some(known) =
            keys::TRIGGER_KEYS.iter().find(|(name, _)| *name == whole.key).map(|it| keys::names(it.1))
        else {
            self.unknown_trigger(whole);
            return None;
        };
        let entries = match whole.value.value {
            Value::List(_) if whole.key == "after" => vec![Entry { key: known[0], ..*whole }],
            _ => self.fields(whole, &known, &known[..1]),
        };
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let first = find(known[0])?;
        let (on, parts): (_, &[_]) = match whole.key {
            "webhook" => (self.webhook(first), &[EventPart::Body, EventPart::Headers, EventPart::Query]),
            "file" => (self.file(first, find("on"), find("stable_for"), labels), &[EventPart::File]),
            _ if find("per").is_some() => (self.after(first, &entries), &[]),
            _ => (self.after(first, &entries), &[EventPart::Source]),
        };
        let (condition, params) = self.within(Place::Trigger(parts), |reader| {
            let condition = find("if").and_then(|entry| reader.expression(entry.value, "`if`"));
            let params =
                find("params").map(|entry| reader.templates(entry.value, "`params`", Secrets::Refused));
            (condition, params.unwrap_or_default())
        });
        self.check_filled(whole, "a trigger", &params);
        Some(Trigger { on: on?, condition, params })
    }

    fn unknown_trigger(&mut self, entry: &Entry) {
        let mut inner_keys = keys::TRIGGER_KEYS.iter().flat_map(|(_, keys)| *keys);
        if inner_keys.any(|key| key.name == entry.key) {
            let help = "it goes inside the trigger, as in `after: {workflows: load, per: day}`";
            self.refuse(entry.at, format!("unknown key {}", quoted(entry.key)), help);
        } else if matches!(entry.key, "schedule" | "cron") {
            self.refuse(entry.at, "a schedule is no trigger", "put `schedule` beside `triggers`");
        } else {
            self.unknown_key(entry, &keys::names(keys::TRIGGER));
        }
    }

    fn webhook(&mut self, secret: &Entry) -> Option<TriggerKind> {
        let name = self.text(secret.value, "`secret`")?;
        if !is_variable_name(name) || name.len() > limits::NAME_CHARS {
            let help = "write its name alone, as in `secret: GIT_HOOK`, and set it with `finback secret set GIT_HOOK`";
            self.refuse(secret.value.at, "this is not the name of a secret", help);
        }
        Some(TriggerKind::Webhook { secret: name.to_owned() })
    }

    fn after(&mut self, sources: &Entry, entries: &[Entry]) -> Option<TriggerKind> {
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let project = self.project_in(entries);
        let items = self.limited_items(sources).iter();
        let mut workflows = Vec::new();
        for name in items.filter_map(|item| self.name(&Entry { value: item, ..*sources })) {
            let name = project.name(&name);
            if !workflows.contains(&name) {
                workflows.push(name);
            }
        }
        if Self::items(sources.value).is_empty() {
            self.refuse(sources.at, "`after` names no workflow", "for example `after: load`");
        }
        let per = find("per").and_then(|entry| self.choice(entry, &Period::NAMED));
        let reruns = find("reruns").is_none_or(|entry| self.flag(entry));
        Some(TriggerKind::After(After { workflows, per, reruns }))
    }

    fn check_after(&mut self, entry: &Entry, after: &After, own_name: &str, earlier: &[Trigger]) {
        if after.workflows.contains(&self.project.name(own_name)) {
            self.refuse(
                entry.at,
                "a workflow that runs after itself would never stop",
                "give it a `schedule`",
            );
        }
        if after.per.is_some() && earlier.iter().filter_map(Trigger::after).any(|other| other.per.is_some()) {
            let help =
                "list all its sources in one, as in `after: {workflows: [orders, payments], per: day}`";
            self.refuse(entry.at, "a workflow has one trigger with `per`", help);
        }
    }

    fn file(
        &mut self,
        path: &Entry,
        on: Option<&Entry>,
        stable_for: Option<&Entry>,
        labels: &Labels,
    ) -> Option<TriggerKind> {
        let mut watch = FileWatch {
            path: self.parsed(path.value, "`path`", file_pattern)?,
            on: labels.clone(),
            stable_for: stable_for.and_then(|entry| self.duration(entry)).unwrap_or(DEFAULT_STABLE_FOR),
        };
        if let Some(entry) = on {
            self.labels(entry.value, &mut watch.on);
        }
        Some(TriggerKind::File(watch))
    }
}

fn file_pattern(text: &str) -> Result<String, String> {
    let shown = quoted(text);
    if !text.starts_with('/') || text.contains("{{") || text.contains('\0') || text.len() > limits::PATH_BYTES
    {
        return Err(format!("{shown} is not an absolute path without expressions, such as /in/*.csv"));
    }
    if text.split_once('{').is_some_and(|(_, rest)| rest.contains(',') && !rest.starts_with(']')) {
        return Err(format!(
            "{shown} has a choice in braces, which patterns lack; write a trigger for each, or `[{{]` for a brace"
        ));
    }
    if text.ends_with('/') {
        return Err(format!(
            "{shown} is a folder; for the files in it, write {}",
            quoted(&format!("{text}*"))
        ));
    }
    glob::Pattern::new(text).map_err(|error| format!("{shown} is not a pattern: {}", error.msg))?;
    Ok(text.to_owned())
}
