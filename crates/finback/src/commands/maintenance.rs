//! `finback maintenance`: holding all new work.

use crate::client::Client;
use crate::ui::{self, count, printable};
use finback_api::{MaintenanceChange, MaintenanceStatus};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Maintenance {
    /// Without this, it shows how things stand
    switch: Option<Switch>,
    /// Why, for others to see
    #[arg(long, short = 'm', value_name = "TEXT", requires = "switch")]
    note: Option<String>,
    /// Return only when no run is under way
    #[arg(long)]
    wait: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    /// Hold new runs, firings and events; runs that are under way go on
    On,
    /// Let them go; each schedule catches up as its `missed` says
    Off,
}

impl Maintenance {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut status = match self.switch {
            Some(switch) => {
                client
                    .set_maintenance(&MaintenanceChange { on: switch == Switch::On, note: self.note })
                    .await?
            }
            None => client.maintenance().await?,
        };
        let is_busy =
            |status: &MaintenanceStatus| self.wait && status.since.is_some() && status.runs_under_way > 0;
        if is_busy(&status) {
            ui::note(format_args!(
                "waiting for {} to end; `finback runs --state running` lists them",
                count(status.runs_under_way, "run")
            ));
        }
        while is_busy(&status) {
            tokio::time::sleep(LOOK_EVERY).await;
            status = client.patient().maintenance().await?;
        }
        if self.json {
            return Ok(ui::print_json(&status)?);
        }
        let Some(since) = status.since else { return Ok(ui::print("maintenance is off")?) };
        let by = status.by.map(|user| format!(", by {}", printable(&user))).unwrap_or_default();
        let note = status.note.map(|note| format!(": {}", printable(&note))).unwrap_or_default();
        ui::print(format_args!("maintenance is on since {}{by}{note}", ui::local_time(since)))?;
        let held = format!(
            "{} and {} held",
            count(status.runs_queued, "run"),
            count(status.events_waiting, "event")
        );
        Ok(ui::print(format_args!(
            "{} under way; {held} until `finback maintenance off`",
            count(status.runs_under_way, "run")
        ))?)
    }
}
