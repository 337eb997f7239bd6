//! A stand-in's connection to its worker. It copies the task's log, which also shows whether the worker is there, and
//! asks for kills.

use super::Allocation;
use super::failure_detector::Observation;
use super::stand_in::Event;
use crate::messages::*;
use crate::network::dial;
use crate::worker::ABANDONED;
use finback_rpc::{Connection, Peer, Processors, Request};
use std::convert::Infallible;
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LOG_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A worker answers from several threads, so one answer may overtake another by this much.
const REORDER_TIMEOUT: Duration = Duration::from_secs(2);
/// A Java worker writes its log up to a second late, so the log is read for this long after the task's end.
const LOG_LAG: Duration = Duration::from_millis(1200);
const LINES_PER_REQUEST: u32 = 10_000;

/// What the stand-in currently asks of its link.
#[derive(Clone, Default)]
pub struct LinkControl {
    pub log_path: Option<String>,
    pub kill: bool,
    pub has_ended: bool,
}

pub struct WorkerLink {
    allocation: Allocation,
    lines_copied: u32,
    /// How many more lines are requested one by one, to find a line that the worker fails to send.
    single_lines: u32,
    passwords: Vec<String>,
    events: mpsc::Sender<Event>,
    control: watch::Receiver<LinkControl>,
}

enum LogReply {
    Lines(String),
    /// The worker answers other requests, but not this one. A Java worker fails on a line of over 64 KiB that has
    /// fewer characters than that.
    Unsendable,
    Silent,
}

impl WorkerLink {
    pub fn new(
        allocation: Allocation,
        passwords: Vec<String>,
        events: mpsc::Sender<Event>,
        control: watch::Receiver<LinkControl>,
    ) -> Self {
        Self { allocation, lines_copied: 0, single_lines: 0, passwords, events, control }
    }

    /// Keeps a connection to the worker until the task has ended, and returns whether the whole log was copied.
    pub async fn run(mut self, first: Connection<TcpStream>) -> bool {
        let processors = Processors::new().ordered(
            Killed::CODE,
            |events: mpsc::Sender<Event>, request: Request| async move {
                if let Some(killed) = Killed::decode(&request.message.body) {
                    let _ = events.send(Event::Killed(killed.status)).await;
                }
            },
        );
        let mut connection = Ok(first);
        loop {
            let observation = match connection {
                Ok(connection) => {
                    self.observe(Observation::Connected).await;
                    let peer = connection.peer();
                    tokio::select! {
                        _ = connection.serve(processors.clone(), self.events.clone()) => Observation::Disconnected,
                        never = send_kills(&peer, self.allocation.id, self.control.clone()) => match never {},
                        is_whole = self.follow_log(&peer) => return is_whole,
                    }
                }
                Err(_) if self.control.borrow().has_ended => return false,
                Err(ErrorKind::ConnectionRefused) => Observation::Refused,
                Err(_) => Observation::Unreachable,
            };
            self.observe(observation).await;
            sleep(POLL_INTERVAL).await;
            connection = dial(&self.allocation.worker).await.map_err(|error| error.kind());
        }
    }

    /// Copies the log until the task has ended, and returns whether the copy is complete.
    async fn follow_log(&mut self, worker: &Peer) -> bool {
        let mut ended_at = None;
        loop {
            let LinkControl { log_path, has_ended, .. } = self.control.borrow_and_update().clone();
            let asked_at = Instant::now();
            if has_ended {
                ended_at.get_or_insert(asked_at);
            }
            let new_lines = match log_path {
                Some(path) => self.copy(worker, &path).await,
                None => Some(0),
            };
            match (new_lines, ended_at) {
                (Some(1..), _) => {}
                (None, Some(_)) => return false,
                (Some(0), Some(ended_at)) if asked_at >= ended_at + LOG_LAG => return true,
                (Some(0), Some(ended_at)) => sleep_until(ended_at + LOG_LAG).await,
                (_, None) => {
                    let _ = timeout(POLL_INTERVAL, self.control.changed()).await;
                }
            }
        }
    }

    /// Prints the log's next lines, and returns their number, or `None` if the worker did not answer.
    async fn copy(&mut self, worker: &Peer, path: &str) -> Option<u32> {
        let text = loop {
            let limit = if self.single_lines > 0 { 1 } else { LINES_PER_REQUEST };
            match self.ask(worker, path, limit).await {
                LogReply::Silent => return None,
                LogReply::Unsendable if limit > 1 => self.single_lines = LINES_PER_REQUEST,
                LogReply::Unsendable => {
                    self.single_lines = 0;
                    break "[finback: the worker cannot send this line]\r\n".into();
                }
                LogReply::Lines(text) => {
                    self.single_lines = self.single_lines.saturating_sub(1);
                    break text;
                }
            }
        };
        let before = self.lines_copied;
        for line in text.split_terminator("\r\n") {
            self.lines_copied += 1;
            let mut masked = line.to_owned();
            for password in &self.passwords {
                masked = masked.replace(password, "***");
            }
            println!("{masked}");
            if line.starts_with("[ERROR]") && line.ends_with(ABANDONED) {
                let _ = self.events.send(Event::Abandoned).await;
            }
        }
        Some(self.lines_copied - before)
    }

    /// Requests lines of the log. An overdue request stays open, since a late answer is as good as any, and shows
    /// that the worker lives.
    async fn ask(&self, worker: &Peer, path: &str, limit: u32) -> LogReply {
        let overdue_after = LOG_REQUEST_TIMEOUT.min(self.allocation.lost_after / 3);
        let mut request = pin!(self.request_lines(worker, path, limit));
        let as_reply = |text: Option<String>| text.map_or(LogReply::Silent, LogReply::Lines);
        if let Ok(text) = timeout(overdue_after, &mut request).await {
            return as_reply(text);
        }
        self.observe(Observation::LogUnanswered).await;
        tokio::select! {
            biased;
            text = &mut request => as_reply(text),
            probe = timeout(self.allocation.lost_after, self.request_lines(worker, path, 0)) => match probe {
                Ok(Some(_)) => {
                    timeout(REORDER_TIMEOUT.min(overdue_after), request).await.map_or(LogReply::Unsendable, as_reply)
                }
                Ok(None) | Err(_) => LogReply::Silent,
            },
        }
    }

    async fn request_lines(&self, worker: &Peer, path: &str, limit: u32) -> Option<String> {
        let request = LogLinesRequest { path: path.into(), skip_line_num: self.lines_copied, limit };
        let reply = worker.call(request.encode(), Duration::MAX).await.ok()?;
        self.observe(Observation::LogAnswered).await;
        LogLines::decode(&reply).map(|lines| lines.msg)
    }

    async fn observe(&self, observation: Observation) {
        let _ = self.events.send(Event::Observation(observation)).await;
    }
}

/// Sends the kill again and again once it is wanted, since a worker says nothing of a task that it has yet to read.
/// This runs beside the requests for the log, so that none of them delays a kill.
async fn send_kills(worker: &Peer, id: TaskId, mut control: watch::Receiver<LinkControl>) -> Infallible {
    loop {
        if control.wait_for(|control| control.kill).await.is_ok() {
            let _ = worker.try_notify(Kill { task_instance_id: id }.encode());
        }
        sleep(POLL_INTERVAL).await;
    }
}
