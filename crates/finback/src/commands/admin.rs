//! The operator's commands.

use crate::arguments::{data_folder, run_id};
use crate::client::Client;
use crate::ui::{self, Channel, printable, shell_word};
use anyhow::Context;
use finback_api::{MasterStatus, RunsQuery};
use finback_core::{RunId, RunState, WorkerAction};
use finback_master::DataFolder;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Named {
    /// The worker's name or id
    worker: String,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    worker: Named,
    /// The same as `undrain`
    #[arg(long)]
    undo: bool,
}

#[derive(clap::Args)]
pub struct Backup {
    /// A new folder for the copy; start a master on it to restore
    destination: PathBuf,
    /// The master's data folder [default: the one that holds --config, or ~/.local/share/finback]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Release {
    #[arg(value_parser = run_id, value_name = "RUN", required_unless_present = "all")]
    runs: Vec<RunId>,
    /// Release every held run
    #[arg(long, conflicts_with = "runs")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Masters {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Masters {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let row = |MasterStatus { address, url, release, state, last_seen }: &MasterStatus| {
            let heard = format!("{} ago", ui::span(*last_seen, None));
            [address, state.as_str(), release, &heard, url].map(|text| printable(text).into_owned())
        };
        Ok(ui::list(
            &client.masters().await?,
            self.json,
            "no masters",
            ["ADDRESS", "STATE", "RELEASE", "HEARD", "URL"],
            row,
        )?)
    }
}

impl Named {
    pub async fn apply(self, action: WorkerAction, client: &Client) -> anyhow::Result<()> {
        let worker = client.command_worker(&self.worker, action).await?;
        let outcome = match action {
            WorkerAction::Drain => format!("gets no more tasks, and has {} left", worker.running),
            WorkerAction::Undrain => "takes tasks again".into(),
            WorkerAction::Forget => "is forgotten, and its tasks count as stopped".into(),
            WorkerAction::Revoke => {
                "is shut out; if its machine has the join token, run `finback rotate-token` too".into()
            }
        };
        Ok(ui::print(format_args!("{} ({}) {outcome}", printable(&worker.profile.name), worker.id))?)
    }
}

impl Drain {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        self.worker.apply(if self.undo { WorkerAction::Undrain } else { WorkerAction::Drain }, client).await
    }
}

impl Backup {
    pub fn run(self, config: Option<PathBuf>) -> anyhow::Result<()> {
        let beside_config =
            config.and_then(|file| Some(std::path::absolute(file).ok()?.parent()?.to_owned()));
        let source = DataFolder::new(data_folder(self.data.or(beside_config))?);
        let held = finback_master::back_up(&source, &self.destination).context("no backup was made")?;
        let destination = shell_word(&self.destination.to_string_lossy());
        ui::print(format_args!(
            "backed up {}; restore with: finback master --data {destination}",
            source.path().display()
        ))?;
        if held > 0 {
            ui::print(format_args!(
                "a restored master holds {} until `finback release`",
                ui::count(held, "unfinished run")
            ))?;
        }
        Ok(())
    }
}

impl Release {
    pub async fn run(mut self, client: &Client) -> anyhow::Result<()> {
        if self.all {
            let held = client
                .all_runs(RunsQuery {
                    state: Some(RunState::Held),
                    limit: Some(u32::MAX),
                    ..RunsQuery::default()
                })
                .await?;
            self.runs = held.iter().rev().map(|run| run.id).collect();
        }
        if self.runs.is_empty() {
            ui::note("no run is held");
        }
        for run in self.runs {
            ui::print(ui::summary::headline(&client.release(run).await?, Channel::Stdout))?;
        }
        Ok(())
    }
}
