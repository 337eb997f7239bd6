//! The forms that programs commonly give a secret when they print it.

use super::squeeze::Squeezed;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use finback_workflow::expression::Escape;
use finback_workflow::limits;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::BTreeSet;

/// A shorter form would turn up in output by chance.
const MIN_FORM_BYTES: usize = *limits::SECRET_BYTES.start();
/// A line of a secret is masked by itself if it has this many bytes. Shorter ones, such as `{`, are everywhere.
const MIN_LINE_BYTES: usize = 8;
/// Fewer letters and digits could be ordinary words once the spaces between them are ignored.
const MIN_SQUEEZED_WORD_BYTES: usize = 16;
/// A longer secret gets only the main escaped forms, since each costs memory in proportion to its length.
const MAX_BYTES_FOR_ALL_FORMS: usize = 4 << 10;

const URL_STRICT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What URL encoders escape: most of them, Python's `quote`, JavaScript's `encodeURIComponent`, and HTML forms.
const URL_SETS: [&AsciiSet; 4] = [
    URL_STRICT,
    &URL_STRICT.remove(b'/'),
    &URL_STRICT.remove(b'!').remove(b'\'').remove(b'(').remove(b')').remove(b'*'),
    &URL_STRICT.remove(b'*').add(b'~'),
];
/// How a single quote is escaped in the trace of `set -x`, by Python's `shlex.quote`, in SQL or YAML, and in string
/// literals.
const ESCAPED_APOSTROPHES: [&str; 4] = [r"'\''", r#"'"'"'"#, "''", r"\'"];
const HTML_APOSTROPHES: [&str; 4] = ["'", "&#39;", "&#x27;", "&apos;"];

#[derive(Default)]
pub struct Forms {
    /// The forms that are searched for in the output as it is.
    pub exact: BTreeSet<Vec<u8>>,
    /// The forms that are searched for in [`Squeezed`] output, and so are found however their lines are wrapped.
    pub squeezed: BTreeSet<Vec<u8>>,
}

impl Forms {
    pub fn add(&mut self, secret: &str) {
        // The secret is trimmed, since a shell drops the line end of a key. Every form of the whole secret contains the
        // same form of the trimmed one.
        let secret = if secret.trim().len() >= MIN_FORM_BYTES { secret.trim() } else { secret };
        if secret.is_empty() {
            return;
        }
        let mut exact = vec![secret.to_owned(), json(secret), Escape::Url.apply(secret.to_owned())];
        if secret.len() <= MAX_BYTES_FOR_ALL_FORMS {
            exact.extend(other_json_forms(secret));
            exact.extend(other_url_forms(secret));
            exact.extend(quoted_forms(secret));
            exact.extend(bytes_forms(secret));
        }
        for line in secret.lines().map(str::trim) {
            if line.len() >= MIN_LINE_BYTES {
                exact.push(line.to_owned());
            }
        }
        self.exact.extend(exact.into_iter().map(String::into_bytes));

        let squeezed = Squeezed::new(secret.as_bytes()).bytes;
        let is_word = squeezed.iter().all(u8::is_ascii_alphanumeric);
        let min_bytes = if is_word { MIN_SQUEEZED_WORD_BYTES } else { MIN_LINE_BYTES };
        if squeezed.len() >= min_bytes {
            self.squeezed.insert(squeezed);
        }
        for form in base64_forms(secret) {
            if form.len() >= MIN_FORM_BYTES {
                self.squeezed.insert(form.into_bytes());
            }
        }
    }
}

/// Base64 encodes three bytes at a time, so a secret inside a longer text has three encodings. The character at
/// either edge may also hold bits of the neighbouring byte, and is then left out.
fn base64_forms(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for offset in 0..3 {
        let bytes = [&vec![0; offset], secret.as_bytes()].concat();
        let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
        let start = (offset * 8).div_ceil(6);
        let end = bytes.len() * 8 / 6;
        forms.push(encoded[start..end].to_owned());
        // The last character is known too where the text ends or a line end follows, since both give zero bits.
        forms.push(encoded[start..].to_owned());
    }
    forms
}

fn json(secret: &str) -> String {
    let quoted = serde_json::Value::from(secret).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Python escapes all that is not ASCII, PHP the slash as well, and Go what is special in HTML.
fn other_json_forms(secret: &str) -> [String; 4] {
    let plain = json(secret);
    let ascii = escape_as_utf16(&plain, |c| !c.is_ascii());
    let html_safe = escape_as_utf16(&plain, |c| matches!(c, '<' | '>' | '&'));
    [plain.replace('/', r"\/"), ascii.replace('/', r"\/"), ascii, html_safe]
}

fn escape_as_utf16(text: &str, is_escaped: fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if is_escaped(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                escaped.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn other_url_forms(secret: &str) -> Vec<String> {
    let lower_case_hex =
        |part: &str| if part.starts_with('%') { part.to_lowercase() } else { part.to_owned() };
    let mut forms: Vec<String> = vec![utf8_percent_encode(secret, URL_STRICT).map(lower_case_hex).collect()];
    for set in URL_SETS {
        forms.push(utf8_percent_encode(secret, set).to_string());
    }
    let with_plus: Vec<String> = forms.iter().map(|form| form.replace("%20", "+")).collect();
    [forms, with_plus].concat()
}

/// How Python prints the secret as `bytes`, between either kind of quotes.
fn bytes_forms(secret: &str) -> [String; 2] {
    let escaped = secret.as_bytes().escape_ascii().to_string().replace("\\\"", "\"");
    [escaped.replace(r"\'", "'"), escaped]
}

/// The forms that a secret has between the quotes of a shell, SQL, CSV or a string literal, and in HTML or XML.
fn quoted_forms(secret: &str) -> Vec<String> {
    let markup = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut forms = vec![secret.replace('"', "\"\""), secret.replace('\\', r"\\")];
    for apostrophe in ESCAPED_APOSTROPHES {
        forms.push(secret.replace('\'', apostrophe));
    }
    for apostrophe in HTML_APOSTROPHES {
        forms.push(markup.replace('"', "&quot;").replace('\'', apostrophe));
    }
    forms.push(markup);
    forms
}
