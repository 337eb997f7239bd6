//! A script with a slot for each placeholder. Values reach it in variables, and are not pasted in.

use super::TaskDraft;
use crate::import::values::{Interpolation, MAX_SETTERS, Piece, Untranslatable};
use crate::import::yaml::{Entries, Node};
use crate::placeholders::{find_name, find_time, inside};
use finback_workflow::quoted;

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    Char(char),
    Slot(usize),
}

pub struct Slot {
    pub variable: String,
    pub value: Interpolation,
    /// DolphinScheduler's type of the parameter, or empty text for a time.
    pub data_type: String,
    /// The parameter's default, or else the text that its value is known to hold.
    pub known_text: String,
}

#[derive(Default)]
pub struct Script {
    pub tokens: Vec<Token>,
    pub slots: Vec<Slot>,
    /// The parameters that the text uses.
    used: Vec<String>,
}

/// Returns the characters at the start of `tokens`, up to the first slot.
pub fn text_of(tokens: &[Token]) -> impl Iterator<Item = char> + Clone {
    tokens.iter().map_while(|token| if let Token::Char(c) = token { Some(*c) } else { None })
}

pub fn starts_with(tokens: &[Token], text: &str) -> bool {
    text_of(tokens).take(text.chars().count()).eq(text.chars())
}

impl Script {
    /// Reads a script, and makes a slot for each placeholder. A fixed value that holds any character of `syntax` is
    /// code, so it is written into the script, just as DolphinScheduler pasted it.
    pub fn read(draft: &mut TaskDraft, mut text: &str, syntax: &str) -> Result<Self, Untranslatable> {
        let mut script = Self::default();
        let scope = draft.scope.clone();
        while let Some(range) = find_name(text) {
            script.add_times(draft, &text[..range.start])?;
            match scope.placeholder(inside(text, &range))? {
                None => script.add_times(draft, &text[range.clone()])?,
                Some((name, value)) => {
                    script.used.push(name.clone());
                    match value.constant().filter(|text| text.contains(|c| syntax.contains(c))) {
                        Some(code) => script.add_text(code),
                        None => script.add_parameter(draft, &name, value, syntax)?,
                    }
                }
            }
            text = &text[range.end..];
        }
        script.add_times(draft, text)?;
        Ok(script)
    }

    pub fn is_plain(&self) -> bool {
        self.slots.is_empty()
    }

    /// Adds the task's `env`. Unused parameters of the task are kept too, since they may be there for a person to
    /// read.
    pub fn declare(&self, draft: &mut TaskDraft) {
        let graph = draft.scope.graph;
        let mut env = Entries::default();
        for Slot { variable, value, .. } in self
            .slots
            .iter()
            .filter(|it| it.value.0 != [Piece::Expression(format!("params.{}", it.variable))])
        {
            env.set(variable, value.template());
        }
        let unused: Vec<_> = draft.task.inputs().filter(|it| !self.used.contains(&it.prop)).collect();
        for local in unused {
            let variable = graph.variable(&local.prop);
            let value = draft.scope.value(&local.prop).ok().flatten();
            if env.get(&variable).is_none() {
                env.set(variable, value.unwrap_or_else(|| Interpolation::text(local.value())).template());
            }
        }
        draft.entries.set_unless_empty("env", Node::Map(env));
    }

    fn add_text(&mut self, text: &str) {
        self.tokens.extend(text.chars().map(Token::Char));
    }

    fn add_parameter(
        &mut self,
        draft: &mut TaskDraft,
        name: &str,
        value: Interpolation,
        syntax: &str,
    ) -> Result<(), Untranslatable> {
        let declared = draft.scope.declaration(name);
        let graph = draft.scope.graph;
        let default = declared.and_then(|it| draft.scope.default_of(it).ok());
        let known_text = default.as_ref().unwrap_or(&value).texts();
        if known_text.contains(|c| "$`".contains(c) && syntax.contains(c)) {
            return Err(format!("the value of {} is code", quoted(name)));
        } else if known_text.contains(|c| syntax.contains(c)) {
            draft.note(format!("{} was pasted in, and is now a variable, so the quotes and signs in its value no longer count as code", quoted(name)));
        }
        if name.ends_with(".instance.id") && declared.is_none() {
            draft.note(format!("{} is now the run's id, which is no number", quoted(name)));
        }
        let setters = draft.scope.setters(name);
        if setters
            .split_last()
            .is_some_and(|(last, others)| others.iter().any(|other| !graph.is_above(other.0, last.0)))
        {
            draft.note(format!("several tasks set {}; the one that stands last in this file wins, not the one that ends first", quoted(name)));
        }
        if setters.len() > MAX_SETTERS {
            draft.note(format!("many tasks set {}, and only the last {MAX_SETTERS} are asked", quoted(name)));
        }
        let data_type = declared.and_then(|it| it.data_type.clone()).unwrap_or("VARCHAR".into());
        self.add_slot(Slot { variable: graph.variable(name), value, data_type, known_text });
        Ok(())
    }

    fn add_times(&mut self, draft: &TaskDraft, mut text: &str) -> Result<(), Untranslatable> {
        while let Some(range) = find_time(text) {
            self.add_text(&text[..range.start]);
            let value = draft.scope.time(inside(text, &range))?;
            let names = [("yesterday", "YESTERDAY"), ("tomorrow", "TOMORROW"), ("scheduled_at", "TIME")];
            let name = names
                .iter()
                .find(|(word, _)| value.template().contains(word))
                .map_or("DAY", |(_, name)| name);
            self.add_slot(Slot {
                variable: name.into(),
                value,
                data_type: String::new(),
                known_text: String::new(),
            });
            text = &text[range.end..];
        }
        if text.rsplit_once("$[").is_some_and(|(_, rest)| !rest.contains([']', '$', '\n'])) {
            return Err("a time expression holds a parameter".into());
        }
        self.add_text(text);
        Ok(())
    }

    fn add_slot(&mut self, new: Slot) {
        let stem = &new.variable;
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        let variable = names
            .find(|name| self.slots.iter().all(|slot| slot.variable != *name || slot.value == new.value))
            .unwrap_or_default();
        let index = self.slots.iter().position(|slot| slot.variable == variable).unwrap_or(self.slots.len());
        if index == self.slots.len() {
            self.slots.push(Slot { variable, ..new });
        }
        self.tokens.push(Token::Slot(index));
    }
}
