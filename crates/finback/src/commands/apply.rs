//! `finback apply`: storing workflows, and showing what that changes.

use crate::Exit;
use crate::arguments::zone_name;
use crate::client::Client;
use crate::origin::Source;
use crate::ui::starts::{TRIGGERS_OFF, schedule_line, trigger_line};
use crate::ui::{self, printable};
use crate::workflow_file::{self, SourceFile};
use anyhow::{bail, ensure};
use bytesize::ByteSize;
use console::style;
use finback_api::{Application, Applied, Change, FileOrigin, WorkflowFile};
use finback_workflow::Workflow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

const DIFF_LINES_SHOWN: usize = 200;
/// Longer files are not compared, since the time for that can grow with the square of their lines.
const MAX_LINES_COMPARED: usize = 10_000;

#[derive(clap::Args)]
pub struct Apply {
    /// Workflow files, folders with some in or below them, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Delete the workflows that were last applied from these folders of the same source, and are no longer there
    #[arg(long)]
    prune: bool,
    /// A name for where the files are kept [default: the Git remote, or else this machine]
    #[arg(long, env = "FINBACK_SOURCE", value_name = "NAME")]
    source: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A file that has been read and parsed.
struct Found {
    source: SourceFile,
    workflow: Workflow,
    origin: Option<FileOrigin>,
}

impl Apply {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let sources = self.sources()?;
        let Some(found) = self.read(&sources)? else {
            ui::note("nothing was applied");
            return Ok(Exit::BadInput);
        };
        let mut files_by_name = HashMap::new();
        for Found { source, workflow, .. } in &found {
            if let Some(other) = files_by_name.insert(&workflow.name, &source.label) {
                bail!(
                    "{other} and {} both define `{}`; give one another `name`",
                    source.label,
                    workflow.name
                );
            }
        }
        let needs_zone = found.iter().any(|it| it.workflow.lacks_zone());
        let mut application = Application {
            workflows: Vec::new(),
            timezone: needs_zone.then(zone_name).transpose()?,
            dry_run: self.dry_run,
            commit: self.commit(&sources),
            prune: self.folders_to_prune(&sources)?,
            by: None,
        };
        for Found { source, workflow, origin } in found {
            source.warn_of_unshipped_files(&workflow);
            let draft = source.pack_files(&workflow)?;
            if !self.dry_run
                && let Some(draft) = &draft
            {
                client.upload(draft).await?;
            }
            let files = draft.map(|draft| draft.blob());
            application.workflows.push(WorkflowFile {
                source: source.text,
                default_name: Some(source.default_name),
                files,
                replaces: None,
                origin,
            });
        }

        if self.prune {
            check_gone(&application, &sources, client).await?;
        }
        let outcomes = client.apply(&application).await?;
        if self.json {
            ui::print_json(&outcomes)?;
        } else {
            for (index, applied) in outcomes.iter().enumerate() {
                ui::print(describe(applied, application.workflows.get(index)).join("\n"))?;
            }
        }
        if self.dry_run {
            ui::note("this was a dry run, so nothing was changed");
        }
        Ok(Exit::Success)
    }

    /// The source of each path. Standard input has none.
    fn sources(&self) -> anyhow::Result<Vec<Option<Source>>> {
        let mut by_folder = HashMap::<_, Source>::new();
        let mut sources = Vec::new();
        for path in &self.paths {
            if !(path.is_dir() || path.is_file()) || path.starts_with("/dev") {
                ensure!(
                    !self.prune,
                    "{} is no folder and no file, so nothing was applied or pruned",
                    path.display()
                );
                sources.push(None);
                continue;
            }
            let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
            let source =
                by_folder.get(folder).cloned().map_or_else(|| Source::of(path, self.source.as_deref()), Ok);
            sources.push(match source {
                Ok(source) => Some(by_folder.entry(folder).or_insert(source).clone()),
                Err(error) if self.prune => {
                    return Err(error.context("cannot tell which repository this is; name it with --source"));
                }
                // The workflows keep the origins that they have.
                Err(_) => None,
            });
        }
        Ok(sources)
    }

    /// The commit, if all of the paths are of one.
    fn commit(&self, sources: &[Option<Source>]) -> Option<String> {
        let mut by_folder = HashMap::new();
        for (path, source) in self.paths.iter().zip(sources) {
            let folder = if path.is_dir() { Some(&**path) } else { path.parent() };
            by_folder.entry(folder).or_insert_with(|| source.as_ref()?.commit(path));
        }
        let commits: BTreeSet<_> = by_folder.into_values().collect::<Option<_>>()?;
        // One with changes sorts after the same one without.
        commits.last().filter(|last| commits.iter().all(|commit| last.starts_with(commit))).cloned()
    }

    fn folders_to_prune(&self, sources: &[Option<Source>]) -> anyhow::Result<Vec<FileOrigin>> {
        if !self.prune {
            return Ok(Vec::new());
        }
        ensure!(
            self.paths.iter().any(|path| path.is_dir()),
            "--prune needs a folder, since only that shows which files are gone"
        );
        self.paths
            .iter()
            .zip(sources)
            .filter_map(|(path, source)| Some(source.as_ref()?.origin(path)))
            .collect()
    }

