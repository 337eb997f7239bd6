//! Writes YAML as a person would: unquoted where that is safe, short collections on one line, scripts as blocks.

use finback_workflow::{is_special, scalar};
use serde_json::Value as Json;

const WIDTH: usize = 110;
const SHORT: usize = 70;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Text(String),
    /// Text that would be read as a number or the like without its quotes.
    Quoted(String),
    /// Text that is written as a block if it would otherwise need quotes.
    Code(String),
    List(Vec<Node>),
    Map(Entries),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entries(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Node,
    pub comments: Vec<String>,
    pub line_comment: Option<&'static str>,
    /// Whether an empty line goes before the entry.
    pub starts_paragraph: bool,
}

impl<T: ToString> From<T> for Node {
    fn from(text: T) -> Self {
        Self::Text(text.to_string())
    }
}

impl Entries {
    pub fn set(&mut self, key: impl ToString, value: impl Into<Node>) -> &mut Entry {
        self.0.push_mut(Entry {
            key: key.to_string(),
            value: value.into(),
            comments: Vec::new(),
            line_comment: None,
            starts_paragraph: false,
        })
    }

    /// Adds the entry, unless its value is empty.
    pub fn set_unless_empty(&mut self, key: &str, value: impl Into<Node>) {
        match value.into() {
            Node::Text(text) if text.is_empty() => {}
            Node::List(items) if items.is_empty() => {}
            Node::Map(entries) if entries.0.is_empty() => {}
            value => {
                self.set(key, value);
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.key == key)
    }

    pub fn write(&self, indent: usize, out: &mut String) {
        let margin = " ".repeat(indent);
        for Entry { key, value, comments, line_comment, starts_paragraph } in &self.0 {
            if *starts_paragraph && !out.is_empty() {
                out.push('\n');
            }
            for comment in comments {
                write_comment(&margin, comment, out);
            }
            *out += &format!("{margin}{}:", word(key, true));
            value.write(
                indent + 2,
                &line_comment.map(|line_comment| format!(" # {line_comment}")).unwrap_or_default(),
                out,
            );
        }
    }
}

impl Node {
    pub fn list<T: Into<Node>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn map<K: ToString, V: Into<Node>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut entries = Entries::default();
        for (key, value) in pairs {
            entries.set(key, value);
        }
        Self::Map(entries)
    }

    /// Makes text that gets quotes if it would otherwise be read as JSON's number, `true` or `false`.
    pub fn string(text: String) -> Self {
        if text.parse::<Json>().is_ok() && !text.contains('\n') {
            Self::Quoted(text)
        } else {
            Self::Text(text)
        }
    }

    pub fn json(json: &Json) -> Self {
        match json {
            Json::String(text) => Self::string(text.clone()),
            Json::Array(items) => Self::list(items.iter().map(Self::json)),
            Json::Object(entries) => Self::map(
                entries.iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, Self::json(it))),
            ),
            other => other.into(),
        }
    }

    /// Writes what follows a key's colon or an item's dash.
    fn write(&self, indent: usize, line_comment: &str, out: &mut String) {
        let margin = " ".repeat(indent);
        match self {
            Self::Text(text) | Self::Code(text)
                if fits_block(text)
                    && (text.contains('\n') || (matches!(self, Self::Code(_)) && !is_plain(text, false))) =>
            {
                let start = if text.starts_with(char::is_whitespace) { "2" } else { "" };
                let end = if text.ends_with('\n') { "" } else { "-" };
                *out += &format!(" |{start}{end}{line_comment}\n");
                for line in text.lines() {
                    *out += &format!("{}{line}\n", if line.is_empty() { "" } else { &margin });
                }
            }
            Self::Text(text) | Self::Code(text) => *out += &format!(" {}{line_comment}\n", word(text, false)),
            Self::Quoted(text) => *out += &format!(" {}{line_comment}\n", quote(text)),
            _ if let Some(line) = self.one_line().filter(|line| line.len() <= SHORT) => {
                *out += &format!(" {line}{line_comment}\n");
            }
            Self::List(items) => {
                *out += &format!("{line_comment}\n");
                for item in items {
                    *out += &format!("{margin}-");
                    item.write(indent + 2, "", out);
                }
            }
            Self::Map(entries) => {
                *out += &format!("{line_comment}\n");
                entries.write(indent, out);
            }
        }
    }

    /// Returns the node on one line, if it is a collection of simple values.
    fn one_line(&self) -> Option<String> {
        let simple = |node: &Self| match node {
            Self::Text(text) if !text.contains('\n') => Some(word(text, true)),
            Self::Quoted(text) => Some(quote(text)),
            _ => None,
        };
        let pair = |entry: &Entry| {
            let is_bare =
                entry.comments.is_empty() && entry.line_comment.is_none() && !entry.starts_paragraph;
            simple(&entry.value)
                .filter(|_| is_bare)
                .map(|value| format!("{}: {value}", word(&entry.key, true)))
        };
        match self {
            Self::List(items) => {
                Some(format!("[{}]", items.iter().map(simple).collect::<Option<Vec<_>>>()?.join(", ")))
            }
            Self::Map(entries) => {
                Some(format!("{{{}}}", entries.0.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", ")))
            }
            _ => None,
        }
    }
}

