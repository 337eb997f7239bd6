//! The error of a failed connection, which says whether trying again may help.

use std::error::Error;
use std::io;

/// Why no connection was made. It names the host, and never a password.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConnectError {
    message: String,
    /// Whether the same connection may work later. Waiting mends neither a wrong password nor a certificate that is
    /// not trusted.
    pub may_pass: bool,
}

impl ConnectError {
    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), may_pass: true }
    }

    pub(crate) fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), may_pass: false }
    }

    pub(crate) fn at(self, host: &str) -> Self {
        Self { message: format!("{host}: {}", self.message), ..self }
    }

    /// Adds what became of the second try, which went without TLS.
    pub(crate) fn then_without_tls(self, second: Self) -> Self {
        if self.message == second.message {
            return self;
        }
        Self {
            message: format!("{}; without TLS: {}", self.message, second.message),
            may_pass: self.may_pass || second.may_pass,
        }
    }
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        // This is the kind that `rustls` gives to a certificate or a handshake that it refuses.
        Self { message: error.to_string(), may_pass: error.kind() != io::ErrorKind::InvalidData }
    }
}

impl From<tokio_postgres::Error> for ConnectError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            // These classes are a failed connection, a lack of resources, and a server that starts or stops.
            let may_pass = ["08", "53", "57"].iter().any(|class| refusal.code().code().starts_with(class));
            return Self { message: refusal.message().into(), may_pass };
        }
        let Some(cause) = error.source() else {
            return Self { message: error.to_string(), may_pass: error.is_closed() };
        };
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        Self {
            message: format!("{error}: {cause}"),
            may_pass: kind.is_some_and(|kind| kind != io::ErrorKind::InvalidData),
        }
    }
}
