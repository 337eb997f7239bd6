//! Starting runs of a stored workflow.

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
    #[command(flatten)]
    options: StartOptions,
}

#[derive(clap::Args)]
pub struct Backfill {
    /// A stored workflow; one without a schedule gets a run for each day
    name: String,
    /// The first date or time, in the schedule's zone unless it has an offset
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The last, which is included; firings that are still to come are left to the schedule
    #[arg(long, value_name = "TIME")]
    to: String,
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
            by: None,
        };
        self.options.follow(client, client.start(&self.name, &start).await?).await
    }
}

impl Backfill {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let Self { name, from, to, parallel, params, options } = self;
        let backfill = api::Backfill {
            from,
            to,
            parallel: Some(parallel),
            params: params.values()?,
            key: options.key.clone(),
            by: None,
        };
        let run = client.backfill(&name, &backfill).await?;
        ui::note(format_args!(
            "`finback status {}` lists its runs; `cancel` and `retry` take that id too",
            run.id
        ));
        options.follow(client, run).await
    }
}
