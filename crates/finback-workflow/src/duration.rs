//! Reads and writes durations in the form that people use, such as `1h30m`.

use crate::limits;
use crate::problem::quoted;
use jiff::{Span, SpanRelativeTo};
use std::time::Duration;

/// Reads `500ms`, `30s`, `1.5h`, `1h30m`, `2 days` and the like. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(number) if number > 0.0 && number.is_finite() => {
            return Err(format!(
                "{} has no unit: write {number}s for seconds or {number}m for minutes",
                quoted(text)
            ));
        }
        _ => {}
    }
    let duration = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| format!("{} is not a duration such as 500ms, 30s, 5m, 1h30m or 2d", quoted(text)))?;
    if duration > limits::DURATION {
        return Err(format!("{} is over the limit of 10 years", quoted(text)));
    }
    Ok(duration)
}

/// Writes a duration with the precision that a person wants: `12ms`, `1.5s`, `2m5s`, `3d4h`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let two_units = |large: u64, large_unit: char, small: u64, small_unit: char| match seconds % large / small
    {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        60..3600 => two_units(60, 'm', 1, 's'),
        3600..86400 => two_units(3600, 'h', 60, 'm'),
        _ => two_units(86400, 'd', 3600, 'h'),
    }
}
