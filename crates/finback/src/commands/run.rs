//! `finback run`: a master and a worker in this process, for one run.

use super::start::Inputs;
use super::steer::conclude;
use super::worker::Offer;
use crate::Exit;
use crate::arguments::{absolute_dir, data_folder};
use crate::client::{Client, Target};
use crate::local_needs::{LocalNeeds, check_fits};
use crate::local_runs::{self, LocalRun, LocalRuns};
use crate::signals::{Signals, is_ignored};
use crate::ui::watch::{Show, watch};
use crate::ui::{self, Channel, shell_word};
use crate::workflow_file::SourceFile;
use anyhow::Context;
use finback_api::{CancelQuery, RetryQuery, StatusQuery, Submission};
use finback_core::{RunId, RunState, random_u64};
use finback_master::{Config, Handle, InUse, Master, Opened};
use finback_wire::Timing;
use finback_worker::agent::{self, MasterAddress, Mode};
use finback_workflow::{Workflow, limits, nearest};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;
use tokio::net::UnixListener;
use tokio::signal::unix::SignalKind;
use tokio::sync::mpsc;

/// Master and worker live and die together, so silence means Ctrl-Z or a closed laptop, and nothing is lost by it.
const NEVER: Duration = limits::DURATION;
const LAST_NEWS_TIMEOUT: Duration = Duration::from_secs(5);
const RESUMING_HEARTBEAT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Run {
    /// A workflow file in YAML or Python, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// How many tasks run at once [default: the number of CPUs]
    #[arg(long, env = "FINBACK_SLOTS", value_name = "N")]
    slots: Option<u32>,
    /// Go on with this file's latest run: tasks that succeeded are kept, and the rest run as the file now stands
    #[arg(long)]
    resume: bool,
    /// With --resume, also rerun this task and all below it, even if they succeeded
    #[arg(long, value_name = "TASK", requires = "resume")]
    from: Option<String>,
    /// Run tasks here even if their `on`, `user`, `cpus`, `memory` or `gpus` ask for other workers
    #[arg(long)]
    ignore_labels: bool,
    /// The ids of the GPUs to hand out through CUDA_VISIBLE_DEVICES, such as 0,1
    #[arg(long, env = "FINBACK_GPUS", value_name = "IDS", value_delimiter = ',')]
    gpus: Vec<String>,
    /// A user that tasks may ask to run as, if you are root; repeat it for more
    #[arg(long = "allow-user", value_name = "NAME", value_delimiter = ',')]
    allowed_users: Vec<String>,
    /// The size of a pool that tasks name; repeat it for more [default: 1]
    #[arg(long = "pool", value_name = "NAME=N", value_parser = pool_size)]
    pools: Vec<(String, u32)>,
    /// Print the run's status as JSON at its end
    #[arg(long)]
    json: bool,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let source = SourceFile::read(&self.file)?;
        let workflow = source.parse()?;
        if let Some(name) = &self.from {
            check_has_task(&workflow, name)?;
        }
        let mut needs = LocalNeeds::of(&workflow, &source.folder)?;
        let home = absolute_dir(&source.folder)?;
        let mut submission =
            Submission { ignore_labels: self.ignore_labels, quiet: true, ..self.inputs.submission(&source)? };
        let dir = submission.dir.get_or_insert(home);
        anyhow::ensure!(Path::new(dir).is_dir(), "there is no folder {dir} for the tasks to work in");
        let offer = Offer {
            slots: self.slots,
            gpus: self.gpus.clone(),
            allowed_users: self.allowed_users.clone(),
            min_free_memory: Some(0),
            min_free_disk: Some(0),
            ..Offer::default()
        };
        let profile = offer.profile()?;
        if self.ignore_labels {
            for called in &mut needs.called {
                called.accept_anyone();
            }
        } else {
            for workflow in needs.called.iter().chain([&workflow]) {
                check_fits(workflow, &profile)?;
            }
        }
        let calls_others = !needs.called.is_empty();
        let withheld = needs.secrets.keys().cloned().collect();

        let data = data_folder(None)?;
        let runs = LocalRuns::in_data_folder(&data);
        let uses_cache = needs.uses_cache;
        let mut hang_up = vec![SignalKind::terminate(), SignalKind::interrupt()];
        hang_up
            .extend([SignalKind::hangup(), SignalKind::quit()].into_iter().filter(|&kind| !is_ignored(kind)));
        let mut stop = Signals::of(&hang_up)?;
        let (local, master) = if self.resume {
            let local = runs.latest_of(&self.file).with_context(|| {
                format!("{} has no run to resume; leave out --resume", self.file.display())
            })?;
            let master = reopen(&local, submission)?;
            needs.lend(&master.handle(), &self.pools, &data).await?;
            // Nothing may start on the strength of results that are about to be replaced.
            if self.from.is_some() {
                master.handle().runs.cancel(local.id, CancelQuery { force: true }, None).await?;
            }
            (local, master)
        } else {
            workflow.bind(&submission.params)?;
            let (local, opened) = open_new(&runs, &self.file, uses_cache)?;
            let master = opened.start(config(Timing::default().heartbeat))?;
            needs.lend(&master.handle(), &self.pools, &data).await?;
            master.handle().runs.submit(Some(local.id), submission).await?;
            (local, master)
        };
        local.mark_started(calls_others)?;

        let handle = master.handle();
        let router = finback_web::private_router(master.handle());
        let listener = local.with_socket(|path| {
            let _ = std::fs::remove_file(path);
            UnixListener::bind(path)
        })?;
        let api = tokio::spawn(finback_web::serve_owner(listener, router.clone()));
        let client = Client::new(Target::InProcess(router));
        let (orders, inbox) = mpsc::channel(2);
        let link = MasterAddress::Local(Box::new(move || handle.workers.connect_local()));
        let mut worker = tokio::spawn(agent::run(
            agent::Config {
                withheld,
                python: Some(python_folder(&data)),
                ..offer.config(local.worker_folder(), link)?
            },
            inbox,
        ));

        let channel = if self.json { Channel::Stderr } else { Channel::Stdout };
        let handle = master.handle();
        let began = jiff::Timestamp::now();
        let mut following = pin!(async {
            if self.resume {
                resume(
                    &handle,
                    local.id,
                    RetryQuery { latest: calls_others, from: self.from.clone(), ..RetryQuery::default() },
                )
                .await?;
            }
            watch(&client, local.id, Show::Everything(channel), self.resume.then_some(began)).await
        });
        let mut interrupted = false;
        let summary = loop {
            tokio::select! {
                summary = &mut following => break summary?,
                outcome = &mut worker => {
                    outcome??;
                    // It leaves after a second Ctrl-C, and may be done just before the run's end shows.
                    let ending = tokio::time::timeout(LAST_NEWS_TIMEOUT, &mut following).await;
                    break ending.context("the tasks were killed, but have not all ended; go on with --resume")??;
                }
                () = stop.next() => {
                    if std::mem::replace(&mut interrupted, true) {
                        handle.runs.cancel(local.id, CancelQuery { force: true }, None).await?;
                        let _ = orders.try_send(Mode::Killing);
                    } else {
                        ui::note("\rstopping the tasks; Ctrl-C again kills them");
                        handle.runs.cancel(local.id, CancelQuery::default(), None).await?;
                    }
                }
            }
        };

        if !worker.is_finished() {
            let _ = orders.try_send(Mode::Draining);
            worker.await??;
        }
        let again = format!("finback run {} --resume", shell_word(&self.file.to_string_lossy()));
        let exit = conclude(&client, &summary, &again, channel, self.json).await;
        api.abort();
        master.stop().await;
        exit
    }
}

