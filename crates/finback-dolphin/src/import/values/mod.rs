//! What `${name}` and `$[time]` stand for in one task, in Finback's expressions.

mod times;

use super::flow::{Flow, literal, member};
use crate::messages::Property;
use crate::placeholders::{SCHEDULED_TIME, find_name, find_time, inside};
use finback_workflow::expression::Template;
use finback_workflow::{limits, quoted};

const MAX_DEPTH: usize = 8;
/// No more fit into one expression.
pub const MAX_SETTERS: usize = 12;
const MAX_PIECES: usize = 100;

/// Why only DolphinScheduler itself would do the same.
pub type Untranslatable = String;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Expression(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value(pub Vec<Piece>);

impl Value {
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

    /// What a file can hold as a parameter's default.
    pub fn as_default(&self) -> Option<&str> {
        self.constant().filter(|text| !text.contains("{{") || text.contains("${{"))
    }

    /// What stands around its expressions.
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

    /// One that can stand beside any operator.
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

/// Of those with one name, the first holds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Local,
    Upstream,
    Global,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub flow: &'a Flow<'a>,
    /// `None` for the defaults of the workflow's parameters.
    pub task: Option<usize>,
    /// What is being expanded. Such a name means the one at the next level.
    open: Vec<(String, Level)>,
}

impl<'a> Scope<'a> {
    pub fn new(flow: &'a Flow<'a>, task: Option<usize>) -> Self {
        Self { flow, task, open: Vec::new() }
    }

    /// A name that is no parameter stays as it is written.
    pub fn expand(&self, mut text: &str) -> Result<Value, Untranslatable> {
        let mut named = Value::default();
        while let Some(place) = find_name(text) {
            let value = self
                .placeholder(inside(text, &place))?
                .map_or_else(|| Value::text(&text[place.clone()]), |(_, value)| value);
            named = named.join(Value::text(&text[..place.start])).join(value);
            if named.0.len() > MAX_PIECES || named.template().len() > limits::VALUE_BYTES {
                return Err("a parameter expands to too much".into());
            }
            text = &text[place.end..];
        }
        let mut timed = Value::default();
        for piece in named.join(Value::text(text)).0 {
            let Piece::Text(text) = &piece else {
                timed = timed.then(piece);
                continue;
            };
            let mut text = &text[..];
            while let Some(place) = find_time(text) {
                timed = timed.join(Value::text(&text[..place.start])).join(self.time(inside(text, &place))?);
                text = &text[place.end..];
            }
            if text.rsplit_once("$[").is_some_and(|(_, rest)| !rest.contains(']')) {
                return Err("a time expression holds a parameter".into());
            }
            timed = timed.join(Value::text(text));
        }
        Ok(timed)
    }

    /// For what stands in `${…}`: the parameter's name and value, if there is one.
    pub fn placeholder(&self, written: &str) -> Result<Option<(String, Value)>, Untranslatable> {
        if written.starts_with("setValue(") {
            return Ok(None);
        }
        let name = if written.contains("${") {
            self.within("", Level::Local)?.expand(written)?
        } else {
            Value::text(written)
        };
        // A shell's own `${a:-${b}}` is no name, and DolphinScheduler leaves it whole.
        match name.constant() {
            Some(name) => Ok(self.value(name)?.map(|value| (name.to_owned(), value))),
            None if written.contains([':', '#', '%', '/']) => Ok(None),
            None => Err("the name of one parameter is made from another".into()),
        }
    }

    pub fn time(&self, text: &str) -> Result<Value, Untranslatable> {
        let zone = self.flow.definition.zone_name();
        let changes = |zone: jiff::tz::TimeZone| zone.following(jiff::Timestamp::now()).next().is_some();
        let has_clock_changes = finback_workflow::schedule::time_zone(&zone).is_ok_and(changes);
        times::translate(text, has_clock_changes)
            .map_err(|why| format!("{} {why}", quoted(&format!("$[{text}]"))))
    }

    pub fn value(&self, name: &str) -> Result<Option<Value>, Untranslatable> {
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
                format!("{}.outputs{} | default({fallback})", self.flow.task(task), member(name))
            };
            return Ok(Some(Value::computed(
                setters[setters.len().saturating_sub(MAX_SETTERS)..].iter().fold(fallback.operand(), output),
            )));
        }
        if let Some(global) = self.global(name).filter(|_| is_open(Level::Global)) {
            let param = format!("params.{}", self.flow.variable(name));
            let default = self.default_of(global)?;
            return Ok(Some(Value::computed(match default.as_default() {
                Some(_) => param,
                // The master expanded these, which knew nothing of the task.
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
            "system.workflow.definition.name" => Ok(Some(Value::text(&self.flow.definition.name))),
            "system.task.definition.name" => {
                Ok(self.task.map(|task| Value::text(&self.flow.tasks[task].name)))
            }
            "system.workflow.instance.id" | "system.task.instance.id" => {
                Ok(Some(Value::computed("run".into())))
            }
            _ => Ok(None),
        }
    }

    /// As a master has it, which takes a task's own parameters only for want of others.
    pub fn outer_value(&self, name: &str) -> Result<Option<Value>, Untranslatable> {
        self.within(name, Level::Local)?
            .value(name)?
            .map_or_else(|| self.value(name), |value| Ok(Some(value)))
    }

    /// With its placeholders left in, for a DolphinScheduler worker to expand.
    pub fn unexpanded(&self, name: &str) -> Option<(Value, String)> {
        let global = || {
            self.global(name).map(|it| {
                (Value::computed(format!("params.{}", self.flow.variable(name))), it.value().into())
            })
        };
        self.local(name).map(|it| (Value::text(it.value()), it.value().into())).or_else(global)
    }

    pub fn default_of(&self, global: &Property) -> Result<Value, Untranslatable> {
        Self { task: None, ..self.within(&global.prop, Level::Global)? }.expand(global.value())
    }

    pub fn declaration(&self, name: &str) -> Option<&'a Property> {
        self.local(name)
            .or_else(|| self.setters(name).pop().map(|(_, output)| output))
            .or_else(|| self.global(name))
    }

    /// The tasks above that declare it as an output, the nearest last.
    pub fn setters(&self, name: &str) -> Vec<(usize, &'a Property)> {
        let declared =
            |&place: &usize| Some((place, self.flow.tasks[place].outputs().find(|it| it.prop == name)?));
        let setters = self.flow.order.iter().filter_map(declared);
        setters.filter(|&(place, _)| self.task.is_some_and(|task| self.flow.is_above(place, task))).collect()
    }

    fn local(&self, name: &str) -> Option<&'a Property> {
        self.flow.tasks[self.task?].inputs().filter(|it| it.prop == name).last()
    }

    fn global(&self, name: &str) -> Option<&'a Property> {
        self.flow.definition.globals.iter().rfind(|it| it.prop == name)
    }

    fn within(&self, name: &str, level: Level) -> Result<Self, Untranslatable> {
        let mut inner = self.clone();
        inner.open.push((name.into(), level));
        if inner.open.len() > MAX_DEPTH { Err("its parameters nest too deep".into()) } else { Ok(inner) }
    }
}
