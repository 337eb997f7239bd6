//! Reads a workflow's `concurrency` and `deadline`.

use super::Reader;
use super::expressions::{Place, Secrets};
use super::shapes::Entry;
use crate::schedule::{Rule, Schedule};
use crate::yaml::Value;
use crate::{AtLimit, Concurrency, Workflow, keys, quoted};
use jiff::civil::Time;

const MAX_LIMIT: u32 = 100_000;

impl Reader<'_> {
    pub(super) fn concurrency(&mut self, whole: &Entry) -> Option<Concurrency> {
        if whole.is_none() {
            return None;
        }
        let mut concurrency = Concurrency { limit: 1, key: None, then: AtLimit::Queue };
        for entry in self.fields(whole, &keys::names(keys::CONCURRENCY), &[]) {
            match entry.key {
                "limit" => concurrency.limit = self.whole_number(&entry, 1..=MAX_LIMIT).unwrap_or(1),
                "then" => concurrency.then = self.choice(&entry, &keys::AT_LIMIT).unwrap_or(AtLimit::Queue),
                _ => {
                    let read = |reader: &mut Self| reader.template(entry.value, "`key`", Secrets::Refused);
                    concurrency.key = self.within(Place::ConcurrencyKey, read);
                    if concurrency.key.as_ref().is_some_and(|key| !key.has_expressions()) {
                        let help = "write it as in \"{{ params.target }}\"; to limit several workflows together, use a `pool`";
                        self.refuse(
                            entry.value.at,
                            "this key is the same for all of the workflow's runs",
                            help,
                        );
                    }
                }
            }
        }
        Some(concurrency)
    }

    pub(super) fn deadline(&mut self, whole: &Entry, workflow: &mut Workflow) {
        if matches!(&whole.value.value, Value::Text(text, _) if deadline_rule(text).is_ok()) {
            return self.refuse(
                whole.value.at,
                "a time of day goes under `at`",
                "write `deadline: {at: \"06:00\"}`",
            );
        }
        if !matches!(whole.value.value, Value::Map(_)) {
            workflow.deadline = self.optional_duration(whole);
            return;
        }
        let problems_before = self.problems.len();
        let mut rule = None;
        let mut timezone = None;
        for entry in self.fields(whole, &keys::names(keys::DEADLINE), &[]) {
            match entry.key {
                "after" => workflow.deadline = self.optional_duration(&entry),
                "at" => rule = self.parsed(entry.value, "`at`", deadline_rule),
                _ => timezone = self.zone_name(entry.value),
            }
        }
        if rule.is_none() && workflow.deadline.is_none() && self.problems.len() == problems_before {
            self.refuse(whole.at, "a deadline has `after`, `at` or both", "for example `at: \"06:00\"`");
        }
        workflow.due_by = rule.map(|rule| Schedule { timezone, ..Schedule::new(rule) });
        if workflow.due_by.as_ref().is_some_and(Schedule::never_fires) {
            self.refuse(whole.at, "this deadline never comes", "check its day, month and year");
        }
    }
}

fn deadline_rule(text: &str) -> Result<Rule, String> {
    if text.split_whitespace().count() >= 5 {
        return Rule::cron(text, None);
    }
    let time = Time::strptime("%H:%M", text.trim()).map_err(|_| {
        format!("{} is neither a time of day such as 06:00 nor a cron expression", quoted(text))
    })?;
    Rule::cron(&format!("{} {} * * *", time.minute(), time.hour()), None)
}
