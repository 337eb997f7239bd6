//! The first moments of a task that `posix_spawn` cannot start by itself: it joins a cgroup, becomes another
//! user, or is of a kind that this program carries out.

use crate::outputs;
use anyhow::Context;
use finback_kinds::Ending;
use finback_protocol::Hidden;
use finback_protocol::wire::Work;
use finback_workflow::Variables;
use nix::unistd::{Gid, Uid, initgroups, setgid, setuid};
use serde::{Deserialize, Serialize};
use std::ffi::{CString, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

/// Tells a kind of its timeout, in whole seconds.
pub const TIMEOUT_VARIABLE: &str = "FINBACK_TIMEOUT";

/// It comes on standard input, since it may hold secrets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub cgroup: Option<PathBuf>,
    pub account: Option<Account>,
    /// A folder that becomes the account's.
    pub hand_over: Option<PathBuf>,
    pub then: Then,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Then {
    /// The program first.
    Execute(Vec<OsString>),
    Kind {
        name: String,
        fields: Hidden,
    },
}

/// Carries out the kind of this name with these fields, and adds to the outputs.
pub trait RunKind: AsyncFn(&str, &str, &mut Variables) -> anyhow::Result<Ending> {}

impl<F: AsyncFn(&str, &str, &mut Variables) -> anyhow::Result<Ending>> RunKind for F {}

/// Must be called before the process has a second thread.
pub fn run(run_kind: impl RunKind) -> ExitCode {
    let mut outputs = Variables::new();
    let code = match launch(run_kind, &mut outputs) {
        Ok(Ending::Done) => 0,
        Ok(Ending::NotYet) => Work::NOT_YET as u8,
        Err(error) => {
            eprintln!("\nerror: {error:#}");
            outputs.insert(outputs::REASON.into(), format!("{error:#}"));
            1
        }
    };
    let path = std::env::var_os("FINBACK_OUTPUT").filter(|_| !outputs.is_empty());
    match path.map(|path| std::fs::write(path, outputs::format(&outputs))) {
        Some(Err(error)) => {
            eprintln!("error: cannot write the outputs: {error}");
            ExitCode::FAILURE
        }
        _ => code.into(),
    }
}

fn launch(run_kind: impl RunKind, outputs: &mut Variables) -> anyhow::Result<Ending> {
    let Launch { cgroup, account, hand_over, then } = serde_json::from_reader(std::io::stdin().lock())?;
    if let Some(cgroup) = cgroup {
        std::fs::write(cgroup.join("cgroup.procs"), "0").context("cannot join the task's cgroup")?;
    }
    if let Some(Account { name, uid, gid, .. }) = account {
        if let Some(folder) = hand_over {
            finback_files::hand_over(&folder, uid, gid)
                .with_context(|| format!("cannot give {} to {name}", folder.display()))?;
        }
        let (c_name, gid) = (CString::new(name.as_str())?, Gid::from_raw(gid));
        let became =
            initgroups(&c_name, gid).and_then(|()| setgid(gid)).and_then(|()| setuid(Uid::from_raw(uid)));
        became.with_context(|| format!("cannot become {name}"))?;
    }
    match then {
        Then::Execute(words) => {
            let (program, arguments) = words.split_first().context("there is no program")?;
            Err(Command::new(program).args(arguments).stdin(Stdio::null()).exec())
                .with_context(|| format!("cannot start {}", program.display()))
        }
        Then::Kind { name, fields } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let ending = runtime.block_on(run_kind(&name, &fields.0, outputs));
            runtime.shutdown_background();
            ending
        }
    }
}
