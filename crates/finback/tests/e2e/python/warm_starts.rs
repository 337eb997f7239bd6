//! A forked attempt is like one that has started cold.

use super::outputs_of;
use crate::harness::*;
use std::collections::BTreeSet;

const JOB: &str = r#"import os, random, signal, subprocess, sys, time, numpy, early

calls = []

def is_warm():
    return b"serve" in open("/proc/self/cmdline", "rb").read()

def look():
    calls.append(1)
    leaked = os.environ.get("LEAK")
    os.environ["LEAK"] = "yes"
    mine = {k: v for k, v in sorted(os.environ.items()) if not k.startswith("FINBACK_")}
    same = [early.seen, calls, leaked, mine, os.getcwd(), sys.path, sys.stdin.read(), os.listdir("/proc/self/fd"), os.umask(0)]
    same += [[str(signal.getsignal(n)) for n in range(1, 32)], os.getpgrp() == os.getpid(), sorted(os.environ)]
    product = (numpy.ones((300, 300)) @ numpy.ones((300, 300))).sum()
    return {"warm": is_warm(), "same": [same, product], "random": random.random(), "numpy": numpy.random.rand()}

def peek():
    return {"warm": is_warm(), "token": "swordfish" in open("/proc/self/environ").read() + str(os.environ)}

def stay():
    subprocess.run(["mark", "stayers", str(os.getpid())], check=True)
    subprocess.run(["mark", "parents", str(os.getppid())], check=True)
    subprocess.run(["gate", "go"], check=True)
    return is_warm()

def crash():
    os.abort()
"#;

const HEAD: &str = "files: [job.py]\ndefaults: {python: {preload: [numpy.random, early]}}\ntasks:\n";

/// A parent takes a while to start, so this many attempts come before those that must be warm.
const WARM_UP: &str = "  look: {foreach: range(30), parallel: 1, function: 'job:look'}\n";

fn start() -> (Cluster, Worker) {
    let mut cluster = Cluster::with_python();
    cluster.write("job.py", JOB);
    cluster.write("site/early.py", "import os\nseen = [os.getcwd(), sorted(os.environ)]\n");
    let site = cluster.path("site").display().to_string();
    cluster.sandbox.variables.push(("PYTHONPATH", site));
    let worker = cluster.worker("w", &["--slots", "4"]);
    (cluster, worker)
}

fn distinct<'a>(outputs: &[&'a Value], name: &str) -> BTreeSet<&'a str> {
    outputs.iter().map(|it| it[name].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn warm_and_cold_attempts_find_the_same_and_draw_different_numbers() {
    let (cluster, _worker) = start();
    cluster.set_secret("token", "swordfish").exits(0);
    let run = cluster.submit(&format!(
        "{HEAD}  secret: {{foreach: range(30), parallel: 1, env: {{TOKEN: '{{{{ secrets.token }}}}'}}, function: 'job:peek'}}
{WARM_UP}  plain: {{needs: [secret, look], foreach: range(4), function: 'job:peek'}}"
    ));
    let status = cluster.wait(&run, "succeeded");
    let looks = outputs_of(&status, "look");
    assert_eq!(distinct(&looks, "warm"), ["false", "true"].into());
    assert_eq!(distinct(&looks, "same").len(), 1, "{:#?}", distinct(&looks, "same"));
    assert_eq!(["random", "numpy"].map(|name| distinct(&looks, name).len()), [30, 30]);
    assert_eq!(*outputs_of(&status, "secret")[29], json!({"warm": "true", "token": "true"}));
    assert_eq!(outputs_of(&status, "plain"), [&json!({"warm": "true", "token": "false"}); 4]);
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn one_attempt_s_end_or_its_parent_s_touches_no_other() {
    let (cluster, mut worker) = start();
    let run = cluster.submit(&format!(
        "{HEAD}{WARM_UP}  stay: {{needs: look, foreach: range(2), function: 'job:stay'}}
  slow: {{needs: look, function: 'job:stay', timeout: 2s, allow_failure: true}}
  crash: {{needs: look, function: 'job:crash', allow_failure: true}}
  after: {{needs: stay, function: 'job:peek'}}"
    ));
    cluster.await_task(&run, "slow", "failed: timed_out");
    cluster.await_task(&run, "crash", "failed: failed");
    assert_eq!(cluster.pids("stayers").into_iter().filter(|&pid| is_alive(pid)).count(), 2);

    signal(cluster.pids("parents")[0], Signal::SIGKILL);
    worker.kill();
    let _worker = cluster.worker("w", &["--slots", "4"]);
    cluster.write("go", "");
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(outputs_of(&status, "stay"), [&json!({"result": "true"}); 2]);
    assert_eq!(history(&status, "stay[1]"), "succeeded: succeeded");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_dead_keeper_leaves_no_warm_attempt_or_parent() {
    let (cluster, worker) = start();
    let run = cluster.submit(&format!("{HEAD}{WARM_UP}  stay: {{needs: look, function: 'job:stay'}}"));
    cluster.await_lines("parents", 1);
    signal(cluster.keeper(&worker), Signal::SIGKILL);
    assert_eq!(history(&cluster.wait(&run, "failed"), "stay"), "failed: lost");
    assert!(!is_alive(cluster.pids("stayers")[0]));
    until("the parent is gone", || !is_alive(cluster.pids("parents")[0]));
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_module_whose_thread_would_not_survive_a_fork_is_imported_cold() {
    let (cluster, _worker) = start();
    let pool = "import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(1)\npool.submit(int).result()\n";
    cluster.write("site/pooled.py", pool);
    cluster.write("use.py", "import pooled\ndef add(n): return pooled.pool.submit(sum, [n, 1]).result(30)\n");
    let run = cluster.submit(
        "files: [use.py]
defaults: {python: {preload: [pooled]}}
tasks: {t: {foreach: range(20), parallel: 1, function: 'use:add', args: ['{{ item }}']}}",
    );
    assert_eq!(outputs_of(&cluster.wait(&run, "succeeded"), "t")[19]["result"], "20");
}
