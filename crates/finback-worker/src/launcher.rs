//! The launcher starts a task that `posix_spawn` cannot start by itself: one that joins a cgroup, runs as another user,
//! needs its Python environment built, or is of a kind that this program carries out.
//!
//! The launcher may be root while the task is not. So it starts without any variable, and uses nothing that the
//! task controls, such as its variables, its folder or its `PATH`, until it has become the task's user.

use crate::containers::Engine;
use crate::outputs;
use crate::spawn::{explain_failure, make_and_enter, memory_file};
use anyhow::{Context, anyhow};
use finback_core::SecretString;
use finback_python::{Build, Resolve};
use finback_wire::{Work, own_outputs};
use finback_workflow::Variables;
use finback_workflow::kind::Ending;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid, initgroups, setgid, setuid};
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

/// The variable that tells a built-in kind its timeout, in whole seconds.
pub const TIMEOUT_VARIABLE: &str = "FINBACK_TIMEOUT";
/// This program. The path still works when the binary has been replaced on disk.
pub(crate) const PROGRAM: &CStr = c"/proc/self/exe";
pub(crate) const ARGUMENTS: [&CStr; 2] = [c"finback", c"task"];
const MAX_FAULT_BYTES: u64 = 1 << 20;

/// What the keeper asks the launcher to do.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub cgroup: Option<PathBuf>,
    pub account: Option<Account>,
    /// The account is to see only its own processes.
    #[serde(default)]
    pub is_confined: bool,
    /// A folder whose ownership is given to the account.
    pub hand_over: Option<PathBuf>,
    /// The task's working folder.
    pub dir: PathBuf,
    /// How many of the last folders in `dir` the account makes if they are missing.
    pub folders_to_make: usize,
    /// The folder that `$FINBACK_RUN_DIR` names. No task can replace any part of this path.
    pub run_dir: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    /// What must be built first.
    #[serde(default)]
    pub build: Option<Build>,
    #[serde(rename = "then")]
    pub payload: Payload,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// What the launcher runs once it has prepared the process.
