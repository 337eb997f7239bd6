//! The file `$FINBACK_OUTPUT`: `NAME=value` on a line, or `NAME<<END`, lines, and `END`.

use crate::keeper::{MASK, Masker};
use finback_workflow::{Variables, limits, quoted};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// An output of this name is not passed on. It says why the task failed.
pub const REASON: &str = "FINBACK_REASON";
/// This stands in for each secret while the file is parsed. Unlike `***`, a task cannot have written it.
const PLACEHOLDER: &str = "\0";

#[derive(Debug, Default, PartialEq)]
pub struct Outputs {
    pub values: Variables,
    /// The names of the values in which a secret was masked.
    pub masked: BTreeSet<String>,
    pub reason: Option<String>,
}

/// Reads and removes the file, whose folder no task may be able to replace. `other_user` is the task's user id,
/// if that is not the keeper's.
pub fn take(path: &Path, other_user: Option<u32>, masker: Option<&Masker>) -> Result<Outputs, String> {
    let bytes = match read(path, other_user) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Outputs::default()),
        bytes => bytes,
    };
    let _ = std::fs::remove_file(path);
    let bytes = bytes.map_err(|error| format!("cannot read $FINBACK_OUTPUT: {error}"))?;
    if bytes.len() > limits::OUTPUT_BYTES {
        return Err(format!(
            "its outputs are over the limit of {} MiB; pass large values as artifacts",
            limits::OUTPUT_BYTES >> 20
        ));
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or("its outputs are not UTF-8 text without NUL characters; encode them, or use artifacts")?;
    mask_and_parse(text, masker)
}

/// Reads at most one byte more than the limit.
fn read(path: &Path, other_user: Option<u32>) -> io::Result<Vec<u8>> {
    const READABLE_BY_ALL: u32 = 0o004;
    // The task may have put a pipe or a link there.
    let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOFOLLOW;
    let file = match File::options().read(true).custom_flags(flags).open(path) {
        Err(error) if error.raw_os_error() == Some(nix::libc::ELOOP) => {
            return Err(io::Error::other("it is a link; write to it in place"));
        }
        file => file?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Through a hard link or a move, a task could have root read a file that is closed to it.
    if other_user.is_some_and(|user| user != metadata.uid()) && metadata.mode() & READABLE_BY_ALL == 0 {
        return Err(io::Error::other("it belongs to another user than the task's"));
    }
    let mut bytes = Vec::new();
    file.take(limits::OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Masking comes first, since parsing would split a secret at its `=`, `<<` or line ends.
fn mask_and_parse(text: &str, masker: Option<&Masker>) -> Result<Outputs, String> {
    let mut values = match masker {
        Some(masker) => parse(&masker.replace(text, PLACEHOLDER))?,
        None => parse(text)?,
    };
    let mut masked = BTreeSet::new();
    for (name, value) in &mut values {
        if value.contains(PLACEHOLDER) {
            *value = value.replace(PLACEHOLDER, MASK);
            masked.insert(name.clone());
        }
    }
    masked.remove(REASON);
    let reason = values.remove(REASON);
    Ok(Outputs { values, masked, reason })
}

fn shown(text: &str) -> String {
    quoted(&text.replace(PLACEHOLDER, MASK))
}

pub fn format(outputs: &Variables) -> String {
    let end = format!("END{}", finback_core::random_u64());
    outputs.iter().map(|(name, value)| format!("{name}<<{end}\n{value}\n{end}\n")).collect()
}

fn parse(text: &str) -> Result<Variables, String> {
    let mut outputs = Variables::new();
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').split('\n'));
    while let Some((number, line)) = lines.next() {
        let line = line.strip_suffix('\r').unwrap_or(line);
        let name_end = line.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).unwrap_or(line.len());
        let (name, rest) = line.split_at(name_end);
        let value = match (rest.strip_prefix('='), rest.strip_prefix("<<")) {
            _ if line.trim().is_empty() => continue,
            (Some(value), _) if !name.is_empty() => value.to_owned(),
            (_, Some(end)) if !name.is_empty() && !end.is_empty() => {
                let mut body = Vec::new();
                loop {
                    match lines.next() {
                        Some((_, line)) if line.trim_end_matches('\r') == end => break,
                        Some((_, line)) => body.push(line),
                        None => {
                            return Err(format!(
                                "the output {} lacks its closing line {}",
                                shown(name),
                                shown(end)
                            ));
                        }
                    }
                }
                body.join("\n")
            }
            _ if rest.starts_with(PLACEHOLDER) => {
                return Err(format!(
                    "line {number} of $FINBACK_OUTPUT is {}, with a secret where a name belongs; write NAME=value, with a NAME that holds no secret's text",
                    shown(line)
                ));
            }
            _ => {
                return Err(format!(
                    "line {number} of $FINBACK_OUTPUT is {}, not NAME=value; put a value of several lines between `NAME<<END` and `END`",
                    shown(line)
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
    use finback_core::SecretString;

    fn with_secret(secret: &str, text: &str) -> Result<Outputs, String> {
        let masker = Masker::new(&[SecretString(secret.into())]);
        mask_and_parse(&text.replace("$S", secret), masker.as_ref())
    }

    #[test]
    fn no_part_of_a_secret_becomes_a_name() {
        for secret in
            ["c2VjcmV0cw==", "left=right", "left<<right", "a=1\nb=2\n", "left<<X\nright\nX", "plain"]
        {
            for text in ["$S", "ok=1\n$S\n", "key_$S=1", "$S=1", "$S<<END\n1\nEND"] {
                let fault = with_secret(secret, text).unwrap_err();
                assert!(fault.contains("***") && fault.contains("where a name belongs"), "{fault}");
                assert!(!fault.contains(&secret[..4]), "{fault}");
            }
        }
    }

    #[test]
    fn masked_values_are_named_and_the_others_are_kept() {
        let text = "bare=$S\nplain=***\ndoc<<END\nx $S\nEND\nmended=$S\nmended=1\nFINBACK_REASON=$S\n";
        for secret in ["left=right", "a=1\nb=2\n", "one\nEND\nc=3"] {
            let Outputs { values, masked, reason } = with_secret(secret, text).unwrap();
            let values: Vec<_> =
                values.iter().map(|(name, value)| format!("{name}={}", value.trim())).collect();
            assert_eq!(values, ["bare=***", "doc=x ***", "mended=1", "plain=***"]);
            assert_eq!(Vec::from_iter(masked), ["bare", "doc"]);
            assert_eq!(reason.as_deref(), Some("***"));
        }
        assert_eq!(
            with_secret("left=right", "a<<$S\n1").unwrap_err(),
            "the output `a` lacks its closing line `***`"
        );
    }

    #[test]
    fn both_forms_read_and_anything_else_says_why() {
        let outputs = parse("a=1\r\n\nb<<X\none\n\nc=3\nX\na= 2=\nempty=").unwrap();
        assert_eq!(Vec::from_iter(outputs.values()), [" 2=", "one\n\nc=3", ""]);
        assert_eq!(parse(&format(&outputs)), Ok(outputs));
        assert!(parse("a=1\nstray").unwrap_err().starts_with("line 2"));
        assert!(parse("a<<X\n1").unwrap_err().contains("closing line"));
    }
}
