//! What a search of a log looks for. It ignores case, in any script.

use aho_corasick::AhoCorasick;
use std::borrow::Cow;
use std::ops::Range;

const MAX_CHARS: usize = 255;

pub struct Needle {
    matcher: AhoCorasick,
    is_ascii: bool,
}

impl Needle {
    pub fn new(text: &str) -> Option<Self> {
        let text: String = text.chars().take(MAX_CHARS).collect();
        if text.is_empty() {
            return None;
        }
        let matcher =
            AhoCorasick::builder().ascii_case_insensitive(true).build([folded(text.as_bytes())]).ok()?;
        Some(Self { matcher, is_ascii: text.is_ascii() })
    }

    pub fn bytes(&self) -> usize {
        self.matcher.max_pattern_len()
    }

    pub fn hits<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let haystack =
            if self.is_ascii || bytes.is_ascii() { Cow::from(bytes) } else { folded(bytes).into() };
        let mut start = 0;
        std::iter::from_fn(move || {
            let hit = self.matcher.find(&haystack[start..])?;
            let range = start + hit.start()..start + hit.end();
            start = range.end;
            Some(range)
        })
    }
}

/// Puts letters into lower case where that keeps their length, as it nearly always does, so that offsets stay.
fn folded(bytes: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let lower = if letter == 'ς' { 'σ' } else { letter.to_lowercase().next().unwrap_or(letter) };
            let kept = if lower.len_utf8() == letter.len_utf8() { lower } else { letter };
            folded.extend(kept.encode_utf8(&mut [0; 4]).as_bytes());
        }
        folded.extend(chunk.invalid());
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_cases_is_found_at_its_own_offset() {
        let needle = Needle::new("ошибка Über").expect("a needle");
        let log = [b"\xff\xc4\xb0 ", "оШИБКа üBER".as_bytes()].concat();
        assert!(needle.hits(&log).eq(Some(4..log.len())));
    }
}
