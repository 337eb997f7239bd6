//! Workflows that are written in Python. Evaluating one gives the same document as a YAML file holds.

use anyhow::{Context, bail};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Deserialize)]
pub struct Evaluated {
    pub document: String,
    /// For each line of the document, the line of the Python file that has led to it.
    pub lines: Vec<u32>,
}

pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

/// Tells a workflow from the other Python files of a folder, which must not be run.
pub fn defines_workflow(text: &str) -> bool {
    let is_decorator = |line: &str| line.starts_with("@workflow") || line.starts_with("@finback.workflow");
    let is_import =
        |line: &str| line.starts_with("from finback import") || line.starts_with("import finback");
    let lines = || text.trim_start_matches('\u{feff}').lines();
    lines().any(is_decorator) && lines().any(is_import)
}

/// Runs the file in the user's Python. What it prints goes to standard error.
pub fn evaluate(path: &Path) -> anyhow::Result<Evaluated> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; see TMPDIR")?;
    let library = finback_python::Root::new(scratch.path().join("python")).library()?;
    let result = scratch.path().join("result");
    let interpreter = match std::env::var_os("VIRTUAL_ENV") {
        Some(_) => PathBuf::from("python3"),
        None => finback_python::default_interpreter().to_owned(),
    };
    let mut command = Command::new(&interpreter);
    command.args([
        "-B",
        "-c",
        "import sys; sys.path[0] = sys.argv[1]; from finback._evaluate import main; main()",
    ]);
    command.args([&library, path, &result]).stdin(Stdio::null()).stdout(std::io::stderr());
    let status =
        command.status().with_context(|| format!("{} needs `python3` on the PATH", path.display()))?;
    match std::fs::read(result) {
        Ok(json) if status.success() => Ok(serde_json::from_slice(&json)?),
        _ => bail!("{} cannot be evaluated", path.display()),
    }
}
