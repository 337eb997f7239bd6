//! The files, folders and cgroup that are made for one attempt.

use super::container::{ENDED_FILE, OUT_OF_MEMORY_FILE, STARTED_FILE};
use super::scratch::{SHARED_MEMORY, Scratch};
use super::spawner::Job;
use super::work_dir::worker_fault;
use crate::cgroups::TaskGroup;
use crate::containers::Container;
use crate::folder::Folder;
use crate::launcher::{Account, LaunchFile};
use finback_wire::{NotStarted, Work};
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

/// Dropping this removes them.
pub struct AttemptResources {
    pub outputs_file: PathBuf,
    pub script_file: PathBuf,
    /// The id of the task's user, if that is not the worker's.
    pub other_user: Option<u32>,
    pub cgroup: Option<TaskGroup>,
    /// This is set for a task that starts through the launcher.
    pub launch_file: Option<LaunchFile>,
    pub container: Option<Container>,
    /// Keeps the task's Python environment from being removed.
    pub environment_hold: Option<File>,
    has_script: bool,
    scratch: Option<Scratch>,
}

impl Drop for AttemptResources {
    fn drop(&mut self) {
        // A script in the scratch folder is removed with that folder.
        if self.has_script && self.scratch.is_none() {
            let _ = fs::remove_file(&self.script_file);
        }
        if let Some(container) = &self.container {
            container.forget();
        }
    }
}

impl AttemptResources {
    pub fn new(
        job: &Job,
        folder: &Folder,
        account: Option<&Account>,
        is_contained: bool,
    ) -> Result<Self, NotStarted> {
        let Job { assignment, settings, incarnation, .. } = job;
        let is_function = matches!(assignment.run, Work::Function { .. });
        let needs_scratch =
            account.is_some() || !assignment.secrets.is_empty() || is_contained || is_function;
        let scratch = needs_scratch.then(|| Scratch::create(*incarnation)).transpose().map_err(|error| {
            NotStarted::TaskFault(format!("cannot make a folder in {SHARED_MEMORY}: {error}"))
        })?;
        let (script_file, outputs_file) = match &scratch {
            Some(scratch) => (scratch.path().join("script"), scratch.path().join("outputs")),
            None => (folder.script(assignment.id), folder.outputs(assignment.id)),
        };
        let cgroups = settings.cgroup.as_ref().filter(|_| !is_contained);
        let cgroup = cgroups.map(|root| TaskGroup::create(root, assignment.id, assignment.resources));
        Ok(Self {
            outputs_file,
            script_file,
            other_user: account.map(|account| account.uid),
            cgroup: cgroup.transpose().map_err(worker_fault("make a cgroup"))?.flatten(),
            launch_file: None,
            container: None,
            environment_hold: None,
            has_script: false,
            scratch,
        })
    }

    /// The folder that holds the script and the outputs.
    pub fn folder(&self) -> &Path {
        self.outputs_file.parent().unwrap_or(&self.outputs_file)
    }

    /// Writes the script, if there is one, and gives all to the task's user.
    pub fn complete(&mut self, script: Option<&str>, account: Option<&Account>) -> Result<(), NotStarted> {
        if let Some(script) = script {
            self.has_script = true;
            fs::write(&self.script_file, script).map_err(worker_fault("write a script file"))?;
            if let Some(account) = account {
                chown(&self.script_file, Some(account.uid), Some(account.gid))
                    .map_err(worker_fault("hand over a script file"))?;
            }
        }
        // The folder is handed over last, since its new owner could put links in it.
        if let (Some(scratch), Some(account)) = (&self.scratch, account) {
            scratch.give_to(account).map_err(worker_fault("hand over a folder"))?;
        }
        Ok(())
    }

    pub fn ran_out_of_memory(&self) -> bool {
        match &self.cgroup {
            Some(group) => group.ran_out_of_memory(),
            None => {
                self.scratch.is_some() && self.folder().join(OUT_OF_MEMORY_FILE).symlink_metadata().is_ok()
            }
        }
    }

    pub fn has_container_started(&self) -> bool {
        self.folder().join(STARTED_FILE).symlink_metadata().is_ok()
    }

    pub fn has_container_ended(&self) -> bool {
        self.folder().join(ENDED_FILE).symlink_metadata().is_ok()
    }
}
