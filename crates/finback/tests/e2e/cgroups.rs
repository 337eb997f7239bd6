//! Few machines that run tests can hand out cgroup v2 controllers, so this boots Debian's kernel in QEMU.

use crate::harness::*;

const JOB: &str = r#"defaults: {shell: sh -c}
tasks:
  hog: {memory: 50MiB, run: 'head -c 200000000 /dev/zero | tail -c 190000000 > /dev/null; echo survived'}
  fits: {memory: 50MiB, run: 'head -c 5000000 /dev/zero | tail -c 4000000 | wc -c'}
  slow: {cpus: 0.3, run: 'timeout 2 sh -c "while :; do :; done"; grep nr_throttled /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.stat'}"#;

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin; export PATH=/bin HOME=/tmp NO_COLOR=1
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up
echo '+cpu +memory' > /sys/fs/cgroup/cgroup.subtree_control; cd /sys/fs/cgroup; mkdir -p pod/service
echo '+cpu +memory' > pod/cgroup.subtree_control; echo 400M > pod/memory.max; cd /
finback up --cgroup /sys/fs/cgroup/pod/service --min-free-disk 0 2> /tmp/log &
until grep -q 'registered with\|error' /tmp/log; do sleep 1; done
finback logs $(finback submit /job.yaml --wait 2>> /tmp/log) >> /tmp/log
finback workers --json >> /tmp/log
cat /tmp/log; echo left: $(ls /sys/fs/cgroup/pod/service | grep -c task-); poweroff -f
"#;

const PACK: &str = r#"set -e; cd root; mkdir -p bin proc sys dev tmp; chmod +x init
cp /bin/busybox bin; strip -o bin/finback "$1"
ldd "$1" | grep -o '/lib[^ ]*' | xargs cp --parents -L -t .
find . | cpio -o -H newc --quiet > ../initrd"#;

#[test]
#[ignore = "needs QEMU, and the kernel that .ci/run fetches"]
fn a_task_is_held_to_its_cpus_and_memory() {
    let sandbox = Sandbox::new();
    sandbox.write("root/job.yaml", JOB);
    sandbox.write("root/init", INIT);
    sandbox
        .launch(sandbox.program("sh").args(["-c", PACK, "sh", env!("CARGO_BIN_EXE_finback")]))
        .finish()
        .exits(0);
    let console = sandbox.boot("initrd");
    for it in
        &["hog failed: killed by signal 9", "more than its `memory`", "| 4000000", "nr_throttled", "left: 0"]
    {
        assert_has(&console, it);
    }
    assert!(!console.contains("| survived") && !console.contains("nr_throttled 0"), "{console}");

    // The worker offers the limit of the group above its own, and not the machine's 1 GiB.
    let workers: Value =
        serde_json::from_str(console.lines().find(|line| line.starts_with("[{")).unwrap()).unwrap();
    assert_eq!(workers[0]["memory_bytes"], 400 << 20);
    assert!(
        (100 << 20..400 << 20).contains(&workers[0]["load"]["free_memory_bytes"].as_u64().unwrap()),
        "{workers}"
    );
}
