//! Choosing the versions of an environment's Python and packages.

use crate::lock::Lock;
use crate::uv::{self, Uv, Variables};
use anyhow::Context;
use finback_core::{RunId, TaskKey};
use finback_workflow::PythonEnvironment;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

const LISTING: [&str; 2] = ["--no-header", "--no-annotate"];

#[derive(Serialize, Deserialize)]
pub struct Resolve {
    pub wanted: PythonEnvironment,
    pub run: RunId,
    /// The task's own variables for `uv`.
    pub settings: Vec<(String, String)>,
    pub user_folder: PathBuf,
    /// Where the workflow's files are.
    pub files: PathBuf,
}

impl Resolve {
    /// Returns the lock. Those who ask while another process is at it take its answer.
    pub fn run(&self, variables: &Variables) -> anyhow::Result<String> {
        let name = TaskKey::of(&serde_json::json!([self.run, self.wanted, self.settings]).to_string());
        let answer = self.user_folder.join(format!("{name}.resolved"));
        let answered_at = || answer.metadata().and_then(|found| found.modified()).ok();
        let earlier = answered_at();
        let _turn = uv::take_turn(&answer.with_extension("lock"))?;
        if answered_at() != earlier {
            return Ok(fs::read_to_string(answer)?);
        }
        let draft = tempfile::tempdir_in(&self.user_folder)?;
        let files = if self.wanted.reads_files() { &self.files } else { draft.path() };
        let lock = self.resolve(&Uv::find(variables, files)?, &draft.path().join("environment"))?;
        fs::write(draft.path().join("answer"), &lock)?;
        fs::rename(draft.path().join("answer"), answer)?;
        Ok(lock)
    }

    /// An empty environment is made first, which has `uv` choose a Python, and fetch it if need be.
    fn resolve(&self, uv: &Uv, environment: &Path) -> anyhow::Result<String> {
        let PythonEnvironment { version, packages, requirements, project } = &self.wanted;
        let mut make = uv.command(&["venv", "--quiet"]);
        match project {
            Some(project) => {
                uv.read(&format!("{project}/pyproject.toml"))?;
                make.arg(format!("--project={project}"))
            }
            None => make.arg("--no-project"),
        };
        uv::run(
            make.args(version.iter().map(|it| format!("--python={it}"))).arg(environment),
            "find that Python",
        )?;
        let version = version.clone().map_or_else(|| version_of(environment), Ok)?;

        let mut list =
            uv.command(&["pip", "compile", "--universal", "--generate-hashes", "--python-version", &version]);
        match (project, requirements) {
            (Some(project), _) if has_own_lock(&self.files, project) => {
                list = uv.command(&["export", "--locked", "--no-dev", "--no-emit-project"]);
                list.arg(format!("--project={project}"))
            }
            (Some(project), _) => {
                list.arg(format!("--project={project}")).arg(format!("./{project}/pyproject.toml"))
            }
            (None, Some(file)) => {
                uv.read(file)?;
                list.arg(format!("./{file}"))
            }
            (None, None) => &mut list,
        };
        if project.is_none() {
            list.arg("-").stdin(uv::input(&packages.join("\n"))?);
        }
        let requirements =
            uv::run(list.args(LISTING).arg("--python").arg(environment), "resolve its packages")?;
        Lock { version: &version, requirements: &requirements }.to_text()
    }
}

pub(crate) fn has_own_lock(files: &Path, project: &str) -> bool {
    files.join(project).join("uv.lock").exists()
}

/// The first two numbers, since workers may have different patch releases.
fn version_of(environment: &Path) -> anyhow::Result<String> {
    let settings = fs::read_to_string(environment.join("pyvenv.cfg"))?;
    let version = settings.lines().find_map(|line| line.strip_prefix("version_info = "));
    let numbers = version.context("uv names no version of Python; upgrade it")?.split('.');
    Ok(numbers.take(2).collect::<Vec<_>>().join("."))
}
