//! Users, tokens and the audit log.

use crate::client::Client;
use crate::ui::{self, local_time, printable, shell_word};
use anyhow::{Context, ensure};
use finback_api::{AuditQuery, CredentialStatus, NewToken, NewUser, PasswordChange, UserChange, UserStatus};
use finback_core::{CredentialId, Role, SecretString, TokenAction};
use finback_workflow::Project;
use std::io::{BufRead, IsTerminal, Read};

const ROLES: &str = "viewer reads; operator also runs code and steers runs; admin also manages secrets and members, and without --project the whole cluster";

#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user; the password is asked for, or read from standard input
    Add {
        name: String,
        #[arg(long, help = ROLES, default_value = "viewer")]
        role: Role,
        /// For a program, which has only tokens
        #[arg(long)]
        no_password: bool,
    },
    /// List the users, or with --project its members
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change a user's role
    Role {
        name: String,
        #[arg(help = ROLES)]
        role: Role,
    },
    /// Change your password, or as an admin set another user's
    Password { name: Option<String> },
    /// Take a user's role in the project away
    Remove { name: String },
    /// Delete a user, with their sessions and tokens
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token for a program, and print it
    Create {
        /// What it is for
        name: String,
        /// No higher than its user's [default: its user's]
        #[arg(long)]
        role: Option<Role>,
        /// Whom it acts for [default: you]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// How long it lasts, such as 30d [default: until it is revoked]
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
        /// Let it see and act on only this workflow and its runs
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Let it make only this change: start, submit, backfill, cancel, retry, approve, apply or pause; repeat it for more
        #[arg(long = "action", value_name = "ACTION", value_delimiter = ',')]
        actions: Vec<TokenAction>,
        /// Let it act in all of its user's projects
        #[arg(long, conflicts_with = "workflow")]
        all_projects: bool,
    },
    /// List your tokens and sessions, or as an admin everyone's
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token, or end a session
    Revoke { id: CredentialId },
}

#[derive(clap::Args)]
pub struct Audit {
    /// List only entries that have each of these words, such as a user, an action or a run's id
    find: Option<String>,
    /// List at most this many, of up to 10,000
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=10_000))]
    limit: u32,
    /// List only entries with a lower number
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && console::Term::stderr().is_term()
}

/// Reads a password from the terminal without echo, or else takes the next line of standard input.
pub fn read_password(what: &str) -> anyhow::Result<SecretString> {
    const MAX_LINE: u64 = 4096;
    if is_interactive() {
        console::Term::stderr().write_str(&format!("{what}: "))?;
        return Ok(SecretString(console::Term::stderr().read_secure_line()?));
    }
    let line = std::io::stdin().lock().take(MAX_LINE).lines().next();
    let line = line.with_context(|| format!("give the {what} on standard input"))??;
    Ok(SecretString(line.trim_start_matches('\u{feff}').into()))
}

fn new_password() -> anyhow::Result<SecretString> {
    let password = read_password("new password")?;
    ensure!(
        !is_interactive() || read_password("once more")? == password,
        "the two differ, so nothing was changed"
    );
    Ok(password)
}

impl User {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let message = match self {
            Self::Add { name, role, no_password } => {
                let password = if no_password { None } else { Some(new_password()?) };
                let user = client.add_user(&NewUser { name, role, password }).await?;
                format!("added {}, with the role {role}{}", user.name, client.in_project())
            }
            Self::Role { name, role } => {
                let user =
                    client.change_user(&name, &UserChange { role: Some(role), password: None }).await?;
                let is_overruled = client.project.is_some() && user.rights.is_cluster_admin();
                format!(
                    "{} has the role {role}{}{}",
                    user.name,
                    client.in_project(),
                    if is_overruled { ", and is still a cluster admin" } else { "" }
                )
            }
            Self::Password { name: Some(name) } => {
                let change = UserChange { role: None, password: Some(new_password()?) };
                let user = client.change_user(&name, &change).await?;
                format!("set the password of {}, and ended their sessions and logins", user.name)
            }
            Self::Password { name: None } => {
                let current = read_password("current password")?;
                let new = new_password()?;
                client.change_password(&PasswordChange { current, new }).await?;
                "changed your password, and ended your other sessions and logins".into()
            }
            Self::Remove { name } => {
                let user = client.remove_member(&name).await?;
                match user.role {
                    Some(role) => format!(
                        "{} still has the role {role}, through a group or as a cluster admin",
                        user.name
                    ),
                    None => format!("{} has no role{} now", user.name, client.in_project()),
                }
            }
            Self::Delete { name } => {
                client.delete_user(&name).await?;
                format!("deleted {name}")
            }
            Self::List { json } => {
                let if_empty = "no users; add one with `finback user add NAME --role ROLE`";
                let header = ["USER", "ROLE", "PASSWORD", "ADDED"];
                return Ok(ui::list(&client.users().await?, json, if_empty, header, user_row)?);
            }
        };
        Ok(ui::print(printable(&message))?)
    }
}

