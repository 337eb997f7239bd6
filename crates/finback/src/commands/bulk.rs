//! The runs that `retry` and `cancel` act on: one by its id, or all that filters pick.

use super::run_filter::RunFilter;
use crate::Exit;
use crate::arguments::run_id;
use crate::client::{Client, ClientError};
use crate::ui::{self, Channel, summary};
use finback_api::{ProgressQuery, RunSummary, RunsQuery};
use finback_core::{RunId, RunState};
use futures_util::TryStreamExt;
use std::collections::HashSet;

#[derive(clap::Args)]
pub struct Targets {
    /// The run; or else pick runs with the filters below
    #[arg(value_parser = run_id, required_unless_present = "RunFilter", conflicts_with = "RunFilter")]
    pub run: Option<RunId>,
    /// List the runs that the filters pick, and change nothing
    #[arg(long, conflicts_with = "run")]
    dry_run: bool,
    /// Follow the run to its end
    #[arg(long)]
    pub wait: bool,
    /// Print JSON: the run, or with --wait its status at the end; with filters, a list of runs
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub filter: RunFilter,
}

impl Targets {
    /// The runs that the query finds, newest first. One that another of them has called is left to that.
    pub async fn pick(client: &Client, query: RunsQuery) -> anyhow::Result<Vec<RunSummary>> {
        let mut runs = client.all_runs(RunsQuery { limit: Some(u32::MAX), ..query }).await?;
        let ids: HashSet<_> = runs.iter().map(|run| run.id).collect();
        runs.retain(|run| run.parent.is_none_or(|parent| !ids.contains(&parent)));
        Ok(runs)
    }

    /// Acts on one run after the other, and goes on past those that refuse.
    pub async fn act_on_each(
        &self,
        client: &Client,
        runs: Vec<RunSummary>,
        act: impl AsyncFn(RunId) -> Result<RunSummary, ClientError>,
    ) -> anyhow::Result<Exit> {
        if self.dry_run || runs.is_empty() {
            summary::list(&runs, self.json, "the filters pick no run")?;
            if self.dry_run {
                ui::note("this was a dry run, so nothing was changed");
            }
            return Ok(Exit::Success);
        }
        let mut changed = Vec::new();
        let mut refusals = Vec::new();
        for RunSummary { id, .. } in runs {
            match act(id).await {
                Ok(run) => changed.push(run),
                Err(error) if error.is_no_access() => {
                    refusals.push(format!("run {id} and those after it: {error}"));
                    break;
                }
                Err(error) => refusals.push(format!("run {id}: {error}")),
            }
        }
        for run in changed.iter_mut().filter(|_| self.wait) {
            let progress =
                client.progress(run.id, ProgressQuery { detail_up_to: Some(0), outputs: Some(false) });
            *run = progress.try_fold(run.clone(), async |_, progress| Ok(progress.run)).await?;
        }
        if self.json {
            ui::print_json(&changed)?;
        }
        for run in changed.iter().filter(|_| !self.json) {
            ui::print(summary::headline(run, Channel::Stdout))?;
        }
        anyhow::ensure!(refusals.is_empty(), refusals.join("\n"));
        let has_failures = self.wait && changed.iter().any(|run| run.state != RunState::Succeeded);
        Ok(if has_failures { Exit::Unsuccessful } else { Exit::Success })
    }
}
