//! A task of another user gets nothing of root's.

use super::open_to_all;
use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

/// Whoever loads it says so.
const LIBRARY: &str = r#"#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void loaded(void) { fprintf(stderr, "loaded by %d\n", geteuid()); }"#;

fn start() -> (Cluster, Worker) {
    let cluster = Cluster::start();
    open_to_all(&cluster);
    let worker = cluster.worker("w", &["--allow-user", "nobody", "--slots", "4"]);
    (cluster, worker)
}

/// Makes `closed`, which only root can enter, with the file `open/outputs` in it, which is open to all.
fn make_closed_folder(cluster: &Cluster) -> String {
    cluster.write("closed/open/outputs", "stolen=yes\n");
    std::fs::set_permissions(cluster.path("closed"), std::fs::Permissions::from_mode(0o700)).unwrap();
    cluster.path("closed").display().to_string()
}

#[test]
#[ignore = "needs root"]
fn the_variables_of_a_task_reach_no_process_that_is_root() {
    let (cluster, _worker) = start();
    cluster.write("loud.c", LIBRARY);
    cluster
        .launch(cluster.program("cc").args(["-shared", "-fPIC", "-o", "loud.so", "loud.c"]))
        .finish()
        .exits(0);
    cluster.write("home/arrived", "");
    let root = cluster.root().display();
    let run = cluster.submit(&format!(
        r#"defaults: {{user: nobody, env: {{LD_PRELOAD: {root}/loud.so, HOME: {root}/home}}}}
tasks:
  script: {{run: 'true'}}
  program: {{run: [ls, /proc/self/fd]}}
  kind: {{wait_for_file: "~/arrived", timeout: 1m}}
  loader: {{env: {{LD_DEBUG: libs, LD_DEBUG_OUTPUT: {root}/home/debug}}, run: 'true'}}"#
    ));
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "script"), "loaded by 65534\n");
    assert_eq!(cluster.log(&run, "program"), "loaded by 65534\n0\n1\n2\n3\n");
    let log = cluster.log(&run, "kind");
    assert!(log.starts_with("loaded by 65534\n") && !log.contains("loaded by 0"), "{log}");
    assert_eq!(
        std::fs::read_dir(cluster.path("home")).unwrap().count(),
        1,
        "root has written the loader's log"
    );
}

#[test]
#[ignore = "needs root"]
fn dev_stdout_and_dev_stderr_work_for_another_user() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        r#"tasks:
          user: {user: nobody, run: echo one > /dev/stdout; echo two > /dev/stderr; cat /dev/stdin}
          su: {run: "su nobody -s /bin/sh -c 'echo three > /dev/stderr'"}"#,
    );
    cluster.wait(&run, "succeeded");
    assert_eq!([cluster.log(&run, "user"), cluster.log(&run, "su")], ["one\ntwo\n", "three\n"]);
}

#[test]
#[ignore = "needs root"]
fn root_neither_reads_nor_deletes_through_links_in_place_of_the_outputs_or_the_script() {
    let (cluster, _worker) = start();
    let closed = make_closed_folder(&cluster);
    cluster.write("closed/open/script", "");
    let run = cluster.submit(&format!(
        r#"defaults: {{user: nobody, allow_failure: true, shell: sh -e}}
tasks:
  folder:
    run: |
      folder=$(dirname "$FINBACK_OUTPUT"); echo "$folder"; exec 2> /dev/null
      ln -s {closed}/open "$folder/link"
      for path in "$folder" "$(dirname "$folder")"; do
        if [ "$path" != /dev/shm ] && mv "$path" "$path.moved"; then ln -s {closed}/open "$path"; fi
      done
  file: {{run: 'ln -s {closed}/open/outputs "$FINBACK_OUTPUT"'}}
  pipe: {{run: 'mkfifo "$FINBACK_OUTPUT"'}}
  renamed: {{run: 'echo a=1 > "$FINBACK_OUTPUT.new"; mv "$FINBACK_OUTPUT.new" "$FINBACK_OUTPUT"'}}"#
    ));
    let status = cluster.wait(&run, "succeeded");
    assert!(!status.to_string().contains("stolen"));
    assert!(cluster.path("closed/open/outputs").exists() && cluster.path("closed/open/script").exists());
    assert_eq!(history(&status, "folder"), "succeeded: succeeded");
    assert!(!std::path::Path::new(cluster.log(&run, "folder").trim()).parent().unwrap().exists());
    assert_has(reason(&status, "file"), "cannot read $FINBACK_OUTPUT: it is a link");
    assert_has(reason(&status, "pipe"), "it is not a regular file");
    assert_eq!(task(&status, "renamed")["outputs"], json!({"a": "1"}));
}

