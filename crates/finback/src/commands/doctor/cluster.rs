//! Checks of the servers that this machine must reach.

use super::{Database, Report, Verdict};
use crate::arguments::{base_url, default_config};
use crate::client::transport::{check_readiness, read_config};
use crate::client::{Client, Target};
use crate::ui;
use finback_core::MasterState;
use finback_master::DataFolder;
use finback_worker::agent::{self, MasterAddress};
use finback_workflow::format_duration;
use jiff::{SignedDuration, Timestamp};
use std::path::{Path, PathBuf};

/// The tolerance is wide because the `Date` of an HTTP reply has only whole seconds, and may be a second old.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

fn compare_clocks(report: &mut Report, whose: &str, theirs: Timestamp) {
    let gap = theirs.duration_since(Timestamp::now());
    if gap.abs() <= MAX_CLOCK_SKEW {
        return report.add("clock", Verdict::Ok, format_args!("it agrees with that of {whose}"));
    }
    let direction = if gap.is_negative() { "behind" } else { "ahead of" };
    let gap = format_duration(gap.unsigned_abs());
    let text = format!(
        "that of {whose} is {gap} {direction} this machine's, and schedules follow the leader's; run NTP on both"
    );
    report.add("clock", Verdict::Fault, text);
}

pub async fn database(report: &mut Report, options: &Database, folder: Option<&DataFolder>) {
    let remote = match options.remote() {
        Ok(Some(remote)) => remote,
        Ok(None) if folder.is_some_and(|folder| matches!(folder.writes_seen(), Ok(Some(_)))) => {
            return report.add(
                "database",
                Verdict::Note,
                "this master uses PostgreSQL; name that with --db to check it too",
            );
        }
        Ok(None) => return,
        Err(error) => return report.add("database", Verdict::Fault, error),
    };
    if let Some(bucket) = &remote.bucket {
        let checked = bucket
            .check()
            .await
            .map_err(|error| anyhow::anyhow!("{error}; check the bucket's name, and the AWS_* variables"));
        report.add_result(
            "bucket",
            checked.map(|()| format!("{} takes writes, reads and deletes", bucket.url())),
        );
    }
    let facts = match remote.examine(folder.cloned()).await {
        Ok(facts) => facts,
        Err(error) => return report.add("database", Verdict::Fault, error),
    };
    let with_or_without = if facts.is_encrypted { "with" } else { "without" };
    report.add(
        "database",
        Verdict::Ok,
        format_args!("PostgreSQL {} lets this master in, {with_or_without} TLS", facts.version),
    );
    if !facts.syncs {
        report.add(
            "database",
            Verdict::Fault,
            "it has fsync off, so a power cut can lose results and repeat tasks; turn it on",
        );
    }
    if facts.has_only_asynchronous_replicas {
        let text =
            "its replicas are asynchronous, so promoting one can lose results; set synchronous_standby_names";
        report.add("database", Verdict::Note, text);
    }
    compare_clocks(report, "PostgreSQL", facts.now);
}

pub async fn joining(report: &mut Report, master: &MasterAddress, folder: Option<&Path>) {
    let probes = match agent::probe(master, folder).await {
        Ok(probes) => probes,
        Err(error) => return report.add("join token", Verdict::Fault, error),
    };
    let has_leader = probes.iter().any(|(_, outcome)| matches!(outcome, Ok(true)));
    for (address, outcome) in probes {
        match outcome {
            Ok(true) => report.add(
                "joining",
                Verdict::Ok,
                format_args!("the master at {address} lets this worker in"),
            ),
            Ok(false) if has_leader => {
                report.add("joining", Verdict::Ok, format_args!("the master at {address} stands by"));
            }
            Ok(false) => report.add(
                "joining",
                Verdict::Fault,
                format_args!("the master at {address} does not lead; see its log"),
            ),
            Err(error) => report.add("joining", Verdict::Fault, error),
        }
    }
}

/// Checks the masters in `client.toml`. A missing file is not reported on a worker's machine, which needs none.
pub async fn client(report: &mut Report, file: Option<PathBuf>, is_worker: bool) -> anyhow::Result<()> {
    let is_named = file.is_some();
    let file = file.map_or_else(default_config, Ok)?;
    let config = match read_config(&file) {
        Ok(config) => config,
        Err(error) => {
            let is_optional = !is_named && !file.exists();
            if !(is_optional && is_worker) {
                report.add("master", if is_optional { Verdict::Note } else { Verdict::Fault }, error);
            }
            return Ok(());
        }
    };
    let mut is_any_ready = false;
    for url in [&config.url].into_iter().chain(&config.others) {
        match check_readiness(&base_url(url).map_err(anyhow::Error::msg)?, config.pin).await {
            Ok(headers) => {
                is_any_ready = true;
                report.add("master", Verdict::Ok, format_args!("{url} is ready"));
                let date = headers
                    .get("date")
                    .and_then(|it| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(it).ok());
                if let Some(date) = date {
                    compare_clocks(report, url, date);
                }
            }
            Err(error) => {
                let text = format!(
                    "{url}: {error}; check that its master runs, that its --http is reachable, and any firewall"
                );
                report.add("master", Verdict::Fault, text);
            }
        }
    }
    if is_any_ready && let Err(error) = members(report, &Client::new(Target::Given(config))).await {
        report.add("credential", Verdict::Fault, format_args!("{error} ({})", file.display()));
    }
    Ok(())
}

async fn members(report: &mut Report, client: &Client) -> anyhow::Result<()> {
    let caller = client.me().await?;
    let role = caller.role.map_or("no role in this project".into(), |role| format!("the role {role}"));
    report.add("credential", Verdict::Ok, format_args!("you are {}, with {role}", caller.user));
    for master in client.masters().await? {
        let address = &master.address;
        let release = &master.release;
        if master.state == MasterState::Away {
            let ago = ui::span(master.last_seen, None);
            report.add(
                "master",
                Verdict::Note,
                format_args!("the one at {address} has been away for {ago}; start it, unless it is retired"),
            );
        } else if release == env!("CARGO_PKG_VERSION") {
            report.add(
                "version",
                Verdict::Ok,
                format_args!("the {} at {address} is {release} too", master.state),
            );
        } else {
            report.add(
                "version",
                Verdict::Note,
                format_args!("the master at {address} is {release}; upgrade the older one"),
            );
        }
    }
    if client.maintenance().await?.since.is_some() {
        report.add(
            "maintenance",
            Verdict::Note,
            "it is on, and holds all new work until `finback maintenance off`",
        );
    }
    let workers = client.workers().await?;
    let working = workers.iter().filter(|it| !it.state.is_away() && it.reason.is_none()).count();
    match (working, workers.len()) {
        (_, 0) => report.add(
            "workers",
            Verdict::Note,
            "none has joined; start one with `finback worker --join-file FILE`",
        ),
        (some, all) if some == all => {
            report.add("workers", Verdict::Ok, format_args!("{some} of {all} take work"));
        }
        (some, all) => report.add(
            "workers",
            Verdict::Note,
            format_args!("{some} of {all} take work; `finback workers` says why"),
        ),
    }
    Ok(())
}
