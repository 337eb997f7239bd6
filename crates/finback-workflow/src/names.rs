//! Projects, and the names of what they hold.

use crate::quoted;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const DEFAULT: &str = "default";
const PROJECT_CHARS: usize = 40;

/// A project's name. The default value is the project `default`, which every cluster has.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Project(Option<Arc<str>>);

/// The name of a workflow, a pool or a secret, with the project that holds it. It is shown without that project.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub project: Project,
    pub local: Arc<str>,
}

impl Project {
    pub const DEFAULT: Self = Self(None);

    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or(DEFAULT)
    }

    pub fn name(&self, local: &str) -> Name {
        Name { project: self.clone(), local: local.into() }
    }

    /// What stands before each address of the project's pages, hooks and API.
    pub fn path(&self) -> String {
        self.0.as_ref().map(|name| format!("/projects/{name}")).unwrap_or_default()
    }
}

impl FromStr for Project {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.len() <= PROJECT_CHARS
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain {
            return Err(format!(
                "{} is not a project's name, which has up to {PROJECT_CHARS} letters, digits, `-` and `_`, and starts with no sign",
                quoted(text)
            ));
        }
        let name = text.to_ascii_lowercase();
        Ok(Self((name != DEFAULT).then(|| name.into())))
    }
}

impl Name {
    /// Stands on both sides of the project in a [stored](Self::stored) name. No name may start with it.
    pub const MARK: char = '\u{1f}';

    pub fn in_default(local: &str) -> Self {
        Project::DEFAULT.name(local)
    }

    /// The name as the database has it. One of `default` is bare, as all were in version 1 of the schema.
    pub fn stored(&self) -> Cow<'_, str> {
        // A request can ask for any name, and must not reach another project's by spelling that out.
        if self.project.is_default() && !self.local.starts_with(Self::MARK) {
            return Cow::Borrowed(&self.local);
        }
        format!("{mark}{}{mark}{}", self.project, self.local, mark = Self::MARK).into()
    }

    pub fn from_stored(text: &str) -> Self {
        let parts = text.strip_prefix(Self::MARK).and_then(|rest| rest.split_once(Self::MARK));
        let name = parts.and_then(|(project, local)| Some(project.parse::<Project>().ok()?.name(local)));
        name.unwrap_or_else(|| Self::in_default(text))
    }

    /// The name as people in this project read it: `data/load` if it is another's.
    pub fn seen_from(&self, project: &Project) -> String {
        if self.project == *project { self.to_string() } else { format!("{}/{self}", self.project) }
    }
}

impl fmt::Display for Project {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.local)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.seen_from(&Project::DEFAULT).fmt(f)
    }
}

impl Serialize for Project {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Project {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.stored())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_stored(&String::deserialize(deserializer)?))
    }
}

impl JsonSchema for Project {
    fn schema_name() -> Cow<'static, str> {
        "Project".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_-]*$", "maxLength": PROJECT_CHARS})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_keeps_its_project() {
        let team: Project = "Team".parse().unwrap();
        for name in [
            team.name("daily"),
            team.name("\u{1f}other\u{1f}x"),
            Name::in_default("team/daily"),
            Name::in_default(&team.name("daily").stored()),
        ] {
            assert_eq!(Name::from_stored(&name.stored()), name);
        }
        assert_eq!(Name::in_default("daily").stored(), "daily");
        assert_eq!(team.name("daily").seen_from(&Project::DEFAULT), "team/daily");
        assert!("DEFAULT".parse::<Project>().unwrap().is_default());
        assert!(["", "-a", "a/b", "a b", "ä"].iter().all(|text| text.parse::<Project>().is_err()));
    }
}
