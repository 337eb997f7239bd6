//! The filters that can follow `|`. docs/expressions.md lists them for users.

use super::Json;
use super::Value;
use super::eval::{arithmetic, order, too_large};
use super::value::Number;
use crate::limits;
use crate::problem::{nearest, quoted};
use jiff::Span;
use jiff::fmt::strtime;

type FilterResult = Result<Value, String>;

pub struct FilterFunction {
    pub name: &'static str,
    /// How many arguments it takes, not counting the value before the `|`.
    arguments: usize,
    /// The function gets the value before the `|`, and then the arguments.
    pub apply: fn(&[Value]) -> FilterResult,
}

const fn filter(name: &'static str, arguments: usize, apply: fn(&[Value]) -> FilterResult) -> FilterFunction {
    FilterFunction { name, arguments, apply }
}

static FILTERS: [FilterFunction; 21] = [
    // The evaluator applies `default` itself, since the value before the `|` may be missing.
    filter("default", 1, |args| Ok(args[0].clone())),
    filter("int", 0, |args| whole(&args[0]).map(Value::from)),
    filter("float", 0, |args| Ok(args[0].number()?.real().into())),
    filter("bool", 0, |args| args[0].truth().map(Value::from)),
    filter("string", 0, |args| Ok(args[0].to_string().into())),
    filter("lower", 0, |args| Ok(args[0].to_string().to_lowercase().into())),
    filter("upper", 0, |args| Ok(args[0].to_string().to_uppercase().into())),
    filter("trim", 0, |args| Ok(args[0].to_string().trim().into())),
    filter("replace", 2, |args| join(split(&args[0], &args[1])?, &args[2])),
    filter("split", 1, |args| split(&args[0], &args[1]).map(Value::from)),
    filter("join", 1, |args| join(args[0].clone().into_items()?, &args[1])),
    filter("list", 0, |args| args[0].clone().into_items().map(Value::from)),
    filter("length", 0, length),
    filter("sum", 0, |args| {
        items(&args[0])?.try_fold(0i128.into(), |sum, item| arithmetic("+", &sum, &item))
    }),
    filter("min", 0, |args| extreme(&args[0], std::cmp::Ordering::Less)),
    filter("max", 0, |args| extreme(&args[0], std::cmp::Ordering::Greater)),
    filter("from_json", 0, from_json),
    filter("to_json", 0, |args| Ok(args[0].clone().into_json().to_string().into())),
    filter("date", 0, |args| args[0].date().map(Value::Date)),
    filter("format", 1, format),
    filter("start_of", 1, start_of),
];

pub static RANGE: FilterFunction = filter("range", 1, |args| {
    let (first, end) =
        if let [first, end] = args { (whole(first)?, whole(end)?) } else { (0, whole(&args[0])?) };
    if end.saturating_sub(first) > limits::ITEMS as i128 {
        return Err(format!("the range is over the limit of {} items", limits::ITEMS));
    }
    Ok((first..end).collect::<Json>().into())
});

pub fn find(name: &str, arguments: usize) -> Result<&'static FilterFunction, String> {
    let names = || FILTERS.iter().map(|filter| filter.name);
    match (FILTERS.iter().find(|filter| filter.name == name), nearest(name, names())) {
        (Some(filter), _) if filter.arguments == arguments => Ok(filter),
        (Some(filter), _) => Err(format!(
            "`{name}` takes {} in brackets",
            ["nothing", "one value", "two values"][filter.arguments]
        )),
        (None, Some(near)) => Err(format!("there is no filter {}; did you mean `{near}`?", quoted(name))),
        (None, None) => Err(format!(
            "there is no filter {}, only {}",
            quoted(name),
            names().collect::<Vec<_>>().join(", ")
        )),
    }
}

fn whole(value: &Value) -> Result<i128, String> {
    match value.number()? {
        Number::Whole(number) => Ok(number),
        Number::Real(number) if number.abs() < i64::MAX as f64 => Ok(number as i128),
        Number::Real(_) => Err(format!("{} is too large for a whole number", value.describe())),
    }
}

fn items(list: &Value) -> Result<impl Iterator<Item = Value>, String> {
    Ok(list.clone().into_items()?.into_iter().map(Value::Json))
}

fn length(args: &[Value]) -> FilterResult {
    let length = match args[0].clone().or_list() {
        Value::Json(Json::Array(items)) => items.len(),
        Value::Json(Json::Object(entries)) => entries.len(),
        text => text.to_string().chars().count(),
    };
    Ok(Value::from(length as i128))
}

fn extreme(list: &Value, wanted: std::cmp::Ordering) -> FilterResult {
    let mut items = items(list)?;
    let first = items.next().ok_or("the list is empty")?;
    items.try_fold(first, |best, item| Ok(if order(&item, &best)? == wanted { item } else { best }))
}

fn split(text: &Value, separator: &Value) -> Result<Vec<Json>, String> {
    let text = text.to_string();
    let separator = separator.to_string();
    match text.matches(&separator).count() {
        _ if separator.is_empty() => Err("the text to look for is empty".into()),
        _ if text.is_empty() => Ok(Vec::new()),
        limits::ITEMS.. => Err(format!("the text has more than the limit of {} parts", limits::ITEMS)),
        _ => Ok(text.split(&separator).map(Json::from).collect()),
    }
}

fn join(items: Vec<Json>, separator: &Value) -> FilterResult {
    let separator = separator.to_string();
    if separator.len().saturating_mul(items.len()) > limits::EXPRESSION_BYTES {
        return Err(too_large());
    }
    Ok(items
        .into_iter()
        .map(|item| Value::Json(item).to_string())
        .collect::<Vec<_>>()
        .join(&separator)
        .into())
}

fn from_json(args: &[Value]) -> FilterResult {
    let text = args[0].to_string();
    if text.len() > limits::OUTPUT_BYTES {
        return Err(too_large());
    }
    Json::parse(&text)
        .map(Value::Json)
        .map_err(|error| format!("{} is not JSON: {error}", args[0].describe()))
}

fn format(args: &[Value]) -> FilterResult {
    /// The pattern is limited, since each of its fields can be padded to 255 characters.
    const PATTERN_BYTES: usize = 200;
    let pattern = args[1].to_string();
    let text = match args[0].moment()? {
        _ if pattern.len() > PATTERN_BYTES => {
            return Err(format!("a pattern has at most {PATTERN_BYTES} bytes"));
        }
        _ if !pattern.contains('%') => {
            return Err(format!("{} has no field; write one such as '%Y%m%d'", args[1].describe()));
        }
        Value::Time(time) => strtime::format(&pattern, &time),
        date => strtime::format(&pattern, date.date()?),
    };
    text.map(Value::from).map_err(|error| error.to_string())
}

fn start_of(args: &[Value]) -> FilterResult {
    let date = args[0].date()?;
    let start = match args[1].to_string().as_str() {
        "week" => date.saturating_sub(Span::new().days(date.weekday().to_monday_zero_offset())),
        "month" => date.first_of_month(),
        "quarter" => date.first_of_month().saturating_sub(Span::new().months((date.month() - 1) % 3)),
        "year" => date.first_of_year(),
        _ => {
            return Err(format!(
                "`start_of` takes 'week', 'month', 'quarter' or 'year', not {}",
                args[1].describe()
            ));
        }
    };
    Ok(Value::Date(start))
}