#[derive(Serialize, Deserialize)]
pub(crate) enum Payload {
    /// A program, followed by its arguments.
    Execute(Vec<OsString>),
    Kind(Kind),
    /// Find out the versions of packages, and give them as an output.
    PinPackages(Resolve),
    /// The same for the digest of an image.
    PinImage(Engine, String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Kind {
    pub name: String,
    pub fields: SecretString,
}

/// The launcher's standard input, which holds its [`Launch`]. The file is in memory, since it may hold secrets. The
/// launcher empties it, and if the task cannot start, writes the reason there. A task of another user never gets hold
/// of it.
pub(crate) struct LaunchFile(File);

#[derive(Serialize, Deserialize)]
struct Fault {
    fault: String,
}

impl LaunchFile {
    pub fn new(launch: &Launch) -> io::Result<Self> {
        Ok(Self(memory_file(&serde_json::to_vec(launch)?)?))
    }

    /// Why the task never started, if it did not. Call this only once the launcher has exited.
    pub fn fault(&self) -> Option<String> {
        let mut file = &self.0;
        file.rewind().ok()?;
        let Fault { fault } = serde_json::from_reader(BufReader::new(file.take(MAX_FAULT_BYTES))).ok()?;
        Some(fault)
    }

    fn take(&self) -> anyhow::Result<Launch> {
        let launch = serde_json::from_reader(BufReader::new(&self.0))?;
        self.0.set_len(0)?;
        Ok(launch)
    }

    fn write_fault(&self, fault: String) -> io::Result<()> {
        self.0.write_all_at(&serde_json::to_vec(&Fault { fault })?, 0)
    }
}

impl AsFd for LaunchFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A function that carries out a built-in kind, given its name and its fields, and adds to the task's outputs.
pub trait RunKind: AsyncFn(&str, &str, &mut Variables) -> anyhow::Result<Ending> {}

impl<F: AsyncFn(&str, &str, &mut Variables) -> anyhow::Result<Ending>> RunKind for F {}

/// Whether this process was started as the launcher.
pub fn is_asked_for() -> bool {
    std::env::args_os().skip(1).eq([OsStr::from_bytes(ARGUMENTS[1].to_bytes())])
}

/// Runs the launcher. It must be called before the process has a second thread.
pub fn run(run_kind: impl RunKind) -> ExitCode {
    // This copy of standard input stays open when that is replaced ahead of an `exec`, and is closed if the `exec`
    // succeeds.
    let launch_file = match io::stdin().as_fd().try_clone_to_owned() {
        Ok(input) => LaunchFile(input.into()),
        Err(error) => {
            eprintln!("error: cannot read the task's orders: {error}");
            return ExitCode::FAILURE;
        }
    };
    match launch_file.take().and_then(Launch::execute_or_return_kind) {
        Ok(Some(kind)) => kind.run(run_kind),
        Ok(None) => ExitCode::SUCCESS,
        Err(error) => {
            if launch_file.write_fault(format!("{error:#}")).is_err() {
                eprintln!("error: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

impl Launch {
    /// Whether the launcher is itself the task, and so must be started with the task's variables. That is safe,
    /// since such a task has the launcher's user.
    pub fn is_the_task(&self) -> bool {
        self.account.is_none() && matches!(self.payload, Payload::Kind(_))
    }

    /// Prepares the process and executes the task. It returns only with a kind that this process is to run itself,
    /// with `None` when it has found a pin, or with the reason why the task cannot start.
    fn execute_or_return_kind(self) -> anyhow::Result<Option<Kind>> {
        if let Some(cgroup) = &self.cgroup {
            std::fs::write(cgroup.join("cgroup.procs"), "0").context("cannot join the task's cgroup")?;
        }
        if let Some(account) = &self.account {
            if self.is_confined {
                hide_other_processes().context(
                    "cannot hide other projects' processes, for which a shared worker needs CAP_SYS_ADMIN",
                )?;
            }
            self.become_user(account)?;
        }
        if let Some(build) = &self.build {
            build.run(&self.environment)?;
        }
        match self.payload {
            Payload::Execute(ref words) => Err(self.execute(words)),
            Payload::PinPackages(ref resolve) => self.write_pin(resolve.run(&self.environment)?),
            Payload::PinImage(ref engine, ref image) => self.write_pin(engine.pin(image, &self.environment)?),
            Payload::Kind(_) if self.account.is_some() => Err(self.restart_as_user()),
            Payload::Kind(kind) => Ok(Some(kind)),
        }
    }

    fn write_pin(&self, pin: String) -> anyhow::Result<Option<Kind>> {
        let (_, path) =
            self.environment.iter().find(|(name, _)| name == "FINBACK_OUTPUT").context("no outputs")?;
        let pin = Variables::from([(own_outputs::PIN.into(), pin)]);
        std::fs::write(path, outputs::format(&pin)).context("cannot write the outputs")?;
        Ok(None)
    }

    fn become_user(&self, Account { name, uid, gid, .. }: &Account) -> anyhow::Result<()> {
        if let Some(folder) = &self.hand_over {
            finback_files::hand_over(folder, *uid, *gid)
                .with_context(|| format!("cannot give {} to {name}", folder.display()))?;
        }
        // The run's folder may lie below one that is closed to the user, so root enters it. Every step beyond it is
        // taken with the user's rights.
        let (start, rest) = match self.dir.strip_prefix(&self.run_dir) {
            Ok(rest) => (self.run_dir.as_path(), rest),
            Err(_) => (Path::new("/"), self.dir.as_path()),
        };
        std::env::set_current_dir(start)
            .with_context(|| format!("cannot enter the folder {}", start.display()))?;

        let cannot_become = || format!("cannot become {name}");
        initgroups(&CString::new(name.as_str())?, Gid::from_raw(*gid)).with_context(cannot_become)?;
        setgid(Gid::from_raw(*gid)).with_context(cannot_become)?;
        setuid(Uid::from_raw(*uid)).with_context(cannot_become)?;
        make_and_enter(&Path::new(".").join(rest), self.folders_to_make)
            .with_context(|| format!("{name} cannot enter the folder {}", self.dir.display()))
    }

    fn execute(&self, words: &[OsString]) -> anyhow::Error {
        let Some((program, arguments)) = words.split_first() else { return anyhow!("there is no program") };
        let error = self.command(program).args(arguments).stdin(Stdio::null()).exec();
        let mut errno = error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw);
        // A search that finds nothing also gives `EACCES` if the PATH has a folder that is closed to the user.
        if errno == Errno::EACCES && !program.as_bytes().contains(&b'/') && !self.is_on_path(program) {
            errno = Errno::ENOENT;
        }
        anyhow!(explain_failure(program, &self.dir, errno))
    }

    fn is_on_path(&self, program: &OsStr) -> bool {
        let Some((_, path)) = self.environment.iter().find(|(name, _)| name == "PATH") else { return false };
        std::env::split_paths(path).any(|folder| folder.join(program).exists())
    }

    /// A process cannot safely set its own variables, so a kind gets the task's from a second start of this program.
    fn restart_as_user(self) -> anyhow::Error {
        let [name, subcommand] = ARGUMENTS.map(|word| OsStr::from_bytes(word.to_bytes()));
        let mut command = self.command(OsStr::from_bytes(PROGRAM.to_bytes()));
        let rest = Self { cgroup: None, account: None, hand_over: None, environment: Vec::new(), ..self };
        let error = match LaunchFile::new(&rest) {
            Ok(LaunchFile(input)) => command.arg0(name).arg(subcommand).stdin(input).exec(),
            Err(error) => error,
        };
        anyhow!(
            "cannot start Finback's own program as the task's user, who must be allowed to execute it: {error}"
        )
    }

    fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment.iter().cloned());
        command
    }
}

/// Gives this process a `/proc` of its own. The usual one shows every user the scripts and arguments of all others.
fn hide_other_processes() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    // The machine's later mounts still arrive, and this one stays here.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    // Linux before 5.8 refuses this word. It would apply `hidepid=2` to the whole machine.
    mount(Some("proc"), "/proc", Some("proc"), flags, Some("hidepid=invisible"))
}

impl Kind {
    fn run(&self, run_kind: impl RunKind) -> ExitCode {
        let mut outputs = Variables::new();
        let code = match self.run_to_end(run_kind, &mut outputs) {
            Ok(Ending::Done) => 0,
            Ok(Ending::NotYet) => Work::NOT_YET as u8,
            Err(error) => {
                eprintln!("\nerror: {error:#}");
                outputs.insert(outputs::REASON.into(), format!("{error:#}"));
                1
            }
        };
        if !outputs.is_empty()
            && let Some(path) = std::env::var_os("FINBACK_OUTPUT")
            && let Err(error) = std::fs::write(path, outputs::format(&outputs))
        {
            eprintln!("error: cannot write the outputs: {error}");
            return ExitCode::FAILURE;
        }
        code.into()
    }

    fn run_to_end(&self, run_kind: impl RunKind, outputs: &mut Variables) -> anyhow::Result<Ending> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ending = runtime.block_on(run_kind(&self.name, &self.fields.0, outputs));
        runtime.shutdown_background();
        ending
    }
}
