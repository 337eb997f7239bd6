//! The time expressions in `$[…]`. Each is a date pattern of Java's, and steps that lead from the scheduled time to
//! another. The functions that DolphinScheduler 3.2 added are known too.

mod arithmetic;
mod pattern;

pub use pattern::{Field, Pattern};

use arithmetic::calculate;
use jiff::{Span, ZonedDateTime};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Elapsed time, even where it is written as days.
    Minutes(i32),
    Days(i32),
    Months(i32),
    MonthStart,
    MonthEnd,
    Monday,
}

#[derive(Debug)]
pub enum TimeFormat {
    Pattern(Pattern),
    EpochSeconds,
    /// The calendar year, and the number of a week that starts this many days after a Monday.
    YearAndWeek {
        separator: &'static str,
        first_day: i32,
    },
}

#[derive(Debug)]
pub struct TimeExpression {
    pub steps: Vec<Step>,
    pub output: TimeFormat,
}

impl TimeExpression {
    pub fn parse(text: &str) -> Result<Self, String> {
        use Step::*;
        if text.len() > 200 {
            return Err("it is over 200 bytes long".into());
        }
        let (function, arguments) =
            text.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap_or(("", text));
        let (pattern, amount) =
            arguments.split_once(',').map_or((arguments, None), |(pattern, amount)| (pattern, Some(amount)));
        let required =
            || calculate(amount.ok_or_else(|| format!("{function} takes a pattern and a number"))?);
        let optional = || amount.map_or(Ok(0), calculate);
        let (pattern, mut steps) = match function {
            "timestamp" => {
                let inner = Self::parse(arguments)?;
                return match &inner.output {
                    TimeFormat::Pattern(pattern) if *pattern == Pattern::parse("yyyyMMddHHmmss")? => {
                        Ok(Self { output: TimeFormat::EpochSeconds, ..inner })
                    }
                    _ => Err("timestamp takes the pattern yyyyMMddHHmmss".into()),
                };
            }
            "year_week" => {
                let first_day =
                    Some(optional()?).filter(|day| (1..=7).contains(day)).map_or(0, |day| day - 1);
                let separator = if pattern.contains('-') { "-" } else { "" };
                return Ok(Self {
                    steps: Vec::new(),
                    output: TimeFormat::YearAndWeek { separator, first_day },
                });
            }
            "add_months" => (pattern, vec![Months(required()?)]),
            "month_begin" => (pattern, vec![MonthStart, Days(required()?)]),
            "month_end" => (pattern, vec![MonthEnd, Days(required()?)]),
            "week_begin" => (pattern, vec![Monday, Days(required()?)]),
            "week_end" => (pattern, vec![Monday, Days(required()?.saturating_add(6))]),
            "month_first_day" => (pattern, vec![MonthStart, Months(optional()?)]),
            "month_last_day" => (pattern, vec![Months(optional()?), MonthEnd]),
            "week_first_day" => (pattern, vec![Monday, Days(optional()?.saturating_mul(7))]),
            "week_last_day" => (pattern, vec![Monday, Days(optional()?.saturating_mul(7).saturating_add(6))]),
            "this_day" => (arguments, Vec::new()),
            "last_day" => (arguments, vec![Days(-1)]),
            _ => with_offset(text)?,
        };
        steps.retain(|step| !matches!(step, Minutes(0) | Days(0) | Months(0)));
        Ok(Self { steps, output: TimeFormat::Pattern(Pattern::parse(pattern)?) })
    }

    pub fn evaluate(&self, scheduled: &ZonedDateTime) -> Result<String, String> {
        let evaluate = || {
            let time = self.steps.iter().try_fold(scheduled.clone(), |time, step| step.take(&time))?;
            match self.output {
                TimeFormat::Pattern(ref pattern) => pattern.format(&time),
                TimeFormat::EpochSeconds => Ok(time.timestamp().as_second().to_string()),
                TimeFormat::YearAndWeek { separator, first_day } => {
                    let into_week =
                        (i32::from(time.weekday().to_monday_zero_offset()) - first_day).rem_euclid(7);
                    // A week belongs to the year of its fourth day.
                    let week = (Step::Days(3 - into_week).take(&time)?.day_of_year() - 1) / 7 + 1;
                    Ok(format!("{}{separator}{week:02}", time.year()))
                }
            }
        };
        evaluate().map_err(|error| error.to_string())
    }
}

impl Step {
    fn take(self, time: &ZonedDateTime) -> Result<ZonedDateTime, jiff::Error> {
        match self {
            Self::Minutes(count) => time.checked_add(Span::new().try_minutes(count)?),
            Self::Days(count) => time.checked_add(Span::new().try_days(count)?),
            Self::Months(count) => time.checked_add(Span::new().try_months(count)?),
            Self::MonthStart => time.first_of_month(),
            Self::MonthEnd => time.last_of_month(),
            Self::Monday => Self::Days(-i32::from(time.weekday().to_monday_zero_offset())).take(time),
        }
    }
}

/// Splits an expression such as `yyyyMMdd-1` into its pattern and its offset. The offset follows the last `+`, or
/// else the last `-`. It is in days, and is worked out in whole minutes.
fn with_offset(text: &str) -> Result<(&str, Vec<Step>), String> {
    let sign = if text.contains('+') { '+' } else { '-' };
    let Some((pattern, offset)) =
        text.rsplit_once(sign).filter(|(_, offset)| offset.starts_with(|c: char| c.is_ascii_digit()))
    else {
        return Ok((text, Vec::new()));
    };
    let (days, divisions) = offset.split_at(offset.find('/').unwrap_or(offset.len()));
    let minutes = calculate(&format!("1440*({days}){divisions}"))?;
    Ok((pattern, vec![Step::Minutes(if sign == '+' { minutes } else { minutes.saturating_neg() })]))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Returns the recorded cases: what stands in the brackets, the time, and DolphinScheduler's answer.
    pub fn recorded() -> Vec<(String, ZonedDateTime, Option<String>)> {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/time-expressions.jsonl");
        let case = |line: &str| {
            let case: serde_json::Value = line.parse().unwrap();
            let [expression, at, zone] = ["expr", "at", "tz"].map(|key| case[key].as_str().unwrap());
            let time = format!("{at}[{zone}]").parse().unwrap();
            (
                expression[2..expression.len() - 1].to_owned(),
                time,
                case["expected"].as_str().map(str::to_owned),
            )
        };
        std::fs::read_to_string(path).unwrap().lines().map(case).collect()
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn the_answers_are_dolphinschedulers() {
        let cases = recorded();
        assert_eq!(cases.len(), 40);
        for (text, time, expected) in cases {
            assert_eq!(
                TimeExpression::parse(&text).and_then(|it| it.evaluate(&time)).ok(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn patterns_mean_what_they_do_in_java() {
        let time = "2024-12-30T14:05:09.123+08:00[Asia/Shanghai]".parse().unwrap();
        let show = |text| TimeExpression::parse(text).and_then(|it| it.evaluate(&time));
        assert_eq!(
            show("yyyy年M月d日 'o''clock' h a SSS % EEE MMMM D Z").unwrap(),
            "2024年12月30日 o'clock 2 PM 123 % Mon December 365 +0800"
        );
        assert_eq!(show("YYYY ww Q").unwrap(), "2025 01 4");
        assert!(show("yyyy-1/0").is_err() && show("yyyy+99999999").is_err() && show("'open").is_err());
    }
}
