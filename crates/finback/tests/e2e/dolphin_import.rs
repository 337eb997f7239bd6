//! `finback import dolphin`. Only commands that these tests wrote are run.

use crate::harness::*;

fn property(name: &str, direction: &str, value: &str) -> Value {
    json!({"prop": name, "direct": direction, "type": if value.parse::<i32>().is_ok() { "INTEGER" } else { "VARCHAR" }, "value": value})
}

fn script(name: &str, kind: &str, text: &str, locals: &[Value]) -> Value {
    json!({"code": name, "name": name, "taskType": kind, "taskParams": {"rawScript": text, "localParams": locals}})
}

fn of_type(name: &str, kind: &str, params: Value) -> Value {
    json!({"code": name, "name": name, "taskType": kind, "taskParams": params})
}

/// `edges` are like `a>b b>c`.
fn export(name: &str, globals: &[Value], tasks: &[Value], edges: &str) -> Value {
    let relations = edges
        .split(' ')
        .filter_map(|edge| edge.split_once('>'))
        .map(|(before, after)| json!({"preTaskCode": before, "postTaskCode": after}));
    let head = json!({"name": name, "code": name.len(), "globalParams": json!(globals).to_string()});
    json!({"processDefinition": head, "taskDefinitionList": tasks, "processTaskRelationList": Value::from_iter(relations)})
}

