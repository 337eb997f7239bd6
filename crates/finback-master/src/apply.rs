//! Storing workflows. All that takes time happens off the event loop.

use crate::event_loop::now;
use crate::submission::parse;
use crate::{Error, Handle};
use finback_api::{Application, Applied, Change, Version, WorkflowFile};
use finback_engine::{Definition, Engine, Inventory};
use finback_store::Reader;
use finback_workflow::schedule::{time_zone, zone_name};
use finback_workflow::{Workflow, limits};
use jiff::tz::TimeZone;
use std::collections::HashSet;
use std::sync::Arc;

/// One workflow of an application, beside the version that is stored.
struct Candidate {
    workflow: Arc<Workflow>,
    version: Version,
    change: Change,
    previous: Option<Version>,
}

impl Handle {
    pub async fn apply(&self, application: Application) -> Result<Vec<Applied>, Error> {
        if application.workflows.len() > limits::WORKFLOWS_PER_APPLY {
            let limit = limits::WORKFLOWS_PER_APPLY;
            return Err(Error::Invalid(format!(
                "that is more than the limit of {limit} workflows; apply them in parts"
            )));
        }
        self.exclusively(async move |handle| {
            let dry_run = application.dry_run;
            let inventory = handle.with_engine(|engine, _| engine.inventory()).await?;
            let checker = handle.clone();
            let check = move |reader: &Reader| checker.check_application(application, inventory, reader);
            let checked = handle.shared.storage.read(check).await?;
            let store = move |engine: &mut Engine, now| {
                let mut all = Vec::new();
                for (workflow, version, mut applied) in checked {
                    applied.paused = engine.is_paused(&applied.name);
                    if !dry_run && applied.change != Change::Unchanged {
                        engine.define(version, workflow, now);
                    }
                    all.push(applied);
                }
                all
            };
            handle.decide(store).await
        })
        .await
    }

    fn check_application(
        &self,
        Application { workflows, timezone, dry_run, by }: Application,
        mut inventory: Inventory,
        reader: &Reader,
    ) -> Result<Vec<(Arc<Workflow>, Version, Applied)>, Error> {
        let mut candidates = Vec::new();
        let mut names = HashSet::new();
        for file in workflows {
            let candidate = self.candidate(file, timezone.as_deref(), dry_run, reader)?;
            let name = &candidate.workflow.name;
            if !names.insert(name.clone()) {
                return Err(Error::Invalid(format!(
                    "two workflows are named `{name}`; give one another `name`"
                )));
            }
            inventory.add(candidate.workflow.clone());
            candidates.push(candidate);
        }
        let now = now().wall;
        let describe = |Candidate { workflow, version, change, previous }| {
            let definition = Definition { version: version.number, workflow: workflow.clone(), files: None };
            let applied = Applied {
                name: workflow.name.clone(),
                change,
                version: version.number,
                previous,
                schedule: definition.schedule_status(now),
                paused: false,
                warnings: inventory.warnings(&workflow, now),
            };
            (workflow, Version { by: by.clone(), ..version }, applied)
        };
        Ok(candidates.into_iter().map(describe).collect())
    }

    fn candidate(
        &self,
        file: WorkflowFile,
        timezone: Option<&str>,
        dry_run: bool,
        reader: &Reader,
    ) -> Result<Candidate, Error> {
        let mut workflow = parse(&file.source, file.default_name.as_deref())?;
        if let Some(schedule) = workflow.schedule.as_mut().filter(|schedule| schedule.timezone.is_none()) {
            let zone = timezone.map_or_else(|| Ok(TimeZone::system()), time_zone).map_err(Error::Invalid)?;
            let unnamed = || {
                Error::Invalid(format!(
                    "the master's time zone has no name; give `{}` a `timezone`",
                    workflow.name
                ))
            };
            schedule.timezone = Some(zone_name(&zone).ok_or_else(unnamed)?);
        }
        if let Some(base) = file.replaces {
            check_edit(&workflow, file.default_name.as_deref(), base, reader)?;
        }
        let files = if dry_run { file.files } else { self.check_files(&workflow, file.files)? };
        let timezone = workflow.schedule.as_ref().and_then(|schedule| schedule.timezone.clone());
        let previous = reader.version(&workflow.name, None)?;
        // The same file, saved by another editor, is no new version.
        let lines = |source: &'_ str| source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (change, number) = match &previous {
            None => (Change::Created, reader.last_version(&workflow.name)? + 1),
            Some(it)
                if (lines(&it.source), &it.timezone, it.files) == (lines(&file.source), &timezone, files) =>
            {
                (Change::Unchanged, it.number)
            }
            Some(it) => (Change::Updated, it.number + 1),
        };
        let version =
            Version { number, applied_at: now().wall, by: None, source: file.source, timezone, files };
        Ok(Candidate {
            workflow: Arc::new(workflow),
            version,
            change,
            previous: previous.filter(|_| change == Change::Updated),
        })
    }
}

/// An edit of the stored text must undo nobody else's, and comes with no files of its own.
fn check_edit(edited: &Workflow, name: Option<&str>, base: u32, reader: &Reader) -> Result<(), Error> {
    let stored = reader.version(&edited.name, None)?;
    let refusal = match (base, &stored) {
        (1.., _) if name.is_some_and(|name| name != edited.name) => {
            "an edit cannot change the `name`; make a new workflow for that".into()
        }
        (1.., None) => {
            format!("`{}` has been deleted meanwhile; copy your text into a new workflow", edited.name)
        }
        (0, Some(_)) => format!("there is a workflow `{}` already; choose another `name`", edited.name),
        (_, Some(latest)) if latest.number != base => {
            format!("version {} was saved meanwhile, and this would undo it", latest.number)
        }
        _ if reader.workflow(&edited.name)?.map(|it| it.files).unwrap_or_default() != edited.files => {
            "`files` can change only through `finback apply`, which uploads them".into()
        }
        _ => return Ok(()),
    };
    Err(Error::Conflict(refusal))
}
