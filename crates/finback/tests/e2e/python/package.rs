//! Workflows that are written in Python, and the wheel.

use crate::harness::*;

const PIPELINE: &str = r#"from typing import Annotated, Literal
from finback import expression, task, workflow
from helpers import shout

@task
def pair(a, b=None): return {"a": a, "b": b}

@task(retries=1)
def loud(word, suffix=""): return shout(word) + suffix

@task
def nothing(): return []

@task
def show(*values): print(*map(repr, values))

@workflow(name="words")
def words(count: Annotated[int, "How many"] = 2, mode: Literal["a", "b"] = "a"):
    first = pair(count, b="{{ it's ${text} }}")
    louder = loud.map(["x", "y"], suffix=mode)
    none = loud.options(name="none").map(nothing())
    shown = show(first["a"], first, louder, louder[1], none, {"day": expression("date")}, pair(None)["b"])
    show.options(needs=[shown])()
    return {"last": louder[1]}
"#;

const DRIVER: &str = r#"import finback, pipeline, primes
assert primes.primes(below=30) == 10

client = finback.Client()
run = client.submit(primes.primes, {"below": 1000})
assert [line.text for line in run.logs("add", follow=True)] == ["168 primes"]
run.wait()
assert (run.outputs("add"), run.outputs()) == ({"result": 168}, {"result": "168"})

run = client.submit("files.yaml")
try:
    run.wait()
except finback.RunFailed as error:
    print(error.status["state"], (run.download("got", "make") / "out").read_text())
try:
    client.start("absent")
except finback.FinbackError as error:
    print(error)
"#;

fn write_pipeline(sandbox: &Sandbox) {
    sandbox.write("pipeline.py", PIPELINE);
    sandbox.write("helpers.py", "def shout(word): return word.upper()\n");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn calls_become_tasks_that_give_what_plain_calls_would() {
    let mut cluster = Cluster::start();
    write_pipeline(&cluster);
    cluster.sandbox.use_python();
    let _worker = cluster.worker("w", &[]);
    cluster.ok(&["apply", "."]);
    assert_has(cluster.run(&["start", "words", "-p", "mode=c"]).exits(2).stderr, "a, b");
    let run = cluster.start_run("words", &["-p", "count=3", "--at", "2026-03-01"]);
    assert_eq!(cluster.wait(&run, "succeeded")["outputs"], json!({"last": "Ya"}));
    assert_eq!(
        cluster.log(&run, "show"),
        "3 {'a': 3, 'b': \"{{ it's ${text} }}\"} ['Xa', 'Ya'] 'Ya' [] {'day': '2026-03-01'} None\n"
    );
    assert!(!cluster.path("__pycache__").exists());
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_fault_is_shown_at_its_line_of_python() {
    let mut sandbox = Sandbox::new();
    sandbox.use_python();
    write_pipeline(&sandbox);
    for (right, wrong, expected) in [
        ("retries=1", "retrys=1", ["pipeline.py:8", "did you mean `retries`"]),
        ("suffix=mode", "suffix=mode + 's'", ["line 20, in words", "`params.mode` is known only in a run"]),
        ("pair(None)", "pair()", ["line 22, in words", "missing a required argument: 'a'"]),
        (
            "pair(None)",
            "pair(count is None)",
            ["`count` is known only in a run", "`count is None` belongs in a task"],
        ),
        ("pair(None)", "task(lambda: 1)()", ["line 22, in words", "a worker cannot import"]),
    ] {
        sandbox.write("pipeline.py", PIPELINE.replace(right, wrong));
        let output = sandbox.run(&["check", "pipeline.py"]);
        assert_ne!(output.code, 0);
        for part in expected {
            assert_has(&output.stderr, part);
        }
    }
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_task_runs_the_very_code_that_a_plain_call_would() {
    let cluster = Cluster::with_python();
    let _worker = cluster.worker("w", &[]);
    cluster.write("outside.py", "");
    cluster.write("flow/lazy/value.py", "VALUE = 1\n");
    cluster.write(
        "flow/job.py",
        r#"import functools, os, sys
from finback import task, workflow
if os.path.exists("outside.py"):
    sys.path.append(os.getcwd())
    import outside

def price(): return 3
cents = task(functools.wraps(price)(lambda: 100 * price()))

class Base:
    size = 1
    @classmethod
    def fit(cls): return cls.size

class Big(Base): size = 99

@task(cache={"inputs": [], "ignore": ["time"]})
def late(name):
    from lazy import value
    return [value.VALUE, name]

@workflow
def job(name: str | None = None):
    return [cents(), task(Big.fit)(), late(name)]
"#,
    );
    let submit = |options: &[&str]| cluster.json(&[&["submit", "flow/job.py", "--wait"], options].concat());
    assert_eq!(submit(&["-p", "name=7"])["outputs"]["result"], r#"[300,99,[1,"7"]]"#);
    assert_eq!(submit(&[])["outputs"]["result"], "[300,99,[1,null]]");
    assert_has(reason(&submit(&[]), "late"), "cached from");
    cluster.write("flow/lazy/value.py", "VALUE = 2\n");
    assert_eq!(submit(&[])["outputs"]["result"], "[300,99,[2,null]]");
    cluster.write("outside.py", "EDITED = True\n");
    assert_has(reason(&submit(&[]), "late"), "its values changed");
}

#[test]
#[ignore = "needs the wheel that .ci/run builds"]
fn the_wheel_is_a_whole_installation() {
    let mut cluster = Cluster::start();
    let install =
        "/usr/bin/python3 -m venv venv && venv/bin/pip install --no-index --find-links \"$0\" finback";
    let wheels = repository("target/python/wheels");
    cluster.launch(cluster.program("sh").args(["-c", install, &wheels])).finish().exits(0);
    cluster.sandbox.binary = cluster.path("venv/bin/finback");
    cluster.sandbox.variables.extend([("PATH", "/usr/bin:/bin".into()), ("UV_OFFLINE", "1".into())]);
    std::fs::copy(repository("examples/primes.py"), cluster.path("primes.py")).unwrap();
    assert_eq!(cluster.json(&["run", "primes.py"])["outputs"]["result"], "9592");
    assert_eq!(attempted(&cluster.json(&["run", "primes.py"])), ["add", "split"]);

    let _worker = cluster.worker("w", &[]);
    write_pipeline(&cluster);
    let tasks = "tasks: {make: {python: {version: '3.11'}, run: echo made > out, artifacts: [out]}, bad: {needs: make, run: 'false'}}";
    cluster.write("files.yaml", tasks.replace("3.11", &system_version()));
    let driven = cluster
        .launch(cluster.program(cluster.path("venv/bin/python")).args(["-c", DRIVER]))
        .finish()
        .exits(0);
    assert_has(&driven.stdout, "failed made\n");
    assert_has(&driven.stdout, "absent");
}

fn system_version() -> String {
    std::fs::read_link("/usr/bin/python3").unwrap().to_string_lossy().replace("python", "")
}
