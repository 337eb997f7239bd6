//! Translates `${name}` and `$[time]` in one task into Finback's expressions.

mod times;

use super::graph::{TaskGraph, literal, member};
use crate::messages::Property;
use crate::placeholders::{SCHEDULED_TIME, find_name, find_time, inside};
use finback_workflow::expression::Template;
use finback_workflow::{limits, quoted};

const MAX_DEPTH: usize = 8;
/// The most tasks that are asked for one output, since no more fit into one expression.
pub const MAX_SETTERS: usize = 12;
const MAX_PIECES: usize = 100;

/// The reason why a task cannot be translated, so that only DolphinScheduler itself would behave the same.
pub type Untranslatable = String;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Expression(String),
}

/// Text with expressions in it, which becomes a template in the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interpolation(pub Vec<Piece>);

impl Interpolation {
    pub fn text(text: &str) -> Self {
        Self::default().then(Piece::Text(text.into()))
    }

    fn computed(expression: String) -> Self {
        Self(vec![Piece::Expression(expression)])
    }

    pub fn then(mut self, piece: Piece) -> Self {
        match (self.0.last_mut(), piece) {
            (_, Piece::Text(text)) if text.is_empty() => {}
            (Some(Piece::Text(last)), Piece::Text(text)) => *last += &text,
            (_, piece) => self.0.push(piece),
        }
        self
    }

    pub fn join(self, other: Self) -> Self {
        other.0.into_iter().fold(self, Self::then)
    }

    pub fn constant(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the text, if a file can hold it as a parameter's default.
    pub fn as_default(&self) -> Option<&str> {
        self.constant().filter(|text| !text.contains("{{") || text.contains("${{"))
    }

    /// Returns the text that stands around the expressions.
    pub fn texts(&self) -> String {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Text(text) = piece { Some(&text[..]) } else { None })
            .collect()
    }

    pub fn template(&self) -> String {
        let mut template = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => template += Template::literal(text).source(),
                // A lone brace must not join those of the expression.
                Piece::Expression(expression) => match template.strip_suffix('{') {
                    Some(before) => template = format!("{before}{{{{ '{{' }}}}{{{{ {expression} }}}}"),
                    None => template += &format!("{{{{ {expression} }}}}"),
                },
            }
        }
        template
    }

    /// Returns the value as an expression that can stand beside any operator.
    pub fn operand(&self) -> String {
        let operand = |piece: &Piece| match piece {
            Piece::Text(text) => literal(text),
            Piece::Expression(choice) if choice.contains(" if ") => format!("({choice})"),
            Piece::Expression(expression) => expression.clone(),
        };
        match &self.0[..] {
            [] => literal(""),
            [one] => operand(one),
            several => format!("({})", several.iter().map(operand).collect::<Vec<_>>().join(" ~ ")),
        }
    }
}

