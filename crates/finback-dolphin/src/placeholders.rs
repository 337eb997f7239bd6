//! `${name}` and `$[time]`, which DolphinScheduler pastes into a task's text.

use crate::messages::Context;
use crate::time::TimeExpression;
use finback_workflow::quoted;
use jiff::ZonedDateTime;
use jiff::civil::DateTime;
use std::ops::Range;

pub const SCHEDULED_TIME: &str = "system.datetime";
pub const SCHEDULED_TIME_FORMAT: &str = "%Y%m%d%H%M%S";
/// The limit on all that the expansion of one text reads and writes.
const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 32;

/// Finds the first `${…}`, with braces inside it paired. One that never closes ends the search.
pub fn find_name(text: &str) -> Option<Range<usize>> {
    let start = text.find("${")?;
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    };
    Some(start..start + 2 + text.bytes().skip(start + 1).position(closes)?)
}

/// Finds the first `$[…]`. One that holds a lone digit is left to the shell.
pub fn find_time(text: &str) -> Option<Range<usize>> {
    text.match_indices("$[").find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let inside = &rest[..rest.find(['$', ']']).filter(|&end| rest[end..].starts_with(']'))?];
        (!matches!(inside.as_bytes(), [] | [b'0'..=b'9'])).then(|| start..start + inside.len() + 3)
    })
}

/// Returns what stands between a placeholder's brackets.
pub fn inside<'a>(text: &'a str, range: &Range<usize>) -> &'a str {
    &text[range.start + 2..range.end - 1]
}

struct Expansion<'a> {
    context: &'a Context,
    open: Vec<String>,
    bytes_left: usize,
}

impl Expansion<'_> {
    fn names(&mut self, mut text: &str) -> Result<String, String> {
        self.bytes_left = self
            .bytes_left
            .checked_sub(text.len() + 64)
            .ok_or("its parameters expand past the limit of 64 MiB")?;
        let mut expanded = String::new();
        while let Some(range) = find_name(text) {
            let written = inside(text, &range);
            if self.open.len() >= MAX_DEPTH || self.open.iter().any(|open| open == written) {
                return Err(format!("the parameter {} refers to itself, or nests too deep", quoted(written)));
            }
            self.open.push(written.into());
            let name = self.names(written)?;
            expanded += &text[..range.start];
            match value(self.context, &name) {
                Some(value) => expanded += &self.names(value)?,
                None => expanded += &text[range.clone()],
            }
            self.open.pop();
            text = &text[range.end..];
        }
        Ok(expanded + text)
    }
}

fn value<'a>(context: &'a Context, name: &str) -> Option<&'a str> {
    context.prepare_params_map.as_ref()?.get(name)?.value.as_deref()
}

/// Fills in all placeholders. Times count from the task's scheduled time, or else from `now`.
pub fn substitute(text: &str, context: &Context, now: &ZonedDateTime) -> Result<String, String> {
    let named = Expansion { context, open: Vec::new(), bytes_left: MAX_BYTES }.names(text)?;
    let mut rest = &named[..];
    let mut expanded = String::new();
    while let Some(range) = find_time(rest) {
        let scheduled = value(context, SCHEDULED_TIME).map(|text| {
            let time = DateTime::strptime(SCHEDULED_TIME_FORMAT, text)
                .and_then(|it| now.time_zone().to_zoned_datetime(it));
            time.map_err(|_| format!("{SCHEDULED_TIME} is {}, which is no time", quoted(text)))
        });
        let time = scheduled.transpose()?.unwrap_or_else(|| now.clone());
        let value =
            TimeExpression::parse(inside(rest, &range)).and_then(|expression| expression.evaluate(&time));
        let value =
            value.map_err(|why| format!("{} is no time expression: {why}", quoted(&rest[range.clone()])))?;
        expanded.extend([&rest[..range.start], &value]);
        rest = &rest[range.end..];
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::{Direction, Property};

    fn with(values: &[(String, String)], text: &str) -> Result<String, String> {
        let map =
            values.iter().map(|(name, value)| (name.clone(), Property::text(name, Direction::In, value)));
        let context = Context { prepare_params_map: Some(map.collect()), ..Context::default() };
        substitute(text, &context, &"2024-03-15T02:00[UTC]".parse().unwrap())
    }

    #[test]
    fn what_is_no_placeholder_stays_and_a_bomb_is_refused() {
        let values = [("a".into(), "é".into())];
        assert_eq!(
            with(&values, "$[1] $[$a] $[] ${a} ${b${a}} $[1+2] ${ ${a}").unwrap(),
            "$[1] $[$a] $[] é ${b${a}} 1 ${ ${a}"
        );
        assert!(with(&values, "$[i+1]").unwrap_err().contains("no time expression"));
        let bomb: Vec<_> = (0..30).map(|n| (format!("p{n}"), format!("${{p{0}}}${{p{0}}}", n + 1))).collect();
        assert!(with(&bomb, "${p0}").unwrap_err().contains("limit"));
    }

    proptest::proptest! {
        #[test]
        fn no_text_panics(text in r"(\$\{|\$\[|[\]}{a(),*/+'é-]|yyyy|S{1,12}|add_months\(|year_week\(|timestamp\(|[0-9]{1,11}){0,12}") {
            let outcome = with(&[("a".into(), "$[".into())], &text);
            proptest::prop_assert!(text.contains('$') || outcome == Ok(text));
        }
    }
}
