//! Where a workflow's file is kept: its repository, its path in that, and the commit.

use anyhow::{Context, bail};
use finback_api::FileOrigin;
use finback_worker::agent::host_name;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A checkout, or else the whole of this machine.
#[derive(Clone)]
pub struct Source {
    name: String,
    root: PathBuf,
    is_checkout: bool,
}

impl Source {
    /// The source of this file or folder. A checkout is named after its remote, so that all its clones are one source.
    pub fn of(path: &Path, given_name: Option<&str>) -> anyhow::Result<Self> {
        let path = locate(path)?;
        let Some(root) = path.ancestors().find(|folder| folder.join(".git").exists()) else {
            return Ok(match given_name {
                // Without a checkout, nothing else says where the source begins.
                Some(name) => Self {
                    name: name.into(),
                    root: std::env::current_dir()?.canonicalize()?,
                    is_checkout: false,
                },
                None => Self { name: host_name()?, root: "/".into(), is_checkout: false },
            });
        };
        let name = match given_name {
            Some(name) => name.into(),
            None => match remote(root)? {
                Some(url) => plain_remote(&url),
                None => format!("{}:{}", host_name()?, root.display()),
            },
        };
        Ok(Self { name, root: root.to_owned(), is_checkout: true })
    }

    pub fn origin(&self, path: &Path) -> anyhow::Result<FileOrigin> {
        let path = locate(path)?;
        let inside = path.strip_prefix(&self.root).ok().filter(|_| self.root != Path::new("/"));
        Ok(FileOrigin { source: self.name.clone(), path: inside.unwrap_or(&path).to_string_lossy().into() })
    }

    /// Where a file of this source is on this machine.
    pub fn path_of(&self, origin: &FileOrigin) -> Option<PathBuf> {
        (origin.source == self.name).then(|| self.root.join(&origin.path))
    }

    /// The commit that is checked out, with `+changes` if anything in the path's folder differs from it.
    pub fn commit(&self, path: &Path) -> Option<String> {
        let hash = git(&self.root, ["rev-parse", "--verify", "HEAD"].map(OsStr::new))
            .ok()
            .filter(|_| self.is_checkout)?;
        let path = locate(path).ok()?;
        let folder = if path.is_dir() { &path } else { path.parent()? };
        let status = ["status", "--porcelain", "--"].map(OsStr::new).into_iter().chain([folder.as_os_str()]);
        Some(if git(&self.root, status).ok()?.is_empty() { hash } else { hash + "+changes" })
    }
}

/// A file that is a link counts as being where the link is.
fn locate(path: &Path) -> anyhow::Result<PathBuf> {
    let find = || match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if !path.is_dir() => {
            Ok(Path::new(".").join(parent).canonicalize()?.join(name))
        }
        _ => path.canonicalize(),
    };
    find().with_context(|| format!("cannot find {}", path.display()))
}

fn remote(root: &Path) -> anyhow::Result<Option<String>> {
    let names = git(root, [OsStr::new("remote")])?;
    let name = names.lines().find(|&name| name == "origin").or(names.lines().next());
    name.map(|name| git(root, ["config", "--get", &format!("remote.{name}.url")].map(OsStr::new))).transpose()
}

/// The same for the HTTPS and the SSH address of a repository, and without any password.
fn plain_remote(url: &str) -> String {
    let (host, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None => url.split_once(':').unwrap_or(("", url)),
    };
    let host = host.rsplit('@').next().unwrap_or_default();
    let host =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
    let path = path.split('?').next().unwrap_or_default().trim_matches('/');
    format!("{}/{}", host.to_lowercase(), path.strip_suffix(".git").unwrap_or(path))
}

fn git<'a>(root: &Path, arguments: impl IntoIterator<Item = &'a OsStr>) -> anyhow::Result<String> {
    let mut command = Command::new("git");
    command.args(["--no-optional-locks", "--literal-pathspecs", "-C"]).arg(root).args(arguments);
    let output = command.stdin(Stdio::null()).output().context("cannot run git")?;
    if !output.status.success() {
        bail!("git says: {}", OsStr::from_bytes(output.stderr.trim_ascii()).display());
    }
    Ok(String::from_utf8_lossy(output.stdout.trim_ascii()).into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_addresses_of_a_repository_are_one_source() {
        for url in [
            "https://git.example/data/jobs.git",
            "https://ci:s3cret@Git.example:8443/data/jobs/",
            "git@git.example:data/jobs.git",
            "ssh://git@git.example:2222/data/jobs",
        ] {
            assert_eq!(super::plain_remote(url), "git.example/data/jobs");
        }
    }
}
