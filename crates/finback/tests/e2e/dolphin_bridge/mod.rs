//! `finback dolphin bridge`, toward Finback's own DolphinScheduler worker and toward Java workers that the tests play.

mod java_faults;
mod java_worker;

use crate::harness::*;

fn bridge(cluster: &Cluster, address: &str, options: &[&str]) -> Worker {
    let arguments = [
        "dolphin",
        "bridge",
        "--join-file",
        "data/join-token",
        "--data",
        "bridge",
        "--name",
        "bridge",
        "--listen",
        address,
    ];
    cluster.join("bridge", &mut cluster.command(&[&arguments, options].concat()))
}

fn worker(cluster: &Cluster, address: &str, options: &[&str]) -> Process {
    cluster.write("env.sh", "export GREETING=one");
    cluster.spawn(
        &[
            &[
                "dolphin",
                "worker",
                "--listen",
                address,
                "--ignore-tenants",
                "--data",
                "remote",
                "--env-file",
                "env.sh",
            ],
            options,
        ]
        .concat(),
    )
}

fn shell(script: &str, more: &str) -> String {
    format!(
        "tasks:\n  t:\n    {more}\n    dolphin:\n      type: SHELL\n      params: {{rawScript: {}}}\n",
        json!(script)
    )
}

#[test]
#[ignore = "needs ZooKeeper"]
fn a_workflow_runs_through_the_bridge_on_a_worker_in_zookeeper() {
    let zookeeper = ZooKeeper::start();
    let cluster = Cluster::start();
    let registry = ["--zookeeper", &zookeeper.address];
    let newer_worker = DolphinPeer::listen();
    zookeeper.put(&format!("worker/{}", newer_worker.address), ZooKeeper::HEARTBEAT_3_2);
    let _bridge = bridge(&cluster, &DolphinPeer::free_address(), &registry);
    let source = r#"params: {region: eu}
tasks:
  remote:
    dolphin:
      type: SHELL
      params:
        rawScript: |
          echo "${region} $[yyyy-MM-dd HH-1] $COLOUR {{ date }}"; seq 30000
          echo '${setValue(rows=42)}'
      values: {region: "{{ params.region }}"}
      outputs: [rows]
      environment: export COLOUR=teal
  native: {needs: remote, env: {ROWS: "{{ tasks.remote.outputs.rows }}"}, run: echo $ROWS on $FINBACK_WORKER}
  failing: {allow_failure: true, dolphin: {type: SPARK, params: {}}}"#;
    let run = cluster.submit_with(source, &["--at", "2026-03-02T01:00:00+08:00"]);
    until("it says why it waits", || {
        cluster.run(&["logs", &run, "remote"]).stdout.contains("no DolphinScheduler worker")
    });
    let _remote = worker(&cluster, &DolphinPeer::free_address(), &registry);
    cluster.await_task(&run, "native", "queued:");
    let _native = cluster.worker("w", &[]);
    let status = cluster.wait(&run, "succeeded");
    let log = cluster.log(&run, "remote");
    assert!(
        log.contains("eu 2026-03-01 01 teal {{ date }}\n")
            && log.contains("30000\n")
            && log.lines().count() < 30_010
    );
    assert_eq!(cluster.log(&run, "native"), "42 on w\n");
    assert_has(&task(&status, "failing")["reason"], "it failed on 127.");
    assert_has(cluster.log(&run, "failing"), "not `SPARK`");
    assert!(newer_worker.letters(|_| true).is_empty());
}

