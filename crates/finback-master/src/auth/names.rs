//! Normalises users' names, and looks users up by them.

use crate::Error;
use finback_api::Caller;
use finback_store::{Reader, UserRecord};
use unicode_normalization::UnicodeNormalization;

pub const NAME_CHARS: usize = 64;

/// A name as it is stored, however a phone capitalised it. One that is too long stays too long.
pub fn normalized(name: &str) -> String {
    name.trim().to_lowercase().nfc().take(NAME_CHARS + 1).collect()
}

pub fn find(reader: &Reader, name: &str) -> Result<UserRecord, Error> {
    reader.user(name)?.ok_or_else(|| match name {
        Caller::OWNER => Error::Conflict(
            "`owner` stands for whoever can read the data folder, and has no password or role to set".into(),
        ),
        _ => Error::NotFound(format!("there is no user `{name}`; `finback user list` names them")),
    })
}

/// Whether a user may have this name, which must be [`normalized`].
pub fn is_valid(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(is_allowed)
        && name.chars().count() <= NAME_CHARS
}

pub fn is_allowed(c: char) -> bool {
    c.is_alphanumeric() || "._-@+".contains(c)
}

pub fn is_taken(reader: &Reader, name: &str) -> Result<bool, Error> {
    Ok(name == Caller::OWNER || reader.user(name)?.is_some())
}
