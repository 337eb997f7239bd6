//! Reads a workflow's `schedule`.

use super::Reader;
use super::shapes::Entry;
use crate::keys;
use crate::schedule::{Excluded, Rule, Schedule, time_zone};
use crate::yaml::Value;

const MAX_EXCLUDED: usize = 1000;

impl Reader<'_> {
    pub(super) fn schedule(&mut self, whole: &Entry) -> Option<Schedule> {
        if let Some((name, _)) = self.params.iter().find(|(_, default)| default.is_none()) {
            let message = format!("a schedule has no value for the parameter `{name}`");
            self.refuse(whole.at, message, "give it a default");
        }
        let schedule = match &whole.value.value {
            Value::Text(text, _) => Schedule::new(self.accept(whole.value.at, Rule::parse(text, None))?),
            Value::List(_) => {
                let help = "list several times in one field, as in `0 1,13 * * *`, or call it from a second workflow";
                self.refuse(whole.value.at, "a workflow has one schedule", help);
                return None;
            }
            Value::Map(_) => self.schedule_keys(whole)?,
        };
        if schedule.never_fires() {
            self.refuse(whole.at, "this schedule never fires", "check its day, month and year, and `except`");
        }
        Some(schedule)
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
                "timezone" => {
                    schedule.timezone =
                        self.parsed(node, "`timezone`", |name| time_zone(name).map(|_| name.to_owned()));
                }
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
