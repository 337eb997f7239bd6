//! The worker's node in ZooKeeper.

use super::{Scene, launch};
use crate::harness::*;

#[test]
#[ignore = "needs ZooKeeper"]
fn it_beats_in_zookeeper_and_its_tasks_end_before_its_node_does() {
    let zookeeper = ZooKeeper::start();
    let options = ["--zookeeper", &zookeeper.address, "--session-timeout", "6s", "--slots", "7"];
    let mut scene = Scene::new(&options);
    let first = zookeeper.worker(&scene.address).unwrap();
    assert_eq!(
        (first.as_object().unwrap().len(), &first["workerExecThreadCount"], &first["processId"]),
        (14, &json!(7), &json!(scene.worker.pid()))
    );
    let start = |scene: &Scene, id: i64| {
        scene.dispatch(id, "echo $$ >> $T/pids; sleep 1000", Value::Null);
        scene.sandbox.await_lines("pids", id as usize);
        scene.sandbox.pids("pids")[id as usize - 1]
    };
    let task = start(&scene, 1);
    until("it has beaten", || zookeeper.worker(&scene.address).unwrap()["reportTime"] != first["reportTime"]);
    assert!(is_alive(task));

    scene.worker.signal(Signal::SIGSTOP);
    until("its node is gone", || zookeeper.worker(&scene.address).is_none());
    assert!(!is_alive(task));
    scene.worker.signal(Signal::SIGCONT);
    let second = eventually("it is back", || zookeeper.worker(&scene.address));
    assert_ne!(second["startupTime"], first["startupTime"]);
    assert_has(scene.log(&scene.master.nth(1, 14, 1).body), "a master runs it again");

    let task = start(&scene, 2);
    scene.worker.kill();
    scene.worker = launch(&scene.sandbox, &scene.address, &options);
    assert!(!is_alive(task));

    let task = start(&scene, 3);
    zookeeper.server.signal(Signal::SIGSTOP);
    until("the task is stopped", || !is_alive(task));
    zookeeper.server.signal(Signal::SIGCONT);
    until("it has registered again", || {
        scene.worker.stderr().matches("registered in ZooKeeper").count() == 2
    });
    scene.dispatch(4, "true", Value::Null);
    assert_eq!(scene.result(4)["status"], 7);
    assert!(scene.master.letters(|it| it.code == 16 && it.body["taskInstanceId"] != 4).is_empty());
    let twin = ["--advertise", &scene.address, "--zookeeper", &zookeeper.address];
    let elsewhere = Sandbox::new();
    let mut twin = launch(&elsewhere, &DolphinPeer::free_address(), &twin);
    assert_has(scene.worker.finish().exits(2).stderr, "another worker has registered");
    twin.signal(Signal::SIGTERM);
    twin.finish().exits(0);
    assert_eq!(zookeeper.worker(&scene.address), None);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn it_registers_only_among_masters_that_it_can_serve() {
    const MASTER: &str = "master/127.0.0.1:5678";
    let zookeeper = ZooKeeper::start();
    let sandbox = Sandbox::new();
    let registry = ["--zookeeper", &zookeeper.address];
    let refusal = || {
        let address = DolphinPeer::free_address();
        let output = sandbox.run(&[&["dolphin", "worker", "--listen", &address][..], &registry].concat());
        assert_eq!(zookeeper.worker(&address), None);
        output.exits(2).stderr
    };
    for (heartbeat, release) in
        [(ZooKeeper::HEARTBEAT_3_0, "3.0 or earlier"), (ZooKeeper::HEARTBEAT_3_2, "3.2 or later")]
    {
        zookeeper.put(MASTER, heartbeat);
        assert_has(refusal(), &format!("127.0.0.1:5678 runs DolphinScheduler {release}"));
        zookeeper.delete(MASTER);
    }
    zookeeper.put(MASTER, ZooKeeper::HEARTBEAT_3_1);
    zookeeper.put("worker/default/127.0.0.1:1234", ZooKeeper::HEARTBEAT_3_1);
    assert_has(refusal(), "DolphinScheduler 3.1.0");

    // An upgrade from 3.1.0 leaves the group's empty folder behind.
    zookeeper.delete("worker/default/127.0.0.1:1234");
    let mut scene = Scene::new(&registry);
    scene.dispatch(1, "mark pids $$; gate never", Value::Null);
    scene.sandbox.await_lines("pids", 1);
    zookeeper.put("master/127.0.0.2:5678", ZooKeeper::HEARTBEAT_3_2);
    assert_has(scene.worker.finish().exits(2).stderr, "serves only 3.1.1 to 3.1.9");
    assert!(!is_alive(scene.sandbox.pids("pids")[0]));
    assert_eq!(zookeeper.worker(&scene.address), None);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn its_limits_decide_whether_it_reports_itself_overloaded() {
    let zookeeper = ZooKeeper::start();
    let heartbeat = |max_load, reserved_memory| {
        let scene = Scene::new(&[
            "--zookeeper",
            &zookeeper.address,
            "--max-load",
            max_load,
            "--reserved-memory",
            reserved_memory,
        ]);
        let node = zookeeper.worker(&scene.address).unwrap();
        assert_eq!(
            node["serverStatus"] == 1,
            scene.worker.stderr().contains("masters leave this worker out")
        );
        node
    };
    let roomy = heartbeat("10000", "10MiB");
    assert_eq!(
        json!([roomy["serverStatus"], roomy["maxCpuloadAvg"], roomy["reservedMemory"]]),
        json!([0, 10000.0, 0.01])
    );
    assert_eq!(heartbeat("10000", "1PiB")["serverStatus"], 1);
    // Only a machine that is wholly idle stays below this limit.
    let strict = heartbeat("0.001", "0");
    assert_eq!(strict["serverStatus"] == 1, strict["loadAverage"] != 0.0);
}
