//! Tells runs apart whose subjects are alike only because their long values were cut.

use super::reader::RunReader;
use finback_api::RunSummary;
use finback_engine::Plan;
use finback_workflow::Variables;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The spec of a larger run is too costly to unpack for a list.
const MAX_TASKS: u32 = 1000;
const MAX_RUNS: usize = 200;
const CONTEXT_CHARS: usize = 10;
const VALUE_CHARS: usize = 40;
const PARAMS_SHOWN: usize = 3;

/// Gives such runs the parts of their parameters that differ among them as their subjects.
pub async fn tell_apart(reader: &RunReader, runs: &mut [RunSummary]) {
    let mut by_workflow: BTreeMap<String, Vec<&mut RunSummary>> = BTreeMap::new();
    for run in runs.iter_mut().take(MAX_RUNS) {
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
            params.push(reader.plan(run.id).await.map(|plan| given_params(&plan)).unwrap_or_default());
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

fn given_params(plan: &Plan) -> Variables {
    plan.spec.given_params().map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn clipped(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// For each run, the parameters that differ, and after them the others as far as there is room.
fn differences(all: &[Variables]) -> Vec<String> {
    let names: BTreeSet<_> = all.iter().flat_map(Variables::keys).collect();
    let mut parts = vec![Vec::new(); all.len()];
    let is_same = |name: &&String| all.iter().all(|params| params.get(*name) == all[0].get(*name));
    let (same, differing): (Vec<_>, Vec<_>) = names.into_iter().partition(is_same);
    if differing.is_empty() {
        return Vec::new();
    }
    for &name in differing.iter().take(PARAMS_SHOWN) {
        let values: Vec<_> = all.iter().filter_map(|params| params.get(name).map(String::as_str)).collect();
        let skipped_first = shared_chars(&values, str::chars).saturating_sub(CONTEXT_CHARS);
        let skipped_last = shared_chars(&values, |value| value.chars().rev()).saturating_sub(CONTEXT_CHARS);
        for (part, params) in parts.iter_mut().zip(all) {
            let Some(value) = params.get(name) else { continue };
            let length = value.chars().count().saturating_sub(skipped_first + skipped_last);
            let shown = clipped(
                &value.chars().skip(skipped_first).collect::<String>(),
                length.clamp(2 * CONTEXT_CHARS, VALUE_CHARS),
            );
            part.push(format!("{name}={}{shown}", if skipped_first > 0 { "…" } else { "" }));
        }
    }
    for name in same.into_iter().take(PARAMS_SHOWN.saturating_sub(differing.len())) {
        for part in &mut parts {
            part.push(format!("{name}={}", clipped(&all[0][name], 2 * CONTEXT_CHARS)));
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
        let expected = ["path=…ä/ä/ä/ä/ä/one/z/z/z/z/z… same=x", "path=…ä/ä/ä/ä/ä/two/z/z/z/z/z… same=x"];
        assert_eq!(differences(&[params("one"), params("two")]), expected);
    }
}
