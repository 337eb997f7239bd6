//! Reading a task's files with the rights of the task's user.

use anyhow::Context;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

/// The user of a task, where that is not the worker's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Does the work with the user's rights and no others, so that the kernel decides what it may read.
///
/// On Linux each thread has its own credentials, so the work runs on a new thread that ends with it. That thread's real
/// user stays root, so the task's user cannot signal it.
pub fn as_user<T: Send>(
    owner: Option<&Owner>,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    let Some(Owner { uid, gid, groups }) = owner else { return work() };
    let switch = || {
        set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        set_thread_res_gid(None, Gid::from_raw(*gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(*uid), None)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            switch().with_context(|| format!("cannot act as user {uid}"))?;
            work()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
