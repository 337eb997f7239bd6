use super::*;
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Programs for tasks to call. `$T` is the sandbox.
const HELPERS: [(&str, &str); 3] = [
    // Appends a line to a marker file.
    ("mark", r#"file=$1; shift; echo "$*" >> "$T/$file""#),
    // Waits for a file, or for the end of the test.
    ("gate", r#"until [ -e "$T/$1" ] || [ ! -d "$T" ]; do sleep 0.05; done"#),
    // Records the attempt's start and its main process, and a clash if an earlier attempt of the task is still alive.
    (
        "begin",
        r#"for pid in $(cat "$T/$FINBACK_TASK.pids" 2>/dev/null); do
             case $(cut -d' ' -f3 /proc/$pid/stat 2>/dev/null) in ''|Z) ;; *) mark clashes "$FINBACK_TASK" ;; esac
           done
           mark "$FINBACK_TASK.pids" $(cut -d' ' -f5 /proc/$$/stat)
           mark "$FINBACK_TASK.starts" "$FINBACK_ATTEMPT $FINBACK_WORKER""#,
    ),
];

/// A folder, and the way to run `finback` so that it touches nothing outside.
pub struct Sandbox {
    folder: tempfile::TempDir,
    files_made: AtomicUsize,
    /// The `finback` that its commands run.
    pub binary: PathBuf,
    /// What its commands get beyond the usual.
    pub variables: Vec<(&'static str, String)>,
}

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    /// Negative for a signal.
    pub code: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

pub fn signal(pid: u32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_alive(pid: u32) -> bool {
    procfs::process::Process::new(pid as i32)
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state != 'Z')
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            files_made: AtomicUsize::new(0),
            binary: env!("CARGO_BIN_EXE_finback").into(),
            variables: Vec::new(),
        };
        // Written by a shell, since a file that this process has open for writing cannot be executed, and
        // another test's fork may keep it open for a moment.
        for (name, script) in HELPERS {
            let write = r#"mkdir -p bin; printf '#!/bin/sh\n%s\n' "$2" > "bin/$1"; chmod +x "bin/$1""#;
            assert!(
                Command::new("sh")
                    .args(["-c", write, "sh", name, script])
                    .current_dir(sandbox.root())
                    .status()
                    .unwrap()
                    .success()
            );
        }
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn unique_name(&self, stem: &str) -> String {
        format!("{stem}{}", self.files_made.fetch_add(1, Ordering::Relaxed))
    }

    /// Empty if the file is missing.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub fn sorted_lines(&self, name: &str) -> Vec<String> {
        let mut lines = self.lines(name);
        lines.sort();
        lines
    }

    /// Sets the wall clock of this name to an offset such as `+10m`, and gives the variables that put a process on it.
    pub fn set_clock(&self, name: &str, offset: &str) -> Vec<(&'static str, String)> {
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        assert!(fs::exists(&library).unwrap());
        let file = self.path(&format!("{name}.clock"));
        self.write("next.clock", offset);
        fs::rename(self.path("next.clock"), &file).unwrap();
        vec![
            ("LD_PRELOAD", library),
            ("FAKETIME_TIMESTAMP_FILE", file.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    /// Puts the Python that `.ci/run` sets up first on the PATH. Its `uv` finds only the wheels fetched there, and those in
    /// the folder `wheels`.
    pub fn use_python(&mut self) {
        let tools = fs::canonicalize(repository("target/python")).unwrap().display().to_string();
        let root = self.root().display().to_string();
        fs::create_dir_all(self.path("wheels")).unwrap();
        self.variables.extend([
            ("PATH", format!("{root}/bin:{tools}/bin:/usr/bin:/bin")),
            ("UV_FIND_LINKS", format!("{tools}/wheels,{root}/wheels")),
            ("UV_OFFLINE", "1".into()),
        ]);
    }

    pub fn pids(&self, name: &str) -> Vec<u32> {
        self.lines(name).iter().map(|line| line.parse().unwrap()).collect()
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) {
        until(&format!("{name} has {count} lines"), || self.lines(name).len() >= count);
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.root())
            .env("T", self.root())
            .env("FINBACK_DATA", self.path("data"));
        command.envs(self.variables.iter().cloned()).current_dir(self.root()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    pub fn launch(&self, command: &mut Command) -> Process {
        let name = self.unique_name("process");
        let stdout = self.path(&format!("{name}.out"));
        let stderr = self.path(&format!("{name}.err"));
        let command = command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Process { child: command.process_group(0).spawn().unwrap(), stdout, stderr }
    }

    /// Boots Debian's kernel in QEMU, with no network, and gives all that its console showed.
    pub fn boot(&self, initrd: &str) -> String {
        let mut machine = self.program("qemu-system-x86_64");
        machine.args("-m 1024 -nographic -no-reboot -nic none".split(' '));
        machine.args([
            "-initrd",
            initrd,
            "-kernel",
            &repository("target/vmlinuz"),
            "-append",
            "console=ttyS0 loglevel=1 panic=-1",
        ]);
        let mut machine = self.launch(&mut machine);
        // An emulated machine is slow, so only silence counts against it.
        while !machine.has_exited() {
            let shown = machine.stdout().len();
            until("the machine says more", || machine.has_exited() || machine.stdout().len() > shown);
        }
        machine.finish().exits(0).stdout
    }

    /// Runs a command with this on its standard input.
    pub fn feed(&self, input: &str, command: &mut Command) -> Output {
        let name = self.unique_name("input");
        self.write(&name, input);
        command.stdin(File::open(self.path(&name)).unwrap());
        fs::remove_file(self.path(&name)).unwrap();
        self.launch(command).finish()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        self.launch(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).finish()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Output {
        self.run(arguments).exits(0)
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.ok(&[arguments, &["--json"]].concat()).json()
    }

    /// The keepers that this sandbox's workers started, of the data folders under `folder`.
    pub fn keepers(&self, folder: &str) -> Vec<u32> {
        let folder = self.path(folder);
        let is_ours = |words: &[String]| matches!(words, [_, keeper, path] if keeper == "keeper" && Path::new(path).starts_with(&folder));
        let processes = procfs::process::all_processes().unwrap().flatten();
        processes
            .filter(|process| process.cmdline().is_ok_and(|words| is_ours(&words)))
            .map(|process| process.pid as u32)
            .collect()
    }

    pub fn stop_keepers(&self) {
        let began = Instant::now();
        while let keepers @ [_, ..] = &self.keepers("")[..] {
            let last_resort =
                if began.elapsed() > Duration::from_secs(15) { Signal::SIGKILL } else { Signal::SIGTERM };
            for (&pid, signal) in keepers.iter().flat_map(|pid| [(pid, Signal::SIGCONT), (pid, last_resort)])
            {
                let _ = nix::sys::signal::kill(Pid::from_raw(pid as i32), signal);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.stop_keepers();
        if !std::thread::panicking() {
            assert_eq!(self.lines("clashes"), [""; 0], "tasks ran beside an earlier attempt");
        }
    }
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap_or_default()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(&mut self) -> Output {
        let status = eventually("the process exits", || self.child.try_wait().unwrap());
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Output { code, bytes: fs::read(&self.stdout).unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- standard error of process {}:\n{}", self.pid(), self.stderr());
        }
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {:.2000}\nstderr: {:.2000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
