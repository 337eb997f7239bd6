//! `finback dolphin worker`, under a master that the tests play.

mod access;
mod java_master;
mod registry;

use crate::harness::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use finback_dolphin::messages::*;
use std::os::unix::fs::PermissionsExt;

struct Scene {
    worker: Process,
    master: DolphinPeer,
    address: String,
    sandbox: Sandbox,
}

fn recorded(name: &str) -> Vec<Value> {
    std::fs::read_to_string(shared(&format!("dolphin/{name}.jsonl")))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn now(offset: i64) -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(offset)).strftime("%F %T").to_string()
}

fn launch(sandbox: &Sandbox, address: &str, options: &[&str]) -> Process {
    let user = finback_worker::agent::user_name().unwrap();
    let user = if options.contains(&"--allow-user") { "nobody" } else { &user };
    let mut worker = sandbox.spawn(
        &[
            &[
                "dolphin",
                "worker",
                "--allow-user",
                user,
                "--listen",
                address,
                "--data",
                "w",
                "--env-file",
                "/dev/null",
            ],
            options,
        ]
        .concat(),
    );
    until("the worker is up", || {
        assert!(!worker.has_exited());
        worker.stderr().contains(if options.contains(&"--zookeeper") {
            "registered in ZooKeeper"
        } else {
            "is up"
        })
    });
    worker
}

impl Scene {
    fn new(options: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let address = DolphinPeer::free_address();
        std::fs::set_permissions(sandbox.root(), std::fs::Permissions::from_mode(0o711)).unwrap();
        Self { worker: launch(&sandbox, &address, options), master: DolphinPeer::listen(), address, sandbox }
    }

    fn dispatch(&self, id: i64, script: &str, more: Value) -> Value {
        let params = json!({"rawScript": script, "localParams": [{"prop": "out", "direct": "OUT", "type": "VARCHAR", "value": ""}]});
        let mut context = json!({
            "taskInstanceId": id, "processInstanceId": 5, "taskType": "SHELL", "taskParams": params.to_string(), "taskTimeout": i32::MAX,
            "tenantCode": finback_worker::agent::user_name().unwrap(), "firstSubmitTime": now(0),
        });
        context.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        let body = json!({"messageSenderAddress": self.master.address, "taskExecutionContext": context});
        self.send(13, &body);
        body
    }

    fn send(&self, code: u8, body: &Value) {
        self.master.dial(&self.address).send(code, 1, body);
    }

    fn call(&self, code: u8, body: Value) -> Value {
        let line = self.master.dial(&self.address);
        let reply = self.master.call(&line, code, body);
        line.close();
        reply
    }

    fn result(&self, id: i64) -> Value {
        // A result waits a while for the report before it to be acknowledged.
        let first = eventually("a report comes", || self.master.about(id).into_iter().next());
        if first.code == 14 {
            first.acknowledge();
        }
        let letter = self.master.nth(1, 16, id);
        letter.acknowledge();
        letter.body
    }

    fn log(&self, report: &Value) -> String {
        self.call(6, json!({"path": report["logPath"]}))["msg"].as_str().unwrap().into()
    }

    /// The lines that the task itself wrote.
    fn output(&self, report: &Value) -> Vec<String> {
        let own = |line: &str| {
            Some(line.strip_prefix('\t').or(line.split_once(" -  -> ").map(|it| it.1))?.to_owned())
        };
        self.log(report).lines().filter_map(own).collect()
    }
}

#[test]
#[ignore = "needs ../shared"]
fn recorded_messages_read_and_write_back_the_same() {
    fn again<B: Body>(frame: &Value) -> Option<Value> {
        let write = |body: B| serde_json::from_slice(&body.encode().body).unwrap();
        (frame["type_code"] == B::CODE.0)
            .then(|| write(B::decode(frame["body"].to_string().as_bytes()).unwrap()))
    }
    let readers = [
        again::<AppIdsRequest>,
        again::<AppIds>,
        again::<RemoveLogRequest>,
        again::<LogRemoved>,
        again::<LogLinesRequest>,
        again::<LogLines>,
        again::<WholeLogRequest>,
        again::<WholeLog>,
        again::<LogBytesRequest>,
        again::<LogBytes>,
        again::<Dispatch>,
        again::<Running>,
        again::<RunningAck>,
        again::<TaskResult>,
        again::<ResultAck>,
        again::<Kill>,
        again::<Killed>,
        again::<Reject>,
        again::<RejectAck>,
        again::<HostUpdate>,
    ];
    // These two borrow the code of another message, and neither goes between master and worker.
    let frames = recorded("frames")
        .into_iter()
        .filter(|it| it["name"] != "host_update_response" && it["name"] != "state_event_response");
    let compare = |frame: Value| {
        readers.iter().find_map(|again| again(&frame)).map(|body| assert_eq!(body, frame["body"]))
    };
    assert_eq!(frames.filter_map(compare).count(), 31);
}

