//! Values that several commands take.

use anyhow::Context;
use axum::http::Uri;
use finback_core::RunId;
use finback_master::DataFolder;
use finback_workflow::{Variables, parse_duration};
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub fn default_data_folder() -> anyhow::Result<PathBuf> {
    let chosen = std::env::var_os("FINBACK_DATA").filter(|path| !path.is_empty()).map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::data_dir()?.join("finback")))
        .context("there is no home folder to keep data in; set FINBACK_DATA")
}

pub const PACKAGED_MASTER: &str = "/var/lib/finback";
pub const PACKAGED_WORKER: &str = "/var/lib/finback-worker";
pub const PACKAGED_JOIN_TOKEN: &str = "/etc/finback/join-token";

/// Returns the file in which `finback login` keeps its token.
pub fn login_file() -> anyhow::Result<PathBuf> {
    Ok(dirs::config_dir()
        .context("there is no home folder; name a file with --config")?
        .join("finback/client.toml"))
}

/// Finds the `client.toml` to use. A login comes first, unless `FINBACK_DATA` names a master's folder. Then comes the
/// master in the default data folder, and last the packaged master.
pub fn default_config() -> anyhow::Result<PathBuf> {
    let local = DataFolder::new(default_data_folder()?).client_config();
    let data_variable = std::env::var_os("FINBACK_DATA");
    let names_a_master = data_variable.as_ref().is_some_and(|path| !path.is_empty()) && local.exists();
    let mut candidates = Vec::new();
    if !names_a_master && let Ok(login) = login_file() {
        candidates.push(login);
    }
    candidates.push(local.clone());
    if data_variable.is_none() {
        candidates.push(DataFolder::new(PACKAGED_MASTER).client_config());
    }
    Ok(candidates.into_iter().find(|file| file.exists()).unwrap_or(local))
}

/// Parses a URL that has only a scheme, a host, and perhaps a port and the path under which a proxy serves the master.
/// The scheme defaults to `https`.
pub fn base_url(text: &str) -> Result<Uri, String> {
    let text = text.trim();
    let url = if text.contains("://") { text.parse() } else { format!("https://{text}").parse::<Uri>() };
    let is_plain = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && !text.contains(['@', '?', '#'])
            && url.path().split_terminator('/').skip(1).all(is_plain_segment)
    };
    url.ok()
        .filter(is_plain)
        .ok_or_else(|| "write it as https://HOST, https://HOST:PORT or https://HOST/PATH".into())
}

fn is_plain_segment(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c))
}

/// Returns the host of a [`base_url`], without the brackets of an IPv6 address, and its port or else the scheme's.
pub fn host_and_port(url: &Uri) -> (&str, u16) {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
    (host, url.port_u16().unwrap_or(default_port))
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

pub fn data_folder(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    Ok(std::path::absolute(given.map_or_else(default_data_folder, Ok)?)?)
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Collects the pairs into a map. A name with two different values is an error, since one would be silently dropped.
pub fn unique(pairs: Vec<(String, String)>) -> anyhow::Result<Variables> {
    let mut map = Variables::new();
    for (key, value) in pairs {
        if let Some(other) = map.insert(key.clone(), value.clone()).filter(|other| *other != value) {
            anyhow::bail!("`{key}` is given twice, as `{other}` and as `{value}`; it can have one value");
        }
    }
    Ok(map)
}

pub fn run_id(text: &str) -> Result<RunId, String> {
    text.trim().parse().map_err(|error| format!("{error}; `finback runs [WORKFLOW]` lists them"))
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() {
        return Err("it cannot be zero".into());
    }
    Ok(duration)
}

pub fn byte_size(text: &str) -> Result<u64, String> {
    Ok(text.parse::<bytesize::ByteSize>().map_err(|_| "write a size such as 500MiB or 2GB")?.as_u64())
}

/// Converts a date or time to RFC 3339. One without an offset is taken to be in this machine's zone.
pub fn scheduled_time(text: &str) -> Result<String, String> {
    time_in(text, TimeZone::system())
}

pub fn zone_name() -> anyhow::Result<String> {
    let name = TimeZone::system().iana_name().map(str::to_owned);
    name.context(
        "this machine's time zone has no name; name one in the schedule, or set TZ, as in TZ=Europe/Berlin",
    )
}

pub fn time_in(text: &str, default_zone: TimeZone) -> Result<String, String> {
    let convert = || {
        let pieces = Pieces::parse(text)?;
        let zone = match (pieces.to_time_zone()?, pieces.to_numeric_offset()) {
            (_, Some(offset)) => TimeZone::fixed(offset),
            (zone, None) => zone.unwrap_or(default_zone),
        };
        let time: Timestamp =
            zone.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default()))?;
        Ok::<_, jiff::Error>(time.display_with_offset(zone.to_offset(time)).to_string())
    };
    convert().map_err(|_| "write a date such as 2026-03-01, or a time such as 2026-03-01T02:00+01:00".into())
}

pub fn absolute_dir(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(path)?.components().collect::<PathBuf>();
    path.to_str()
        .map(str::to_owned)
        .with_context(|| format!("the name of the folder {} is not UTF-8", path.display()))
}
