//! Getting in: `login`, `logout`, `whoami` and `console`.

use super::users::read_password;
use crate::arguments::{base_url, default_config, host_and_port, is_loopback, login_file};
use crate::client::{Choice, Client, ClientError, Target, transport};
use crate::ui::{self, printable};
use anyhow::{Context, bail, ensure};
use axum::http::{StatusCode, Uri};
use finback_api as api;
use finback_api::{Caller, TokenLimits};
use finback_core::Secret;
use finback_files::write_private;
use finback_protocol::ClientConfig;
use finback_rpc::tls::Pin;
use finback_worker::agent::host_name;
use finback_workflow::Project;
use std::io::IsTerminal;
use std::path::PathBuf;

const ROLES_NAMED: usize = 10;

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
    /// Sign on through the company's provider, in a browser on any machine
    #[arg(long, conflicts_with_all = ["user", "token"])]
    sso: bool,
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
    let projects = &caller.rights.projects;
    let is_only_in_default = projects.keys().all(Project::is_default);
    let roles = match caller.rights.cluster_role.or(caller.rights.highest().filter(|_| is_only_in_default)) {
        Some(role) => format!("the role {role}"),
        None if projects.is_empty() => "no role".into(),
        None => {
            let roles = projects.iter().map(|(name, role)| format!("{role} in {name}"));
            format!("the role {}", finback_workflow::some_of(roles, ROLES_NAMED, projects.len()))
        }
    };
    let limits = TokenLimits { project: None, ..caller.limits.clone() }.to_string();
    let limits = if limits.is_empty() { limits } else { format!(", only {}", printable(&limits)) };
    format!("{} at {url}, with {roles}{token}{limits}", printable(&caller.user))
}

/// The project of someone who has just one, unless that is `default`.
fn only_project(Caller { rights, .. }: &Caller) -> Option<Project> {
    let names: Vec<_> = rights.projects.keys().collect();
    match names[..] {
        [only] if rights.cluster_role.is_none() && !only.is_default() => Some(only.clone()),
        _ => None,
    }
}

impl Login {
    pub async fn run(self, Choice { config, project }: Choice) -> anyhow::Result<()> {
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
            project: None,
        };
        let client = |config: &ClientConfig| Client::new(Target::Given(config.clone()));

        config.token = if self.token {
            let text = read_password("token")?.0;
            text.trim().parse().ok().context("that is not a token, which is 64 hexadecimal digits")?
        } else if self.sso {
            ui::note(format_args!(
                "sign on in a browser, and paste the code that it shows:\n{}?terminal=true",
                finback_web::sign_on_url(&config.url)
            ));
            let login = api::Login {
                user: None,
                password: None,
                code: Some(read_password("code")?),
                name: host_name()?,
            };
            client(&config).log_in(&login).await?.token
        } else {
            let user = match self.user {
                Some(user) => user,
                None => ask("user: ")?.context("say who you are with --user, or use --sso")?,
            };
            let login = api::Login {
                user: Some(user),
                password: Some(read_password("password")?),
                code: None,
                name: host_name()?,
            };
            client(&config).log_in(&login).await?.token
        };
        let caller = client(&config).me().await?;
        config.project = project.or_else(|| only_project(&caller));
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
        match &config.project {
            Some(name) if caller.rights.role_in(name).is_none() => {
                ui::note(format_args!("warning: you have no role in the project {name}"));
            }
            Some(name) => {
                ui::note(format_args!("commands work in the project {name}, unless --project names another"));
            }
            None => {}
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
