//! Merges two edits of one text, line by line.
//!
//! `diffy::merge` refuses changes to lines that merely touch, as Git does. A workflow often has a task on each line.

use diffy::{DiffOptions, Line};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Mine,
    Theirs,
}

/// Lines of the base, and what one side has in their place.
struct Change {
    side: Side,
    lines: Range<usize>,
    text: String,
}

/// Returns the merged text, and how many conflicts are marked in it.
pub fn merge(base: &str, mine: &str, theirs: &str) -> (String, u32) {
    let base = normalized(base);
    let lines: Vec<_> = base.split_inclusive('\n').collect();
    let mut changes = changes_of(Side::Mine, &base, &normalized(mine));
    changes.extend(changes_of(Side::Theirs, &base, &normalized(theirs)));
    changes.sort_by_key(|change| (change.lines.start, change.lines.end));

    let mut merged = String::new();
    let mut conflicts = 0;
    let mut done = 0;
    let mut rest = &changes[..];
    while !rest.is_empty() {
        let (count, span) = overlapping(rest);
        let (group, later) = rest.split_at(count);
        let mine = version_of(Side::Mine, &lines, span.clone(), group);
        let theirs = version_of(Side::Theirs, &lines, span.clone(), group);
        merged += &lines[done..span.start].concat();
        match group {
            [only] => merged += &only.text,
            _ if mine == theirs => merged += &mine,
            _ => {
                conflicts += 1;
                merged += &format!("<<<<<<< yours\n{mine}=======\n{theirs}>>>>>>> saved meanwhile\n");
            }
        }
        done = span.end;
        rest = later;
    }
    merged += &lines[done..].concat();
    (merged, conflicts)
}

/// A browser's editor has plain line ends and no byte order mark, whatever the file had.
fn normalized(text: &str) -> String {
    text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line, "\n"]).collect()
}

fn changes_of(side: Side, base: &str, edited: &str) -> Vec<Change> {
    let patch = DiffOptions::new().set_context_len(0).create_patch(base, edited);
    let mut changes = Vec::new();
    for hunk in patch.hunks() {
        let old = hunk.old_range();
        // A patch counts lines from 1, and names the line before an insertion.
        let start = if old.is_empty() { old.start() } else { old.start() - 1 };
        let kept = hunk.lines().iter().filter_map(|line| match line {
            Line::Insert(text) | Line::Context(text) => Some(*text),
            Line::Delete(_) => None,
        });
        changes.push(Change { side, lines: start..start + old.len(), text: kept.collect() });
    }
    changes
}

/// How many of the first changes concern the same lines or insert at the same place, and the lines that they span.
fn overlapping(changes: &[Change]) -> (usize, Range<usize>) {
    let mut span = changes[0].lines.clone();
    let mut count = 1;
    while let Some(next) = changes.get(count).filter(|next| next.lines.start < span.end || next.lines == span)
    {
        span.end = span.end.max(next.lines.end);
        count += 1;
    }
    (count, span)
}

/// What one side has made of these lines.
fn version_of(side: Side, lines: &[&str], span: Range<usize>, changes: &[Change]) -> String {
    let mut text = String::new();
    let mut done = span.start;
    for change in changes.iter().filter(|change| change.side == side) {
        text += &lines[done..change.lines.start].concat();
        text += &change.text;
        done = change.lines.end;
    }
    text + &lines[done..span.end].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn merged(base: &str, mine: &str, theirs: &str) -> String {
        let text = |letters: &str| letters.chars().flat_map(|letter| [letter, '\n']).collect::<String>();
        let (merged, conflicts) = merge(&text(base), &text(mine), &text(theirs));
        let letters: String = merged.lines().filter_map(|line| line.chars().next()).collect();
        assert_eq!(letters.matches('<').count(), conflicts as usize);
        letters
    }

    #[test]
    fn changes_to_different_lines_merge_even_if_they_touch() {
        assert_eq!(merged("abc", "Abc", "aBc"), "ABc");
        assert_eq!(merged("abc", "xabc", "abcy"), "xabcy");
        assert_eq!(merged("abc", "ac", "abC"), "aC");
        assert_eq!(merged("abc", "axbc", "aBc"), "axBc");
        assert_eq!(merged("abc", "aBc", "aBcd"), "aBcd");
        assert_eq!(merge("\u{feff}a\r\nb", "A\nb\n", "a\r\nB"), ("A\nB\n".into(), 0));
    }

    #[test]
    fn both_sides_of_a_conflict_are_kept() {
        assert_eq!(merged("abc", "axc", "ayc"), "a<x=y>c");
        assert_eq!(merged("abc", "abcx", "abcy"), "abc<x=y>");
        assert_eq!(merged("abcd", "ad", "abCd"), "a<=bC>d");
        assert_eq!(merged("", "x", "y"), "<x=y>");
    }
}
