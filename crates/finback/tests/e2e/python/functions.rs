//! What a function is given, what it returns, and how it fails.

use crate::harness::*;

const JOB: &str = r#"import os, sys, numpy

def echo(value): return value
def show(*values): print(*map(repr, values))
def outer(): inner()
def inner(): raise ValueError("no such\nday")
def crash(): os.abort()
def leave(): sys.exit(3)
def odd(): return {1, 2}
def numbers(): return {"mean": numpy.float32(0.5), "all": numpy.arange(2)}
async def later(): return "awaited"

log = open("log", "w") if os.environ["FINBACK_TASK"] == "unclosed" else None
def unclosed(): log.write("flushed")
"#;

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn values_keep_their_types_from_one_function_to_the_next() {
    let cluster = Cluster::with_python();
    let _worker = cluster.worker("w", &[]);
    cluster.write("job.py", JOB);
    let run = cluster.submit_with(
        r#"files: [job.py]
params: {count: {type: integer}, text: }
tasks:
  mapping: {function: "job:echo", args: [{n: 1, f: 1.0, s: "1", yes: true, none: null, list: [a, {b: é, a: 0}], big: 12345678901234567890123}]}
  list: {function: "job:echo", args: {value: [1, "2"]}}
  nothing: {function: "job:echo", args: [null]}
  empty: {function: "job:echo", args: [{}]}
  numbers: {function: "job:numbers"}
  later: {function: "job:later"}
  unclosed: {function: "job:unclosed", artifacts: [log]}
  show:
    needs: [mapping, list, nothing, empty, numbers, later]
    function: job:show
    args: ["{{ tasks.mapping.result }}", "{{ tasks.mapping.outputs.s }}", "{{ tasks.list.outputs.result }}", "{{ tasks.nothing.result }}",
           "{{ tasks.empty.result }}", "{{ tasks.numbers.result }}", "{{ tasks.later.result }}", "{{ params.count }}", "{{ params.text }}"]
  shell: {needs: [list, unclosed], env: {LIST: '{{ tasks.list.outputs.result }}'}, run: 'echo $LIST; cat log'}"#,
        &["-p", "count=7", "-p", "text=7"],
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(
        cluster.log(&run, "show"),
        "{'n': 1, 'f': 1.0, 's': '1', 'yes': True, 'none': None, 'list': ['a', {'b': 'é', 'a': 0}], 'big': 12345678901234567890123} \
         '1' [1, '2'] None {} {'mean': 0.5, 'all': [0, 1]} 'awaited' 7 '7'\n"
    );
    assert_eq!(cluster.log(&run, "shell"), "[1,\"2\"]\nflushed");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_failure_is_explained_in_the_user_s_terms() {
    let cluster = Cluster::with_python();
    let _worker = cluster.worker("w", &[]);
    cluster.write("job.py", JOB);
    let failures = [
        ("job:outer", "ValueError: no such"),
        ("job:crash", "killed by signal 6"),
        ("job:leave", "exit code 3"),
        ("job:odd", "it has returned a set, which is no JSON value"),
        ("job:echo", "TypeError: echo() missing 1 required positional argument: 'value'"),
        ("job:absent", "the module `job` has no function `absent`"),
        ("absent:f", "there is no module `absent`; is its file among the workflow's `files`?"),
    ];
    let tasks =
        failures.iter().enumerate().map(|(n, (target, _))| format!("  t{n}: {{function: '{target}'}}\n"));
    let run = cluster.submit(&format!("files: [job.py]\ntasks:\n{}", String::from_iter(tasks)));
    let status = cluster.wait(&run, "failed");
    for (number, (_, expected)) in failures.iter().enumerate() {
        assert_has(reason(&status, &format!("t{number}")), expected);
    }
    let log = cluster.log(&run, "t0");
    let frames = Vec::from_iter(log.lines().filter_map(|line| line.split_once(".py\", ")).map(|(_, at)| at));
    assert_eq!(frames, ["line 5, in outer", "line 6, in inner"], "{log}");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn a_cached_function_runs_again_when_its_module_or_the_worker_s_packages_change() {
    let mut sandbox = Sandbox::new();
    sandbox.use_python();
    sandbox.variables.push(("PYTHONPATH", sandbox.path("site").display().to_string()));
    sandbox.write(
        "job.yaml",
        "tasks: {t: {function: 'job:go', dir: jobs, cache: {inputs: [], ignore: [time]}}}",
    );
    sandbox.write("jobs/job.py", "def go(): return 1");
    let run = || reason(&sandbox.json(&["run", "job.yaml"]), "t").to_owned();
    run();
    assert_has(run(), "cached from");
    sandbox.write("jobs/job.py", "def go(): return 2");
    assert_has(run(), "its files changed");
    sandbox.write("site/tiny-2.dist-info/METADATA", "");
    assert_has(run(), "its packages changed");
}
