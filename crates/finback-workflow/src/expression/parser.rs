//! Parses an expression's text into a tree. The limit on tokens also bounds the tree's depth.

use super::filters::{self, FilterFunction};
use super::{EventPart, Json, Reference, Value};
use crate::limits;
use crate::problem::{nearest, quoted};
use jiff::Span;

const NAMES: [&str; 10] =
    ["params", "tasks", "secrets", "item", "run", "scheduled_at", "date", "yesterday", "tomorrow", "range"];
/// Longer symbols come first, so that they match before their prefixes.
const SYMBOLS: [&str; 20] = [
    "}}", "==", "!=", "<=", ">=", "//", "<", ">", "+", "-", "*", "/", "%", "~", "|", ".", ",", "(", ")", "[",
];
/// Binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 6] = [
    &["or"],
    &["and"],
    &["==", "!=", "<", "<=", ">", ">=", "in"],
    &["~"],
    &["+", "-"],
    &["*", "/", "//", "%"],
];
/// The index of the comparisons in [`LEVELS`].
const COMPARISONS: usize = 2;

pub enum Node {
    Literal(Value),
    Name(Reference),
    List(Vec<Node>),
    Index(Box<[Node; 2]>),
    Not(Box<Node>),
    IsDefined(Box<Node>),
    Binary(&'static str, Box<[Node; 2]>),
    /// The condition, the value if it holds, and the value if not.
    Choice(Box<[Node; 3]>),
    /// A filter with its arguments, of which the first is the value before the `|`.
    Filter(&'static FilterFunction, Vec<Node>),
}

#[derive(Clone)]
enum Token<'a> {
    Word(&'a str),
    Symbol(&'a str),
    Literal(Value),
    End,
}

struct Parser<'a> {
    /// The unread tokens in reverse order, so that `pop` gives the next one.
    tokens: Vec<Token<'a>>,
    references: Vec<Reference>,
}

pub fn parse_whole(text: &str) -> Result<(Node, Vec<Reference>), String> {
    match parse(text)? {
        (node, references, None) => Ok((node, references)),
        _ => Err("write one expression, with no `{{` or `}}` inside it".into()),
    }
}

/// Reads up to the end, or up to `}}`, in which case it also returns what follows.
pub fn parse(text: &str) -> Result<(Node, Vec<Reference>, Option<&str>), String> {
    let (mut tokens, rest) = tokens(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, references: Vec::new() };
    let node = parser.expression()?;
    if !parser.tokens.is_empty() {
        return Err(parser.unexpected("an operator or the end"));
    }
    let names_secret = parser.references.iter().any(|reference| matches!(reference, Reference::Secret(_)));
    if names_secret && !matches!(node, Node::Name(_)) {
        return Err("a secret stands alone, as `{{ secrets.NAME }}`; nothing can be computed from it".into());
    }
    Ok((node, parser.references, rest))
}

fn tokens(mut text: &str) -> Result<(Vec<Token<'_>>, Option<&str>), String> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Ok((tokens, None)) };
        let word_end = |from: usize, also: &str| {
            text[from..]
                .find(|c: char| !c.is_alphanumeric() && !also.contains(c))
                .map_or(text.len(), |end| from + end)
        };
        let (token, length) = match first {
            '\'' | '"' => string(text, first)?,
            // Names of tasks and outputs may start with a digit or hold a hyphen.
            _ if matches!(tokens.last(), Some(Token::Symbol("."))) && word_end(0, "_") > 0 => {
                let is_task = matches!(tokens[..], [.., Token::Word("tasks"), _]);
                let end = word_end(0, if is_task { "_-" } else { "_" });
                (Token::Word(&text[..end]), end)
            }
            '0'..='9' => (Token::Literal(number(&text[..word_end(0, ".")])?), word_end(0, ".")),
            _ if first.is_alphabetic() || first == '_' => {
                (Token::Word(&text[..word_end(0, "_")]), word_end(0, "_"))
            }
            ']' => (Token::Symbol("]"), 1),
            _ => match SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
                Some("}}") => return Ok((tokens, Some(&text[2..]))),
                Some(symbol) => (Token::Symbol(symbol), symbol.len()),
                None => return Err(unexpected_sign(first)),
            },
        };
        tokens.push(token);
        if tokens.len() > limits::EXPRESSION_TOKENS {
            return Err(format!("it is over the limit of {} words and signs", limits::EXPRESSION_TOKENS));
        }
        text = &text[length..];
    }
}

fn unexpected_sign(sign: char) -> String {
    let hint = match sign {
        '=' => "; compare with `==`",
        '&' => "; write `and`",
        '!' => "; write `not`",
        '$' => "; this is not shell, and a parameter is `params.NAME`",
        '{' => "; inside an expression, names need no `{{ }}`",
        _ => "",
    };
    format!("{} has no meaning here{hint}", quoted(&sign.to_string()))
}

