//! The values that expressions compute with, and how text becomes a number, a boolean or a date.

use super::Json;
use crate::limits;
use crate::problem::quoted;
use jiff::civil::Date;
use jiff::{Span, ZonedDateTime};
use std::fmt;

#[derive(Clone, Debug)]
pub enum Value {
    Json(Json),
    Date(Date),
    Time(ZonedDateTime),
    Span(Span),
}

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl<T: Into<Json>> From<T> for Value {
    fn from(value: T) -> Self {
        Self::Json(value.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Json(Json::String(text)) => f.write_str(text),
            Self::Json(json) => write!(f, "{json}"),
            Self::Date(date) => write!(f, "{date}"),
            Self::Time(time) => write!(f, "{}", time.timestamp().display_with_offset(time.offset())),
            Self::Span(span) => write!(f, "{span:#}"),
        }
    }
}

/// Parses a JSON array. A number that would not be written back as it stands, such as `1.10`, stays text.
pub fn parse_list(text: &str) -> Option<Vec<Json>> {
    if !text.trim_start().starts_with('[') {
        return None;
    }
    let Json::Array(items) = Json::parse(text).ok()? else { return None };
    let as_item = |item| if let Json::Digits(digits) = item { Json::String(digits.into()) } else { item };
    Some(items.into_iter().map(as_item).collect())
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }
}

impl Value {
    pub fn into_json(self) -> Json {
        match self {
            Self::Json(json) => json,
            other => other.to_string().into(),
        }
    }

    pub fn truth(&self) -> Result<bool, String> {
        match self {
            Self::Json(Json::Bool(truth)) => Ok(*truth),
            Self::Json(Json::Null) => Ok(false),
            Self::Json(Json::Array(items)) => Ok(!items.is_empty()),
            _ => match (self.to_string().trim().to_lowercase().as_str(), self.number()) {
                ("true" | "t" | "yes" | "on", _) => Ok(true),
                ("false" | "f" | "no" | "off" | "", _) => Ok(false),
                (_, Ok(number)) => Ok(number.real() != 0.0),
                _ => {
                    Err(format!("{} is neither true nor false; compare it, as with `!= ''`", self.describe()))
                }
            },
        }
    }

    /// Returns the value's items. Text is read as a JSON array, or else has an item on each line that is not empty.
    pub fn into_items(self) -> Result<Vec<Json>, String> {
        let items = match self {
            Self::Json(Json::Array(items)) => items,
            Self::Json(Json::String(text)) => match (parse_list(&text), text.trim().strip_prefix('[')) {
                (Some(items), _) => items,
                (None, Some(rest))
                    if !rest.contains('\n')
                        && (rest.ends_with(']') || rest.starts_with(['"', '\'', '{'])) =>
                {
                    return Err(format!(
                        "{} looks like a list, but is not JSON; use double quotes, or an item on each line",
                        quoted(&text)
                    ));
                }
                (None, _) => text.lines().filter(|line| !line.trim().is_empty()).map(Json::from).collect(),
            },
            other => return Err(format!("{} is not a list", other.describe())),
        };
        if items.len() > limits::ITEMS {
            return Err(format!("{} items are over the limit of {}", items.len(), limits::ITEMS));
        }
        Ok(items)
    }

    pub(super) fn parse_number(text: &str) -> Option<Self> {
        /// No number has more characters than this, and a long text must be quick to rule out.
        const CHARS: usize = 400;
        let text = Some(text).filter(|text| text.len() <= CHARS)?;
        if text.strip_prefix(['-', '+']).unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit()) {
            // A whole number that is too long for 128 bits is refused, since it must not be rounded.
            return text.parse::<i128>().ok().map(Self::from);
        }
        text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Self::from)
    }

    pub(super) fn as_number(&self) -> Option<Number> {
        match self {
            Self::Json(Json::Number(number)) => {
                number.as_i128().map(Number::Whole).or(number.as_f64().map(Number::Real))
            }
            Self::Json(Json::Digits(digits)) => match digits.parse() {
                Ok(number) => Some(Number::Whole(number)),
                Err(_) => Self::parse_number(digits).and_then(|value| value.number().ok()),
            },
            Self::Json(Json::String(text)) => {
                Self::parse_number(text.trim()).and_then(|value| value.number().ok())
            }
            _ => None,
        }
    }

    pub(super) fn number(&self) -> Result<Number, String> {
        self.as_number().ok_or_else(|| match self.to_string().trim().trim_start_matches('-') {
            digits if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                format!(
                    "{} is too long to compute with; compare it as text, with `| string`",
                    self.describe()
                )
            }
            _ => format!("{} is not a number", self.describe()),
        })
    }

    /// Returns the value as a date or a time, parsing it if it is text.
    pub fn moment(&self) -> Result<Self, String> {
        let read = |text: &str| {
            let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
            let Some(time) = pieces.time() else { return Some(Self::Date(pieces.date())) };
            let zone = jiff::tz::TimeZone::fixed(pieces.to_numeric_offset()?);
            zone.to_zoned_datetime(pieces.date().to_datetime(time)).ok().map(Self::Time)
        };
        let moment = match self {
            Self::Date(_) | Self::Time(_) => Some(self.clone()),
            Self::Json(Json::String(text)) => read(text.trim()),
            _ => None,
        };
        moment.ok_or_else(|| {
            format!("{} is neither a date such as 2026-03-01 nor a time with an offset", self.describe())
        })
    }

    pub fn date(&self) -> Result<Date, String> {
        match self.moment()? {
            Self::Time(time) => Ok(time.date()),
            Self::Date(date) => Ok(date),
            _ => unreachable!("a moment is a date or a time"),
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Json(Json::String(text)) if text.is_empty() => "empty text".into(),
            Self::Json(Json::String(text)) => quoted(text),
            _ => quoted(&self.to_string()),
        }
    }

    /// Turns text that holds a JSON list, as an output may, into that list. Any other value stays as it is.
    pub(super) fn or_list(self) -> Self {
        match &self {
            Self::Json(Json::String(text)) => parse_list(text).map_or(self, Self::from),
            _ => self,
        }
    }

    /// Estimates the memory that the value takes.
    pub(super) fn bytes(&self) -> usize {
        if let Self::Json(json) = self { json.bytes() } else { size_of::<Self>() }
    }
}
