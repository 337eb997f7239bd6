//! The few words that tell a run from the others of its workflow.

use std::sync::Arc;

const MAX_CHARS: usize = 60;
/// However many parameters there are, a value keeps this many characters.
const MIN_VALUE_CHARS: usize = 12;

/// Long values are cut before short ones, so that none pushes the others out.
pub(crate) fn subject<'a>(
    day: Option<String>,
    params: impl Iterator<Item = (&'a String, &'a String)>,
) -> Option<Arc<str>> {
    let params: Vec<_> =
        params.take(MAX_CHARS).map(|(name, value)| (name, shortened(value, MAX_CHARS))).collect();
    let with_width = |width| {
        let pairs = params.iter().map(|(name, value)| format!("{name}={}", shortened(value, width)));
        day.iter().cloned().chain(pairs).collect::<Vec<_>>().join(" ")
    };
    let mut width = MAX_CHARS;
    let mut text = with_width(width);
    while text.chars().count() > MAX_CHARS && width > MIN_VALUE_CHARS {
        width -= 4;
        text = with_width(width);
    }
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => Some(format!("{}…", &text[..end]).into()),
        None => (!text.is_empty()).then(|| text.into()),
    }
}

/// Keeps mostly the end of a long value, since paths and addresses differ there.
pub(crate) fn shortened(value: &str, width: usize) -> String {
    if value.chars().nth(width).is_none() {
        return value.to_owned();
    }
    let head: String = value.chars().take(width / 4).collect();
    let tail_chars = width - width / 4 - 1;
    let tail_start = value.char_indices().nth_back(tail_chars - 1).map_or(0, |(start, _)| start);
    format!("{head}…{}", &value[tail_start..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use finback_workflow::Variables;

    #[test]
    fn a_long_value_keeps_its_end_and_hides_no_other() {
        let path = format!("/data/{}/März.csv", "deep/".repeat(30));
        let params = Variables::from([("file".into(), path), ("region".into(), "us".into())]);
        let text = subject(Some("2026-03-01".into()), params.iter()).expect("a subject");
        assert_eq!(&*text, "2026-03-01 file=/data/de…eep/deep/deep//März.csv region=us");
        assert_eq!(subject(None, Variables::new().iter()), None);
    }
}
