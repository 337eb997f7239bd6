//! Tasks with an `image`, on real Podman.

use crate::harness::*;
use crate::processes::open_to_all;
use std::os::unix::fs::MetadataExt;

/// Says that it has begun, and then waits for the file `go` in its folder.
const WAITS: &str = "image: localhost/box, run: 'echo began; until [ -e go ]; do sleep 0.1; done'";

fn start(options: &[&str]) -> (Cluster, Podman) {
    let mut cluster = Cluster::with(options);
    let podman = Podman::for_sandbox(&mut cluster.sandbox);
    (cluster, podman)
}

fn begin(cluster: &Cluster, keys: &str) -> String {
    let run = cluster.submit(&format!("tasks: {{t: {{{keys}, dir: {}}}}}", cluster.root().display()));
    until("it has begun", || cluster.run(&["logs", &run, "t"]).stdout.contains("began"));
    run
}

#[test]
#[ignore = "needs root and Podman"]
fn a_container_has_its_files_values_and_outputs_as_on_the_host() {
    let (cluster, podman) = start(&[]);
    podman.import("localhost/python", &["/usr/bin/python3", &python_library()]);
    let _worker = cluster.worker("w,\"1", &["--slots", "2"]);
    cluster.write(
        "job.py",
        "def double(words):\n    return {'twice': words * 2, 'seen': open('made1').read()}\n",
    );
    let run = cluster.submit(&format!(
        r#"files: [job.py]
params: {{text: "it's $(a) \"b\"\nc"}}
defaults: {{image: localhost/box, python: {{packages: [not-for-containers]}}}}
tasks:
  make:
    foreach: [1, 2]
    run: |
      printf %s "$text" > made$FINBACK_ITEM
      echo "on=$(readlink /bin/ls)" >> "$FINBACK_OUTPUT"
      cat; echo err > /dev/stderr
    artifacts: ["made{{{{ item }}}}"]
  call: {{needs: make, image: localhost/python, function: "job:double", args: [[1]]}}
  long: {{run: "echo end # {}"}}
  program: {{dir: new/folder, run: [sh, -c, 'basename "$PWD"; exit 125'], allow_failure: true}}
  greedy: {{memory: 20MiB, run: [tail, /dev/zero], allow_failure: true}}
  no-python: {{function: "job:double", allow_failure: true}}
  absent: {{image: localhost/NONE, run: 'true', allow_failure: true}}"#,
        "x".repeat(200_000)
    ));
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(task(&status, "make[2]")["outputs"], json!({"on": "busybox"}));
    assert_eq!(cluster.log(&run, "make[1]"), "err\n");
    assert_eq!(task(&status, "call")["outputs"], json!({"twice": "[1,1]", "seen": "it's $(a) \"b\"\nc"}));
    assert_eq!(cluster.log(&run, "long"), "end\n");
    assert_eq!(
        (&*cluster.log(&run, "program"), reason(&status, "program")),
        ("folder\n", "exit code 125 (allowed)")
    );
    assert_has(reason(&status, "greedy"), "memory");
    assert_eq!(cluster.log(&run, "no-python"), "a function needs `python3` in its image\n");
    assert_has(cluster.log(&run, "absent"), "must be lowercase");
    assert_has(reason(&status, "absent"), "container did not start");
    assert_eq!(podman.container_count(), 0);
}

fn python_library() -> String {
    format!("/usr/lib/{}", std::fs::read_link("/usr/bin/python3").unwrap().display())
}

#[test]
#[ignore = "needs root and Podman"]
fn a_secret_is_in_no_argument_or_file_and_files_belong_to_the_task_s_user() {
    let (cluster, podman) = start(&[]);
    open_to_all(&cluster);
    let _worker = cluster.worker("w", &["--allow-user", "nobody"]);
    cluster.set_secret("token", "swordfish-1234").exits(0);
    let run = cluster.submit(
        r#"keep_files: 1h
tasks:
  t:
    image: localhost/box
    user: nobody
    env: {TOKEN: "{{ secrets.token }}"}
    run: 'touch made; echo "$PWD"; echo ${#TOKEN} $TOKEN; until [ -e go ]; do sleep 0.1; done'"#,
    );
    until("it has begun", || cluster.run(&["logs", &run, "t"]).stdout.contains("14 ***"));
    let mut search = cluster.program("grep");
    search.args(["-rlD", "skip", "swordfish-1234", "w"]).arg(podman.folder());
    assert_eq!(cluster.launch(&mut search).finish().stdout, "");
    let commands = procfs::process::all_processes().unwrap().flatten().filter_map(|it| it.cmdline().ok());
    assert!(!commands.flatten().any(|word| word.contains("swordfish-1234")));

    let folder = std::path::PathBuf::from(cluster.log(&run, "t").lines().next().unwrap());
    assert_eq!(folder.join("made").metadata().unwrap().uid(), 65534);
    std::fs::write(folder.join("go"), "").unwrap();
    cluster.wait(&run, "succeeded");
}

