//! Files such as `/etc/environment`, which cron loads through PAM's `pam_env`.

use crate::Variables;

/// Adds a file's variables to those of the files before it.
///
/// The format looks like shell, but is not: nothing is expanded, a `#` ends the line even inside quotes, a name
/// without a value removes the variable, and a line that is not understood is ignored.
pub fn load_environment(text: &str, variables: &mut Variables) {
    let mut setting = String::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        if let Some((before_comment, _)) = line.split_once('#') {
            setting += before_comment;
        } else if let Some(start) = line.trim_end().strip_suffix('\\') {
            setting += start;
            continue;
        } else {
            setting += line;
        }
        apply(setting.trim_start(), variables);
        setting.clear();
    }
}

fn apply(setting: &str, variables: &mut Variables) {
    let setting = setting.strip_prefix("export ").unwrap_or(setting);
    let Some((name, value)) = setting.split_once('=') else {
        variables.remove(setting);
        return;
    };
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return;
    }
    let value = match value.strip_prefix(['"', '\'']) {
        Some(rest) => rest.strip_suffix(['"', '\'']).unwrap_or(rest),
        None => value,
    };
    variables.insert(name.to_owned(), value.to_owned());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those that a job got from Debian 12's cron.
    #[test]
    fn files_are_read_as_pam_reads_them() {
        let mut variables = Variables::new();
        let first = "# a comment\nexport A=\"one two\"\nB=x#y\nC='it's'\nD=long\\\ner\nF = spaced\nG=$A\nLANG=a\n\
                     H=gone\nH\nI=\"q\" # c\n  J=trail  \n";
        load_environment(first, &mut variables);
        load_environment("LANG=C.UTF-8\n", &mut variables);
        let read: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            read,
            ["A=one two", "B=x", "C=it's", "D=longer", "G=$A", "I=q\" ", "J=trail  ", "LANG=C.UTF-8"]
        );
    }
}
