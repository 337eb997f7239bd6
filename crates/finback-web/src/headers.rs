//! Reads credentials, cookies, and the client's address and browser from a request's headers.

use crate::Site;
use axum::http::{HeaderMap, HeaderValue, header};
use finback_core::{Digest, Secret};
use std::net::IpAddr;

/// The digest of the secret that a request presents.
#[derive(Clone, Copy)]
pub enum Credential {
    Token(Digest),
    Cookie(Digest),
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn digest(secret: &str) -> Option<Digest> {
    secret.trim().parse::<Secret>().ok().map(|secret| secret.digest())
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // The lines are split as bytes, since another program on this host may have set a cookie that is not ASCII.
    let lines = headers.get_all(header::COOKIE).iter();
    let mut pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.find_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

pub fn credential(site: &Site, headers: &HeaderMap) -> Option<Credential> {
    match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            digest(token).map(Credential::Token)
        }
        _ => digest(cookie(headers, &site.cookie_name())?).map(Credential::Cookie),
    }
}

pub fn client_address(site: &Site, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let forwarded = if site.is_behind_proxy { forwarded_for(headers) } else { None };
    forwarded.unwrap_or(peer).to_canonical()
}

/// A proxy appends the address that it saw, so all before the last is the client's own claim.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let last_line = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
    let last_address = last_line.rsplit(',').next()?;
    last_address.trim().parse().ok()
}

/// Such as `Firefox on Linux`.
pub fn browser_name(user_agent: Option<&HeaderValue>) -> String {
    // Most browsers and systems also name those that they derive from, so the derived ones come first.
    const BROWSERS: [(&str, &str); 5] = [
        ("Edg", "Edge"),
        ("OPR/", "Opera"),
        ("Firefox/", "Firefox"),
        ("Chrome/", "Chrome"),
        ("Safari/", "Safari"),
    ];
    const SYSTEMS: [(&str, &str); 6] = [
        ("Android", "Android"),
        ("iPhone", "iOS"),
        ("CrOS", "ChromeOS"),
        ("Windows", "Windows"),
        ("Macintosh", "macOS"),
        ("Linux", "Linux"),
    ];
    let text = user_agent.and_then(|value| value.to_str().ok()).unwrap_or_default();
    let find =
        |table: &[(&str, &'static str)]| table.iter().find(|(sign, _)| text.contains(sign)).map(|it| it.1);
    let browser = find(&BROWSERS).unwrap_or("an unknown browser");
    find(&SYSTEMS).map_or(browser.into(), |system| format!("{browser} on {system}"))
}