#[test]
fn tasks_outlast_restarts_at_both_ends_and_stop_on_cancel_and_timeout() {
    let cluster = Cluster::start();
    let [here, there] = [(); 2].map(|()| DolphinPeer::free_address());
    let options = ["--worker", &there, "--lost-after", "8s"];
    let mut near = bridge(&cluster, &here, &options);
    let mut far = worker(&cluster, &there, &[]);
    let run = cluster.submit(&shell("echo >> $T/starts; echo $GREETING; gate go; echo two", ""));
    until("its log has begun", || cluster.run(&["logs", &run, "t"]).stdout.contains("-> one"));
    far.kill();
    let mut far = worker(&cluster, &there, &[]);
    near.kill();
    let keeper = cluster.keepers("bridge")[0];
    let stand_in = procfs::process::all_processes()
        .unwrap()
        .flatten()
        .filter_map(|it| it.stat().ok())
        .find(|it| it.ppid == keeper as i32)
        .unwrap()
        .pid as u32;
    signal(stand_in, Signal::SIGSTOP);
    cluster.write("go", "");
    let _near = bridge(&cluster, &here, &options);
    let is_unacknowledged = || {
        std::fs::read_dir(cluster.path("remote/tasks"))
            .unwrap()
            .flatten()
            .all(|it| !std::fs::read_to_string(it.path()).unwrap_or_default().contains(":true"))
    };
    throughout(Duration::from_secs(5), "the result waits for its stand-in", is_unacknowledged);
    signal(stand_in, Signal::SIGCONT);
    cluster.wait(&run, "succeeded");
    assert_eq!((cluster.lines("starts").len(), cluster.log(&run, "t").matches("-> ").count()), (1, 2));

    let start = |number: usize, more: &str| {
        let run = cluster.submit(&shell("echo $$ >> $T/pids; sleep 1000", more));
        cluster.await_lines("pids", number);
        (run, cluster.pids("pids")[number - 1])
    };
    let (run, pid) = start(1, "");
    cluster.run(&["cancel", &run, "--wait"]);
    assert!(!is_alive(pid) && cluster.status(&run)["state"] == "cancelled");
    let (run, pid) = start(2, "timeout: 3s");
    assert_eq!(
        (history(&cluster.wait(&run, "failed"), "t").as_str(), is_alive(pid)),
        ("failed: timed_out", false)
    );
    let (_, pid) = start(3, "");
    signal(eventually("the bridge has one keeper", || cluster.keepers("bridge").pop()), Signal::SIGKILL);
    until("the task is killed along with its stand-in", || !is_alive(pid));

    let (run, pid) = start(4, "");
    far.kill();
    assert_has(&task(&cluster.wait(&run, "failed"), "t")["reason"], "outcome unknown: the worker at");
    let _far = worker(&cluster, &there, &[]);
    until("it is killed when its worker tells of it", || !is_alive(pid));
}

