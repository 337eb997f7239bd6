//! The token with which a worker joins a cluster.

use finback_core::Secret;
use finback_rpc::tls::Pin;
use finback_workflow::Project;
use std::collections::BTreeSet;
use std::str::FromStr;

const PROJECTS: &str = "?projects=";

/// All that a worker needs to find a master, trust it and be let in: `finback://SECRET@ADDRESS,…/PIN`, and for other
/// projects than `default` `?projects=NAME,…`.
#[derive(Clone, Debug)]
pub struct JoinToken {
    pub addresses: Vec<String>,
    pub pin: Pin,
    pub secret: Secret,
    pub projects: BTreeSet<Project>,
}

impl JoinToken {
    pub fn reveal(&self) -> String {
        let names: Vec<_> = self.projects.iter().map(Project::as_str).collect();
        let projects =
            if names.is_empty() { String::new() } else { format!("{PROJECTS}{}", names.join(",")) };
        format!("finback://{}@{}/{}{projects}", self.secret.reveal(), self.addresses.join(","), self.pin)
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (secret, rest) =
                text.trim_start_matches('\u{feff}').trim().strip_prefix("finback://")?.split_once('@')?;
            let (rest, projects) = rest.split_once(PROJECTS).unwrap_or((rest, ""));
            let (addresses, pin) = rest.rsplit_once('/')?;
            Some(Self {
                addresses: addresses.split(',').map(str::to_owned).collect(),
                pin: pin.parse().ok()?,
                secret: secret.parse().ok()?,
                projects: projects
                    .split_terminator(',')
                    .map(|name| name.parse().ok())
                    .collect::<Option<_>>()?,
            })
        };
        parse().ok_or("not a join token; copy the whole `join-token` file from the master's data folder")
    }
}
