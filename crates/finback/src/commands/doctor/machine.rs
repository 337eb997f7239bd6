//! Checks of this machine, which need no network.

use super::{Report, Verdict};
use anyhow::{Context, ensure};
use bytesize::ByteSize;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, TMPFS_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};
use procfs::KernelVersion;
use std::path::Path;

const OLDEST_KERNEL: (u8, u8) = (5, 3);
const MIN_FREE: ByteSize = ByteSize::mib(256);

pub fn system(report: &mut Report) {
    let check = || {
        let KernelVersion { major, minor, .. } = KernelVersion::current()?;
        ensure!(
            (major, minor) >= OLDEST_KERNEL,
            "Linux {major}.{minor} is too old; upgrade it to 5.3 or later"
        );
        let has_bash = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|it| it.join("bash").exists());
        ensure!(has_bash, "there is no bash on PATH; install it, or give every task a `shell`");
        Ok(format!("Finback {} on Linux {major}.{minor}", env!("CARGO_PKG_VERSION")))
    };
    report.add_result("system", check());
}

pub fn cgroups(report: &mut Report) {
    let controllers = std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").unwrap_or_default();
    if ["cpu", "memory"].iter().all(|wanted| controllers.split_whitespace().any(|it| it == *wanted)) {
        let text = "v2 can hold tasks to their `cpus` and `memory`, for a worker with Delegate= in its unit or with --cgroup";
        report.add("cgroups", Verdict::Ok, text);
    } else {
        let text = "there is no cgroup v2 with the cpu and memory controllers, so `cpus` and `memory` place tasks but do not \
                    limit them; to change that, boot with systemd.unified_cgroup_hierarchy=1";
        report.add("cgroups", Verdict::Note, text);
    }
}

pub fn disk(report: &mut Report, folder: &Path) {
    let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(".".as_ref());
    let name = folder.display();
    let measure = || {
        access(existing, AccessFlags::W_OK)
            .with_context(|| format!("{name} cannot be written; run this as its service's user"))?;
        let disk = statfs(existing)?;
        let free = ByteSize(disk.blocks_available().saturating_mul(disk.block_size() as u64));
        ensure!(free >= MIN_FREE, "{name} has only {free} free; make room, or lower --retention");
        ensure!(disk.files() == 0 || disk.files_free() > 0, "{name} is out of inodes; delete some files");
        anyhow::Ok((disk.filesystem_type(), free))
    };
    match measure() {
        Ok((NFS_SUPER_MAGIC | SMB_SUPER_MAGIC | FUSE_SUPER_MAGIC, _)) => report.add(
            "disk",
            Verdict::Note,
            format_args!("{name} may be on a network, where locks and syncs can fail; use a local disk"),
        ),
        Ok((TMPFS_MAGIC, _)) => report.add(
            "disk",
            Verdict::Note,
            format_args!("{name} is in memory, and a reboot empties it; use a disk"),
        ),
        measured => report.add_result("disk", measured.map(|(_, free)| format!("{name} has {free} free"))),
    }
}
