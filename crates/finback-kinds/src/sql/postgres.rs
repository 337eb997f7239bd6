use super::Table;
use crate::postgres_access;
use anyhow::Context;
use bytes::BytesMut;
use futures_util::TryStreamExt;
use serde_json::Value;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, SimpleQueryMessage};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

type Conversion<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// A value of any type, which the server converts: to it from text, and from it in binary.
#[derive(Debug)]
struct Untyped(Option<Vec<u8>>, Format);

pub async fn run(url: &str, script: &str, params: &[Value], table: &mut Table) -> anyhow::Result<()> {
    let (mut config, tls) = postgres_access::resolve(url)?;
    config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_PATIENCE));
    let (client, connection) = config.connect(tls.clone()).await.context("cannot connect")?;
    tokio::spawn(connection);

    // A server goes on with a statement whose client has merely died.
    let (mut stop, canceller) = (signal(SignalKind::terminate())?, client.cancel_token());
    tokio::spawn(async move {
        while stop.recv().await.is_some() {
            let _ = canceller.cancel_query(tls.clone()).await;
        }
    });
    let outcome = if params.is_empty() {
        plain(&client, script, table).await
    } else {
        bound(&client, script, params, table).await
    };
    outcome.map_err(|error| {
        error.as_db_error().map_or_else(|| anyhow::anyhow!("{error}"), |error| anyhow::anyhow!("{error}"))
    })
}

/// Takes several statements, which the server makes one transaction.
async fn plain(client: &Client, script: &str, table: &mut Table) -> Result<(), tokio_postgres::Error> {
    let mut messages = pin!(client.simple_query_raw(script).await?);
    while let Some(message) = messages.try_next().await? {
        match message {
            SimpleQueryMessage::RowDescription(columns) => {
                table.begin(columns.iter().map(|column| column.name().into()).collect())
            }
            SimpleQueryMessage::Row(row) if table.wants_row() => {
                table.push((0..row.len()).map(|column| row.get(column).into()).collect())
            }
            SimpleQueryMessage::CommandComplete(count) => table.count = count,
            _ => {}
        }
    }
    Ok(())
}

async fn bound(
    client: &Client,
    statement: &str,
    params: &[Value],
    table: &mut Table,
) -> Result<(), tokio_postgres::Error> {
    let statement = client.prepare(statement).await?;
    let columns = statement.columns();
    table.begin(columns.iter().map(|column| column.name().into()).collect());
    let params = params
        .iter()
        .map(|value| Untyped((!value.is_null()).then(|| crate::output(value).into()), Format::Text));
    let (mut rows, mut kept) = (pin!(client.query_raw(&statement, params).await?), Vec::new());
    let (most_rows, mut bytes) = (if table.wants_all { usize::MAX } else { super::ROWS_LOGGED }, 0);
    while let Some(row) = rows.try_next().await? {
        // Binary can be a few times the size of text.
        if kept.len() < most_rows && bytes < 16 * finback_workflow::limits::OUTPUT_BYTES {
            bytes += row.raw_size_bytes();
            kept.push(row);
        } else if table.wants_all {
            table.bytes = usize::MAX;
        }
    }
    table.count = rows.rows_affected().unwrap_or_default();
    if kept.is_empty() {
        return Ok(());
    }

    // Rows of a prepared statement come in binary, and only the server can write every type as text.
    let casts: Vec<_> = (1..=columns.len())
        .map(|n| format!("CASE WHEN num_nulls(${n}) = 0 THEN format('%s', ${n}) END"))
        .collect();
    let types: Vec<_> = columns.iter().map(|column| column.type_().clone()).collect();
    let as_text = client.prepare_typed(&format!("SELECT {}", casts.join(", ")), &types).await?;
    for row in kept {
        if table.wants_row() {
            let cells = (0..row.len())
                .map(|column| row.try_get::<_, Untyped>(column))
                .collect::<Result<Vec<_>, _>>()?;
            let texts =
                client.query_one(&as_text, &cells.iter().map(|cell| cell as _).collect::<Vec<_>>()).await?;
            table
                .push((0..texts.len()).map(|column| texts.get::<_, Option<String>>(column).into()).collect());
        }
    }
    Ok(())
}

impl ToSql for Untyped {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Conversion<IsNull> {
        out.extend(self.0.iter().flatten());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    to_sql_checked!();
}

impl FromSql<'_> for Untyped {
    fn from_sql(_: &Type, raw: &[u8]) -> Conversion<Self> {
        Ok(Self(Some(raw.into()), Format::Binary))
    }

    fn from_sql_null(_: &Type) -> Conversion<Self> {
        Ok(Self(None, Format::Binary))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
