mod zones;

use crate::harness::*;

const CRONTAB: &str = r#"# m h dom mon dow command
GREETING = "hello  {{ there }}"
PATH=$PATH:/usr/bin:/bin
MAILTO=ops@example.com
@reboot start-something
30 2 * * mon-fri echo "$GREETING|$PATH|$PWD|$0|100\%"; cat%it's one%two\%
61 * * * * late
CRON_TZ=Asia/Tokyo
MAILTO=""
@daily false | true; false; echo 汇总 \\; # a comment
"#;

#[test]
fn imported_jobs_do_what_cron_did() {
    let cluster = Cluster::start();
    let mail = Server::smtp();
    let _workers = ["web1", "other"].map(|name| cluster.worker(name, &[]));
    cluster.write(
        "alerts.yaml",
        format!("smtp: {{host: 127.0.0.1, port: {}, from: cron@example.com}}", mail.port),
    );
    cluster.ok(&["alerts", "set", "alerts.yaml"]);
    let import = |text: &str, out: &str| {
        cluster.write("tab", text);
        cluster.run(&[
            "import",
            "crontab",
            "tab",
            "--out",
            out,
            "--on",
            "web1",
            "--timezone",
            "Europe/Berlin",
        ])
    };
    let output = import(CRONTAB, "jobs").exits(0);
    for it in &[
        "tab:5: not carried over: @reboot",
        "tab:7: not carried over: the minute",
        "2 lines not carried over",
    ] {
        assert_has(&output.stderr, it);
    }
    assert_has(import("# jobs\r@daily true\r", "none").exits(2).stderr, "Unix line ends");
    import(&format!("\u{feff}{}", CRONTAB.replace('\n', "\r\n")), "jobs").exits(0);
    assert_has(import(&CRONTAB.replace("30 2", "31 2"), "jobs").exits(2).stderr, "exists and differs");

    let applied = cluster.json(&["apply", "jobs"]);
    let [piped, quiet] = ["web1-tab-echo", "web1-tab-false"].map(|name| {
        let schedule = &applied.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["schedule"];
        let run = cluster.start_run(name, &[]);
        assert_eq!(task(&cluster.wait(&run, "succeeded"), "job")["attempts"][0]["worker"], "web1");
        format!(
            "{} {} {} {}",
            schedule["rule"],
            schedule["timezone"],
            schedule["overlap"],
            cluster.log(&run, "job")
        )
    });
    let expected = format!(
        "hello  {{{{ there }}}}|$PATH:/usr/bin:/bin|{}|/bin/sh|100%\nit's one\ntwo%\n",
        cluster.root().display()
    );
    assert_eq!(piped, format!(r#""30 2 * * mon-fri" "Europe/Berlin" "allow" {expected}"#));
    assert_eq!(quiet, "\"@daily\" \"Asia/Tokyo\" \"allow\" 汇总 ;\n");
    assert_has(mail.await_one("the output is mailed", |_| true), "it's one\ntwo%");
    assert_eq!(cluster.get("alerts")["alerts"].as_array().unwrap().len(), 1);
}

/// Imports the crontab into `jobs`, and gives the files' paths and the notes.
fn import(sandbox: &Sandbox, crontab: &str, options: &[&str]) -> (Vec<String>, String) {
    sandbox.write("tab", crontab);
    let arguments = ["import", "crontab", "tab", "--out", "jobs", "--on", "box", "--timezone", "UTC"];
    let output = sandbox.ok(&[&arguments, options].concat());
    (output.stdout.lines().map(str::to_owned).collect(), output.stderr)
}

#[test]
fn a_run_lasts_until_what_its_job_put_in_the_background_has_ended() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("box", &["--slots", "10"]);
    cluster.write("work", "mark begun $1; gate go; echo $1 is done; mark finished $1; exit ${2:-0}");
    cluster.write("starter", "nohup sh work script >/dev/null 2>&1 &");
    let jobs = [
        ("sh work last 3 >/dev/null 2>&1 &", "failed"),
        ("sh work first & echo two; exit 4", "failed"),
        ("sh work comment & # a note", "succeeded"),
        ("(sh work subshell &)", "succeeded"),
        ("setsid -f sh work setsid", "succeeded"),
        ("sh starter", "succeeded"),
        // As ssh does, this one closes what it has inherited.
        ("sh work closer 7>&- & true", "succeeded"),
    ];
    let mut crontab = format!("PATH={}:/usr/bin:/bin\n", cluster.path("bin").display());
    for (command, _) in jobs {
        crontab += &format!("0 1 1 1 * {command}\n");
    }
    let (paths, _) = import(&cluster, &crontab, &[]);
    let runs: Vec<_> = paths.iter().map(|path| cluster.submit(&cluster.lines(path).join("\n"))).collect();
    cluster.await_lines("begun", jobs.len());
    for run in &runs {
        assert_eq!(cluster.status(run)["state"], "running");
    }
    cluster.write("go", "");
    for (run, (_, state)) in runs.iter().zip(jobs) {
        cluster.wait(run, state);
    }
    assert_eq!(cluster.sorted_lines("finished"), cluster.sorted_lines("begun"));
    assert_eq!(cluster.log(&runs[1], "job"), "two\nfirst is done\n");
    assert_has(&task(&cluster.status(&runs[1]), "job")["reason"], "4");
}

#[test]
fn flags_become_settings_and_lines_of_other_crons_are_named() {
    let sandbox = Sandbox::new();
    let crontab = "MAILTO=ops@example.com\n0 1 * * * -n -s /opt/quiet\n0 15 4 * * * /opt/six\n\
                   0 15 4 * * * * /opt/seven\n@hourly screen -dm /opt/bot\nCRON_TZ=GMT+8\n@daily /opt/east\n";
    let (paths, notes) = import(&sandbox, crontab, &[]);
    assert_eq!(paths, ["jobs/box-tab-quiet.yaml"]);
    let text = sandbox.lines(&paths[0]).join("\n");
    for part in ["on: [failure]\n", "overlap: skip", "run: |-\n      /opt/quiet"] {
        assert_has(&text, part);
    }
    for (line, why) in [(3, "`*` looks like"), (4, "`*` looks like"), (5, "`screen`"), (7, "the CRON_TZ")] {
        assert_has(&notes, &format!("tab:{line}: not carried over: {why}"));
    }
}

#[test]
fn jobs_get_the_machines_variables_below_crons_own_and_the_crontabs() {
    let sandbox = Sandbox::new();
    sandbox.write("environment", "PATH=/opt/bin\nHOME=/nowhere\nA=\"{{ one }}\"\nB=machine\nLANG=C\n");
    sandbox.write("locale", "LANG=C.UTF-8\nC=blank # a note\nD=1\rE=2\n");
    let crontab = "B=crontab\n@daily echo \"$PATH|$A|$B|$LANG\" > $T/seen\n";
    let (paths, notes) = import(&sandbox, crontab, &["--env-file", "environment", "--env-file", "locale"]);
    for note in ["start the crontab with PATH=/opt/bin", "C keeps the blanks", "D is left out"] {
        assert_has(&notes, note);
    }
    sandbox.ok(&["run", &paths[0], "--ignore-labels"]);
    assert_eq!(sandbox.lines("seen"), ["/usr/bin:/bin|{{ one }}|crontab|C.UTF-8"]);
}

#[test]
#[ignore = "needs root"]
fn etc_environment_is_loaded_by_default() {
    let sandbox = Sandbox::new();
    sandbox.write("tab", "@daily true\n");
    let script = r#"mount -t tmpfs none /etc && echo JAVA_HOME=/opt/java > /etc/environment &&
                    "$0" import crontab tab --out jobs --on box --user app --timezone UTC"#;
    let mut command = sandbox.program("unshare");
    command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_finback")]);
    assert_has(sandbox.launch(&mut command).finish().exits(0).stderr, "JAVA_HOME from this machine's");
    assert_has(sandbox.lines("jobs/box-tab-true.yaml").join("\n"), "JAVA_HOME: /opt/java");
}

#[test]
#[ignore = "needs ../shared"]
fn debians_crontabs_import() {
    let sandbox = Sandbox::new();
    for (file, jobs, part) in [
        ("debian-etc-crontab.system", 4, "run: |-\n      cd / && run-parts --report /etc/cron.hourly"),
        ("logcheck.system", 1, "user: logcheck"),
        ("mdadm.system", 1, "$(date +%d)"),
        ("sysstat.user", 2, "/usr/lib/sysstat/sa1 600 6"),
    ] {
        let path = shared(&format!("data/crontabs/{file}"));
        let flags: &[&str] = if file.ends_with(".system") { &["--system"] } else { &[] };
        let output =
            sandbox
                .ok(&[&["import", "crontab", &path, "--out", "jobs", "--timezone", "UTC"], flags].concat());
        let texts: Vec<_> = output.stdout.lines().map(|path| sandbox.lines(path).join("\n")).collect();
        assert_eq!(
            (texts.len(), output.stderr.contains(":6: not carried over")),
            (jobs, file.starts_with("logcheck"))
        );
        assert_has(&texts[0], part);
    }
    assert_eq!(sandbox.json(&["check", "jobs"]).as_array().unwrap().len(), 8);
}
