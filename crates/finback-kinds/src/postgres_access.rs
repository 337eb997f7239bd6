//! How to reach a PostgreSQL server: a URL, and for what that leaves out, the variables and files that `psql` reads.

use crate::tls::{self, Check};
use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The driver leaves these to us.
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
const DEFAULT_SOCKETS: &str = "/var/run/postgresql";
const DEFAULT_PORT: u16 = 5432;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(PathBuf::from(variable("HOME")?).join(path)).filter(|path| path.exists())
}

/// No error quotes the URL, which may hold a password.
pub fn resolve(url: &str) -> anyhow::Result<(Config, MakeRustlsConnect)> {
    let url = url.trim();
    ensure!(
        url.starts_with("postgres://") || url.starts_with("postgresql://"),
        "the URL is not PostgreSQL's; write it as postgres://USER@HOST/DATABASE"
    );
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut own, mut others) = (BTreeMap::new(), Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').filter(|(key, _)| TLS_OPTIONS.contains(key)) {
            Some((key, value)) => {
                drop(own.insert(key, percent_decode_str(value).decode_utf8_lossy().into_owned()))
            }
            None => others.push(pair),
        }
    }
    const ESCAPES: &str = "in a password, write `@`, `/`, `?`, `#` and `%` as %40, %2F, %3F, %23 and %25";
    ensure!(base.matches('@').count() <= 1, "the URL has several `@`; {ESCAPES}");
    base.parse::<Config>().with_context(|| format!("the URL is not PostgreSQL's; {ESCAPES}"))?;
    let mut config: Config =
        format!("{base}?{}", others.join("&")).parse().context("an option of the URL is not valid")?;
    fill_in(&mut config, base)?;

    let option =
        |name: &str| own.get(name).cloned().or_else(|| variable(&format!("PG{}", name.to_uppercase())));
    let roots = option("sslrootcert").map(PathBuf::from).or_else(|| in_home(".postgresql/root.crt"));
    let is_system = roots.as_ref().is_some_and(|roots| roots == "system");
    let (mode, check) =
        match option("sslmode").as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" }) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if roots.is_none() => (SslMode::Require, Check::Nothing),
            // Anyone can get a certificate from a public authority, so there the name must be checked too.
            "require" | "verify-ca" if roots.is_some() && !is_system => (SslMode::Require, Check::Issuer),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => bail!("`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full"),
        };
    config.ssl_mode(mode);
    let identity =
        option("sslcert").map(|chain| [chain.clone(), option("sslkey").unwrap_or(chain)].map(PathBuf::from));
    let tls =
        tls::checking(check, roots.filter(|_| !is_system && check != Check::Nothing).as_deref(), identity)?;
    Ok((config, MakeRustlsConnect::new(tls)))
}

fn fill_in(config: &mut Config, base: &str) -> anyhow::Result<()> {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        for host in variable("PGHOST").unwrap_or(DEFAULT_SOCKETS.into()).split(',') {
            config.host(host);
        }
    }
    // The driver takes a host without a port for one with the default.
    let names_port = base.rsplit('@').next().is_some_and(|hosts| hosts.contains(&format!(":{DEFAULT_PORT}")));
    if let Some(ports) = variable("PGPORT")
        .filter(|_| !names_port && config.get_ports().iter().all(|&port| port == DEFAULT_PORT))
    {
        let ports: Vec<u16> =
            ports.split(',').map(str::parse).collect::<Result<_, _>>().context("PGPORT is no port")?;
        *config = rebuilt(config, 0..usize::MAX, &ports);
    }
    if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
        config.user(user);
    }
    if let (None, Some(name)) = (config.get_dbname(), variable("PGDATABASE")) {
        config.dbname(name);
    }
    if let (None, Some(options)) = (config.get_options(), variable("PGOPTIONS")) {
        config.options(options);
    }
    if let (None, Some(seconds)) = (config.get_connect_timeout(), variable("PGCONNECT_TIMEOUT")) {
        config.connect_timeout(std::time::Duration::from_secs(
            seconds.parse().context("PGCONNECT_TIMEOUT is no number")?,
        ));
    }
    if config.get_password().is_none()
        && let Some(password) =
            variable("PGPASSWORD").map_or_else(|| filed_password(config), |it| Ok(Some(it)))?
    {
        config.password(password);
    }
    Ok(())
}