/// An item's name is checked only as far as its task.
fn check_has_task(workflow: &Workflow, name: &str) -> anyhow::Result<()> {
    let names = || workflow.tasks.iter().map(|task| &*task.name);
    let hint = nearest(name, names()).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
    let names_it =
        |task| name.strip_prefix(task).is_some_and(|rest| rest.is_empty() || rest.starts_with('['));
    anyhow::ensure!(names().any(names_it), "the file has no task `{name}`{hint}");
    Ok(())
}

fn pool_size(text: &str) -> Result<(String, u32), String> {
    let size = text
        .rsplit_once('=')
        .and_then(|(name, size)| Some((name.to_owned(), size.parse().ok().filter(|&size| size > 0)?)));
    size.ok_or_else(|| "write it as NAME=N, with N of 1 or more".into())
}

fn config(heartbeat: Duration) -> Config {
    Config {
        timing: Timing { heartbeat, unreachable_after: NEVER },
        lease: NEVER,
        kinds: crate::kinds::all(),
    }
}

/// Each run has a database of its own, so it takes over the cache of the file's latest.
fn open_new(runs: &LocalRuns, file: &Path, uses_cache: bool) -> anyhow::Result<(LocalRun, Opened)> {
    let latest = uses_cache.then(|| runs.latest_of(file)).flatten();
    let local = runs.create(file, RunId::from_bits(random_u64()))?;
    let mut opened = Opened::new(local.folder.clone())?;
    if let Some(latest) = latest
        && let Err(error) = opened.adopt_cache(&latest.folder, jiff::Timestamp::now() - local_runs::KEPT_FOR)
    {
        ui::note(format_args!("the cache of run {} cannot be used: {error}", latest.id));
    }
    Ok((local, opened))
}

