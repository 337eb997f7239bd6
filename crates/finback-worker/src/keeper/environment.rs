//! The settings under which tasks start, and the user and the variables that one task gets from them.

use super::Setup;
use super::spawner::Job;
use super::work_dir::WorkDir;
use crate::containers::{ENGINE_VARIABLE, Engine};
use crate::launcher::{self, Account};
use crate::spawn::variable;
use finback_wire::{NotStarted, Work};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::path::{Path, PathBuf};

/// How the agent wants tasks started.
#[derive(Default)]
pub struct StartSettings {
    /// The variables that tasks inherit, by name.
    environment: BTreeMap<OsString, Inherited>,
    /// The users that tasks may run as. The worker's own comes first.
    users: Vec<String>,
    pub cgroup: Option<PathBuf>,
    pub python: PathBuf,
}

struct Inherited {
    value: OsString,
    /// The variable as `NAME=value`. It is formatted once, and not for each task.
    entry: CString,
}

/// A task's variables: those that are set for it, and those that it inherits from the worker.
pub struct Environment<'a> {
    own: BTreeMap<&'a str, OsString>,
    settings: &'a StartSettings,
    is_other_user: bool,
}

impl StartSettings {
    pub fn new(Setup { environment, users, cgroup, python, .. }: Setup) -> Self {
        let entries = environment.into_iter().filter_map(|(name, value)| {
            let entry = variable(&name, &value).ok()?;
            Some((name, Inherited { value, entry }))
        });
        Self { environment: entries.collect(), users, cgroup, python }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(|inherited| inherited.value.as_os_str())
    }

    /// All of the worker's variables, as `NAME=value`.
    pub fn entries(&self) -> Vec<&CStr> {
        self.environment.values().map(|inherited| inherited.entry.as_c_str()).collect()
    }

    pub fn container_engine(&self) -> Result<Engine, NotStarted> {
        Engine::find(self.get(ENGINE_VARIABLE), self.get("PATH")).map_err(NotStarted::TaskFault)
    }

    /// Looks up the account that a task is to run as. Returns `None` for the worker's own user.
    pub fn account(&self, name: Option<&str>) -> Result<Option<Account>, NotStarted> {
        crate::accounts::find(name, &self.users).map_err(NotStarted::TaskFault)
    }
}

impl<'a> Environment<'a> {
    pub fn new(
        Job { assignment, settings, .. }: &'a Job,
        account: Option<&Account>,
        work_dir: &WorkDir,
        outputs_file: &Path,
    ) -> Self {
        let mut own: BTreeMap<&str, OsString> = BTreeMap::new();
        own.insert("PWD", work_dir.dir.clone().into());
        own.insert("FINBACK_OUTPUT", outputs_file.into());
        own.insert("FINBACK_RUN_DIR", work_dir.run_dir.clone().into());
        if let Some(Account { name, home, .. }) = account {
            own.extend([("USER", name.into()), ("LOGNAME", name.into()), ("HOME", home.into())]);
        }
        if let (Work::Kind { .. }, Some(timeout)) = (&assignment.run, assignment.timeout) {
            own.insert(launcher::TIMEOUT_VARIABLE, timeout.as_secs().to_string().into());
        }
        for (name, value) in &assignment.env {
            own.insert(name, value.into());
        }
        Self { own, settings, is_other_user: account.is_some() }
    }

    /// The variables that are set for this task, as `NAME=value`.
    pub fn own_entries(&self) -> nix::Result<Vec<CString>> {
        self.own.iter().map(|(name, value)| variable(name, value)).collect()
    }

    /// The variables that the task inherits, as `NAME=value`.
    pub fn inherited_entries(&self) -> impl Iterator<Item = &CString> {
        self.inherited().map(|(_, inherited)| &inherited.entry)
    }

    fn inherited(&self) -> impl Iterator<Item = (&OsString, &Inherited)> {
        self.settings.environment.iter().filter(|(name, _)| {
            let name = name.to_string_lossy();
            !self.own.contains_key(&*name) && self.may_inherit(&name)
        })
    }

    /// The worker's other variables may hold credentials that are not for another user.
    fn may_inherit(&self, name: &str) -> bool {
        !self.is_other_user || matches!(name, "PATH" | "LANG" | "TZ") || name.starts_with("LC_")
    }

    pub fn own(&self) -> impl Iterator<Item = (&'a str, &OsStr)> {
        self.own.iter().map(|(&name, value)| (name, value.as_os_str()))
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        let inherited = || self.settings.get(name).filter(|_| self.may_inherit(name));
        self.own.get(name).map(OsString::as_os_str).or_else(inherited)
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<OsString>) {
        self.own.insert(name, value.into());
    }

    pub fn set_default(&mut self, name: &'a str, value: impl Into<OsString>) {
        self.own.entry(name).or_insert(value.into());
    }

    /// Puts folders at the start of a search path.
    pub fn prepend(&mut self, name: &'a str, folders: impl IntoIterator<Item = PathBuf>) {
        let mut parts: Vec<OsString> = folders.into_iter().map(OsString::from).collect();
        if !parts.is_empty() {
            parts.extend(self.get(name).filter(|rest| !rest.is_empty()).map(OsStr::to_owned));
            self.set(name, parts.join(OsStr::new(":")));
        }
    }

    pub fn pairs(&self) -> Vec<(OsString, OsString)> {
        let inherited = self.inherited().map(|(name, inherited)| (name.clone(), inherited.value.clone()));
        let own = self.own.iter().map(|(name, value)| (name.into(), value.clone()));
        inherited.chain(own).collect()
    }
}
