//! Translates a switch's JavaScript into an expression, as long as it only compares and calculates.

use crate::import::graph::literal;
use crate::import::values::{Scope, Untranslatable};
use crate::placeholders::{find_name, inside};
use finback_workflow::expression::Expression;
use finback_workflow::quoted;

/// JavaScript's operators with Finback's for each. Longer ones come first, so that they match before their prefixes.
const OPERATORS: [(&str, &str); 17] = [
    ("===", " == "),
    ("!==", " != "),
    ("==", " == "),
    ("!=", " != "),
    ("<=", " <= "),
    (">=", " >= "),
    ("&&", " and "),
    ("||", " or "),
    ("!(", "not ("),
    ("<", " < "),
    (">", " > "),
    ("(", "("),
    (")", ")"),
    ("-", " - "),
    ("*", " * "),
    ("/", " / "),
    ("%", " % "),
];

pub fn translate(condition: &str, scope: &Scope) -> Result<String, Untranslatable> {
    let unsupported =
        || format!("the condition {} is more than a comparison of known parameters", quoted(condition));
    let mut rest = condition.trim();
    let mut expression = String::new();
    let mut texts = 0;
    while !rest.is_empty() {
        let quote = rest.chars().next().filter(|c| matches!(c, '"' | '\''));
        let length = if let Some(quote) = quote {
            let text = rest[1..]
                .split_once(quote)
                .filter(|(text, _)| !text.contains('\\'))
                .ok_or_else(unsupported)?
                .0;
            expression += &if text.contains("${") { scope.expand(text)?.operand() } else { literal(text) };
            texts += 1;
            text.len() + 2
        } else if let Some(range) = find_name(rest).filter(|range| range.start == 0) {
            let name = inside(rest, &range);
            let value = scope.outer_value(name)?.ok_or_else(unsupported)?.operand();
            let is_number = matches!(
                scope.declaration(name).and_then(|it| it.data_type.as_deref()),
                Some("INTEGER" | "LONG" | "FLOAT" | "DOUBLE")
            );
            texts += usize::from(!is_number);
            // Beside a literal, a parameter takes its type by itself.
            expression += &if is_number && condition.matches("${").count() > 1 {
                format!("{value} | float")
            } else if !is_number && value.contains(' ') {
                format!("{value} | string")
            } else {
                value
            };
            range.end
        } else if let Some((from, to)) =
            OPERATORS.iter().chain(&[("+", " + ")]).find(|(from, _)| rest.starts_with(from))
        {
            expression += to;
            from.len()
        } else {
            let word =
                rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').next().unwrap_or_default();
            let is_number = word.starts_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok();
            if !is_number && !matches!(word, "true" | "false") {
                return Err(unsupported());
            }
            expression += word;
            word.len()
        };
        rest = rest[length..].trim_start();
    }
    // JavaScript's `+` joins texts, and it orders two texts by their letters.
    let differs = (texts > 0 && condition.contains('+')) || orders_texts(condition, scope);
    let is_alike = !differs && Expression::new(&expression).is_ok();
    if is_alike { Ok(expression.trim().into()) } else { Err(unsupported()) }
}

fn orders_texts(condition: &str, scope: &Scope) -> bool {
    let is_text = |side: &str| {
        let name = side.split_once("${").and_then(|(_, rest)| rest.split('}').next());
        name.and_then(|name| scope.declaration(name))
            .is_some_and(|it| it.data_type.as_deref() == Some("VARCHAR"))
    };
    condition
        .split(['&', '|'])
        .filter_map(|part| part.split_once(['<', '>']))
        .any(|(left, right)| is_text(left) && is_text(right))
}
