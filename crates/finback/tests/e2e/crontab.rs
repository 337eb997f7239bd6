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
    let (cluster, mail) = (Cluster::start(), Server::smtp());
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
    ["tab:5: not carried over: @reboot", "tab:7: not carried over: the minute", "2 lines not carried over"]
        .iter()
        .for_each(|it| assert_has(&output.stderr, it));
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
