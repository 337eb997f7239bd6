//! The ids, dates, statuses and parameters that messages are made of.

use jiff::civil::DateTime;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A task instance, which is what Finback calls an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub i32);

impl std::fmt::Display for TaskId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A date and time without a zone, so all nodes of a cluster must agree on one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Date(pub DateTime);

const DATE_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

impl Serialize for Date {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.strftime(DATE_FORMAT))
    }
}

impl<'de> Deserialize<'de> for Date {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DateTime::strptime(DATE_FORMAT, String::deserialize(deserializer)?)
            .map(Self)
            .map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    SubmittedSuccess = 0,
    RunningExecution = 1,
    Pause = 3,
    Stop = 5,
    Failure = 6,
    Success = 7,
    NeedFaultTolerance = 8,
    Kill = 9,
    DelayExecution = 12,
    ForcedSuccess = 13,
    Dispatch = 17,
}

pub(super) mod status_number {
    use super::Status::{self, *};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    const ALL: [Status; 11] = [
        SubmittedSuccess,
        RunningExecution,
        Pause,
        Stop,
        Failure,
        Success,
        NeedFaultTolerance,
        Kill,
        DelayExecution,
        ForcedSuccess,
        Dispatch,
    ];

    pub fn serialize<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(*status as u8)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Status, D::Error> {
        let number = u8::deserialize(deserializer)?;
        ALL.into_iter()
            .find(|&status| status as u8 == number)
            .ok_or_else(|| D::Error::custom("no such status"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Direction {
    In,
    Out,
}

/// A parameter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Property {
    pub prop: String,
    pub direct: Option<Direction>,
    /// DolphinScheduler's type, such as `VARCHAR`.
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    #[serde(deserialize_with = "any_as_text")]
    pub value: Option<String>,
}

/// Reads any JSON value as text, just as Jackson reads a number into a string.
fn any_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(deserializer)?;
    Ok(value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
}

impl Property {
    pub fn text(name: &str, direction: Direction, value: &str) -> Self {
        Self {
            prop: name.into(),
            direct: Some(direction),
            data_type: Some("VARCHAR".into()),
            value: Some(value.into()),
        }
    }

    pub fn is_output(&self) -> bool {
        self.direct == Some(Direction::Out)
    }

    pub fn value(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    /// Parses a list of parameters that travels as JSON inside a string.
    pub fn list(json: Option<&str>) -> serde_json::Result<Vec<Self>> {
        json.filter(|json| !json.is_empty()).map_or(Ok(Vec::new()), serde_json::from_str)
    }
}