/// Where a parameter is defined. Among parameters with the same name, the earliest level wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Local,
    Upstream,
    Global,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub graph: &'a TaskGraph<'a>,
    /// The task's index, or `None` for the defaults of the workflow's parameters.
    pub task: Option<usize>,
    /// The parameters that are being expanded. Within one, its own name means the parameter at the next level.
    open: Vec<(String, Level)>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a TaskGraph<'a>, task: Option<usize>) -> Self {
        Self { graph, task, open: Vec::new() }
    }

    /// Translates the placeholders in a text. A name that is no parameter stays as it is written.
    pub fn expand(&self, mut text: &str) -> Result<Interpolation, Untranslatable> {
        let mut named = Interpolation::default();
        while let Some(range) = find_name(text) {
            let value = self
                .placeholder(inside(text, &range))?
                .map_or_else(|| Interpolation::text(&text[range.clone()]), |(_, value)| value);
            named = named.join(Interpolation::text(&text[..range.start])).join(value);
            if named.0.len() > MAX_PIECES || named.template().len() > limits::VALUE_BYTES {
                return Err("a parameter expands to too much".into());
            }
            text = &text[range.end..];
        }
        let mut timed = Interpolation::default();
        for piece in named.join(Interpolation::text(text)).0 {
            let Piece::Text(text) = &piece else {
                timed = timed.then(piece);
                continue;
            };
            let mut text = &text[..];
            while let Some(range) = find_time(text) {
                timed = timed
                    .join(Interpolation::text(&text[..range.start]))
                    .join(self.time(inside(text, &range))?);
                text = &text[range.end..];
            }
            if text.rsplit_once("$[").is_some_and(|(_, rest)| !rest.contains(']')) {
                return Err("a time expression holds a parameter".into());
            }
            timed = timed.join(Interpolation::text(text));
        }
        Ok(timed)
    }

    /// Takes what stands in `${…}`, and returns the parameter's name and value, if there is such a parameter.
    pub fn placeholder(&self, written: &str) -> Result<Option<(String, Interpolation)>, Untranslatable> {
        if written.starts_with("setValue(") {
            return Ok(None);
        }
        let name = if written.contains("${") {
            self.within("", Level::Local)?.expand(written)?
        } else {
            Interpolation::text(written)
        };
        // A shell's own `${a:-${b}}` is no name, and DolphinScheduler leaves it whole.
        match name.constant() {
            Some(name) => Ok(self.value(name)?.map(|value| (name.to_owned(), value))),
            None if written.contains([':', '#', '%', '/']) => Ok(None),
            None => Err("the name of one parameter is made from another".into()),
        }
    }

    pub fn time(&self, text: &str) -> Result<Interpolation, Untranslatable> {
        let zone = self.graph.definition.zone_name();
        let changes = |zone: jiff::tz::TimeZone| zone.following(jiff::Timestamp::now()).next().is_some();
        let has_clock_changes = finback_workflow::schedule::time_zone(&zone).is_ok_and(changes);
        times::translate(text, has_clock_changes)
            .map_err(|why| format!("{} {why}", quoted(&format!("$[{text}]"))))
    }

    pub fn value(&self, name: &str) -> Result<Option<Interpolation>, Untranslatable> {
        let above = self.open.iter().rfind(|(open, _)| open == name).map(|&(_, level)| level);
        let is_open = |level| above.is_none_or(|above| level > above);
        if let Some(local) = self.local(name).filter(|_| is_open(Level::Local)) {
            return self.within(name, Level::Local)?.expand(local.value()).map(Some);
        }
        let setters = if is_open(Level::Upstream) { self.setters(name) } else { Vec::new() };
        if let Some((_, nearest)) = setters.last() {
            let inner = self.within(name, Level::Upstream)?;
            let fallback = if nearest.value().is_empty() {
                inner.value(name)?.unwrap_or_default()
            } else {
                inner.expand(nearest.value())?
            };
            let output = |fallback, &(task, _): &_| {
                format!("{}.outputs{} | default({fallback})", self.graph.task(task), member(name))
            };
            return Ok(Some(Interpolation::computed(
                setters[setters.len().saturating_sub(MAX_SETTERS)..].iter().fold(fallback.operand(), output),
            )));
        }
        if let Some(global) = self.global(name).filter(|_| is_open(Level::Global)) {
            let param = format!("params.{}", self.graph.variable(name));
            let default = self.default_of(global)?;
            return Ok(Some(Interpolation::computed(match default.as_default() {
                Some(_) => param,
                // DolphinScheduler's master expanded such values, and it knew nothing of the task.
                None if global.value().starts_with('$') => {
                    format!("{param} if {param} != '' else {}", default.operand())
                }
                None => format!(
                    "{param} if {param} != '' else {}",
                    self.within(name, Level::Global)?.expand(global.value())?.operand()
                ),
            })));
        }
        match name {
            "system.biz.date" => self.time("last_day(yyyyMMdd)").map(Some),
            "system.biz.curdate" => self.time("yyyyMMdd").map(Some),
            SCHEDULED_TIME => self.time("yyyyMMddHHmmss").map(Some),
            "system.workflow.definition.name" => Ok(Some(Interpolation::text(&self.graph.definition.name))),
            "system.task.definition.name" => {
                Ok(self.task.map(|task| Interpolation::text(&self.graph.tasks[task].name)))
            }
            "system.workflow.instance.id" | "system.task.instance.id" => {
                Ok(Some(Interpolation::computed("run".into())))
            }
            _ => Ok(None),
        }
    }

    /// Returns the value as DolphinScheduler's master sees it, which takes a task's own parameter only if there is no
    /// other.
    pub fn outer_value(&self, name: &str) -> Result<Option<Interpolation>, Untranslatable> {
        self.within(name, Level::Local)?
            .value(name)?
            .map_or_else(|| self.value(name), |value| Ok(Some(value)))
    }

    /// Returns the value with its placeholders left in, for a DolphinScheduler worker to expand, and the text as it
    /// was written.
    pub fn unexpanded(&self, name: &str) -> Option<(Interpolation, String)> {
        let global = || {
            self.global(name).map(|it| {
                (Interpolation::computed(format!("params.{}", self.graph.variable(name))), it.value().into())
            })
        };
        self.local(name).map(|it| (Interpolation::text(it.value()), it.value().into())).or_else(global)
    }

    pub fn default_of(&self, global: &Property) -> Result<Interpolation, Untranslatable> {
        Self { task: None, ..self.within(&global.prop, Level::Global)? }.expand(global.value())
    }

    pub fn declaration(&self, name: &str) -> Option<&'a Property> {
        self.local(name)
            .or_else(|| self.setters(name).pop().map(|(_, output)| output))
            .or_else(|| self.global(name))
    }

    /// Returns the tasks above this one that declare `name` as an output, with the nearest last.
    pub fn setters(&self, name: &str) -> Vec<(usize, &'a Property)> {
        let declared =
            |&index: &usize| Some((index, self.graph.tasks[index].outputs().find(|it| it.prop == name)?));
        let setters = self.graph.order.iter().filter_map(declared);
        setters.filter(|&(index, _)| self.task.is_some_and(|task| self.graph.is_above(index, task))).collect()
    }

    fn local(&self, name: &str) -> Option<&'a Property> {
        self.graph.tasks[self.task?].inputs().filter(|it| it.prop == name).last()
    }

    fn global(&self, name: &str) -> Option<&'a Property> {
        self.graph.definition.globals.iter().rfind(|it| it.prop == name)
    }

    fn within(&self, name: &str, level: Level) -> Result<Self, Untranslatable> {
        let mut inner = self.clone();
        inner.open.push((name.into(), level));
        if inner.open.len() > MAX_DEPTH { Err("its parameters nest too deep".into()) } else { Ok(inner) }
    }
}
