//! The command that runs a task in a container.
//!
//! The engine stores a container's variables on disk, and its arguments show in `ps`. So the container starts as a bare
//! `sh`, and gets the task's variables and command as a script on its standard input.

use super::command::{DEFAULT_SHELL, invocation};
use super::environment::Environment;
use super::python::call_order;
use super::work_dir::WorkDir;
use crate::containers::Container;
use crate::launcher::Account;
use finback_python::RUNNER;
use finback_wire::{Assignment, Work};
use finback_workflow::Resources;
use nix::unistd::{Gid, Uid, getgrouplist};
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where the attempt's scratch folder is inside the container.
pub const ATTEMPT_FOLDER: &str = "/finback/attempt";
const LIBRARY_FOLDER: &str = "/finback/python";
const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// The script makes these files in the scratch folder.
pub const STARTED_FILE: &str = "started";
pub const ENDED_FILE: &str = "ended";
/// Podman's monitor makes this one, in its current folder.
pub const OUT_OF_MEMORY_FILE: &str = "oom";

pub struct ContainerTask<'a> {
    pub assignment: &'a Assignment,
    pub container: &'a Container,
    pub image: &'a str,
    pub account: Option<&'a Account>,
    pub work_dir: &'a WorkDir,
    pub scratch: &'a Path,
    /// Finback's Python code, for a task that calls a function.
    pub library: Option<&'a Path>,
    pub can_limit: bool,
}

