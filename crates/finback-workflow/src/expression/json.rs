//! JSON whose numbers, and the order of whose keys, stay as they were written.

use indexmap::IndexMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use std::fmt;

/// Each level of nesting goes through its text once more, so this limit also bounds the time that reading takes.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    /// A number that 64 bits would not give back, such as a long id or `1.10`.
    Digits(Box<str>),
    String(String),
    Array(Vec<Json>),
    Object(Box<IndexMap<String, Json>>),
}

impl Json {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        Self::parse_nested(text, 0)
    }

    /// Parses a value that is to lie so many levels deep in another, which must then parse as well.
    pub fn parse_nested(text: &str, levels: usize) -> serde_json::Result<Self> {
        Self::from_raw(serde_json::from_str(text)?, MAX_DEPTH - levels)
    }

    fn from_raw(raw: &RawValue, levels_left: usize) -> serde_json::Result<Self> {
        let text = raw.get();
        let inner = |raw| match levels_left.checked_sub(1) {
            Some(levels_left) => Self::from_raw(raw, levels_left),
            None => Err(Error::custom(format!("it is nested more than {MAX_DEPTH} levels"))),
        };
        Ok(match text.as_bytes().first() {
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Self::Array(items.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let entries: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
                let entries = entries.into_iter().map(|(key, raw)| Ok((key, inner(raw)?)));
                Self::Object(Box::new(entries.collect::<serde_json::Result<_>>()?))
            }
            Some(b'"') => Self::String(serde_json::from_str(text)?),
            Some(b't' | b'f') => Self::Bool(serde_json::from_str(text)?),
            Some(b'n') => Self::Null,
            _ => match text.parse::<serde_json::Number>() {
                Ok(number) if !number.is_f64() || number.to_string() == text => Self::Number(number),
                _ => Self::Digits(text.into()),
            },
        })
    }

    pub fn object(entries: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Object(Box::new(entries.into_iter().collect()))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Digits(_))
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    /// Estimates the memory that the value takes.
    pub fn bytes(&self) -> usize {
        let inner = match self {
            Self::Digits(digits) => digits.len(),
            Self::String(text) => text.len(),
            Self::Array(items) => items.iter().map(Self::bytes).sum(),
            Self::Object(entries) => entries.iter().map(|(key, value)| key.len() + value.bytes()).sum(),
            Self::Null | Self::Bool(_) | Self::Number(_) => 0,
        };
        size_of::<Self>() + inner
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(truth) => truth.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Digits(digits) => {
                let raw: &RawValue = serde_json::from_str(digits).map_err(serde::ser::Error::custom)?;
                raw.serialize(serializer)
            }
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(entries) => entries.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?, MAX_DEPTH).map_err(Error::custom)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl From<bool> for Json {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i128> for Json {
    fn from(number: i128) -> Self {
        serde_json::Number::from_i128(number)
            .map_or_else(|| Self::Digits(number.to_string().into()), Self::Number)
    }
}

impl From<f64> for Json {
    fn from(number: f64) -> Self {
        serde_json::Number::from_f64(number).map_or(Self::Null, Self::Number)
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl<T: Into<Json>> From<Vec<T>> for Json {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Json>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}
