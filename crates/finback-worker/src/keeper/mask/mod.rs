//! Taking secrets out of a task's output, before any of it is written.

mod finder;
mod forms;
mod squeeze;

use finback_core::SecretString;
use finder::Finder;
use forms::Forms;
use squeeze::{Squeezed, is_base64};
use std::ops::Range;

pub const MASK: &str = "***";
/// A run of this many Base64 characters may be a line that goes on in the next one.
const MIN_WRAPPED_LINE_BYTES: usize = 16;
/// This many of a form's first bytes suggest a secret. Lines often end in fewer of them by chance.
const MIN_HELD_PREFIX_BYTES: usize = 4;
/// White space may stretch a form to this many times its length. That bounds the output that is held back.
const MAX_STRETCH: usize = 16;

pub struct Masker {
    exact: Finder,
    squeezed: Finder,
    /// The end of the output so far, which may be the start of a secret.
    recent: Vec<u8>,
    written: Written,
    /// The buffer is kept between writes, since fresh memory for each would halve the speed.
    squeeze_buffer: Vec<u8>,
}

/// How far the masked copy of a text has come.
#[derive(Default)]
struct Written {
    up_to: usize,
    ends_in_mask: bool,
}

impl Masker {
    /// Returns `None` if there is nothing to mask.
    pub fn new(secrets: &[SecretString]) -> Option<Self> {
        let mut forms = Forms::default();
        for SecretString(secret) in secrets {
            forms.add(secret);
        }
        if forms.exact.is_empty() {
            return None;
        }
        Some(Self {
            exact: Finder::new(forms.exact),
            squeezed: Finder::new(forms.squeezed),
            recent: Vec::new(),
            written: Written::default(),
            squeeze_buffer: Vec::new(),
        })
    }

    /// Takes more output, and returns what is safe to write now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.recent.extend_from_slice(bytes);
        let text = &self.recent;
        let squeezed = Squeezed::in_buffer(text, std::mem::take(&mut self.squeeze_buffer));

        let mut safe = text.len() - self.exact.unfinished(text).next().unwrap_or(0);
        let mut needed = safe;
        for length in self.squeezed.unfinished(&squeezed.bytes) {
            let start = squeezed.position(squeezed.bytes.len() - length);
            needed = needed.min(start);
            if is_worth_holding(text, start, length) {
                safe = safe.min(start);
                break;
            }
        }
        let max_held = MAX_STRETCH * self.exact.longest.max(self.squeezed.longest);
        let earliest = text.len().saturating_sub(max_held);

        let spans = self.spans(&squeezed);
        self.squeeze_buffer = squeezed.bytes;
        let output = self.written.advance(text, &spans, safe.max(earliest), MASK);
        let forgotten = needed.max(earliest).saturating_sub(MIN_WRAPPED_LINE_BYTES);
        self.recent.drain(..forgotten);
        self.written.up_to -= forgotten;
        output
    }

    /// Returns what was held back, once the output has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        let text = std::mem::take(&mut self.recent);
        let spans = self.spans(&Squeezed::new(&text));
        std::mem::take(&mut self.written).advance(&text, &spans, text.len(), MASK)
    }

    /// Returns a text that is no part of the output, with `mask` in place of each secret.
    pub fn replace(&self, text: &str, mask: &str) -> String {
        let text = text.as_bytes();
        let spans = self.spans(&Squeezed::new(text));
        String::from_utf8_lossy(&Written::default().advance(text, &spans, text.len(), mask)).into()
    }

    /// Where the secrets are in the original text, sorted by their starts.
    fn spans(&self, text: &Squeezed) -> Vec<Range<usize>> {
        let mut spans = self.exact.find_all(text.original);
        for span in self.squeezed.find_all(&text.bytes) {
            spans.push(text.position(span.start)..text.position(span.end - 1) + 1);
        }
        spans.sort_by_key(|span| span.start);
        spans
    }
}

/// Whether to hold back the `length` bytes of a squeezed form that begin at `start`. Holding back every line that
/// happens to end like that would show it late to those who follow the log. If it is let go and does become a
/// secret, the rest is still masked.
fn is_worth_holding(text: &[u8], start: usize, length: usize) -> bool {
    if length >= MIN_HELD_PREFIX_BYTES || start + length == text.len() {
        return true;
    }
    let run_before = text[..start].iter().rev().take_while(|&&byte| is_base64(byte));
    run_before.take(MIN_WRAPPED_LINE_BYTES).count() + length >= MIN_WRAPPED_LINE_BYTES
}

