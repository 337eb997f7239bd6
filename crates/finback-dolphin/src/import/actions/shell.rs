//! SHELL tasks.

use super::Draft;
use super::slots::{Script, Token, starts_with, text_of};
use crate::import::values::Untranslatable;
use crate::import::yaml::Node;

const SYNTAX: &str = "\"'$`\\;|&<>(){}~#\n";
const OUTPUT_FILTER: &str = r#"# Turns each line ${setValue(NAME=VALUE)} into an output.
exec > >(sed -u -e '/^[$#]{setValue([[:alnum:]_.-]\+=/!b' -e 's/^.{setValue(//; s/)}.*//' -e "w $FINBACK_OUTPUT" -e d) 2>&1"#;

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Brackets,
    Backticks,
    Double,
    /// With what opens it: `'` or `$'`.
    Single(&'static str),
}

struct HereDocument {
    end: String,
    is_quoted: bool,
    /// Where its word stands in the output.
    word: std::ops::Range<usize>,
}

/// Writes `${variable}` for each slot, in such a way that the shell expands it there.
struct Writer<'a> {
    script: &'a Script,
    rest: &'a [Token],
    open: Vec<Quoting>,
    documents: Vec<HereDocument>,
    out: String,
}

pub fn convert(draft: &mut Draft) -> Result<(), Untranslatable> {
    let text = draft.script()?;
    let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::to_owned);
    let names = |program: &str| {
        interpreter.as_ref().is_none_or(|line| line.split(['/', ' ']).any(|word| word.ends_with(program)))
    };
    let (text, needs_filter) = write_outputs(draft, &text);
    let mut script = Script::read(draft, &text, SYNTAX)?;
    if (!script.is_plain() && !names("sh"))
        || (needs_filter && !names("bash"))
        || (!names("sh") && draft.task.outputs().next().is_some())
    {
        return Err("its `#!` line names another interpreter, and it has parameters or outputs".into());
    }
    for slot in script.slots.iter_mut().filter(|slot| is_assigned(&text, &slot.variable)) {
        slot.variable = format!("param_{}", slot.variable);
    }
    let mut text = Writer {
        script: &script,
        rest: &script.tokens,
        open: Vec::new(),
        documents: Vec::new(),
        out: String::new(),
    }
    .write()?;
    if needs_filter {
        text.insert_str(
            interpreter.as_ref().map_or(0, |line| (line.len() + 3).min(text.len())),
            &format!("{OUTPUT_FILTER}\n"),
        );
    }
    script.declare(draft);
    if interpreter.is_none() {
        draft.entries.set("shell", Node::list(["bash", "+e"])).remark =
            Some("as in DolphinScheduler, a command that fails does not end the script");
    }
    draft.set_run(&text);
    Ok(())
}

/// Sends each plain `echo '${setValue(a=b)}'` to the file of outputs. If outputs may also come in another way, it
/// changes nothing, and says so.
fn write_outputs(draft: &Draft, text: &str) -> (String, bool) {
    let mut unseen: Vec<_> = draft
        .task
        .outputs()
        .filter(|it| it.data_type.as_deref() != Some("FILE"))
        .map(|it| &it.prop[..])
        .collect();
    if unseen.is_empty() {
        return (text.into(), false);
    }
    let mut rewrite = |line: &str| {
        let (before, call) = line.split_once("{setValue(")?;
        let start = before.strip_suffix(['$', '#'])?.trim_end_matches('\\');
        let (inside, end) = call.trim_end().trim_end_matches(';').rsplit_once(")}")?;
        let is_echo =
            start.trim().trim_end_matches(['"', '\'']).trim_end() == "echo" && matches!(end, "" | "\"" | "'");
        let name = inside.split_once('=').filter(|_| is_echo && !inside.contains("{setValue("))?.0;
        unseen.retain(|other| *other != name);
        Some(format!("{start}{inside}{end} >> \"$FINBACK_OUTPUT\""))
    };
    let lines: Option<Vec<_>> = text
        .lines()
        .map(|line| if line.contains("{setValue(") { rewrite(line) } else { Some(line.into()) })
        .collect();
    lines.filter(|_| unseen.is_empty()).map_or((text.into(), true), |lines| (lines.join("\n"), false))
}

