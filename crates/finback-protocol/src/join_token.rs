//! The token with which a worker joins a cluster.

use finback_core::Secret;
use finback_rpc::tls::Pin;
use std::str::FromStr;

/// All that a worker needs to find a master, trust it and be let in: `finback://SECRET@ADDRESS,…/PIN`.
#[derive(Clone, Debug)]
pub struct JoinToken {
    pub addresses: Vec<String>,
    pub pin: Pin,
    pub secret: Secret,
}

impl JoinToken {
    pub fn reveal(&self) -> String {
        format!("finback://{}@{}/{}", self.secret.reveal(), self.addresses.join(","), self.pin)
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (secret, rest) =
                text.trim_start_matches('\u{feff}').trim().strip_prefix("finback://")?.split_once('@')?;
            let (addresses, pin) = rest.rsplit_once('/')?;
            Some(Self {
                addresses: addresses.split(',').map(str::to_owned).collect(),
                pin: pin.parse().ok()?,
                secret: secret.parse().ok()?,
            })
        };
        parse().ok_or("not a join token; copy the whole `join-token` file from the master's data folder")
    }
}
