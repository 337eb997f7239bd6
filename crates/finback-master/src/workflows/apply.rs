//! Checking workflows against what is stored, before they are applied. This blocks.

use crate::Error;
use crate::clock::now;
use crate::objects::Blobs;
use crate::runs::submission::parse;
use finback_api::{Application, Applied, Change, WorkflowFile};
use finback_engine::{Definition, Inventory, Network, NewVersion, VersionRecord};
use finback_store::Reader;
use finback_workflow::kind::Kind;
use finback_workflow::schedule::{time_zone, zone_name};
use finback_workflow::{Name, Project, Workflow, limits};
use jiff::tz::TimeZone;
use std::collections::HashSet;
use std::sync::Arc;

/// An application whose files have been read.
pub struct Parsed {
    project: Project,
    files: Vec<ParsedFile>,
    commit: Option<String>,
    by: Option<String>,
}

struct ParsedFile {
    workflow: Arc<Workflow>,
    /// Its `files` are those that have been checked.
    file: WorkflowFile,
    timezone: Option<String>,
    /// It is told only after the faults of an edit, which say more.
    files_fault: Option<Error>,
}

/// What the engine has.
pub struct Stored {
    pub inventory: Inventory,
    pub network: Network,
    /// The workflows that are to go unless the application has them.
    pub prunable: Vec<Definition>,
}

pub struct Checked {
    pub versions: Vec<NewVersion>,
    pub pruned: Vec<Name>,
    /// What to tell the user of each of `versions`, and then of `pruned`.
    pub outcomes: Vec<Applied>,
}

pub fn parse_all(
    application: Application,
    project: &Project,
    blobs: &Blobs,
    kinds: &[Kind],
) -> Result<Parsed, Error> {
    check_origins(&application)?;
    let Application { workflows, timezone, dry_run, commit, by, .. } = application;
    let mut files = Vec::new();
    let mut names = HashSet::new();
    for mut file in workflows {
        // A workflow that is written anew has no file to be named after, so it must name itself.
        let default_name = file.default_name.as_deref().or((file.replaces == Some(0)).then_some(""));
        let mut workflow = parse(project, &file.source, default_name, kinds)?;
        if !names.insert(workflow.name.clone()) {
            let name = workflow.name;
            return Err(Error::Invalid(format!("two workflows are named `{name}`; give one another `name`")));
        }
        let timezone = fill_zone(&mut workflow, timezone.as_deref())?;
        let mut files_fault = None;
        if !dry_run {
            match blobs.check_files(&mut workflow, file.files) {
                Ok(files) => file.files = files,
                Err(fault) => files_fault = Some(fault),
            }
        }
        files.push(ParsedFile { workflow: Arc::new(workflow), file, timezone, files_fault });
    }
    Ok(Parsed { project: project.clone(), files, commit, by })
}

fn check_origins(Application { workflows, commit, prune, .. }: &Application) -> Result<(), Error> {
    if workflows.is_empty() && !prune.is_empty() {
        return Err(Error::Invalid(
            "nothing is pruned without a workflow to apply; use `finback delete`".into(),
        ));
    }
    let origins = workflows.iter().filter_map(|file| file.origin.as_ref()).chain(prune);
    let mut texts = origins.flat_map(|origin| [&origin.source, &origin.path]).chain(commit);
    if prune.len() > limits::WORKFLOWS_PER_APPLY || texts.any(|text| text.len() > limits::PATH_BYTES) {
        return Err(Error::Invalid(format!(
            "a source, a path or a commit has at most {} bytes",
            limits::PATH_BYTES
        )));
    }
    Ok(())
}

/// Gives the zone to whatever names none. Returns the zone that the version is stored with.
fn fill_zone(workflow: &mut Workflow, timezone: Option<&str>) -> Result<Option<String>, Error> {
    if !workflow.lacks_zone() {
        return Ok(workflow.zone_name().map(str::to_owned));
    }
    let zone = timezone.map_or_else(|| Ok(TimeZone::system()), time_zone).map_err(Error::Invalid)?;
    let unnamed = || {
        Error::Invalid(format!("the master's time zone has no name; give `{}` a `timezone`", workflow.name))
    };
    let name = zone_name(&zone).ok_or_else(unnamed)?;
    workflow.fill_zone(&name);
    Ok(Some(name))
}

