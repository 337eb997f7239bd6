//! `finback artifacts`: listing and downloading a run's artifacts.

use crate::arguments::run_id;
use crate::client::{Client, REQUESTS_AT_ONCE};
use crate::ui::{self, printable};
use anyhow::{Context, ensure};
use bytesize::ByteSize;
use finback_api::{StatusQuery, TaskStatus};
use finback_core::{Blob, RunId, TaskState};
use finback_files::Draft;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FILES_LISTED: usize = 20;
const NO_ARTIFACTS: &str = "no artifacts are stored; a task's are once it has succeeded, unless it ran under `finback run` or --dir; \
     --attempt N gives those of an earlier attempt";

#[derive(clap::Args)]
pub struct Artifacts {
    #[arg(value_parser = run_id)]
    pub run: RunId,
    /// Only this task's, or those of its items
    task: Option<String>,
    /// Those of this attempt, from 1 [default: the latest]
    #[arg(long, value_name = "N", requires = "task", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Download them into this new or empty folder; several tasks get a folder each
    #[arg(long, short, value_name = "DIR", conflicts_with = "json")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Archive {
    task: Arc<str>,
    #[serde(flatten)]
    blob: Blob,
}

impl Artifacts {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let mut tasks = client.status(self.run, &StatusQuery::default()).await?.tasks;
        if let Some(name) = &self.task {
            tasks.retain(|task| {
                *task.name == **name || (task.item.is_some() && task.name.starts_with(&format!("{name}[")))
            });
            ensure!(
                !tasks.is_empty(),
                "run {0} has no task `{name}`; `finback status {0}` lists them",
                self.run
            );
        }
        if let (Some(number), Some(name)) = (self.attempt, &self.task) {
            let mut attempts = tasks.iter().flat_map(|task| &task.attempts);
            ensure!(
                attempts.any(|attempt| attempt.number == number),
                "task `{name}` has no attempt {number}"
            );
        }
        let mut archives = Vec::new();
        for task in tasks {
            let blob = match self.attempt {
                Some(number) => {
                    task.attempts.iter().find(|it| it.number == number).and_then(|it| it.artifacts)
                }
                None => latest_artifacts(&task),
            };
            if let Some(blob) = blob {
                archives.push(Archive { task: task.name, blob });
            }
        }
        match &self.out {
            Some(out) => download_all(client, &archives, out).await,
            None if self.json => Ok(ui::print_json(&archives)?),
            None => list(client, &archives).await,
        }
    }
}

/// Those of its success, or else those that its last attempt has kept on failing.
pub fn latest_artifacts(task: &TaskStatus) -> Option<Blob> {
    task.artifacts.or(task
        .attempts
        .last()
        .filter(|_| task.state == TaskState::Failed)
        .and_then(|it| it.artifacts))
}

async fn list(client: &Client, archives: &[Archive]) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    let mut listed =
        stream::iter(archives).map(|archive| client.blob_files(archive.blob.id)).buffered(REQUESTS_AT_ONCE);
    for Archive { task, blob } in archives {
        let row =
            |path: &str, bytes| [printable(task).into(), printable(path).into(), ByteSize(bytes).to_string()];
        let files = listed.try_next().await?.unwrap_or_default();
        for file in files.iter().take(FILES_LISTED) {
            rows.push(row(&file.path, file.bytes));
        }
        if files.is_empty() {
            rows.push(row("(only folders and links)", blob.bytes));
        } else if files.len() > FILES_LISTED {
            rows.push(row("(and more; in all)", blob.bytes));
        }
    }
    Ok(ui::list(&rows, false, NO_ARTIFACTS, ["TASK", "FILE", "SIZE"], Clone::clone)?)
}

async fn download_all(client: &Client, archives: &[Archive], out: &Path) -> anyhow::Result<()> {
    ensure!(!archives.is_empty(), NO_ARTIFACTS);
    let is_free = match fs::read_dir(out) {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => !out.exists(),
    };
    ensure!(is_free, "{} is in the way; name a new or empty folder", out.display());
    for Archive { task, blob } in archives {
        let folder = if archives.len() == 1 { out.to_owned() } else { out.join(folder_name(task)) };
        let paths = download(client, *blob, &folder)
            .await
            .with_context(|| format!("cannot download the artifacts of `{task}`"))?;
        for path in paths {
            ui::print(printable(&path.to_string_lossy()))?;
        }
    }
    Ok(())
}

/// Escapes a task's name so that it names one folder, which is neither hidden nor `..`.
fn folder_name(task: &str) -> String {
    let name = task.replace('%', "%25").replace('/', "%2F");
    if name.starts_with('.') { name.replacen('.', "%2E", 1) } else { name }
}

async fn download(client: &Client, blob: Blob, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    fs::create_dir_all(folder)?;
    let mut draft = Draft::in_folder(folder)?;
    let mut body = client.blob(blob.id).await?.into_data_stream();
    while let Some(bytes) = body.try_next().await? {
        draft.write_all(&bytes)?;
    }
    ensure!(draft.blob() == blob, "they arrived damaged");
    finback_files::unpack(File::open(draft.path()?)?, folder)
}
