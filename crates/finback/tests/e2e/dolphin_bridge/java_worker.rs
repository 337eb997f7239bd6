//! A stand-in for DolphinScheduler 3.1.9's worker. It runs SHELL tasks for real, with the faults that the Java program
//! was seen to have.

use crate::harness::*;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{sleep, spawn};

/// Dispatches, kills and log requests share these threads.
const POOL_THREADS: usize = 2;
const REJECT_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Conditions {
    /// Another master's tasks fill its queue.
    pub is_full: bool,
    /// How late it answers requests for logs, as when its threads are jammed.
    pub log_delay: Duration,
    /// How late it begins to read a script's output.
    pub read_delay: Duration,
}

#[derive(Clone)]
pub struct JavaWorker {
    pub peer: DolphinPeer,
    root: PathBuf,
    conditions: Arc<Mutex<Conditions>>,
}

impl JavaWorker {
    /// Its own variables are in `java/conf/dolphinscheduler_env.sh`.
    pub fn start(sandbox: &Sandbox) -> Self {
        let variables = format!("export T={0} PATH={0}/bin:$PATH COLOUR=grey", sandbox.root().display());
        sandbox.write("java/conf/dolphinscheduler_env.sh", variables);
        let (sender, requests) = mpsc::channel();
        let peer = DolphinPeer::listen_and_forward(sender);
        let worker = Self { peer, root: sandbox.path("java"), conditions: Arc::default() };
        let requests = Arc::new(Mutex::new(requests));
        for _ in 0..POOL_THREADS {
            let worker = worker.clone();
            let requests = requests.clone();
            spawn(move || {
                loop {
                    let request = requests.lock().unwrap().recv().unwrap();
                    match request.code {
                        4 => worker.after_log_delay(move || {
                            request.line.send(5, request.opaque, &json!({"msg": ""}));
                        }),
                        13 => worker.take(request.body),
                        18 => {
                            let id = &request.body["taskInstanceId"];
                            if worker.kill(id) {
                                request.line.send(19, 1, &json!({"taskInstanceId": id, "status": "SUCCESS"}));
                            }
                        }
                        _ => {}
                    }
                }
            });
        }
        worker
    }

    pub fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.conditions.lock().unwrap()
    }

    pub fn dispatches(&self) -> Vec<Value> {
        self.peer.letters(|it| it.code == 13).into_iter().map(|it| it.body).collect()
    }

    pub fn report(&self, code: u8, dispatch: &Value, mut body: Value) {
        body["taskInstanceId"] = dispatch["taskExecutionContext"]["taskInstanceId"].clone();
        body["messageSenderAddress"] = self.peer.address.clone().into();
        self.peer.dial(dispatch["messageSenderAddress"].as_str().unwrap()).send(code, 1, &body);
    }

    fn after_log_delay(&self, answer: impl FnOnce() + Send + 'static) {
        let delay = self.conditions().log_delay;
        spawn(move || {
            sleep(delay);
            answer();
        });
    }

    fn take(&self, dispatch: Value) {
        if self.conditions().is_full {
            sleep(REJECT_DELAY);
            return self.report(20, &dispatch, json!({}));
        }
        let worker = self.clone();
        spawn(move || worker.run(&dispatch));
    }

    fn run(&self, dispatch: &Value) {
        let context = &dispatch["taskExecutionContext"];
        let params: Value = context["taskParams"].as_str().unwrap().parse().unwrap();
        let dir = self.root.join(context["taskInstanceId"].to_string());
        let own_environment = context["environmentConfig"].as_str().filter(|text| !text.trim().is_empty());
        let environment = own_environment.unwrap_or("source ../conf/dolphinscheduler_env.sh");
        std::fs::create_dir(&dir).unwrap();
        std::fs::write(dir.join("node.sh"), params["rawScript"].as_str().unwrap()).unwrap();
        std::fs::write(dir.join("wrapper"), format!("#!/bin/bash\n{environment}\n/bin/bash node.sh"))
            .unwrap();
        self.report(14, dispatch, json!({"status": "RUNNING_EXECUTION", "logPath": "/logs/1.log"}));

        // This shell takes the JVM's place above the wrapper, and has its arguments.
        let mut jvm = Command::new("sh");
        jvm.args(["-c", "bash wrapper 2>&1 & echo $! > pid; wait $!", "java", "-cp"]);
        jvm.arg(format!("{0}/conf:{0}/libs/*", self.root.display())).current_dir(&dir);
        let mut child = jvm.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (found, values) = mpsc::channel();
        let read_delay = self.conditions().read_delay;
        spawn(move || {
            sleep(read_delay);
            for line in output.lines().map_while(Result::ok) {
                let call = line.strip_prefix(['$', '#']).and_then(|rest| rest.strip_prefix("{setValue("));
                if let Some((name, value)) = call.and_then(|call| call.strip_suffix(")}")?.split_once('=')) {
                    let _ = found.send((name.to_owned(), value.to_owned()));
                }
            }
        });
        let status = if child.wait().unwrap().success() { 7 } else { 6 };
        // It does not wait for its reader.
        let pool = var_pool(&params, &values.try_iter().collect::<Vec<_>>());
        self.report(16, dispatch, json!({"status": status, "varPool": pool.to_string()}));
    }

    /// SIGTERM reaches the wrapper before its descendants are listed, and that counts as a success whatever was found.
    fn kill(&self, id: &Value) -> bool {
        let pid_file = self.root.join(format!("{id}/pid"));
        let Some(wrapper) = std::fs::read_to_string(&pid_file).ok().and_then(|pid| pid.trim().parse().ok())
        else {
            return false;
        };
        if std::fs::remove_file(pid_file).is_err() || !is_alive(wrapper) {
            return false;
        }
        signal(wrapper, Signal::SIGTERM);
        sleep(Duration::from_millis(200));
        for pid in process_tree(wrapper) {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
        true
    }
}

/// If nothing was captured, it echoes all outputs as they were declared.
fn var_pool(params: &Value, captured: &[(String, String)]) -> Value {
    let mut pool = Vec::new();
    for declared in params["localParams"].as_array().unwrap().iter().filter(|it| it["direct"] == "OUT") {
        match captured.iter().rfind(|(name, _)| declared["prop"] == *name) {
            Some((name, value)) => pool.push(json!({"prop": name, "direct": "OUT", "value": value})),
            None if captured.is_empty() => pool.push(declared.clone()),
            None => {}
        }
    }
    pool.into()
}

/// What `pstree` lists.
fn process_tree(root: u32) -> Vec<u32> {
    let all: Vec<_> = procfs::process::all_processes().unwrap().flatten().flat_map(|it| it.stat()).collect();
    let mut tree = Vec::from_iter(is_alive(root).then_some(root));
    let mut visited = 0;
    while let Some(&parent) = tree.get(visited) {
        tree.extend(all.iter().filter(|it| it.ppid as u32 == parent).map(|it| it.pid as u32));
        visited += 1;
    }
    tree
}
