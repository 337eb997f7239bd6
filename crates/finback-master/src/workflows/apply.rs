//! Checking workflows against what is stored, before they are applied. This blocks.

use crate::Error;
use crate::clock::now;
use crate::objects::Blobs;
use crate::runs::submission::parse;
use finback_api::{Application, Applied, Change, WorkflowFile};
use finback_engine::{Definition, Inventory, VersionRecord};
use finback_store::Reader;
use finback_workflow::Workflow;
use finback_workflow::kind::Kind;
use finback_workflow::schedule::{time_zone, zone_name};
use jiff::tz::TimeZone;
use std::collections::HashSet;
use std::sync::Arc;

/// One workflow of an application, beside the version that is stored.
struct Candidate {
    workflow: Arc<Workflow>,
    version: VersionRecord,
    change: Change,
    previous: Option<VersionRecord>,
}

/// A workflow that has been checked, with the version to store and what to tell the user.
pub struct Checked {
    pub workflow: Arc<Workflow>,
    pub version: VersionRecord,
    pub applied: Applied,
}

pub struct Checker<'a> {
    pub reader: &'a Reader,
    pub blobs: &'a Blobs,
    pub kinds: &'a [Kind],
}

impl Checker<'_> {
    pub fn check(
        &self,
        Application { workflows, timezone, dry_run, by }: Application,
        mut inventory: Inventory,
    ) -> Result<Vec<Checked>, Error> {
        let mut candidates = Vec::new();
        let mut names = HashSet::new();
        for file in workflows {
            let candidate = self.candidate(file, timezone.as_deref(), dry_run)?;
            let name = &candidate.workflow.name;
            if !names.insert(name.clone()) {
                return Err(Error::Invalid(format!(
                    "two workflows are named `{name}`; give one another `name`"
                )));
            }
            inventory.add(candidate.workflow.clone());
            candidates.push(candidate);
        }
        inventory.check_triggers().map_err(Error::Conflict)?;
        let now = now().wall;
        let describe = |Candidate { workflow, version, change, previous }| {
            let definition = Definition { version: version.number, workflow: workflow.clone(), files: None };
            let schedules = definition.schedule_statuses(|_| Some(now));
            let applied = Applied {
                name: workflow.name.clone(),
                change,
                version: version.number,
                previous: previous.map(Into::into),
                schedule: schedules.first().cloned(),
                schedules,
                triggers: definition.trigger_statuses(&[]),
                paused: false,
                warnings: inventory.warnings(&workflow, now),
            };
            Checked { workflow, version: VersionRecord { by: by.clone(), ..version }, applied }
        };
        Ok(candidates.into_iter().map(describe).collect())
    }

    fn candidate(
        &self,
        file: WorkflowFile,
        timezone: Option<&str>,
        dry_run: bool,
    ) -> Result<Candidate, Error> {
        // A workflow that is written anew has no file to be named after, so it must name itself.
        let default_name = file.default_name.as_deref().or((file.replaces == Some(0)).then_some(""));
        let mut workflow = parse(&file.source, default_name, self.kinds)?;
        let reader = self.reader;
        let mut filled_zone = None;
        if workflow.lacks_zone() {
            let zone = timezone.map_or_else(|| Ok(TimeZone::system()), time_zone).map_err(Error::Invalid)?;
            let unnamed = || {
                Error::Invalid(format!(
                    "the master's time zone has no name; give `{}` a `timezone`",
                    workflow.name
                ))
            };
            let name = zone_name(&zone).ok_or_else(unnamed)?;
            workflow.fill_zone(&name);
            filled_zone = Some(name);
        }
        if let Some(base) = file.replaces {
            check_edit(&workflow, file.default_name.as_deref(), base, reader)?;
        }
        let files = if dry_run { file.files } else { self.blobs.check_files(&mut workflow, file.files)? };
        let timezone = filled_zone.or_else(|| workflow.zone_name().map(str::to_owned));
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
            VersionRecord { number, applied_at: now().wall, by: None, source: file.source, timezone, files };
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
        (_, Some(latest)) if latest.number != base => return Err(Error::Outdated(latest.number)),
        _ if reader.definition(&edited.name)?.map(|it| it.workflow.files.clone()).unwrap_or_default()
            != edited.files =>
        {
            "`files` can change only through `finback apply`, which uploads them".into()
        }
        _ => return Ok(()),
    };
    Err(Error::Conflict(refusal))
}
