use crate::WorkerId;
use crate::ids::random_bytes;
use finback_rpc::tls::Pin;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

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
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

pub fn read_or_create_private(
    path: &Path,
    create: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create().and_then(|text| write_private(path, &text).map(|()| text))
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

/// All that a worker needs to find a master, trust it and be let in: `finback://SECRET@ADDRESS/PIN`.
#[derive(Clone, Debug)]
pub struct JoinToken {
    pub address: String,
    pub pin: Pin,
    pub secret: Secret,
}

impl JoinToken {
    pub fn reveal(&self) -> String {
        format!("finback://{}@{}/{}", self.secret.reveal(), self.address, self.pin)
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (secret, rest) =
                text.trim_start_matches('\u{feff}').trim().strip_prefix("finback://")?.split_once('@')?;
            let (address, pin) = rest.rsplit_once('/')?;
            Some(Self { address: address.to_owned(), pin: pin.parse().ok()?, secret: secret.parse().ok()? })
        };
        parse().ok_or("not a join token; copy the whole `join-token` file from the master's data folder")
    }
}

/// The content of `client.toml`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientConfig {
    pub url: String,
    pub token: Secret,
    /// The certificate to trust when `url` is `https`; without one, the machine's authorities decide.
    pub pin: Option<Pin>,
    /// Where browsers reach the master, if not at `url`.
    pub console: Option<String>,
}
