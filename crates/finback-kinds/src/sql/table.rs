//! The result of a script, and the log and outputs that are made from it.

use crate::check_outputs;
use anyhow::{Context, bail, ensure};
use finback_workflow::{Variables, limits, quoted};
use serde_json::Value;

const ROWS_LOGGED: usize = 100;

/// Holds the rows of the last statement that has columns.
pub struct Table<'a> {
    /// The task's `outputs`.
    sources: &'a Variables,
    wants_all_rows: bool,
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    bytes: usize,
    /// How many rows the last statement returned or changed.
    pub count: u64,
}

/// Bytes that are not text are written as PostgreSQL writes `bytea`.
pub fn hex_cell(bytes: &[u8]) -> Value {
    format!("\\x{}", hex::encode(bytes)).into()
}

pub fn text_cell(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| hex_cell(bytes), Value::from)
}

/// Text stays as it is, and the rest becomes JSON.
fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl<'a> Table<'a> {
    pub fn new(sources: &'a Variables) -> Self {
        let wants_all_rows = sources.values().any(|source| source == "rows" || source.starts_with("column."));
        Self { sources, wants_all_rows, columns: Vec::new(), rows: Vec::new(), bytes: 0, count: 0 }
    }

    pub fn begin(&mut self, columns: Vec<String>) {
        self.columns = columns;
        self.rows.clear();
        self.bytes = 0;
    }

    /// Whether the next row should be kept. Other rows are only counted, so that memory stays flat.
    pub fn wants_row(&self) -> bool {
        self.bytes <= limits::OUTPUT_BYTES && (self.wants_all_rows || self.rows.len() < ROWS_LOGGED)
    }

    pub fn push(&mut self, row: Vec<Value>) {
        self.bytes += row.iter().map(|cell| to_text(cell).len() + 1).sum::<usize>().max(1);
        self.rows.push(row);
    }

    /// Logs the rows and gives the outputs. Callers commit afterwards where they can, so that a task which fails here has
    /// stored nothing that its retry would store again.
    pub fn report(&self, is_committed: bool) -> anyhow::Result<Variables> {
        self.print();
        let fate = if is_committed { "the SQL was carried out" } else { "the transaction is undone" };
        self.outputs().map_err(|error| anyhow::anyhow!("{error:#}; {fate}"))
    }

    fn print(&self) {
        if !self.columns.is_empty() {
            println!("{}", self.columns.join("\t"));
        }
        for row in self.rows.iter().take(ROWS_LOGGED) {
            println!("{}", row.iter().map(to_text).collect::<Vec<_>>().join("\t"));
        }
        println!("({} row{})", self.count, if self.count == 1 { "" } else { "s" });
    }

    fn outputs(&self) -> anyhow::Result<Variables> {
        let mut outputs = Variables::from([("count".into(), self.count.to_string())]);
        for (name, source) in self.sources {
            let value = self.pick(source).with_context(|| format!("the output `{name}`"))?;
            outputs.insert(name.clone(), to_text(&value));
        }
        check_outputs(&outputs)?;
        Ok(outputs)
    }

    fn pick(&self, source: &str) -> anyhow::Result<Value> {
        Ok(match source.split_once('.').unwrap_or((source, "")) {
            ("row", name) => {
                let index = self.index_of(name)?;
                let cell = self.rows.first().and_then(|row| row.get(index)).context("there is no row")?;
                if cell.is_null() { "".into() } else { cell.clone() }
            }
            ("column", name) => {
                let index = self.index_of(name)?;
                self.all_rows()?.iter().map(|row| row.get(index).cloned()).collect()
            }
            ("rows", _) => {
                self.check_names_differ()?;
                let object =
                    |row: &Vec<Value>| Value::Object(self.columns.iter().cloned().zip(row.clone()).collect());
                self.all_rows()?.iter().map(object).collect()
            }
            _ => self.count.into(),
        })
    }

    fn index_of(&self, name: &str) -> anyhow::Result<usize> {
        ensure!(!self.columns.is_empty(), "no statement returned columns");
        let index = self.columns.iter().position(|column| column == name);
        index.with_context(|| {
            format!("there is no column {}, only: {}", quoted(name), self.columns.join(", "))
        })
    }

    /// Refuses two columns of one name, since a row's object holds only one value for each name.
    fn check_names_differ(&self) -> anyhow::Result<()> {
        for (index, name) in self.columns.iter().enumerate() {
            if self.columns[..index].contains(name) {
                bail!("two columns are named {}; rename one with AS", quoted(name));
            }
        }
        Ok(())
    }

    fn all_rows(&self) -> anyhow::Result<&[Vec<Value>]> {
        ensure!(
            self.bytes <= limits::OUTPUT_BYTES,
            "the rows are over the limit of {} MiB",
            limits::OUTPUT_BYTES >> 20
        );
        Ok(&self.rows)
    }
}
