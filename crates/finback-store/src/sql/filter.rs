//! A `WHERE` clause that is put together from the conditions that apply, so that the database can choose an index.

use super::Value;

#[derive(Default)]
pub struct Filter {
    conditions: Vec<String>,
    params: Vec<Value>,
}

impl Filter {
    /// Adds a parameter, and returns what stands for it in the statement.
    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.params.push(value.into());
        format!("?{}", self.params.len())
    }

    pub fn require(&mut self, condition: String) {
        self.conditions.push(format!("({condition})"));
    }

    /// If there is a value, adds the condition with that value in place of each `?`.
    pub fn add(&mut self, condition: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            let placeholder = self.bind(value);
            self.require(condition.replace('?', &placeholder));
        }
    }

    /// The whole statement and its parameters.
    pub fn select(mut self, select: &str, order: &str, limit: u32) -> (String, Vec<Value>) {
        let limit = self.bind(limit);
        let conditions =
            if self.conditions.is_empty() { "true".into() } else { self.conditions.join(" AND ") };
        (format!("{select} WHERE {conditions} ORDER BY {order} LIMIT {limit}"), self.params)
    }
}
