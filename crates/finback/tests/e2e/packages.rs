//! What is deployed: the .deb, its units under a real systemd, the tarball, and a worker as a container's first process.

use crate::harness::*;

/// Runs as a service of the virtual machine.
const SCENE: &str = r#"set -ex; export PATH=/usr/bin:/bin NO_COLOR=1 HOME=/root
await() { for try in $(seq 100); do eval "$1" && return; sleep 0.5; done; exit 1; }
trap 'set +e; cat /log; poweroff -f' EXIT
ip link set lo up; systemctl start finback-master; await 'finback workers'
cp /var/lib/finback/join-token /etc/finback/; chown finback-worker /etc/finback/join-token
echo FINBACK_MIN_FREE_DISK=0 >> /etc/finback/worker.env; systemctl start finback-worker
run=$(finback submit /job.yaml); await "finback logs $run t | grep -q began"
systemctl restart finback-worker finback-master; await 'finback workers | grep -q live'
touch /tmp/go; finback wait $run; finback logs $run t
mkdir -p /etc/systemd/system/finback-worker.service.d; cp /usr/share/finback/other-users.conf /etc/systemd/system/finback-worker.service.d
echo FINBACK_ALLOW_USERS=finback >> /etc/finback/worker.env; systemctl stop finback-worker; await '! pidof finback-keeper'
systemctl daemon-reload; systemctl start finback-worker; finback logs $(finback submit /other.yaml --wait) t
"#;

const JOB: &str = r#"tasks: {t: {shell: sh -c, memory: 50MiB, run: 'echo began; until [ -e /tmp/go ]; do sleep 0.2; done
  ; echo as $(id -un) within $(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max); ls /var/lib/finback || echo kept out'}}"#;

const PACK: &str = r#"set -e; mkdir -p root; cd root; mkdir -p usr/bin usr/lib usr/lib64 proc sys dev tmp run root var/tmp etc/systemd/system
ln -s usr/bin bin; ln -s usr/lib lib; ln -s usr/lib64 lib64
dpkg-deb -x ../out/*.deb .; cp /bin/busybox usr/bin; /bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox usr/bin/{}
for program in /usr/lib/systemd/systemd /usr/lib/systemd/systemd-executor /usr/bin/systemctl "$1"; do
    [ -e "$program" ] || continue
    [ "$program" = "$1" ] || cp --parents "$program" .
    ldd "$program" | grep -o '/[^ ]*\.so[^ ]*' | xargs cp --parents -L -t .
done
for user in root:0 finback:900 finback-worker:901; do
    name=${user%:*} id=${user#*:}; install -d -m 700 -o $id -g $id var/lib/$name
    echo "$name:x:$id:$id::/var/lib/$name:/bin/sh" >> etc/passwd; echo "$name:x:$id:" >> etc/group
done
for target in sysinit basic shutdown; do echo '[Unit]' > etc/systemd/system/$target.target; done
printf '[Service]\nExecStart=/bin/sh /scene\nStandardOutput=tty\n' > etc/systemd/system/scene.service
mkdir etc/systemd/system/finback-.service.d; printf '[Service]\nStandardOutput=append:/log\n' > etc/systemd/system/finback-.service.d/log.conf
echo ID=debian > etc/os-release; : > etc/machine-id
printf '#!/bin/sh\nmount -t tmpfs -o mode=755 root /new; for it in /*; do [ $it = /new ] || cp -a $it /new; done\nexec switch_root /new /usr/lib/systemd/systemd --unit=scene.service --log-target=console --log-level=notice' > init
mkdir new; chmod +x init; chmod 1777 tmp var/tmp; find . | cpio -o -H newc --quiet > ../initrd"#;

#[test]
#[ignore = "needs dpkg-dev, systemd, QEMU, and the kernel that .ci/run fetches"]
fn the_packages_run_the_example_and_their_services_restart_without_harm_to_tasks() {
    let sandbox = Sandbox::new();
    let binary = env!("CARGO_BIN_EXE_finback");
    let shell = |script: &str| {
        sandbox.launch(sandbox.program("sh").args(["-c", script, "sh", binary])).finish().exits(0).stdout
    };
    let mut build = sandbox.program(repository("packaging/build"));
    sandbox.launch(build.args([binary, "out"]).env("DPKG_DEB_COMPRESSOR_LEVEL", "1")).finish().exits(0);
    let listing = shell("dpkg-deb -c out/*.deb");
    for it in &["man1/finback-worker.1.gz", "completions/finback", "etc/finback/master.env"] {
        assert_has(&listing, it);
    }
    shell(
        "tar -xf out/*.tar.gz; cd finback-*; bin/finback run share/doc/finback/examples/folder-report.yaml",
    );

    sandbox.write("root/scene", SCENE);
    sandbox.write("root/job.yaml", JOB);
    sandbox
        .write("root/other.yaml", "tasks: {t: {shell: sh -c, user: finback, run: 'echo now as $(id -un)'}}");
    shell(PACK);
    let console = sandbox.boot("initrd");
    for it in &["as finback-worker within 52428800", "kept out", "now as finback"] {
        assert_has(&console, it);
    }
}

#[test]
#[ignore = "needs root"]
fn a_worker_that_is_the_first_process_collects_orphans_and_obeys_signals() {
    let cluster = Cluster::start();
    let mut command = cluster.program("unshare");
    command.args(["--pid", "--fork", "--mount-proc", "--kill-child", env!("CARGO_BIN_EXE_finback")]);
    let mut worker =
        cluster.join("w", command.args(["worker", "--join-file", "data/join-token", "--data", "w"]));
    let children = |pid: u32| -> Vec<u32> {
        let processes = procfs::process::all_processes().unwrap().flatten().filter_map(|it| it.stat().ok());
        processes.filter(|it| it.ppid == pid as i32).map(|it| it.pid as u32).collect()
    };
    let first = children(worker.pid())[0];
    // As `docker exec` leaves one.
    let enter = ["--target", &first.to_string(), "--pid", "sh", "-c", "gate orphan &"];
    assert!(cluster.program("nsenter").args(enter).status().unwrap().success());
    assert_eq!(children(first).len(), 2);
    cluster.write("orphan", "");
    until("it is collected", || children(first).len() == 1);

    let run = cluster.submit("tasks: {t: {run: gate go}}");
    cluster.await_task(&run, "t", "running: running");
    signal(first, Signal::SIGTERM);
    until("it drains", || worker.stderr().contains("leaving once 1 running"));
    cluster.write("go", "");
    worker.finish().exits(0);
    cluster.wait(&run, "succeeded");
}
