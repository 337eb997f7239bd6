//! The thread that starts tasks.
//!
//! A thread of its own serves twice. A start that hangs, on a dead network mount for one, holds up no timeout.
//! And since Linux hands orphans to the main thread, that thread's own children are exactly the strays, so one
//! system call tells whether a task may have left any.

use super::command::invocation;
use crate::folder::Folder;
use crate::processes::Tag;
use crate::spawn::{Detach, c_string, spawn, variable};
use anyhow::Context;
use finback_protocol::wire::{Assignment, NotStarted, Profile};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

/// What tasks inherit: each name with its value, and both as `NAME=value`.
#[derive(Default)]
pub struct Environment(BTreeMap<OsString, (OsString, CString)>);

impl Environment {
    pub fn new(variables: Vec<(OsString, OsString)>) -> Self {
        let entries = variables.into_iter().filter(|(name, _)| name != "PWD").filter_map(|(name, value)| {
            let entry = variable(&name, &value).ok()?;
            Some((name, (value, entry)))
        });
        Self(entries.collect())
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(|(value, _)| value.as_os_str())
    }
}

/// How far a start has come. Until the process is about to be made, the keeper can withdraw it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Waiting,
    Preparing,
    Committed,
    Withdrawn,
}

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Stage>>);

impl Progress {
    /// Returns the stage before. `Committed` and `Withdrawn` are never left.
    pub fn advance(&self, to: Stage) -> Stage {
        let mut stage = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Stage::Committed | Stage::Withdrawn = *stage {
            *stage
        } else {
            std::mem::replace(&mut stage, to)
        }
    }

    fn go_on(&self, to: Stage) -> Result<(), NotStarted> {
        if self.advance(to) == Stage::Withdrawn { Err(NotStarted::GivenBack) } else { Ok(()) }
    }
}

pub struct Job {
    pub child: u64,
    pub progress: Progress,
    pub tag: Tag,
    pub assignment: Box<Assignment>,
    pub environment: Arc<Environment>,
}

pub struct Started {
    pub pid: Pid,
    /// Readable when the process has ended.
    pub handle: OwnedFd,
    /// Standard output and standard error, in the order written.
    pub output: PipeReader,
    pub has_script: bool,
}

pub struct Spawner {
    jobs: mpsc::SyncSender<Job>,
    results: mpsc::Receiver<(u64, Result<Started, NotStarted>)>,
    /// Readable when there are results.
    pub bell: Arc<EventFd>,
}

