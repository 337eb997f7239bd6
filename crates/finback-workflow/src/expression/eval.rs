//! Evaluates an expression's tree, within a budget of memory. This defines what the operators mean.

use super::Json;
use super::parser::Node;
use super::value::Number;
use super::{Cost, Fault, Scope, Value};
use crate::limits;
use crate::problem::quoted;
use std::cmp::Ordering;

pub struct Evaluator<'a> {
    scope: &'a dyn Scope,
    bytes_left: usize,
}

pub fn too_large() -> String {
    format!("its values are over the limit of {} MiB", limits::EXPRESSION_BYTES >> 20)
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a dyn Scope) -> Self {
        Self { scope, bytes_left: limits::EXPRESSION_BYTES }
    }

    pub fn evaluate(&mut self, node: &Node) -> Result<Value, Fault> {
        let value = match node {
            Node::Literal(value) => value.clone(),
            Node::Name(reference) => self.scope.get(reference)?,
            Node::List(nodes) => self.all(nodes)?.into_iter().map(Value::into_json).collect::<Json>().into(),
            Node::Not(node) => (!self.evaluate(node)?.truth()?).into(),
            Node::IsDefined(node) => self.optional(node)?.is_some().into(),
            Node::Index(nodes) => index(self.evaluate(&nodes[0])?, &self.evaluate(&nodes[1])?)?,
            Node::Choice(nodes) => {
                let holds = self.evaluate(&nodes[0])?.truth()?;
                self.evaluate(&nodes[if holds { 1 } else { 2 }])?
            }
            Node::Binary(operator @ ("and" | "or"), nodes) => match self.evaluate(&nodes[0])?.truth()? {
                first if first == (*operator == "or") => first.into(),
                _ => self.evaluate(&nodes[1])?.truth()?.into(),
            },
            Node::Binary(operator, nodes) => {
                binary(operator, self.evaluate(&nodes[0])?, self.evaluate(&nodes[1])?)?
            }
            Node::Filter(filter, nodes) if filter.name == "default" => match self.optional(&nodes[0])? {
                Some(value) => value,
                None => self.evaluate(&nodes[1])?,
            },
            Node::Filter(filter, nodes) => (filter.apply)(&self.all(nodes)?)?,
        };
        let bytes = value.bytes();
        // Text may be read as a list, which can have an item for every two bytes.
        let is_text = matches!(value, Value::Json(Json::String(_)));
        let effort = if is_text { bytes * size_of::<Json>() / 2 } else { bytes };
        self.scope.spend(Cost { bytes, effort })?;
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(value)
    }

    fn all(&mut self, nodes: &[Node]) -> Result<Vec<Value>, Fault> {
        nodes.iter().map(|node| self.evaluate(node)).collect()
    }

    fn optional(&mut self, node: &Node) -> Result<Option<Value>, Fault> {
        match self.evaluate(node) {
            Err(Fault::Missing(_)) => Ok(None),
            value => value.map(Some),
        }
    }
}

fn index(subject: Value, key: &Value) -> Result<Value, Fault> {
    let found = match (subject.or_list(), key.number()) {
        (Value::Json(Json::Object(mut entries)), _) => entries.remove(&key.to_string()),
        (Value::Json(Json::Array(items)), Ok(Number::Whole(position))) => {
            let position = if position < 0 { position + items.len() as i128 } else { position };
            usize::try_from(position).ok().and_then(|position| items.into_iter().nth(position))
        }
        (other, _) => {
            let subject = other.describe();
            let key = key.describe();
            return Err(format!("{subject} has no part {key}; for JSON text, use `| from_json` first").into());
        }
    };
    found.map(Value::Json).ok_or_else(|| Fault::Missing(format!("there is no entry {}", key.describe())))
}

fn binary(operator: &str, left: Value, right: Value) -> Result<Value, String> {
    Ok(match operator {
        "==" => equal(&left, &right)?.into(),
        "!=" => (!equal(&left, &right)?).into(),
        "<" => order(&left, &right)?.is_lt().into(),
        "<=" => order(&left, &right)?.is_le().into(),
        ">" => order(&left, &right)?.is_gt().into(),
        ">=" => order(&left, &right)?.is_ge().into(),
        "~" => format!("{left}{right}").into(),
        "in" => match right.or_list() {
            // A long value is compared as it is. Converting it anew for each item would take long, and it cannot be a
            // number, a boolean or a date.
            Value::Json(Json::Array(items)) if left.bytes() > 512 => items.contains(&left.into_json()).into(),
            Value::Json(Json::Array(items)) => {
                items.into_iter().any(|item| equal(&left, &item.into()).unwrap_or(false)).into()
            }
            Value::Json(Json::Object(entries)) => entries.contains_key(&left.to_string()).into(),
            text => text.to_string().contains(&left.to_string()).into(),
        },
        _ => arithmetic(operator, &left, &right)?,
    })
}