/// Gives the notes.
fn import(sandbox: &Sandbox, exports: &[Value]) -> String {
    sandbox.write("export.json", format!("\u{feff}{:#}\r\n", json!(exports)));
    sandbox.ok(&["import", "dolphin", "export.json", "--out", "out"]).stderr
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_workflow_imports_and_passes_check() {
    let sandbox = Sandbox::new();
    let mut files = Vec::new();
    for folder in ["json", "yaml"] {
        let paths = std::fs::read_dir(shared(&format!("data/dolphin-workflows/{folder}")))
            .unwrap()
            .map(|it| it.unwrap().path());
        files.extend(
            paths.filter(|path| path.extension().unwrap() == folder).map(|path| path.display().to_string()),
        );
    }
    assert_eq!(files.len(), 27);
    for (number, file) in files.iter().enumerate() {
        sandbox.ok(&["import", "dolphin", file, "--out", &format!("alone/{number}")]);
    }
    sandbox.ok(&["check", "alone"]);
    let notes = sandbox
        .ok(&[vec!["import", "dolphin", "--out", "all"], files.iter().map(String::as_str).collect()].concat())
        .stderr;
    sandbox.ok(&["check", "all"]);
    for it in &["secret set DATASOURCE_2", "mapreduce-examples.jar", "Python 2", "whole runs"] {
        assert_has(&notes, it);
    }
    let read = |name: &str| sandbox.lines(&format!("all/{name}.yaml")).join("\n");
    for it in &["cron: \"0 0 2 * * ? *\"", "timezone: Asia/Shanghai", "delay: 10m", "type: SQL"] {
        assert_has(read("多sql节点流程"), it);
    }
    assert_has(read("SubWorkflow"), "workflow: example_workflow_for_sub_workflow");
    assert_has(read("inner_flow_0"), "if: tasks.shell_condtion_0.state == 'succeeded'");
}

#[test]
#[ignore = "needs Python"]
fn native_scripts_do_what_dolphinschedulers_worker_does_and_values_stay_values() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let globals = [
        property("region", "IN", "eu west"),
        property("dt", "IN", "$[yyyy-MM-dd-1]"),
        property("城市", "IN", "北京"),
        property("PATH", "IN", "/in"),
    ];
    let out = |name| property(name, "OUT", "");
    let locals = [
        property("n", "IN", "12"),
        property("pipe", "IN", "| tr a-z A-Z"),
        property("biz", "IN", "d${system.biz.date}/${region}"),
    ];
    let shell = r#"false
echo ${n} "${region}" '${region}!' 'a ${dt} b' $'\t${城市}' "$(echo '${n}')" `echo '${n}'` ${PATH} # it's ${n}
echo quiet ${pipe}
cat <<'END' && cat <<END
$HOME `x` \ ${dt} 'q'
END
'${n}' $((1 << 2))
END
n=3; echo ${n} $n ${nope:-unset} ${biz} '$[yyyyMMdd] $[HH:mm-1/24] $[month_end(yyyy/MM/dd,0)] {{ date }}'
cat <<END
'$(date -d '${dt} -7 day' +%F)' "${1:-$[yyyyMMdd-1]}"
END
echo 'dt=other' > conf; . ./conf; echo ${dt}"#;
    let python = r#"# it's ${n}
n = ${n}
print(n + 1, '${region}', "{} ${dt} {x}".format(1, x=2), f"{n}${n}" ' %d' % 5, r"""\${城市}""")
print('${setValue(square=%d)}' % (n * n))"#;
    let tasks = [
        script("shell", "SHELL", shell, &locals),
        script("python", "PYTHON", python, &[locals[0].clone(), out("square")]),
        script(
            "echoes",
            "SHELL",
            "x=7; echo \"#{setValue(rows=$x)}\"\necho '${setValue(region=us)}'",
            &[out("rows"), out("region")],
        ),
        script(
            "prints",
            "SHELL",
            "printf '$%s\\n' '{setValue(hidden=a b)}'; true & wait; echo shown",
            &[out("hidden"), property("unset", "OUT", "declared")],
        ),
        script("last", "SHELL", "echo ${square} ${rows} ${region} ${hidden} ${unset}", &[]),
    ];
    let notes =
        import(&cluster, &[export("job", &globals, &tasks, "python>echoes echoes>prints prints>last")]);
    assert!(!notes.contains("bridge"), "{notes}");
    cluster.ok(&["apply", "out"]);
    let run = cluster.start_run("job", &["--at", "2024-03-15T02:00:00Z", "--wait"]);
    let expected = "12 eu west eu west! a 2024-03-14 b \t北京 12 12 /in\nQUIET\n$HOME `x` \\ 2024-03-14 'q'\n'12' 4\n\
                    12 3 unset d20240314/eu west 20240315 01:00 2024/03/31 {{ date }}\n'2024-03-07' \"20240314\"\n2024-03-14\n";
    assert_eq!(cluster.log(&run, "shell"), expected);
    assert_eq!(cluster.log(&run, "python"), "13 eu west 1 2024-03-14 2 1212 5 \\北京\n");
    assert_eq!(
        [cluster.log(&run, "prints"), cluster.log(&run, "last")],
        ["shown\n", "144 7 us a b declared\n"]
    );

    let run = cluster.start_run(
        "job",
        &["-p", "dt=2024-01-01 ('; touch $T/ran; ')", "-p", "region=\"$(touch $T/ran)'", "--wait"],
    );
    assert_has(cluster.log(&run, "shell"), "a 2024-01-01 ('; touch $T/ran; ') b");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn javas_offsets_keep_their_side_and_a_schedule_that_cannot_fire_is_left_out() {
    let sandbox = Sandbox::new();
    let scheduled = |name: &str, cron: &str| {
        let mut whole = export(name, &[], &[script("t", "SHELL", "true", &[])], "");
        whole["schedule"] = json!({"crontab": cron, "timezoneId": "GMT+8"});
        whole
    };
    let notes = import(&sandbox, &[scheduled("east", "0 0 2 * * ?"), scheduled("ended", "0 0 2 * * ? 2021")]);
    assert_has(sandbox.lines("out/east.yaml").join("\n"), "+08:00");
    assert_has(notes, "is left out, since it has no firing left");
    sandbox.ok(&["check", "out/east.yaml", "out/ended.yaml"]);
}

#[test]
fn conditions_switches_calls_and_dependencies_choose_as_they_did() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let step = |name: &str| script(name, "SHELL", "true", &[]);
    let asks = json!({"relation": "AND", "dependTaskList": [{"relation": "OR", "dependItemList": [{"depTaskCode": "try", "status": "SUCCESS"}]}]});
    let cases = json!([{"condition": "${n} > 1 && ${who} === 'a'", "nextNode": "big"}, {"condition": "!(${n} != 1)", "nextNode": "one"}]);
    let mut off = step("off");
    off["flag"] = "NO".into();
    let waits = ["today", "last2Days"]
        .map(|period| json!({"definitionCode": 5, "depTaskCode": 0, "dateValue": period}));
    let mut tasks =
        ["good", "bad", "mend", "join", "big", "one", "other", "below", "either"].map(step).to_vec();
    tasks.extend([
        script("try", "SHELL", "[ ${n} != 0 ]", &[]),
        of_type(
            "check",
            "CONDITIONS",
            json!({"dependence": asks, "conditionResult": {"successNode": ["good"], "failedNode": ["bad"]}}),
        ),
        of_type("pick", "SWITCH", json!({"switchResult": {"dependTaskList": cases, "nextNode": "other"}})),
        off,
        of_type("call", "SUB_PROCESS", json!({"processDefinitionCode": 5})),
    ]);
    let edges = "try>check check>good check>bad bad>mend good>join mend>join join>pick pick>big pick>one pick>other big>off off>below big>either one>either join>call";
    let waiter = of_type(
        "wait",
        "DEPENDENT",
        json!({"dependence": {"relation": "AND", "dependTaskList": [{"relation": "AND", "dependItemList": waits}]}}),
    );
    let exports = [
        export("main", &[property("n", "IN", "2"), property("who", "IN", "a")], &tasks, edges),
        export("child", &[], &[script("t", "SHELL", "echo ${n} >> $T/child", &[])], ""),
        export("waiting", &[], &[waiter], ""),
    ];
    assert_has(import(&cluster, &exports), "with 0 notes");
    cluster.ok(&["apply", "out"]);
    let waiting = cluster.start_run("waiting", &["--at", "2026-03-03"]);
    for (n, skipped) in [
        (2, "bad mend off one other"),
        (1, "bad below big mend off other"),
        (0, "below big either good off one"),
    ] {
        assert_eq!(cluster.status(&waiting)["state"], "running");
        let run =
            cluster.start_run("main", &["-p", &format!("n={n}"), "--at", &format!("2026-03-0{}", n + 1)]);
        let status = cluster.wait(&run, "succeeded");
        let mut names: Vec<_> = status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["state"] == "skipped")
            .map(|it| it["name"].as_str().unwrap())
            .collect();
        names.sort();
        assert_eq!(names.join(" "), skipped);
    }
    cluster.wait(&waiting, "succeeded");
    assert_eq!(cluster.lines("child"), ["2", "1", "0"]);
}

