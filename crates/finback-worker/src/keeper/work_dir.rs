//! The folder in which an attempt works.

use crate::folder::Folder;
use crate::spawn::make_and_enter;
use finback_wire::{Assignment, NotStarted, Workspace};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub struct WorkDir {
    /// The process's current folder.
    pub dir: PathBuf,
    /// The attempt's own folder, or else its run's.
    pub run_dir: PathBuf,
    /// Where the workflow's files are. That is `run_dir`, unless the run works in a folder of the user's.
    pub files: PathBuf,
    /// The folder that must be given to the task's user, if that is not the worker's.
    pub hand_over: Option<PathBuf>,
}

pub fn worker_fault<E: Into<std::io::Error>>(doing: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::WorkerFault(format!("cannot {doing}: {}", error.into()))
}

/// Whether the task works in its run's shared folder, or has files there.
pub fn uses_run_folder(assignment: &Assignment) -> bool {
    let works_there =
        assignment.dir.as_deref().map(Path::new).is_none_or(|dir| dir.is_relative() && !dir.starts_with("~"));
    let has_files = !assignment.inputs.is_empty() || assignment.has_artifacts();
    assignment.workspace != Workspace::Own && (works_there || has_files)
}

/// Makes the task's folder the keeper's current one, which the child inherits. That is safe, since no other thread of
/// the keeper uses a relative path.
///
/// The folder of another user's task is not entered here, since the way to it may lead through that user's links. The
/// launcher enters it, with that user's rights.
pub fn enter(
    assignment: &Assignment,
    home: Option<&OsStr>,
    is_other_user: bool,
    folder: &Folder,
) -> Result<WorkDir, NotStarted> {
    let run_dir = match (&assignment.workspace, assignment.env.get("FINBACK_RUN_DIR")) {
        // The agent has made this folder, and has given it to the task's user.
        (Workspace::Own, Some(own)) => PathBuf::from(own),
        _ => folder.run(assignment.id.run),
    };
    let wanted = Path::new(assignment.dir.as_deref().unwrap_or_default());
    let dir: PathBuf = match (wanted.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => run_dir.join(wanted),
    };
    let dir: PathBuf = dir.components().collect();
    let enter = || {
        if is_other_user {
            return Ok(());
        }
        make_and_enter(&dir, assignment.folders_to_make)
    };
    let mut entered = enter();
    let may_be_missing = is_other_user || entered.is_err() || assignment.has_artifacts();
    if may_be_missing && uses_run_folder(assignment) {
        folder.create_run(assignment.id.run).map_err(worker_fault("make the run's folder"))?;
        entered = enter();
    }
    entered.map_err(|error| {
        NotStarted::TaskFault(format!("cannot enter the folder {}: {error}", dir.display()))
    })?;
    let files = assignment.env.get("FINBACK_RUN_DIR").map_or(run_dir.clone(), PathBuf::from);
    Ok(WorkDir { dir, files, hand_over: uses_run_folder(assignment).then(|| run_dir.clone()), run_dir })
}
