//! What a cluster would hold for a workflow, as `finback run` finds it on this machine.

use crate::ui::printable;
use crate::workflow_file::{SourceFile, is_workflow};
use anyhow::{Context, bail};
use finback_api::PoolSize;
use finback_core::{Digest, SecretString};
use finback_master::{Clearance, Handle, WorkerFilter};
use finback_wire::Profile;
use finback_workflow::{Name, Project, Workflow};
use ring::hmac;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

pub struct LocalNeeds {
    /// Those that its tasks call, and so on.
    pub called: Vec<Workflow>,
    pub secrets: BTreeMap<String, SecretString>,
    pools: BTreeSet<String>,
    /// Earlier runs may have left results or versions of packages for it.
    pub uses_cache: bool,
}

impl LocalNeeds {
    /// Called workflows are files in `folder`, and secrets are variables of their names.
    pub fn of(workflow: &Workflow, folder: &Path) -> anyhow::Result<Self> {
        let mut called = Vec::<Workflow>::new();
        let mut wanted = workflow.called().into_iter().cloned().collect::<Vec<_>>();
        while let Some(name) = wanted.pop() {
            if called.iter().all(|known| known.name != name) {
                called.push(find(&name, folder)?);
                wanted.extend(called.last().into_iter().flat_map(Workflow::called).cloned());
            }
        }
        let all = || called.iter().chain([workflow]);
        let secrets = all().flat_map(|workflow| &workflow.secrets).map(|name| {
            let value = std::env::var(name).ok();
            Ok((name.clone(), SecretString(value.with_context(|| format!("`finback run` takes the secret `{name}` from the variable of that name, which is not set"))?)))
        });
        let secrets = secrets.collect::<anyhow::Result<_>>()?;
        let pools = all().flat_map(Workflow::pools).map(str::to_owned).collect();
        let uses_cache = all().any(Workflow::uses_cache);
        Ok(Self { called, secrets, pools, uses_cache })
    }

    /// A pool whose size is not given has one place, which no real one has fewer than.
    pub async fn lend(
        self,
        master: &Handle,
        pool_sizes: &[(String, u32)],
        data: &Path,
    ) -> anyhow::Result<()> {
        for (name, value) in self.secrets {
            let version = if self.uses_cache { version_of(&value, data)? } else { Digest([0; 32]) };
            master.secrets.lend(name, value, version).await?;
        }
        for name in self.pools {
            let size = pool_sizes.iter().rfind(|(given, _)| *given == name).map_or(1, |&(_, size)| size);
            master.pools.set(name, PoolSize { size, only_new: false }).await?;
        }
        for workflow in self.called {
            master.workflows.lend(workflow).await?;
        }
        Ok(())
    }
}

/// A keyed hash, so that a run's database does not help to guess the value.
fn version_of(value: &SecretString, data: &Path) -> anyhow::Result<Digest> {
    let file = data.join("local-key");
    let key = finback_files::read_or_create_secret(&file)
        .with_context(|| format!("cannot use {}", file.display()))?;
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.digest().0), value.0.as_bytes());
    Ok(Digest::of(tag.as_ref()))
}

fn find(name: &Name, folder: &Path) -> anyhow::Result<Workflow> {
    if !name.project.is_default() {
        bail!(
            "a task calls `{name}` of the project `{}`, which only a cluster has; use `finback submit`",
            name.project
        );
    }
    let name = &*name.local;
    let mut files: Vec<_> = std::fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| is_workflow(path))
        .collect();
    files.sort_by_key(|file| (file.file_stem() != Some(name.as_ref()), file.clone()));
    for source in files.iter().filter_map(|file| SourceFile::read(file).ok()) {
        match source.parse() {
            Ok(workflow) if *workflow.name.local == *name => return Ok(workflow),
            Err(invalid) if source.default_name == name => return Err(invalid.into()),
            _ => {}
        }
    }
    bail!("a task calls the workflow `{name}`, and no valid file in {} has that name", folder.display())
}

/// A task meant for another machine must neither run here by surprise nor wait for ever.
pub fn check_fits(workflow: &Workflow, here: &Profile) -> anyhow::Result<()> {
    let clearances = Arc::new([(Project::DEFAULT, Clearance::Full)].into());
    let lack = |settings| {
        let filter = WorkerFilter::of(&Project::DEFAULT, settings);
        let labels: Vec<_> = filter.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if filter.has_labels(here, &clearances) {
            filter.lack(here, &clearances).map(|lack| format!("that {lack}"))
        } else {
            Some(format!("with {}", labels.join(", ")))
        }
    };
    let lacks: Vec<_> = workflow.settings.iter().map(lack).collect();
    let mut on_workers = workflow.tasks.iter().filter(|task| task.action.needs_worker());
    match on_workers.find_map(|task| Some((task, lacks[task.settings as usize].as_ref()?))) {
        Some((task, lack)) => bail!(
            "task `{}` is for a worker {lack}; submit the workflow to a cluster, or run it here all the same with --ignore-labels",
            printable(&task.name)
        ),
        None => Ok(()),
    }
}
