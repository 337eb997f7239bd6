//! Reads JSON leniently. Exports write one thing in several ways: a number as text, a list as its only item, JSON
//! inside a string.

use crate::messages::{Direction, Property};
use serde_json::Value;

pub trait LenientJson {
    fn json(&self) -> &Value;

    /// Returns the value as text, which is empty for null.
    fn text(&self) -> String {
        match self.json() {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// Returns the value if it is a positive whole number, and otherwise 0.
    fn count(&self) -> u64 {
        self.text().trim().parse().unwrap_or(0)
    }

    fn items(&self) -> &[Value] {
        match self.json() {
            Value::Array(items) => items,
            Value::Null => &[],
            one => std::slice::from_ref(one),
        }
    }

    fn texts(&self) -> Vec<String> {
        self.items().iter().map(LenientJson::text).filter(|text| !text.trim().is_empty()).collect()
    }

    /// Parses a string as the JSON that it holds, and returns any other value as it is.
    fn unpacked(&self) -> Value {
        self.json().as_str().map_or_else(|| self.json().clone(), |text| text.parse().unwrap_or_default())
    }

    fn is_blank(&self) -> bool {
        match self.json() {
            Value::Array(items) => items.iter().all(LenientJson::is_blank),
            Value::Object(entries) => entries.values().all(LenientJson::is_blank),
            _ => self.text().is_empty(),
        }
    }

    fn properties(&self) -> Vec<Property> {
        let property = |it: &Value| Property {
            prop: it["prop"].text(),
            direct: Some(if it["direct"] == "OUT" { Direction::Out } else { Direction::In }),
            data_type: Some(it["type"].as_str().unwrap_or("VARCHAR").into()),
            value: Some(it["value"].text()),
        };
        self.unpacked().items().iter().map(property).filter(|it| !it.prop.is_empty()).collect()
    }
}

impl LenientJson for Value {
    fn json(&self) -> &Value {
        self
    }
}

/// Returns the value of the first of these keys that the object has.
pub fn first_of<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().find_map(|key| object.get(key).filter(|value| !value.is_null())).unwrap_or(&Value::Null)
}
