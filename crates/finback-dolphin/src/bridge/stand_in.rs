//! The process of a `dolphin` task, which lives as long as the remote one.

use super::link::{Wishes, WorkerLink};
use super::order::{Attempt, Order};
use super::vigil::{Sign, Vigil};
use super::{CLAIM, Claim, NEWS, News, RELEASE, Seat, VIEW, WorkerView, badge, local, socket};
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

const LOOK_EVERY: Duration = Duration::from_millis(500);
const REDIAL_HUB_AFTER: Duration = Duration::from_millis(200);
const PLACE_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(2);
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Event {
    News(Box<News>),
    Sign(Sign),
    Killed(Status),
    /// The log says that the worker has given the task up.
    Abandoned,
}

enum Ending {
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

pub async fn run(order: Order, outputs: &mut Variables) -> anyhow::Result<()> {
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

    let (ending, worker, declared) = loop {
        let (seat, connection) = stand_in.find_worker().await?;
        let (dispatch, declared) = order.dispatch(&seat, &attempt, jiff::Timestamp::now())?;
        let _badge = badge(seat.id).context("cannot make a socket")?;
        // A task is never sent twice, since a Java worker would run it twice.
        connection.peer().try_notify(dispatch.encode())?;
        println!("[finback: sent to {} as the task instance {}]", seat.worker, seat.id);
        match stand_in.follow(&seat, connection, order.passwords()).await {
            Ending::Rejected => println!("[finback: {} is full, and has rejected it]", seat.worker),
            ending => break (ending, seat.worker, declared),
        }
    };
    if let Ending::Lost(why) = ending {
        bail!("outcome unknown: the worker at {worker} {why}");
    }
    let _ = stand_in.hub.call(Message::new(RELEASE, ""), CALL_TIMEOUT).await;
    let Ending::Result(result) = ending else { bail!("it was killed on {worker}") };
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

/// Waits for a bridge that is being restarted.
async fn reach_hub(socket: &Path, events: &mpsc::Sender<Event>) -> Peer {
    let stream = loop {
        match UnixStream::connect(socket).await {
            Ok(stream) => break stream,
            Err(_) => sleep(REDIAL_HUB_AFTER).await,
        }
    };
    let processors = Processors::new().ordered(
        NEWS,
        |events: mpsc::Sender<Event>, Request { message, responder }| async move {
            if let Ok(news) = from_json(&message.body) {
                let _ = events.try_send(Event::News(news)).map(|()| responder.reply(""));
            }
        },
    );
    let connection = Connection::new(stream, local());
    let peer = connection.peer();
    tokio::spawn(connection.serve(processors, events.clone()));
    peer
}

/// Reaches the hub anew if need be.
async fn claim(hub: &mut Peer, claim: &Claim, socket: &Path, events: &mpsc::Sender<Event>) -> Option<Seat> {
    loop {
        match hub.call(Message::new(CLAIM, to_json(claim)), Duration::MAX).await {
            Ok(seat) => return from_json(&seat).ok().flatten(),
            Err(_) => {
                sleep(REDIAL_HUB_AFTER).await;
                *hub = reach_hub(socket, events).await;
            }
        }
    }
}

impl StandIn {
    async fn find_worker(&mut self) -> anyhow::Result<(Seat, Connection<TcpStream>)> {
        let search = async {
            let mut unreachable = Vec::new();
            let mut has_explained = false;
            loop {
                let request = Claim::New { except: unreachable.clone() };
                let mut claimed = pin!(claim(&mut self.hub, &request, &self.socket, &self.sender));
                let seat = match timeout(EXPLAIN_WAIT_AFTER, &mut claimed).await {
                    Ok(seat) => seat,
                    Err(_) => {
                        if !std::mem::replace(&mut has_explained, true) {
                            println!("[finback: waiting for a DolphinScheduler worker to have room]");
                        }
                        claimed.await
                    }
                };
                let Some(seat) = seat else {
                    if !std::mem::replace(&mut has_explained, true) {
                        println!("[finback: waiting, since no DolphinScheduler worker is there to take it]");
                    }
                    sleep(PLACE_AGAIN_AFTER).await;
                    unreachable.clear();
                    continue;
                };
                match dial(&seat.worker).await {
                    Ok(connection) => return (seat, connection),
                    Err(error) if !has_explained => {
                        println!("[finback: cannot reach {}: {error}]", seat.worker);
                    }
                    Err(_) => {}
                }
                unreachable.push(seat.worker);
            }
        };
        tokio::select! {
            biased;
            _ = self.stop.recv() => bail!("it was stopped before any worker had it"),
            found = search => Ok(found),
        }
    }

    async fn follow(
        &mut self,
        seat: &Seat,
        connection: Connection<TcpStream>,
        passwords: Vec<String>,
    ) -> Ending {
        let mut vigil = Vigil::new(seat.lost_after, clock::now());
        let wishes = watch::Sender::new(Wishes::default());
        let mut link = JoinSet::new();
        link.spawn(
            WorkerLink::new(seat.clone(), passwords, self.sender.clone(), wishes.subscribe())
                .keep_up(connection),
        );
        let mut returning = JoinSet::new();
        let mut hint_at = Some(Instant::now() + CALL_TIMEOUT);
        let ending = loop {
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => match event {
                    Event::News(news) => match *news {
                        _ if news.about().0 != seat.id => {}
                        News::Reject(_) if wishes.borrow().kill => return Ending::Killed,
                        News::Reject(_) => return Ending::Rejected,
                        News::Running(running) => {
                            vigil.note(Sign::Report, clock::now());
                            wishes.send_modify(|wishes| wishes.log_path = running.log_path);
                        }
                        News::Result(notice) if notice.status == Status::DelayExecution => {}
                        News::Result(result) => {
                            wishes.send_modify(|wishes| wishes.log_path = result.log_path.clone().or(wishes.log_path.take()));
                            break Ending::Result(Box::new(result));
                        }
                    },
                    Event::Killed(Status::Kill | Status::Success) => break Ending::Killed,
                    Event::Abandoned => return Ending::Lost("has left ZooKeeper, and stopped it"),
                    Event::Sign(sign) => vigil.note(sign, clock::now()),
                    Event::Killed(_) => {}
                },
                _ = self.stop.recv() => wishes.send_modify(|wishes| wishes.kill = true),
                () = self.hub.closed(), if returning.is_empty() => {
                    let (mut hub, again, socket, events) = (self.hub.clone(), Claim::Again(seat.clone()), self.socket.clone(), self.sender.clone());
                    returning.spawn(async move { claim(&mut hub, &again, &socket, &events).await.map(|_| hub) });
                }
                Some(Ok(Some(hub))) = returning.join_next() => {
                    self.hub = hub;
                    vigil.note(Sign::HubReturned, clock::now());
                }
                () = sleep(LOOK_EVERY) => {}
            }
            if hint_at.take_if(|at| *at <= Instant::now()).is_some() && wishes.borrow().log_path.is_none() {
                println!(
                    "[finback: no word yet; it may be in the worker's queue, or the worker cannot reach {}]",
                    seat.master
                );
            }
            if returning.is_empty()
                && let Some(why) = self.confirm_loss(&mut vigil).await
            {
                return Ending::Lost(why);
            }
        };
        wishes.send_modify(|wishes| (wishes.has_ended, wishes.kill) = (true, false));
        let last_lines = async {
            loop {
                tokio::select! {
                    is_whole = link.join_next() => return matches!(is_whole, Some(Ok(true))),
                    _ = self.events.recv() => {}
                }
            }
        };
        if !timeout(LAST_LINES_TIMEOUT, last_lines).await.unwrap_or_default() {
            let path = wishes.borrow().log_path.clone().unwrap_or_default();
            println!("[finback: this log may lack its end; the whole is {path} on {}]", seat.worker);
        }
        ending
    }

    /// A worker that is slow to answer for this task may be reporting on others, which only the hub hears.
    async fn confirm_loss(&self, vigil: &mut Vigil) -> Option<&'static str> {
        vigil.verdict(clock::now())?;
        let reply = self.hub.call(Message::new(VIEW, ""), CALL_TIMEOUT).await;
        if let Some(WorkerView { heard_at, is_queued }) = reply.ok().and_then(|reply| from_json(&reply).ok())
        {
            if let Some(at) = heard_at {
                vigil.note(Sign::HeardAt(at), clock::now());
            }
            if is_queued {
                vigil.note(Sign::Queued, clock::now());
            }
        }
        vigil.verdict(clock::now()).filter(|_| self.events.is_empty())
    }
}
