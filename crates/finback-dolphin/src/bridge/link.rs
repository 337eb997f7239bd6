//! A stand-in's connection to its worker. It copies the task's log, which also shows whether the worker is there, and
//! asks for kills.

use super::Seat;
use super::stand_in::Event;
use super::vigil::Sign;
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
/// A Java worker writes its log up to a second late.
const LOG_LAG: Duration = Duration::from_millis(1200);
const LINES_PER_REQUEST: u32 = 10_000;

/// What the link is to do.
#[derive(Clone, Default)]
pub struct Wishes {
    pub log_path: Option<String>,
    pub kill: bool,
    pub has_ended: bool,
}

pub struct WorkerLink {
    seat: Seat,
    lines_copied: u32,
    /// How many more are asked for one by one, to find one that the worker chokes on.
    single_lines: u32,
    passwords: Vec<String>,
    events: mpsc::Sender<Event>,
    wishes: watch::Receiver<Wishes>,
}

enum Answer {
    Lines(String),
    /// It answers other requests. A Java worker fails on a line of over 64 KiB that has fewer characters than that.
    Choked,
    Silent,
}

impl WorkerLink {
    pub fn new(
        seat: Seat,
        passwords: Vec<String>,
        events: mpsc::Sender<Event>,
        wishes: watch::Receiver<Wishes>,
    ) -> Self {
        Self { seat, lines_copied: 0, single_lines: 0, passwords, events, wishes }
    }

    /// Returns after the task's end, and says whether it has the whole log.
    pub async fn keep_up(mut self, first: Connection<TcpStream>) -> bool {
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
            let sign = match connection {
                Ok(connection) => {
                    self.tell(Sign::Connected).await;
                    let peer = connection.peer();
                    tokio::select! {
                        _ = connection.serve(processors.clone(), self.events.clone()) => Sign::Disconnected,
                        never = send_kills(&peer, self.seat.id, self.wishes.clone()) => match never {},
                        is_whole = self.follow_log(&peer) => return is_whole,
                    }
                }
                Err(_) if self.wishes.borrow().has_ended => return false,
                Err(ErrorKind::ConnectionRefused) => Sign::Refused,
                Err(_) => Sign::Unreachable,
            };
            self.tell(sign).await;
            sleep(POLL_INTERVAL).await;
            connection = dial(&self.seat.worker).await.map_err(|error| error.kind());
        }
    }

    async fn follow_log(&mut self, worker: &Peer) -> bool {
        let mut ended_at = None;
        loop {
            let Wishes { log_path, has_ended, .. } = self.wishes.borrow_and_update().clone();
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
                (_, None) => drop(timeout(POLL_INTERVAL, self.wishes.changed()).await),
            }
        }
    }

    /// Gives the number of new lines, or `None` if there was no answer.
    async fn copy(&mut self, worker: &Peer, path: &str) -> Option<u32> {
        let text = loop {
            let limit = if self.single_lines > 0 { 1 } else { LINES_PER_REQUEST };
            match self.ask(worker, path, limit).await {
                Answer::Silent => return None,
                Answer::Choked if limit > 1 => self.single_lines = LINES_PER_REQUEST,
                Answer::Choked => {
                    self.single_lines = 0;
                    break "[finback: the worker cannot send this line]\r\n".into();
                }
                Answer::Lines(text) => {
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

    /// A request that is overdue stays open, since a late answer is as good as any, and shows that the worker lives.
    async fn ask(&self, worker: &Peer, path: &str, limit: u32) -> Answer {
        let overdue_after = LOG_REQUEST_TIMEOUT.min(self.seat.lost_after / 3);
        let mut request = pin!(self.request_lines(worker, path, limit));
        let as_answer = |text: Option<String>| text.map_or(Answer::Silent, Answer::Lines);
        if let Ok(text) = timeout(overdue_after, &mut request).await {
            return as_answer(text);
        }
        self.tell(Sign::LogUnanswered).await;
        tokio::select! {
            biased;
            text = &mut request => as_answer(text),
            probe = timeout(self.seat.lost_after, self.request_lines(worker, path, 0)) => match probe {
                Ok(Some(_)) => {
                    timeout(REORDER_TIMEOUT.min(overdue_after), request).await.map_or(Answer::Choked, as_answer)
                }
                Ok(None) | Err(_) => Answer::Silent,
            },
        }
    }

    async fn request_lines(&self, worker: &Peer, path: &str, limit: u32) -> Option<String> {
        let request = LogLinesRequest { path: path.into(), skip_line_num: self.lines_copied, limit };
        let reply = worker.call(request.encode(), Duration::MAX).await.ok()?;
        self.tell(Sign::LogAnswered).await;
        LogLines::decode(&reply).map(|lines| lines.msg)
    }

    async fn tell(&self, sign: Sign) {
        let _ = self.events.send(Event::Sign(sign)).await;
    }
}

/// A kill is sent again and again, since a worker says nothing of a task that it has yet to read. It waits for no log.
async fn send_kills(worker: &Peer, id: TaskId, mut wishes: watch::Receiver<Wishes>) -> Infallible {
    loop {
        if wishes.wait_for(|wishes| wishes.kill).await.is_ok() {
            let _ = worker.try_notify(Kill { task_instance_id: id }.encode());
        }
        sleep(POLL_INTERVAL).await;
    }
}
