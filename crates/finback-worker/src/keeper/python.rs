//! What a task with `python` or a `function` needs: its environment, its interpreter, and the order to call.

use super::environment::Environment;
use super::work_dir::WorkDir;
use crate::launcher::Account;
use finback_python::{Build, RUNNER, Resolve, Root, default_interpreter};
use finback_wire::{Assignment, Runtime, Work};
use finback_workflow::Python;
use nix::unistd::Uid;
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Remembers what is in place in the folder of environments.
#[derive(Default)]
pub struct PythonFolders {
    root: PathBuf,
    library: Option<PathBuf>,
    users: HashSet<u32>,
}

/// One task's use of Python.
pub struct PythonTask<'a> {
    assignment: &'a Assignment,
    python: Option<&'a Python>,
    pub library: PathBuf,
    user_folder: PathBuf,
    is_other_user: bool,
    /// The environment that `uv` builds for the task, with its lock.
    built: Option<(finback_python::Environment, &'a str)>,
}

/// What `finback_runner.py` reads.
#[derive(Serialize)]
pub struct CallOrder<'a> {
    function: &'a str,
    args: &'a RawValue,
    root: &'a str,
    folders: Vec<String>,
    bytecode: Option<String>,
    pub preload: &'a [String],
}

impl PythonFolders {
    /// Returns `None` for a task that has no use for Python.
    pub fn prepare<'a>(
        &mut self,
        root: &Path,
        assignment: &'a Assignment,
        account: Option<&Account>,
    ) -> io::Result<Option<PythonTask<'a>>> {
        let (python, lock) = match (assignment.runtime.as_deref(), &assignment.run) {
            (_, Work::Kind { .. }) => return Ok(None),
            (Some(Runtime::Python { python, lock }), _) => (Some(&**python), lock.as_deref()),
            (_, Work::Function { .. }) => (None, None),
            _ => return Ok(None),
        };
        if self.root != root || self.library.as_ref().is_some_and(|library| !library.exists()) {
            *self = Self { root: root.to_owned(), ..Self::default() };
        }
        let root = Root::new(root.to_owned());
        let library = match &self.library {
            Some(library) => library.clone(),
            None => self.library.insert(root.library()?).clone(),
        };
        let uid = account.map_or(Uid::effective().as_raw(), |account| account.uid);
        if !self.users.contains(&uid) {
            root.create_user_folder(uid)?;
            self.users.insert(uid);
        }
        let built = lock.map(|lock| (root.environment(uid, lock, &uv_settings(assignment)), lock));
        let user_folder = root.user_folder(uid);
        Ok(Some(PythonTask {
            assignment,
            python,
            library,
            user_folder,
            is_other_user: account.is_some(),
            built,
        }))
    }
}

impl<'a> PythonTask<'a> {
    pub fn hold_environment(&self) -> io::Result<Option<File>> {
        self.built.as_ref().map(|(environment, _)| environment.hold()).transpose()
    }

    pub fn has_built_environment(&self) -> bool {
        self.built.is_some()
    }

    /// Does for the task's variables what a virtualenv's `activate` does.
    pub fn activate(&self, environment: &mut Environment, work_dir: &WorkDir) {
        if self.is_other_user {
            // A user for batch jobs often has no home.
            environment.set_default("UV_CACHE_DIR", self.user_folder.join(".cache"));
            environment.set_default("UV_PYTHON_INSTALL_DIR", self.user_folder.join(".interpreters"));
        }
        let Some((built, _)) = &self.built else { return };
        environment.prepend("PATH", [built.bin()]);
        environment.set("VIRTUAL_ENV", &built.path);

        // A project's own code is not installed. The runner finds it for a function.
        if !matches!(self.assignment.run, Work::Function { .. }) {
            let folders = Python::import_folders(self.python).into_iter().skip(1);
            environment.prepend("PYTHONPATH", folders.map(|folder| work_dir.files.join(folder)));
        }
    }

    /// What must be built before the task can start.
    pub fn missing_environment(&self, work_dir: &WorkDir) -> Option<Build> {
        let (environment, lock) = self.built.as_ref().filter(|(environment, _)| !environment.is_ready())?;
        Some(Build {
            wanted: self.python?.environment.clone(),
            lock: (*lock).to_owned(),
            path: environment.path.clone(),
            files: work_dir.files.clone(),
        })
    }

    pub fn resolve(&self, work_dir: &WorkDir) -> Option<Resolve> {
        let settings =
            uv_settings(self.assignment).into_iter().map(|(name, value)| (name.clone(), value.clone()));
        Some(Resolve {
            wanted: self.python?.environment.clone(),
            run: self.assignment.id.run,
            settings: settings.collect(),
            user_folder: self.user_folder.clone(),
            files: work_dir.files.clone(),
        })
    }

    /// The interpreter, followed by the script that calls functions.
    pub fn runner(&self, environment: &Environment) -> [OsString; 2] {
        let is_chosen = self.assignment.env.contains_key("PATH") || environment.get("VIRTUAL_ENV").is_some();
        let interpreter = match &self.built {
            Some((built, _)) => built.bin().join("python"),
            None if is_chosen => "python3".into(),
            None => default_interpreter().to_owned(),
        };
        [interpreter.into(), self.library.join(RUNNER).into()]
    }

    pub fn order(&self, work_dir: &'a WorkDir) -> Option<CallOrder<'a>> {
        let bytecode = self.user_folder.join("bytecode").to_str().map(str::to_owned);
        Some(CallOrder { bytecode, ..call_order(self.assignment, work_dir, self.python)? })
    }
}

/// Returns `None` if the task calls no function.
pub fn call_order<'a>(
    assignment: &'a Assignment,
    work_dir: &'a WorkDir,
    python: Option<&'a Python>,
) -> Option<CallOrder<'a>> {
    let Work::Function { target, args } = &assignment.run else { return None };
    Some(CallOrder {
        function: target,
        args: serde_json::from_str(&args.0).ok()?,
        root: work_dir.files.to_str()?,
        folders: Python::import_folders(python),
        bytecode: None,
        preload: python.map_or(&[], |python| &python.preload),
    })
}

impl Display for CallOrder<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

fn uv_settings(assignment: &Assignment) -> Vec<(&String, &String)> {
    assignment.env.iter().filter(|(name, _)| name.starts_with("UV_")).collect()
}
