//! Following a run: live on a terminal, and as plain lines elsewhere.

use super::{Channel, printable};
use crate::client::Client;
use finback_api::{Progress, ProgressQuery, RunSummary, StatusQuery, TaskStatus};
use finback_core::{ReasonCode, RunId, RunState, TaskState};
use finback_workflow::format_duration;
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// A larger run gets a line for each failure only, and its counts now and then.
const DETAIL_UP_TO: u32 = 1000;
const COUNTS_EVERY: Duration = Duration::from_secs(10);
const RUNNING_SHOWN: usize = 8;
/// After this long with nothing running, the user is told why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
const EXPLAIN_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    Everything(Channel),
    /// Shows only retries and why nothing runs. This is for when the task's own output is on the screen.
    Delays,
}

struct Watch {
    show: Show,
    channel: Channel,
    bar: Option<ProgressBar>,
    reported: HashMap<Arc<str>, Reported>,
    /// Holds the last line that was printed for each task without an attempt.
    reasons: HashMap<Arc<str>, String>,
    running: BTreeMap<Arc<str>, Running>,
    latest: Option<RunSummary>,
    counts_due: Instant,
    explain_at: Option<Instant>,
    explanation: Option<String>,
}

/// The numbers of a task's last attempts whose start and whose end have been reported, or 0.
#[derive(Clone, Copy, Default)]
struct Reported {
    started: u32,
    ended: u32,
}

struct Running {
    worker: Arc<str>,
    since: Instant,
}

/// Shows the run's progress until it ends. What had ended before `since` is not reported again.
pub async fn watch(
    client: &Client,
    run: RunId,
    show: Show,
    since: Option<jiff::Timestamp>,
) -> anyhow::Result<RunSummary> {
    let mut watch = Watch::new(show);
    let mut progress =
        pin!(client.progress(run, ProgressQuery { detail_up_to: Some(DETAIL_UP_TO), outputs: Some(false) }));
    let period = Duration::from_millis(if watch.bar.is_some() { 100 } else { 500 });
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            next = progress.try_next() => match next? {
                Some(progress) => watch.update(progress, since),
                None => return watch.latest.take().ok_or_else(|| anyhow::anyhow!("the master told nothing of the run")),
            },
            _ = ticks.tick() => watch.tick(client).await,
        }
    }
}

impl Watch {
    fn new(show: Show) -> Self {
        let channel = if let Show::Everything(channel) = show { channel } else { Channel::Stderr };
        let target = if channel == Channel::Stdout {
            ProgressDrawTarget::stdout()
        } else {
            ProgressDrawTarget::stderr()
        };
        let bar = (show != Show::Delays && channel.is_terminal() && !target.is_hidden()).then(|| {
            let style = ProgressStyle::with_template(
                "{spinner:.cyan} {bar:24.green/dim} {pos}/{len}  {prefix}  {elapsed:.dim}{msg}",
            );
            ProgressBar::with_draw_target(None, target)
                .with_style(style.expect("a valid template").progress_chars("━╸─"))
        });
        let counts_due = Instant::now() + COUNTS_EVERY;
        Self {
            show,
            channel,
            bar,
            reported: HashMap::new(),
            reasons: HashMap::new(),
            running: BTreeMap::new(),
            latest: None,
            counts_due,
            explain_at: None,
            explanation: None,
        }
    }

    fn update(&mut self, Progress { run, tasks }: Progress, since: Option<jiff::Timestamp>) {
        let is_history = self.latest.is_none() && since.is_some();
        let in_detail = run.counts.total() <= DETAIL_UP_TO;
        for task in &tasks {
            let is_old = is_history && task.attempts.last().is_none_or(|attempt| attempt.started_at < since);
            self.update_task(task, is_old, in_detail);
        }
        if run.counts.running > 0 && run.state != RunState::Cancelling {
            self.explain_at = None;
            self.explanation = None;
        } else {
            self.explain_at.get_or_insert(Instant::now() + EXPLAIN_AFTER);
        }
        self.latest = Some(run);
    }

