//! Stop means stopped.

mod other_users;
mod su;

use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

/// Lets every user reach the sandbox's programs and make marker files.
pub fn open_to_all(sandbox: &Sandbox) {
    std::fs::set_permissions(sandbox.root(), std::fs::Permissions::from_mode(0o777)).unwrap();
}

/// Each descendant records its pid once it is set up. The last has shed its session, its environment, its
/// output and its parent.
const FAMILY: &str = r#"
    kill_grace: 1s
    run: |
      mark pids $$
      sh -c 'trap "mark polite; exit" TERM; mark pids $$; gate never & wait' &
      sh -c 'trap "" TERM; mark pids $$; gate never' &
      setsid sh -c 'mark pids $$; gate never' &
      (setsid env -i T="$T" PATH="$PATH" sh -c 'trap "" TERM; mark pids $$; gate never' >/dev/null 2>&1 &)
      gate never"#;

fn assert_family_is_gone(cluster: &Cluster) {
    let pids = cluster.pids("pids");
    assert_eq!(pids.len(), 5);
    assert!(!pids.iter().any(|&pid| is_alive(pid)));
    assert!(cluster.path("polite").exists());
}

#[test]
fn cancel_ends_the_whole_tree_before_it_shows_and_spares_other_tasks() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    let bystander =
        cluster.submit(r#"tasks: {t: {run: "(setsid sh -c 'mark daemon $$; gate go' &); gate go"}}"#);
    let run = cluster.submit(&format!("tasks:\n  after: {{needs: family, run: begin}}\n  family:{FAMILY}"));
    cluster.await_lines("pids", 5);
    cluster.await_lines("daemon", 1);
    assert_eq!(cluster.json(&["cancel", &run])["state"], "cancelling");
    let status = cluster.wait(&run, "cancelled");
    assert_family_is_gone(&cluster);
    assert_eq!(
        [history(&status, "family"), history(&status, "after")],
        ["cancelled: cancelled", "cancelled:"]
    );
    assert!(is_alive(cluster.pids("daemon")[0]));
    cluster.write("go", "");
    cluster.wait(&bystander, "succeeded");
}

#[test]
fn a_timeout_ends_the_whole_tree_before_it_shows() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let run = cluster.submit(&format!(
        "tasks:\n  graceful: {{timeout: 1s, run: 'trap \"exit 0\" TERM; gate never & wait'}}\n  family:\n    timeout: 3s{FAMILY}"
    ));
    let status = cluster.wait(&run, "failed");
    assert_family_is_gone(&cluster);
    assert_eq!([history(&status, "family"), history(&status, "graceful")], ["failed: timed_out"; 2]);
    assert_eq!(task(&status, "family")["reason"], "timed out after 3s");
}

#[test]
fn processes_that_outlive_their_task_may_finish_and_are_then_stopped() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "3"]);
    let run = cluster.submit(
        "tasks:
          holder: {run: 'echo before; gate never & mark pids $!; echo after'}
          daemon: {run: 'setsid gate never >/dev/null 2>&1 & mark pids $!'}
          filter: {run: 'echo data > >(sleep 0.2; cat > $T/filtered)'}",
    );
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "holder"), "before\nafter\n");
    assert_eq!(cluster.pids("pids").into_iter().map(is_alive).collect::<Vec<_>>(), [false, false]);
    assert_eq!(task(&status, "holder")["reason"], "it left processes running, which were stopped");
    assert_eq!(cluster.lines("filtered"), ["data"]);
}

#[test]
fn tasks_inherit_no_ignored_signal_and_no_descriptor() {
    let cluster = Cluster::start();
    let mut command = cluster.program("sh");
    let script = "trap '' HUP USR1; exec \"$0\" worker --join-file data/join-token --data w --name w";
    let _worker = cluster.join("w", command.args(["-c", script, env!("CARGO_BIN_EXE_finback")]));
    let masks = cluster.ok(&["exec", "--", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]).stdout;
    // The C library keeps two signals above 31 for itself.
    let masks: Vec<_> =
        masks.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() % (1 << 31)).collect();
    assert_eq!(masks, [0, 0]);
    assert_eq!(cluster.ok(&["exec", "--", "ls", "/proc/self/fd"]).stdout, "0\n1\n2\n3\n");
}

/// A file system on which every write hangs until it is dropped.
struct FrozenDisk<'a>(&'a Sandbox);

impl<'a> FrozenDisk<'a> {
    fn mount(sandbox: &'a Sandbox) -> Self {
        let script = "truncate -s 8M image; mkfs.ext4 -q image; mkdir -p w/runs; mount -o loop image w/runs; fsfreeze -f w/runs";
        sandbox.launch(sandbox.program("sh").args(["-ec", script])).finish().exits(0);
        Self(sandbox)
    }
}

impl Drop for FrozenDisk<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("sh").args(["-c", "fsfreeze -u w/runs; umount --lazy w/runs"]).status();
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_that_is_cancelled_while_its_start_hangs_never_starts() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "2"]);
    let disk = FrozenDisk::mount(&cluster);
    let run = cluster.submit(&many(2, "{run: mark ran}"));
    cluster.await_task(&run, "t1", "running: running");
    cluster.ok(&["cancel", &run, "--wait"]);
    drop(disk);
    cluster.ok(&["exec", "--", "true"]);
    assert!(!cluster.path("ran").exists());
}
