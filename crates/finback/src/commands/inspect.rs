//! The commands `status`, `runs` and `workers`.

use super::artifacts::latest_artifacts;
use super::run_filter::RunFilter;
use crate::arguments::{default_data_folder, run_id};
use crate::client::{Choice, Client, Target};
use crate::local_runs::LocalRuns;
use crate::ui::{self, Channel, printable, summary};
use bytesize::ByteSize;
use finback_api::{
    Cancelled, PastUsage, RunStatus, RunSummary, RunsQuery, StatusQuery, TaskStatus, UsageQuery, WorkerStatus,
};
use finback_core::{RunId, TaskState, WorkerState};
use finback_master::item_text;
use finback_workflow::format_duration;

const TASKS_SHOWN: u32 = 200;
const OUTPUTS_SHOWN: usize = 30;
const OUTPUT_WIDTH: usize = 100;
const PARAMETER_WIDTH: usize = 200;

#[derive(clap::Args)]
pub struct Status {
    #[arg(value_parser = run_id)]
    pub run: RunId,
    /// List only the tasks that failed
    #[arg(long, conflicts_with = "state")]
    failed: bool,
    /// List only the tasks in this state
    #[arg(long)]
    state: Option<TaskState>,
    /// List only the tasks that have each of these words in their name or their item's value
    #[arg(long, value_name = "TEXT")]
    find: Option<String>,
    /// List at most this many tasks, with failed and running ones preferred [default: 200; all with --json, --failed or --state]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Show the time, CPU time and memory of this task in the latest 30 runs up to this one
    #[arg(long, value_name = "TASK", conflicts_with_all = ["failed", "state", "find", "limit"])]
    trend: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Runs {
    /// The same as --workflow
    #[arg(conflicts_with = "named")]
    workflow: Option<String>,
    /// List at most this many [default: 50; all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// List the runs of `finback run`, as is the default when no master is known
    #[arg(long)]
    local: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: RunFilter,
}

#[derive(clap::Args)]
pub struct Workers {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        if let Some(task) = self.trend.clone() {
            let trend = client.usage(self.run, &UsageQuery { task }).await?;
            let header = ["RUN", "STARTED", "STATE", "TIME", "CPU", "MEMORY"];
            return Ok(ui::list(
                &trend,
                self.json,
                "no task of that name has ended an attempt; for a task with items, name one, as in 'train[1]'",
                header,
                trend_row,
            )?);
        }
        let state = self.state.or(self.failed.then_some(TaskState::Failed));
        let limit = self.limit.or((!self.json && state.is_none()).then_some(TASKS_SHOWN));
        let status = client.status(self.run, &StatusQuery { state, find: self.find.clone(), limit }).await?;
        if self.json {
            return Ok(ui::print_json(&status)?);
        }
        let mut lines = vec![summary::headline(&status.summary, Channel::Stdout)];
        let RunSummary { created_at, trigger, scheduled_at, by, version, parent, event, source, .. } =
            &status.summary;
        let version = version.map(|number| format!(", with version {number}")).unwrap_or_default();
        let origin =
            parent.map(|parent| format!("run {parent}")).or(by.clone()).unwrap_or(trigger.to_string());
        lines.push(format!(
            "started {} by {}, for {scheduled_at}{version}",
            ui::local_time(*created_at),
            printable(&origin)
        ));
        let source = source.map(|run| format!(", the success of run {run}")).unwrap_or_default();
        lines.extend(event.map(|event| format!("for event {event}{source}")));
        lines.extend(cancel_line(&status.summary));
        for (name, value) in &status.params {
            lines.push(format!("parameter {name}={}", shortened(value, PARAMETER_WIDTH)));
        }
        for (name, value) in status.outputs.iter().take(OUTPUTS_SHOWN) {
            lines.push(format!("output {}={}", printable(name), shortened(value, OUTPUT_WIDTH)));
        }
        lines.extend(status.outputs_fault.as_deref().map(|fault| printable(fault).into_owned()));
        lines.extend(summary::folders(&status));
        if matches!(&client.target, Target::Local(local) if !status.summary.state.is_final() && !local.is_running())
        {
            lines.push("its `finback run` has exited; go on with `finback run FILE --resume`".into());
        }
        if !status.tasks.is_empty() {
            let header = ["TASK", "STATE", "TRIES", "WORKER", "TIME", "CPU", "MEMORY", "REASON"];
            let table = ui::table(header, status.tasks.iter().map(task_row));
            lines.push(format!("\n{table}"));
        } else if self.find.is_some() && status.omitted == 0 {
            lines.push("no task matches".into());
        }
        if status.omitted > 0 {
            let tasks = ui::count(status.omitted, "more task");
            lines.push(format!("and {tasks}; see them with --limit, --state or --json"));
        }
        lines.extend(status.tasks.iter().flat_map(decision_lines));
        lines.extend(output_lines(&status));
        if status.tasks.iter().any(|task| latest_artifacts(task).is_some()) {
            lines.push(format!("to download the artifacts: finback artifacts {} --out DIR", self.run));
        }
        Ok(ui::print(lines.join("\n"))?)
    }
}

