use crate::WorkerId;
use crate::api::MasterStatus;
use crate::ids::random_bytes;
use finback_rpc::tls::Pin;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;
use tempfile::NamedTempFile;

/// 256 random bits, written in hex.
// It has no `==` and no `Display`, so that it is neither compared in variable time nor logged by accident.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Secret(
    #[serde(with = "hex")]
    #[schemars(with = "String", pattern("^[0-9a-fA-F]{64}$"))]
    [u8; 32],
);

/// The SHA-256 of a [`Secret`], which is safe to store and to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

/// A secret's value or a password, which is never logged.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hidden(pub String);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Hidden(…)")
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    pub fn from_key(key: [u8; 32]) -> Self {
        Self(key)
    }

    pub fn digest(&self) -> Digest {
        let mut digest = [0; 32];
        digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, &self.0).as_ref());
        Digest(digest)
    }

    pub fn reveal(&self) -> String {
        hex::encode(self.0)
    }

    pub fn as_key(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn load_or_create(path: &Path) -> io::Result<Self> {
        let text = read_or_create_private(path, || Ok(Self::random().reveal() + "\n"))?;
        text.trim()
            .parse()
            .map_err(|_| io::Error::other("it is damaged; restore it, or delete it to get a new one"))
    }
}

/// Replaces a file whole and durably, readable by its owner alone.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    write_whole(path, text, |draft| Ok(draft.persist(path)?))
}

fn write_whole(
    path: &Path,
    text: &str,
    persist: impl FnOnce(NamedTempFile) -> io::Result<File>,
) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    persist(draft)?;
    File::open(folder)?.sync_all()
}

pub fn read_or_create_private(
    path: &Path,
    create: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // Masters that share the folder may race, and must end up with the same text.
            match write_whole(path, &create()?, |draft| Ok(draft.persist_noclobber(path)?)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => std::fs::read_to_string(path),
            }
        }
        text => text,
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

impl FromStr for Secret {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl Digest {
    /// The id of the worker whose key this is the digest of.
    pub fn worker_id(&self) -> WorkerId {
        WorkerId::from_bits(u64::from_be_bytes(std::array::from_fn(|i| self.0[i])))
    }
}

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

/// The content of `client.toml`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientConfig {
    pub url: String,
    /// Those of the other masters, for when this one is not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    pub token: Secret,
    /// The certificate to trust when `url` is `https`; without one, the machine's authorities decide.
    pub pin: Option<Pin>,
    /// Where browsers reach the master, if not at `url`.
    pub console: Option<String>,
}

impl ClientConfig {
    /// Takes the other masters' URLs, but none by which the token would cross a network in the clear.
    pub fn learn_of(&mut self, masters: &[MasterStatus]) {
        let is_here =
            |address: &str| address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        let is_safe = |master: &&MasterStatus| match master.url.strip_prefix("http://") {
            Some(address) => self.pin.is_none() && is_here(address) && is_here(&master.address),
            None => true,
        };
        let urls: BTreeSet<_> = masters
            .iter()
            .filter(is_safe)
            .map(|master| &master.url)
            .filter(|&url| *url != self.url)
            .collect();
        self.others = urls.into_iter().take(crate::wire::MOST_MASTERS).cloned().collect();
    }
}
