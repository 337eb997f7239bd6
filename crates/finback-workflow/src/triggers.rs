//! Triggers, which start a run when something happens, and what each makes of an event.

use crate::expression::{Escape, Expression, Fault, Json, Reference, Scope, Template, Value};
use crate::schedule::Period;
use crate::{Labels, Name, Variables, Workflow, quoted};
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub on: TriggerKind,
    /// An event for which this is false starts nothing.
    pub condition: Option<Expression>,
    pub params: BTreeMap<String, Template>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerKind {
    Webhook { secret: String },
    After(After),
    File(FileWatch),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct After {
    pub workflows: Vec<Name>,
    /// Without a period, each success of any of the workflows is an event.
    pub per: Option<Period>,
    /// A scheduled time that has had a run gets another when its source runs again.
    pub reruns: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileWatch {
    /// An absolute pattern.
    pub path: String,
    pub on: Labels,
    pub stable_for: Duration,
}

/// What a workflow's triggers make of an event.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Holds the parameters that the trigger fills.
    Start(Variables),
    /// Holds the reason why no `if` has let the event through.
    Ignore(String),
    /// Holds the fault of an expression.
    Fail(String),
}

/// What a trigger's expressions can name.
pub struct EventScope<'a> {
    /// An object with an entry for each of the event's [parts](crate::expression::EventPart).
    pub payload: &'a Json,
    pub scheduled_at: Option<ZonedDateTime>,
}

impl Scope for EventScope<'_> {
    fn get(&self, reference: &Reference) -> Result<Value, Fault> {
        let value = match (reference, self.payload) {
            (Reference::ScheduledAt, _) => self.scheduled_at.clone().map(Value::Time),
            (Reference::Event(part), Json::Object(parts)) => parts.get(part.name()).cloned().map(Value::Json),
            _ => None,
        };
        value.ok_or_else(|| Fault::Missing("the event does not have what it names".into()))
    }
}

impl Trigger {
    pub fn after(&self) -> Option<&After> {
        if let TriggerKind::After(after) = &self.on { Some(after) } else { None }
    }

    pub fn file(&self) -> Option<&FileWatch> {
        if let TriggerKind::File(file) = &self.on { Some(file) } else { None }
    }

    pub fn secret(&self) -> Option<&str> {
        if let TriggerKind::Webhook { secret } = &self.on { Some(secret) } else { None }
    }

    pub fn has_expressions(&self) -> bool {
        self.condition.is_some() || self.params.values().any(Template::has_expressions)
    }

    pub fn decide(&self, scope: &EventScope) -> Decision {
        if let Some(condition) = &self.condition {
            let source = quoted(condition.source());
            match condition.evaluate(scope).and_then(|value| Ok(value.truth()?)) {
                Ok(true) => {}
                Ok(false) => return Decision::Ignore(format!("its `if` is false: {source}")),
                // Senders have several kinds of event, and an `if` is written for one of them.
                Err(Fault::Missing(fault)) => {
                    return Decision::Ignore(format!("{fault} for its `if`: {source}"));
                }
                Err(fault) => return Decision::Fail(format!("in `if`: {fault}")),
            }
        }
        let mut params = Variables::new();
        for (name, template) in &self.params {
            match template.render(scope, Escape::None) {
                Ok(value) => params.insert(name.clone(), value),
                Err(fault) => return Decision::Fail(format!("in the parameter {}: {fault}", quoted(name))),
            };
        }
        Decision::Start(params)
    }
}

impl FileWatch {
    pub fn matches(&self, path: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(&self.path).is_ok_and(|pattern| pattern.matches_with(path, options))
    }
}

impl Workflow {
    /// Of the triggers that the event concerns, the first whose `if` lets it through decides.
    pub fn decide(&self, concerns: impl Fn(&Trigger) -> bool, scope: &EventScope) -> Decision {
        let mut ignored = None;
        for trigger in self.triggers.iter().filter(|trigger| concerns(trigger)) {
            match trigger.decide(scope) {
                Decision::Ignore(reason) => ignored = ignored.or(Some(reason)),
                decision => return decision,
            }
        }
        Decision::Ignore(ignored.unwrap_or_else(|| "the workflow has no such trigger any more".into()))
    }

    /// The workflows that it runs after.
    pub fn sources(&self) -> BTreeSet<&Name> {
        let afters = self.triggers.iter().filter_map(Trigger::after);
        afters.flat_map(|after| &after.workflows).collect()
    }

    /// Its one trigger that waits for whole periods.
    pub fn periodic(&self) -> Option<(&After, Period)> {
        self.triggers.iter().filter_map(Trigger::after).find_map(|after| Some((after, after.per?)))
    }

    pub fn webhook_secrets(&self) -> BTreeSet<&str> {
        self.triggers.iter().filter_map(Trigger::secret).collect()
    }
}
