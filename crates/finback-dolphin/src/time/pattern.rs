//! The patterns of Java's `DateTimeFormatter`, in its locale en-US.

use jiff::{Span, ZonedDateTime};

#[derive(Debug, PartialEq)]
pub enum Field {
    Text(char),
    /// A field of the date or of the time holds its form for `strftime`.
    OfDate(&'static str),
    OfTime(&'static str),
    /// Weeks start on Sunday, and belong to the year of their Saturday.
    WeekYear(&'static str),
    Week {
        digits: usize,
    },
}

#[derive(Debug, PartialEq)]
pub struct Pattern(pub Vec<Field>);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut fields = Vec::new();
        let mut chars = text.chars().peekable();
        let mut is_quoted = false;
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&c).is_some() => fields.push(Field::Text(c)),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted => fields.push(Field::Text(c)),
                // A bracket opens an optional part, which is always printed, since every field has a value here.
                '[' => {}
                'a'..='z' | 'A'..='Z' | '#' | '{' | '}' => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    fields.push(
                        field(c, count).ok_or_else(|| {
                            format!("`{}` is no field of a date", c.to_string().repeat(count))
                        })?,
                    );
                }
                _ => fields.push(Field::Text(c)),
            }
        }
        if is_quoted { Err("a quote is not closed".into()) } else { Ok(Self(fields)) }
    }

    pub fn format(&self, time: &ZonedDateTime) -> Result<String, jiff::Error> {
        let saturday =
            || time.date().checked_add(Span::new().days(6 - time.weekday().to_sunday_zero_offset()));
        let show = |field: &Field| match *field {
            Field::Text(c) => Ok(c.to_string()),
            Field::OfDate(form) | Field::OfTime(form) => jiff::fmt::strtime::format(form, time),
            Field::WeekYear(form) => jiff::fmt::strtime::format(form, saturday()?),
            Field::Week { digits } => Ok(format!("{:0digits$}", (saturday()?.day_of_year() - 1) / 7 + 1)),
        };
        self.0.iter().map(show).collect()
    }
}

fn field(letter: char, count: usize) -> Option<Field> {
    let form = |forms: &[&'static str]| forms.get(count - 1).copied();
    let years = ["%Y", "%y", "%Y", "%Y"];
    match letter {
        'y' | 'u' => form(&years).map(Field::OfDate),
        'Y' => form(&years).map(Field::WeekYear),
        'w' => (count <= 2).then_some(Field::Week { digits: count }),
        'Q' | 'q' => form(&["%q", "0%q", "Q%q"]).map(Field::OfDate),
        'M' | 'L' => form(&["%-m", "%m", "%b", "%B"]).map(Field::OfDate),
        'd' => form(&["%-d", "%d"]).map(Field::OfDate),
        'D' => form(&["%-j", "%02j", "%j"]).map(Field::OfDate),
        'E' => form(&["%a", "%a", "%a", "%A"]).map(Field::OfDate),
        'H' => form(&["%-H", "%H"]).map(Field::OfTime),
        'h' => form(&["%-I", "%I"]).map(Field::OfTime),
        'a' => form(&["%p"]).map(Field::OfTime),
        'm' => form(&["%-M", "%M"]).map(Field::OfTime),
        's' => form(&["%-S", "%S"]).map(Field::OfTime),
        'S' => form(&["%1f", "%2f", "%3f", "%4f", "%5f", "%6f", "%7f", "%8f", "%9f"]).map(Field::OfTime),
        'Z' => form(&["%z"; 3]).map(Field::OfTime),
        'z' => form(&["%Z"; 3]).map(Field::OfTime),
        _ => None,
    }
}
