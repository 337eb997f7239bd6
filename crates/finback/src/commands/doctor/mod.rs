//! `doctor`: whether this machine can do its part in a cluster, and what to do if not.

mod cluster;
mod machine;

use super::database::Database;
use super::worker::Joining;
use crate::Exit;
use crate::arguments::{PACKAGED_MASTER, PACKAGED_WORKER, default_data_folder};
use crate::ui::{self, Channel, printable};
use finback_core::TaskState;
use finback_master::DataFolder;
use serde::Serialize;
use std::fmt::Display;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Doctor {
    /// A master's data folder [default: the usual ones, where they exist]
    #[arg(long, env = "FINBACK_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// A worker's data folder [default: the usual ones, where they exist]
    #[arg(long, env = "FINBACK_WORKER_DATA", value_name = "DIR")]
    worker_data: Option<PathBuf>,
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    database: Database,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// It works, though maybe not as its user expects.
    Note,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    /// The text says what was found, and what to do about it.
    text: String,
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn add(&mut self, check: &'static str, verdict: Verdict, text: impl Display) {
        self.0.push(Finding { check, verdict, text: format!("{text:#}") });
    }

    fn add_result(&mut self, check: &'static str, outcome: anyhow::Result<String>) {
        match outcome {
            Ok(text) => self.add(check, Verdict::Ok, text),
            Err(error) => self.add(check, Verdict::Fault, error),
        }
    }
}

impl Doctor {
    pub async fn run(self, config: Option<PathBuf>) -> anyhow::Result<Exit> {
        let mut report = Report::default();
        let home = default_data_folder()?;
        let find_folder = |places: [PathBuf; 2], marker_file: &str| {
            places.into_iter().find(|place| place.join(marker_file).exists())
        };
        let worker = self
            .worker_data
            .or_else(|| find_folder([home.join("worker"), PACKAGED_WORKER.into()], "worker-key"));
        let master = self
            .data
            .or_else(|| find_folder([home, PACKAGED_MASTER.into()], "master.lock"))
            .map(DataFolder::new);
        let joining = self.joining.or_packaged().address();

        machine::system(&mut report);
        machine::cgroups(&mut report);
        for folder in master.iter().map(DataFolder::path).chain(worker.as_deref()) {
            machine::disk(&mut report, folder);
        }
        cluster::database(&mut report, &self.database, master.as_ref()).await;
        let is_worker = !matches!(joining, Ok(None));
        match joining {
            Ok(Some(address)) => cluster::joining(&mut report, &address, worker.as_deref()).await,
            Ok(None) => {}
            Err(error) => report.add("join token", Verdict::Fault, error),
        }
        let own = master.map(|folder| folder.client_config()).filter(|file| file.exists());
        cluster::client(&mut report, config.or(own), is_worker).await?;

        if self.json {
            ui::print_json(&report.0)?;
        } else {
            for Finding { check, verdict, text } in &report.0 {
                let (word, colour_of) = match verdict {
                    Verdict::Ok => ("ok   ", TaskState::Succeeded),
                    Verdict::Note => ("note ", TaskState::Cancelled),
                    Verdict::Fault => ("FAULT", TaskState::Failed),
                };
                ui::print(format_args!(
                    "{} {check:<11} {}",
                    Channel::Stdout.task_style(colour_of).apply_to(word),
                    printable(text)
                ))?;
            }
        }
        let has_fault = report.0.iter().any(|finding| finding.verdict == Verdict::Fault);
        Ok(if has_fault { Exit::Unsuccessful } else { Exit::Success })
    }
}
