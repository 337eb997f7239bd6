//! Getting in: `login`, `logout`, `whoami` and `console`.

use super::users::read_password;
use crate::arguments::{base_url, default_config, host_and_port, is_loopback, login_file};
use crate::client::{Client, ClientError, Target, transport};
use crate::ui::{self, printable};
use anyhow::{Context, bail, ensure};
use axum::http::{StatusCode, Uri};
use finback_api as api;
use finback_api::Caller;
use finback_core::Secret;
use finback_files::write_private;
use finback_protocol::ClientConfig;
use finback_rpc::tls::Pin;
use finback_worker::agent::host_name;
use std::io::IsTerminal;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Login {
    /// The console's address, such as https://finback.example.com:7471
    #[arg(value_parser = base_url)]
    url: Uri,
    /// Who you are; the password is asked for, or read from standard input
    #[arg(long, short, value_name = "NAME")]
    user: Option<String>,
    /// Take a token in place of a password
    #[arg(long, conflicts_with = "user")]
    token: bool,
    /// Trust the master's own certificate, which has this SHA-256; the master logs it when it starts
    #[arg(long, value_name = "HEX")]
    pin: Option<Pin>,
}

#[derive(clap::Args)]
pub struct Whoami {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Asks a question on the terminal. Returns `None` if there is no terminal.
fn ask(question: &str) -> anyhow::Result<Option<String>> {
    let terminal = console::Term::stderr();
    if !(std::io::stdin().is_terminal() && terminal.is_term()) {
        return Ok(None);
    }
    terminal.write_str(question)?;
    Ok(Some(terminal.read_line()?.trim().to_owned()))
}

fn describe(caller: &Caller, url: &str) -> String {
    let token = caller
        .token
        .as_ref()
        .map(|name| format!(", through the token {}", printable(name)))
        .unwrap_or_default();
    format!("{} at {url}, with the role {}{token}", printable(&caller.user), caller.role)
}

impl Login {
    pub async fn run(self, config: Option<PathBuf>) -> anyhow::Result<()> {
        let is_default = config.is_none();
        let file = config.map_or_else(login_file, |file| Ok(std::path::absolute(file)?))?;
        let belongs_to_a_master = file.parent().is_some_and(|folder| {
            finback_master::DataFolder::new(folder).client_config() == file
                && folder.join("identity").exists()
        });
        ensure!(
            !belongs_to_a_master,
            "{} is a master's own; name another with --config, or unset FINBACK_CONFIG",
            file.display()
        );
        let url = self.url.to_string().trim_end_matches('/').to_owned();
        let mut config = ClientConfig {
            url,
            others: Vec::new(),
            token: Secret::random(),
            pin: self.pin_to_keep().await?,
            console: None,
        };
        let client = |config: &ClientConfig| Client::new(Target::Given(config.clone()));

        config.token = if self.token {
            let text = read_password("token")?.0;
            text.trim().parse().ok().context("that is not a token, which is 64 hexadecimal digits")?
        } else {
            let user = match self.user {
                Some(user) => user,
                None => ask("user: ")?.context("say who you are with --user")?,
            };
            let login = api::Login { user, password: read_password("password")?, name: host_name()? };
            client(&config).log_in(&login).await?.token
        };
        let caller = client(&config).me().await?;
        config.learn_of(&client(&config).masters().await?);
        let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
        let text = toml::to_string(&config)?;
        folder
            .and_then(|()| write_private(&file, &text))
            .with_context(|| format!("cannot write {}", file.display()))?;
        if is_default && default_config()? != file {
            ui::note(
                "while FINBACK_DATA names a master's folder, commands act as its owner; unset it to use this login",
            );
        }
        Ok(ui::print(format_args!(
            "you are {}; this is kept in {}",
            describe(&caller, &config.url),
            file.display()
        ))?)
    }

    /// Returns the pin to store, if no certificate authority vouches for the master.
    async fn pin_to_keep(&self) -> anyhow::Result<Option<Pin>> {
        if self.url.scheme_str() == Some("http") {
            let (host, _) = host_and_port(&self.url);
            ensure!(is_loopback(host), "over http:// your password would travel in the clear; use https://");
            return Ok(None);
        }
        if self.pin.is_some() {
            return Ok(self.pin);
        }
        let Some(pin) = transport::unvouched_pin(&self.url).await? else { return Ok(None) };
        let warning =
            format!("no authority vouches for the certificate of {}, whose pin is\n{pin}", self.url);
        match ask(&format!("{warning}\nis that the pin in the master's log or client.toml? [y/N] "))? {
            Some(answer) if matches!(answer.to_lowercase().as_str(), "y" | "yes") => Ok(Some(pin)),
            Some(_) => bail!("you are not logged in"),
            None => {
                bail!("{warning}\nif that is the pin in the master's log or client.toml, add it with --pin")
            }
        }
    }
}

pub async fn log_out(config: Option<PathBuf>) -> anyhow::Result<()> {
    let file = config.map_or_else(login_file, Ok)?;
    ensure!(file.exists(), "you are not logged in");
    let client = Client::new(Target::Master(file.clone()));
    // Only a person's login is revoked, since a program's token may be in use elsewhere.
    let revoke = async { if client.me().await?.token.is_none() { client.sign_out().await } else { Ok(()) } };
    match revoke.await {
        Ok(()) | Err(ClientError::Refused { status: StatusCode::UNAUTHORIZED, .. }) => {}
        Err(error @ ClientError::Refused { .. }) => return Err(error.into()),
        Err(error) => {
            ui::note(format_args!("the master was not told, so revoke this login in the console: {error}"));
        }
    }
    std::fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?;
    Ok(ui::print("you are logged out")?)
}

impl Whoami {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let caller = client.me().await?;
        if self.json {
            ui::print_json(&caller)?;
        } else {
            ui::print(describe(&caller, &client.target.url()?))?;
        }
        Ok(())
    }
}

pub async fn print_link(client: &Client) -> anyhow::Result<()> {
    let link = client.make_link().await?;
    ui::print(finback_web::sign_in_link(&client.target.url()?, &link.token))?;
    ui::note(format_args!(
        "this signs a browser in as {}, once, within 15 minutes",
        printable(&link.credential.user)
    ));
    Ok(())
}