#[test]
#[ignore = "needs ../shared, root and Python"]
fn recorded_conversations_get_the_java_workers_reports_and_output() {
    let scene = Scene::new(&[]);
    let conversations = recorded("conversations");
    assert_eq!(conversations.len(), 17);
    let line = scene.master.dial(&scene.address);
    for conversation in &conversations {
        let mut dispatch = conversation["dispatch"].clone();
        dispatch["messageSenderAddress"] = scene.master.address.clone().into();
        line.send(13, 1, &dispatch);
    }
    let root = scene.sandbox.path("w").display().to_string();
    let comparable = |code: &Value, body: &Value| {
        let text = body
            .to_string()
            .replace("/opt/dolphinscheduler/worker-server", &root)
            .replace("/var/lib/dolphinscheduler", &root);
        let mut body: Value = text
            .replace("127.0.0.1:1234", &scene.address)
            .replace("127.0.0.1:5678", &scene.master.address)
            .parse()
            .unwrap();
        for key in ["messageSendTime", "startTime", "endTime", "processId"] {
            if let Some(value) = body.get_mut(key) {
                *value = (!value.is_null() && *value != 0).into();
            }
        }
        (code.to_string(), body)
    };
    for conversation in &conversations {
        let id = conversation["dispatch"]["taskExecutionContext"]["taskInstanceId"].as_i64().unwrap();
        let replies = conversation["replies"].as_array().unwrap();
        if conversation["then_kill"] == true {
            let running = scene.master.nth(1, 14, id).body;
            until("it has begun", || !scene.output(&running).is_empty());
            line.send(18, 2, &json!({"taskInstanceId": id}));
            scene.master.nth(1, 19, id);
        }
        let result = scene.result(id);
        // What lacks its acknowledgement may have come again.
        let mut got: Vec<_> =
            scene.master.about(id).iter().map(|it| comparable(&it.code.into(), &it.body)).collect();
        got.sort_by_key(|(code, _)| code.clone());
        got.dedup();
        assert_eq!(
            got,
            Vec::from_iter(replies.iter().map(|it| comparable(&it["type_code"], &it["body"]))),
            "{}",
            conversation["name"]
        );
        assert_eq!(json!(scene.output(&result)), conversation["output"], "{}", conversation["name"]);
    }
    for (id, reason) in
        [(10, "refers to itself"), (14, "timeout of 2 s"), (15, "not `NO_SUCH_TYPE`"), (16, "--allow-user")]
    {
        assert_has(scene.log(&scene.result(id)), reason);
    }
    until("the tasks' folders are gone", || {
        !scene.sandbox.path("w/exec/process/root/12187401234560/12187459321760_3/501").exists()
    });
}