impl Spawner {
    pub fn start(folder: Folder) -> anyhow::Result<Self> {
        let (own_tag, most) = getrlimit(Resource::RLIMIT_LOCKS)?;
        anyhow::ensure!(
            most == RLIM_INFINITY,
            "the hard limit on file locks must be unlimited, since Finback marks the processes of a task through it; \
             see `ulimit -Hx`, or `LimitLOCKS=` under systemd"
        );
        let (jobs, inbox) = mpsc::sync_channel::<Job>(Profile::MOST_SLOTS as usize);
        let (outbox, results) = mpsc::channel();
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let ringer = bell.clone();
        let work = move || {
            for job in inbox {
                let result = start(&job, &folder, own_tag);
                // Staying in the task's folder would keep its file system from being unmounted.
                let _ = std::env::set_current_dir("/");
                if result.is_err() {
                    let _ = std::fs::remove_file(folder.script(job.assignment.id));
                }
                let _ = (outbox.send((job.child, result)), ringer.write(1));
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(Self { jobs, results, bell })
    }

    /// With the thread stuck and its queue full, the job is dropped, and is withdrawn in time like the rest.
    pub fn submit(&self, job: Job) {
        let _ = self.jobs.try_send(job);
    }

    pub fn results(&self) -> Vec<(u64, Result<Started, NotStarted>)> {
        let _ = self.bell.read();
        self.results.try_iter().collect()
    }
}

fn worker_fault<E: Into<io::Error>>(doing: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::WorkerFault(format!("cannot {doing}: {}", error.into()))
}

fn start(
    Job { tag, assignment, environment, progress, .. }: &Job,
    folder: &Folder,
    own_tag: u64,
) -> Result<Started, NotStarted> {
    progress.go_on(Stage::Preparing)?;
    let dir = enter_dir(assignment, environment, folder)?;
    let script_file = folder.script(assignment.id);
    let invocation = invocation(assignment, &script_file);
    if let Some(script) = invocation.script {
        std::fs::write(&script_file, script).map_err(worker_fault("write a script file"))?;
    }
    let name = invocation.words.first().copied().unwrap_or_default();
    let failed = |errno| start_fault(name, &dir, errno);

    // `posix_spawnp` searches the keeper's `PATH`, which an upgraded agent or the task may have changed.
    let path = assignment.env.get("PATH").map(OsStr::new).or(environment.get("PATH"));
    let program = match path {
        Some(path)
            if !name.as_encoded_bytes().contains(&b'/')
                && Some(path) != std::env::var_os("PATH").as_deref() =>
        {
            c_string(which::which_in(name, Some(path), &dir).map_err(|_| failed(Errno::ENOENT))?)
        }
        _ => c_string(name),
    };
    let arguments = invocation.words.iter().map(c_string).collect::<Result<Vec<_>, _>>().map_err(failed)?;
    let own = assignment.env.iter().map(|(name, value)| variable(name, value)).chain([variable("PWD", &dir)]);
    let own = own.collect::<Result<Vec<_>, _>>().map_err(failed)?;
    let inherited = environment
        .0
        .iter()
        .filter(|(name, _)| name.to_str().is_none_or(|name| !assignment.env.contains_key(name)));
    let variables: Vec<&CStr> =
        inherited.map(|(_, (_, entry))| entry).chain(&own).map(CString::as_c_str).collect();

    let (output, task_end) = io::pipe().map_err(worker_fault("make a pipe"))?;
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(worker_fault("make a pipe"))?;
    let program = program.map_err(failed)?;
    progress.go_on(Stage::Committed)?;
    setrlimit(Resource::RLIMIT_LOCKS, tag.0, RLIM_INFINITY)
        .map_err(worker_fault("mark a task's processes"))?;
    // The keeper's own input is `/dev/null`.
    let spawned = spawn(
        &program,
        &arguments,
        &variables,
        [io::stdin().as_fd(), task_end.as_fd(), task_end.as_fd()],
        Detach::ProcessGroup,
    );
    let _ = setrlimit(Resource::RLIMIT_LOCKS, own_tag, RLIM_INFINITY);
    let pid = spawned.map_err(failed)?;
    // Closing this frees a descriptor for the handle. A keeper that cannot watch a task it has started must die,
    // so that the task is killed and reported as lost.
    drop(task_end);
    let handle = pidfd_open(pid, PidfdFlags::empty()).unwrap_or_else(|error| {
        eprintln!("cannot watch a task's process, which needs Linux 5.3 or later: {error}");
        std::process::exit(1)
    });
    Ok(Started { pid, handle, output, has_script: invocation.script.is_some() })
}

/// Whether the task works in its run's folder, or below it.
pub fn uses_run_folder(assignment: &Assignment) -> bool {
    assignment.dir.as_deref().map(Path::new).is_none_or(|dir| dir.is_relative() && !dir.starts_with("~"))
}

/// The child inherits the folder. No other thread of the keeper uses a relative path.
fn enter_dir(
    assignment: &Assignment,
    environment: &Environment,
    folder: &Folder,
) -> Result<PathBuf, NotStarted> {
    let wanted = Path::new(assignment.dir.as_deref().unwrap_or_default());
    let dir: PathBuf = match (wanted.strip_prefix("~"), environment.get("HOME")) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => folder.run(assignment.id.run).join(wanted),
    };
    let dir: PathBuf = dir.components().collect();
    let mut entered = std::env::set_current_dir(&dir);
    if entered.is_err() && uses_run_folder(assignment) {
        std::fs::create_dir_all(folder.run(assignment.id.run))
            .map_err(worker_fault("make the run's folder"))?;
        entered = std::env::set_current_dir(&dir);
    }
    entered.map_err(|error| {
        NotStarted::TaskFault(format!("cannot enter the folder {}: {error}", dir.display()))
    })?;
    Ok(dir)
}

fn start_fault(program: &OsStr, dir: &Path, errno: Errno) -> NotStarted {
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let (path, program) = (dir.join(program), program.display());
    NotStarted::TaskFault(match errno {
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => {
            return worker_fault("start a process")(errno);
        }
        Errno::ENOENT if !is_path => format!("`{program}` is not on the PATH"),
        Errno::ENOENT if path.exists() => {
            format!("the interpreter that `{program}` names is missing, or its #! line ends in CRLF")
        }
        Errno::ENOENT => format!("{} does not exist", path.display()),
        Errno::EACCES => format!("`{program}` is not executable; try chmod +x"),
        Errno::ENOEXEC => format!("`{program}` is not a program; a script needs a #! line"),
        other => format!("`{program}`: {}", other.desc()),
    })
}