#[test]
fn a_dependency_needs_one_run_of_each_day_or_the_firing_of_each_hour() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &[]);
    let mut source = export("often", &[property("n", "IN", "1")], &[script("t", "SHELL", "true", &[])], "");
    source["schedule"] = json!({"crontab": "0 10,40 * * * ?", "timezoneId": "Asia/Shanghai"});
    let periods = ["today", "currentHour", "last2Hours", "last24Hours"];
    let waits = periods.map(|period| {
        let item = json!({"definitionCode": 5, "depTaskCode": 0, "dateValue": period});
        of_type(period, "DEPENDENT", json!({"dependence": {"dependTaskList": [{"dependItemList": [item]}]}}))
    });
    let mut waiter = export("waiting", &[], &waits, "");
    waiter["schedule"] = json!({"crontab": "0 0 5 1 1 ?", "timezoneId": "Asia/Shanghai"});
    assert_has(import(&cluster, &[source, waiter]), "with 0 notes");
    cluster.ok(&["apply", "out"]);
    let waiting = cluster.start_run("waiting", &["--at", "2026-03-03T05:00+08:00"]);
    let fire = |time: &str| cluster.start_run("often", &["--at", &format!("2026-03-{time}+08:00"), "--wait"]);
    let is_done = |period: &str| task(&cluster.status(&waiting), period)["state"] == "succeeded";

    cluster.start_run("often", &["--at", "2026-03-03T02:10+08:00", "-p", "n=2", "--wait"]);
    until("any run of the day will do", || is_done("today"));
    fire("03T04:40");
    fire("03T03:10");
    assert_eq!(periods.map(is_done), [true, false, false, false]);
    fire("03T05:10");
    fire("03T03:40");
    until("each hour has its run", || is_done("currentHour") && is_done("last2Hours"));
    for hour in 1..24 {
        fire(&format!("02T{hour:02}:40"));
    }
    assert!(!is_done("last24Hours"));
    fire("03T00:40");
    cluster.wait(&waiting, "succeeded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn http_and_sql_become_native() {
    let cluster = Cluster::start();
    let postgres = Postgres::start();
    let server = Server::http(|_| ("500 Sorry".into(), "all ok".into()));
    let _worker = cluster.worker("w", &[]);
    let sql = |name, text: &str, kind: &str, locals: &[Value]| {
        of_type(
            name,
            "SQL",
            json!({"type": "POSTGRESQL", "datasource": 4, "sql": text, "sqlType": kind, "localParams": locals}),
        )
    };
    let param = |name: &str, kind: &str, value: &str| json!({"prop": name, "httpParametersType": kind, "value": value});
    let http = |name, check: &str| {
        let params = [
            param("a b", "PARAMETER", "${total}&"),
            param("X-Who", "HEADERS", "${who}"),
            param("n", "BODY", "1"),
        ];
        of_type(
            name,
            "HTTP",
            json!({"url": server.url("/$[yyyy/MM]"), "httpMethod": "PUT", "httpParams": params, "httpCheckCondition": check, "condition": "ok"}),
        )
    };
    let tasks = [
        sql(
            "make",
            "create table public.!{table} (who text, day date); insert into public.t values ('o''neil', '2024-03-14');",
            "1",
            &[property("table", "IN", "t")],
        ),
        sql(
            "ask",
            "select count(*) as total from public.t where who = '${who}' and ${ten} > ${nine} -- it's $[yyyy]\n and day = '$[yyyy-MM-dd-1]'",
            "0",
            &[property("total", "OUT", ""), property("ten", "IN", "10"), property("nine", "IN", "9")],
        ),
        http("tell", "BODY_CONTAINS"),
        http("fails", "BODY_NOT_CONTAINS"),
    ];
    assert_has(
        import(
            &cluster,
            &[export("job", &[property("who", "IN", "o'neil")], &tasks, "make>ask ask>tell tell>fails")],
        ),
        "secret set DATASOURCE_4",
    );
    cluster.set_secret("DATASOURCE_4", &postgres.url()).exits(0);
    cluster.ok(&["apply", "out"]);
    let status = cluster.wait(&cluster.start_run("job", &["--at", "2024-03-15"]), "failed");
    assert_has(&task(&status, "fails")["reason"], "under `lacks`");
    let request = &server.received()[0];
    assert_eq!((&request.line[..], request.json()), ("PUT /2024/03?a%20b=1%26", json!({"n": "1"})));
    assert_has(&request.headers, "x-who: o'neil");
}

