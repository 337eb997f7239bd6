//! Converts a PYTHON task into a script that reads its parameters from variables.

use super::TaskDraft;
use super::slots::{Script, Token, starts_with, text_of};
use crate::import::values::Untranslatable;
use std::collections::BTreeSet;

const SYNTAX: &str = "\"'\\\n";
const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally for from global \
                        if import in is lambda nonlocal not or pass raise return try while with yield ast os";

enum Part<'a> {
    Code(&'a [Token]),
    Comment(&'a [Token]),
    /// A string literal, with the letters of its prefix, such as `rf`, and what stands between its quotes.
    Text {
        letters: String,
        quotes: String,
        tokens: &'a [Token],
    },
}

pub fn convert(draft: &mut TaskDraft) -> Result<(), Untranslatable> {
    let text = draft.script()?;
    let has_outputs = draft.task.outputs().next().is_some() && text.contains("{setValue(");
    let text = if has_outputs { write_outputs(&text)? } else { text };
    if text.lines().any(|line| {
        line.trim_start().strip_prefix("print ").is_some_and(|rest| !rest.trim_start().starts_with('('))
    }) {
        draft.notes.push("this looks like Python 2; convert it, or change `shell`".into());
    }
    if draft.task.outputs().next().is_some() && !has_outputs {
        draft.notes.push("it declares outputs and sets none itself; a program that it starts must write them to $FINBACK_OUTPUT".into());
    }
    let script = Script::read(draft, &text, SYNTAX)?;
    let parts = split(&script.tokens);
    let code = code_outside_strings(&parts);
    let taken: BTreeSet<_> =
        code.split(|c: char| !c.is_alphanumeric() && c != '_').chain(KEYWORDS.split(' ')).collect();
    let name_of = |slot: usize| match &script.slots[slot].variable {
        variable if taken.contains(&variable[..]) || code.contains("import *") => format!("param_{variable}"),
        variable => variable.clone(),
    };

    let mut body = String::new();
    let mut in_text = BTreeSet::new();
    for part in &parts {
        match part {
            Part::Comment(tokens) => body.extend(tokens.iter().map(|token| match *token {
                Token::Char(c) => c.to_string(),
                Token::Slot(slot) => script.slots[slot].variable.clone(),
            })),
            Part::Code(tokens) => write_code(&script, tokens, &mut body)?,
            Part::Text { letters, quotes, tokens } if text_of(tokens).count() == tokens.len() => {
                body += &format!("{letters}{quotes}{}{quotes}", plain(tokens));
            }
            Part::Text { letters, .. } if letters.contains(['b', 'B']) => {
                return Err("a parameter stands in a literal of bytes".into());
            }
            Part::Text { letters, quotes, tokens } => {
                body += &f_string(letters, quotes, tokens, name_of)?;
                for token in *tokens {
                    if let Token::Slot(slot) = *token {
                        in_text.insert(slot);
                    }
                }
            }
        }
    }
    let imports =
        [("import ast\n", "ast.literal_eval(os.environ["), ("import os\n", "os.environ[")].into_iter();
    let variables: String = in_text
        .iter()
        .map(|&slot| format!("{} = os.environ[\"{}\"]\n", name_of(slot), script.slots[slot].variable))
        .collect();
    let is_needed = |(_, sign): &(&str, &str)| {
        (has_outputs || !script.is_plain()) && (body.contains(sign) || variables.contains(sign))
    };
    let imports: String = imports.filter(is_needed).map(|(line, _)| line).collect();
    let head: String = [imports, variables]
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| format!("{lines}\n"))
        .collect();
    body.insert_str(end_of_preamble(&body), &head);
    script.declare(draft);
    draft.entries.set("shell", "python3");
    draft.set_run(&body);
    Ok(())
}

/// Returns the script's code, including what stands in the braces of f-strings, without other strings or comments.
fn code_outside_strings(parts: &[Part]) -> String {
    let mut code = String::new();
    for part in parts {
        match part {
            Part::Code(tokens) => code += &plain(tokens),
            Part::Text { letters, tokens, .. } if letters.contains(['f', 'F']) => {
                let text = plain(tokens);
                let fields: Vec<_> = text.split('{').skip(1).filter_map(|it| it.split('}').next()).collect();
                code += &fields.join(" ");
            }
            _ => continue,
        }
        code.push(' ');
    }
    code
}

/// Rewrites a string literal that holds slots as an f-string. `name_of` gives each slot's Python variable.
fn f_string(
    letters: &str,
    quotes: &str,
    tokens: &[Token],
    name_of: impl Fn(usize) -> String,
) -> Result<String, Untranslatable> {
    if plain(tokens).contains("\\N{") {
        return Err("a parameter stands beside the name of a character".into());
    }
    let is_formatted = letters.contains(['f', 'F']);
    let mut out =
        format!("{}{}{quotes}", if is_formatted { "" } else { "f" }, letters.replace(['u', 'U'], ""));
    let mut braces = String::new();
    for token in tokens {
        match *token {
            Token::Char(c @ ('{' | '}')) if !is_formatted => out.extend([c, c]),
            Token::Char(c @ ('{' | '}')) => {
                out.push(c);
                braces.push(c);
            }
            Token::Char(c) => out.push(c),
            Token::Slot(_) if braces.replace("{{", "").ends_with('{') => {
                return Err("a parameter stands in the braces of an f-string".into());
            }
            Token::Slot(slot) => out += &format!("{{{}}}", name_of(slot)),
        }
    }
    Ok(out + quotes)
}

