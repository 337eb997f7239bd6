//! A worker as a container's first process, which inherits every orphan and must collect them.

use crate::signals::Signals;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;
use std::process::Command;
use tokio::signal::unix::SignalKind;

pub fn is_needed() -> bool {
    std::process::id() == 1
}

/// Runs this same command as a child, passes signals on to it, and gives its exit code.
pub async fn supervise() -> anyhow::Result<u8> {
    let mut stop = Signals::to_stop()?;
    let mut quit = Signals::of(&[SignalKind::quit()])?;
    let mut ended = Signals::of(&[SignalKind::child()])?;
    // The child has a process group of its own, so that it gets a terminal's Ctrl-C only once.
    let child =
        Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).process_group(0).spawn()?;
    let child = Pid::from_raw(child.id() as i32);
    loop {
        tokio::select! {
            () = stop.next() => kill(child, Signal::SIGTERM)?,
            () = quit.next() => kill(child, Signal::SIGQUIT)?,
            () = ended.next() => loop {
                match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
                    WaitStatus::Exited(pid, code) if pid == child => return Ok(code as u8),
                    WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(128 + signal as u8),
                    WaitStatus::StillAlive => break,
                    _ => {}
                }
            },
        }
    }
}