/// One for each host, with its name for messages.
pub fn each_host(config: &Config) -> Vec<(String, Config)> {
    let one = |place: usize| {
        let ports = config.get_ports();
        let port = *ports.get(place).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        let host = config
            .get_hosts()
            .get(place)
            .map(host_name)
            .or(config.get_hostaddrs().get(place).map(ToString::to_string));
        (format!("{}:{port}", host.unwrap_or_default()), rebuilt(config, place..place + 1, &[port]))
    };
    (0..config.get_hosts().len().max(config.get_hostaddrs().len())).map(one).collect()
}

/// Hosts and ports can only be added to a `Config`.
fn rebuilt(old: &Config, hosts: Range<usize>, ports: &[u16]) -> Config {
    let mut new = Config::new();
    old.get_hosts().iter().take(hosts.end).skip(hosts.start).for_each(|host| _ = new.host(host_name(host)));
    old.get_hostaddrs()
        .iter()
        .take(hosts.end)
        .skip(hosts.start)
        .for_each(|&address| _ = new.hostaddr(address));
    new.ssl_mode(old.get_ssl_mode()).ssl_negotiation(old.get_ssl_negotiation());
    ports.iter().for_each(|&port| _ = new.port(port));
    old.get_user().map(|it| new.user(it));
    old.get_password().map(|it| new.password(it));
    old.get_dbname().map(|it| new.dbname(it));
    old.get_options().map(|it| new.options(it));
    old.get_application_name().map(|it| new.application_name(it));
    old.get_connect_timeout().map(|&it| new.connect_timeout(it));
    new.target_session_attrs(old.get_target_session_attrs()).channel_binding(old.get_channel_binding());
    new
}

fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(path) => path.to_string_lossy().into_owned(),
    }
}

fn filed_password(config: &Config) -> anyhow::Result<Option<String>> {
    let Some(path) = variable("PGPASSFILE").map(PathBuf::from).or_else(|| in_home(".pgpass")) else {
        return Ok(None);
    };
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        path.metadata()?.permissions().mode() & 0o077 == 0,
        "others can read {}; run `chmod 600` on it",
        path.display()
    );
    let user = config.get_user().map(str::to_owned).or_else(|| variable("USER")).unwrap_or_default();
    let port = config.get_ports().first().unwrap_or(&DEFAULT_PORT).to_string();
    let mut hosts =
        config.get_hosts().iter().map(|host| host_name(host).replace(DEFAULT_SOCKETS, "localhost"));
    Ok(hosts.find_map(|host| password_in(&text, [&host, &port, config.get_dbname().unwrap_or(&user), &user])))
}

/// Lines are `HOST:PORT:DATABASE:USER:PASSWORD`, with `*` for any and `\` to escape.
fn password_in(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut chars) = (vec![String::new()], line.chars());
        while let Some(c) = chars.next() {
            match c {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(chars.next()),
                c => fields.last_mut()?.push(c),
            }
        }
        fields
            .iter()
            .zip(wanted)
            .all(|(field, wanted)| field == "*" || field == wanted)
            .then(|| fields.get(4).cloned())?
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_line_of_a_password_file_holds() {
        let file = "#db:*:*:*:comment\r\ndb:5432:other:ana:wrong\r\ndb:*:*:ana:a\\:b\\\\\r\n*:*:*:*:any\r\n";
        assert_eq!(super::password_in(file, ["db", "5432", "jobs", "ana"]).unwrap(), r"a:b\");
        assert_eq!(super::password_in(file, ["db", "5432", "jobs", "bo"]).unwrap(), "any");
        assert_eq!(super::password_in("db:5432", ["db", "5432", "jobs", "bo"]), None);
    }
}
