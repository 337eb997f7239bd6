//! Starting one task: its user, its folder, its files, its variables, and its process.

use super::Setup;
use super::command::invocation;
use super::scratch::{SHARED_MEMORY, Scratch};
use super::spawner::{Job, Stage};
use super::work_dir::{self, WorkDir};
use crate::cgroups::TaskGroup;
use crate::folder::Folder;
use crate::launcher::{self, Account, Kind, Launch, Orders, Then};
use crate::spawn::{Detach, c_string, explain_failure, spawn, variable};
use finback_wire::{Assignment, NotStarted, Work};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use nix::unistd::{Uid, User};
use rustix::fs::{Mode, fchmod};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{chown, fchown};
use std::path::{Path, PathBuf};

/// How the agent wants tasks started.
#[derive(Default)]
pub struct Conditions {
    /// What tasks inherit: each name with its value, and both as `NAME=value`.
    environment: BTreeMap<OsString, (OsString, CString)>,
    users: Vec<String>,
    cgroup: Option<PathBuf>,
}

pub struct Started {
    pub pid: Pid,
    /// Readable when the process has ended.
    pub handle: OwnedFd,
    /// Standard output and standard error, in the order written.
    pub output: PipeReader,
    pub belongings: Belongings,
}

/// What exists for an attempt's sake. Dropping it removes that.
pub struct Belongings {
    pub outputs_file: PathBuf,
    /// The id of the task's user, if that is not the worker's.
    pub other_user: Option<u32>,
    pub cgroup: Option<TaskGroup>,
    /// For a task that starts through the launcher.
    pub orders: Option<Orders>,
    script: Option<PathBuf>,
    scratch: Option<Scratch>,
}

/// A task's variables: those that are set for it, and those that it inherits from the worker.
struct Environment<'a> {
    own: BTreeMap<&'a str, OsString>,
    conditions: &'a Conditions,
    is_other_user: bool,
}

impl Conditions {
    pub fn new(Setup { environment, users, cgroup, .. }: Setup) -> Self {
        let entries = environment.into_iter().filter_map(|(name, value)| {
            let entry = variable(&name, &value).ok()?;
            Some((name, (value, entry)))
        });
        Self { environment: entries.collect(), users, cgroup }
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(|(value, _)| value.as_os_str())
    }

    /// `None` for the worker's own user.
    fn account(&self, name: Option<&str>) -> Result<Option<Account>, NotStarted> {
        let Some(name) = name.filter(|name| self.users.first().is_none_or(|own| own != name)) else {
            return Ok(None);
        };
        let user =
            User::from_name(name).ok().flatten().filter(|_| self.users.iter().any(|allowed| allowed == name));
        let user =
            user.ok_or_else(|| NotStarted::TaskFault(format!("this worker has or allows no user {name}")))?;
        let account =
            Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), home: user.dir };
        Ok((user.uid != Uid::effective()).then_some(account))
    }
}

impl<'a> Environment<'a> {
    fn new(
        Job { assignment, conditions, .. }: &'a Job,
        account: Option<&Account>,
        work_dir: &WorkDir,
        outputs_file: &Path,
    ) -> Self {
        let mut own: BTreeMap<&str, OsString> = BTreeMap::new();
        own.insert("PWD", work_dir.dir.clone().into());
        own.insert("FINBACK_OUTPUT", outputs_file.into());
        own.insert("FINBACK_RUN_DIR", work_dir.run_dir.clone().into());
        if let Some(Account { name, home, .. }) = account {
            own.extend([("USER", name.into()), ("LOGNAME", name.into()), ("HOME", home.into())]);
        }
        if let (Work::Kind { .. }, Some(timeout)) = (&assignment.run, assignment.timeout) {
            own.insert(launcher::TIMEOUT_VARIABLE, timeout.as_secs().to_string().into());
        }
        for (name, value) in &assignment.env {
            own.insert(name, value.into());
        }
        Self { own, conditions, is_other_user: account.is_some() }
    }

    fn inherited(&self) -> impl Iterator<Item = (&OsString, &(OsString, CString))> {
        self.conditions.environment.iter().filter(|(name, _)| {
            let name = name.to_string_lossy();
            // The worker's other variables may hold credentials that are not for another user.
            let is_harmless = matches!(&*name, "PATH" | "LANG" | "TZ") || name.starts_with("LC_");
            !self.own.contains_key(&*name) && (is_harmless || !self.is_other_user)
        })
    }

    fn path(&self) -> Option<&OsStr> {
        self.own.get("PATH").map(OsString::as_os_str).or(self.conditions.get("PATH"))
    }

    fn pairs(&self) -> Vec<(OsString, OsString)> {
        let inherited = self.inherited().map(|(name, (value, _))| (name.clone(), value.clone()));
        let own = self.own.iter().map(|(name, value)| (name.into(), value.clone()));
        inherited.chain(own).collect()
    }
}

impl Drop for Belongings {
    fn drop(&mut self) {
        // One in the scratch folder goes with that.
        if let (Some(script), None) = (&self.script, &self.scratch) {
            let _ = fs::remove_file(script);
        }
    }
}

pub fn worker_fault<E: Into<io::Error>>(doing: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::WorkerFault(format!("cannot {doing}: {}", error.into()))
}