fn cancel_line(run: &RunSummary) -> Option<String> {
    let Cancelled { by, run: named, replaced } = run.cancelled.as_ref()?;
    Some(match by {
        Some(user) if *named == run.id => format!("cancelled by {}", printable(user)),
        Some(user) => format!("cancelled by {}, with run {named}", printable(user)),
        None if *replaced => format!("replaced by run {named}"),
        None => format!("cancelled by a timeout in run {named}"),
    })
}

fn decision_lines(task: &TaskStatus) -> impl Iterator<Item = String> {
    task.earlier_decisions.iter().map(|decision| {
        let time = decision.at.map(|at| format!(" at {}", ui::local_time(at))).unwrap_or_default();
        format!("earlier, {}{time}: {}", printable(&task.name), shortened(&decision.reason, PARAMETER_WIDTH))
    })
}

/// An item that is named by its number is shown with its value.
fn task_name(task: &TaskStatus) -> String {
    let is_numbered = task
        .name
        .strip_suffix(']')
        .is_some_and(|name| name.trim_end_matches(char::is_numeric).ends_with('['));
    let value = task
        .item
        .as_ref()
        .map(item_text)
        .filter(|value| is_numbered && !task.name.ends_with(&format!("[{value}]")));
    match value {
        Some(value) => format!("{} {}", printable(&task.name), shortened(&value, PARAMETER_WIDTH)),
        None => printable(&task.name).into(),
    }
}

fn output_lines(status: &RunStatus) -> Vec<String> {
    let outputs =
        || status.tasks.iter().flat_map(|task| task.outputs.iter().map(move |output| (task, output)));
    let mut lines = Vec::new();
    for (task, (name, value)) in outputs().take(OUTPUTS_SHOWN) {
        let value = shortened(value, OUTPUT_WIDTH);
        lines.push(format!("output of {}: {}={value}", printable(&task.name), printable(name)));
    }
    let omitted = outputs().count() - lines.len();
    if omitted > 0 {
        lines.push(format!("and {}; see them with --json", ui::count(omitted, "more output")));
    }
    lines
}

/// Puts the value on one line. If that is too wide, it is cut, with a remark that says so.
fn shortened(value: &str, width: usize) -> String {
    let shown = printable(value);
    if console::measure_text_width(&shown) <= width {
        return shown.into();
    }
    format!("{} (cut; --json has all {} bytes)", console::truncate_str(&shown, width, "…"), value.len())
}

fn trend_row(past: &PastUsage) -> [String; 6] {
    [
        past.run.to_string(),
        ui::local_time(past.started_at),
        past.state.to_string(),
        format_duration(past.seconds),
        past.cpu_seconds.map(format_duration).unwrap_or_default(),
        past.peak_memory_bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
    ]
}

