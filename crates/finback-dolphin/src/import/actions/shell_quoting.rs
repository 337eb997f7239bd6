//! Follows a shell script's quotes, to write `${variable}` for each slot in such a way that the shell expands it
//! there.

use super::slots::{Script, Token, starts_with, text_of};
use crate::import::values::Untranslatable;

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Brackets,
    Backticks,
    Double,
    Document,
    /// Single quotes, with the text that opened them: `'` or `$'`.
    Single(&'static str),
}

struct HereDocument {
    end: String,
    is_quoted: bool,
    /// Where the delimiter after `<<` stands in the output.
    word: std::ops::Range<usize>,
}

struct Writer<'a> {
    script: &'a Script,
    rest: &'a [Token],
    open: Vec<Quoting>,
    documents: Vec<HereDocument>,
    out: String,
}

pub fn with_variables(script: &Script) -> Result<String, Untranslatable> {
    Writer::new(script, &script.tokens, Vec::new()).write()
}

impl<'a> Writer<'a> {
    fn new(script: &'a Script, rest: &'a [Token], open: Vec<Quoting>) -> Self {
        Self { script, rest, open, documents: Vec::new(), out: String::new() }
    }

    fn write(mut self) -> Result<String, Untranslatable> {
        let has_slots = text_of(self.rest).count() < self.rest.len();
        let outermost = self.open.clone();
        while let Some(&token) = self.rest.first() {
            match (token, self.open.last().copied()) {
                (Token::Slot(slot), quoting) => self.slot(slot, quoting)?,
                (Token::Char('\\'), quoting) if quoting != Some(Quoting::Single("'")) => {
                    if matches!(self.rest.get(1), Some(Token::Slot(_))) {
                        return Err("a backslash stands before a parameter".into());
                    }
                    self.copy(2);
                }
                (Token::Char('\''), Some(Quoting::Single(_)))
                | (Token::Char('"'), Some(Quoting::Double))
                | (Token::Char(')'), Some(Quoting::Brackets))
                | (Token::Char('`'), Some(Quoting::Backticks)) => {
                    self.open.pop();
                    self.copy(1);
                }
                (_, Some(Quoting::Single(_))) => self.copy(1),
                (Token::Char('`'), _) => self.enter(Quoting::Backticks, 1),
                _ if starts_with(self.rest, "$(") => self.enter(Quoting::Brackets, 2),
                (_, Some(Quoting::Double | Quoting::Document)) => self.copy(1),
                (Token::Char(c), _) => self.unquoted(c)?,
            }
        }
        if !has_slots || self.open == outermost {
            Ok(self.out)
        } else {
            Err("its quotes could not be followed".into())
        }
    }

    fn unquoted(&mut self, c: char) -> Result<(), Untranslatable> {
        match c {
            'c' if self.open.len() > 1
                && starts_with(self.rest, "case ")
                && self.out.ends_with([' ', '(', '\n'])
                && !self.script.is_plain() =>
            {
                return Err("its quotes could not be followed".into());
            }
            '"' => self.enter(Quoting::Double, 1),
            '\'' => self.enter(Quoting::Single("'"), 1),
            '(' => self.enter(Quoting::Brackets, 1),
            '$' if starts_with(self.rest, "$'") => self.enter(Quoting::Single("$'"), 2),
            '#' if self.out.is_empty() || self.out.ends_with([' ', '\t', '\n', ';']) => {
                self.copy(self.line_length());
            }
            '<' if starts_with(self.rest, "<<<") => self.copy(3),
            '<' if starts_with(self.rest, "<<") && !self.open.ends_with(&[Quoting::Brackets; 2]) => {
                self.announce_document();
            }
            '\n' => {
                self.copy(1);
                let mut removed = 0;
                for document in std::mem::take(&mut self.documents) {
                    removed += self.document(document, removed)?;
                }
            }
            _ => self.copy(1),
        }
        Ok(())
    }