fn fits_block(text: &str) -> bool {
    !text.contains(|c: char| is_special(c) && !matches!(c, '\n' | '\t'))
        && !text.ends_with("\n\n")
        && !text.trim().is_empty()
}

fn is_plain(text: &str, is_in_brackets: bool) -> bool {
    let mut chars = text.chars();
    let starts_well = chars.next().is_some_and(|c| {
        c.is_alphanumeric()
            || "/._$(+".contains(c)
            || (c == '-' && chars.next().is_some_and(char::is_alphanumeric))
    });
    starts_well
        && !text.ends_with([' ', ':'])
        && !text.eq_ignore_ascii_case("null")
        && ![": ", " #", "..."].iter().any(|part| text.contains(part))
        && !text.contains(|c: char| is_special(c) || (is_in_brackets && ",[]{}".contains(c)))
}

fn word(text: &str, is_in_brackets: bool) -> String {
    if is_plain(text, is_in_brackets) { text.into() } else { quote(text) }
}

fn quote(text: &str) -> String {
    match scalar(text) {
        _ if text.contains(['"', '\\']) && !text.contains(|c: char| c == '\'' || is_special(c)) => {
            format!("'{text}'")
        }
        bare if bare == text => format!("\"{text}\""),
        quoted => quoted,
    }
}

fn write_comment(margin: &str, comment: &str, out: &mut String) {
    let mut line = format!("{margin}#");
    for word in comment.split(|c: char| c.is_whitespace() || is_special(c)).filter(|word| !word.is_empty()) {
        if line.chars().count() + word.chars().count() >= WIDTH && line.len() > margin.len() + 3 {
            *out += &line;
            out.push('\n');
            line = format!("{margin}#  ");
        }
        line += &format!(" {word}");
    }
    *out += &(line + "\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(3000))]
        #[test]
        fn any_text_reads_back(text in "([ \n\t\r\u{85}\u{a0}\u{2028}a1é:#'\"\\\\{},.|>&*!%@~<?\\[\\]-]|null|true|---){0,8}") {
            let json = serde_json::json!({"a": text, "list": [text, {"in": text}, [text]], "map": {format!("k{text}"): text}});
            let (Node::Map(mut entries), mut out) = (Node::json(&json), String::new()) else { unreachable!() };
            entries.set("code", Node::Code(format!("x{text}"))).comments.push(text.clone());
            entries.write(0, &mut out);
            let mut read = finback_workflow::parse_as_json(&out).map_err(|problems| format!("{problems:?}\n{out}")).unwrap();
            proptest::prop_assert_eq!(read.as_object_mut().unwrap().remove("code").unwrap(), format!("x{text}"), "{}", out);
            proptest::prop_assert_eq!(read, json, "{}", out);
        }
    }
}