#[test]
fn settings_carry_over_and_nothing_is_dropped_in_silence() {
    let sandbox = Sandbox::new();
    let mut first = script("first", "SHELL", "echo ${x${i}}", &[]);
    let settings = json!({
        "failRetryTimes": 3, "failRetryInterval": 2, "timeoutFlag": "OPEN", "timeout": 90, "timeoutNotifyStrategy": "WARNFAILED", "delayTime": 5,
        "taskPriority": "LOW", "workerGroup": "spark", "taskGroupId": 6, "environmentCode": 77,
    });
    first.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let tasks = [
        first,
        of_type("odd", "SHELL", json!({"rawScript": "true", "newKey": "value"})),
        of_type(
            "pick",
            "SWITCH",
            json!({"switchResult": {"dependTaskList": [{"condition": "${i}.length > 1", "nextNode": "odd"}]}}),
        ),
        of_type("call", "SUB_WORKFLOW", json!({"workflowDefinitionCode": 123})),
    ];
    let mut whole =
        export("a/job", &[property("i", "IN", "1"), property("x1", "IN", "one")], &tasks, "pick>odd");
    whole["schedule"] = json!({"crontab": "0 0 2 ? * 2", "timezoneId": "Europe/Berlin", "processInstancePriority": "HIGH", "failureStrategy": "END", "tenantCode": "etl"});
    whole["processDefinition"]["executionType"] = "SERIAL_WAIT".into();
    let notes = import(&sandbox, &[whole]);
    let text = sandbox.lines("out/a-job.yaml").join("\n");
    let kept = "overlap: queue|retries: 3|max_retry_delay: 2m|timeout: 1h30m|delay: 5m|priority: 9|on: {group: spark}|user: etl|tenant: etl|x1: \"{{ params.x1 }}\"|exit 1";
    for it in kept.split('|') {
        assert_has(&text, it);
    }
    for note in [
        "made from another",
        "environment 77",
        "task-group-6",
        "`newKey`",
        "more than a comparison",
        "code 123",
        "kill the other tasks",
    ] {
        assert_has(&notes, note);
        assert_has(text.split_whitespace().filter(|word| *word != "#").collect::<Vec<_>>().join(" "), note);
    }

    let circle =
        export("c", &[], &[script("a", "SHELL", "x", &[]), script("b", "SHELL", "x", &[])], "a>b b>a")
            .to_string();
    let own = "workflow: {name: a}\ntasks: [{name: t, task_type: SubWorkflow, workflow_name: '$WORKFLOW{\"bad\"}'}]";
    for (text, fault) in [
        ("[{", "not valid JSON"),
        ("[{}]", "no `processDefinition`"),
        ("tasks: {}", "neither"),
        (&circle, "circle"),
        (own, "leads back"),
    ] {
        sandbox.write("bad", text);
        assert_has(
            sandbox.run(&["import", "dolphin", "export.json", "bad", "--out", "none"]).exits(2).stderr,
            fault,
        );
    }
    sandbox.write("bad", &circle);
    sandbox.run(&["import", "dolphin", "bad", "export.json", "--out", "some"]).exits(2);
    assert!(sandbox.path("some/a-job.yaml").exists());
}

