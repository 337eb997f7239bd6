//! Lists and mappings with templates in them, such as the `json` of an `http` task.

use super::Json;
use super::{Escape, Fault, Scope, Template};
use crate::limits;
use serde::{Deserialize, Serialize};

/// A structure from the file, with templates in it. It is written out as JSON, so values stay values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Data {
    /// JSON text, kept as it was typed so that `1.10` is not turned into `1.1`.
    Raw(String),
    Text(Template, Escape),
    /// A template whose value keeps its type if it is a lone expression.
    Typed(Template),
    List(Vec<Data>),
    Map(Vec<(String, Data)>),
    /// Data whose JSON is written out as one string.
    Quoted(Box<Data>),
}

impl Data {
    pub fn render(&self, scope: &dyn Scope) -> Result<String, Fault> {
        match self {
            Self::Raw(json) => Ok(json.clone()),
            Self::Text(template, escape) => Ok(Json::from(template.render(scope, *escape)?).to_string()),
            Self::Typed(template) => Ok(template.evaluate(scope)?.into_json().to_string()),
            Self::Quoted(data) => Ok(Json::from(data.render(scope)?).to_string()),
            Self::List(items) => enclose('[', items.iter().map(|item| item.render(scope)), ']'),
            Self::Map(entries) => {
                Self::render_object(entries.iter().map(|(key, data)| (key.as_str(), data)), scope)
            }
        }
    }

    pub(crate) fn render_object<'a>(
        entries: impl Iterator<Item = (&'a str, &'a Self)>,
        scope: &dyn Scope,
    ) -> Result<String, Fault> {
        enclose(
            '{',
            entries.map(|(key, data)| Ok(format!("{}:{}", Json::from(key), data.render(scope)?))),
            '}',
        )
    }
}

fn enclose(
    open: char,
    parts: impl Iterator<Item = Result<String, Fault>>,
    close: char,
) -> Result<String, Fault> {
    let mut json = String::from(open);
    for part in parts {
        if json.len() > 1 {
            json.push(',');
        }
        json += &part?;
        if json.len() > limits::DATA_BYTES {
            return Err(format!("it grows past the limit of {} MiB", limits::DATA_BYTES >> 20).into());
        }
    }
    json.push(close);
    Ok(json)
}
