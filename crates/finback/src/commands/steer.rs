//! Waiting for, cancelling, retrying and dismissing a run, and ruling on its tasks.

use super::bulk::Targets;
use crate::Exit;
use crate::arguments::{key_value, run_id, unique};
use crate::client::Client;
use crate::signals::Signals;
use crate::ui::watch::{Show, watch};
use crate::ui::{self, Channel, summary};
use finback_api::{
    CancelQuery, Retried, RetryQuery, RunSummary, RunsQuery, StatusQuery, TaskNames, TaskOverride,
};
use finback_core::{RunId, RunState, TaskAction, TaskState};
use jiff::Timestamp;
use tokio::signal::unix::SignalKind;

#[derive(clap::Args)]
pub struct Wait {
    #[arg(value_parser = run_id)]
    pub run: RunId,
    /// Print the run's status as JSON at its end
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Steer {
    #[arg(value_parser = run_id)]
    pub run: RunId,
    /// Follow the run to its end
    #[arg(long)]
    wait: bool,
    /// Print JSON: the run, or with --wait its status at the end
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Retry {
    /// Rerun even tasks whose worker has not confirmed that they stopped
    #[arg(long)]
    force: bool,
    /// Go on with the stored workflow's latest version; tasks that succeeded are kept
    #[arg(long)]
    latest: bool,
    /// Also rerun this task and all below it, even if they succeeded
    #[arg(long, value_name = "TASK")]
    from: Option<String>,
    /// Its success starts none of the workflows that run after it
    #[arg(long)]
    no_downstream: bool,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(clap::Args)]
pub struct Cancel {
    /// Stop the tasks with `when: always` too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(clap::Args)]
pub struct Rule {
    #[command(flatten)]
    pub steer: Steer,
    task: String,
    /// Why, for `status` to show
    #[arg(long, short = 'm', value_name = "TEXT")]
    note: Option<String>,
    /// Give the task an output; repeat it for more
    #[arg(long = "output", value_name = "K=V", value_parser = key_value)]
    outputs: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Dismiss {
    /// Runs that `finback runs --failing` lists
    #[arg(required = true, value_name = "RUN", value_parser = run_id)]
    runs: Vec<RunId>,
}

fn channel_beside(json: bool) -> Channel {
    if json { Channel::Stderr } else { Channel::Stdout }
}

impl Wait {
    pub async fn run(&self, client: &Client) -> anyhow::Result<Exit> {
        wait(client, self.run, channel_beside(self.json), self.json, None).await
    }
}

impl Cancel {
    pub async fn run(&self, client: &Client) -> anyhow::Result<Exit> {
        let cancel = async |run| client.cancel(run, &CancelQuery { force: self.force }).await;
        let exit = match Steer::of(&self.targets) {
            Some(steer) => steer.report(client, cancel(steer.run).await?, Timestamp::now()).await?,
            // The newest go first, so that none that is queued starts in the place of an older one.
            None => {
                let runs = Targets::pick(
                    client,
                    RunsQuery { unfinished: Some(true), ..self.targets.filter.query() },
                )
                .await?;
                self.targets.act_on_each(client, runs, cancel).await?
            }
        };
        // Cancelling was the aim, so a cancelled run is no failure here.
        Ok(match exit {
            Exit::Unsuccessful => Exit::Success,
            exit => exit,
        })
    }
}

impl Dismiss {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let mut refusals = Vec::new();
        for &id in &self.runs {
            match client.dismiss(id).await {
                Ok(run) => {
                    let workflow = ui::printable(&run.workflow);
                    ui::print(format_args!("run {id} of {workflow} no longer counts as failing"))?;
                }
                Err(error) if error.is_no_access() => return Err(error.into()),
                Err(error) => refusals.push(error.to_string()),
            }
        }
        anyhow::ensure!(refusals.is_empty(), refusals.join("\n"));
        Ok(())
    }
}

impl Rule {
    pub async fn run(&self, action: TaskAction, client: &Client) -> anyhow::Result<Exit> {
        let since = Timestamp::now();
        let ruling = TaskOverride {
            by: None,
            task: self.task.clone(),
            action,
            note: self.note.clone(),
            outputs: unique(self.outputs.clone())?,
        };
        self.steer.report(client, client.rule(self.steer.run, &ruling).await?, since).await
    }
}

impl Steer {
    fn of(targets: &Targets) -> Option<Self> {
        Some(Self { run: targets.run?, wait: targets.wait, json: targets.json })
    }

    async fn report(&self, client: &Client, run: RunSummary, since: Timestamp) -> anyhow::Result<Exit> {
        match (self.wait, self.json) {
            (true, json) => return wait(client, run.id, channel_beside(json), json, Some(since)).await,
            (false, true) => ui::print_json(&run)?,
            (false, false) => ui::print(summary::headline(&run, Channel::Stdout))?,
        }
        Ok(Exit::Success)
    }
}

impl Retry {
    pub async fn run(&self, client: &Client) -> anyhow::Result<Exit> {
        let since = Timestamp::now();
        let query = RetryQuery {
            force: self.force,
            latest: self.latest,
            from: self.from.clone(),
            no_downstream: self.no_downstream,
        };
        let Some(steer) = Steer::of(&self.targets) else {
            // A run that was cancelled, or has succeeded, is retried only if the filters name its state.
            let wanted = self.targets.filter.query();
            let mut runs =
                Targets::pick(client, RunsQuery { state: wanted.state.or(Some(RunState::Failed)), ..wanted })
                    .await?;
            runs.reverse();
            return self
                .targets
                .act_on_each(client, runs, async |run| Ok(client.retry(run, &query).await?.run))
                .await;
        };
        let retried = client.retry(steer.run, &query).await?;
        for line in retry_notes(&retried) {
            ui::note(line);
        }
        if steer.json && !steer.wait {
            ui::print_json(&retried)?;
            return Ok(Exit::Success);
        }
        steer.report(client, retried.run, since).await
    }
}

/// What a retry runs, and what it keeps although that may be out of date.
fn retry_notes(retried: &Retried) -> Vec<String> {
    const NAMED: usize = 10;
    let list = |tasks: &TaskNames| {
        let names = tasks.names.iter().map(|name| ui::printable(name));
        finback_workflow::some_of(names, NAMED, tasks.count as usize)
    };
    let mut notes = vec![match retried.reruns.count {
        0 => "nothing is to run again".to_owned(),
        _ => format!("to run: {}", list(&retried.reruns)),
    }];
    if let Some(first) = retried.changed.names.first() {
        notes.push(format!(
            "kept, though changed since: {}; once the run has ended, `finback retry {} --from {}` reruns from there",
            list(&retried.changed),
            retried.run.id,
            ui::shell_word(first)
        ));
    }
    if retried.has_other_files {
        notes.push("this version ships other `files` than the tasks that are kept had".into());
    }
    if !retried.kept_defaults.is_empty() {
        let names = retried.kept_defaults.join(", ");
        notes.push(format!(
            "the run keeps its values of {names}, whose defaults have changed; a new run takes the new ones"
        ));
    }
    for caller in &retried.callers {
        notes.push(format!(
            "run {caller}, which called it, goes on too, and reruns what was built on its result"
        ));
    }
    notes
}

/// Follows a run on a master to its end, and says how that was. `since` is as for [`watch`].
pub async fn wait(
    client: &Client,
    run: RunId,
    channel: Channel,
    json: bool,
    since: Option<Timestamp>,
) -> anyhow::Result<Exit> {
    detach_on_interrupt(run, async {
        let summary = watch(client, run, Show::Everything(channel), since).await?;
        let client = &client.patient();
        let again = if summary.state != RunState::Succeeded && is_outdated(client, run).await == Some(true) {
            format!("finback retry {run} --latest, since a newer version has been applied")
        } else {
            format!("finback retry {run}")
        };
        conclude(client, &summary, &again, channel, json).await
    })
    .await
}

/// Whether the run, or a failed one that it called, is of an earlier version than the stored one.
async fn is_outdated(client: &Client, mut run: RunId) -> Option<bool> {
    loop {
        let status = client.status(run, &StatusQuery::first(2, Some(TaskState::Failed))).await.ok()?;
        if let Some(version) = status.summary.version
            && version < client.workflow(&status.summary.workflow).await.ok()?.version
        {
            return Some(true);
        }
        run = status.tasks.iter().find_map(|task| task.run)?;
    }
}

pub async fn conclude(
    client: &Client,
    run: &RunSummary,
    again: &str,
    channel: Channel,
    json: bool,
) -> anyhow::Result<Exit> {
    summary::print(client, run, again, channel).await?;
    if json {
        ui::print_json(&client.status(run.id, &StatusQuery::default()).await?)?;
    } else if run.left_files {
        for line in summary::folders(&client.status(run.id, &StatusQuery::first(0, None)).await?) {
            channel.say(line);
        }
    }
    Ok(if run.state == RunState::Succeeded { Exit::Success } else { Exit::Unsuccessful })
}

pub async fn detach_on_interrupt(
    run: RunId,
    work: impl Future<Output = anyhow::Result<Exit>>,
) -> anyhow::Result<Exit> {
    let mut interrupt = Signals::of(&[SignalKind::interrupt()])?;
    tokio::select! {
        exit = work => return exit,
        () = interrupt.next() => {}
    }
    ui::note(format_args!(
        "\rrun {run} goes on; follow it with `finback wait {run}`, or stop it with `finback cancel {run}`"
    ));
    Ok(Exit::Detached)
}
