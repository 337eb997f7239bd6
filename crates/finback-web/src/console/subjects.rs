//! Tells runs apart whose subjects are alike only because their long values were cut.

use super::text::clipped;
use finback_api::RunSummary;
use finback_master::Handle;
use finback_workflow::Variables;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The spec of a larger run is too costly to unpack for a list.
const MAX_TASKS: u32 = 1000;
const CONTEXT_CHARS: usize = 10;
const VALUE_CHARS: usize = 40;
const PARAMS_SHOWN: usize = 3;

/// Gives such runs the parts of their parameters that differ among them as their subjects.
pub async fn tell_apart(master: &Handle, runs: &mut [RunSummary]) {
    let mut by_workflow: BTreeMap<String, Vec<&mut RunSummary>> = BTreeMap::new();
    for run in runs {
        if run.counts.total() <= MAX_TASKS && run.subject.as_ref().is_some_and(|text| text.contains('…')) {
            by_workflow.entry(run.workflow.clone()).or_default().push(run);
        }
    }
    for group in by_workflow.into_values() {
        if group.iter().map(|run| &run.subject).collect::<HashSet<_>>().len() == group.len() {
            continue;
        }
        let mut params = Vec::new();
        for run in &group {
            // Retention may have deleted the run just now.
            params.push(
                master.runs.plan(run.id).await.map(|plan| plan.spec.params.clone()).unwrap_or_default(),
            );
        }
        for (run, difference) in group.into_iter().zip(differences(&params)) {
            let day = run.scheduled_at.split('T').next().unwrap_or_default();
            let has_day = run.subject.as_ref().is_some_and(|text| text.starts_with(day));
            if !difference.is_empty() {
                run.subject = Some(if has_day { format!("{day} {difference}") } else { difference }.into());
            }
        }
    }
}

fn differences(all: &[Variables]) -> Vec<String> {
    let names: BTreeSet<_> = all.iter().flat_map(Variables::keys).collect();
    let mut parts = vec![Vec::new(); all.len()];
    for name in names {
        let values: Vec<_> = all.iter().map(|params| params.get(name).map_or("", String::as_str)).collect();
        if values.iter().all(|&value| value == values[0]) || parts[0].len() == PARAMS_SHOWN {
            continue;
        }
        let skipped_first = shared_chars(&values, str::chars).saturating_sub(CONTEXT_CHARS);
        let skipped_last = shared_chars(&values, |value| value.chars().rev()).saturating_sub(CONTEXT_CHARS);
        for (part, value) in parts.iter_mut().zip(values) {
            let length = value.chars().count().saturating_sub(skipped_first + skipped_last);
            let shown = clipped(
                &value.chars().skip(skipped_first).collect::<String>(),
                length.clamp(2 * CONTEXT_CHARS, VALUE_CHARS),
            );
            part.push(format!("{name}={}{shown}", if skipped_first > 0 { "…" } else { "" }));
        }
    }
    parts.into_iter().map(|part| part.join(" ")).collect()
}

/// How many characters all of the values begin with, when each is read by `chars`.
fn shared_chars<'a, I: Iterator<Item = char>>(values: &[&'a str], chars: impl Fn(&'a str) -> I) -> usize {
    let shared = |&value: &&'a str| chars(values[0]).zip(chars(value)).take_while(|(a, b)| a == b).count();
    values.iter().map(shared).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_shown_with_a_little_around_it() {
        let params = |middle: &str| {
            let path = format!("{}{middle}{}", "ä/".repeat(50), "/z".repeat(50));
            Variables::from([("path".into(), path), ("same".into(), "x".into())])
        };
        let expected = ["path=…ä/ä/ä/ä/ä/one/z/z/z/z/z…", "path=…ä/ä/ä/ä/ä/two/z/z/z/z/z…"];
        assert_eq!(differences(&[params("one"), params("two")]), expected);
    }
}
