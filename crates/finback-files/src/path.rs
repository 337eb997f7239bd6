//! Paths that cannot lead out of the folder that they are relative to.

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// A path inside a folder, as bytes that need not be UTF-8. The empty one is the folder itself.
///
/// Paths sort by their bytes, so a folder comes before all that is in it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Escaped")]
pub struct RelPath(#[serde(serialize_with = "escaped::serialize")] Arc<[u8]>);

#[derive(Deserialize)]
struct Escaped(#[serde(with = "escaped")] Arc<[u8]>);

impl RelPath {
    pub const MAX_BYTES: usize = 4096;

    /// Drops repeated slashes and `.`, and refuses a path that could lead outside.
    pub fn new(path: impl AsRef<OsStr>) -> anyhow::Result<Self> {
        let path = path.as_ref();
        let bytes = path.as_bytes();
        ensure!(bytes.len() <= Self::MAX_BYTES, "a path is longer than {} bytes", Self::MAX_BYTES);
        let parts: Vec<_> =
            bytes.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
        let is_inside = !bytes.starts_with(b"/") && !bytes.contains(&0) && !parts.contains(&&b".."[..]);
        ensure!(is_inside, "`{}` is not a path inside the folder", path.display());
        Ok(Self(parts.join(&b'/').into()))
    }

    /// Returns the path of an entry of this folder. `name` must be a single name, without a slash.
    pub(crate) fn join(&self, name: &OsStr) -> Self {
        if self.is_root() {
            Self(name.as_bytes().into())
        } else {
            Self([&self.0, &b"/"[..], name.as_bytes()].concat().into())
        }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns the path of the parent folder, and the last name.
    pub(crate) fn split(&self) -> (&[u8], &OsStr) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (&self.0[..slash], OsStr::from_bytes(&self.0[slash + 1..])),
            None => (&[], OsStr::from_bytes(&self.0)),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn parent(&self) -> Self {
        Self(self.split().0.into())
    }

    /// Returns the folders that the path is in, innermost first and without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.parent()), |path| Some(path.parent()))
            .take_while(|path| !path.is_root())
    }
}

impl TryFrom<Escaped> for RelPath {
    type Error = anyhow::Error;

    fn try_from(Escaped(bytes): Escaped) -> anyhow::Result<Self> {
        Self::new(OsStr::from_bytes(&bytes))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_path().display().fmt(f)
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

/// Writes bytes as text, with percent escapes for those that are not ASCII.
pub(crate) mod escaped {
    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};
    use std::sync::Arc;

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encode(bytes, ESCAPED))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[u8]>, D::Error> {
        Ok(percent_decode_str(&String::deserialize(deserializer)?).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_reads_back_and_no_path_leads_outside() {
        let path = RelPath::new(OsStr::from_bytes(b"./100%41//m\xe4rz/")).unwrap();
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, r#""100%2541/m%E4rz""#);
        assert_eq!(serde_json::from_str::<RelPath>(&json).unwrap(), path);
        for outside in [r#""/etc""#, r#""a/../..""#, r#""%2E%2E/a""#, r#""a%00""#] {
            assert!(serde_json::from_str::<RelPath>(outside).is_err(), "{outside}");
        }
    }
}