/// All runs share their environments. No worker lives long enough to sweep them, so each run does.
fn python_folder(data: &Path) -> PathBuf {
    let folder = data.join("python");
    if folder.exists() {
        let root = finback_python::Root::new(folder.clone());
        tokio::task::spawn_blocking(move || root.sweep(finback_python::Root::KEPT_FOR));
    }
    folder
}

fn reopen(local: &LocalRun, submission: Submission) -> anyhow::Result<Master> {
    let mut opened = Opened::new(local.folder.clone()).map_err(|error| {
        if error.is::<InUse>() {
            anyhow::anyhow!("run {0} is still going; follow it with `finback wait {0}`", local.id)
        } else {
            error
        }
    })?;
    if opened.redefine(local.id, submission, crate::kinds::all())? {
        ui::note("the file has changed: tasks that succeeded are kept, and the rest run as it now stands");
    }
    opened.start(config(RESUMING_HEARTBEAT))
}

/// Reruns what did not succeed, once it is known what became of the tasks that a killed `finback run` left.
async fn resume(master: &Handle, run: RunId, retry: RetryQuery) -> anyhow::Result<()> {
    let summary = async || anyhow::Ok(master.runs.status(run, StatusQuery::first(0, None)).await?.summary);
    let mut first_heard = None;
    while let state @ (RunState::Running | RunState::Cancelling) = summary().await?.state {
        // A worker sends all that it has between registering and its next heartbeat.
        let heard = master
            .workers
            .list()
            .await?
            .into_iter()
            .find(|worker| worker.address.is_some())
            .map(|worker| worker.last_heartbeat);
        first_heard = first_heard.or(heard);
        if state == RunState::Running && heard != first_heard {
            break;
        }
        tokio::time::sleep(RESUMING_HEARTBEAT / 4).await;
    }
    let counts = summary().await?.counts;
    if counts.failed + counts.cancelled == 0 && retry.from.is_none() {
        return Ok(());
    }
    match master.runs.retry(run, retry).await {
        // Its only failures are allowed ones.
        Err(why) if why.code().http_status() == 409 && summary().await?.state == RunState::Running => {
            ui::note(why);
        }
        outcome => drop(outcome?),
    }
    Ok(())
}