pub fn check(parsed: Parsed, stored: Stored, reader: &Reader) -> Result<Checked, Error> {
    let Parsed { project, files, commit, by } = parsed;
    let Stored { mut inventory, mut network, mut prunable } = stored;
    let names: HashSet<_> = files.iter().map(|it| &it.workflow.name).collect();
    prunable.retain(|definition| !names.contains(&definition.workflow.name));
    for Definition { workflow, .. } in &prunable {
        inventory.remove(&workflow.name);
        network.remove(&workflow.name);
    }
    let variables = network.projects.variables(&project).clone();
    for ParsedFile { workflow, .. } in &files {
        workflow.check_variables(&variables).map_err(Error::Invalid)?;
        inventory.add(workflow.with_variables(&variables).map_or(workflow.clone(), Arc::new));
        network.add(workflow.clone());
    }
    network.check(&project).map_err(Error::Conflict)?;

    let now = now().wall;
    let mut checked = Checked { versions: Vec::new(), pruned: Vec::new(), outcomes: Vec::new() };
    for mut parsed in files {
        let previous = reader.version(&parsed.workflow.name, None)?;
        let (change, number) = compare(&parsed, previous.as_ref(), reader)?;
        if let Some(fault) = parsed.files_fault.take() {
            return Err(fault);
        }
        let ParsedFile { workflow, file, timezone, .. } = parsed;
        let definition = Definition { version: number, workflow: workflow.clone(), files: None };
        let schedules = definition.schedule_statuses(|_| Some(now));
        checked.outcomes.push(Applied {
            previous: previous.filter(|_| change == Change::Updated).map(Into::into),
            schedule: schedules.first().cloned(),
            schedules,
            triggers: definition.trigger_statuses(&[]),
            warnings: inventory.warnings(&workflow, now),
            ..outcome(&definition, change)
        });
        let WorkflowFile { source, files, origin, .. } = file;
        let record = VersionRecord {
            number,
            applied_at: now,
            by: by.clone(),
            commit: commit.clone(),
            source,
            timezone,
            files,
        };
        let record = (change != Change::Unchanged).then_some(record);
        checked.versions.push(NewVersion { workflow, record, provenance: origin.map(Into::into) });
    }
    let dependencies = if prunable.is_empty() { Vec::new() } else { inventory.dependencies() };
    for definition in prunable {
        let name = definition.workflow.name.clone();
        let users = dependencies.iter().filter(|it| it.project.is_none() && *it.on == *name.local);
        let users = users.map(|it| format!("`{}` still needs it", it.workflow));
        let sharers = network.projects.sharers(&name).into_iter().flatten();
        let warnings = users.chain(sharers.map(|other| format!("it is shared with `{other}`"))).collect();
        checked.outcomes.push(Applied { warnings, ..outcome(&definition, Change::Pruned) });
        checked.pruned.push(name);
    }
    Ok(checked)
}

fn outcome(definition: &Definition, change: Change) -> Applied {
    Applied {
        name: definition.workflow.name.to_string(),
        change,
        version: definition.version,
        previous: None,
        schedule: None,
        schedules: Vec::new(),
        triggers: Vec::new(),
        paused: false,
        triggers_off: false,
        warnings: Vec::new(),
        origin: None,
    }
}

/// What the file does to its workflow, and the number of its version.
fn compare(
    parsed: &ParsedFile,
    previous: Option<&VersionRecord>,
    reader: &Reader,
) -> Result<(Change, u32), Error> {
    let ParsedFile { workflow, file, timezone, .. } = parsed;
    if let Some(base) = file.replaces {
        check_edit(workflow, file.default_name.as_deref(), base, reader)?;
    }
    // The same file, saved by another editor, is no new version.
    let lines = |source: &'_ str| source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(match previous {
        None => (Change::Created, reader.last_version(&workflow.name)? + 1),
        Some(it)
            if (lines(&it.source), &it.timezone, it.files) == (lines(&file.source), timezone, file.files) =>
        {
            (Change::Unchanged, it.number)
        }
        Some(it) => (Change::Updated, it.number + 1),
    })
}

/// An edit of the stored text must undo nobody else's, and comes with no files of its own.
fn check_edit(edited: &Workflow, name: Option<&str>, base: u32, reader: &Reader) -> Result<(), Error> {
    let stored = reader.version(&edited.name, None)?;
    let refusal = match (base, &stored) {
        (1.., _) if name.is_some_and(|name| *name != *edited.name.local) => {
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