/// Sends each `print('${setValue(a=b)}')` to the file of outputs.
fn write_outputs(text: &str) -> Result<String, Untranslatable> {
    let rewrite = |line: &str| {
        let (before, call) = line.trim_end().strip_suffix(')')?.split_once("{setValue(")?;
        let closing = if before.ends_with('{') { ")}}" } else { ")}" };
        let start = before.trim_end_matches('{').strip_suffix(['$', '#'])?;
        let (inside, end) = call.rsplit_once(closing)?;
        let opening = start.trim_start().strip_prefix("print(")?.trim_start_matches('f');
        matches!(opening, "\"" | "'")
            .then(|| format!("{start}{inside}{end}, file=open(os.environ[\"FINBACK_OUTPUT\"], \"a\"))"))
    };
    let is_call = |line: &str| line.contains("{setValue(") && !line.trim_start().starts_with('#');
    let lines: Option<Vec<_>> =
        text.lines().map(|line| if is_call(line) { rewrite(line) } else { Some(line.into()) }).collect();
    lines
        .map(|lines| lines.join("\n"))
        .ok_or_else(|| "it sets its outputs in another way than with a plain `print`".into())
}

/// Writes code with its slots filled. DolphinScheduler pasted a value in as a literal, so the variable is read as
/// one.
fn write_code(script: &Script, tokens: &[Token], out: &mut String) -> Result<(), Untranslatable> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    for (index, token) in tokens.iter().enumerate() {
        let slot = match *token {
            Token::Char(c) => {
                out.push(c);
                continue;
            }
            Token::Slot(slot) => &script.slots[slot],
        };
        let is_joined = out.ends_with(is_word)
            || tokens.get(index + 1).is_some_and(|next| !matches!(*next, Token::Char(c) if !is_word(c)));
        let read = format!("os.environ[\"{}\"]", slot.variable);
        *out += &match (slot.value.constant(), &slot.data_type[..]) {
            (Some(code), _) if is_joined || code.parse::<f64>().is_err() => code.into(),
            (None, _) if is_joined => return Err("a parameter is a part of a name in its code".into()),
            (None, _) if !is_literal(&slot.known_text) => {
                return Err("the value of a parameter is code".into());
            }
            (_, "INTEGER" | "LONG") => format!("int({read})"),
            _ => format!("ast.literal_eval({read})"),
        };
    }
    Ok(())
}

/// Whether the text is a Python literal. Empty text stands for an unknown value, which passes too.
fn is_literal(text: &str) -> bool {
    matches!(text, "" | "True" | "False" | "None")
        || text.parse::<f64>().is_ok()
        || text.starts_with(['"', '\'', '[', '{'])
}

/// Returns the tokens as text, with a space for each slot.
fn plain(tokens: &[Token]) -> String {
    tokens.iter().map(|token| if let Token::Char(c) = token { *c } else { ' ' }).collect()
}

/// Splits a script into code, comments and string literals.
fn split(mut rest: &[Token]) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some(start) = rest.iter().position(|token| matches!(token, Token::Char('#' | '"' | '\''))) {
        let (code, marked) = rest.split_at(start);
        if starts_with(marked, "#") {
            let (comment, after) =
                marked.split_at(marked.iter().take_while(|&&token| token != Token::Char('\n')).count());
            parts.extend([Part::Code(code), Part::Comment(comment)]);
            rest = after;
            continue;
        }
        let word = code
            .iter()
            .rev()
            .take_while(|token| matches!(token, Token::Char(c) if c.is_alphanumeric()))
            .count();
        let is_prefix = word <= 2 && text_of(&code[start - word..]).all(|c| "bfruBFRU".contains(c));
        let (code, letters) = code.split_at(if is_prefix { start - word } else { start });
        let quote = plain(&marked[..1]);
        let quotes = Some(quote.repeat(3)).filter(|three| starts_with(marked, three)).unwrap_or(quote);
        let inside = &marked[quotes.len()..];
        let mut end = 0;
        while end < inside.len() && !starts_with(&inside[end..], &quotes) {
            end += if inside[end] == Token::Char('\\') { 2 } else { 1 };
        }
        rest = inside.get(end + quotes.len()..).unwrap_or_default();
        parts.push(Part::Code(code));
        parts.push(Part::Text { letters: plain(letters), quotes, tokens: &inside[..end.min(inside.len())] });
    }
    parts.push(Part::Code(rest));
    parts
}

/// Returns where imports can be inserted: after the leading comments, and after `from __future__`, before which
/// nothing may stand.
fn end_of_preamble(script: &str) -> usize {
    let comments = script
        .split_inclusive('\n')
        .take_while(|line| line.starts_with('#') && line.ends_with('\n'))
        .map(str::len)
        .sum();
    let future =
        script.rfind("from __future__ ").and_then(|start| Some(start + script[start..].find('\n')? + 1));
    future.unwrap_or(comments)
}
