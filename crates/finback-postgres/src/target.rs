//! Turns keywords into the hosts to try.

use crate::host::{Endpoint, Host};
use crate::keywords::Keywords;
use crate::tls::Tls;
use crate::{ConnectError, Session, account, existing_file, password_file};
use anyhow::{Context, bail, ensure};
use std::path::Path;
use std::time::Duration;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

const DEFAULT_SOCKETS: &str = "/var/run/postgresql";
const DEFAULT_PORT: u16 = 5432;
const IS_READ_ONLY: &str = "current_setting('transaction_read_only')::boolean";
const IS_STANDBY: &str = "pg_is_in_recovery()";

/// The servers that a URL names.
pub struct Target {
    pub hosts: Vec<Host>,
    /// All hosts are tried for the first of these roles, and then for the next.
    roles: &'static [Role],
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy)]
enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Target {
    pub fn resolve(url: &str) -> anyhow::Result<Self> {
        let keywords = Keywords::gather(url)?;
        let roles: &[Role] = match keywords.get("target_session_attrs").unwrap_or("any") {
            "any" => &[Role::Any],
            "read-write" => &[Role::ReadWrite],
            "read-only" => &[Role::ReadOnly],
            "primary" => &[Role::Primary],
            "standby" => &[Role::Standby],
            "prefer-standby" => &[Role::Standby, Role::Any],
            _ => bail!(
                "`target_session_attrs` is one of any, read-write, read-only, primary, standby and prefer-standby"
            ),
        };
        let mut hosts = hosts(&keywords)?;
        if keywords.get("load_balance_hosts") == Some("random") {
            fastrand::shuffle(&mut hosts);
        }
        Ok(Self { hosts, roles })
    }

    /// Opens a session on the first host that lets the user in and has the wanted role.
    pub async fn open_session(&self) -> anyhow::Result<Session> {
        let mut failures = Vec::new();
        for role in self.roles {
            failures.clear();
            for host in &self.hosts {
                match host.open_session(async |session| role.accept(session).await).await {
                    Ok(session) => return Ok(session),
                    Err(error) => failures.push(error.to_string()),
                }
            }
        }
        bail!(failures.join("; "))
    }
}

impl Role {
    async fn accept(self, mut session: Session) -> Result<Session, ConnectError> {
        let (condition, wanted) = match self {
            Self::Any => return Ok(session),
            Self::ReadWrite => (IS_READ_ONLY, false),
            Self::ReadOnly => (IS_READ_ONLY, true),
            Self::Primary => (IS_STANDBY, false),
            Self::Standby => (IS_STANDBY, true),
        };
        let holds =
            session.holds(condition).await.map_err(|error| ConnectError::transient(error.to_string()))?;
        if holds != wanted {
            session.close().await;
            return Err(ConnectError::transient("it is not what `target_session_attrs` asks for"));
        }
        Ok(session)
    }
}

fn hosts(keywords: &Keywords) -> anyhow::Result<Vec<Host>> {
    let names = keywords.list("host");
    let addresses = keywords.list("hostaddr");
    let ports = keywords.list("port");
    let count = names.len().max(addresses.len()).max(1);
    ensure!(
        names.is_empty() || addresses.is_empty() || names.len() == addresses.len(),
        "`hostaddr` needs one address for each host"
    );
    ensure!(ports.len() <= 1 || ports.len() == count, "give one port, or one for each host");

    let config = driver_config(keywords)?;
    let tls = Tls::new(keywords)?;
    let mut hosts = Vec::new();
    for index in 0..count {
        let address = addresses.get(index).copied().filter(|address| !address.is_empty());
        let name = names.get(index).copied().filter(|name| !name.is_empty());
        let name = name.or(address).unwrap_or(DEFAULT_SOCKETS);
        let port = match ports.get(index).or(ports.first()).filter(|port| !port.is_empty()) {
            Some(port) => port.trim().parse().context("the port is not a number")?,
            None => DEFAULT_PORT,
        };
        let endpoint = match address {
            None if name.starts_with('/') => Endpoint::Unix(Path::new(name).join(format!(".s.PGSQL.{port}"))),
            _ => Endpoint::Tcp(address.unwrap_or(name).into(), port),
        };
        let mut host = Host {
            name: format!("{name}:{port}"),
            config: config.clone(),
            endpoint,
            server_name: name.into(),
            tls: tls.clone(),
            password_advice: "set PGPASSWORD, or put it in ~/.pgpass".into(),
        };
        if config.get_password().is_none() {
            add_password_from_file(&mut host, port, keywords);
        }
        hosts.push(host);
    }
    Ok(hosts)
}

/// Gives the host its password from the password file. A file that cannot be used matters only if the server asks for
/// a password.
fn add_password_from_file(host: &mut Host, port: u16, keywords: &Keywords) {
    let Some(path) = existing_file(keywords.get("passfile"), ".pgpass") else { return };
    match password_file::read(&path) {
        Ok(file) => {
            let name = if host.server_name == DEFAULT_SOCKETS { "localhost" } else { &host.server_name };
            let user = host.config.get_user().unwrap_or_default();
            let database = host.config.get_dbname().unwrap_or(user);
            if let Some(password) = password_file::find(&file, [name, &port.to_string(), database, user]) {
                host.config.password(password);
            }
        }
        Err(error) => host.password_advice = format!("{error:#}"),
    }
}

fn driver_config(keywords: &Keywords) -> anyhow::Result<Config> {
    let mut config = Config::new();
    match keywords.get("user") {
        Some(user) => config.user(user),
        None => config.user(account().context("the URL names no user, and this account has no name")?.name),
    };
    if let Some(password) = keywords.get("password") {
        config.password(password);
    }
    if let Some(database) = keywords.get("dbname") {
        config.dbname(database);
    }
    if let Some(options) = keywords.get("options") {
        config.options(options);
    }
    if let Some(name) = keywords.get("application_name").or(keywords.get("fallback_application_name")) {
        config.application_name(name);
    }
    config.channel_binding(match keywords.get("channel_binding").unwrap_or("prefer") {
        "disable" => ChannelBinding::Disable,
        "prefer" => ChannelBinding::Prefer,
        "require" => ChannelBinding::Require,
        _ => bail!("`channel_binding` is one of disable, prefer and require"),
    });

    // Zero or less asks for the default.
    let positive = |keyword| {
        let number = keywords.number::<i32>(keyword)?;
        anyhow::Ok(number.filter(|&number| number > 0).map(i32::unsigned_abs))
    };
    if let Some(seconds) = positive("connect_timeout")? {
        config.connect_timeout(Duration::from_secs(seconds.into()));
    }
    if let Some(milliseconds) = positive("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    config.keepalives(keywords.number::<i32>("keepalives")? != Some(0));
    if let Some(seconds) = positive("keepalives_idle")? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive("keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive("keepalives_count")? {
        config.keepalives_retries(count);
    }
    Ok(config)
}
