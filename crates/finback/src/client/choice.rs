//! Which master a command talks to, as whom, and about which project.

use super::transport::read_config;
use super::{Client, Target};
use crate::arguments::{base_url, default_config, default_data_folder, host_and_port, is_loopback};
use crate::local_runs::LocalRuns;
use anyhow::{Context, ensure};
use finback_core::{RunId, Secret};
use finback_protocol::ClientConfig;
use finback_workflow::Project;
use std::path::PathBuf;

const TOKEN_VARIABLE: &str = "FINBACK_TOKEN";
const URL_VARIABLE: &str = "FINBACK_URL";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Finding the master")]
pub struct Choice {
    /// The `client.toml` of the master to talk to [default: that of `finback login`, or the one in the default data folder]
    ///
    /// With the variable FINBACK_TOKEN, commands act as that token. FINBACK_URL then names the master in place of a file.
    #[arg(long, global = true, env = "FINBACK_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The project to work in [default: that of the login or the token, or else `default`]
    #[arg(long, global = true, env = "FINBACK_PROJECT", value_name = "NAME")]
    pub project: Option<Project>,
}

impl Choice {
    pub fn master(&self) -> anyhow::Result<Client> {
        let file = || self.config.clone().map_or_else(default_config, Ok);
        let target = match std::env::var(TOKEN_VARIABLE) {
            Ok(text) => {
                // An empty one is a secret that CI has failed to fill in, and must not fall back to another identity.
                let token = text.trim().parse().ok();
                let token = token.with_context(|| {
                    format!("{TOKEN_VARIABLE} is not a token, which is 64 hexadecimal digits")
                })?;
                Target::Given(match std::env::var(URL_VARIABLE) {
                    Ok(url) => config_of(&url, token).with_context(|| format!("in {URL_VARIABLE}"))?,
                    Err(_) => {
                        let file = file()?;
                        ensure!(
                            file.exists(),
                            "{TOKEN_VARIABLE} is set, but not {URL_VARIABLE}; set that to the master's address"
                        );
                        ClientConfig { token, project: None, ..read_config(&file)? }
                    }
                })
            }
            Err(_) => Target::Master(file()?),
        };
        let project = self.project.clone().or_else(|| target.config().ok()?.project);
        Ok(Client { project, ..Client::new(target) })
    }

    /// Returns a client for this user's `finback run` that has the run, or else for the master.
    pub fn holder_of(&self, run: RunId) -> anyhow::Result<Client> {
        match default_data_folder().ok().and_then(|data| LocalRuns::in_data_folder(&data).find(run)) {
            Some(local) => Ok(Client::new(Target::Local(local))),
            None => self.master(),
        }
    }
}

/// The address of a master with a certificate of its own has that certificate's pin behind a `#`.
fn config_of(address: &str, token: Secret) -> anyhow::Result<ClientConfig> {
    let (url, pin) = address.trim().split_once('#').map_or((address, None), |(url, pin)| (url, Some(pin)));
    let url = base_url(url).map_err(anyhow::Error::msg)?;
    let pin = pin
        .map(|pin| pin.parse().ok().context("the part after `#` is not a certificate's pin"))
        .transpose()?;
    if url.scheme_str() == Some("http") {
        ensure!(
            is_loopback(host_and_port(&url).0) && pin.is_none(),
            "over http:// the token would travel in the clear; use https://"
        );
    }
    let url = url.to_string().trim_end_matches('/').to_owned();
    Ok(ClientConfig { url, others: Vec::new(), token, pin, console: None, project: None })
}