impl ContainerTask<'_> {
    pub fn command(&self) -> Result<Vec<OsString>, String> {
        let Container { engine, name, .. } = self.container;
        let mut words = vec![engine.0.clone().into_os_string()];

        let fixed =
            ["run", "--rm", "--interactive", "--network=host", "--log-driver=none", "--entrypoint=sh"];
        words.extend(fixed.map(OsString::from));
        // SELinux would keep the container from the task's folder, unless that were relabelled for good.
        words.push("--security-opt=label=disable".into());
        words.push(format!("--name={name}").into());
        words.extend(self.mounts()?);
        words.extend([self.user(), self.limits(), self.gpus()].concat().into_iter().map(OsString::from));
        words.extend([self.image, "-s"].map(OsString::from));
        Ok(words)
    }

    fn mounts(&self) -> Result<Vec<OsString>, String> {
        let WorkDir { dir, run_dir, files, .. } = self.work_dir;
        if self.account.is_some() && (files != run_dir || !dir.starts_with(run_dir)) {
            // The engine mounts with the worker's rights.
            return Err(
                "a container of another `user` can work only in its run's folder; leave out `dir`".into()
            );
        }
        let mut mounts = vec![mount(self.scratch, ATTEMPT_FOLDER.as_ref(), "")];
        mounts.extend(self.library.map(|library| mount(library, LIBRARY_FOLDER.as_ref(), ",readonly")));
        if files.exists() {
            mounts.push(mount(files, files, ""));
        }
        if !dir.starts_with(files) {
            mounts.push(mount(dir, dir, ""));
        }
        Ok(mounts)
    }

    fn user(&self) -> Vec<String> {
        let own = (Uid::effective().as_raw(), Gid::effective().as_raw());
        let (uid, gid) = self.account.map_or(own, |account| (account.uid, account.gid));
        let mut options = vec![format!("--user={uid}:{gid}")];
        if self.container.engine.is_rootless_podman() {
            options.push("--userns=keep-id".into());
        }
        if self.account.is_some() {
            // A setuid program in the image would make the task root, in a folder of the host.
            options.push("--security-opt=no-new-privileges".into());
        }
        let groups =
            self.account.and_then(|it| getgrouplist(&CString::new(&*it.name).ok()?, gid.into()).ok());
        options.extend(groups.into_iter().flatten().map(|group| format!("--group-add={group}")));
        options
    }

    fn limits(&self) -> Vec<String> {
        let Resources { millicpus, memory_bytes, .. } = self.assignment.resources;
        let mut options = Vec::new();
        if self.can_limit && millicpus > 0 {
            options.push(format!("--cpus={}.{:03}", millicpus / 1000, millicpus % 1000));
        }
        if self.can_limit && memory_bytes > 0 {
            options.extend([format!("--memory={memory_bytes}"), format!("--memory-swap={memory_bytes}")]);
        }
        options
    }

    fn gpus(&self) -> Vec<String> {
        match self.assignment.env.get(VISIBLE_GPUS).filter(|_| self.assignment.resources.gpus > 0) {
            None => Vec::new(),
            Some(ids) if self.container.engine.is_podman() => {
                ids.split(',').map(|id| format!("--device=nvidia.com/gpu={id}")).collect()
            }
            Some(ids) => vec![format!("--gpus=\"device={ids}\"")],
        }
    }

    /// The shell stays as the first process, which Linux spares all signals that it does not handle. It passes
    /// `SIGTERM` on to all others. The braces keep a script that is cut off from being run in part.
    pub fn script(&self, environment: &Environment) -> Vec<u8> {
        let mut script = format!("{{\n: > {ATTEMPT_FOLDER}/{STARTED_FILE}\n").into_bytes();
        script.extend(b"trap 'kill -TERM -1 2>/dev/null' TERM\n");
        if let Some(order) = call_order(self.assignment, self.work_dir, None) {
            script.extend([b"printf %s ", &*quote(order.to_string()), b" | "].concat());
        }
        script.extend(b"(\n[ -w \"$HOME\" ] || export HOME=/tmp\n");
        let dir = quote(&self.work_dir.dir);
        if self.assignment.folders_to_make > 0 {
            script.extend([b"mkdir -p ", &*dir, b"\n"].concat());
        }
        script.extend([b"cd ", &*dir, b" || exit\n"].concat());
        for (name, value) in environment.own() {
            // The container sees only its own GPUs, and numbers them anew.
            if name != VISIBLE_GPUS || self.assignment.resources.gpus == 0 {
                script.extend([b"export ", &*quote(name), b"=", &*quote(value), b"\n"].concat());
            }
        }
        script.extend(self.program());
        let ending = format!(
            "\n) &\ntask=$!\nwhile wait $task; code=$?; kill -0 $task; do :; done 2>/dev/null\n\
             : > {ATTEMPT_FOLDER}/{ENDED_FILE}\nexit $code\n}}\n"
        );
        script.extend(ending.into_bytes());
        script
    }

    fn program(&self) -> Vec<u8> {
        if let Work::Function { .. } = self.assignment.run {
            let check = "command -v python3 >/dev/null || { echo 'a function needs `python3` in its image'; exit 127; }";
            return format!("{check}\nexec python3 {LIBRARY_FOLDER}/{RUNNER} call -").into_bytes();
        }
        let script_file = Path::new(ATTEMPT_FOLDER).join("script");
        let invocation = invocation(self.assignment, &script_file);
        let mut words: Vec<_> = invocation.words.iter().map(quote).collect();
        if invocation.has_default_shell {
            // Alpine has no Bash, and its `sh` takes the same options.
            words[0] = format!("\"$(command -v {} || echo sh)\"", DEFAULT_SHELL[0]).into_bytes();
        }
        [b"exec ", &*words.join(&b' ')].concat()
    }
}

/// Both engines read the option as a line of CSV.
fn mount(source: &Path, target: &Path, options: &str) -> OsString {
    let field = |name: &str, path: &Path| {
        let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'"').collect();
        [b",\"", name.as_bytes(), b"=", &parts.join(&b"\"\""[..]), b"\""].concat()
    };
    let bytes = [b"--mount=type=bind", &*field("src", source), &*field("dst", target), options.as_bytes()];
    OsStr::from_bytes(&bytes.concat()).to_owned()
}

fn quote(word: impl AsRef<OsStr>) -> Vec<u8> {
    let parts: Vec<_> = word.as_ref().as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &*parts.join(&br"'\''"[..]), b"'"].concat()
}
