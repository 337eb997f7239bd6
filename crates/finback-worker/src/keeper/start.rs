//! Starting one task: its user, its folder, its files, its variables, and its process.

use super::command::invocation;
use super::environment::Environment;
use super::scratch::{SHARED_MEMORY, Scratch};
use super::spawner::{Job, StartStage};
use super::work_dir;
use crate::cgroups::TaskGroup;
use crate::folder::Folder;
use crate::launcher::{self, Account, Kind, Launch, LaunchFile, Payload};
use crate::spawn::{Detach, c_string, explain_failure, spawn};
use finback_wire::{Assignment, NotStarted, Work};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use nix::unistd::Uid;
use rustix::fs::{Mode, fchmod};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{chown, fchown};
use std::path::{Path, PathBuf};

pub struct Started {
    pub pid: Pid,
    /// A pidfd, which becomes readable when the process has ended.
    pub handle: OwnedFd,
    /// The pipe with standard output and standard error, in the order written.
    pub output: PipeReader,
    pub resources: AttemptResources,
}

/// The files, folders and cgroup that were made for one attempt. Dropping this removes them.
pub struct AttemptResources {
    pub outputs_file: PathBuf,
    /// The id of the task's user, if that is not the worker's.
    pub other_user: Option<u32>,
    pub cgroup: Option<TaskGroup>,
    /// This is set for a task that starts through the launcher.
    pub launch_file: Option<LaunchFile>,
    script: Option<PathBuf>,
    scratch: Option<Scratch>,
}

impl Drop for AttemptResources {
    fn drop(&mut self) {
        // A script in the scratch folder is removed with that folder.
        if let (Some(script), None) = (&self.script, &self.scratch) {
            let _ = fs::remove_file(script);
        }
    }
}

pub fn worker_fault<E: Into<io::Error>>(doing: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::WorkerFault(format!("cannot {doing}: {}", error.into()))
}

/// Starts the task's process. `own_tag` is the keeper's own limit on file locks, which is put back afterwards.
pub fn start(job: &Job, folder: &Folder, own_tag: u64) -> Result<Started, NotStarted> {
    let Job { assignment, settings, progress, .. } = job;
    progress.advance_unless_withdrawn(StartStage::Preparing)?;
    let account = settings.account(assignment.user.as_deref())?;
    let home = account.as_ref().map(|account| account.home.as_os_str()).or(settings.get("HOME"));
    let work_dir = work_dir::enter(assignment, home, account.is_some(), folder)?;
    let (mut resources, words) = prepare(job, folder, account.as_ref())?;
    let name = words.first().map(OsString::as_os_str).unwrap_or_default();
    let failed = |errno| start_fault(name, &work_dir.dir, errno);

    let environment = Environment::new(job, account.as_ref(), &work_dir, &resources.outputs_file);
    let own_entries = environment.own_entries().map_err(failed)?;
    let mut variables: Vec<&CStr> =
        environment.inherited_entries().chain(&own_entries).map(CString::as_c_str).collect();

    let needs_launcher =
        account.is_some() || resources.cgroup.is_some() || matches!(assignment.run, Work::Kind { .. });
    let (program, arguments) = if needs_launcher {
        let mut launch = Launch {
            cgroup: resources.cgroup.as_ref().map(|group| group.0.clone()),
            account: account.clone(),
            hand_over: work_dir.hand_over.clone(),
            dir: work_dir.dir.clone(),
            folders_to_make: assignment.folders_to_make,
            run_dir: work_dir.run_dir.clone(),
            environment: Vec::new(),
            payload: payload_of(assignment, &words),
        };
        if !launch.is_the_task() {
            // The launcher may be root, for whom the dynamic loader must not act on the task's `LD_PRELOAD`.
            variables.clear();
            launch.environment = environment.pairs();
        }
        resources.launch_file =
            Some(LaunchFile::new(&launch).map_err(worker_fault("make a file in memory"))?);
        (launcher::PROGRAM.to_owned(), launcher::ARGUMENTS.map(CStr::to_owned).to_vec())
    } else {
        let program = find_program(name, environment.path(), &work_dir.dir).map_err(failed)?;
        (program, words.iter().map(c_string).collect::<Result<_, _>>().map_err(failed)?)
    };

    let (output, task_end) = output_pipe(account.as_ref()).map_err(worker_fault("make a pipe"))?;
    progress.advance_unless_withdrawn(StartStage::Committed)?;
    // The slack is set for this thread alone, and the task inherits it. Where a sandbox refuses that, the other marks
    // remain.
    let _ = nix::sys::prctl::set_timerslack(job.slack.0 as _);
    setrlimit(Resource::RLIMIT_LOCKS, job.tag.0, RLIM_INFINITY)
        .map_err(worker_fault("mark a task's processes"))?;
    // The keeper's own input is `/dev/null`.
    let no_input = io::stdin();
    let input = resources.launch_file.as_ref().map_or(no_input.as_fd(), LaunchFile::as_fd);
    let files = [input, task_end.as_fd(), task_end.as_fd()];
    let spawned = spawn(&program, &arguments, &variables, files, Detach::ProcessGroup);
    let _ = setrlimit(Resource::RLIMIT_LOCKS, own_tag, RLIM_INFINITY);
    let pid = spawned.map_err(failed)?;
    // Closing this frees a descriptor for the handle. A keeper that cannot watch a task it has started must die,
    // so that the task is killed and reported as lost.
    drop(task_end);
    let handle = pidfd_open(pid, PidfdFlags::empty()).unwrap_or_else(|error| {
        eprintln!("cannot watch a task's process, which needs Linux 5.3 or later: {error}");
        std::process::exit(1)
    });
    Ok(Started { pid, handle, output, resources })
}

