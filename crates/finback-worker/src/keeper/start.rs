//! Starting one task: on the host, forked from a warm interpreter, or in a container.

use super::command::invocation;
use super::container::{ATTEMPT_FOLDER, ContainerTask};
use super::environment::Environment;
use super::main_process::MainProcess;
use super::python::{CallOrder, PythonFolders, PythonTask};
use super::resources::AttemptResources;
use super::spawner::{Job, StartStage};
use super::warm::{self, ForkOrder, WarmParents};
use super::work_dir::{self, WorkDir, worker_fault};
use crate::containers::Container;
use crate::folder::Folder;
use crate::launcher::{self, Account, Kind, Launch, LaunchFile, Payload};
use crate::processes::Tag;
use crate::spawn::{Detach, c_string, explain_failure, memory_file, spawn};
use finback_wire::{NotStarted, Runtime, Work};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::Uid;
use rustix::fs::{Mode, fchmod};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::fchown;
use std::path::Path;

pub struct Started {
    pub process: MainProcess,
    /// The pipe with standard output and standard error, in the order written.
    pub output: PipeReader,
    pub resources: AttemptResources,
}

pub struct Starter {
    folder: Folder,
    python: PythonFolders,
    pub parents: WarmParents,
}

/// What every way of starting a task needs.
struct Start<'a> {
    job: &'a Job,
    account: Option<Account>,
    work_dir: WorkDir,
    python: Option<PythonTask<'a>>,
}

impl Starter {
    pub fn new(folder: Folder) -> Self {
        Self { folder, python: PythonFolders::default(), parents: WarmParents::default() }
    }

    pub fn start(&mut self, job: &Job) -> Result<Started, NotStarted> {
        let Job { assignment, settings, progress, .. } = job;
        progress.advance_unless_withdrawn(StartStage::Preparing)?;
        let account = settings.account(assignment.user.as_deref())?;
        let home = account.as_ref().map(|account| account.home.as_os_str()).or(settings.get("HOME"));
        let work_dir = work_dir::enter(assignment, home, account.is_some(), &self.folder)?;
        let python = self.python.prepare(&settings.python, assignment, account.as_ref());
        let python = python.map_err(worker_fault("make the folder for Python"))?;
        let image = match (assignment.runtime.as_deref(), &assignment.run) {
            (_, Work::Kind { .. } | Work::Resolve) => None,
            (Some(Runtime::Image(image)), _) => Some(image),
            _ => None,
        };

        let mut resources = AttemptResources::new(job, &self.folder, account.as_ref(), image.is_some())?;
        let (output, task_end) = output_pipe(account.as_ref()).map_err(worker_fault("make a pipe"))?;
        let start = Start { job, account, work_dir, python };
        let process = match image {
            Some(image) => start.in_container(image, &self.folder, &mut resources, task_end)?,
            None => start.on_host(&mut self.parents, &mut resources, task_end)?,
        };
        Ok(Started { process, output, resources })
    }
}

