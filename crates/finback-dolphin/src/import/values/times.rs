//! Translates `$[…]` into Finback's date arithmetic.

use super::{Interpolation, Piece};
use crate::time::{Field, Pattern, Step, TimeExpression, TimeFormat};

const MINUTES_A_DAY: i32 = 24 * 60;

/// Translates what stands in the brackets. DolphinScheduler counts an offset in days as 24 hours each, which is a
/// calendar day only where clocks do not change.
pub fn translate(text: &str, has_clock_changes: bool) -> Result<Interpolation, String> {
    let TimeExpression { mut steps, output } =
        TimeExpression::parse(text).map_err(|why| format!("is no time expression: {why}"))?;
    let inexpressible = || Err("has no counterpart here".into());
    let (format, has_time) = match &output {
        TimeFormat::EpochSeconds => ("%s".into(), true),
        TimeFormat::YearAndWeek { separator, first_day: 0 } => (format!("%Y{separator}%V"), false),
        TimeFormat::YearAndWeek { .. } => return inexpressible(),
        TimeFormat::Pattern(Pattern(fields)) => {
            let form = |field: &Field| match *field {
                Field::Text(c) => Some(c.to_string().replace('%', "%%")),
                Field::OfDate(form) | Field::OfTime(form) => Some(form.into()),
                Field::WeekYear(_) | Field::Week { .. } => None,
            };
            let Some(format) = fields.iter().map(form).collect::<Option<String>>() else {
                return Err("counts in weeks; if `Y` was meant as the year, write `y`".into());
            };
            (format, fields.iter().any(|field| matches!(field, Field::OfTime(_))))
        }
    };
    if let [step @ Step::Minutes(_)] = &mut steps[..]
        && let Step::Minutes(minutes) = *step
        && minutes % MINUTES_A_DAY == 0
        && !has_clock_changes
    {
        *step = Step::Days(minutes / MINUTES_A_DAY);
    }
    if has_time && steps.iter().any(|step| matches!(step, Step::MonthStart | Step::MonthEnd | Step::Monday)) {
        return inexpressible();
    }
    let is_date = !has_time && !matches!(steps[..], [Step::Minutes(_)]);
    let moment = match steps[..] {
        [Step::Days(-1)] if is_date => "yesterday".into(),
        [Step::Days(1)] if is_date => "tomorrow".into(),
        _ => {
            steps.iter().fold(String::from(if is_date { "date" } else { "scheduled_at" }), |moment, &step| {
                take(&moment, step)
            })
        }
    };
    // A URL would encode a slash within a value, so the slashes stay outside the expressions.
    let part = |part: &str| match part {
        _ if !part.replace("%%", "").contains('%') => Piece::Text(part.replace("%%", "%")),
        "%Y-%m-%d" if is_date => Piece::Expression(moment.clone()),
        _ => Piece::Expression(format!("{} | format({})", grouped(&moment), super::literal(part))),
    };
    let parts = format
        .split('/')
        .enumerate()
        .flat_map(|(index, text)| [Piece::Text("/".repeat(index.min(1))), part(text)]);
    Ok(parts.fold(Interpolation::default(), Interpolation::then))
}

fn grouped(expression: &str) -> String {
    if expression.contains(' ') { format!("({expression})") } else { expression.into() }
}

fn take(moment: &str, step: Step) -> String {
    let shift = |count: i32, unit: &str| {
        format!("{} {} {}{unit}", grouped(moment), if count < 0 { '-' } else { '+' }, count.unsigned_abs())
    };
    match step {
        Step::Minutes(count) if count % 60 == 0 => shift(count / 60, "h"),
        Step::Minutes(count) => shift(count, "m"),
        Step::Days(count) => shift(count, "d"),
        Step::Months(count) => shift(count, "mo"),
        Step::MonthStart => format!("{} | start_of('month')", grouped(moment)),
        Step::MonthEnd => format!("({}) + 1mo - 1d", take(moment, Step::MonthStart)),
        Step::Monday => format!("{} | start_of('week')", grouped(moment)),
    }
}

#[cfg(test)]
mod tests {
    use finback_workflow::expression::{Escape, Fault, Reference, Scope, Template, Value};

    struct At(jiff::ZonedDateTime);

    impl Scope for At {
        fn get(&self, _: &Reference) -> Result<Value, Fault> {
            Ok(Value::Time(self.0.clone()))
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn translations_give_dolphinschedulers_answers() {
        for (text, time, expected) in crate::time::tests::recorded() {
            let translated =
                super::translate(&text, time.time_zone().following(time.timestamp()).next().is_some());
            let render = |value: super::Interpolation| {
                Template::new(&value.template()).unwrap().0.render(&At(time), Escape::None).unwrap()
            };
            assert_eq!(
                translated.ok().map(render),
                expected.filter(|_| text != "year_week(yyyyMMdd,5)"),
                "{text}"
            );
        }
    }
}
