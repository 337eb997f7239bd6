//! Exports write one thing in several ways: a number as text, a list as its only item, JSON inside a string.

use crate::messages::{Direction, Property};
use serde_json::Value;

pub trait Loose {
    fn json(&self) -> &Value;

    /// Empty for null.
    fn text(&self) -> String {
        match self.json() {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// 0 unless it is a positive whole number.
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
        self.items().iter().map(Loose::text).filter(|text| !text.trim().is_empty()).collect()
    }

    fn unpacked(&self) -> Value {
        self.json().as_str().map_or_else(|| self.json().clone(), |text| text.parse().unwrap_or_default())
    }

    fn is_blank(&self) -> bool {
        match self.json() {
            Value::Array(items) => items.iter().all(Loose::is_blank),
            Value::Object(entries) => entries.values().all(Loose::is_blank),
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

impl Loose for Value {
    fn json(&self) -> &Value {
        self
    }
}

/// The value of the first of these keys that is there.
pub fn either<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().find_map(|key| object.get(key).filter(|value| !value.is_null())).unwrap_or(&Value::Null)
}