pub fn start(job: &Job, folder: &Folder, own_tag: u64) -> Result<Started, NotStarted> {
    let Job { assignment, conditions, progress, .. } = job;
    progress.go_on(Stage::Preparing)?;
    let account = conditions.account(assignment.user.as_deref())?;
    let home = account.as_ref().map(|account| account.home.as_os_str()).or(conditions.get("HOME"));
    let work_dir = work_dir::enter(assignment, home, account.is_some(), folder)?;
    let (mut belongings, words) = prepare(job, folder, account.as_ref())?;
    let name = words.first().map(OsString::as_os_str).unwrap_or_default();
    let failed = |errno| start_fault(name, &work_dir.dir, errno);

    let environment = Environment::new(job, account.as_ref(), &work_dir, &belongings.outputs_file);
    let own_entries = environment.own.iter().map(|(name, value)| variable(name, value));
    let own_entries: Vec<CString> = own_entries.collect::<Result<_, _>>().map_err(failed)?;
    let inherited_entries = environment.inherited().map(|(_, (_, entry))| entry);
    let mut variables: Vec<&CStr> = inherited_entries.chain(&own_entries).map(CString::as_c_str).collect();

    let needs_launcher =
        account.is_some() || belongings.cgroup.is_some() || matches!(assignment.run, Work::Kind { .. });
    let (program, arguments) = if needs_launcher {
        let mut launch = Launch {
            cgroup: belongings.cgroup.as_ref().map(|group| group.0.clone()),
            account: account.clone(),
            hand_over: work_dir.hand_over.clone(),
            dir: work_dir.dir.clone(),
            folders_to_make: assignment.folders_to_make,
            run_dir: work_dir.run_dir.clone(),
            environment: Vec::new(),
            then: then(assignment, &words),
        };
        if !launch.is_the_task() {
            // The launcher may be root, for whom the dynamic loader must not act on the task's `LD_PRELOAD`.
            variables.clear();
            launch.environment = environment.pairs();
        }
        belongings.orders = Some(Orders::new(&launch).map_err(worker_fault("make a file in memory"))?);
        (launcher::PROGRAM.to_owned(), launcher::ARGUMENTS.map(CStr::to_owned).to_vec())
    } else {
        let program = find_program(name, environment.path(), &work_dir.dir).map_err(failed)?;
        (program, words.iter().map(c_string).collect::<Result<_, _>>().map_err(failed)?)
    };

    let (output, task_end) = output_pipe(account.as_ref()).map_err(worker_fault("make a pipe"))?;
    progress.go_on(Stage::Committed)?;
    // The slack is this thread's alone. Where a sandbox refuses it, the other marks remain.
    let _ = nix::sys::prctl::set_timerslack(job.slack.0 as _);
    setrlimit(Resource::RLIMIT_LOCKS, job.tag.0, RLIM_INFINITY)
        .map_err(worker_fault("mark a task's processes"))?;
    // The keeper's own input is `/dev/null`.
    let no_input = io::stdin();
    let input = belongings.orders.as_ref().map_or(no_input.as_fd(), Orders::as_fd);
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
    Ok(Started { pid, handle, output, belongings })
}

/// Makes the attempt's files and cgroup, and gives its program and arguments, of which a kind has none.
fn prepare(
    Job { assignment, conditions, incarnation, .. }: &Job,
    folder: &Folder,
    account: Option<&Account>,
) -> Result<(Belongings, Vec<OsString>), NotStarted> {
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
        conditions.cgroup.as_ref().map(|root| TaskGroup::create(root, assignment.id, assignment.resources));
    let belongings = Belongings {
        outputs_file,
        other_user: account.map(|account| account.uid),
        cgroup: cgroup.transpose().map_err(worker_fault("make a cgroup"))?.flatten(),
        orders: None,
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
    // This comes last, since its new owner could put links in it.
    if let (Some(scratch), Some(account)) = (&belongings.scratch, account) {
        scratch.give_to(account).map_err(worker_fault("hand over a folder"))?;
    }
    Ok((belongings, invocation.words.into_iter().map(OsStr::to_owned).collect()))
}

fn then(assignment: &Assignment, words: &[OsString]) -> Then {
    match &assignment.run {
        Work::Kind { name, fields } => Then::Kind(Kind { name: name.clone(), fields: fields.clone() }),
        Work::Script(_) | Work::Argv(_) => Then::Execute(words.to_vec()),
    }
}

/// `posix_spawnp` searches the keeper's `PATH`, which an upgraded agent or the task may have changed.
fn find_program(name: &OsStr, path: Option<&OsStr>, dir: &Path) -> nix::Result<CString> {
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    if is_bare && path.is_some() && path != std::env::var_os("PATH").as_deref() {
        return c_string(which::which_in(name, path, dir).map_err(|_| Errno::ENOENT)?);
    }
    c_string(name)
}

/// Opening `/dev/stdout` or `/dev/stderr` opens the pipe anew, which its owner and its mode must allow.
fn output_pipe(account: Option<&Account>) -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    if let Some(account) = account {
        fchown(&writer, Some(account.uid), Some(account.gid))?;
    } else if Uid::effective().is_root() {
        // This is for a job under `su`. A pipe has no name, so it is still out of reach for those who do not hold it.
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
