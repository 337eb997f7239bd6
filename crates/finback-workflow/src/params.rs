//! Binds the values given for a run to a workflow's parameters.

use crate::expression::{Json, Value};
use crate::problem::{nearest, quoted, some_of};
use crate::{Variables, Workflow, limits};
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a parameter's value must be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ParamRule {
    #[serde(rename = "type")]
    pub takes: ParamType,
    /// If there are none, any value of the type will do.
    pub choices: Vec<String>,
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamType {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    Date,
    Json,
}

impl ParamType {
    pub(crate) const NAMED: [(&str, Self); 6] = [
        ("string", Self::String),
        ("integer", Self::Integer),
        ("number", Self::Number),
        ("boolean", Self::Boolean),
        ("date", Self::Date),
        ("json", Self::Json),
    ];

    /// Checks the text, and returns it in the one spelling that tasks get.
    pub(crate) fn normalize(self, text: &str) -> Result<String, String> {
        let word = text.trim();
        let (value, wanted) = match self {
            Self::String => return Ok(text.to_owned()),
            Self::Integer => (word.parse::<i128>().ok().map(|it| it.to_string()), "a whole number"),
            Self::Number => {
                let number = word.parse().ok().filter(|number: &f64| number.is_finite());
                let is_json = Json::parse(word).is_ok();
                (
                    number.map(|it| if is_json { word.to_owned() } else { it.to_string() }),
                    "a number such as 0.5",
                )
            }
            Self::Boolean => (parse_flag(word).map(|it| it.to_string()), "true or false"),
            Self::Date => {
                (Date::strptime("%Y-%m-%d", word).ok().map(|it| it.to_string()), "a date such as 2026-03-01")
            }
            Self::Json => (Json::parse(word).ok().map(|_| word.to_owned()), "JSON"),
        };
        value.ok_or_else(|| format!("must be {wanted}, not {}", quoted(text)))
    }
}

impl ParamRule {
    pub(crate) fn normalize(&self, text: &str) -> Result<String, String> {
        const CHOICES_NAMED: usize = 20;
        let value = self.takes.normalize(text)?;
        if self.choices.is_empty() || self.choices.contains(&value) {
            return Ok(value);
        }
        let choices = some_of(&self.choices, CHOICES_NAMED, self.choices.len());
        Err(format!("must be one of {choices}; not {}", quoted(text)))
    }
}

pub(crate) fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Why these parameters do not fit this workflow.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BindError {
    #[error("the workflow has no parameter {}; {hint}", quoted(.name))]
    Undeclared { name: String, hint: String },
    #[error("the parameter `{0}` has no default, and was not given; give it with -p {0}=VALUE")]
    Missing(String),
    #[error("the value of `{0}` {1}")]
    Value(String, String),
    #[error("the parameters are over the limit of {} MiB together; pass large values in files", limits::ENV_BYTES >> 20)]
    TooLarge,
}

/// Refuses a value that Linux would not take as an argument or a variable.
pub fn check_value(value: &str) -> Result<(), String> {
    if value.contains('\0') {
        Err("holds a NUL character, which cannot be passed to a program".into())
    } else if value.len() > limits::VALUE_BYTES {
        Err(format!("is over the limit of {} KiB; pass it in a file", limits::VALUE_BYTES >> 10))
    } else {
        Ok(())
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Workflow {
    /// A bound parameter as expressions see it.
    pub fn param_value(&self, name: &str, text: &str) -> Value {
        match self.param_rules.get(name).map(|rule| rule.takes) {
            None | Some(ParamType::String | ParamType::Date) => text.into(),
            Some(_) => Json::parse(text).map_or_else(|_| text.into(), Value::Json),
        }
    }

    /// The workflow with a project's variables as its defaults, in place of any earlier variables. `None` if that changes
    /// nothing.
    pub fn with_variables(&self, variables: &Variables) -> Option<Self> {
        if variables.is_empty() && self.replaced_defaults.is_empty() {
            return None;
        }
        let mut params = self.params.clone();
        params.extend(self.replaced_defaults.clone());
        let mut replaced_defaults = BTreeMap::new();
        for (name, default) in &mut params {
            let Some(value) = variables.get(name) else { continue };
            // A value that breaks its parameter's rule stays as it is, and `bind` refuses it.
            let normalized = self.param_rules.get(name).and_then(|rule| rule.normalize(value).ok());
            replaced_defaults.insert(name.clone(), default.replace(normalized.unwrap_or(value.clone())));
        }
        let is_same = params == self.params && replaced_defaults == self.replaced_defaults;
        (!is_same).then(|| Self { params, replaced_defaults, ..self.clone() })
    }

    /// Refuses variables that do not fit the parameters of their names.
    pub fn check_variables(&self, variables: &Variables) -> Result<(), String> {
        for (name, rule) in &self.param_rules {
            if let Some(Err(fault)) = variables.get(name).map(|value| rule.normalize(value)) {
                return Err(format!("for `{}`, the project's variable `{name}` {fault}", self.name));
            }
        }
        Ok(())
    }

    /// Returns the value of every parameter: the given one, or else its default.
    pub fn bind(&self, given: &Variables) -> Result<Variables, BindError> {
        if let Some(name) = given.keys().find(|name| !self.params.contains_key(*name)) {
            let declared = || self.params.keys().map(String::as_str);
            let hint = match nearest(name, declared()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if self.params.is_empty() => "declare it under `params`".into(),
                None => format!("it declares {}", declared().collect::<Vec<_>>().join(", ")),
            };
            return Err(BindError::Undeclared { name: name.clone(), hint });
        }
        let mut values = Variables::new();
        let mut bytes = 0;
        for (name, default) in &self.params {
            let value =
                given.get(name).or(default.as_ref()).ok_or_else(|| BindError::Missing(name.clone()))?;
            check_value(value).map_err(|fault| BindError::Value(name.clone(), fault))?;
            let value = match self.param_rules.get(name) {
                Some(rule) => rule.normalize(value).map_err(|fault| BindError::Value(name.clone(), fault))?,
                None => value.clone(),
            };
            bytes += name.len() + value.len();
            values.insert(name.clone(), value);
        }
        if bytes > limits::ENV_BYTES { Err(BindError::TooLarge) } else { Ok(values) }
    }
}
