//! Podman and Docker: finding one, asking it about images, and making sure that a container is gone.
//!
//! A container need not descend from the keeper, so killing a task's processes may leave it running. Each has a
//! record on disk, for whoever must remove it in the keeper's place.

use crate::folder::Folder;
use crate::processes::Tag;
use anyhow::{Context, ensure};
use finback_core::AttemptId;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

/// The worker's variable that names the program, if that is not the first of `podman` and `docker` on its PATH.
pub const ENGINE_VARIABLE: &str = "FINBACK_CONTAINER_ENGINE";

/// A removal fails while the engine itself is removing the container.
const REMOVAL_TRIES: u32 = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engine(pub PathBuf);

#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    pub engine: Engine,
    pub name: String,
    pub tag: Tag,
    record: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    id: String,
    repo_digests: Option<Vec<String>>,
}

impl Engine {
    pub fn find(named: Option<&OsStr>, path: Option<&OsStr>) -> Result<Self, String> {
        let find = |name: &OsStr| which::which_in(name, path, "/").ok().map(Self);
        match named {
            Some(name) => find(name).ok_or_else(|| {
                format!("the worker's ${ENGINE_VARIABLE} is `{}`, which is no program", name.display())
            }),
            None => find("podman".as_ref())
                .or_else(|| find("docker".as_ref()))
                .ok_or("`image` needs `podman` or `docker`, and neither is on the worker's PATH".into()),
        }
    }

    pub fn is_podman(&self) -> bool {
        self.0.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"))
    }

    pub fn is_rootless_podman(&self) -> bool {
        self.is_podman() && !nix::unistd::Uid::effective().is_root()
    }

    /// Returns a name for the image that stays with its present content. The image is pulled if it is missing.
    pub fn pin(&self, image: &str, variables: &[(OsString, OsString)]) -> anyhow::Result<String> {
        let run = |arguments: &[&str]| {
            let mut command = self.command(arguments);
            let output = command.arg(image).env_clear().envs(variables.iter().cloned()).output()?;
            let message = String::from_utf8_lossy(&output.stderr);
            let last_line = message.trim().lines().next_back().unwrap_or_default();
            ensure!(output.status.success(), "cannot get the image {image}: {last_line}");
            Ok(output.stdout)
        };
        let inspect = || run(&["image", "inspect"]);
        let found = inspect().or_else(|_| run(&["pull", "--quiet"]).and_then(|_| inspect()))?;
        let found: Vec<Image> =
            serde_json::from_slice(&found).context("cannot read the image's description")?;
        let Image { id, repo_digests } = found.into_iter().next().context("the image has no description")?;

        // Other workers can pull a registry's digest. A local image has only its id.
        let published = repo_digests.into_iter().flatten().filter(|digest| !digest.starts_with("localhost/"));
        Ok(published.min().unwrap_or(id))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.0);
        command.args(arguments).current_dir("/").stdin(Stdio::null());
        command
    }
}

/// Rootless Podman leaves a process that holds the user's namespace. If a task's start made it, it would count as that
/// task's and be killed.
pub fn prepare_namespace() {
    let found =
        Engine::find(std::env::var_os(ENGINE_VARIABLE).as_deref(), std::env::var_os("PATH").as_deref());
    if let Some(engine) = found.ok().filter(Engine::is_rootless_podman) {
        // If this fails, so does the task's start, which shows why.
        let _ = engine.command(&["unshare", "true"]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    }
}

impl Container {
    /// Notes that the attempt may have a container from now on.
    pub fn record(folder: &Folder, engine: Engine, id: AttemptId, tag: Tag) -> io::Result<Self> {
        let name = format!("finback-{}-{:x}", id.run, tag.0);
        let container = Self { engine, name, tag, record: folder.containers().join(id.to_string()) };
        fs::create_dir_all(folder.containers())?;
        fs::write(&container.record, serde_json::to_vec(&container)?)?;
        Ok(container)
    }

    /// The engine has removed the container, or never made it.
    pub fn forget(&self) {
        let _ = fs::remove_file(&self.record);
    }

    /// Kills and removes the container. A keeper gives the tag that the engine's process is to carry.
    pub fn remove(&self, helper: Option<Tag>) {
        for tries in 0..REMOVAL_TRIES {
            std::thread::sleep(Duration::from_millis(100) * tries);
            if self.try_remove(helper).unwrap_or(false) {
                return self.forget();
            }
        }
        eprintln!("cannot remove the container {}", self.name);
    }

    fn try_remove(&self, helper: Option<Tag>) -> io::Result<bool> {
        let mut command = self.engine.command(&["rm", "--force", "--volumes"]);
        if self.engine.is_podman() {
            command.args(["--ignore", "--time", "0"]);
        }
        command.arg(&self.name).stdout(Stdio::null()).stderr(Stdio::null());
        let mut process = match helper {
            Some(tag) => tag.pass_on(|| command.spawn())??,
            None => command.spawn()?,
        };
        Ok(process.wait()?.success())
    }
}

/// Removes the containers of the attempts whose tags are wanted, side by side, since their leases end together.
pub fn remove_recorded(folder: &Folder, is_wanted: impl Fn(Tag) -> bool) {
    let read = |path: &Path| serde_json::from_slice::<Container>(&fs::read(path).ok()?).ok();
    let records = fs::read_dir(folder.containers()).into_iter().flatten().flatten();
    std::thread::scope(|scope| {
        for container in records.filter_map(|record| read(&record.path())).filter(|it| is_wanted(it.tag)) {
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || container.remove(None));
        }
    });
}
