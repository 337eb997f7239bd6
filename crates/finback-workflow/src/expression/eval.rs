//! Evaluates an expression's tree, within a budget of memory. This defines what the operators mean.

use super::Json;
use super::cache::{self, Computed};
use super::parser::Node;
use super::value::Number;
use super::{Cost, Fault, Scope, Value};
use crate::limits;
use crate::problem::quoted;
use std::cmp::Ordering;
use std::sync::Arc;

/// A filter's result is kept up to this size, as that of `length` or `sum` is. A larger one costs about as much to copy
/// as to work out.
const KEPT_RESULT_BYTES: usize = 1 << 10;

/// What an operand's value is wanted as.
#[derive(Clone, Copy, Debug)]
enum Form {
    Plain,
    /// Text that holds a JSON list stands for that list.
    List,
}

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
        if !matches!(node, Node::Filter(..)) {
            return self.compute(node);
        }
        let computed = self.recall(node, Form::Plain)?;
        Ok(Arc::try_unwrap(computed).map_or_else(|kept| kept.value.clone(), |own| own.value))
    }

    /// Takes the node's value from the scope's cache, or else works it out.
    fn recall(&mut self, node: &Node, form: Form) -> Result<Arc<Computed>, Fault> {
        let place =
            self.scope.cache().and_then(|cache| Some((cache, format!("{form:?} {}", cache::key_of(node)?))));
        if let Some(kept) = place.as_ref().and_then(|(cache, key)| cache.get(key)) {
            self.spend(Cost { bytes: kept.spent_bytes, effort: 0 })?;
            return Ok(kept);
        }
        let bytes_before = self.bytes_left;
        let value = self.compute(node)?;
        let (value, is_worth_keeping) = match form {
            Form::List => (value.or_list(), true),
            Form::Plain if value.bytes() <= KEPT_RESULT_BYTES => (value, true),
            Form::Plain => (value, false),
        };
        let computed = Arc::new(Computed::new(value, bytes_before - self.bytes_left));
        if let Some((cache, key)) = place.filter(|_| is_worth_keeping) {
            cache.keep(key, &computed);
        }
        Ok(computed)
    }

    fn compute(&mut self, node: &Node) -> Result<Value, Fault> {
        let value = match node {
            Node::Literal(value) => value.clone(),
            Node::Name(reference) => self.scope.get(reference)?,
            Node::List(nodes) => self.all(nodes)?.into_iter().map(Value::into_json).collect::<Json>().into(),
            Node::Not(node) => (!self.evaluate(node)?.truth()?).into(),
            Node::IsDefined(node) => self.optional(node)?.is_some().into(),
            Node::Index(nodes) => {
                index(&self.recall(&nodes[0], Form::List)?.value, &self.evaluate(&nodes[1])?)?
            }
            Node::Choice(nodes) => {
                let holds = self.evaluate(&nodes[0])?.truth()?;
                self.evaluate(&nodes[if holds { 1 } else { 2 }])?
            }
            Node::Binary(operator @ ("and" | "or"), nodes) => match self.evaluate(&nodes[0])?.truth()? {
                first if first == (*operator == "or") => first.into(),
                _ => self.evaluate(&nodes[1])?.truth()?.into(),
            },
            Node::Binary("in", nodes) => {
                is_in(self.evaluate(&nodes[0])?, &*self.recall(&nodes[1], Form::List)?, self.scope)?.into()
            }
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
        self.spend(Cost { bytes, effort })?;
        Ok(value)
    }

    fn spend(&mut self, cost: Cost) -> Result<(), Fault> {
        self.scope.spend(cost)?;
        self.bytes_left = self.bytes_left.checked_sub(cost.bytes).ok_or_else(too_large)?;
        Ok(())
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

fn index(subject: &Value, key: &Value) -> Result<Value, Fault> {
    let found = match (subject, key.as_number()) {
        (Value::Json(Json::Object(entries)), _) => entries.get(&key.to_string()),
        (Value::Json(Json::Array(items)), Some(Number::Whole(position))) => {
            let position = if position < 0 { position + items.len() as i128 } else { position };
            usize::try_from(position).ok().and_then(|position| items.get(position))
        }
        (other, _) => {
            let subject = other.describe();
            let key = key.describe();
            return Err(format!("{subject} has no part {key}; for JSON text, use `| from_json` first").into());
        }
    };
    found
        .cloned()
        .map(Value::Json)
        .ok_or_else(|| Fault::Missing(format!("there is no entry {}", key.describe())))
}

fn is_in(wanted: Value, whole: &Computed, scope: &dyn Scope) -> Result<bool, Fault> {
    let search = |bytes: usize| scope.spend(Cost { bytes: 0, effort: bytes });
    Ok(match &whole.value {
        Value::Json(Json::Array(_)) => {
            let candidates = whole.candidates(&wanted);
            search(candidates.iter().map(|item| item.bytes()).sum())?;
            // A long value is compared as it is. Converting it anew for each item would take long, and it cannot be a
            // number, a boolean or a date.
            if wanted.bytes() > 512 {
                return Ok(candidates.contains(&&wanted.into_json()));
            }
            candidates.into_iter().any(|item| equal(&wanted, &item.clone().into()).unwrap_or(false))
        }
        Value::Json(Json::Object(entries)) => entries.contains_key(&wanted.to_string()),
        text => {
            search(text.bytes())?;
            text.to_string().contains(&wanted.to_string())
        }
    })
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
