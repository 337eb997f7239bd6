//! Binds the values given for a run to a workflow's parameters.

use crate::problem::{nearest, quoted};
use crate::{Variables, Workflow, limits};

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
            bytes += name.len() + value.len();
            values.insert(name.clone(), value.clone());
        }
        if bytes > limits::ENV_BYTES { Err(BindError::TooLarge) } else { Ok(values) }
    }
}
