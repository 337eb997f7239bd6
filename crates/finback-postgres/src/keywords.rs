//! The keywords of a connection: first from its URL, then from a service file, and then from variables.
//!
//! No error quotes the URL, which may hold a password.

use crate::{existing_file, variable};
use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

const ESCAPES: &str = "in a password, write `@`, `/`, `?`, `#` and `%` as %40, %2F, %3F, %23 and %25";

/// The keywords that take effect, each with the variable that can stand in for it.
const HONOURED: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("service", Some("PGSERVICE")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// These keywords are accepted and ignored, since a connection without them is as safe and gives the same results.
const IGNORED: &[&str] = &["client_encoding", "gsslib", "krbsrvname", "sslcompression", "sslnegotiation"];

#[derive(Default)]
pub struct Keywords(BTreeMap<String, String>);

impl Keywords {
    pub fn gather(url: &str) -> anyhow::Result<Self> {
        let mut keywords = Self::from_url(url)?;
        if let Some(service) = keywords.get("service").map(str::to_owned).or_else(|| variable("PGSERVICE")) {
            keywords.add_missing(Self::from_service(&service)?);
        }
        keywords.add_missing(Self::from_variables());
        Ok(keywords)
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the entries of a keyword that has one for each host.
    pub fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or_else(Vec::new, |list| list.split(',').collect())
    }

    pub fn number<T: FromStr>(&self, keyword: &str) -> anyhow::Result<Option<T>> {
        let Some(text) = self.get(keyword) else { return Ok(None) };
        let number = text.trim().parse().ok().with_context(|| format!("`{keyword}` takes a whole number"))?;
        Ok(Some(number))
    }

    fn set(&mut self, keyword: &str, value: &str) -> anyhow::Result<()> {
        let (keyword, value) = match (keyword, value) {
            // `ssl` is JDBC's spelling, and `keepalives_retries` the driver's.
            ("ssl", "true") => ("sslmode", "require"),
            ("keepalives_retries", _) => ("keepalives_count", value),
            other => other,
        };
        ensure!(
            HONOURED.iter().any(|(known, _)| *known == keyword) || IGNORED.contains(&keyword),
            "Finback has no connection option `{}`; remove it",
            keyword.escape_debug()
        );
        self.0.insert(keyword.into(), value.into());
        Ok(())
    }

    /// Sets a keyword from a part of the URL, unless that is empty, in which case the value may come from elsewhere.
    fn set_part(&mut self, keyword: &str, encoded: &str) -> anyhow::Result<()> {
        if encoded.is_empty() { Ok(()) } else { self.set(keyword, &decode(encoded)?) }
    }

    fn add_missing(&mut self, others: Self) {
        for (keyword, value) in others.0 {
            self.0.entry(keyword).or_insert(value);
        }
    }

    fn from_url(url: &str) -> anyhow::Result<Self> {
        let url = url.trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.context("the URL is not PostgreSQL's; write it as postgres://USER@HOST/DATABASE")?;
        let is_in_query = |before: &str| before.split_once('?').is_some_and(|(_, query)| query.contains('='));
        let (login, rest) = match rest.split_once('@') {
            Some((login, rest)) if !is_in_query(login) => (login, rest),
            _ => ("", rest),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        ensure!(!place.contains('@'), "the URL has several `@`; {ESCAPES}");
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        ensure!(
            ports.iter().all(|port| port.is_empty() || port.parse::<u16>().is_ok()),
            "the URL's port is not a number; {ESCAPES}"
        );

        let mut keywords = Self::default();
        keywords.set_part("user", user)?;
        keywords.set_part("password", password)?;
        keywords.set_part("host", &hosts.join(","))?;
        keywords.set_part("dbname", database)?;
        if ports.iter().any(|port| !port.is_empty()) {
            keywords.set_part("port", &ports.join(","))?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (keyword, value) = pair.split_once('=').context("an option of the URL has no `=`")?;
            keywords.set(&decode(keyword)?, &decode(value)?)?;
        }
        Ok(keywords)
    }

    fn from_variables() -> Self {
        let mut keywords = Self::default();
        for (keyword, name) in HONOURED {
            if let Some(value) = name.and_then(variable) {
                keywords.0.insert((*keyword).into(), value);
            }
        }
        keywords
    }

    fn from_service(service: &str) -> anyhow::Result<Self> {
        let own = existing_file(variable("PGSERVICEFILE").as_deref(), ".pg_service.conf");
        let system = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()));
        for path in own.into_iter().chain([system.join("pg_service.conf")]).filter(|path| path.exists()) {
            let context = || format!("cannot read {}", path.display());
            let text = std::fs::read_to_string(&path).with_context(context)?;
            if let Some(keywords) = Self::from_section(&text, service).with_context(context)? {
                return Ok(keywords);
            }
        }
        bail!("there is no service `{service}`; add it to ~/.pg_service.conf, or set PGSERVICEFILE")
    }

    fn from_section(file: &str, service: &str) -> anyhow::Result<Option<Self>> {
        let heading = format!("[{service}]");
        let mut lines = file.trim_start_matches('\u{feff}').lines().map(str::trim);
        if !lines.any(|line| line == heading) {
            return Ok(None);
        }
        let mut keywords = Self::default();
        for line in lines.take_while(|line| !line.starts_with('[')) {
            if !line.is_empty() && !line.starts_with('#') {
                let (keyword, value) = line.split_once('=').context("a line of the service has no `=`")?;
                keywords.set(keyword.trim(), value.trim())?;
            }
        }
        Ok(Some(keywords))
    }
}

