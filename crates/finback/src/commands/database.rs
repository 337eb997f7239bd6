//! The options that put a master on PostgreSQL, and `migrate`.

use crate::arguments::data_folder;
use crate::ui::{self, shell_word};
use anyhow::Context;
use bytesize::ByteSize;
use finback_master::{DataFolder, Moved, Remote};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Database {
    /// Keep all in PostgreSQL, which several masters can share; PGPASSWORD, ~/.pgpass and the like fill in the URL
    #[arg(long, env = "FINBACK_DB", hide_env_values = true, value_name = "URL")]
    db: Option<String>,
    /// Keep logs, files and artifacts in this bucket in place of PostgreSQL; AWS_* variables say where and as whom
    #[arg(long, env = "FINBACK_STORAGE", value_name = "s3://BUCKET[/PREFIX]", requires = "db")]
    storage: Option<String>,
}

#[derive(clap::Args)]
#[command(mut_arg("db", |db| db.required(true).help("An empty PostgreSQL database")))]
pub struct Migrate {
    /// The data folder of the master, which must be stopped [default: ~/.local/share/finback]
    #[arg(long, env = "FINBACK_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    database: Database,
}

impl Database {
    pub fn remote(&self) -> anyhow::Result<Option<Remote>> {
        self.db.as_deref().map(|url| Remote::new(url, self.storage.as_deref())).transpose()
    }

    /// Those by which this process may reach the database or the bucket.
    pub fn variables(&self) -> Vec<String> {
        let is_ours = |name: &String| {
            ["FINBACK_DB", "FINBACK_STORAGE", "PG", "AWS_"].iter().any(|start| name.starts_with(start))
        };
        std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| self.db.is_some() && is_ours(name))
            .collect()
    }
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        let folder = DataFolder::new(data_folder(self.data)?);
        let remote = self.database.remote()?.context("name the database with --db")?;
        let Moved { rows, files, bytes, kept_in } = finback_master::migrate(folder.clone(), remote).await?;
        let rows_of =
            |name| rows.iter().find(|(table, _)| table == name).map_or(0, |&(_, count)| count as usize);
        let all: u64 = rows.iter().map(|(_, count)| count).sum();
        Ok(ui::print(format_args!(
            "copied and read back {}, among them {} and {}, and {} of {}\n\
             start the master with: finback master --data {} --db URL\n\
             the originals are in {}; delete that once you are satisfied",
            ui::count(all as usize, "row"),
            ui::count(rows_of("runs"), "run"),
            ui::count(rows_of("workflows"), "workflow"),
            ui::count(files as usize, "file"),
            ByteSize(bytes),
            shell_word(&folder.path().to_string_lossy()),
            kept_in.display(),
        ))?)
    }
}