#[test]
fn java_workers_get_what_their_master_would_send_and_a_reject_goes_to_another() {
    let cluster = Cluster::start();
    let here = DolphinPeer::free_address();
    let workers = [(); 2].map(|()| DolphinPeer::listen());
    let _bridge = bridge(
        &cluster,
        &here,
        &[
            "--tenant",
            "etl",
            "--lost-after",
            "3s",
            "--worker",
            &workers[0].address,
            &workers[1].address,
            "127.0.0.1:1",
        ],
    );
    let connection = r#"{"jdbcUrl":"jdbc:mysql://db.example/sales","user":"etl","password":"hunter22"}"#;
    cluster.set_secret("SALES", connection).exits(0);
    let source = r#"tasks:
  t:
    timeout: 1h
    dolphin:
      type: SQL
      params: {datasource: 3, sql: "select ${n}", sqlType: "0", limit: 1.10, mainJar: {id: 5, resourceName: a.jar},
               localParams: [{prop: n, direct: IN, type: LONG, value: 0}, {prop: day, value: "${system.biz.date}"}]}
      values: {n: "{{ 1 + 1 }}"}
      outputs: total
      datasources: {3: "{{ secrets.SALES }}"}"#;
    let run = cluster.submit_with(source, &["--at", "2024-03-15"]);
    let dispatch_to =
        |which: usize, number: usize| workers[which].letters(|it| it.code == 13).into_iter().nth(number);
    let (full, first) =
        eventually("a worker gets it", || (0..2).find_map(|which| Some((which, dispatch_to(which, 0)?))));
    let context = &first.body["taskExecutionContext"];
    let params: Value = context["taskParams"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (context.as_object().unwrap().len(), &context["tenantCode"], &first.body["messageSenderAddress"]),
        (46, &json!("etl"), &json!(here))
    );
    assert_eq!(
        [&params["type"], &params["sqlType"], &params["limit"], &params["localParams"][2]["prop"]],
        ["MYSQL", "0", "1.10", "total"]
    );
    assert_eq!(
        context["prepareParamsMap"]["n"],
        json!({"prop": "n", "direct": "IN", "type": "LONG", "value": "2"})
    );
    assert_eq!(
        context["resourceParametersHelper"]["resourceMap"]["DATASOURCE"]["3"],
        json!({"resourceType": "DATASOURCE", "type": "MYSQL", "connectionParams": connection})
    );

    let some = [
        &context["prepareParamsMap"]["day"]["value"],
        &context["resources"],
        &context["taskTimeout"],
        &context["queue"],
        &params["mainJar"],
    ];
    assert_eq!(
        json!(some),
        json!(["20240314", {"/a.jar": "etl"}, 3601, null, {"resourceName": "/a.jar", "res": "a.jar"}])
    );
    // In no zone does it lie ahead.
    let submitted: jiff::civil::DateTime = context["firstSubmitTime"].as_str().unwrap().parse().unwrap();
    assert!(
        jiff::tz::TimeZone::fixed(jiff::tz::offset(-12)).to_timestamp(submitted).unwrap()
            < jiff::Timestamp::now()
    );

    let report = |which: usize, code: u8, dispatch: &Value, mut body: Value| {
        let id = dispatch["taskExecutionContext"]["taskInstanceId"].as_i64().unwrap();
        body["taskInstanceId"] = id.into();
        body["messageSenderAddress"] = workers[which].address.clone().into();
        let earlier = workers[which].about(id).iter().filter(|it| it.code == code + 1).count();
        workers[which].dial(&here).send(code, 1, &body);
        assert_eq!(workers[which].nth(earlier + 1, code + 1, id).body["success"], true);
    };
    report(full, 20, &first.body, json!({}));
    let (other, second) = (1 - full, eventually("the other gets it", || dispatch_to(1 - full, 0)));
    report(full, 20, &first.body, json!({}));
    report(other, 14, &second.body, json!({"status": "RUNNING_EXECUTION", "logPath": "/logs/1.log"}));
    let answer = |number: usize, skipped: u32, text: &str| {
        let request = eventually("the log is asked for", || {
            workers[other].letters(|it| it.code == 4).into_iter().nth(number)
        });
        assert_eq!(request.body["skipLineNum"], skipped);
        request.line.send(24, request.opaque, &json!({"msg": "no reply\r\n"}));
        request.line.send(5, request.opaque, &json!({"msg": text}));
    };
    answer(0, 0, "password=hunter22\r\n\r\n");
    // It chokes on the third line, so the requests 1 and 3 get no answer.
    for probe in [2, 4] {
        answer(probe, 2, "");
    }
    answer(5, 3, "");
    report(
        other,
        16,
        &second.body,
        json!({"status": 7, "varPool": r#"[{"prop":"total","direct":"OUT","value":"9"}]"#}),
    );
    let status = cluster.wait(&run, "succeeded");
    assert_eq!(
        (&task(&status, "t")["outputs"], dispatch_to(0, 1).or(dispatch_to(1, 1)).is_none()),
        (&json!({"total": "9"}), true)
    );
    assert_has(
        cluster.log(&run, "t"),
        "]\npassword=***\n\n[finback: the worker cannot send this line]\n[finback: this log may lack its end",
    );

    let run = cluster.submit(source);
    eventually("a worker gets it", || dispatch_to(0, 1).or(dispatch_to(1, 1))).line.close();
    assert_has(&task(&cluster.wait(&run, "failed"), "t")["reason"], "outcome unknown");
    assert_eq!(workers.iter().map(|it| it.letters(|it| it.code == 13).len()).sum::<usize>(), 3);
}
