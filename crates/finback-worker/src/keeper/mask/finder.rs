//! Searching a stream for many patterns at once.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, packed};
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;

/// How much of each pattern the prefilter compares.
const PREFIX_BYTES: usize = 16;
/// A DFA is the fastest automaton, but takes up to a kilobyte for each byte of its patterns.
const MAX_DFA_PATTERN_BYTES: usize = 8 << 10;

pub struct Finder {
    /// The patterns are sorted, and none is empty.
    patterns: Vec<Vec<u8>>,
    pub longest: usize,
    is_first_byte: [bool; 256],
    /// This skips output without secrets quickly, using SIMD. There is none for very many patterns, or on some
    /// processors.
    prefilter: Option<packed::Searcher>,
    /// This is built when it is first needed, which for most tasks is never.
    automaton: OnceCell<AhoCorasick>,
}

impl Finder {
    pub fn new(patterns: BTreeSet<Vec<u8>>) -> Self {
        let mut is_first_byte = [false; 256];
        let mut prefixes = BTreeSet::new();
        for pattern in &patterns {
            is_first_byte[usize::from(pattern[0])] = true;
            prefixes.insert(&pattern[..pattern.len().min(PREFIX_BYTES)]);
        }
        Self {
            longest: patterns.iter().map(Vec::len).max().unwrap_or(0),
            is_first_byte,
            prefilter: packed::Searcher::new(prefixes),
            automaton: OnceCell::new(),
            patterns: patterns.into_iter().collect(),
        }
    }

    /// Returns every occurrence of a pattern, including those that overlap.
    pub fn find_all(&self, text: &[u8]) -> Vec<Range<usize>> {
        let Some(prefilter) = &self.prefilter else {
            return self.find_starting_in(text, 0..text.len()).collect();
        };
        let mut found = Vec::new();
        let mut searched = 0;
        while let Some(candidate) = prefilter.find(&text[searched..]) {
            let start = searched + candidate.start();
            searched = text.len().min(start + self.longest);
            found.extend(self.find_starting_in(text, start..searched));
        }
        found
    }

    fn find_starting_in(&self, text: &[u8], starts: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let automaton = self.automaton.get_or_init(|| self.build_automaton());
        let input = Input::new(text).range(starts.start..text.len().min(starts.end + self.longest));
        automaton.find_overlapping_iter(input).map(|it| it.range()).filter(move |it| it.start < starts.end)
    }

    /// Returns the lengths of the suffixes of `text` that more output could complete to a pattern, longest first.
    pub fn unfinished(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        (1..=self.longest.min(text.len())).rev().filter(|length| {
            let end = &text[text.len() - length..];
            if !self.is_first_byte[usize::from(end[0])] {
                return false;
            }
            let next = self.patterns.partition_point(|pattern| pattern.as_slice() <= end);
            self.patterns.get(next).is_some_and(|pattern| pattern.starts_with(end))
        })
    }

    fn build_automaton(&self) -> AhoCorasick {
        let bytes: usize = self.patterns.iter().map(Vec::len).sum();
        let kind = if bytes <= MAX_DFA_PATTERN_BYTES {
            AhoCorasickKind::DFA
        } else {
            AhoCorasickKind::ContiguousNFA
        };
        let automaton = AhoCorasick::builder().kind(Some(kind)).build(&self.patterns);
        automaton.expect("a task's secrets are far below the automaton's limits")
    }
}
