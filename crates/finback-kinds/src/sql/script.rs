//! Finds the statements in a script for PostgreSQL.

/// This many leading words tell what kind of statement it is.
const LEADING_WORDS: usize = 3;

#[derive(Debug)]
pub struct Statement<'a> {
    pub text: &'a str,
    /// The statement's first words, in lower case.
    leading_words: Vec<String>,
}

impl Statement<'_> {
    /// Whether the statement begins or ends a transaction. A savepoint does neither.
    pub fn controls_transaction(&self) -> bool {
        match self.leading_words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["rollback", "to", ..] | ["rollback", _, "to"] => false,
            ["begin" | "start" | "commit" | "end" | "rollback" | "abort", ..] => true,
            ["prepare", "transaction", ..] => true,
            _ => false,
        }
    }
}

enum Token {
    /// White space or a comment.
    Blank,
    Word,
    /// Quoted text, or one character.
    Other,
}

/// Splits a script into statements. A semicolon ends one, unless it is in quotes, a comment, brackets or the body
/// after `BEGIN ATOMIC`.
pub fn split(script: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut start = None;
    let mut leading_words = Vec::new();
    let mut previous_word = String::new();
    let mut open_brackets = 0_usize;
    let mut open_blocks = 0_usize;
    let mut position = 0;
    while position < script.len() {
        let (token, length) = next_token(&script[position..]);
        let text = &script[position..position + length];
        match (token, text) {
            (Token::Blank, _) => {}
            (Token::Other, ";") if open_brackets == 0 && open_blocks == 0 => {
                if let Some(start) = start.take() {
                    let leading_words = std::mem::take(&mut leading_words);
                    statements.push(Statement { text: &script[start..position], leading_words });
                }
            }
            (Token::Other, _) => {
                start.get_or_insert(position);
                match text {
                    "(" => open_brackets += 1,
                    ")" => open_brackets = open_brackets.saturating_sub(1),
                    _ => {}
                }
            }
            (Token::Word, _) => {
                start.get_or_insert(position);
                let word = text.to_ascii_lowercase();
                match word.as_str() {
                    "atomic" if previous_word == "begin" => open_blocks += 1,
                    "case" if open_blocks > 0 => open_blocks += 1,
                    "end" => open_blocks = open_blocks.saturating_sub(1),
                    _ => {}
                }
                if leading_words.len() < LEADING_WORDS {
                    leading_words.push(word.clone());
                }
                previous_word = word;
            }
        }
        position += length;
    }
    if let Some(start) = start {
        statements.push(Statement { text: &script[start..], leading_words });
    }
    statements
}

/// Gives the first token's kind and length. One that is never closed takes all the rest, for the server to refuse.
fn next_token(text: &str) -> (Token, usize) {
    match text.as_bytes() {
        [b'-', b'-', ..] => (Token::Blank, text.find(['\n', '\r']).unwrap_or(text.len())),
        [b'/', b'*', ..] => {
            comment_length(text).map_or((Token::Other, text.len()), |length| (Token::Blank, length))
        }
        [b'e' | b'E', b'\'', ..] => (Token::Other, 1 + quoted_length(&text[1..], true)),
        [b'\'' | b'"', ..] => (Token::Other, quoted_length(text, false)),
        [b'$', ..] => (Token::Other, dollar_quoted_length(text).unwrap_or(1)),
        [first, ..] if first.is_ascii_whitespace() => (Token::Blank, 1),
        _ if text.starts_with(is_in_word) => {
            (Token::Word, text.find(|c| !is_in_word(c) && c != '$').unwrap_or(text.len()))
        }
        _ => (Token::Other, 1),
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii()
}

/// Returns the length of a `/* … */` comment, in which others may nest, or `None` if it is never closed.
fn comment_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut position = 0;
    loop {
        match text.as_bytes().get(position..position + 2)? {
            b"/*" => depth += 1,
            b"*/" if depth == 1 => return Some(position + 2),
            b"*/" => depth -= 1,
            _ => {
                position += 1;
                continue;
            }
        }
        position += 2;
    }
}

fn quoted_length(text: &str, has_backslash_escapes: bool) -> usize {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let mut position = 1;
    while let Some(&byte) = bytes.get(position) {
        let is_doubled = byte == quote && bytes.get(position + 1) == Some(&quote);
        if is_doubled || (byte == b'\\' && has_backslash_escapes) {
            position += 2;
        } else if byte == quote {
            return position + 1;
        } else {
            position += 1;
        }
    }
    text.len()
}

/// Returns the length of a dollar-quoted string, or `None` if the `$` starts no quote, as in `$1`.
fn dollar_quoted_length(text: &str) -> Option<usize> {
    let after_tag = text[1..].trim_start_matches(is_in_word);
    if text[1..].starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let body = after_tag.strip_prefix('$')?;
    let delimiter = &text[..text.len() - body.len()];
    Some(body.find(delimiter).map_or(text.len(), |length| length + 2 * delimiter.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let statements = [
            "SELECT ';', 'it''s;', '\\', \"a;\"\"b\", é",
            r"SELECT E'\';', e'''\';é\é'",
            "SELECT 1 -- ; it's\n/* ; /* ; */ ; */ + $1, a$b$",
            "DO $x$ BEGIN PERFORM $$;$$; END $x$",
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END",
            "BEGIN",
            "END",
        ];
        let script = format!(";\n{}; -- the end", statements.join(";\r\n"));
        assert_eq!(Vec::from_iter(split(&script).iter().map(|statement| statement.text)), statements);
    }

    #[test]
    fn what_is_never_closed_is_left_to_the_server() {
        for script in ["SELECT 'a;b", "SELECT $$a;b", "/* a;b", "SELECT (a;b", "SELECT E'\\"] {
            assert_eq!(Vec::from_iter(split(script).iter().map(|statement| statement.text)), [script]);
        }
    }

    #[test]
    fn savepoints_and_blocks_control_no_transaction() {
        let controls = |script| split(script)[0].controls_transaction();
        for script in
            ["/* x */ Begin", "START TRANSACTION", "COMMIT AND CHAIN", "ROLLBACK", "PREPARE TRANSACTION 'x'"]
        {
            assert!(controls(script), "{script}");
        }
        for script in
            ["ROLLBACK TO s", "ROLLBACK WORK TO s", "SAVEPOINT s", "DO 'BEGIN END'", "PREPARE p AS SELECT"]
        {
            assert!(!controls(script), "{script}");
        }
    }
}