/// Splits `HOST`, `HOST:PORT` or `[IPV6]:PORT` into the host and the port.
fn split_port(host: &str) -> (&str, &str) {
    match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => host.split_once(':').unwrap_or((host, "")),
    }
}

fn decode(text: &str) -> anyhow::Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    Ok(decoded.with_context(|| format!("the URL is not UTF-8 once it is decoded; {ESCAPES}"))?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(keywords: anyhow::Result<Keywords>) -> String {
        match keywords {
            Ok(keywords) => {
                Vec::from_iter(keywords.0.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_url_gives_its_keywords() {
        let cases = [
            ("postgres://", ""),
            (
                "postgresql://ana:p%40s?s#@db:6432/jobs",
                "dbname=jobs host=db password=p@s?s# port=6432 user=ana",
            ),
            ("postgres://[::1]:5433,b/x", "dbname=x host=::1,b port=5433,"),
            ("postgres://%2Frun%2Fpg", "host=/run/pg"),
            ("postgres://a/x?host=/run/pg&user=ana@db", "dbname=x host=/run/pg user=ana@db"),
            ("postgres://?ssl=true&gssencmode=disable", "gssencmode=disable sslmode=require"),
            ("postgres://db?sslcrl=x", "Finback has no connection option `sslcrl`; remove it"),
        ];
        for (url, expected) in cases {
            assert_eq!(shown(Keywords::from_url(url)), expected);
        }
    }

    #[test]
    fn an_error_quotes_no_part_of_a_password() {
        for url in ["postgres://ana:top@secret@db/x", "postgres://ana:top?secret=1@db/x"] {
            let error = shown(Keywords::from_url(url));
            assert!(error.contains("%40") && !error.contains("top") && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn a_service_is_one_section_of_its_file() {
        let file = "\u{feff}[other]\r\nport=1\r\n[jobs]\r\n# main\r\nhost=db\r\n\r\npassword=a=b\r\n[next]\r\nport=2";
        let section = Keywords::from_section(file, "jobs").map(Option::unwrap);
        assert_eq!(shown(section), "host=db password=a=b");
        assert!(Keywords::from_section(file, "absent").unwrap().is_none());
    }
}