#[test]
fn a_repeated_dispatch_runs_once_and_reports_are_sent_until_acknowledged_across_restarts() {
    let mut scene = Scene::new(&[]);
    let dispatch = scene.dispatch(
        1,
        "echo >> $T/starts; echo before; gate go; echo '${setValue(out=a=b)}'; echo after",
        Value::Null,
    );
    scene.send(13, &dispatch);
    scene.sandbox.await_lines("starts", 1);
    scene.worker.kill();
    scene.sandbox.write("go", "");
    scene.worker = launch(&scene.sandbox, &scene.address, &[]);
    scene.send(13, &dispatch);
    scene.master.nth(1, 16, 1).line.send(17, 3, &json!({"taskInstanceId": 1, "success": false}));
    scene.master.nth(3, 16, 1);

    let successor = DolphinPeer::listen();
    scene.send(29, &json!({"taskInstanceId": 1, "processHost": successor.address}));
    successor.nth(1, 16, 1);
    scene.worker.kill();
    scene.worker = launch(&scene.sandbox, &scene.address, &[]);
    let result = successor.nth(2, 16, 1);
    result.acknowledge();
    assert_has(&result.body["varPool"], r#"\"value\":\"a=b\""#);
    assert_eq!(
        (&result.body["status"], scene.output(&result.body)),
        (&json!(7), vec!["before".into(), "after".into()])
    );
    until("it is done with", || {
        scene.sandbox.lines("w/tasks/1.json")[0].contains(r#""is_acknowledged":true"#)
    });

    let earlier = scene.master.about(1).iter().filter(|it| it.code == 16).count();
    scene.send(13, &dispatch);
    assert_eq!(scene.master.nth(earlier + 1, 16, 1).body["endTime"], result.body["endTime"]);
    assert_eq!(scene.sandbox.lines("starts").len(), 1);
}

#[test]
fn no_output_of_many_short_tasks_is_lost() {
    let scene = Scene::new(&[]);
    let count = sized(60, 200);
    for id in 1..=count {
        let _ = scene.dispatch(id, &format!("printf '#{{setValue(out={id})}}'"), Value::Null);
    }
    scene.dispatch(1000, "printf '#{setValue(out=%01200000d)}' 0", Value::Null);
    assert_has(scene.log(&scene.result(1000)), "an output is over the limit");
    for id in 1..=count {
        assert_has(&scene.result(id)["varPool"], &format!(r#"\"value\":\"{id}\""#));
    }
}

#[test]
fn tasks_wait_for_their_delay_or_a_slot_and_can_be_killed_or_rejected_meanwhile() {
    let mut scene = Scene::new(&["--slots", "1"]);
    scene.dispatch(1, "date +%s", json!({"delayTime": 1, "firstSubmitTime": now(-57)}));
    let due = jiff::Timestamp::now().as_second() + 2;
    let notice = scene.result(1);
    assert_eq!((&notice["status"], &notice["startTime"]), (&json!(12), &Value::Null));
    let result = scene.master.nth(2, 16, 1);
    result.acknowledge();
    assert!(scene.output(&result.body)[0].parse::<i64>().unwrap() >= due - 1);

    scene.dispatch(2, "trap '' TERM; setsid sh -c 'echo $$ > $T/pid; exec sleep 1000' & wait", Value::Null);
    scene.sandbox.await_lines("pid", 1);
    let delayed = scene.dispatch(3, "echo >> $T/never", json!({"delayTime": 5}));
    scene.result(3);
    let line = scene.master.dial(&scene.address);
    for id in [4, 5] {
        let mut waiting = delayed.clone();
        waiting["taskExecutionContext"]["taskInstanceId"] = id.into();
        waiting["taskExecutionContext"]["delayTime"] = 0.into();
        line.send(13, 1, &waiting);
    }
    scene.master.nth(1, 20, 5).acknowledge();
    for id in &[99, 4, 2] {
        line.send(18, 1, &json!({"taskInstanceId": id}));
    }
    assert_eq!([4, 2].map(|id| scene.master.nth(1, 19, id).body["status"].clone()), ["KILL", "SUCCESS"]);
    assert_eq!(scene.result(2)["status"], 6);
    assert!(!is_alive(scene.sandbox.pids("pid")[0]) && scene.master.about(99).is_empty());

    scene.worker.signal(Signal::SIGTERM);
    scene.master.nth(1, 20, 3).acknowledge();
    scene.worker.finish().exits(0);
    assert!(!scene.sandbox.path("never").exists());
}

#[test]
fn http_tasks_follow_dolphinschedulers_rules_and_what_cannot_run_says_why() {
    let scene = Scene::new(&[]);
    let server = Server::http(|_| ("500 Sorry".into(), "all ok".into()));
    let values = json!({"job": {"value": "a \"b\""}, "system.datetime": {"value": "20240315020000"}});
    let param = |name: &str, kind: &str, value: &str| json!({"prop": name, "httpParametersType": kind, "value": value});
    for (id, check, condition, status) in [
        (1, "BODY_CONTAINS", "ok", 7),
        (2, "BODY_NOT_CONTAINS", "ok", 6),
        (3, "STATUS_CODE_CUSTOM", "500", 7),
        (4, "STATUS_CODE_DEFAULT", "", 6),
    ] {
        let params = json!({
            "url": server.url("/hooks/$[yyyy]?a=1"), "httpMethod": "POST", "httpCheckCondition": check, "condition": condition, "connectTimeout": 60000,
            "httpParams": [param("day", "PARAMETER", "$[yyyyMMdd-1]"), param("X-Job", "HEADERS", "${job}"), param("note", "BODY", "é ${job}")],
        });
        scene.dispatch(
            id,
            "",
            json!({"taskType": "HTTP", "taskParams": params.to_string(), "prepareParamsMap": values}),
        );
        assert_eq!(scene.result(id)["status"], status, "{check}");
    }
    let request = &server.received()[0];
    assert_eq!(
        (&request.line[..], request.json()),
        ("POST /hooks/2024?a=1&day=20240314", json!({"note": "é a \"b\""}))
    );
    assert_has(&request.headers, "x-job: a \"b\"");

    let cases = [
        (5, json!({"resources": {"/lib.py": "etl"}}), "resource files `/lib.py`"),
        (6, json!({"taskType": "PYTHON"}), "PYTHON_HOME"),
        (7, json!({"tenantCode": "../x"}), "tenant"),
    ];
    for (id, more, reason) in cases {
        scene.dispatch(id, "print(1)", more);
        assert_eq!(scene.result(id)["status"], 6);
        assert_has(scene.log(&scene.result(id)), reason);
    }
}

#[test]
fn log_requests_are_bounded_and_reach_only_its_own_logs() {
    let scene = Scene::new(&[]);
    scene.dispatch(
        1,
        "echo application_17_0042 application_x; head -c 70000 /dev/zero | tr '\\0' x; echo; seq 1500000",
        Value::Null,
    );
    let path = scene.result(1)["logPath"].as_str().unwrap().to_owned();
    let lines = |path: &str, skip: u32, limit: u32| {
        scene.call(4, json!({"path": path, "skipLineNum": skip, "limit": limit}))["msg"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(lines(&path, 0, 1000).ends_with("bytes]\r\n") && lines(&path, 0, 1000).len() < 66_000);
    for (skip, first) in [(1_000_001, 1_000_000), (1_000_003, 1_000_002), (11, 10)] {
        let numbers: Vec<u32> = lines(&path, skip, 2)
            .lines()
            .map(|line| line.rsplit([' ', '\t']).next().unwrap().parse().unwrap())
            .collect();
        assert_eq!(numbers, [first, first + 1]);
    }
    let bytes = |path: &str| {
        String::from_utf8(
            BASE64_STANDARD.decode(scene.call(8, json!({"path": path}))["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap()
    };
    let whole = bytes(&path);
    assert!(whole.contains("bytes cut here") && whole.contains("1500000\n") && whole.len() < 9 << 20);
    assert_eq!(scene.call(0, json!({"logPath": path}))["appIds"], json!(["application_17_0042"]));

    scene.sandbox.write("secret.log", "hidden\n");
    let secret = scene.sandbox.path("secret.log").display().to_string();
    let day = path.rsplit_once('/').unwrap().0;
    std::os::unix::fs::symlink(&secret, format!("{day}/1.log")).unwrap();
    for other in [secret.clone(), format!("{day}/../../../secret.log"), format!("{day}/1.log")] {
        assert!(lines(&other, 0, 10).starts_with("[finback: ") && !bytes(&other).contains("hidden"));
        scene.call(2, json!({"path": other}));
    }
    assert_eq!(scene.sandbox.lines("secret.log"), ["hidden"]);
    assert_eq!(
        (scene.call(2, json!({"path": path}))["status"].clone(), lines(&path, 0, 10)),
        (json!(true), String::new())
    );

    let mut huge = DolphinPeer::frame(13, 1, &json!({}));
    huge.splice(27.., i32::MAX.to_be_bytes());
    let mut stream = std::net::TcpStream::connect(&scene.address).unwrap();
    std::io::Write::write_all(&mut stream, &huge).unwrap();
    until("it has hung up", || scene.worker.stderr().contains("over the limit"));
}
