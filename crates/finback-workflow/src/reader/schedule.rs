//! Reads a workflow's `schedule`.

use super::Reader;
use super::shapes::Entry;
use crate::expression::Template;
use crate::schedule::{Excluded, Rule, Schedule, time_zone};
use crate::yaml::{Node, Value};
use crate::{Variables, keys, nearest, quoted};
use std::collections::BTreeMap;

const MAX_EXCLUDED: usize = 1000;

impl Reader<'_> {
    pub(super) fn schedules(&mut self, whole: &Entry) -> Vec<Schedule> {
        if !matches!(whole.value.value, Value::List(_)) {
            return Vec::from_iter(self.schedule(whole));
        }
        let items = self.limited_items(whole);
        let mut schedules = Vec::new();
        for item in items {
            let schedule = self.schedule(&Entry { at: item.at, value: item, ..*whole });
            if schedule.as_ref().is_some_and(|schedule| schedules.contains(schedule)) {
                self.refuse(item.at, "this schedule is listed twice", "remove it, or give it other `params`");
            }
            schedules.extend(schedule);
        }
        schedules
    }

    pub(super) fn zone_name(&mut self, node: &Node) -> Option<String> {
        self.parsed(node, "`timezone`", |name| time_zone(name).map(|_| name.to_owned()))
    }

    /// Checks that a schedule or a trigger fills no parameter that is not declared, and each that has no default.
    pub(super) fn check_filled<T>(&mut self, whole: &Entry, what: &str, filled: &BTreeMap<String, T>) {
        if let Some(name) = filled.keys().find(|name| !self.params.contains_key(*name)) {
            let help = nearest(name, self.params.keys().map(String::as_str))
                .map_or("declare it under the workflow's `params`".into(), |near| {
                    format!("did you mean `{near}`?")
                });
            return self.refuse(whole.at, format!("the workflow has no parameter {}", quoted(name)), help);
        }
        let mut required = self.params.iter().filter(|(_, default)| default.is_none());
        if let Some((name, _)) = required.find(|(name, _)| !filled.contains_key(*name)) {
            let message = format!("{what} has no value for the parameter `{name}`");
            self.refuse(whole.at, message, "give it a default, or a value under `params` here");
        }
    }

    fn schedule(&mut self, whole: &Entry) -> Option<Schedule> {
        let schedule = match &whole.value.value {
            Value::Text(text, _) => Schedule::new(self.accept(whole.value.at, Rule::parse(text, None))?),
            _ => self.schedule_keys(whole)?,
        };
        self.check_filled(whole, "a schedule", &schedule.params);
        if schedule.never_fires() {
            self.refuse(whole.at, "this schedule never fires", "check its day, month and year, and `except`");
        }
        Some(schedule)
    }

    fn schedule_params(&mut self, node: &Node) -> Variables {
        let mut params = Variables::new();
        for entry in self.entries(node, "`params`", "parameter") {
            let Some(value) = self.value(entry.value, &quoted(entry.key)) else { continue };
            if Template::new(value).is_ok_and(|(_, named)| !named.is_empty()) {
                self.refuse(
                    entry.value.at,
                    "a schedule's parameter takes no expressions",
                    "compute the value in `env`",
                );
            }
            params.insert(entry.key.to_owned(), value.to_owned());
        }
        params
    }

    fn schedule_keys(&mut self, whole: &Entry) -> Option<Schedule> {
        let problems_before = self.problems.len();
        let mut rules = Vec::new();
        let mut schedule = Schedule::new(Rule::Cron(String::new()));
        for entry in self.entries(whole.value, "`schedule`", "key") {
            let node = entry.value;
            match entry.key {
                "cron" => {
                    if let Some(rule) = self.parsed(node, "`cron`", |text| Rule::cron(text, None)) {
                        rules.push(rule);
                    }
                }
                "every" => {
                    if let Some(rule) = self.parsed(node, "`every`", Rule::every) {
                        rules.push(rule);
                    }
                }
                "timezone" => schedule.timezone = self.zone_name(node),
                "params" => schedule.params = self.schedule_params(node),
                "overlap" => {
                    schedule.overlap = self.choice(&entry, &keys::OVERLAP).unwrap_or(schedule.overlap);
                }
                "missed" => schedule.missed = self.choice(&entry, &keys::MISSED).unwrap_or(schedule.missed),
                "except" if Self::items(node).len() > MAX_EXCLUDED => {
                    self.refuse(
                        node.at,
                        format!("`except` is over the limit of {MAX_EXCLUDED} entries"),
                        "use ranges",
                    );
                }
                "except" => {
                    schedule.except = Self::items(node)
                        .iter()
                        .filter_map(|item| self.parsed(item, "a date", Excluded::parse))
                        .collect();
                }
                _ => self.unknown_key(&entry, &keys::names(keys::SCHEDULE)),
            }
        }
        if rules.len() != 1 && self.problems.len() == problems_before {
            self.refuse(
                whole.at,
                "a schedule has either `cron` or `every`",
                "for example `cron: \"30 2 * * *\"`",
            );
        }
        Some(Schedule { rule: rules.pop()?, ..schedule })
    }
}
