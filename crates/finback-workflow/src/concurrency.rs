//! How many runs of a workflow may be under way at once.

use crate::Variables;
use crate::expression::{Escape, Fault, Reference, Scope, Template, Value};
use crate::limits;
use jiff::ZonedDateTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Concurrency {
    pub limit: u32,
    /// The limit holds for the runs that agree on this.
    pub key: Option<Template>,
    pub then: AtLimit,
}

/// What becomes of a new run when the limit is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AtLimit {
    Queue,
    Skip,
    Replace,
}

struct KeyScope<'a> {
    params: &'a Variables,
    scheduled_at: Option<ZonedDateTime>,
}

impl Scope for KeyScope<'_> {
    fn get(&self, reference: &Reference) -> Result<Value, Fault> {
        let value = match reference {
            Reference::Param(name) => self.params.get(name).map(|value| value.as_str().into()),
            Reference::ScheduledAt => self.scheduled_at.clone().map(Value::Time),
            _ => None,
        };
        value.ok_or_else(|| Fault::Invalid(format!("{reference:?} has no value here")))
    }
}

impl Concurrency {
    pub fn key_of(
        &self,
        params: &Variables,
        scheduled_at: Option<ZonedDateTime>,
    ) -> Result<Option<String>, String> {
        let Some(template) = &self.key else { return Ok(None) };
        let key = template
            .render(&KeyScope { params, scheduled_at }, Escape::None)
            .map_err(|fault| format!("in the `key` of `concurrency`: {fault}"))?;
        if key.len() > limits::PATH_BYTES {
            return Err(format!(
                "the `key` of `concurrency` is over the limit of {} bytes",
                limits::PATH_BYTES
            ));
        }
        Ok(Some(key))
    }
}
