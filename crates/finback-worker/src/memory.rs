//! How much memory this process and its children can have. In a container or a service with a limit, that is less
//! than what `/proc/meminfo` shows, which is the host's.

use procfs::process::{MountInfo, Process};
use procfs::{Current, Meminfo, ProcResult, ProcessCGroup};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The worker's cgroup is found once, at the first measurement. Its limits are read each time, since they can be
/// changed.
static OWN_CGROUP: LazyLock<Option<Cgroup>> = LazyLock::new(Cgroup::own);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub total_bytes: u64,
    /// This includes caches, which the kernel gives up when the memory is needed.
    pub available_bytes: u64,
}

impl Memory {
    pub fn measure() -> ProcResult<Self> {
        let info = Meminfo::current()?;
        let host = Self {
            total_bytes: info.mem_total,
            available_bytes: info.mem_available.unwrap_or(info.mem_free),
        };
        Ok(OWN_CGROUP.as_ref().map_or(host, |cgroup| cgroup.narrow(host)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    V1,
    V2,
}

/// A group in the hierarchy that has the memory controller.
#[derive(Debug, PartialEq)]
struct Cgroup {
    version: Version,
    /// The mount point of the hierarchy, which is the highest ancestor that can be seen.
    mount: PathBuf,
    folder: PathBuf,
}

impl Cgroup {
    fn own() -> Option<Self> {
        let me = Process::myself().ok()?;
        Self::find(&me.cgroups().ok()?.0, &me.mountinfo().ok()?.0)
    }

    fn find(groups: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<Self> {
        // Where both versions are mounted, a controller that a version 1 group names belongs to version 1.
        let (version, group) =
            match groups.iter().find(|it| it.controllers.iter().any(|name| name == "memory")) {
                Some(group) => (Version::V1, group),
                None => (Version::V2, groups.iter().find(|group| group.hierarchy == 0)?),
            };
        let is_hierarchy = |mount: &&MountInfo| match version {
            Version::V1 => mount.fs_type == "cgroup" && mount.super_options.contains_key("memory"),
            Version::V2 => mount.fs_type == "cgroup2",
        };
        // A container may have only its own part of the tree mounted. A later mount hides an earlier one.
        mounts.iter().rev().filter(is_hierarchy).find_map(|mount| {
            let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            Some(Self { version, mount: mount.mount_point.clone(), folder: mount.mount_point.join(below) })
        })
    }

    /// Reduces the host's memory to what the group may use. The limit of an ancestor applies too, and everything below
    /// that ancestor counts against it.
    fn narrow(&self, host: Memory) -> Memory {
        let mut memory = host;
        for folder in self.folder.ancestors().take_while(|folder| folder.starts_with(&self.mount)) {
            let Some(limit) = self.limit(folder).filter(|&limit| limit < host.total_bytes) else { continue };
            memory.total_bytes = memory.total_bytes.min(limit);
            memory.available_bytes = memory.available_bytes.min(limit.saturating_sub(self.used(folder)));
        }
        memory
    }

    fn limit(&self, folder: &Path) -> Option<u64> {
        match self.version {
            // This statistic includes the limits of the ancestors that cannot be seen.
            Version::V1 if folder == self.folder => {
                statistic(&statistics(folder), "hierarchical_memory_limit")
            }
            Version::V1 => number(folder, "memory.limit_in_bytes"),
            // Above `memory.high`, processes are slowed nearly to a halt. Without a limit, both files say `max`.
            Version::V2 => ["memory.max", "memory.high"].iter().filter_map(|name| number(folder, name)).min(),
        }
    }

    /// The bytes that the group uses. Caches are left out, or a worker would seem full after any task that has read or
    /// written much.
    fn used(&self, folder: &Path) -> u64 {
        let text = statistics(folder);
        let sum = |names: [&str; 3]| names.iter().filter_map(|name| statistic(&text, name)).sum::<u64>();
        match self.version {
            Version::V1 => sum(["total_active_anon", "total_inactive_anon", "total_unevictable"]),
            Version::V2 => {
                let caches = sum(["active_file", "inactive_file", "slab_reclaimable"]);
                number(folder, "memory.current").unwrap_or(0).saturating_sub(caches)
            }
        }
    }
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

fn statistics(folder: &Path) -> String {
    fs::read_to_string(folder.join("memory.stat")).unwrap_or_default()
}

fn statistic(statistics: &str, name: &str) -> Option<u64> {
    statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use procfs::{FromBufRead, ProcessCGroups};

    const HOST: Memory = Memory { total_bytes: 10_000, available_bytes: 8000 };

    fn find(groups: &str, mounts: &[&str]) -> Option<(Version, PathBuf)> {
        let groups = ProcessCGroups::from_buf_read(groups.as_bytes()).unwrap();
        let mounts: Vec<_> = mounts.iter().map(|line| MountInfo::from_line(line).unwrap()).collect();
        Cgroup::find(&groups.0, &mounts).map(|cgroup| (cgroup.version, cgroup.folder))
    }

    /// The total and the available bytes of the group `pod/job`.
    fn narrow(version: Version, files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let cgroup = Cgroup { version, mount: root.path().into(), folder: root.path().join("pod/job") };
        fs::create_dir_all(&cgroup.folder).unwrap();
        for (name, text) in files {
            fs::write(root.path().join(name), text).unwrap();
        }
        let memory = cgroup.narrow(HOST);
        (memory.total_bytes, memory.available_bytes)
    }

    #[test]
    fn the_group_is_found_on_a_host_and_in_a_container() {
        let v2 = "30 25 0:26 / /cg rw - cgroup2 cgroup2 rw";
        let cpu = "31 25 0:27 / /cg1/cpu rw - cgroup cgroup rw,cpu";
        let memory = "32 25 0:28 / /cg1/memory rw - cgroup cgroup rw,memory";
        let part = "32 25 0:28 /docker/abc /cg1/memory ro - cgroup cgroup rw,memory";
        let hybrid = "4:memory:/docker/abc\n1:cpu:/\n0::/\n";
        assert_eq!(find("0::/a/b\n", &[v2]), Some((Version::V2, "/cg/a/b".into())));
        assert_eq!(find("0::/\n", &[v2]), Some((Version::V2, "/cg".into())));
        assert_eq!(find(hybrid, &[v2, memory, cpu]), Some((Version::V1, "/cg1/memory/docker/abc".into())));
        assert_eq!(find(hybrid, &[v2, part]), Some((Version::V1, "/cg1/memory".into())));
        assert_eq!(find(hybrid, &[v2]), None);
    }

    #[test]
    fn version_2_gives_the_tightest_limit_and_counts_caches_as_available() {
        assert_eq!(narrow(Version::V2, &[("pod/job/memory.max", "max\n")]), (10_000, 8000));
        assert_eq!(narrow(Version::V2, &[("pod/job/memory.max", "20000\n")]), (10_000, 8000));
        assert_eq!(narrow(Version::V2, &[("memory.high", "700\n"), ("memory.max", "900\n")]), (700, 700));
        let own = [
            ("pod/job/memory.max", "1000\n"),
            ("pod/job/memory.current", "1000\n"),
            ("pod/job/memory.stat", "anon 100\ninactive_file 500\nactive_file 300\nslab_reclaimable 50\n"),
        ];
        assert_eq!(narrow(Version::V2, &own), (1000, 850));
        let crowded_parent = [("pod/memory.max", "3000\n"), ("pod/memory.current", "2900\n")];
        assert_eq!(narrow(Version::V2, &[&own[..], &crowded_parent].concat()), (1000, 100));
    }

    #[test]
    fn version_1_gives_the_same() {
        let unlimited = "hierarchical_memory_limit 9223372036854771712\n";
        assert_eq!(narrow(Version::V1, &[("pod/job/memory.stat", unlimited)]), (10_000, 8000));
        let own = (
            "pod/job/memory.stat",
            "hierarchical_memory_limit 1000\ntotal_cache 800\ntotal_inactive_anon 100\ntotal_active_anon 50\n",
        );
        assert_eq!(narrow(Version::V1, &[own]), (1000, 850));
        let limit = ("pod/memory.limit_in_bytes", "3000\n");
        assert_eq!(
            narrow(Version::V1, &[own, limit, ("pod/memory.stat", "total_active_anon 2900\n")]),
            (1000, 100)
        );
    }
}
