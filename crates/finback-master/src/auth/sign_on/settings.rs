//! The provider's settings, between the API and the store.

use crate::Error;
use crate::auth::rights::ProviderRecord;
use finback_api::SignOnSettings;
use finback_workflow::{format_duration, limits, parse_duration};
use reqwest::Url;
use std::net::IpAddr;
use std::time::Duration;

const DEFAULT_RECHECK: Duration = Duration::from_mins(5);
const DEFAULT_MAX_AGE: Duration = Duration::from_hours(1);

pub fn record(settings: SignOnSettings, sealed_secret: Option<Vec<u8>>) -> Result<ProviderRecord, Error> {
    let SignOnSettings { issuer, client_id, scopes, groups_claim, admin_groups, recheck, max_age, .. } =
        settings;
    let is_safe = |url: Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
    };
    if !Url::parse(&issuer).is_ok_and(is_safe) {
        return Err(Error::Invalid("the issuer is the provider's address, and starts with https://".into()));
    }
    let duration =
        |text: Option<String>| text.as_deref().map(parse_duration).transpose().map_err(Error::Invalid);
    let max_age = duration(max_age)?.unwrap_or(DEFAULT_MAX_AGE);
    let recheck = duration(recheck)?.unwrap_or(DEFAULT_RECHECK.min(max_age));
    if recheck < Duration::from_secs(1) || max_age < recheck {
        return Err(Error::Invalid("`recheck` is at least 1s, and `max_age` at least that".into()));
    }
    if admin_groups.len() > limits::PROJECT_ENTRIES {
        return Err(Error::Invalid(format!("there are at most {} admin groups", limits::PROJECT_ENTRIES)));
    }
    Ok(ProviderRecord {
        issuer,
        client_id,
        sealed_secret,
        scopes,
        groups_claim: groups_claim.unwrap_or("groups".into()),
        admin_groups: admin_groups.into_iter().collect(),
        recheck,
        max_age,
    })
}

pub fn shown(record: ProviderRecord) -> SignOnSettings {
    SignOnSettings {
        issuer: record.issuer,
        client_id: record.client_id,
        client_secret: None,
        scopes: record.scopes,
        groups_claim: Some(record.groups_claim),
        admin_groups: record.admin_groups.into_iter().collect(),
        recheck: Some(format_duration(record.recheck)),
        max_age: Some(format_duration(record.max_age)),
    }
}