fn task_row(task: &TaskStatus) -> [String; 8] {
    let latest = task.attempts.last();
    let time = latest.and_then(|attempt| match attempt.seconds {
        Some(took) => Some(format_duration(took)),
        None => attempt.started_at.filter(|_| !attempt.state.is_final()).map(|start| ui::span(start, None)),
    });
    [
        task_name(task),
        Channel::Stdout.task_style(task.state).apply_to(task.state).to_string(),
        latest.map(|attempt| attempt.number.to_string()).unwrap_or_default(),
        latest.map(|attempt| printable(&attempt.worker).into()).unwrap_or_default(),
        time.unwrap_or_default(),
        latest.and_then(|attempt| attempt.cpu_seconds).map(format_duration).unwrap_or_default(),
        latest
            .and_then(|attempt| attempt.peak_memory_bytes)
            .map(|bytes| ByteSize(bytes).to_string())
            .unwrap_or_default(),
        printable(task.reason.as_deref().unwrap_or_default()).into(),
    ]
}

impl Runs {
    pub async fn run(self, choice: &Choice) -> anyhow::Result<()> {
        const RUNS_SHOWN: u32 = 50;
        let limit = self.limit.unwrap_or(if self.json { u32::MAX } else { RUNS_SHOWN });
        let query = self.filter.query();
        // Asking for one more run shows whether there are older ones.
        let query = RunsQuery {
            workflow: self.workflow.or(query.workflow),
            limit: Some(limit.saturating_add(1)),
            ..query
        };
        let is_default = choice.config.is_none();
        let client = choice.master()?;
        let local = || anyhow::Ok(LocalRuns::in_data_folder(&default_data_folder()?).all());
        let has_no_master = is_default && matches!(&client.target, Target::Master(file) if !file.exists());

        let mut runs = Vec::new();
        if self.local || (has_no_master && local()?.next().is_some()) {
            for run in local()? {
                if runs.len() <= limit as usize {
                    runs.extend(Client::new(Target::Local(run)).runs(&query).await?);
                }
            }
        } else {
            runs = client.all_runs(query).await?;
        }
        let has_more = runs.len() > limit as usize;
        runs.truncate(limit as usize);
        summary::list(&runs, self.json, "no runs")?;
        if has_more {
            ui::note("there are older runs; see them with a higher --limit");
        }
        Ok(())
    }
}

impl Workers {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let workers = client.workers().await?;
        let header = ["NAME", "ID", "STATE", "TASKS", "CPUS", "MEMORY", "LOAD", "HEARD", "LABELS"];
        Ok(ui::list(
            &workers,
            self.json,
            "no workers; start one with `finback worker --join-file FILE`",
            header,
            worker_row,
        )?)
    }
}

fn worker_row(worker: &WorkerStatus) -> [String; 9] {
    let WorkerStatus { profile, state, reason, .. } = worker;
    let style = Channel::Stdout.task_style(match state {
        WorkerState::Live if reason.is_none() => TaskState::Succeeded,
        WorkerState::Live | WorkerState::Draining => TaskState::Cancelled,
        WorkerState::Unreachable | WorkerState::Lost => TaskState::Failed,
    });
    let reason =
        reason.as_deref().or((profile.protocol < finback_wire::PROTOCOL).then_some("needs an upgrade"));
    let reason = reason.map(|reason| format!(" ({})", printable(reason))).unwrap_or_default();
    let labels = profile
        .labels
        .iter()
        .filter(|(key, _)| *key != "worker")
        .map(|(key, value)| format!("{key}={value}"));
    [
        printable(&profile.name).into(),
        worker.id.to_string(),
        format!("{}{reason}", style.apply_to(state)),
        format!("{}/{}", worker.running.min(profile.slots), profile.slots),
        if profile.gpus == 0 {
            profile.cpus.to_string()
        } else {
            format!("{}, {}", profile.cpus, ui::count(profile.gpus, "GPU"))
        },
        ByteSize(profile.memory_bytes).to_string(),
        format!("{:.1}", worker.load.load_average),
        format!("{} ago", ui::span(worker.last_heartbeat, None)),
        printable(&labels.collect::<Vec<_>>().join(" ")).into(),
    ]
}