    /// Reads and parses all the files. If any is invalid, it prints every file's errors and returns `None`.
    fn read(&self, sources: &[Option<Source>]) -> anyhow::Result<Option<Vec<Found>>> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut is_valid = true;
        for (path, kept_in) in self.paths.iter().zip(sources) {
            let files = workflow_file::in_path(path)?;
            ensure!(
                !files.is_empty(),
                "there is no *.yaml or *.yml file, and no *.py with a @workflow, in {}",
                path.display()
            );
            for file in files {
                let is_new = seen.insert(file.canonicalize().unwrap_or(file.clone()));
                if !is_new {
                    continue;
                }
                let source = SourceFile::read(&file)?;
                match source.parse() {
                    Ok(workflow) => {
                        let origin = kept_in.as_ref().map(|it| it.origin(&file)).transpose()?;
                        found.push(Found { source, workflow, origin });
                    }
                    Err(invalid) => {
                        ui::note(invalid);
                        is_valid = false;
                    }
                }
            }
        }
        Ok(is_valid.then_some(found))
    }
}

/// Refuses to prune a workflow whose file is still there. That may have a fault that makes it look like no workflow.
async fn check_gone(
    application: &Application,
    sources: &[Option<Source>],
    client: &Client,
) -> anyhow::Result<()> {
    let taken: HashSet<_> = application.workflows.iter().filter_map(|file| file.origin.as_ref()).collect();
    for applied in client.apply(&Application { dry_run: true, ..application.clone() }).await? {
        let Some(origin) = applied.origin.filter(|origin| !taken.contains(origin)) else { continue };
        if let Some(path) =
            sources.iter().flatten().filter_map(|it| it.path_of(&origin)).find(|path| path.exists())
        {
            bail!(
                "`{}` is from {}, which is still there, but is invalid, hidden or ignored; mend or remove that file, or delete the workflow; nothing was applied",
                applied.name,
                path.display()
            );
        }
    }
    Ok(())
}

fn describe(applied: &Applied, file: Option<&WorkflowFile>) -> Vec<String> {
    let name = printable(&applied.name);
    let version = applied.version;
    let mut lines = vec![match applied.change {
        Change::Created => format!("{}   {name}, version {version}", style("created").green()),
        Change::Updated => {
            format!("{}   {name}, version {} to {version}", style("updated").yellow(), version - 1)
        }
        Change::Pruned => format!("{}    {name}; its runs stay", style("pruned").red()),
        Change::Unchanged => format!("{} {name}, version {version}", style("unchanged").dim()),
    }];
    if let Some((previous, file)) = applied.previous.as_ref().zip(file) {
        let normalize = |source: &str| source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let old = normalize(&previous.source);
        let new = normalize(&file.source);
        let diff = diff(&old, &new);
        lines.extend(diff.lines().take(DIFF_LINES_SHOWN).map(|line| {
            match (line.chars().next(), style(printable(line))) {
                (Some('+'), line) => format!("  {}", line.green()),
                (Some('-'), line) => format!("  {}", line.red()),
                (_, line) => format!("  {}", line.dim()),
            }
        }));
        if diff.lines().count() > DIFF_LINES_SHOWN {
            lines.push("  and more".into());
        }
        if previous.files != file.files {
            lines.push(file.files.map_or("  it no longer has files".into(), |blob| {
                format!("  its files have changed, and are now {}", ByteSize(blob.bytes))
            }));
        }
        if let Some(before) = &previous.timezone
            && let Some(now) = &applied.schedule
            && applied.schedules.iter().all(|schedule| schedule.timezone != *before)
        {
            lines.push(format!("  its time zone changes from {before} to {}", now.timezone));
        }
    }
    if applied.change != Change::Unchanged {
        lines.extend(applied.schedules.iter().map(|schedule| {
            format!("  {}", schedule_line(schedule, applied.paused || applied.triggers_off))
        }));
        lines.extend(applied.triggers.iter().map(|trigger| format!("  {}", trigger_line(trigger))));
    }
    if applied.triggers_off
        && applied.change != Change::Unchanged
        && !(applied.schedules.is_empty() && applied.triggers.is_empty())
    {
        lines.push(format!("  {TRIGGERS_OFF}"));
    }
    for warning in &applied.warnings {
        lines.push(format!("  {} {}", style("warning:").yellow().bold(), printable(warning)));
    }
    lines
}

fn diff(old: &str, new: &str) -> String {
    if [old, new].iter().any(|text| text.lines().count() > MAX_LINES_COMPARED) {
        return "it is too long to compare".into();
    }
    let patch = diffy::DiffOptions::new().set_context_len(2).create_patch(old, new).to_string();
    // The first two lines of a patch only name the files, so they are dropped.
    patch.split_inclusive('\n').skip(2).collect()
}
