//! Looks up a password in the file `~/.pgpass`.

use anyhow::{Context, ensure};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        path.metadata()?.permissions().mode() & 0o077 == 0,
        "others can read {}; run `chmod 600` on it",
        path.display()
    );
    Ok(text)
}

/// Finds the password for a host, port, database and user. Lines are `HOST:PORT:DATABASE:USER:PASSWORD`, with `*` for
/// any and `\` to escape.
pub fn find(file: &str, wanted: [&str; 4]) -> Option<String> {
    for line in file.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')) {
        let fields = split(line);
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        if matches && let Some(password) = fields.get(wanted.len()) {
            return Some(password.clone());
        }
    }
    None
}

fn split(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn the_first_matching_line_holds() {
        let file = "#db:*:*:*:comment\r\ndb:5432:other:ana:wrong\r\ndb:*:*:ana:a\\:b\\\\\r\n*:*:*:*:any\r\n";
        assert_eq!(find(file, ["db", "5432", "jobs", "ana"]).unwrap(), r"a:b\");
        assert_eq!(find(file, ["db", "5432", "jobs", "bo"]).unwrap(), "any");
        assert_eq!(find("db:5432", ["db", "5432", "jobs", "bo"]), None);
    }
}