#[test]
#[ignore = "needs root and Podman"]
fn a_cancel_and_a_timeout_stop_the_container() {
    let (cluster, podman) = start(&[]);
    let _worker = cluster.worker("w", &[]);
    let polite = "image: localhost/box, run: 'trap \"echo tidied; exit\" TERM; echo began; sleep 999 & wait'";
    let deaf = "image: localhost/box, kill_grace: 1s, run: 'trap \"\" TERM; echo began; sleep 999'";
    for (keys, log) in [(polite, "began\ntidied\n"), (deaf, "began\n")] {
        let run = begin(&cluster, keys);
        cluster.ok(&["cancel", &run]);
        cluster.wait(&run, "cancelled");
        // runc may add that the container has ended before its signal.
        assert!(cluster.log(&run, "t").starts_with(log));
        assert_eq!(podman.container_count(), 0);
    }

    // These strike at various stages of the container's start.
    let run = cluster.submit(&format!(
        "defaults: {{kill_grace: 100ms}}\ntasks:\n{}",
        [20, 100, 200, 400, 2000].map(|ms| format!("  t{ms}: {{timeout: {ms}ms, {WAITS}}}\n")).concat()
    ));
    assert_eq!(history(&cluster.wait(&run, "failed"), "t2000"), "failed: timed_out");
    assert_eq!(podman.container_count(), 0);
}

#[test]
#[ignore = "needs root and Podman"]
fn a_container_outlasts_restarts_but_not_its_keeper_or_its_lease() {
    let (mut cluster, podman) = start(&Cluster::SHORT_LEASE_OPTIONS);
    let mut worker = cluster.worker("w", &[]);
    let run = begin(&cluster, WAITS);
    worker.kill();
    cluster.kill_master();
    cluster.start_master();
    let worker = cluster.worker("w", &[]);
    cluster.write("go", "");
    assert_eq!(history(&cluster.wait(&run, "succeeded"), "t"), "succeeded: succeeded");

    std::fs::remove_file(cluster.path("go")).unwrap();
    let run = begin(&cluster, WAITS);
    signal(cluster.keeper(&worker), Signal::SIGKILL);
    assert_eq!(history(&cluster.wait(&run, "failed"), "t"), "failed: lost");
    assert_eq!(podman.container_count(), 0);

    begin(&cluster, &format!("retries: 1, {WAITS}"));
    assert_eq!(podman.container_count(), 1);
    cluster.kill_master();
    until("the lease has ended", || podman.container_count() == 0);
}

#[test]
#[ignore = "needs root and Podman"]
fn a_cached_task_runs_again_when_its_tag_names_another_image() {
    let (cluster, podman) = start(&[]);
    let _worker = cluster.worker("w", &[]);
    cluster.apply("job", "tasks: {t: {image: localhost/box, run: touch out, artifacts: [out], cache: true}}");
    let run = || cluster.json(&["start", "job", "--at", "2026-03-01", "--wait"]);
    assert_eq!(attempted(&run()), ["t"]);
    assert_eq!(attempted(&run()), [""; 0]);
    podman.import("localhost/box", &["/usr/bin/bash"]);
    assert_eq!(reason(&run(), "t"), "not from the cache: its image changed");
}

#[test]
fn a_worker_without_a_container_engine_says_so() {
    let cluster = Cluster::start();
    let _worker = cluster.join("w", cluster.worker_command("w", &[]).env("PATH", "/nowhere"));
    let status = cluster.wait(&cluster.submit("tasks: {t: {image: box, run: 'true'}}"), "failed");
    assert_has(
        reason(&status, "t"),
        "`image` needs `podman` or `docker`, and neither is on the worker's PATH",
    );
}

/// No registry can be reached, so the two images that it starts from are stood in for. Its other steps run as written.
#[test]
#[ignore = "needs root and Podman"]
fn the_project_s_image_runs_a_workflow_and_stops_on_request() {
    let mut sandbox = Sandbox::new();
    let podman = Podman::for_sandbox(&mut sandbox);
    let tools = [
        "/usr/bin/bash",
        "/usr/sbin/useradd",
        "/usr/bin/install",
        "/usr/bin/apt-get",
        "/etc/passwd",
        "/etc/group",
    ];
    podman.import("localhost/debian", &tools);
    let recipe = std::fs::read_to_string(repository("packaging/Dockerfile")).unwrap();
    let last_stage = recipe
        .split_once("FROM debian:trixie-slim")
        .unwrap()
        .1
        .replace("--from=build /source/target/release/", "");
    // The real `apt-get` has brought the libraries that Debian's image has.
    let apt = "RUN : > /bin/apt-get && mkdir -p /var/lib/apt/lists/a\nENV PATH=/usr/local/bin:/usr/sbin:/bin";
    sandbox.write("build/Dockerfile", format!("FROM localhost/debian\n{apt}{last_stage}"));
    sandbox
        .launch(sandbox.program("strip").args(["-o", "build/finback"]).arg(&sandbox.binary))
        .finish()
        .exits(0);
    podman.ok(&["build", "--network=none", "--tag=finback", sandbox.path("build").to_str().unwrap()]);

    podman.ok(&["run", "--detach", "--network=none", "--name=up", "finback"]);
    let inside = |script: &str| podman.command(&["exec", "up", "sh", "-c", script]).output().unwrap();
    until("it is up", || {
        assert_has(podman.ok(&["ps", "--format={{.Names}}"]), "up");
        inside("finback workers | grep live").status.success()
    });
    let log = inside(
        "cd /tmp; echo 'tasks: {t: {run: id -u}}' > w.yaml; finback logs $(finback submit w.yaml --wait) t",
    );
    assert_eq!(log.stdout, b"747\n", "{log:?}");
    podman.ok(&["stop", "--time=60", "up"]);
    assert_eq!(podman.ok(&["wait", "up"]), "0\n");
}
