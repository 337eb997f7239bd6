//! What the worker keeps of a task, in a file of its own, until a day after its end.

use crate::messages::*;
use finback_core::{AttemptId, RunId, Ticket, random_u64};
use finback_workflow::Variables;
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const VERDICT_OUTPUT: &str = "verdict";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub master: String,
    /// Once the task has ended, only the ids are left in its context.
    pub context: Box<Context>,
    /// The id under which the keeper knows the task.
    pub attempt: AttemptId,
    /// The log's path also tells this task from one of another cluster with the same id.
    pub log_path: String,
    pub execute_path: Option<String>,
    pub start_time: Option<Date>,
    pub result: Option<(Verdict, Date)>,
    pub is_acknowledged: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub status: Status,
    pub process_id: u32,
    pub var_pool: Option<String>,
}

impl Verdict {
    pub fn of(status: Status) -> Self {
        Self { status, process_id: 0, var_pool: None }
    }

    pub fn from_outputs(outputs: &Variables) -> Option<Self> {
        serde_json::from_str(outputs.get(VERDICT_OUTPUT)?).ok()
    }

    pub fn into_outputs(self) -> serde_json::Result<Variables> {
        Ok([(VERDICT_OUTPUT.into(), serde_json::to_string(&self)?)].into())
    }
}

impl Record {
    /// Makes the record of a dispatched task. Its paths have the form that a Java worker gives them.
    pub fn new(Dispatch { envelope, task_execution_context: context }: Dispatch, root: &Path) -> Self {
        let Context { task_instance_id: task, process_instance_id: run, project_code: project, .. } =
            *context;
        let root = root.display();
        let definition = format!("{}_{}", context.process_define_code, context.process_define_version);
        let day = context.first_submit_time.map(|date| date.0).unwrap_or_default().strftime("%Y%m%d");
        let tenant = context.tenant_code.as_deref().unwrap_or_default();
        let is_plain = !tenant.contains(['/', '\0']) && !tenant.trim_matches('.').is_empty();
        Self {
            master: envelope.sender,
            attempt: AttemptId {
                run: RunId::from_bits(random_u64()),
                ticket: Ticket::from_bits(task.0.unsigned_abs().into()),
            },
            log_path: format!("{root}/logs/{day}/{definition}-{run}-{task}.log"),
            execute_path: is_plain
                .then(|| format!("{root}/exec/process/{tenant}/{project}/{definition}/{run}/{task}")),
            start_time: None,
            result: None,
            is_acknowledged: false,
            context,
        }
    }

    pub fn id(&self) -> TaskId {
        self.context.task_instance_id
    }

    pub fn delay_left(&self, now: &ZonedDateTime) -> Duration {
        let delay = Duration::from_secs(60 * u64::try_from(self.context.delay_time).unwrap_or(0));
        let submitted =
            self.context.first_submit_time.and_then(|date| now.time_zone().to_timestamp(date.0).ok());
        delay.saturating_sub(
            submitted.and_then(|at| now.timestamp().duration_since(at).try_into().ok()).unwrap_or_default(),
        )
    }

    pub fn end(&mut self, verdict: Verdict, now: &ZonedDateTime) {
        *self = self.without_payload();
        self.result = Some((verdict, Date(now.datetime())));
    }

    /// Returns a copy without the task's script and parameters, which may be large or secret.
    pub fn without_payload(&self) -> Self {
        let Context { task_instance_id, process_instance_id, .. } = *self.context;
        Self {
            master: self.master.clone(),
            context: Box::new(Context { task_instance_id, process_instance_id, ..Context::default() }),
            log_path: self.log_path.clone(),
            execute_path: self.execute_path.clone(),
            result: self.result.clone(),
            ..*self
        }
    }

    pub fn running(&self, envelope: Envelope) -> Running {
        Running {
            task_instance_id: self.id(),
            process_instance_id: self.context.process_instance_id,
            start_time: self.start_time,
            host: Some(envelope.sender.clone()),
            status: Status::RunningExecution,
            log_path: Some(self.log_path.clone()),
            envelope,
            ..Running::default()
        }
    }

    /// Returns the task's result, or the notice of a delay if the task has not ended.
    pub fn result(&self, envelope: Envelope) -> TaskResult {
        let delayed =
            || Verdict { var_pool: self.context.var_pool.clone(), ..Verdict::of(Status::DelayExecution) };
        let (verdict, end_time) = self.result.clone().unzip();
        let Verdict { status, process_id, var_pool } = verdict.unwrap_or_else(delayed);
        TaskResult {
            task_instance_id: self.id(),
            process_instance_id: self.context.process_instance_id,
            status,
            start_time: self.start_time,
            host: Some(envelope.sender.clone()),
            log_path: Some(self.log_path.clone()),
            execute_path: end_time.and(self.execute_path.clone()),
            end_time,
            process_id,
            app_ids: None,
            var_pool,
            envelope,
        }
    }

    pub fn reject(&self, envelope: Envelope) -> Reject {
        let host = Some(envelope.sender.clone());
        let process_instance_id = self.context.process_instance_id;
        Reject { envelope, task_instance_id: self.id(), host, process_instance_id }
    }
}

/// The folder of records. Nothing is synced, since after a power cut no task runs, and a master knows that.
#[derive(Clone)]
pub struct Records(pub PathBuf);

impl Records {
    pub fn get(&self, id: TaskId) -> Option<Record> {
        read(&self.path(id))
    }

    pub fn save(&self, record: &Record) -> io::Result<()> {
        let draft = self.0.join("draft");
        fs::write(&draft, serde_json::to_vec(record)?)?;
        fs::rename(draft, self.path(record.id()))
    }

    pub fn delete(&self, id: TaskId) -> io::Result<()> {
        fs::remove_file(self.path(id))
    }

    /// Deletes old records that are acknowledged or unreadable, and returns the records that are not acknowledged
    /// yet.
    pub fn sweep(&self) -> io::Result<Vec<Record>> {
        let mut open = Vec::new();
        for path in fs::read_dir(&self.0)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some())
        {
            let age = path.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            match read(&path).filter(|record| !record.is_acknowledged) {
                Some(record) => open.push(record),
                None if age.is_some_and(|age| age > KEPT_FOR) => fs::remove_file(path)?,
                None => {}
            }
        }
        Ok(open)
    }

    fn path(&self, id: TaskId) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }
}

fn read(path: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