fn user_row(user: &UserStatus) -> [String; 4] {
    let password = if user.has_password {
        "set"
    } else if user.issuer.is_some() {
        "sign-on"
    } else {
        "none"
    };
    let in_project = |(name, role): (&Project, &Role)| {
        if name.is_default() && *role < Role::Admin { role.to_string() } else { format!("{role} in {name}") }
    };
    let roles: Vec<_> = user
        .rights
        .cluster_role
        .iter()
        .map(Role::to_string)
        .chain(user.rights.projects.iter().map(in_project))
        .collect();
    [
        printable(&user.name).into(),
        finback_workflow::some_of(&roles, 5, roles.len()),
        password.into(),
        local_time(user.created_at),
    ]
}

/// The credential's role, with its limits.
fn role_of(CredentialStatus { role, limits, .. }: &CredentialStatus) -> String {
    printable(format!("{role} {limits}").trim_end()).into()
}

impl Token {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Create { name, role, user, expires, workflow, actions, all_projects } => {
                let actions = actions.into_iter().collect();
                let request =
                    NewToken { name, role, user, expires_in: expires, all_projects, workflow, actions };
                let issued = client.create_token(&request).await?;
                let status = issued.credential;
                ui::note(format_args!(
                    "token {} acts for {} as {}, and is not shown again",
                    status.id,
                    printable(&status.user),
                    role_of(&status)
                ));
                let config = client.target.config()?;
                let pin = config.pin.map(|pin| format!("#{pin}")).unwrap_or_default();
                let address = shell_word(&(client.target.url()? + &pin));
                ui::note(format_args!("a program needs it in FINBACK_TOKEN, and FINBACK_URL={address}"));
                ui::print(issued.token.reveal())?;
            }
            Self::Revoke { id } => {
                let status = client.revoke_token(id).await?;
                ui::print(format_args!("revoked {} {id} of {}", status.kind, printable(&status.user)))?;
            }
            Self::List { json } => {
                let titles = ["ID", "KIND", "NAME", "USER", "ROLE", "LAST USED", "EXPIRES"];
                ui::list(&client.tokens().await?, json, "no tokens", titles, |it| {
                    let used = it.used_at.map_or("never".into(), local_time);
                    let expires = it.expires_at.map_or("never".into(), local_time);
                    [
                        it.id.to_string(),
                        it.kind.to_string(),
                        printable(&it.name).into(),
                        printable(&it.user).into(),
                        role_of(it),
                        used,
                        expires,
                    ]
                })?;
            }
        }
        Ok(())
    }
}

impl Audit {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let entries = client
            .audit(&AuditQuery { find: self.find.clone(), before: self.before, limit: Some(self.limit) })
            .await?;
        ui::list(&entries, self.json, "no entries", ["NUMBER", "TIME", "USER", "ACTION", "OUTCOME"], |it| {
            let who = it.token.as_ref().map_or(it.user.clone(), |token| format!("{} ({token})", it.user));
            let words = |parts: &[&str]| {
                printable(
                    &parts.iter().filter(|part| !part.is_empty()).copied().collect::<Vec<_>>().join(" "),
                )
                .into_owned()
            };
            let other =
                it.project.as_ref().filter(|&name| *name != client.project.clone().unwrap_or_default());
            let place = other.map(|name| format!("(in {name})")).unwrap_or_default();
            let mut outcome = it.outcome.as_str().replace('_', " ");
            if !it.result.is_empty() {
                outcome += &format!(": {}", it.result);
            }
            [
                it.number.to_string(),
                local_time(it.at),
                words(&[&who]),
                words(&[&it.action, &it.subject, &it.detail, &place]),
                words(&[&outcome]),
            ]
        })?;
        if entries.len() == self.limit as usize
            && let Some(last) = entries.last()
        {
            let older = AuditQuery { find: self.find, before: Some(last.number), limit: Some(1) };
            if !client.audit(&older).await?.is_empty() {
                ui::note(format_args!("there are older entries; see them with --before {}", last.number));
            }
        }
        Ok(())
    }
}
