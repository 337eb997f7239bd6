//! The file `$FINBACK_OUTPUT`: `NAME=value` on a line, or `NAME<<END`, lines, and `END`.

use finback_workflow::{Variables, limits, quoted};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// An output of this name is no output, but says why the task failed.
pub const REASON: &str = "FINBACK_REASON";

/// Reads and removes the file. `mask` is applied before anything is quoted or cut.
pub fn take(path: &Path, mask: impl Fn(&str) -> String) -> Result<Variables, String> {
    // The task may have put a pipe or a link there.
    let file = match File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOFOLLOW)
        .open(path)
    {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Variables::new()),
        file => file,
    };
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(limits::OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes));
    let _ = std::fs::remove_file(path);
    if read.map_err(|error| format!("cannot read $FINBACK_OUTPUT: {error}"))? > limits::OUTPUT_BYTES {
        return Err(format!(
            "its outputs are over the limit of {} MiB; pass large values as artifacts",
            limits::OUTPUT_BYTES >> 20
        ));
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or("its outputs are not UTF-8 text without NUL characters; encode them, or use artifacts")?;
    match parse(text) {
        // Names stay, unless one is a secret itself.
        Ok(outputs) => Ok(outputs
            .iter()
            .filter(|(name, _)| mask(name) != "***")
            .map(|(name, value)| (name.clone(), mask(value)))
            .collect()),
        // The error quotes a line, and a secret of several lines may be its cause.
        Err(_) => parse(&mask(text)),
    }
}

pub fn format(outputs: &Variables) -> String {
    let end = format!("END{}", finback_protocol::random_u64());
    outputs.iter().map(|(name, value)| format!("{name}<<{end}\n{value}\n{end}\n")).collect()
}

fn parse(text: &str) -> Result<Variables, String> {
    let (mut outputs, mut lines) =
        (Variables::new(), (1..).zip(text.trim_start_matches('\u{feff}').split('\n')));
    while let Some((number, line)) = lines.next() {
        let line = line.strip_suffix('\r').unwrap_or(line);
        let (name, rest) = line
            .split_at(line.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).unwrap_or(line.len()));
        let value = match (rest.strip_prefix('='), rest.strip_prefix("<<")) {
            _ if line.trim().is_empty() => continue,
            (Some(value), _) if !name.is_empty() => value.to_owned(),
            (_, Some(end)) if !name.is_empty() && !end.is_empty() => {
                let mut is_closed = false;
                let body: Vec<_> = lines
                    .by_ref()
                    .map(|(_, line)| line)
                    .take_while(|line| {
                        is_closed = line.trim_end_matches('\r') == end;
                        !is_closed
                    })
                    .collect();
                if !is_closed {
                    return Err(format!(
                        "the output {} lacks its closing line {}",
                        quoted(name),
                        quoted(end)
                    ));
                }
                body.join("\n")
            }
            _ => {
                return Err(format!(
                    "line {number} of $FINBACK_OUTPUT is {}, not NAME=value; put a value of several lines between `NAME<<END` and `END`",
                    quoted(line)
                ));
            }
        };
        outputs.insert(name.to_owned(), value);
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_read_and_anything_else_says_why() {
        let outputs = parse("a=1\r\n\nb<<X\none\n\nc=3\nX\na= 2=\nempty=").unwrap();
        assert_eq!(Vec::from_iter(outputs.values()), [" 2=", "one\n\nc=3", ""]);
        assert_eq!(parse(&format(&outputs)), Ok(outputs));
        assert!(parse("a=1\nstray").unwrap_err().starts_with("line 2"));
        assert!(parse("a<<X\n1").unwrap_err().contains("closing line"));
    }
}
