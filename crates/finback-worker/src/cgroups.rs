//! Limits tasks to their `cpus` and `memory`, if the worker has been given a part of the cgroup v2 tree.

use anyhow::{Context, ensure};
use finback_core::AttemptId;
use finback_workflow::Resources;
use procfs::process::Process;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The worker's own processes go here, since a cgroup with controllers for its children can have none itself.
const OWN_LEAF: &str = "worker";
const TASK_PREFIX: &str = "task-";
const CPU_PERIOD_MICROS: u64 = 100_000;

/// One attempt's cgroup. Dropping it removes it.
pub struct TaskGroup(pub PathBuf);

/// The cgroup that systemd has marked as delegated to this process's service.
pub fn find_delegated() -> Option<PathBuf> {
    let me = Process::myself().ok()?;
    let mount = me.mountinfo().ok()?.into_iter().find(|mount| mount.fs_type == "cgroup2")?.mount_point;
    let own = mount.join(
        me.cgroups().ok()?.into_iter().find(|group| group.hierarchy == 0)?.pathname.trim_start_matches('/'),
    );
    let root = if own.ends_with(OWN_LEAF) { own.parent()? } else { &own };
    let is_marked = |name: &str| rustix::fs::getxattr(root, name, &mut [0u8; 8][..]).is_ok();
    (is_marked("user.delegate") || is_marked("trusted.delegate")).then(|| root.to_owned())
}

/// Turns on the controllers for tasks. It moves this process into a leaf, so it must be called before the keeper
/// starts.
pub fn prepare(root: &Path) -> anyhow::Result<()> {
    let controllers =
        fs::read_to_string(root.join("cgroup.controllers")).context("it is no cgroup v2 folder")?;
    for wanted in ["cpu", "memory"] {
        ensure!(controllers.split_whitespace().any(|it| it == wanted), "it lacks the {wanted} controller");
    }
    fs::create_dir_all(root.join(OWN_LEAF))?;
    fs::write(root.join(OWN_LEAF).join("cgroup.procs"), "0").context("the worker cannot move into it")?;
    fs::write(root.join("cgroup.subtree_control"), "+cpu +memory").context("other processes are in it")?;
    // A restart under systemd turns the controllers off, so the groups of running tasks have lost their limits. Each
    // group's name holds them.
    for group in task_groups(root) {
        let mut numbers = group.to_str().unwrap_or_default().rsplit('-').map(str::parse);
        if let (Some(Ok(memory_bytes)), Some(Ok(millicpus))) = (numbers.next(), numbers.next()) {
            // This fails if the group's task has just ended.
            let _ = limit(&group, millicpus, memory_bytes);
        }
    }
    Ok(())
}

fn task_groups(root: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(TASK_PREFIX.as_bytes()))
        .map(|entry| entry.path())
}

fn limit(group: &Path, millicpus: u64, memory_bytes: u64) -> io::Result<()> {
    if millicpus > 0 {
        fs::write(
            group.join("cpu.max"),
            format!("{} {CPU_PERIOD_MICROS}", millicpus.saturating_mul(CPU_PERIOD_MICROS) / 1000),
        )?;
    }
    if memory_bytes > 0 {
        fs::write(group.join("memory.max"), memory_bytes.to_string())?;
        // Kill the whole task when it is out of memory, or a script would go on without the one process that was
        // killed.
        fs::write(group.join("memory.oom.group"), "1")?;
        // A kernel without swap accounting has no such file.
        let _ = fs::write(group.join("memory.swap.max"), "0");
    }
    Ok(())
}

/// Removes the cgroups that a dead keeper has left. The kernel refuses to remove one that has processes.
pub fn remove_leftovers(root: &Path) {
    for group in task_groups(root) {
        let _ = fs::remove_dir(group);
    }
}

impl TaskGroup {
    /// Returns `None` if the task asks for neither CPUs nor memory.
    pub fn create(
        root: &Path,
        id: AttemptId,
        Resources { millicpus, memory_bytes, .. }: Resources,
    ) -> io::Result<Option<Self>> {
        if millicpus == 0 && memory_bytes == 0 {
            return Ok(None);
        }
        let group = Self(root.join(format!("{TASK_PREFIX}{id}-{millicpus}-{memory_bytes}")));
        fs::create_dir(&group.0)?;
        limit(&group.0, millicpus, memory_bytes)?;
        Ok(Some(group))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        events.lines().any(|line| line.strip_prefix("oom ").is_some_and(|count| count != "0"))
    }
}

impl Drop for TaskGroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