/// Makes the attempt's files and cgroup. Also returns its program and arguments, which are empty for a built-in kind.
fn prepare(
    Job { assignment, settings, incarnation, .. }: &Job,
    folder: &Folder,
    account: Option<&Account>,
) -> Result<(AttemptResources, Vec<OsString>), NotStarted> {
    let scratch =
        (account.is_some() || !assignment.secrets.is_empty()).then(|| Scratch::create(*incarnation));
    let scratch = scratch.transpose().map_err(|error| {
        NotStarted::TaskFault(format!("cannot make a folder in {SHARED_MEMORY}: {error}"))
    })?;
    let (script_file, outputs_file) = match &scratch {
        Some(scratch) => (scratch.path().join("script"), scratch.path().join("outputs")),
        None => (folder.script(assignment.id), folder.outputs(assignment.id)),
    };
    let invocation = invocation(assignment, &script_file);
    let cgroup =
        settings.cgroup.as_ref().map(|root| TaskGroup::create(root, assignment.id, assignment.resources));
    let resources = AttemptResources {
        outputs_file,
        other_user: account.map(|account| account.uid),
        cgroup: cgroup.transpose().map_err(worker_fault("make a cgroup"))?.flatten(),
        launch_file: None,
        script: invocation.script.map(|_| script_file.clone()),
        scratch,
    };
    if let Some(script) = invocation.script {
        fs::write(&script_file, script).map_err(worker_fault("write a script file"))?;
        if let Some(account) = account {
            chown(&script_file, Some(account.uid), Some(account.gid))
                .map_err(worker_fault("hand over a script file"))?;
        }
    }
    // The folder is handed over last, since its new owner could put links in it.
    if let (Some(scratch), Some(account)) = (&resources.scratch, account) {
        scratch.give_to(account).map_err(worker_fault("hand over a folder"))?;
    }
    Ok((resources, invocation.words.into_iter().map(OsStr::to_owned).collect()))
}

fn payload_of(assignment: &Assignment, words: &[OsString]) -> Payload {
    match &assignment.run {
        Work::Kind { name, fields } => Payload::Kind(Kind { name: name.clone(), fields: fields.clone() }),
        Work::Script(_) | Work::Argv(_) => Payload::Execute(words.to_vec()),
    }
}

/// Looks the program up on the task's `PATH` if that differs from the keeper's, which is the one that `posix_spawnp`
/// searches. An upgraded agent or the task may have changed it.
fn find_program(name: &OsStr, path: Option<&OsStr>, dir: &Path) -> nix::Result<CString> {
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    if is_bare && path.is_some() && path != std::env::var_os("PATH").as_deref() {
        return c_string(which::which_in(name, path, dir).map_err(|_| Errno::ENOENT)?);
    }
    c_string(name)
}

/// Makes the pipe for a task's output. Opening `/dev/stdout` or `/dev/stderr` opens the pipe anew, which its owner and
/// its mode must allow.
fn output_pipe(account: Option<&Account>) -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    if let Some(account) = account {
        fchown(&writer, Some(account.uid), Some(account.gid))?;
    } else if Uid::effective().is_root() {
        // This lets a job under `su` open it. A pipe has no name, so it is still out of reach for those who do not hold
        // it.
        let _ = fchmod(&writer, Mode::from_raw_mode(0o622));
    }
    Ok((reader, writer))
}

fn start_fault(program: &OsStr, dir: &Path, errno: Errno) -> NotStarted {
    match errno {
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => {
            worker_fault("start a process")(errno)
        }
        _ => NotStarted::TaskFault(explain_failure(program, dir, errno)),
    }
}