impl Written {
    /// Copies the text up to `end`, or past that to the end of a secret. Secrets that overlap get one mask together.
    fn advance(&mut self, text: &[u8], spans: &[Range<usize>], end: usize, mask: &str) -> Vec<u8> {
        let mut output = Vec::with_capacity(end.saturating_sub(self.up_to));
        for span in spans.iter().take_while(|span| span.start < end) {
            if span.end <= self.up_to {
                continue;
            }
            if span.start >= self.up_to || !self.ends_in_mask {
                output.extend_from_slice(&text[self.up_to..span.start.max(self.up_to)]);
                output.extend_from_slice(mask.as_bytes());
            }
            *self = Self { up_to: span.end, ends_in_mask: true };
        }
        if self.up_to < end {
            output.extend_from_slice(&text[self.up_to..end]);
            *self = Self { up_to: end, ends_in_mask: false };
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
    use proptest::prelude::*;

    fn masker<S: ToString>(secrets: &[S]) -> Masker {
        Masker::new(&secrets.iter().map(|secret| SecretString(secret.to_string())).collect::<Vec<_>>())
            .unwrap()
    }

    fn stream<'a>(masker: &mut Masker, writes: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut output: Vec<u8> = writes.into_iter().flat_map(|write| masker.push(write)).collect();
        output.extend(masker.finish());
        String::from_utf8(output).unwrap()
    }

    fn wrap(text: &str, width: usize, line_end: &str) -> String {
        let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
        lines.join(line_end)
    }

    #[test]
    fn a_secret_of_several_lines_is_masked_whole_and_by_the_line() {
        let masker = masker(&["{\npass \"word\"\nsecond line\n}\n"]);
        for form in [
            "{\r\npass \"word\"\r\nsecond line\r\n}",
            "{ pass \"word\" second line }",
            r#"{\npass \"word\"\nsecond line\n}"#,
            "%7B%0Apass%20%22word%22%0Asecond%20line%0A%7D",
            "second line",
        ] {
            assert_eq!(masker.replace(&format!("<{form}>\n"), MASK), "<***>\n", "{form}");
        }
        assert_eq!(masker.replace("{}", MASK), "{}");
    }

    #[test]
    fn the_escapes_of_common_programs_are_masked() {
        let masker = masker(&["a/b c'd\"é&~*\\"]);
        for form in [
            r#"a/b c\'d"\xc3\xa9&~*\\"#,
            r#"a/b c'd\"é&~*\\"#,
            r#"a/b c'd\"\u00e9&~*\\"#,
            r#"a\/b c'd\"\u00e9&~*\\"#,
            r#"a/b c'd\"é\u0026~*\\"#,
            "a%2Fb%20c%27d%22%C3%A9%26~%2A%5C",
            "a%2Fb+c%27d%22%C3%A9%26~%2A%5C",
            "a%2fb+c%27d%22%c3%a9%26~%2a%5c",
            "a/b%20c%27d%22%C3%A9%26~%2A%5C",
            "a%2Fb%20c'd%22%C3%A9%26~*%5C",
            "a%2Fb+c%27d%22%C3%A9%26%7E*%5C",
            r#"a/b c'\''d"é&~*\"#,
            r#"a/b c''d"é&~*\"#,
            r#"a/b c'd""é&~*\"#,
            r"a/b c&#x27;d&quot;é&amp;~*\",
            r#"a/b\ c\'d\"é\&~\*"#,
        ] {
            assert_eq!(masker.replace(&format!("<{form}>"), MASK), "<***>", "{form}");
        }
    }

    #[test]
    fn ordinary_text_is_left_alone_and_its_lines_are_not_held_back() {
        let mut masker = masker(&["warehouse", "1011"]);
        // The first secret is `d2FyZWhvdXNl` in Base64.
        for line in ["a ware house\n", "10\n", "11\n", "loaded\n", "d2\n"] {
            assert_eq!(masker.push(line.as_bytes()), line.as_bytes());
        }
        assert_eq!(masker.push(b"FyZWhvdXNl\n"), b"***\n");
    }

    #[test]
    fn endless_white_space_is_not_held_back() {
        let mut masker = masker(&["warehouse"]);
        let mut written = masker.push(b"d2FyZW").len();
        for _ in 0..100 {
            written += masker.push(&[b' '; 100]).len();
        }
        assert!(written > 9500 && masker.recent.len() < 500);
    }

    #[test]
    fn more_secrets_than_the_prefilter_takes_and_the_longest_one_are_masked() {
        let mut secrets: Vec<String> = (0..200).map(|number| format!("{number}-made-up")).collect();
        secrets.push((0..16_000).map(|number| format!("{number:04x}")).collect());
        let text = format!("{} {}.", secrets[7], wrap(&BASE64_STANDARD.encode(&secrets[200]), 76, "\n"));
        assert_eq!(stream(&mut masker(&secrets), text.as_bytes().chunks(30_000)), "*** ***==.");
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(500) })]

        #[test]
        fn how_the_output_is_split_makes_no_difference(
            secrets in prop::collection::vec("[ab]{4,6}", 1..4),
            writes in prop::collection::vec("[abc\n]{0,7}", 0..12),
        ) {
            let mut masker = masker(&secrets);
            let whole = masker.replace(&writes.concat(), MASK);
            prop_assert!(secrets.iter().all(|secret| !whole.contains(secret)));
            prop_assert_eq!(whole.matches('c').count(), writes.concat().matches('c').count());
            prop_assert_eq!(stream(&mut masker, writes.iter().map(String::as_bytes)), whole);
        }

        #[test]
        fn base64_is_masked_at_any_offset_and_however_it_is_wrapped_and_split(
            secret in "[!-~]{4,100}",
            before in "[a-z:]{0,60}",
            after in prop::sample::select(&["", "\n", "\r\n", "@host"][..]),
            is_url_safe: bool,
            width in MIN_WRAPPED_LINE_BYTES..80,
            line_end in prop::sample::select(&["\n", "\r\n", " ", "\n    ", "\\n", "\\r\\n"][..]),
            write_bytes in 1..100_usize,
        ) {
            let engine = if is_url_safe { BASE64_URL_SAFE_NO_PAD } else { BASE64_STANDARD };
            let encoded = engine.encode(format!("{before}{secret}{after}"));
            let text = wrap(&encoded, width, line_end);
            let mut masker = masker(&[&secret]);
            let output = stream(&mut masker, text.as_bytes().chunks(write_bytes));
            prop_assert_eq!(&output, &masker.replace(&text, MASK));

            // What is left are the characters that hold bits of the text around the secret.
            let output = output.replace(line_end, "");
            let (head, _) = output.split_once(MASK).unwrap();
            let (_, tail) = output.rsplit_once(MASK).unwrap();
            prop_assert!(head.len() <= (before.len() * 8).div_ceil(6));
            prop_assert!(tail.len() <= encoded.len() - (before.len() + secret.len()) * 8 / 6);
        }
    }
}
