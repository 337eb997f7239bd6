use super::*;
use finback_protocol::{ClientConfig, JoinToken};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};
use std::process::Command;

/// A master in a sandbox. It has a loopback address of its own, so it can restart on the same ports.
pub struct Cluster {
    pub master: Option<Process>,
    pub host: Ipv4Addr,
    pub rpc_host: Ipv4Addr,
    pub options: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    pub postgres: Option<Postgres>,
    pub sandbox: Sandbox,
}

pub struct Worker {
    pub name: String,
    process: Process,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Deref for Worker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Worker {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Cluster {
    pub const SHORT_LEASE: Duration = Duration::from_secs(5);
    pub const SHORT_LEASE_OPTIONS: [&str; 6] =
        ["--lease", "5s", "--heartbeat", "500ms", "--unreachable-after", "2s"];

    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with_python() -> Self {
        let mut cluster = Self::start();
        cluster.sandbox.use_python();
        cluster
    }

    pub fn with_short_lease() -> Self {
        Self::with(&Self::SHORT_LEASE_OPTIONS)
    }

    pub fn with(options: &[&str]) -> Self {
        let mut cluster = Self::prepare(options);
        cluster.start_master();
        cluster
    }

    /// Its store is PostgreSQL if `FINBACK_TEST_POSTGRES` is set.
    pub fn prepare(options: &[&str]) -> Self {
        Self::prepare_on(std::env::var_os("FINBACK_TEST_POSTGRES").map(|_| Postgres::start()), options)
    }

    /// For what is particular to the files of that store.
    pub fn on_sqlite(options: &[&str]) -> Self {
        let mut cluster = Self::prepare_on(None, options);
        cluster.start_master();
        cluster
    }

    pub fn prepare_on(postgres: Option<Postgres>, options: &[&str]) -> Self {
        let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let options = options.iter().map(|&option| option.to_owned()).collect();
        Self {
            master: None,
            host,
            rpc_host: host,
            options,
            environment: Vec::new(),
            postgres,
            sandbox: Sandbox::new(),
        }
    }

    pub fn rpc_address(&self) -> SocketAddr {
        (self.rpc_host, 7470).into()
    }

    pub fn http_address(&self) -> SocketAddr {
        (self.host, 7471).into()
    }

    pub fn master_command(&self, subcommand: &str) -> Command {
        let mut command = self.command(&[
            subcommand,
            "--listen",
            &self.rpc_address().to_string(),
            "--http",
            &self.http_address().to_string(),
        ]);
        command.envs(self.postgres.as_ref().map(|postgres| ("FINBACK_DB", postgres.url())));
        command.args(&self.options).envs(self.environment.iter().cloned());
        command
    }

    pub fn start_master(&mut self) {
        let mut master = self.launch(&mut self.master_command("master"));
        until("the master is up", || {
            assert!(!master.has_exited());
            master.stderr().contains(if self.postgres.is_some() {
                "this master leads"
            } else {
                "master is up"
            })
        });
        self.master = Some(master);
    }

    pub fn kill_master(&mut self) {
        self.master = None;
    }

    pub fn master(&self) -> &Process {
        self.master.as_ref().unwrap()
    }

    pub fn join_token(&self) -> JoinToken {
        self.lines("data/join-token")[0].parse().unwrap()
    }

    pub fn worker_command(&self, name: &str, options: &[&str]) -> Command {
        self.command(
            &[&["worker", "--join-file", "data/join-token", "--data", name, "--name", name], options]
                .concat(),
        )
    }

    pub fn worker(&self, name: &str, options: &[&str]) -> Worker {
        self.join(name, &mut self.worker_command(name, options))
    }

    pub fn join(&self, name: &str, command: &mut Command) -> Worker {
        let mut process = self.launch(command);
        until("the worker has registered", || {
            assert!(!process.has_exited());
            process.stderr().contains("registered with the master")
        });
        Worker { name: name.to_owned(), process }
    }

    pub fn keeper(&self, worker: &Worker) -> u32 {
        // A task that is being started looks like its keeper for a moment.
        eventually("the worker has one keeper", || {
            Some(self.keepers(&worker.name)).filter(|keepers| keepers.len() == 1)
        })[0]
    }

    pub fn has_spooled_logs(&self, worker: &str) -> bool {
        let mut spool = std::fs::read_dir(self.path(worker).join("spool")).unwrap().flatten();
        spool.any(|entry| entry.path().extension().is_some_and(|kind| kind == "log"))
    }

    pub fn worker_status(&self, name: &str) -> Value {
        self.get("workers")
            .as_array()
            .unwrap()
            .iter()
            .find(|worker| worker["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_worker(&self, name: &str, state: &str) {
        until(&format!("worker {name} is {state}"), || self.worker_status(name)["state"] == state);
    }

    #[track_caller]
    pub fn submit(&self, workflow: &str) -> String {
        self.submit_with(workflow, &[])
    }

    #[track_caller]
    pub fn submit_with(&self, workflow: &str, options: &[&str]) -> String {
        let file = self.unique_name("workflow") + ".yaml";
        self.write(&file, workflow);
        self.ok(&[&["submit", &file], options].concat()).stdout.strip_suffix('\n').unwrap().to_owned()
    }

    #[track_caller]
    pub fn apply(&self, name: &str, workflow: &str) {
        self.write(&format!("{name}.yaml"), workflow);
        self.ok(&["apply", &format!("{name}.yaml")]);
    }

    #[track_caller]
    pub fn start_run(&self, name: &str, options: &[&str]) -> String {
        self.ok(&[&["start", name], options].concat()).stdout.trim().to_owned()
    }

    /// Oldest first.
    pub fn runs_of(&self, workflow: &str) -> Vec<Value> {
        self.json(&["runs", "--workflow", workflow]).as_array().unwrap().iter().rev().cloned().collect()
    }

    pub fn set_secret(&self, name: &str, value: &str) -> super::process::Output {
        self.feed(value, &mut self.command(&["secret", "set", name]))
    }

    pub fn add_user(&self, name: &str, role: &str) {
        self.feed(PASSWORD, &mut self.command(&["user", "add", name, "--role", role])).exits(0);
    }

    #[track_caller]
    pub fn status(&self, run: &str) -> Value {
        self.get(&format!("runs/{run}"))
    }

    /// Waits for the run's end, which must be in this state.
    #[track_caller]
    pub fn wait(&self, run: &str, state: &str) -> Value {
        let status = self.run(&["wait", run, "--json"]).exits(i32::from(state != "succeeded")).json();
        assert_eq!(status["state"], state, "{status:#}");
        status
    }

    #[track_caller]
    pub fn await_task(&self, run: &str, name: &str, expected: &str) -> Value {
        eventually(&format!("task {name} is `{expected}`"), || {
            Some(self.status(run)).filter(|status| history(status, name) == expected)
        })
    }

    #[track_caller]
    pub fn log(&self, run: &str, task: &str) -> String {
        self.ok(&["logs", run, task]).stdout
    }

    pub fn authorization(&self) -> String {
        let config: ClientConfig = toml::from_str(&self.lines("data/client.toml").join("\n")).unwrap();
        format!("Authorization: Bearer {}\r\n", config.token.reveal())
    }

    /// The status and the body of the reply; `None` if there was none.
    pub fn http(&self, method: &str, route: &str, headers: &str, body: &str) -> Option<(u16, String)> {
        let mut stream = TcpStream::connect(self.http_address()).ok()?;
        stream.set_read_timeout(Some(patience())).unwrap();
        let length = if headers.contains("Content-Length") {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        stream
            .write_all(format!("{method} /api/v1/{route} HTTP/1.0\r\n{headers}{length}\r\n{body}").as_bytes())
            .ok()?;
        let mut reply = Vec::new();
        let _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8_lossy(&reply);
        Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        let (status, body) = self.http("GET", route, &self.authorization(), "").unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The run's id, if the master acknowledged it.
    pub fn try_submit(&self, workflow: &str) -> Option<String> {
        let (status, body) =
            self.http("POST", "runs", &self.authorization(), &json!({"source": workflow}).to_string())?;
        Some(serde_json::from_str::<Value>(&body).ok().filter(|_| status == 201)?["id"].as_str()?.to_owned())
    }

    /// The most memory that the process has had, in MiB.
    pub fn peak_memory(pid: u32) -> u64 {
        procfs::process::Process::new(pid as i32).unwrap().status().unwrap().vmhwm.unwrap() >> 10
    }
}
