//! `finback doctor`.

use crate::harness::*;

fn faults(sandbox: &Sandbox, command: &mut std::process::Command) -> String {
    let output = sandbox.launch(command.arg("--json")).finish();
    let found = output
        .json()
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["verdict"] == "fault")
        .map(|it| format!("{}: {}", it["check"], it["text"]))
        .collect::<String>();
    output.exits(i32::from(!found.is_empty()));
    found
}

#[test]
fn it_finds_a_master_that_is_down_and_credentials_that_are_out_of_date() {
    let mut cluster = Cluster::on_sqlite(&[]);
    let _worker = cluster.worker("w", &[]);
    cluster.write("old-token", cluster.join_token().reveal());
    let doctor = |cluster: &Cluster, options: &[&str]| {
        faults(cluster, cluster.command(&["doctor", "--join-file", "old-token"]).args(options))
    };
    assert_eq!(doctor(&cluster, &[]), "");
    assert_has(cluster.ok(&["doctor"]).stdout, "1 of 1 take work");

    cluster.ok(&["rotate-token"]);
    assert_has(doctor(&cluster, &[]), "copy the current `join-token`");
    assert_eq!(doctor(&cluster, &["--worker-data", "w"]), "");
    assert_eq!(cluster.get("workers").as_array().unwrap().len(), 1);
    cluster.write(
        "stale.toml",
        format!("url = 'http://{}'\ntoken = '{}'", cluster.http_address(), "0".repeat(64)),
    );
    assert_has(doctor(&cluster, &["--config", "stale.toml"]), "\"credential\": ");
    cluster.kill_master();
    assert_has(doctor(&cluster, &[]), "check that its master runs");
}

#[test]
#[ignore = "needs PostgreSQL and libfaketime"]
fn it_finds_a_wrong_clock_a_database_that_does_not_sync_and_another_identity() {
    let masters = Masters::start(&[]);
    let url = masters.postgres().url();
    let found = faults(
        &masters,
        masters
            .command(&["doctor", "--db", &url, "--join-file", "data/join-token"])
            .envs(masters.set_clock("late", "-10m")),
    );
    for it in &["fsync off", "that of PostgreSQL is", "ahead of this machine's"] {
        assert_has(&found, it);
    }
    assert!(!found.contains("joining") && !found.contains("identity"), "{found}");
    assert_has(
        faults(&masters, &mut masters.command(&["doctor", "--db", &url, "--data", "new"])),
        "copy the folder `identity`",
    );
}
