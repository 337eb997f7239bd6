//! Reads `python`, `image`, `function` and `args`.

use super::Reader;
use super::expressions::Secrets;
use super::shapes::Entry;
use crate::caching::is_inside;
use crate::expression::{Data, Json, Template};
use crate::params::parse_flag;
use crate::problem::quoted;
use crate::python::is_dotted_name;
use crate::yaml::{Node, Style, Value};
use crate::{Action, Function, Python, Settings, check_image, keys, limits};
use std::sync::Arc;

impl Reader<'_> {
    pub(super) fn python(&mut self, whole: &Entry) -> Option<Arc<Python>> {
        if whole.is_none() {
            return None;
        }
        let mut python = Python::default();
        let environment = &mut python.environment;
        for entry in self.fields(whole, &keys::names(keys::PYTHON), &[]) {
            match entry.key {
                "version" => environment.version = self.parsed(entry.value, "`version`", version),
                "packages" => environment.packages = self.words(&entry, package),
                "requirements" => environment.requirements = self.parsed(entry.value, "`requirements`", path),
                "project" => environment.project = self.parsed(entry.value, "`project`", path),
                _ => python.preload = self.words(&entry, module),
            }
        }
        if environment.project.is_some()
            && (environment.requirements.is_some() || !environment.packages.is_empty())
        {
            self.refuse(
                whole.at,
                "a `project` names its own packages",
                "move the others into its pyproject.toml",
            );
        }
        Some(Arc::new(python))
    }

    fn words(&mut self, entry: &Entry, check: fn(&str) -> Result<String, String>) -> Vec<String> {
        let what = quoted(entry.key);
        let items = Self::items(entry.value);
        if items.len() > limits::PACKAGES {
            let message = format!("{what} is over the limit of {} entries", limits::PACKAGES);
            self.refuse(entry.at, message, "use `requirements`");
            return Vec::new();
        }
        items.iter().filter_map(|item| self.parsed(item, &what, check)).collect()
    }

    pub(super) fn image(&mut self, entry: &Entry) -> Option<Template> {
        if entry.is_none() {
            return None;
        }
        let image = self.template(entry.value, "`image`", Secrets::Refused)?;
        if !image.has_expressions() {
            self.accept(entry.value.at, check_image(image.source()))?;
        }
        Some(image)
    }

    pub(super) fn function(&mut self, entry: &Entry) -> Option<Action> {
        let target = self.text(entry.value, "`function`")?;
        let names_a_file = target.split(':').next().is_some_and(|module| module.ends_with(".py"));
        if !Function::is_target(target) || names_a_file || target.len() > limits::PATH_BYTES {
            self.refuse(
                entry.value.at,
                format!("{} is not a module and a function", quoted(target)),
                "write `model:train` for `train` in model.py, or `jobs.model:train` for one in jobs/model.py",
            );
        }
        Some(Action::Function(Box::new(Function { target: target.to_owned(), args: Data::Map(Vec::new()) })))
    }

    pub(super) fn args(&mut self, entry: &Entry, action: &mut Action) {
        let Action::Function(function) = action else {
            return self.refuse(
                entry.at,
                "only a `function` has `args`",
                "give a command its values in `env`",
            );
        };
        if !matches!(entry.value.value, Value::Text(..)) {
            self.check_spellings(entry.value);
            function.args = self.data(entry.value, true, Secrets::Allowed).unwrap_or(Data::Map(Vec::new()));
        } else if !entry.value.is_null() {
            self.refuse(entry.value.at, "`args` is a mapping or a list", "for example `args: {depth: 4}`");
        }
    }

    /// Refuses what looks like a flag, null or a number, and would reach a function as a string.
    pub(super) fn check_spellings(&mut self, node: &Node) {
        match &node.value {
            Value::List(items) => {
                for item in items.iter() {
                    self.check_spellings(item);
                }
            }
            Value::Map(keys_and_values) => {
                for value in keys_and_values.iter().skip(1).step_by(2) {
                    self.check_spellings(value);
                }
            }
            Value::Text(text, Style::Plain) => {
                if let Some(meant) = json_spelling(text).filter(|meant| meant != text) {
                    let message = format!("the function would get {} as a string", quoted(text));
                    self.refuse(node.at, message, format!("write {meant}, or put quotes around it"));
                }
            }
            Value::Text(..) => {}
        }
    }

    /// A task runs in an image or in a Python environment. Its own choice beats the default, and else an image does.
    pub(super) fn fit_runtime(&mut self, entries: &[Entry], action: &Action, settings: &mut Settings) {
        let own = |key| entries.iter().find(|entry| entry.key == key && !entry.is_none());
        match (own("python"), own("image")) {
            (Some(entry), _) | (_, Some(entry)) if !action.is_program() && action.needs_worker() => {
                self.refuse(entry.at, format!("only `run` and `function` use `{}`", entry.key), "remove it");
            }
            (Some(entry), Some(_)) => {
                self.refuse(
                    entry.at,
                    "`python` has no effect in an `image`",
                    "install the packages in the image",
                );
            }
            (Some(_), None) => settings.image = None,
            _ => {}
        }
        if !action.is_program() {
            settings.image = None;
        }
        if !action.is_program() || settings.image.is_some() {
            settings.python = None;
        }
    }
}

/// How JSON writes what Python or YAML would take this text for, if that is no string.
fn json_spelling(text: &str) -> Option<String> {
    if text == "None" {
        return Some("null".into());
    }
    let is_numeric =
        text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) && Json::parse(text).is_err();
    let number = text.replace('_', "").parse().ok().filter(|number: &f64| is_numeric && number.is_finite());
    parse_flag(text).map(|flag| flag.to_string()).or(number.map(|number| number.to_string()))
}

fn version(text: &str) -> Result<String, String> {
    let numbers: Vec<_> = text.split('.').map(str::parse::<u8>).collect();
    match numbers[..] {
        [Ok(3), Ok(9..)] | [Ok(3), Ok(9..), Ok(_)] => Ok(text.to_owned()),
        _ => Err(format!("{} is not a version of Python from 3.9 on, such as 3.12", quoted(text))),
    }
}

fn package(text: &str) -> Result<String, String> {
    if text.starts_with(['<', '>', '!', '~', '=']) {
        return Err(format!("{} names no package; put quotes around one that has a comma", quoted(text)));
    }
    let is_plain = text.starts_with(char::is_alphanumeric) && !text.contains(char::is_control);
    if !is_plain || text.contains("{{") || text.len() > limits::PATH_BYTES {
        return Err(format!("{} is not a package, such as pandas or \"pandas>=2\"", quoted(text)));
    }
    Ok(text.to_owned())
}

fn module(text: &str) -> Result<String, String> {
    if !is_dotted_name(text) || text.contains('-') || text.len() > limits::NAME_CHARS {
        return Err(format!("{} is not a module's name as `import` takes it", quoted(text)));
    }
    Ok(text.to_owned())
}

fn path(text: &str) -> Result<String, String> {
    let is_plain = !text.is_empty()
        && !text.contains(char::is_control)
        && !text.contains("{{")
        && !text.starts_with('~');
    if !is_inside(text) || !is_plain || text.len() > limits::PATH_BYTES {
        return Err(format!("{} is not a path inside the workflow's folder", quoted(text)));
    }
    Ok(text.to_owned())
}