    /// Whether the slot is part of a brace expansion or an assignment. The shell looks for those before it expands
    /// variables.
    fn is_syntax(&self, slot: usize) -> bool {
        let word = self.out.rsplit([' ', '\t', '\n']).next().unwrap_or_default();
        let command = self.out.rsplit(['\n', ';']).next().unwrap_or_default();
        let is_in_braces = word.matches('{').count() > word.matches('}').count()
            && word.rsplit_once('{').is_some_and(|(before, _)| !before.ends_with('$'));
        let after = text_of(&self.rest[1..]).take_while(|c| c.is_alphanumeric() || "_=".contains(*c));
        let starts_command = command.trim_start().chars().all(|c| c.is_alphanumeric() || c == '_');
        is_in_braces
            || (starts_command
                && self.script.slots[slot]
                    .known_text
                    .chars()
                    .chain(after)
                    .find(|c| !c.is_alphanumeric() && *c != '_')
                    == Some('='))
    }

    fn slot(&mut self, slot: usize, quoting: Option<Quoting>) -> Result<(), Untranslatable> {
        let Some(Quoting::Single(opening)) = quoting else {
            if self.out.ends_with('$') {
                return Err("a `$` stands before a parameter".into());
            } else if !matches!(quoting, Some(Quoting::Double | Quoting::Document)) && self.is_syntax(slot) {
                return Err("a parameter stands in braces, or is assigned to".into());
            }
            self.copy(1);
            return Ok(());
        };
        // The single quotes are closed around the variable, without leaving an empty pair.
        match self.out.strip_suffix(opening) {
            Some(before) if !before.ends_with('\\') => self.out.truncate(before.len()),
            _ => self.out.push('\''),
        }
        self.out += &format!("\"${{{}}}\"", self.script.slots[slot].variable);
        let is_last = starts_with(&self.rest[1..], "'");
        self.rest = &self.rest[1 + usize::from(is_last)..];
        if is_last {
            self.open.pop();
        } else {
            self.out += opening;
        }
        Ok(())
    }

    fn announce_document(&mut self) {
        self.copy(2 + text_of(&self.rest[2..]).take_while(|c| matches!(c, '-' | ' ' | '\t')).count());
        let word: String =
            text_of(self.rest).take_while(|c| !c.is_whitespace() && !";|&<>)".contains(*c)).collect();
        let start = self.out.len();
        let end = word.replace(['\'', '"', '\\'], "");
        self.copy(word.chars().count());
        self.documents.push(HereDocument { is_quoted: end != word, end, word: start..self.out.len() });
    }

    /// Copies a here-document. One that expands nothing loses the quotes of its delimiter if it has a slot. Returns
    /// by how many bytes that shortens the delimiter's line.
    fn document(
        &mut self,
        HereDocument { end, is_quoted, word }: HereDocument,
        removed: usize,
    ) -> Result<usize, Untranslatable> {
        let lines = self.rest.split_inclusive(|token| *token == Token::Char('\n'));
        let is_end = |line: &&[Token]| {
            text_of(line).count() == line.len()
                && text_of(line).collect::<String>().trim_matches(['\t', '\n']) == end
        };
        let length: usize = lines.take_while(|line| !is_end(line)).map(<[Token]>::len).sum();
        let must_expand = is_quoted && text_of(&self.rest[..length]).count() < length;
        if is_quoted {
            for _ in 0..length {
                if must_expand && matches!(self.rest[0], Token::Char('\\' | '$' | '`')) {
                    self.out.push('\\');
                }
                self.copy(1);
            }
        } else {
            let (body, rest) = self.rest.split_at(length);
            self.out += &Writer::new(self.script, body, vec![Quoting::Document]).write()?;
            self.rest = rest;
        }
        self.copy(self.line_length() + 1);
        if !must_expand {
            return Ok(0);
        }
        self.out.replace_range(word.start - removed..word.end - removed, &end);
        Ok(word.len() - end.len())
    }

    fn line_length(&self) -> usize {
        self.rest.iter().take_while(|&&token| token != Token::Char('\n')).count()
    }

    fn enter(&mut self, quoting: Quoting, length: usize) {
        self.open.push(quoting);
        self.copy(length);
    }

    fn copy(&mut self, count: usize) {
        let (taken, rest) = self.rest.split_at(count.min(self.rest.len()));
        for token in taken {
            match *token {
                Token::Char(c) => self.out.push(c),
                Token::Slot(slot) => self.out += &format!("${{{}}}", self.script.slots[slot].variable),
            }
        }
        self.rest = rest;
    }
}