/// Compares for `==`. Text takes on the type of the other side, and two texts are equal only if they are the same.
fn equal(left: &Value, right: &Value) -> Result<bool, String> {
    match (left, right) {
        (Value::Json(Json::Bool(_)), _) | (_, Value::Json(Json::Bool(_))) => {
            Ok(left.truth()? == right.truth()?)
        }
        (Value::Json(left), Value::Json(right)) if !left.is_number() && !right.is_number() => {
            Ok(left == right)
        }
        _ => order(left, right).map(Ordering::is_eq),
    }
}

pub fn order(left: &Value, right: &Value) -> Result<Ordering, String> {
    if [left, right].iter().any(|value| matches!(value, Value::Date(_) | Value::Time(_))) {
        return match (left.moment()?, right.moment()?) {
            (Value::Time(left), Value::Time(right)) => Ok(left.cmp(&right)),
            (left, right) => Ok(left.date()?.cmp(&right.date()?)),
        };
    }
    match (left.number(), right.number(), left, right) {
        (Ok(Number::Whole(left)), Ok(Number::Whole(right)), ..) => Ok(left.cmp(&right)),
        (Ok(left), Ok(right), ..) => Ok(left.real().partial_cmp(&right.real()).unwrap_or(Ordering::Equal)),
        (Err(_), Err(_), Value::Json(Json::String(left)), Value::Json(Json::String(right))) => {
            Ok(left.cmp(right))
        }
        (Err(fault), ..) | (_, Err(fault), ..) => Err(fault),
    }
}

pub fn arithmetic(operator: &str, left: &Value, right: &Value) -> Result<Value, String> {
    let impossible = || format!("{} has no result", quoted(&format!("{left} {operator} {right}")));
    let outcome = match (operator, left, right) {
        ("*", Value::Span(span), times) | ("*", times, Value::Span(span)) => match times.number()? {
            Number::Whole(times) => {
                i64::try_from(times).ok().and_then(|times| span.checked_mul(times).ok()).map(Value::Span)
            }
            Number::Real(_) => None,
        },
        ("+" | "-", moment, Value::Span(span)) => {
            let span = if operator == "-" { span.negate() } else { *span };
            match moment.moment()? {
                Value::Time(time) => time.checked_add(span).ok().map(Value::Time),
                _ if (span.get_hours(), span.get_minutes(), span.get_seconds()) != (0, 0, 0) => {
                    return Err("a date has no hours or minutes; start from `scheduled_at`".into());
                }
                date => date.date()?.checked_add(span).ok().map(Value::Date),
            }
        }
        ("+" | "-", Value::Date(_) | Value::Time(_), _) => {
            return Err(format!(
                "{} needs a unit, as in `date - 1d` or `date - params.days * 1d`",
                right.describe()
            ));
        }
        _ => match (left.number()?, right.number()?, operator) {
            (Number::Whole(left), Number::Whole(right), "+") => left.checked_add(right).map(Value::from),
            (Number::Whole(left), Number::Whole(right), "-") => left.checked_sub(right).map(Value::from),
            (Number::Whole(left), Number::Whole(right), "*") => left.checked_mul(right).map(Value::from),
            (Number::Whole(left), Number::Whole(right), "//") => {
                left.checked_div_euclid(right).map(Value::from)
            }
            (Number::Whole(left), Number::Whole(right), "%") => {
                left.checked_rem_euclid(right).map(Value::from)
            }
            (left, right, _) => {
                let left = left.real();
                let right = right.real();
                let number = match operator {
                    "+" => left + right,
                    "-" => left - right,
                    "*" => left * right,
                    "/" => left / right,
                    "//" => left.div_euclid(right),
                    _ => left.rem_euclid(right),
                };
                number.is_finite().then(|| number.into())
            }
        },
    };
    outcome.ok_or_else(impossible)
}
