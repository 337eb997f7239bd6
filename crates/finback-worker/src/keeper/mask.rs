//! Taking secrets out of a task's output, before any of it is written.

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use finback_protocol::Hidden;
use finback_workflow::expression::Escape;
use std::collections::BTreeSet;

const MASK: &[u8] = b"***";
/// A line of a secret is masked by itself if it has this many bytes. Shorter ones, such as `{`, are everywhere.
const LEAST_LINE_BYTES: usize = 8;

#[derive(Clone)]
pub struct Masker {
    finder: AhoCorasick,
    patterns: BTreeSet<Vec<u8>>,
    longest: usize,
    /// The end of the output so far, which may be the start of a secret.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret whose mask is out already.
    covered: usize,
}

impl Masker {
    /// `None` if there is nothing to mask.
    pub fn new(secrets: &[Hidden]) -> Option<Self> {
        let forms = secrets.iter().flat_map(|Hidden(secret)| {
            let json = serde_json::Value::from(secret.as_str()).to_string();
            let lines = secret
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= LEAST_LINE_BYTES)
                .map(str::to_owned);
            // Its last bytes' encoding depends on what follows, such as the newline of `echo`.
            let base64 = BASE64_STANDARD_NO_PAD.encode(&secret.as_bytes()[..secret.len() / 3 * 3]);
            let encoded = [json[1..json.len() - 1].to_owned(), Escape::Url.apply(secret.clone())];
            lines
                .chain([secret.clone()])
                .chain(encoded)
                .chain((base64.len() >= LEAST_LINE_BYTES).then_some(base64))
        });
        let patterns: BTreeSet<_> = forms.filter(|form| !form.is_empty()).map(String::into_bytes).collect();
        let longest = patterns.iter().map(Vec::len).max()?;
        let finder =
            AhoCorasick::new(&patterns).expect("a task's secrets are far below the automaton's limits");
        Some(Self { finder, patterns, longest, held: Vec::new(), covered: 0 })
    }

    /// Returns what is safe to write now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let starts_a_secret = |&start: &usize| {
            let end = &self.held[start..];
            let mut later =
                self.patterns.range::<[u8], _>((std::ops::Bound::Excluded(end), std::ops::Bound::Unbounded));
            later.next().is_some_and(|pattern| pattern.starts_with(end))
        };
        let safe = (self.held.len().saturating_sub(self.longest)..self.held.len()).find(starts_a_secret);
        self.release(safe.unwrap_or(self.held.len()))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    pub fn whole(&self, text: &str) -> String {
        let mut fresh = Self { held: text.into(), covered: 0, ..self.clone() };
        String::from_utf8_lossy(&fresh.finish()).into()
    }

    /// Secrets that overlap get one mask together.
    fn release(&mut self, count: usize) -> Vec<u8> {
        let mut spans: Vec<_> =
            self.finder.find_overlapping_iter(&self.held).map(|it| (it.start(), it.end())).collect();
        spans.sort_unstable();
        let (mut output, mut done) = (Vec::with_capacity(count), self.covered);
        for (start, end) in spans.into_iter().take_while(|&(start, _)| start < count) {
            if start >= done {
                output.extend_from_slice(&self.held[done..start]);
                output.extend_from_slice(MASK);
            }
            done = done.max(end);
        }
        output.extend_from_slice(&self.held[done.min(count)..count]);
        self.covered = done.saturating_sub(count);
        self.held.drain(..count);
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn masker(secrets: &[String]) -> Masker {
        Masker::new(&secrets.iter().cloned().map(Hidden).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn lines_and_common_encodings_are_masked() {
        let masker = masker(&["pass \"word\"\nsecond line".into()]);
        let text = "pass%20%22word%22%0Asecond%20line, pass \\\"word\\\"\\nsecond line, second line, cGFzcyAid29yZCIKc2Vjb25kIGxpbmUK";
        assert_eq!(masker.whole(text), "***, ***, ***, ***bmUK");
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn how_the_output_is_split_makes_no_difference(
            secrets in prop::collection::vec("[ab]{4,6}", 1..4),
            writes in prop::collection::vec("[abc]{0,7}", 0..12),
        ) {
            let mut masker = masker(&secrets);
            let whole = masker.whole(&writes.concat());
            let mut output: Vec<u8> = writes.iter().flat_map(|write| masker.push(write.as_bytes())).collect();
            output.extend(masker.finish());
            prop_assert!(secrets.iter().all(|secret| !whole.contains(secret)));
            prop_assert_eq!(whole.matches('c').count(), writes.concat().matches('c').count());
            prop_assert_eq!(String::from_utf8(output).unwrap(), whole);
        }
    }
}