fn string(text: &str, quote: char) -> Result<(Token<'static>, usize), String> {
    let mut value = String::new();
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == quote => return Ok((Token::Literal(value.into()), at + 1)),
            '\\' => match chars.next().map(|(_, c)| c) {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some(c @ ('\\' | '\'' | '"')) => value.push(c),
                Some(other) => value.extend(['\\', other]),
                None => value.push('\\'),
            },
            _ => value.push(c),
        }
    }
    Err(format!("the closing {quote} is missing"))
}

fn number(word: &str) -> Result<Value, String> {
    let (digits, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let span = |make: fn(Span, i64) -> Result<Span, jiff::Error>| {
        Some(Value::Span(make(Span::new(), digits.parse().ok()?).ok()?))
    };
    let value = match unit {
        "" if digits.len() > 1 && digits.starts_with('0') && !digits.contains('.') => {
            return Err(format!("write {digits} as text in quotes, or as a number without the leading zero"));
        }
        "" => Value::parse_number(digits),
        "s" => span(Span::try_seconds),
        "m" => span(Span::try_minutes),
        "h" => span(Span::try_hours),
        "d" => span(Span::try_days),
        "w" => span(Span::try_weeks),
        "mo" => span(Span::try_months),
        "y" => span(Span::try_years),
        _ => None,
    };
    value.ok_or_else(|| {
        format!("{} is neither a number nor a whole one with s, m, h, d, w, mo or y", quoted(word))
    })
}

/// Refuses to compare a task's state with a word that is no state, which can only be a mistake.
fn check_states(sides: &[Node; 2]) -> Result<(), String> {
    const STATES: [&str; 4] = ["succeeded", "failed", "skipped", "cancelled"];
    let others = match sides {
        [Node::Name(Reference::State(_)), Node::List(others)] => others,
        [Node::Name(Reference::State(_)), other] | [other, Node::Name(Reference::State(_))] => {
            std::slice::from_ref(other)
        }
        _ => return Ok(()),
    };
    for other in others {
        if let Node::Literal(word) = other
            && !STATES.contains(&word.to_string().as_str())
        {
            return Err(format!("no task ends as {}; the states are {}", word.describe(), STATES.join(", ")));
        }
    }
    Ok(())
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Token<'a> {
        self.tokens.pop().unwrap_or(Token::End)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.tokens
            .pop_if(|token| matches!(token, Token::Word(it) | Token::Symbol(it) if *it == text))
            .is_some()
    }

    fn expect(&mut self, text: &str) -> Result<(), String> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&quoted(text))) }
    }

    fn unexpected(&mut self, wanted: &str) -> String {
        match self.next() {
            Token::Word(found) | Token::Symbol(found) => format!("expected {wanted}, not {}", quoted(found)),
            Token::Literal(found) => format!("expected {wanted}, not {}", found.describe()),
            Token::End => format!("it ends where {wanted} should follow"),
        }
    }

    fn expression(&mut self) -> Result<Node, String> {
        let value = self.binary(0)?;
        if !self.eat("if") {
            return Ok(value);
        }
        let condition = self.binary(0)?;
        self.expect("else")?;
        Ok(Node::Choice(Box::new([condition, value, self.expression()?])))
    }

    fn binary(&mut self, level: usize) -> Result<Node, String> {
        let Some(operators) = LEVELS.get(level) else { return self.filtered() };
        if level == COMPARISONS && self.eat("not") {
            return Ok(Node::Not(Box::new(self.binary(level)?)));
        }
        let mut node = self.binary(level + 1)?;
        loop {
            let negated = level == COMPARISONS && self.eat("not");
            match operators.iter().find(|operator| (!negated || **operator == "in") && self.eat(operator)) {
                Some(operator) => {
                    let sides = [node, self.binary(level + 1)?];
                    if level == COMPARISONS {
                        check_states(&sides)?;
                    }
                    node = Node::Binary(operator, Box::new(sides));
                }
                None if negated => return Err(self.unexpected("`in`")),
                None => return Ok(node),
            }
            // Comparisons do not chain, since `a < b < c` would compare a boolean with `c`.
            if level == COMPARISONS {
                return Ok(if negated { Node::Not(Box::new(node)) } else { node });
            }
        }
    }

    fn filtered(&mut self) -> Result<Node, String> {
        let mut node = if self.eat("-") {
            Node::Binary("*", Box::new([self.indexed()?, Node::Literal((-1i128).into())]))
        } else {
            self.indexed()?
        };
        while self.eat("|") {
            let Token::Word(name) = self.next() else {
                return Err(
                    "`|` comes before a filter's name; for either of two conditions, write `or`".into()
                );
            };
            let arguments = if self.eat("(") { self.list(")")? } else { Vec::new() };
            node = Node::Filter(
                filters::find(name, arguments.len())?,
                [node].into_iter().chain(arguments).collect(),
            );
        }
        if self.eat("is") {
            let negated = self.eat("not");
            self.expect("defined")?;
            node = Node::IsDefined(Box::new(node));
            if negated {
                node = Node::Not(Box::new(node));
            }
        }
        Ok(node)
    }

    fn indexed(&mut self) -> Result<Node, String> {
        let mut node = self.primary()?;
        loop {
            let key = if self.eat("[") {
                let key = self.expression()?;
                self.expect("]")?;
                key
            } else if matches!(self.tokens.last(), Some(Token::Symbol("."))) {
                Node::Literal(self.member("a name")?.into())
            } else {
                return Ok(node);
            };
            let key = match (&node, key) {
                // The name of a header may be written in any case.
                (Node::Name(Reference::Event(EventPart::Headers)), Node::Literal(name)) => {
                    Node::Literal(name.to_string().to_ascii_lowercase().into())
                }
                (_, key) => key,
            };
            node = Node::Index(Box::new([node, key]));
        }
    }

    fn primary(&mut self) -> Result<Node, String> {
        match self.next() {
            Token::Literal(value) => Ok(Node::Literal(value)),
            Token::Symbol("(") => {
                let node = self.expression()?;
                self.expect(")")?;
                Ok(node)
            }
            Token::Symbol("[") => self.list("]").map(Node::List),
            Token::Word("true" | "True") => Ok(Node::Literal(true.into())),
            Token::Word("false" | "False") => Ok(Node::Literal(false.into())),
            Token::Word("null" | "None") => Ok(Node::Literal(Value::Json(Json::Null))),
            Token::Word(word) => self.name(word),
            token => {
                self.tokens.push(token);
                Err(self.unexpected("a value"))
            }
        }
    }

    fn name(&mut self, word: &str) -> Result<Node, String> {
        let reference = match word {
            "params" => Reference::Param(self.member("a parameter, as in `params.NAME`")?),
            "secrets" => Reference::Secret(self.member("a secret, as in `secrets.NAME`")?),
            "item" => Reference::Item,
            "run" if matches!(self.tokens.last(), Some(Token::Symbol("."))) => {
                return Err("`run` is the run's id, and has no parts; its day is `date`".into());
            }
            "run" => Reference::Run,
            _ if let Some(part) = EventPart::named(word) => Reference::Event(part),
            "scheduled_at" => Reference::ScheduledAt,
            "tasks" => {
                const SHAPES: &str = "`tasks.NAME.outputs.NAME`, `tasks.NAME.result`, `tasks.NAME.state` or `tasks.NAME.exit_code`";
                let task = self.member(SHAPES)?;
                match self.member(SHAPES)?.as_str() {
                    "outputs" => Reference::Output { task, name: self.member(SHAPES)? },
                    "result" => Reference::Result(task),
                    "state" => Reference::State(task),
                    "exit_code" => Reference::ExitCode(task),
                    other => return Err(format!("a task has no {}; write {SHAPES}", quoted(other))),
                }
            }
            "date" | "yesterday" | "tomorrow" => {
                let days = Span::new().days(i64::from(word == "tomorrow") - i64::from(word == "yesterday"));
                let date = Node::Filter(filters::find("date", 0)?, vec![self.name("scheduled_at")?]);
                return Ok(Node::Binary("+", Box::new([date, Node::Literal(Value::Span(days))])));
            }
            "range" => {
                self.expect("(")?;
                let arguments = self.list(")")?;
                return match arguments.len() {
                    1 | 2 => Ok(Node::Filter(&filters::RANGE, arguments)),
                    _ => Err("write `range(COUNT)` or `range(FIRST, END)`".into()),
                };
            }
            _ => {
                let hint = match nearest(word, NAMES) {
                    _ if matches!(word, "failure" | "always" | "success") => format!("write `when: {word}`"),
                    _ if word == "ds" => "did you mean `date`?".into(),
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("write a parameter as `params.{word}`, and text in quotes"),
                };
                return Err(format!("{} is unknown; {hint}", quoted(word)));
            }
        };
        self.references.push(reference.clone());
        Ok(Node::Name(reference))
    }

    /// Reads `.name` or `['name']`.
    fn member(&mut self, wanted: &str) -> Result<String, String> {
        match (self.next(), self.next()) {
            (Token::Symbol("."), Token::Word(name)) => Ok(name.to_owned()),
            (Token::Symbol("["), Token::Literal(name)) if self.eat("]") => Ok(name.to_string()),
            _ => Err(format!("expected {wanted}")),
        }
    }

    fn list(&mut self, close: &str) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        while !self.eat(close) {
            nodes.push(self.expression()?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(nodes)
    }
}
