//! The errors of archives, as users see them.

use crate::Error;
use std::io::{self, ErrorKind};

pub fn no_archive() -> Error {
    Error::NotFound("the master does not have these files; retention may have deleted them".into())
}

pub fn archive_fault(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => Error::Invalid(error.to_string()),
        ErrorKind::NotFound => no_archive(),
        _ => Error::Unavailable(format!("the master cannot use its folder of files: {error}")),
    }
}
