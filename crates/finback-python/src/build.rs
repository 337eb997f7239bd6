//! Installing a lock's packages into an environment.

use crate::lock::Lock;
use crate::resolve::has_own_lock;
use crate::root::{READY, is_ready};
use crate::uv::{self, Uv, Variables};
use finback_workflow::PythonEnvironment;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

/// The lines of a requirements file that say where packages come from. They may hold credentials, so no lock has them.
const SOURCE_OPTIONS: [&str; 6] =
    ["-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index"];

#[derive(Serialize, Deserialize)]
pub struct Build {
    pub wanted: PythonEnvironment,
    pub lock: String,
    pub path: PathBuf,
    /// Where the workflow's files are.
    pub files: PathBuf,
}

impl Build {
    /// Returns when the environment is complete. A build that was cut off is never used, and is made anew.
    pub fn run(&self, variables: &Variables) -> anyhow::Result<()> {
        let _turn = uv::take_turn(&self.path.with_extension("lock"))?;
        if is_ready(&self.path) {
            return Ok(());
        }
        let lock = Lock::parse(&self.lock)?;
        let elsewhere = self.path.parent().unwrap_or(&self.path);
        let uv = Uv::find(variables, if self.wanted.reads_files() { &self.files } else { elsewhere })?;
        eprintln!("[finback: building the environment for Python {}]", lock.version);
        finback_files::remove_all(&self.path)?;
        let mut make = uv.command(&["venv", "--quiet", "--no-project", "--python", lock.version]);
        uv::run(make.arg(&self.path), "find that Python")?;
        if !lock.requirements.is_empty() {
            let mut install = self.install(&uv, &lock)?;
            uv::run(
                install.arg("--compile-bytecode").arg("--python").arg(&self.path),
                "install its packages",
            )?;
        }
        rustix::fs::syncfs(File::open(&self.path)?)?;
        Ok(std::fs::write(self.path.join(READY), &self.lock)?)
    }

    fn install(&self, uv: &Uv, lock: &Lock) -> anyhow::Result<Command> {
        let project = self.wanted.project.as_ref();
        if let Some(project) = project.filter(|project| has_own_lock(&self.files, project)) {
            let mut sync = uv.command(&["sync", "--locked", "--no-dev", "--no-install-project"]);
            sync.arg(format!("--project={project}")).env("UV_PROJECT_ENVIRONMENT", &self.path);
            return Ok(sync);
        }
        let mut install = uv.command(&["pip", "install", "--no-deps", "--requirements", "-"]);
        install.args(project.map(|project| format!("--project={project}")));
        let mut lines = vec![lock.requirements.to_owned()];
        if let Some(file) = &self.wanted.requirements {
            let text = uv.read(file)?;
            let names_a_source = |line: &&str| SOURCE_OPTIONS.iter().any(|option| line.starts_with(option));
            lines.extend(
                text.trim_start_matches('\u{feff}').lines().filter(names_a_source).map(str::to_owned),
            );
            // `uv` checks the hashes of a file that it is given, and the lock has none.
            if text.contains("--hash=") {
                install.arg(format!("--requirements=./{file}"));
            }
        }
        install.stdin(uv::input(&lines.join("\n"))?);
        Ok(install)
    }
}
