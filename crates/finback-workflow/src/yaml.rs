//! YAML as a tree with positions. Every scalar stays the text that was typed, so `no`, `007` and `1.10` are
//! never turned into something else.

use crate::limits;
use crate::problem::{Position, Problem};
use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};
use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Clone)]
pub struct Node<'s> {
    pub at: Position,
    pub value: Value<'s>,
}

#[derive(Clone)]
pub enum Value<'s> {
    Text(Cow<'s, str>, Style),
    List(Rc<Vec<Node<'s>>>),
    /// The children are keys and values in turn.
    Map(Rc<Vec<Node<'s>>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    /// Unquoted and over several lines, which YAML joins with spaces.
    PlainJoined,
    Delimited,
}

impl Node<'_> {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Text(text, Style::Plain) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }
}

/// The size that a node would have with its aliases written out. With it, an alias bomb is refused without being
/// expanded.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

struct OpenCollection<'s> {
    at: Position,
    is_map: bool,
    anchor: usize,
    children: Vec<Node<'s>>,
    extent: Extent,
}

#[derive(Default)]
struct Builder<'s> {
    open: Vec<OpenCollection<'s>>,
    anchors: HashMap<usize, (Node<'s>, Extent)>,
    aliased_bytes: usize,
    root: Option<Node<'s>>,
}

pub fn parse(source: &str) -> Result<Node<'_>, Problem> {
    if source.len() > limits::FILE_BYTES {
        let message = format!("the file is over the limit of {} MiB", limits::FILE_BYTES >> 20);
        return Err(Problem::new(Position::START, message).help("split it into several workflows"));
    }
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    if let Some(offset) = source.find('\0') {
        let (line, before) = source[..offset].split('\n').enumerate().last().unwrap_or_default();
        let at = Position { line: line as u32 + 1, column: before.chars().count() as u32 + 1 };
        return Err(Problem::new(at, "the file holds a NUL character").help("save it as UTF-8 text"));
    }

    let mut builder = Builder::default();
    for event in Parser::new_from_str(source) {
        let (event, span) = event.map_err(|error| syntax_problem(&error, source))?;
        let at = position(&span.start);
        if let Some(tag) = event.tag() {
            check_tag(tag, span.tag_start.as_ref().map_or(at, position))?;
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                // The parser stands `~` in for a value that was left out.
                let value = if matches!(style, ScalarStyle::Plain { implicit: true, .. }) {
                    "".into()
                } else {
                    value
                };
                let style = match style {
                    ScalarStyle::Plain { .. } if span.end.line() > span.start.line() => Style::PlainJoined,
                    ScalarStyle::Plain { .. } if tag.is_none() => Style::Plain,
                    _ => Style::Delimited,
                };
                let extent = Extent { bytes: size_of::<Node>() + value.len(), depth: 0 };
                builder.add(Node { at, value: Value::Text(value, style) }, extent, anchor_id)?;
            }
            Event::Alias { anchor_id, .. } => builder.alias(at, anchor_id)?,
            Event::SequenceStart { anchor_id, .. } => builder.open(at, false, anchor_id)?,
            Event::MappingStart { anchor_id, .. } => builder.open(at, true, anchor_id)?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => builder.close()?,
            _ => {}
        }
    }
    builder.root.ok_or_else(|| {
        Problem::new(Position::START, "the file is empty")
            .help("a workflow is at least `tasks: {hello: {run: echo hello}}`")
    })
}

impl<'s> Builder<'s> {
    fn open(&mut self, at: Position, is_map: bool, anchor: usize) -> Result<(), Problem> {
        self.check_depth(at, 1)?;
        self.open.push(OpenCollection {
            at,
            is_map,
            anchor,
            children: Vec::new(),
            extent: Extent::default(),
        });
        Ok(())
    }

    fn close(&mut self) -> Result<(), Problem> {
        let Some(OpenCollection { at, is_map, anchor, mut children, extent }) = self.open.pop() else {
            return Ok(());
        };
        children.shrink_to_fit();
        let value = if is_map { Value::Map(children.into()) } else { Value::List(children.into()) };
        let extent = Extent { bytes: extent.bytes + size_of::<Node>(), depth: extent.depth + 1 };
        self.add(Node { at, value }, extent, anchor)
    }

    fn alias(&mut self, at: Position, anchor: usize) -> Result<(), Problem> {
        let Some((node, extent)) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(at, "this alias stands inside the value that it names"));
        };
        self.check_depth(at, extent.depth)?;
        self.aliased_bytes += extent.bytes;
        if self.aliased_bytes > limits::ALIASED_BYTES {
            let message = format!("aliases expand past the limit of {} MiB", limits::ALIASED_BYTES >> 20);
            return Err(
                Problem::new(at, message).help("put what tasks share under `defaults`, or in a script")
            );
        }
        self.add(Node { at, ..node }, extent, 0)
    }

    fn add(&mut self, node: Node<'s>, extent: Extent, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.children.push(node);
                parent.extent.bytes += extent.bytes;
                parent.extent.depth = parent.extent.depth.max(extent.depth);
            }
            // An empty document, as after a closing `---`, says nothing.
            None if node.is_null() => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                return Err(Problem::new(node.at, "a second YAML document starts here")
                    .help("keep one workflow to a file"));
            }
        }
        Ok(())
    }

    fn check_depth(&self, at: Position, more: usize) -> Result<(), Problem> {
        if self.open.len() + more > limits::NESTING {
            return Err(Problem::new(
                at,
                format!("values nest deeper than the limit of {}", limits::NESTING),
            ));
        }
        Ok(())
    }
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1) as u32, column: marker.col() as u32 + 1 }
}

/// Refuses a tag of the user's own, since YAML would drop the `!` of `run: ! grep …`, and so invert the command.
fn check_tag(tag: &Tag, at: Position) -> Result<(), Problem> {
    if tag.is_yaml_core_schema() {
        return Ok(());
    }
    Err(Problem::new(at, "YAML reads a leading `!` as a tag, and workflows have no tags")
        .help("put the value in quotes"))
}

fn syntax_problem(error: &ScanError, source: &str) -> Problem {
    let at = position(error.marker());
    if let Some(line) = source.lines().position(|line| line.starts_with("<<<<<<< ")) {
        return Problem::new(
            Position { line: line as u32 + 1, column: 1 },
            "a merge has left two versions here",
        )
        .help("keep the lines that are right, and remove those with `<<<<<<<`, `=======` and `>>>>>>>`");
    }
    let problem = Problem::new(at, format!("invalid YAML: {}", error.info()));
    let line = source.lines().nth(at.line as usize - 1).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];
    if indentation.chars().any(|c| c != ' ') {
        problem.help("indent with plain spaces, not tabs or no-break spaces")
    } else if line.starts_with("```") {
        problem.help("remove the Markdown fence around the workflow")
    } else if source.contains(":\u{a0}") {
        problem.help("a colon in the file is followed by a no-break space; make it a plain one")
    } else if line.contains("run:") {
        problem.help("a command with `: `, quotes or brackets is safest on its own lines, under `run: |`")
    } else {
        problem.help("check the indentation, quotes and brackets here and on the line before")
    }
}

/// Whether YAML takes this character only in an escaped form.
pub fn is_special(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes text as a YAML scalar, in quotes if it needs them.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_alphanumeric() || "/._-@:".contains(c))
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null");
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| if is_special(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}