/// Then `${name}` was still the parameter, whatever the script had put into its own variable.
fn is_assigned(text: &str, name: &str) -> bool {
    text.split(['\n', ';', '&', '|']).any(|command| {
        let is_keyword = |word: &&str| {
            ["export", "local", "declare", "readonly", "then", "else", "do", "while", "let", "{"]
                .contains(word)
                || word.starts_with('-')
        };
        let mut words = command.split_whitespace().skip_while(is_keyword);
        match words.next() {
            Some("for" | "unset") => words.next() == Some(name),
            Some("read") => words.any(|word| word == name),
            first => first
                .and_then(|word| word.strip_prefix(name))
                .is_some_and(|rest| rest.starts_with('=') || rest.starts_with("+=")),
        }
    })
}

impl Writer<'_> {
    fn write(mut self) -> Result<String, Untranslatable> {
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
                (_, Some(Quoting::Double)) => self.copy(1),
                (Token::Char(c), _) => self.unquoted(c),
            }
        }
        if self.script.is_plain() || self.open.is_empty() {
            Ok(self.out)
        } else {
            Err("its quotes could not be followed".into())
        }
    }

    fn unquoted(&mut self, c: char) {
        match c {
            '"' => self.enter(Quoting::Double, 1),
            '\'' => self.enter(Quoting::Single("'"), 1),
            '(' => self.enter(Quoting::Brackets, 1),
            '$' if starts_with(self.rest, "$'") => self.enter(Quoting::Single("$'"), 2),
            '#' if self.out.is_empty() || self.out.ends_with([' ', '\t', '\n', ';']) => {
                self.copy(self.line_length())
            }
            '<' if starts_with(self.rest, "<<<") => self.copy(3),
            '<' if starts_with(self.rest, "<<") && !self.open.ends_with(&[Quoting::Brackets; 2]) => {
                self.announce_document()
            }
            '\n' => {
                self.copy(1);
                let mut removed = 0;
                for document in std::mem::take(&mut self.documents) {
                    removed += self.document(document, removed);
                }
            }
            _ => self.copy(1),
        }
    }

    fn slot(&mut self, slot: usize, quoting: Option<Quoting>) -> Result<(), Untranslatable> {
        let Some(Quoting::Single(opening)) = quoting else {
            if self.out.ends_with('$') {
                return Err("a `$` stands before a parameter".into());
            }
            self.copy(1);
            return Ok(());
        };
        // The quotes are closed around it, and none are left empty.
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
        let (start, end) = (self.out.len(), word.replace(['\'', '"', '\\'], ""));
        self.copy(word.chars().count());
        self.documents.push(HereDocument { is_quoted: end != word, end, word: start..self.out.len() });
    }

    /// One that expands nothing loses its quotes if it has a slot. Returns by how much that shortens its line.
    fn document(&mut self, HereDocument { end, is_quoted, word }: HereDocument, removed: usize) -> usize {
        let lines = self.rest.split_inclusive(|token| *token == Token::Char('\n'));
        let is_end = |line: &&[Token]| {
            text_of(line).count() == line.len()
                && text_of(line).collect::<String>().trim_matches(['\t', '\n']) == end
        };
        let length: usize = lines.take_while(|line| !is_end(line)).map(<[Token]>::len).sum();
        let must_expand = is_quoted && text_of(&self.rest[..length]).count() < length;
        for _ in 0..length {
            self.out.extend(
                (must_expand && matches!(self.rest[0], Token::Char('\\' | '$' | '`'))).then_some('\\'),
            );
            self.copy(1);
        }
        self.copy(self.line_length() + 1);
        if !must_expand {
            return 0;
        }
        self.out.replace_range(word.start - removed..word.end - removed, &end);
        word.len() - end.len()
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
