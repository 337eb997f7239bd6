//! The process of a `dolphin` task, which lives as long as the remote one.

use super::dispatch::{Attempt, TaskFields};
use super::failure_detector::{FailureDetector, Observation};
use super::link::{LinkControl, WorkerLink};
use super::{
    Allocation, CLAIM, Claim, RELEASE, REPORT, VIEW, WorkerReport, WorkerView, local_options, presence_lock,
    socket,
};
use crate::messages::*;
use crate::network::dial;
use anyhow::{Context as _, bail, ensure};
use finback_protocol::{from_json, to_json};
use finback_rpc::{Connection, Message, Peer, Processors, Request};
use finback_worker::clock;
use finback_worker::launcher::TIMEOUT_VARIABLE;
use finback_workflow::Variables;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;
use tokio::net::{TcpStream, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REDIAL_HUB_AFTER: Duration = Duration::from_millis(200);
const PLACE_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(2);
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Event {
    Report(Box<WorkerReport>),
    Observation(Observation),
    Killed(Status),
    /// The log says that the worker has given the task up.
    Abandoned,
}

enum RemoteOutcome {
    Result(Box<TaskResult>),
    Rejected,
    Killed,
    Lost(&'static str),
}

struct StandIn {
    socket: PathBuf,
    hub: Peer,
    stop: Signal,
    sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
}

/// Runs the task on a DolphinScheduler worker, and waits for its result.
pub async fn run(fields: TaskFields, outputs: &mut Variables) -> anyhow::Result<()> {
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let attempt = Attempt {
        run: variable("FINBACK_RUN")?.parse()?,
        task: variable("FINBACK_TASK")?,
        scheduled_at: wall_clock(&variable("FINBACK_SCHEDULED_AT")?)?,
        timeout: variable(TIMEOUT_VARIABLE)
            .ok()
            .and_then(|seconds| seconds.parse().ok())
            .map(Duration::from_secs),
    };
    let run_folder = PathBuf::from(variable("FINBACK_RUN_DIR")?);
    // The run's folder lies two levels below the data folder, and an attempt's own folder three.
    let data_folders = run_folder.ancestors().skip(2).take(2);
    let found = data_folders.filter_map(|folder| socket(folder).ok()).find(|(_, path)| path.exists());
    let (_spool, socket) = found
        .context("a `dolphin` task runs only through `finback dolphin bridge`, which this worker is not")?;
    let (sender, events) = mpsc::channel(16);
    let hub = reach_hub(&socket, &sender).await;
    let mut stand_in = StandIn { socket, hub, stop: signal(SignalKind::terminate())?, sender, events };

    let (outcome, worker, declared) = loop {
        let (allocation, connection) = stand_in.find_worker().await?;
        let (dispatch, declared) = fields.dispatch(&allocation, &attempt, jiff::Timestamp::now())?;
        let _presence = presence_lock(allocation.id).context("cannot make a socket")?;
        // A task is never sent twice, since a Java worker would run it twice.
        connection.peer().try_notify(dispatch.encode())?;
        println!("[finback: sent to {} as the task instance {}]", allocation.worker, allocation.id);
        match stand_in.follow(&allocation, connection, fields.passwords()).await {
            RemoteOutcome::Rejected => {
                println!("[finback: {} is full, and has rejected it]", allocation.worker);
            }
            outcome => break (outcome, allocation.worker, declared),
        }
    };
    if let RemoteOutcome::Lost(why) = outcome {
        bail!("outcome unknown: the worker at {worker} {why}");
    }
    let _ = stand_in.hub.call(Message::new(RELEASE, ""), CALL_TIMEOUT).await;
    let RemoteOutcome::Result(result) = outcome else { bail!("it was killed on {worker}") };
    let pool = Property::list(result.var_pool.as_deref())
        .context("the worker's varPool is no list of parameters")?;
    let collected = declared.collect(&pool);
    if collected.is_complete {
        outputs.extend(collected.values);
    }
    ensure!(result.status != Status::Kill, "it was killed on {worker}");
    ensure!(matches!(result.status, Status::Success | Status::ForcedSuccess), "it failed on {worker}");
    ensure!(
        collected.is_complete,
        "it ran to its end, but the worker at {worker} lost its outputs; run it again, or give them with `finback mark --output`"
    );
    Ok(())
}

fn wall_clock(rfc_3339: &str) -> anyhow::Result<jiff::civil::DateTime> {
    let pieces = jiff::fmt::temporal::Pieces::parse(rfc_3339)?;
    Ok(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
}

/// Connects to the hub, waiting for as long as the bridge is being restarted.
async fn reach_hub(socket: &Path, events: &mpsc::Sender<Event>) -> Peer {
    let stream = loop {
        match UnixStream::connect(socket).await {
            Ok(stream) => break stream,
            Err(_) => sleep(REDIAL_HUB_AFTER).await,
        }
    };
    let processors = Processors::new().ordered(
        REPORT,
        |events: mpsc::Sender<Event>, Request { message, responder }| async move {
            if let Ok(report) = from_json(&message.body)
                && events.try_send(Event::Report(report)).is_ok()
            {
                responder.reply("");
            }
        },
    );
    let connection = Connection::new(stream, local_options());
    let peer = connection.peer();
    tokio::spawn(connection.serve(processors, events.clone()));
    peer
}

/// Asks the hub for a place on a worker, and reconnects to the hub if need be.
async fn claim(
    hub: &mut Peer,
    claim: &Claim,
    socket: &Path,
    events: &mpsc::Sender<Event>,
) -> Option<Allocation> {
    loop {
        match hub.call(Message::new(CLAIM, to_json(claim)), Duration::MAX).await {
            Ok(allocation) => return from_json(&allocation).ok().flatten(),
            Err(_) => {
                sleep(REDIAL_HUB_AFTER).await;
                *hub = reach_hub(socket, events).await;
            }
        }
    }
}

impl StandIn {
    async fn find_worker(&mut self) -> anyhow::Result<(Allocation, Connection<TcpStream>)> {
        let search = async {
            let mut unreachable = Vec::new();
            let mut has_explained = false;
            loop {
                let request = Claim::New { except: unreachable.clone() };
                let mut claimed = pin!(claim(&mut self.hub, &request, &self.socket, &self.sender));
                let allocation = match timeout(EXPLAIN_WAIT_AFTER, &mut claimed).await {
                    Ok(allocation) => allocation,
                    Err(_) => {
                        if !has_explained {
                            has_explained = true;
                            println!("[finback: waiting for a DolphinScheduler worker to have room]");
                        }
                        claimed.await
                    }
                };
                let Some(allocation) = allocation else {
                    if !has_explained {
                        has_explained = true;
                        println!("[finback: waiting, since no DolphinScheduler worker is there to take it]");
                    }
                    sleep(PLACE_AGAIN_AFTER).await;
                    unreachable.clear();
                    continue;
                };
                match dial(&allocation.worker).await {
                    Ok(connection) => return (allocation, connection),
                    Err(error) if !has_explained => {
                        println!("[finback: cannot reach {}: {error}]", allocation.worker);
                    }
                    Err(_) => {}
                }
                unreachable.push(allocation.worker);
            }
        };
        tokio::select! {
            biased;
            _ = self.stop.recv() => bail!("it was stopped before any worker had it"),
            found = search => Ok(found),
        }
    }

    /// Follows a dispatched task until it has ended, was rejected or is lost.
    async fn follow(
        &mut self,
        allocation: &Allocation,
        connection: Connection<TcpStream>,
        passwords: Vec<String>,
    ) -> RemoteOutcome {
        let mut detector = FailureDetector::new(allocation.lost_after, clock::now());
        let control = watch::Sender::new(LinkControl::default());
        let mut link = JoinSet::new();
        link.spawn(
            WorkerLink::new(allocation.clone(), passwords, self.sender.clone(), control.subscribe())
                .run(connection),
        );
        let mut reconnecting = JoinSet::new();
        let mut hint_at = Some(Instant::now() + CALL_TIMEOUT);
        let outcome = loop {
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => match event {
                    Event::Report(report) => match *report {
                        _ if report.task_and_sender().0 != allocation.id => {}
                        WorkerReport::Reject(_) if control.borrow().kill => return RemoteOutcome::Killed,
                        WorkerReport::Reject(_) => return RemoteOutcome::Rejected,
                        WorkerReport::Running(running) => {
                            detector.note(Observation::Report, clock::now());
                            control.send_modify(|control| control.log_path = running.log_path);
                        }
                        WorkerReport::Result(notice) if notice.status == Status::DelayExecution => {}
                        WorkerReport::Result(result) => {
                            control.send_modify(|control| {
                                if result.log_path.is_some() {
                                    control.log_path = result.log_path.clone();
                                }
                            });
                            break RemoteOutcome::Result(Box::new(result));
                        }
                    },
                    Event::Killed(Status::Kill | Status::Success) => break RemoteOutcome::Killed,
                    Event::Abandoned => return RemoteOutcome::Lost("has left ZooKeeper, and stopped it"),
                    Event::Observation(observation) => detector.note(observation, clock::now()),
                    Event::Killed(_) => {}
                },
                _ = self.stop.recv() => control.send_modify(|control| control.kill = true),
                () = self.hub.closed(), if reconnecting.is_empty() => {
                    let mut hub = self.hub.clone();
                    let again = Claim::Again(allocation.clone());
                    let socket = self.socket.clone();
                    let events = self.sender.clone();
                    reconnecting.spawn(async move {
                        claim(&mut hub, &again, &socket, &events).await.map(|_| hub)
                    });
                }
                Some(Ok(Some(hub))) = reconnecting.join_next() => {
                    self.hub = hub;
                    detector.note(Observation::HubReturned, clock::now());
                }
                () = sleep(CHECK_INTERVAL) => {}
            }
            if hint_at.take_if(|at| *at <= Instant::now()).is_some() && control.borrow().log_path.is_none() {
                println!(
                    "[finback: no word yet; it may be in the worker's queue, or the worker cannot reach {}]",
                    allocation.master
                );
            }
            if reconnecting.is_empty()
                && let Some(why) = self.confirm_loss(&mut detector).await
            {
                return RemoteOutcome::Lost(why);
            }
        };
        control.send_modify(|control| {
            control.has_ended = true;
            control.kill = false;
        });
        let last_lines = async {
            loop {
                tokio::select! {
                    is_whole = link.join_next() => return matches!(is_whole, Some(Ok(true))),
                    _ = self.events.recv() => {}
                }
            }
        };
        if !timeout(LAST_LINES_TIMEOUT, last_lines).await.unwrap_or_default() {
            let path = control.borrow().log_path.clone().unwrap_or_default();
            println!("[finback: this log may lack its end; the whole is {path} on {}]", allocation.worker);
        }
        outcome
    }

    /// Returns why the task is lost, if it is. The hub is asked first, since a worker that is slow to answer for this
    /// task may be reporting on others, which only the hub hears.
    async fn confirm_loss(&self, detector: &mut FailureDetector) -> Option<&'static str> {
        detector.verdict(clock::now())?;
        let reply = self.hub.call(Message::new(VIEW, ""), CALL_TIMEOUT).await;
        if let Some(WorkerView { heard_at, is_queued }) = reply.ok().and_then(|reply| from_json(&reply).ok())
        {
            if let Some(at) = heard_at {
                detector.note(Observation::HeardAt(at), clock::now());
            }
            if is_queued {
                detector.note(Observation::Queued, clock::now());
            }
        }
        detector.verdict(clock::now()).filter(|_| self.events.is_empty())
    }
}