#[test]
fn what_depends_on_pasting_stays_with_dolphinscheduler() {
    let sandbox = Sandbox::new();
    let globals = [
        property("n", "IN", "3"),
        property("code", "IN", "$(date -d $[yyyyMMdd])"),
        property("sum", "IN", "60*60"),
        property("braces", "IN", "{{ date }}"),
    ];
    let shell = [
        "for i in {1..${n}}; do :; done",
        "echo ${code}",
        "t_${n}=1",
        "echo \"$(case a in a) echo '${n}';; esac)\"",
        "IFS=,; for i in ${n}; do :; done",
    ];
    let python = ["print(f\"{d['${n}']}\")", "a = ${sum}", "t_${n} = 1"];
    let sql = [
        "create view v as select '$[yyyy]'",
        "select * from t_$[yyyy]",
        "select '{{ date }}'",
        "select ${n}; select 2",
        "",
    ];
    let sql =
        sql.map(|text| of_type("t", "SQL", json!({"type": "POSTGRESQL", "datasource": 1, "sql": text})));
    let tasks = [
        &shell.map(|text| script("t", "SHELL", text, &[]))[..],
        &python.map(|text| script("t", "PYTHON", text, &[])),
        &sql,
    ]
    .concat();
    import(&sandbox, &[export("job", &globals, &tasks, "")]);
    assert_eq!(
        sandbox.lines("out/job.yaml").iter().filter(|line| *line == "    dolphin:").count(),
        tasks.len()
    );
}

#[test]
fn large_gates_work_and_a_failure_that_another_task_follows_fails_the_run() {
    let sandbox = Sandbox::new();
    let step = |name: &str| script(name, "SHELL", &format!("echo {name} ${{k}} >> $T/ran"), &[]);
    let names: Vec<_> = (0..30).map(|n| format!("t{n}")).collect();
    let items = Value::from_iter(names.iter().map(|name| json!({"depTaskCode": name, "status": "SUCCESS"})));
    let cases = Value::from_iter((1..=12).map(|day| json!({"condition": format!("${{day}} == {day}"), "nextNode": if day == 11 { "then" } else { "good" }})));
    let mut tasks: Vec<_> = names
        .iter()
        .map(|name| script(name, "SHELL", if name == "t0" { "exit 1" } else { "true" }, &[]))
        .collect();
    tasks.extend(["good", "bad", "blocked", "join", "then"].map(step));
    tasks.extend([
        of_type("check", "CONDITIONS", json!({"dependence": {"dependTaskList": [{"dependItemList": items}]}, "conditionResult": {"successNode": "good", "failedNode": "bad"}})),
        of_type("pick", "SWITCH", json!({"switchResult": {"dependTaskList": cases, "nextNode": "good"}})),
        script("sets", "SHELL", "echo '${setValue(k=up)}'", &[property("k", "OUT", "")]),
        of_type("call", "SUB_PROCESS", json!({"processDefinitionCode": 5, "localParams": [property("k", "IN", "")]})),
    ]);
    let edges = names.iter().map(|name| format!("{name}>check ")).collect::<String>()
        + "t0>blocked check>good check>bad blocked>join bad>join pick>then pick>good sets>call";
    import(
        &sandbox,
        &[
            export("job", &[property("day", "IN", "$[dd]"), property("k", "IN", "own")], &tasks, &edges),
            export("child", &[], &[step("child")], ""),
        ],
    );
    sandbox.run(&["run", "out/job.yaml", "--at", "2026-03-11"]).exits(1);
    assert_eq!(sandbox.sorted_lines("ran"), ["bad own", "child up", "then own"]);
}