    fn update_task(&mut self, task: &TaskStatus, is_old: bool, in_detail: bool) {
        let Some(attempt) = task.attempts.last() else { return self.report_reason(task, is_old) };
        let previous = task.attempts.iter().rev().find(|attempt| attempt.state.is_final());
        let mut reported = self.reported.get(&task.name).copied().unwrap_or_default();
        let name = printable(&task.name);

        // A marked or cached task has succeeded whatever its attempts did.
        if matches!(task.code, Some(ReasonCode::Marked | ReasonCode::Cached)) {
            self.report_reason(task, false);
        } else if let Some(ended) = previous.filter(|ended| ended.number > reported.ended && !is_old) {
            let retried = ended.number < attempt.number || !task.state.is_final();
            let (word, state) =
                if retried { ("retrying", TaskState::Cancelled) } else { (task.state.as_str(), task.state) };
            let took = ended.seconds.map(|took| format!(" in {}", format_duration(took))).unwrap_or_default();
            let miss = task.cache_miss.as_ref().map(|miss| format!("not from the cache: {miss}"));
            let reason = ended
                .reason
                .clone()
                .or(miss)
                .map(|reason| format!(": {}", printable(&reason)))
                .unwrap_or_default();
            if retried || self.show != Show::Delays {
                let place =
                    self.channel.style().dim().apply_to(format!("on {}{took}", printable(&ended.worker)));
                self.say(format!(
                    "{} {name} {place}{reason}",
                    self.channel.task_style(state).apply_to(format!("{word:<9}"))
                ));
            }
        }

        let is_running = in_detail && attempt.started_at.is_some() && !attempt.state.is_final();
        if !is_running {
            self.running.remove(&task.name);
        } else if attempt.number > reported.started {
            let running = Running { worker: attempt.worker.clone(), since: Instant::now() };
            self.running.insert(task.name.clone(), running);
            if self.bar.is_none() && self.show != Show::Delays {
                self.say(format!("started   {name} on {}", printable(&attempt.worker)));
            }
        }
        if is_running {
            reported.started = attempt.number;
        }
        if let Some(ended) = previous {
            reported.ended = reported.ended.max(ended.number);
        }
        self.reported.insert(task.name.clone(), reported);
    }

    /// Reports on a task that no attempt explains: one that waits, calls a workflow, or was skipped or marked.
    fn report_reason(&mut self, task: &TaskStatus, is_old: bool) {
        let Some(reason) = &task.reason else { return };
        if task.state == TaskState::Queued || self.show == Show::Delays {
            return;
        }
        let state = self.channel.task_style(task.state).apply_to(format!("{:<9}", task.state));
        let line = format!("{state} {}: {}", printable(&task.name), printable(reason));
        let previous = self.reasons.insert(task.name.clone(), line.clone());
        let had_ended = is_old && task.state.is_final();
        if previous.as_ref() != Some(&line) && !had_ended {
            self.say(line);
        }
    }

    async fn tick(&mut self, client: &Client) {
        let Some(run) = self.latest.clone() else { return };
        if self.explain_at.is_some_and(|at| at <= Instant::now()) {
            self.explain_at = Some(Instant::now() + EXPLAIN_EVERY);
            self.explain(client, &run).await;
        }
        if let Some(bar) = &self.bar {
            self.draw(bar, &run);
        } else if run.counts.total() > DETAIL_UP_TO && self.counts_due <= Instant::now() {
            self.counts_due += COUNTS_EVERY;
            self.say(format!(
                "{} of {} done: {}",
                run.counts.finished(),
                run.counts.total(),
                super::counts(&run.counts)
            ));
        }
    }

    async fn explain(&mut self, client: &Client, run: &RunSummary) {
        let state = match run.state {
            RunState::Held | RunState::Queued => TaskState::Waiting,
            RunState::Cancelling => TaskState::Cancelling,
            _ if run.counts.queued > 0 => TaskState::Queued,
            _ => return,
        };
        let Ok(status) = client.status(run.id, &StatusQuery::first(1, Some(state))).await else {
            return;
        };
        let reason = status.tasks.first().and_then(|task| task.reason.as_deref());
        let explanation = reason.map(|reason| format!("{:<9} {}", state.as_str(), printable(reason)));
        if self.bar.is_none()
            && explanation != self.explanation
            && let Some(line) = &explanation
        {
            self.say(line.clone());
        }
        self.explanation = explanation;
    }

    fn draw(&self, bar: &ProgressBar, run: &RunSummary) {
        let dim = self.channel.style().dim();
        let state = self.channel.task_style(TaskState::Running).apply_to("running  ");
        let mut message = String::new();
        for (name, Running { worker, since }) in self.running.iter().take(RUNNING_SHOWN) {
            let place = format!("on {} for {}", printable(worker), format_duration(since.elapsed()));
            message += &format!("\n{state} {} {}", printable(name), dim.apply_to(place));
        }
        if self.running.len() > RUNNING_SHOWN {
            message += &format!("\nand {} more", self.running.len() - RUNNING_SHOWN);
        }
        if let Some(explanation) = &self.explanation {
            message += &format!("\n{explanation}");
        }
        bar.set_length(run.counts.total().into());
        bar.set_position(run.counts.finished().into());
        bar.set_prefix(super::counts(&run.counts));
        bar.set_message(message);
        bar.tick();
    }

    fn say(&self, line: String) {
        match &self.bar {
            Some(bar) => bar.suspend(|| self.channel.say(line)),
            None => self.channel.say(line),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
