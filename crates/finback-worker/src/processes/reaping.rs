//! Reaping a child process together with what it has used. No safe wrapper of `wait4` takes a pid.

use finback_core::{Exit, Usage};
use nix::errno::Errno;
use nix::libc;
use rustix::process::Pid;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub struct Reaped {
    pub exit: Exit,
    pub usage: Option<Usage>,
}

impl Reaped {
    pub fn new(wait_status: i32, cpu: Duration, peak_kibibytes: i64) -> Self {
        let status = ExitStatus::from_raw(wait_status);
        let exit = status.code().map_or(Exit::Signal(status.signal().unwrap_or_default()), Exit::Code);
        let peak_bytes = u64::try_from(peak_kibibytes).unwrap_or_default().saturating_mul(1024);
        Self { exit, usage: Some(Usage { cpu, peak_bytes: Some(peak_bytes) }) }
    }
}

/// Returns `None` while the process runs.
pub fn reap(pid: Pid) -> nix::Result<Option<Reaped>> {
    Ok(wait4(pid.as_raw_pid(), 0)?.map(|(_, reaped)| reaped))
}

/// Reaps any child of the calling thread. It fails if there is none, and returns `None` if all still run.
pub fn reap_any_of_thread() -> nix::Result<Option<(i32, Reaped)>> {
    wait4(-1, libc::__WNOTHREAD)
}

#[allow(unsafe_code)]
fn wait4(pid: i32, flags: i32) -> nix::Result<Option<(i32, Reaped)>> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, so all zeros are a value of it.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to local variables of the types that the call writes.
    let pid = Errno::result(unsafe { libc::wait4(pid, &mut status, flags | libc::WNOHANG, &mut usage) })?;
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    let cpu = duration(usage.ru_utime) + duration(usage.ru_stime);
    let mut reaped = Reaped::new(status, cpu, usage.ru_maxrss);
    if let Some(usage) = &mut reaped.usage {
        usage.peak_bytes.take_if(|&mut bytes| may_be_own_peak(bytes));
    }
    Ok((pid != 0).then_some((pid, reaped)))
}

/// A child shares this process's memory until it executes its program, and Linux counts that towards its peak.
fn may_be_own_peak(bytes: u64) -> bool {
    /// The kernel's counts of pages are approximate.
    const MARGIN: u64 = 1 << 20;
    static OWN_PEAK: AtomicU64 = AtomicU64::new(0);
    if bytes > OWN_PEAK.load(Relaxed) + MARGIN
        && let Ok(status) = procfs::process::Process::myself().and_then(|process| process.status())
    {
        OWN_PEAK.store(status.vmhwm.unwrap_or_default() * 1024, Relaxed);
    }
    bytes <= OWN_PEAK.load(Relaxed) + MARGIN
}
