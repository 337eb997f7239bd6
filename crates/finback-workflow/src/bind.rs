use crate::expression::{self, Piece, is_template};
use crate::problem::{nearest, quoted};
use crate::{Variables, Workflow, limits};

/// Why these parameters do not fit this workflow.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BindError {
    #[error("the workflow has no parameter {}; {hint}", quoted(.name))]
    Undeclared { name: String, hint: String },
    #[error("the parameter `{0}` has no default; give it with -p {0}=VALUE")]
    Missing(String),
    #[error("the value of `{0}` {1}")]
    Value(String, String),
    #[error("a task's variables are over the limit of {} MiB together; pass large values in files", limits::ENV_BYTES >> 20)]
    TooManyVariables,
    #[error("expressions expand past the limit of {} MiB", limits::ALIASED_BYTES >> 20)]
    TooMuchText,
}

/// Why Linux would refuse this as an argument or variable.
pub(crate) fn check_value(value: &str) -> Result<(), String> {
    if value.contains('\0') {
        Err("holds a NUL character, which cannot be passed to a program".into())
    } else if value.len() > limits::VALUE_BYTES {
        Err(format!("is over the limit of {} KiB; pass it in a file", limits::VALUE_BYTES >> 10))
    } else {
        Ok(())
    }
}

fn size_of_variables(variables: &Variables) -> usize {
    variables.iter().map(|(name, value)| name.len() + value.len() + 2).sum()
}

/// Stops once it is too long, since a few expressions could make it far longer.
fn fill_in(template: &str, params: &Variables) -> Result<String, String> {
    let mut text = String::new();
    for piece in expression::parse(template, params)? {
        text += match piece {
            Piece::Text(piece) => piece,
            Piece::Param(name) => &params[name],
        };
        if text.len() > limits::VALUE_BYTES {
            break;
        }
    }
    check_value(&text).map(|()| text)
}

impl Workflow {
    /// Gives every parameter its value and evaluates the expressions.
    pub fn bind(mut self, given: &Variables) -> Result<Self, BindError> {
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
        for (name, slot) in &mut self.params {
            let value =
                given.get(name).cloned().or(slot.take()).ok_or_else(|| BindError::Missing(name.clone()))?;
            check_value(&value).map_err(|fault| BindError::Value(name.clone(), fault))?;
            values.insert(name.clone(), slot.insert(value).clone());
        }

        let params_size = size_of_variables(&values);
        let mut rendered_bytes = 0;
        let mut render = |name: &str, text: &mut String| {
            if is_template(text) {
                *text = fill_in(text, &values).map_err(|fault| BindError::Value(name.to_owned(), fault))?;
                rendered_bytes += text.len();
            }
            if rendered_bytes > limits::ALIASED_BYTES { Err(BindError::TooMuchText) } else { Ok(()) }
        };
        self.env.iter_mut().try_for_each(|(name, value)| render(name, value))?;
        let shared_size = params_size + size_of_variables(&self.env);
        for settings in &mut self.settings {
            settings.env.iter_mut().try_for_each(|(name, value)| render(name, value))?;
            settings.dir.iter_mut().try_for_each(|dir| render("dir", dir))?;
            if shared_size + size_of_variables(&settings.env) > limits::ENV_BYTES {
                return Err(BindError::TooManyVariables);
            }
        }
        Ok(self)
    }
}
