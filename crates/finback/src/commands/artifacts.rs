use crate::arguments::run_id;
use crate::client::Client;
use crate::ui::{self, printable};
use anyhow::{Context, ensure};
use bytesize::ByteSize;
use finback_api::StatusQuery;
use finback_core::{Blob, RunId};
use finback_files::Draft;
use futures_util::TryStreamExt;
use serde::Serialize;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FILES_LISTED: usize = 20;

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
struct Stored {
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
        let mut stored = Vec::new();
        for task in tasks {
            let blob = match self.attempt {
                Some(number) => {
                    task.attempts.iter().find(|it| it.number == number).and_then(|it| it.artifacts)
                }
                None => task.artifacts,
            };
            if let Some(blob) = blob {
                stored.push(Stored { task: task.name, blob });
            }
        }
        let none = "no artifacts are stored; a task's are once it has succeeded, unless it ran under `finback run` or --dir";
        let Some(out) = &self.out else {
            if self.json {
                return Ok(ui::print_json(&stored)?);
            }
            let mut rows = Vec::new();
            for Stored { task, blob } in &stored {
                let files = client.blob_files(blob.id).await?;
                let mut lines: Vec<_> = files
                    .iter()
                    .take(FILES_LISTED)
                    .map(|it| (printable(&it.path).into(), it.bytes))
                    .collect();
                if files.len() > FILES_LISTED || files.is_empty() {
                    lines.push((
                        if files.is_empty() { "(only folders and links)" } else { "(and more; in all)" }
                            .to_owned(),
                        blob.bytes,
                    ));
                }
                rows.extend(
                    lines
                        .into_iter()
                        .map(|(path, bytes)| [printable(task).into(), path, ByteSize(bytes).to_string()]),
                );
            }
            return Ok(ui::list(&rows, false, none, ["TASK", "FILE", "SIZE"], Clone::clone)?);
        };
        ensure!(!stored.is_empty(), none);
        ensure!(
            fs::read_dir(out).map_or(!out.exists(), |mut entries| entries.next().is_none()),
            "{} is in the way; name a new or empty folder",
            out.display()
        );
        for Stored { task, blob } in &stored {
            let name = task.replace('%', "%25").replace('/', "%2F");
            let folder = if stored.len() == 1 {
                out.clone()
            } else {
                out.join(if name.starts_with('.') { name.replacen('.', "%2E", 1) } else { name })
            };
            let paths = download(client, *blob, &folder)
                .await
                .with_context(|| format!("cannot download the artifacts of `{task}`"))?;
            for path in paths {
                ui::print(printable(&path.to_string_lossy()))?;
            }
        }
        Ok(())
    }
}

async fn download(client: &Client, blob: Blob, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    fs::create_dir_all(folder)?;
    let mut draft = Draft::in_folder(folder)?;
    let mut body = client.blob(blob.id).await?.into_data_stream();
    while let Some(bytes) = body.try_next().await? {
        draft.write_all(&bytes)?;
    }
    ensure!(draft.blob() == blob, "they arrived damaged");
    finback_files::unpack(File::open(draft.path())?, folder)
}
