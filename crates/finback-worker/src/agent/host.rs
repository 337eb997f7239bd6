//! Measures the machine's resources, and whether enough of them are free to take work.

use crate::core::Health;
use crate::memory::Memory;
use bytesize::ByteSize;
use finback_wire::{CONTAINER_USERS, Load};
use nix::unistd::{Uid, User};
use procfs::{Current, LoadAverage};
use std::path::Path;

const MEMORY_RESERVE: u64 = 128 << 20;
const DISK_RESERVE: u64 = 256 << 20;
const INODE_RESERVE: u64 = 16;

/// With less free memory or disk than this, the worker takes no work. `None` stands for a fixed default, or for 5% of
/// the total if that is less.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserves {
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

pub fn host_name() -> anyhow::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// The name of the worker's user. If the machine has no name for it, as in some containers, this is its number.
pub fn user_name() -> anyhow::Result<String> {
    let id = Uid::effective();
    Ok(User::from_uid(id).ok().flatten().map_or_else(|| id.to_string(), |user| user.name))
}

/// Lists the worker's own user and then `others`, after checking that it can start tasks as them.
pub fn allowed_users(others: &[String], allows_containers: bool) -> anyhow::Result<Vec<String>> {
    let mut users = vec![user_name()?];
    for name in others {
        if !users.contains(name) {
            anyhow::ensure!(
                Uid::effective().is_root(),
                "only a worker that runs as root can start tasks as {name}"
            );
            anyhow::ensure!(User::from_name(name)?.is_some(), "this machine has no user {name}");
            users.push(name.clone());
        }
    }
    if allows_containers {
        anyhow::ensure!(
            Uid::effective().is_root(),
            "only a worker that runs as root can keep projects' containers apart"
        );
        users.push(CONTAINER_USERS.into());
    }
    Ok(users)
}

/// The CPUs and the bytes of memory that this process may use. Both follow the limits of its cgroups.
pub fn machine_size() -> anyhow::Result<(u32, u64)> {
    Ok((std::thread::available_parallelism()?.get() as u32, Memory::measure()?.total_bytes))
}

pub fn health(folder: &Path, reserves: Reserves) -> Health {
    measure(folder, reserves).unwrap_or_else(|error| Health {
        load: Load::default(),
        unfit: Some(format!("cannot measure its memory and disk: {error}")),
    })
}

fn measure(folder: &Path, reserves: Reserves) -> anyhow::Result<Health> {
    let memory = Memory::measure()?;
    let disk = nix::sys::statvfs::statvfs(folder)?;
    let load = Load {
        load_average: LoadAverage::current()?.one,
        free_memory_bytes: memory.available_bytes,
        free_disk_bytes: disk.blocks_available().saturating_mul(disk.fragment_size()),
    };
    let memory_reserve = reserves.memory_bytes.unwrap_or(MEMORY_RESERVE.min(memory.total_bytes / 20));
    let disk_reserve = reserves
        .disk_bytes
        .unwrap_or(DISK_RESERVE.min(disk.blocks().saturating_mul(disk.fragment_size()) / 20));
    let short = |what, free, reserve| {
        Some(format!("short of {what}: {} free, and it keeps {}", ByteSize(free), ByteSize(reserve)))
    };
    let unfit = if load.free_memory_bytes < memory_reserve {
        short("memory", load.free_memory_bytes, memory_reserve)
    } else if load.free_disk_bytes < disk_reserve {
        short("disk", load.free_disk_bytes, disk_reserve)
    } else {
        // Some file systems do not count inodes, and give 0 for both.
        (disk.files() > 0 && disk.files_available() < INODE_RESERVE)
            .then(|| "short of disk: it is out of inodes".into())
    };
    Ok(Health { load, unfit })
}
