//! What a cluster's runs share: secrets and pools.

use crate::client::Client;
use crate::ui::{self, printable};
use anyhow::Context;
use finback_core::SecretString;
use finback_workflow::limits;
use std::io::{IsTerminal, Read};

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Set a secret from standard input; a single line loses its line end
    Set { name: String },
    /// List the secrets' names; their values cannot be read back
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a secret
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Pool {
    /// Make a pool, or change its size; 0 holds its tasks back
    Set { name: String, size: u32 },
    /// List the pools
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a pool; tasks that name it wait until it is made again
    Delete { name: String },
}

impl Secret {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Set { name } => {
                let secret = client.set_secret(&name, read_secret(&name)?).await?;
                ui::print(format_args!("set the secret {}{}", secret.name, client.in_project()))?;
            }
            Self::Delete { name } => {
                client.delete_secret(&name).await?;
                ui::print(format_args!("deleted the secret {}{}", printable(&name), client.in_project()))?;
            }
            Self::List { json } => {
                ui::list(&client.secrets().await?, json, "no secrets", ["SECRET", "SET", ""], |it| {
                    [it.name.clone(), ui::local_time(it.set_at), it.problem.clone().unwrap_or_default()]
                })?;
            }
        }
        Ok(())
    }
}

fn read_secret(name: &str) -> anyhow::Result<SecretString> {
    let terminal = console::Term::stderr();
    if std::io::stdin().is_terminal() && terminal.is_term() {
        terminal.write_str(&format!("value of {}: ", printable(name)))?;
        return Ok(SecretString(terminal.read_secure_line()?));
    }
    let mut bytes = Vec::new();
    // A few bytes beyond the limit are read, so that a secret which is too long is refused and not cut.
    std::io::stdin().take(*limits::SECRET_BYTES.end() as u64 + 8).read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() <= limits::SECRET_BYTES.end() + 5,
        "a secret has at most {} KiB",
        limits::SECRET_BYTES.end() >> 10
    );
    let text = str::from_utf8(&bytes)
        .ok()
        .context("a secret must be UTF-8 text; encode it with base64")?
        .trim_start_matches('\u{feff}');
    // A key of several lines needs its last line end, and a password from `echo` must not have one.
    Ok(SecretString(match text.lines().collect::<Vec<_>>()[..] {
        [line] => line.to_owned(),
        _ => text.to_owned(),
    }))
}

impl Pool {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Set { name, size } => {
                let pool = client.set_pool(&name, size).await?;
                ui::print(format_args!(
                    "the pool {} has {}, of which {} in use",
                    printable(&name),
                    ui::count(pool.size, "place"),
                    pool.used
                ))?;
            }
            Self::Delete { name } => {
                client.delete_pool(&name).await?;
                ui::print(format_args!("deleted the pool {}", printable(&name)))?;
            }
            Self::List { json } => {
                ui::list(&client.pools().await?, json, "no pools", ["POOL", "SIZE", "IN USE"], |pool| {
                    [printable(&pool.name).into(), pool.size.to_string(), pool.used.to_string()]
                })?;
            }
        }
        Ok(())
    }
}
