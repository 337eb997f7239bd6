//! Starting runs of a stored workflow.

use super::calendar::list_firings;
use super::start::{Params, StartOptions};
use crate::client::Client;
use crate::{Exit, ui};
use finback_api as api;

#[derive(clap::Args)]
pub struct Start {
    /// A stored workflow
    name: String,
    #[command(flatten)]
    params: Params,
    /// The scheduled time: a date or a time, in the schedule's zone unless it has an offset [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew
    #[arg(long)]
    no_cache: bool,
    /// Its success starts none of the workflows that run after it
    #[arg(long)]
    no_downstream: bool,
    #[command(flatten)]
    options: StartOptions,
}

#[derive(clap::Args)]
pub struct Backfill {
    /// A stored workflow; one without firings gets a run for each day
    name: String,
    /// The first date or time, in the schedule's zone unless it has an offset
    #[arg(long, value_name = "TIME", required_unless_present = "missing")]
    from: Option<String>,
    /// The last, which is included; firings that are still to come are left to the schedule
    #[arg(long, value_name = "TIME", required_unless_present = "missing")]
    to: Option<String>,
    /// Run only the firings that are missing, have failed or are stale; without a range, all such that it has had
    #[arg(long)]
    missing: bool,
    /// Let each firing's finished run go on from this task with the latest version, and keep what is above it
    #[arg(long, value_name = "TASK")]
    from_task: Option<String>,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew
    #[arg(long)]
    no_cache: bool,
    /// Its runs start none of the workflows that run after theirs
    #[arg(long)]
    no_downstream: bool,
    /// List the firings that it would run, and start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// How many runs at once
    #[arg(long, visible_alias = "parallelism", value_name = "N", default_value_t = 1)]
    parallel: u32,
    #[command(flatten)]
    params: Params,
    #[command(flatten)]
    options: StartOptions,
}

impl Start {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let start = api::Start {
            params: self.params.values()?,
            at: self.at,
            key: self.options.key.clone(),
            no_downstream: self.no_downstream,
            no_cache: self.no_cache,
            by: None,
        };
        self.options.follow(client, client.start(&self.name, &start).await?).await
    }
}

impl Backfill {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let Self {
            name,
            from,
            to,
            missing,
            from_task,
            no_downstream,
            no_cache,
            dry_run,
            parallel,
            params,
            options,
        } = self;
        let backfill = api::Backfill {
            from,
            to,
            missing,
            from_task,
            no_downstream,
            no_cache,
            parallel: Some(parallel),
            params: params.values()?,
            key: options.key.clone(),
            by: None,
        };
        let plan = client.backfill_plan(&name, &backfill).await?;
        if let Some(first) = plan.left_out.first() {
            let lack = if backfill.from_task.is_some() {
                "a finished run to go on from"
            } else {
                "successes upstream"
            };
            ui::note(format_args!(
                "left out for want of {lack}: {}, from {} on",
                ui::count(plan.left_out.len(), "firing"),
                first.scheduled_at
            ));
        }
        // With a key, there may be an earlier backfill to report on.
        let has_no_holes =
            missing && plan.firings.is_empty() && plan.left_out.is_empty() && backfill.key.is_none();
        if dry_run || has_no_holes {
            if options.json {
                ui::print_json(&plan)?;
            } else {
                list_firings(&plan.firings, "there is nothing to run")?;
            }
            if dry_run {
                ui::note(format_args!(
                    "this was a dry run; without --dry-run it starts {}",
                    ui::count(plan.firings.len(), "run")
                ));
            }
            return Ok(Exit::Success);
        }
        let run = client.backfill(&name, &backfill).await?;
        ui::note(format_args!(
            "`finback status {}` lists its runs; `cancel` and `retry` take that id too",
            run.id
        ));
        options.follow(client, run).await
    }
}
