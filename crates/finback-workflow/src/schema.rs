//! The JSON Schema of a workflow file, for editors. `finback check` has the last word, since it checks more than a
//! schema can.

use crate::keys::{self, Key, Type};
use crate::kind::{Kind, Shape};
use serde_json::{Map, Value, json};

pub fn json_schema(kinds: &[Kind]) -> Value {
    let mut schema = object(properties(keys::WORKFLOW, kinds));
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("Finback workflow");
    schema["required"] = json!(["tasks"]);
    schema["patternProperties"] = json!({"^x-": true});
    schema
}

/// The schema of text allows other scalars too, since an editor reads `no` or `007` as something other than text.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

fn one_or_list(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

fn map() -> Value {
    json!({"type": ["object", "null"], "additionalProperties": text()})
}

fn object(properties: Map<String, Value>) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn described(name: &str, mut schema: Value, doc: &str) -> (String, Value) {
    schema["description"] = json!(doc);
    (name.to_owned(), schema)
}

fn properties(keys: &[Key], kinds: &[Kind]) -> Map<String, Value> {
    keys.iter().map(|key| described(key.name, of_type(key.takes, kinds), key.doc)).collect()
}

fn of_type(takes: Type, kinds: &[Kind]) -> Value {
    match takes {
        Type::Text => text(),
        Type::Flag => json!({"enum": [true, false, "yes", "no"]}),
        Type::Duration => json!({"type": ["string", "integer", "null"], "examples": ["30s", "5m", "1h30m"]}),
        Type::Choice(words) => json!({"enum": words()}),
        Type::List => one_or_list(text()),
        Type::Map => map(),
        Type::Keys(keys) => json!({"anyOf": [text(), object(properties(keys, kinds))]}),
        Type::Several(keys) => one_or_list(of_type(Type::Keys(keys), kinds)),
        Type::Params => {
            let param = of_type(Type::Keys(keys::PARAM), kinds);
            json!({"type": ["object", "null"], "additionalProperties": param})
        }
        Type::Settings => object(properties(keys::SETTINGS, kinds)),
        Type::Routes => one_or_list(object(properties(keys::ROUTE, kinds))),
        Type::Events => one_or_list(json!({"enum": keys::events()})),
        Type::Any => json!({}),
        Type::Tasks => {
            let mut task = properties(&[keys::ACTIONS, keys::FLOW, keys::SETTINGS].concat(), kinds);
            task.extend(kinds.iter().map(|kind| described(kind.name, of_kind(kind), kind.doc)));
            json!({"type": "object", "minProperties": 1, "additionalProperties": object(task)})
        }
    }
}

fn of_kind(kind: &Kind) -> Value {
    let fields = kind.fields.iter().map(|field| {
        let takes = match field.shape {
            Shape::Text(_) | Shape::Code => Type::Text,
            Shape::Flag => Type::Flag,
            Shape::List => Type::List,
            Shape::Map => Type::Map,
            Shape::Json | Shape::Verbatim => Type::Any,
        };
        described(field.name, of_type(takes, &[]), field.doc)
    });
    let mut schema = object(fields.collect());
    schema["required"] = kind.fields.iter().filter(|field| field.required).map(|field| field.name).collect();
    json!({"anyOf": [{"type": "string"}, schema]})
}