impl Start<'_> {
    fn on_host(
        &self,
        parents: &mut WarmParents,
        resources: &mut AttemptResources,
        output: PipeWriter,
    ) -> Result<MainProcess, NotStarted> {
        let Self { job, account, work_dir, python } = self;
        let mut environment = Environment::new(job, account.as_ref(), work_dir, &resources.outputs_file);
        let mut build = None;
        if let Some(python) = python {
            resources.environment_hold =
                python.hold_environment().map_err(worker_fault("hold an environment"))?;
            python.activate(&mut environment, work_dir);
            build = python.missing_environment(work_dir);
        }
        let order = python.as_ref().and_then(|python| python.order(work_dir));
        if let Some(order) = order.as_ref().filter(|_| account.is_none() && build.is_none())
            && let Some(process) = self.fork(parents, order, &environment, resources, output.as_fd())?
        {
            return Ok(process);
        }

        let payload = self.payload(order, &environment, resources)?;
        let own_entries = environment.own_entries().map_err(|errno| self.fault("".as_ref(), errno))?;
        let mut variables: Vec<&CStr> =
            environment.inherited_entries().chain(&own_entries).map(CString::as_c_str).collect();
        if let Payload::Execute(words) = &payload
            && account.is_none()
            && resources.cgroup.is_none()
            && build.is_none()
        {
            // The keeper's own input is `/dev/null`.
            return self.execute(words, environment.get("PATH"), &variables, io::stdin().as_fd(), output);
        }

        let mut launch = Launch {
            cgroup: resources.cgroup.as_ref().map(|group| group.0.clone()),
            account: account.clone(),
            is_confined: job.assignment.is_confined,
            hand_over: work_dir.hand_over.clone(),
            dir: work_dir.dir.clone(),
            folders_to_make: job.assignment.folders_to_make,
            run_dir: work_dir.run_dir.clone(),
            environment: Vec::new(),
            build,
            payload,
        };
        if !launch.is_the_task() {
            // The launcher may be root, for whom the dynamic loader must not act on the task's `LD_PRELOAD`.
            variables.clear();
            launch.environment = environment.pairs();
        }
        let launch_file = LaunchFile::new(&launch).map_err(worker_fault("make a file in memory"))?;
        let input = LaunchFile::as_fd(resources.launch_file.insert(launch_file));
        self.spawn(launcher::PROGRAM, &launcher::ARGUMENTS.map(CStr::to_owned), &variables, input, output)
    }

    /// Says what is to run, and writes its script.
    fn payload(
        &self,
        order: Option<CallOrder>,
        environment: &Environment,
        resources: &mut AttemptResources,
    ) -> Result<Payload, NotStarted> {
        let assignment = &self.job.assignment;
        let script_file = resources.script_file.clone();
        let invocation = invocation(assignment, &script_file);
        let order = order.map(|order| order.to_string());
        resources.complete(order.as_deref().or(invocation.script), self.account.as_ref())?;

        let payload = match (&assignment.run, &self.python, assignment.runtime.as_deref()) {
            (Work::Script(_) | Work::Argv(_), ..) => {
                Some(Payload::Execute(invocation.words.into_iter().map(OsStr::to_owned).collect()))
            }
            (Work::Kind { name, fields }, ..) => {
                Some(Payload::Kind(Kind { name: name.clone(), fields: fields.clone() }))
            }
            (Work::Function { .. }, Some(python), _) if order.is_some() => Some(Payload::Execute(
                [python.runner(environment), ["call".into(), script_file.into()]].concat(),
            )),
            (Work::Resolve, _, Some(Runtime::Image(image))) => {
                Some(Payload::PinImage(self.job.settings.container_engine()?, image.clone()))
            }
            (Work::Resolve, Some(python), Some(Runtime::Python { python: wanted, .. }))
                if !wanted.environment.is_built() =>
            {
                Some(Payload::Execute([&python.runner(environment)[..], &["describe".into()]].concat()))
            }
            (Work::Resolve, Some(python), _) => python.resolve(&self.work_dir).map(Payload::PinPackages),
            _ => None,
        };
        payload.ok_or(NotStarted::TaskFault(
            "its arguments, or the name of its folder, cannot be given to Python".into(),
        ))
    }

    /// Returns `None` if the task must start cold.
    fn fork(
        &self,
        parents: &mut WarmParents,
        call: &CallOrder,
        environment: &Environment,
        resources: &AttemptResources,
        output: BorrowedFd,
    ) -> Result<Option<MainProcess>, NotStarted> {
        let Self { job, work_dir, python: Some(python), .. } = self else { return Ok(None) };
        let runner = python.runner(environment);
        let start = |key: &warm::Key| {
            let program = find_program(&runner[0], environment.get("PATH"), &work_dir.dir)?;
            warm::start_parent(key, &program, environment, Tag::of_helpers(job.incarnation))
        };
        let run = (!python.has_built_environment()).then_some(job.assignment.id.run);
        let key = warm::Key::new(runner.clone(), call.preload, environment, run);
        if !key.is_some_and(|key| parents.prepare(key, &job.settings, start)) {
            return Ok(None);
        }

        let own = environment.own().filter(|(name, _)| warm::is_per_attempt(name));
        let order = ForkOrder {
            call,
            tag: job.tag,
            slack: job.slack,
            cgroup: resources.cgroup.as_ref().map(|group| group.0.join("cgroup.procs")),
            dir: &work_dir.dir,
            env: own.map(|(name, value)| (name, Path::new(value))).collect(),
        };
        job.progress.advance_unless_withdrawn(StartStage::Committed)?;
        Ok(parents.fork(&order, output))
    }

    /// The engine runs as the worker's user and with the worker's variables, so that no task can steer it.
    fn in_container(
        &self,
        image: &str,
        folder: &Folder,
        resources: &mut AttemptResources,
        output: PipeWriter,
    ) -> Result<MainProcess, NotStarted> {
        let Self { job, account, work_dir, python } = self;
        let engine = job.settings.container_engine()?;
        let can_limit = !engine.is_rootless_podman() || job.settings.cgroup.is_some();
        let container = Container::record(folder, engine, job.assignment.id, job.tag);
        let container = container.map_err(worker_fault("note a container"))?;
        resources.container = Some(container.clone());
        resources.complete(invocation(&job.assignment, Path::new("")).script, account.as_ref())?;
        if let (Some(account), Some(run_dir)) = (account, &work_dir.hand_over) {
            finback_files::hand_over(run_dir, account.uid, account.gid).map_err(|error| {
                NotStarted::TaskFault(format!(
                    "cannot give {} to {}: {error:#}",
                    run_dir.display(),
                    account.name
                ))
            })?;
        }

        let task = ContainerTask {
            assignment: &job.assignment,
            container: &container,
            image,
            account: account.as_ref(),
            work_dir,
            scratch: resources.folder(),
            library: python.as_ref().map(|python| python.library.as_path()),
            can_limit,
        };
        let words = task.command().map_err(NotStarted::TaskFault)?;
        let environment = Environment::new(job, None, work_dir, &Path::new(ATTEMPT_FOLDER).join("outputs"));
        let script =
            memory_file(&task.script(&environment)).map_err(worker_fault("make a file in memory"))?;
        // That is where Podman tells that a container has run out of memory.
        std::env::set_current_dir(resources.folder()).map_err(worker_fault("enter a folder"))?;
        self.execute(&words, None, &job.settings.entries(), script.as_fd(), output)
    }

    fn execute(
        &self,
        words: &[OsString],
        path: Option<&OsStr>,
        variables: &[&CStr],
        input: BorrowedFd,
        output: PipeWriter,
    ) -> Result<MainProcess, NotStarted> {
        let name = words.first().map(OsString::as_os_str).unwrap_or_default();
        let failed = |errno| self.fault(name, errno);
        let program = find_program(name, path, &self.work_dir.dir).map_err(failed)?;
        let arguments: Vec<_> = words.iter().map(c_string).collect::<Result<_, _>>().map_err(failed)?;
        self.spawn(&program, &arguments, variables, input, output)
    }

    fn spawn(
        &self,
        program: &CStr,
        arguments: &[CString],
        variables: &[&CStr],
        input: BorrowedFd,
        output: PipeWriter,
    ) -> Result<MainProcess, NotStarted> {
        self.job.progress.advance_unless_withdrawn(StartStage::Committed)?;
        // The slack is set for this thread alone, and the task inherits it. Where a sandbox refuses that, the other marks
        // remain.
        let _ = nix::sys::prctl::set_timerslack(self.job.slack.0 as _);
        let files = [input, output.as_fd(), output.as_fd()];
        let spawned =
            self.job.tag.pass_on(|| spawn(program, arguments, variables, files, Detach::ProcessGroup));
        let name = arguments.first().map_or(program, CString::as_c_str).to_string_lossy();
        let spawned = spawned.map_err(worker_fault("mark a task's processes"))?;
        let pid = spawned.map_err(|errno| self.fault((*name).as_ref(), errno))?;

        // Closing this frees a descriptor for the handle.
        drop(output);
        Ok(MainProcess::spawned(pid))
    }

    fn fault(&self, program: &OsStr, errno: Errno) -> NotStarted {
        match errno {
            Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => {
                worker_fault("start a process")(errno)
            }
            _ => NotStarted::TaskFault(explain_failure(program, &self.work_dir.dir, errno)),
        }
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