/// The file stands for one that the task has linked or moved there.
#[test]
#[ignore = "needs root"]
fn outputs_that_the_task_could_not_read_itself_are_refused() {
    let (cluster, _worker) = start();
    let root = cluster.root().display();
    let run = cluster.submit(&format!(
        "tasks: {{t: {{user: nobody, env: {{T: {root}}}, run: 'mark path $FINBACK_OUTPUT; gate go'}}}}"
    ));
    cluster.await_lines("path", 1);
    let path = &cluster.lines("path")[0];
    std::fs::write(path, "stolen=yes\n").unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).unwrap();
    cluster.write("go", "");
    let status = cluster.wait(&run, "failed");
    assert_has(reason(&status, "t"), "it belongs to another user");
    assert!(!status.to_string().contains("stolen"));
}

#[test]
#[ignore = "needs root"]
fn folders_and_programs_are_reached_with_the_rights_of_the_user() {
    let (cluster, _worker) = start();
    let closed = make_closed_folder(&cluster);
    std::fs::copy("/bin/true", cluster.path("closed/open/tool")).unwrap();
    let run = cluster.submit(&format!(
        r#"defaults: {{user: nobody, allow_failure: true}}
tasks:
  link: {{run: ln -s {closed}/open link; mkdir own}}
  relative: {{needs: link, dir: link, run: cat outputs}}
  own: {{needs: link, dir: own, run: 'test "$(pwd -P)" = "$FINBACK_RUN_DIR/own"'}}
  absolute: {{dir: {closed}/open, run: cat outputs}}
  searched: {{env: {{PATH: "{closed}/open:/bin"}}, run: [tool]}}
  named: {{run: [{closed}/open/tool]}}
  missing: {{run: [./tool]}}"#
    ));
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(history(&status, "own"), "succeeded: succeeded");
    assert_has(reason(&status, "relative"), "nobody cannot enter the folder");
    assert_has(reason(&status, "absolute"), "nobody cannot enter the folder");
    assert_has(reason(&status, "searched"), "`tool` is not on the PATH");
    assert_has(reason(&status, "named"), "lies in a folder that the task's user cannot enter");
    assert_has(reason(&status, "missing"), "tool does not exist");
    assert!(!cluster.ok(&["logs", &run]).stdout.contains("stolen"));
}

#[test]
#[ignore = "needs root"]
fn a_task_whose_user_lacks_its_program_on_one_worker_goes_to_another() {
    let (cluster, _worker) = start();
    cluster.write("tools/.keep", "");
    std::fs::copy("/bin/true", cluster.path("tools/tool")).unwrap();
    let mut command = cluster.worker_command("equipped", &["--allow-user", "nobody", "--slots", "1"]);
    let _equipped = cluster.join("equipped", command.env("PATH", cluster.path("tools")));
    let status = cluster.wait(&cluster.submit(&many(6, "{user: nobody, run: [tool]}")), "succeeded");
    for number in 0..6 {
        assert_eq!(history(&status, &format!("t{number}")), "succeeded: succeeded");
    }
}

/// `up` lets other users pass through the master's own folder, on their way to its worker's.
#[test]
#[ignore = "needs root"]
fn under_up_another_user_can_read_no_file_of_the_master_or_the_worker() {
    let cluster = Cluster::prepare(&["--allow-user", "nobody"]);
    open_to_all(&cluster);
    let _up = cluster.join("data", &mut cluster.master_command("up"));
    cluster.write("input", "shipped");
    let source = "files: [input]\ntasks: {t: {run: seq 20000 | tee out, artifacts: [out]}, u: {needs: t, run: cat out}}";
    cluster.wait(&cluster.submit(source), "succeeded");

    let files = walkdir::WalkDir::new(cluster.path("data")).into_iter().flatten();
    let paths: Vec<_> = files.map(|entry| entry.into_path()).collect();
    assert!(paths.len() > 10);
    let script = r#"for path; do if [ -r "$path" ] || [ -w "$path" ]; then echo "$path"; fi; done"#;
    let words = [
        vec![json!("sh"), json!("-c"), json!(script), json!("sh")],
        paths.iter().map(|it| json!(it)).collect(),
    ];
    let run = cluster.submit(&json!({"tasks": {"t": {"user": "nobody", "run": words.concat()}}}).to_string());
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "t"), "");
}
