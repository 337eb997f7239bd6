//! A master and workers on separate hosts, which are network namespaces.

use crate::harness::*;
use crate::leases::{assert_late_result_is_honoured, assert_pair_is_lost, start_pair};
use std::process::Command;

/// A namespace for the master, joined by a cable to one for a worker. Nothing is added to this machine's own network.
struct Hosts {
    master: String,
    worker: String,
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success(), "ip {arguments}");
}

impl Hosts {
    const MASTER: &str = "192.0.2.1";

    fn new() -> Self {
        let tag = fastrand::u32(..);
        let hosts = Self { master: format!("finback-master-{tag}"), worker: format!("finback-worker-{tag}") };
        for name in [&hosts.master, &hosts.worker] {
            ip(&format!("netns add {name}"));
            ip(&format!("-n {name} link set lo up"));
        }
        ip(&format!("-n {} link add cable type veth peer name cable netns {}", hosts.master, hosts.worker));
        for (name, address) in [(&hosts.master, Self::MASTER), (&hosts.worker, "192.0.2.2")] {
            ip(&format!("-n {name} address add {address}/24 dev cable"));
            ip(&format!("-n {name} link set cable up"));
        }
        hosts
    }

    fn on(host: &str, sandbox: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = sandbox.program("ip");
        command.args(["netns", "exec", host, env!("CARGO_BIN_EXE_finback")]).args(arguments);
        command
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in [&self.master, &self.worker] {
            let _ = Command::new("ip").args(["netns", "delete", name]).status();
        }
    }
}

#[test]
#[ignore = "needs root"]
fn by_default_nothing_listens_beyond_loopback_and_once_asked_both_ports_speak_tls() {
    let hosts = Hosts::new();
    let sandbox = Sandbox::new();
    let start = |options: &[&str]| {
        let master =
            sandbox.launch(&mut Hosts::on(&hosts.master, &sandbox, &[&["master"], options].concat()));
        until("the master is up", || master.stderr().contains("master is up"));
        master
    };
    let master = start(&[]);
    let sockets = procfs::process::Process::new(master.pid() as i32).unwrap().tcp().unwrap();
    let mut listening: Vec<_> = sockets.iter().map(|socket| socket.local_address.to_string()).collect();
    listening.sort();
    assert_eq!(listening, ["127.0.0.1:7470", "127.0.0.1:7471"]);
    drop(master);

    let _master =
        start(&["--listen", "0.0.0.0:7470", "--http", "0.0.0.0:7471", "--advertise", Hosts::MASTER]);
    assert_has(&sandbox.lines("data/client.toml")[0], "https://192.0.2.1:7471");
    let _worker = sandbox.launch(&mut Hosts::on(
        &hosts.worker,
        &sandbox,
        &["worker", "--join-file", "data/join-token"],
    ));
    assert_eq!(
        sandbox
            .launch(&mut Hosts::on(&hosts.worker, &sandbox, &["exec", "--", "echo", "far"]))
            .finish()
            .exits(0)
            .stdout,
        "far\n"
    );
}

#[test]
#[ignore = "needs root"]
fn a_partition_longer_than_the_lease_runs_nothing_twice() {
    let hosts = Hosts::new();
    // The test's thread moves to the master's host, and so do the processes that it starts.
    let test = || {
        let namespace = std::fs::File::open(format!("/run/netns/{}", hosts.master)).unwrap();
        nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        let mut cluster = Cluster::prepare(sized(
            &["--lease", "5s", "--heartbeat", "500ms", "--unreachable-after", "2s"],
            &[],
        ));
        cluster.rpc_host = Hosts::MASTER.parse().unwrap();
        cluster.start_master();
        let arguments =
            ["worker", "--join-file", "data/join-token", "--data", "w", "--name", "w", "--slots", "2"];
        let _worker = cluster.join("w", &mut Hosts::on(&hosts.worker, &cluster, &arguments));
        let (run, _spare) = start_pair(&cluster);
        ip(&format!("-n {} link set cable down", hosts.worker));
        assert_pair_is_lost(&cluster, &run);
        ip(&format!("-n {} link set cable up", hosts.worker));
        assert_late_result_is_honoured(&cluster, &run);
    };
    std::thread::scope(|scope| scope.spawn(test).join().unwrap());
}
