mod postgres;
mod sqlite;

use crate::{Builtin, Ending, output};
use anyhow::{Context, ensure};
use finback_workflow::expression::{Escape, Template, parse_list};
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Variables, limits, quoted};
use serde::Deserialize;
use serde_json::Value;

const ROWS_LOGGED: usize = 100;

pub const BUILTIN: Builtin = Builtin {
    kind: Kind {
        name: "sql",
        doc: "Run SQL on PostgreSQL or SQLite.",
        fields: &[
            Field::required("query", Shape::Code, "Statements, with $1, $2 and so on for the parameters.")
                .checked(check_query),
            Field::required(
                "url",
                Shape::Text(Escape::Url),
                "postgres://USER:PASSWORD@HOST/DATABASE or sqlite:PATH.",
            )
            .checked(check_url),
            Field::optional("params", Shape::Json, "A list of values."),
            Field::optional("outputs", Shape::Map, "Each is count, rows, row.COLUMN or column.COLUMN.")
                .checked(check_output),
            Field::optional(
                "transaction",
                Shape::Flag,
                "False lets SQLite take VACUUM, or the script's own BEGIN.",
            ),
        ],
        polls: false,
        is_bridged: false,
    },
    run: |fields, outputs| Box::pin(async { run(serde_json::from_str(fields)?, outputs).await }),
};

#[derive(Deserialize)]
struct Fields {
    query: String,
    url: String,
    params: Option<String>,
    #[serde(default)]
    outputs: Variables,
    transaction: Option<bool>,
}

/// The result of the last statement that has columns.
#[derive(Default)]
struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    /// The rows that the last statement returned or changed.
    count: u64,
    wants_all: bool,
    bytes: usize,
}

fn check_query(text: &str) -> Result<(), String> {
    let has_expression = |(start, _)| {
        Template::new(text[start..].split_inclusive("}}").next().unwrap_or_default())
            .is_ok_and(|(_, named)| !named.is_empty())
    };
    match text {
        _ if text.trim().is_empty() => Err("`query` is empty".into()),
        _ if text.match_indices("{{").take(1000).any(has_expression) => {
            Err("`query` takes no expressions; write $1 there, and list the value under `params`".into())
        }
        _ => Ok(()),
    }
}

fn check_url(text: &str) -> Result<(), String> {
    match text.split_once(':') {
        Some(("postgres" | "postgresql" | "sqlite", rest)) if !rest.is_empty() => Ok(()),
        _ => Err("`url` is postgres://USER:PASSWORD@HOST/DATABASE or sqlite:PATH".into()),
    }
}

fn check_output(text: &str) -> Result<(), String> {
    match text.split_once('.') {
        Some(("row" | "column", _)) => Ok(()),
        None if matches!(text, "count" | "rows") => Ok(()),
        _ => Err(format!("{} is none of count, rows, row.COLUMN and column.COLUMN", quoted(text))),
    }
}

async fn run(fields: Fields, outputs: &mut Variables) -> anyhow::Result<Ending> {
    check_url(&fields.url).map_err(anyhow::Error::msg)?;
    let params = match fields.params.as_deref().map(serde_json::from_str).transpose()? {
        Some(Value::Array(_)) => fields.params.as_deref().and_then(parse_list).unwrap_or_default(),
        Some(Value::Object(_)) => anyhow::bail!("`params` is a list, for $1, $2 and so on"),
        one => one.into_iter().collect(),
    };
    let wants_all = fields.outputs.values().any(|source| source == "rows" || source.starts_with("column."));
    let mut table = Table { wants_all, ..Table::default() };
    match fields.url.strip_prefix("sqlite:") {
        Some(path) => {
            sqlite::run(path, &fields.query, &params, fields.transaction.unwrap_or(true), &mut table)?
        }
        None => postgres::run(&fields.url, &fields.query, &params, &mut table).await?,
    }
    table.print();
    outputs.insert("count".into(), table.count.to_string());
    for (name, source) in &fields.outputs {
        let value = table
            .pick(source)
            .with_context(|| format!("the SQL was carried out, but not the output `{name}`"))?;
        outputs.insert(name.clone(), value);
    }
    Ok(Ending::Done)
}

impl Table {
    fn begin(&mut self, columns: Vec<String>) {
        *self = Self { columns, wants_all: self.wants_all, ..Self::default() };
    }

    /// Further rows are only counted, so that memory stays flat.
    fn wants_row(&self) -> bool {
        self.bytes <= limits::OUTPUT_BYTES && (self.wants_all || self.rows.len() < ROWS_LOGGED)
    }

    fn push(&mut self, row: Vec<Value>) {
        self.bytes += row.iter().map(|cell| output(cell).len() + 1).sum::<usize>();
        self.rows.push(row);
    }

    fn print(&self) {
        if !self.columns.is_empty() {
            println!("{}", self.columns.join("\t"));
        }
        for row in self.rows.iter().take(ROWS_LOGGED) {
            println!("{}", row.iter().map(output).collect::<Vec<_>>().join("\t"));
        }
        println!("({} row{})", self.count, if self.count == 1 { "" } else { "s" });
    }

    fn pick(&self, source: &str) -> anyhow::Result<String> {
        check_output(source).map_err(anyhow::Error::msg)?;
        let column = |name: &str| {
            let place = self.columns.iter().position(|column| column == name);
            place.with_context(|| {
                format!("there is no column {}, only: {}", quoted(name), self.columns.join(", "))
            })
        };
        let all_rows = || {
            ensure!(
                self.bytes <= limits::OUTPUT_BYTES,
                "the rows are over the limit of {} MiB",
                limits::OUTPUT_BYTES >> 20
            );
            Ok(self.rows.iter())
        };
        Ok(output(&match source.split_once('.').unwrap_or((source, "")) {
            ("row", name) => match &self.rows.first().context("there is no row")?[column(name)?] {
                Value::Null => "".into(),
                cell => cell.clone(),
            },
            ("column", name) => {
                let place = column(name)?;
                all_rows()?.map(|row| row[place].clone()).collect()
            }
            ("rows", _) => all_rows()?
                .map(|row| Value::Object(self.columns.iter().cloned().zip(row.clone()).collect()))
                .collect(),
            _ => self.count.into(),
        }))
    }
}
