//! Reads `python`, `image`, `function` and `args`.

use super::Reader;
use super::expressions::Secrets;
use super::shapes::Entry;
use crate::expression::{Data, Template};
use crate::problem::quoted;
use crate::python::is_dotted_name;
use crate::yaml::Value;
use crate::{Action, Function, Python, Settings, check_image, keys, limits};
use std::path::{Component, Path};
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
            function.args = self.data(entry.value, true, Secrets::Allowed).unwrap_or(Data::Map(Vec::new()));
        } else if !entry.value.is_null() {
            self.refuse(entry.value.at, "`args` is a mapping or a list", "for example `args: {depth: 4}`");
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
    let stays_inside =
        Path::new(text).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let is_plain = !text.is_empty()
        && !text.contains(char::is_control)
        && !text.contains("{{")
        && !text.starts_with('~');
    if !stays_inside || !is_plain || text.len() > limits::PATH_BYTES {
        return Err(format!("{} is not a path inside the workflow's folder", quoted(text)));
    }
    Ok(text.to_owned())
}
