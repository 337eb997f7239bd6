//! The queue of work on finished runs, which only the store has, and how much of a run each job loads.
//!
//! One job is under way at a time, and its request follows a commit. So a run that is read back is as the engine last
//! left it, and is neither adopted twice nor deleted meanwhile.

use crate::outbox::Outbox;
use crate::store::{Load, Question, StoreRequest, Topic};
use crate::{RequestId, Retention, RunAction};
use finback_core::RunId;
use std::collections::VecDeque;

/// Past this many jobs, users' are refused. The memory that calls reserve bounds their own.
const MAX_WAITING: usize = 100_000;

pub enum Job {
    /// `tries` counts how often what was loaded had become outdated.
    Steer {
        request: RequestId,
        run: RunId,
        action: RunAction,
        tries: u32,
    },
    /// A task goes on with the run that it had called before.
    Resume {
        run: RunId,
        latest: bool,
        /// Set if a backfill takes the run over, to run it again from this task.
        from: Option<String>,
    },
    Expire {
        request: RequestId,
        retention: Retention,
    },
}

/// The first job is under way.
#[derive(Default)]
pub struct Reopenings(VecDeque<Job>);

impl Reopenings {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_WAITING
    }

    pub fn push(&mut self, job: Job, outbox: &mut Outbox) {
        if self.0.is_empty() {
            outbox.batch.store_requests.push(job.request());
        }
        self.0.push_back(job);
    }

    /// Takes the job that the store has answered, and begins the next.
    pub fn finish(&mut self, outbox: &mut Outbox) -> Option<Job> {
        let job = self.0.pop_front();
        if let Some(next) = self.0.front() {
            outbox.batch.store_requests.push(next.request());
        }
        job
    }
}

impl Job {
    fn request(&self) -> StoreRequest {
        let whole = |run| Load { run, only_record: false, with_callers: true, latest: false, from: None };
        let load = match *self {
            Self::Expire { retention, .. } => return StoreRequest::Expire(retention),
            Self::Resume { run, latest, ref from } => {
                Load { with_callers: false, latest, from: from.clone(), ..whole(run) }
            }
            Self::Steer { run, ref action, .. } => match action {
                // These change no finished run, so its record is enough for the reply.
                RunAction::Cancel { .. } | RunAction::Release => Load { only_record: true, ..whole(run) },
                RunAction::Retry(query) => {
                    Load { latest: query.latest, from: query.from.clone(), ..whole(run) }
                }
                RunAction::Override(_) => whole(run),
            },
        };
        StoreRequest::Read(Question(Topic::Run(load)))
    }
}
