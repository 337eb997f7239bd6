//! `{{ … }}` in `env` values and in `dir`. Commands are never templated, and a value is never read as a
//! template in its turn.

use crate::Variables;
use crate::problem::{nearest, quoted};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};
use std::collections::BTreeMap;
use std::sync::LazyLock;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(10_000));
    environment
        .set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().expect("default delimiters"));
    environment
});

pub fn is_template(text: &str) -> bool {
    text.contains("{{")
}

/// Checks the syntax, and that only declared parameters are named.
pub fn check(template: &str, params: &BTreeMap<String, Option<String>>) -> Result<(), String> {
    let compiled = ENVIRONMENT.template_from_str(template).map_err(|error| describe(&error))?;
    let mut used: Vec<String> = compiled.undeclared_variables(true).into_iter().collect();
    used.sort();
    for path in used {
        let (name, is_known) = match path.split('.').collect::<Vec<_>>()[..] {
            ["params"] => continue,
            ["params", name, ..] => (name, params.contains_key(name)),
            _ => (path.as_str(), false),
        };
        if !is_known {
            return Err(match nearest(name, params.keys().map(String::as_str)) {
                Some(near) => format!("{} is unknown; did you mean `params.{near}`?", quoted(&path)),
                None => {
                    format!("{} is unknown; only declared parameters are, as `params.NAME`", quoted(&path))
                }
            });
        }
    }
    Ok(())
}

pub struct Scope(Value);

impl Scope {
    pub fn new(params: Variables) -> Self {
        Self(Value::from(BTreeMap::from([("params", Value::from(params))])))
    }

    pub fn render(&self, template: &str) -> Result<String, String> {
        ENVIRONMENT.render_str(template, self.0.clone()).map_err(|error| describe(&error))
    }
}

fn describe(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}
