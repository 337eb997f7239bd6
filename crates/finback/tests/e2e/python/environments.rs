//! The environments that `uv` builds.

use super::outputs_of;
use crate::harness::*;
use crate::processes::open_to_all;
use std::path::PathBuf;

/// Writes a wheel of the package `tiny`, in the version that it is given. It reports the last argument.
const PUBLISH: &str = r#"import sys, zipfile
version = sys.argv[1]
info = f"tiny-{version}.dist-info"
with zipfile.ZipFile(f"wheels/tiny-{version}-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", f"def version(): return '{sys.argv[-1]}'\ndef main(): print(version())\n")
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
    wheel.writestr(f"{info}/RECORD", "")
"#;

fn publish(sandbox: &Sandbox, version: &str) {
    sandbox.launch(sandbox.program("python3").args(["-c", PUBLISH, version])).finish().exits(0);
}

fn environments(cluster: &Cluster, worker: &str) -> Vec<PathBuf> {
    let files = walkdir::WalkDir::new(cluster.path(worker)).into_iter().flatten();
    files
        .filter(|it| it.file_name() == "finback-ready")
        .map(|it| it.path().parent().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn all_tasks_of_a_run_get_the_same_versions_from_one_build_on_each_worker() {
    let cluster = Cluster::with_python();
    publish(&cluster, "1");
    let _first = cluster.worker("a", &["--slots", "4"]);
    cluster.apply(
        "job",
        "defaults: {python: {packages: [tiny]}}
tasks:
  early: {foreach: range(4), function: 'tiny:version'}
  late: {needs: early, on: {late: yes}, run: tiny}",
    );
    let run = cluster.start_run("job", &[]);
    let status = cluster.await_task(&run, "late", "queued:");
    assert_eq!(outputs_of(&status, "early"), [&json!({"result": "1"}); 4]);
    assert_eq!(cluster.ok(&["logs", &run]).stdout.matches("building the environment").count(), 1);

    publish(&cluster, "2");
    let _second = cluster.worker("b", &["--label", "late=yes"]);
    cluster.wait(&run, "succeeded");
    let version = |run: &str| cluster.log(run, "late").lines().next_back().unwrap().to_owned();
    assert_eq!(version(&run), "1");

    // A build that was cut off lacks its mark.
    let [built] = &environments(&cluster, "b")[..] else { panic!("there is not one environment") };
    for part in ["finback-ready", "bin/tiny"] {
        std::fs::remove_file(built.join(part)).unwrap();
    }
    assert_eq!(version(&cluster.start_run("job", &["--wait"])), "1");
    assert_eq!(version(&cluster.start_run("job", &["--wait", "--no-cache"])), "2");
    assert_eq!(environments(&cluster, "b").len(), 2);

    cluster.launch(cluster.program("python3").args(["-c", PUBLISH, "2", "rebuilt"])).finish().exits(0);
    assert_eq!(version(&cluster.start_run("job", &["--wait", "--no-cache"])), "rebuilt");
}

#[test]
#[ignore = "needs root, and the Python that .ci/run sets up"]
fn packages_come_from_a_requirements_file_or_a_project_for_any_user() {
    let cluster = Cluster::with_python();
    open_to_all(&cluster);
    for version in ["1", "2", "3"] {
        publish(&cluster, version);
    }
    let _worker = cluster.worker("w", &["--allow-user", "nobody"]);
    cluster.write("requirements.txt", "\u{feff}# Saved on Windows.\r\ntiny<2\r\n");
    let project =
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['tiny<3']\n";
    for name in ["loose", "locked"] {
        cluster.write(&format!("{name}/pyproject.toml"), project);
        cluster.write(&format!("{name}/src/app.py"), "from tiny import version\n");
    }
    let lock = ["lock", "--project=locked", "--upgrade-package=tiny==1"];
    cluster.launch(cluster.program("uv").args(lock)).finish().exits(0);
    let workflow = "files: [requirements.txt, loose/, locked/]
tasks:
  listed: {python: {requirements: requirements.txt}, function: 'tiny:version'}
  loose: {python: {project: loose}, function: 'app:version'}
  locked: {python: {project: locked}, function: 'app:version'}
  script: {python: {project: loose}, run: 'python -c \"import app\"'}";
    let versions = |status: Value| {
        ["listed", "loose", "locked"].map(|it| task(&status, it)["outputs"]["result"].clone())
    };
    assert_eq!(versions(cluster.wait(&cluster.submit(workflow), "succeeded")), ["1", "2", "1"]);

    cluster.write("requirements.txt", "tiny\n");
    cluster.write("job.yaml", workflow);
    assert_eq!(versions(cluster.json(&["run", "job.yaml"])), ["3", "2", "1"]);

    // The checkout may be closed to other users.
    std::fs::copy(repository("target/python/bin/uv"), cluster.path("bin/uv")).unwrap();
    let run = cluster.submit(&format!(
        "tasks: {{t: {{user: nobody, python: {{packages: [tiny]}}, env: {{UV_OFFLINE: 1, UV_FIND_LINKS: {}}}, run: 'stat -c %U $(which tiny)'}}}}",
        cluster.path("wheels").display()
    ));
    cluster.wait(&run, "succeeded");
    assert_has(cluster.log(&run, "t"), "nobody\n");
}

#[test]
#[ignore = "needs the Python that .ci/run sets up"]
fn what_is_missing_is_named() {
    let cluster = Cluster::with_python();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(
        "tasks:
  package: {python: {packages: [no-such-package]}, run: 'true'}
  file: {python: {requirements: absent.txt}, run: 'true'}
  version: {python: {version: '3.99'}, run: 'true'}
  uv: {python: {packages: [tiny]}, env: {PATH: /nowhere}, run: [/bin/true]}",
    );
    let status = cluster.wait(&run, "failed");
    for (name, expected) in [
        ("package", "no-such-package was not found"),
        ("file", "cannot read absent.txt; it must be among the workflow's `files`"),
        ("version", "uv cannot find that Python"),
        ("uv", "`python` needs the program `uv`, which is not on the worker's PATH"),
    ] {
        assert_has(reason(&status, name), expected);
    }
}
