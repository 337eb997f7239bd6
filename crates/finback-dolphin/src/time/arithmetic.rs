//! Evaluates arithmetic on whole numbers, with `+ - * /` and brackets.

use std::iter::Peekable;
use std::str::Chars;

type Input<'a> = Peekable<Chars<'a>>;

pub fn calculate(text: &str) -> Result<i32, String> {
    let mut input = text.trim().chars().peekable();
    let value = sum(&mut input).filter(|_| input.peek().is_none());
    value.ok_or_else(|| "its number cannot be worked out".into())
}

fn sum(input: &mut Input) -> Option<i32> {
    let mut value = product(input)?;
    while let Some(sign) = input.next_if(|c| matches!(c, '+' | '-')) {
        value = if sign == '+' {
            value.checked_add(product(input)?)
        } else {
            value.checked_sub(product(input)?)
        }?;
    }
    Some(value)
}

fn product(input: &mut Input) -> Option<i32> {
    let mut value = factor(input)?;
    while let Some(sign) = input.next_if(|c| matches!(c, '*' | '/')) {
        value =
            if sign == '*' { value.checked_mul(factor(input)?) } else { value.checked_div(factor(input)?) }?;
    }
    Some(value)
}

fn factor(input: &mut Input) -> Option<i32> {
    match input.next_if(|c| matches!(c, '+' | '-' | '(')) {
        Some('+') => factor(input),
        Some('-') => factor(input)?.checked_neg(),
        Some(_) => sum(input).filter(|_| input.next() == Some(')')),
        None => std::iter::from_fn(|| input.next_if(char::is_ascii_digit)).collect::<String>().parse().ok(),
    }
}
