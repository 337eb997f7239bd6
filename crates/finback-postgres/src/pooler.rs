//! Connections for a client that keeps settings and prepared statements in its session.
//!
//! Behind a pooler that shares sessions, other clients would inherit those. Such a pooler is detected with queries
//! that only read, so its sessions are left as they were.

use crate::ConnectError;
use crate::host::{Host, Transport};
use crate::login::{CancelRequest, log_in};
use tokio_postgres::{Client, SimpleQueryMessage};

/// The order in which two clients send their queries. A client that asks twice shows a pooler that hands its sessions
/// out in turn, and a change of client shows one that reuses the latest session.
const TURNS: [usize; 12] = [0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1];

/// A client, and the server's process that answered its first query.
struct Connected {
    client: Client,
    process_id: i32,
}

struct Backend {
    process_id: i32,
    is_read_only: bool,
}

impl Host {
    /// Gives a client that can write, and whose session is its alone. Its connection is spawned on the current runtime.
    pub async fn connect_unshared(&self) -> Result<Client, ConnectError> {
        let first = self.connect_writable().await?;
        // A server announces its own process at the login, and a pooler makes one up.
        if CancelRequest::of(&first.client).await?.process_id() == Some(first.process_id) {
            return Ok(first.client);
        }
        let second = self.connect_writable().await?;
        if share_sessions([&first, &second]).await.map_err(|error| error.at(&self.name))? {
            return Err(ConnectError::permanent(format!(
                "{} is a pooler that shares sessions between its clients, and a master needs its own; connect to \
                 PostgreSQL itself, or set `pool_mode = session` for this database",
                self.name
            )));
        }
        Ok(first.client)
    }

    async fn connect_writable(&self) -> Result<Connected, ConnectError> {
        let start = async |transport: Transport| {
            let (client, connection) = log_in(&self.config, transport.stream, transport.binding).await?;
            tokio::spawn(connection);
            Ok(client)
        };
        let accept = async |client: Client| {
            let backend = ask(&client).await?;
            if backend.is_read_only {
                return Err(ConnectError::transient("it does not allow writes"));
            }
            Ok(Connected { client, process_id: backend.process_id })
        };
        self.connect(start, accept).await
    }
}

/// Two clients have sessions of their own if each always meets the same process, and never the other's.
async fn share_sessions(pair: [&Connected; 2]) -> Result<bool, ConnectError> {
    if pair[0].process_id == pair[1].process_id {
        return Ok(true);
    }
    for turn in TURNS {
        if ask(&pair[turn].client).await?.process_id != pair[turn].process_id {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Asks which server process answers. This uses a simple query, since a prepared statement would stay in the session.
async fn ask(client: &Client) -> Result<Backend, ConnectError> {
    for message in
        client.simple_query("SELECT pg_backend_pid(), current_setting('transaction_read_only')").await?
    {
        if let SimpleQueryMessage::Row(row) = message
            && let Some(process_id) = row.try_get(0)?.and_then(|text| text.parse().ok())
        {
            return Ok(Backend { process_id, is_read_only: row.try_get(1)? == Some("on") });
        }
    }
    Err(ConnectError::permanent("it does not answer as PostgreSQL does"))
}
