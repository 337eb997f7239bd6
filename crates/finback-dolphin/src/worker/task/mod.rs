//! One task, in a process of its own under the keeper. Its standard output is the log, and its one output the verdict.

mod http;
mod script;

use super::logs::{Level, entry};
use super::record::Verdict;
use crate::messages::{Context, Property, Status};
use anyhow::{Context as _, bail, ensure};
use finback_workflow::schedule::time_zone;
use finback_workflow::{Variables, quoted};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::path::PathBuf;

pub const KIND: &str = "dolphin task";

/// What the worker passes to a task's process.
#[derive(Serialize, Deserialize)]
pub struct TaskInput {
    pub context: Box<Context>,
    pub zone: String,
    pub environment_file: PathBuf,
    /// Whether the script gets a login shell. It does when it runs as its tenant, whose profile then counts.
    pub is_login: bool,
}

struct Task {
    input: TaskInput,
    zone: TimeZone,
}

pub async fn run(input: TaskInput, outputs: &mut Variables) -> anyhow::Result<()> {
    let task = Task { zone: time_zone(&input.zone).map_err(anyhow::Error::msg)?, input };
    let verdict = task.execute().await.unwrap_or_else(|error| {
        task.log(Level::Error, &format!("{error:#}"));
        Verdict::of(Status::Failure)
    });
    *outputs = verdict.into_outputs()?;
    Ok(())
}

impl Task {
    async fn execute(&self) -> anyhow::Result<Verdict> {
        let context = &self.input.context;
        let files: Vec<_> = context.resources.iter().flatten().map(|(name, _)| quoted(name)).collect();
        ensure!(
            files.is_empty(),
            "it needs the resource files {}, which Finback's worker cannot fetch; give it a worker group of Java workers",
            files.join(", ")
        );
        let mut pool =
            Property::list(context.var_pool.as_deref()).context("its varPool is no list of parameters")?;
        let (status, process_id) = match &context.task_type[..] {
            "SHELL" => script::run(self, script::Language::Shell, &mut pool).await?,
            "PYTHON" => script::run(self, script::Language::Python, &mut pool).await?,
            "HTTP" => (http::run(self).await?, 0),
            other => bail!(
                "Finback's worker runs SHELL, PYTHON and HTTP tasks, not {}; give it a worker group of Java workers",
                quoted(other)
            ),
        };
        Ok(Verdict { status, process_id, var_pool: Some(serde_json::to_string(&pool)?) })
    }

    fn params<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_str(self.input.context.task_params.as_deref().unwrap_or_default())
            .context("its taskParams are not valid")
    }

    fn substitute(&self, text: &str) -> anyhow::Result<String> {
        crate::placeholders::substitute(text, &self.input.context, &self.now()).map_err(anyhow::Error::msg)
    }

    fn now(&self) -> ZonedDateTime {
        jiff::Timestamp::now().to_zoned_datetime(self.zone.clone())
    }

    fn log(&self, level: Level, text: &str) {
        // The keeper reads this output for as long as the task may run, so an error can be ignored.
        let _ = std::io::stdout().write_all(entry(level, &self.now(), text).as_bytes());
    }
}
