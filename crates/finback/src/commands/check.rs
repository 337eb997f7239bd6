use crate::workflow_file::SourceFile;
use crate::{Exit, ui};
use finback_workflow::{Position, Problem};
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Check {
    /// Workflow files, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Verdict {
    file: String,
    ok: bool,
    problems: Vec<Problem>,
}

impl Check {
    pub fn run(self) -> anyhow::Result<Exit> {
        let mut verdicts = Vec::new();
        for path in &self.files {
            let file = path.display().to_string();
            let (problems, message) = match SourceFile::read(path).map(|source| source.parse()) {
                Ok(Ok(workflow)) => (
                    Vec::new(),
                    format!("{}: ok, {}", ui::printable(&file), ui::count(workflow.tasks.len(), "task")),
                ),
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
            verdicts.push(Verdict { file, ok: problems.is_empty(), problems });
        }
        if self.json {
            ui::print_json(&verdicts)?;
        }
        Ok(if verdicts.iter().all(|verdict| verdict.ok) { Exit::Success } else { Exit::BadInput })
    }
}
