//! `finback check`: reporting the errors in workflow files.

use crate::workflow_file::{SourceFile, in_path};
use crate::{Exit, ui};
use finback_workflow::{Position, Problem};
use jiff::Timestamp;
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Check {
    /// Workflow files, folders of them, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct FileReport {
    file: String,
    ok: bool,
    problems: Vec<Problem>,
}

fn read(
    path: &std::path::Path,
) -> anyhow::Result<Result<finback_workflow::Workflow, crate::workflow_file::Invalid>> {
    let source = SourceFile::read(path)?;
    let parsed = source.parse();
    if let Ok(workflow) = &parsed {
        source.files(workflow)?;
    }
    Ok(parsed)
}

impl Check {
    pub fn run(self) -> anyhow::Result<Exit> {
        let mut reports = Vec::new();
        let files = self.files.iter().map(|path| in_path(path)).collect::<anyhow::Result<Vec<_>>>()?.concat();
        anyhow::ensure!(
            !files.is_empty(),
            "there is no *.yaml or *.yml file to check, and no *.py with a @workflow"
        );
        for path in &files {
            let file = path.display().to_string();
            let (problems, message) = match read(path) {
                Ok(Ok(workflow)) => {
                    for warning in workflow.schedules.iter().flat_map(|it| it.warnings(Timestamp::now())) {
                        ui::note(format_args!("{}: warning: {warning}", ui::printable(&file)));
                    }
                    let tasks = ui::count(workflow.tasks.len(), "task");
                    (Vec::new(), format!("{}: ok, {tasks}", ui::printable(&file)))
                }
                Ok(Err(invalid)) => (invalid.problems().cloned().collect(), invalid.to_string()),
                Err(error) => (
                    vec![Problem::new(Position::START, format!("{error:#}"))],
                    ui::printable_lines(&format!("error: {error:#}")),
                ),
            };
            match (self.json, problems.is_empty()) {
                (true, _) => {}
                (false, true) => ui::print(message)?,
                (false, false) => ui::note(message),
            }
            reports.push(FileReport { file, ok: problems.is_empty(), problems });
        }
        if self.json {
            ui::print_json(&reports)?;
        }
        Ok(if reports.iter().all(|report| report.ok) { Exit::Success } else { Exit::BadInput })
    }
}
