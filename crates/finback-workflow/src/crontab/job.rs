//! Reads one job's line: its times, its user, its flags and its command.

use crate::problem::quoted;
use crate::schedule::{Dialect, Rule};

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

pub struct Job<'a> {
    pub rule: Rule,
    pub user: &'a str,
    pub flags: Flags,
    pub command: String,
    /// The text that the command reads on its standard input.
    pub input: Option<String>,
}

/// The flags that cronie and the BSDs' crons take before a command.
#[derive(Default)]
pub struct Flags {
    /// `-n`: output alone sends no mail.
    pub mails_only_failures: bool,
    /// `-s`: only one run at a time.
    pub is_single: bool,
}

impl<'a> Job<'a> {
    /// Parses a job's line. If the crontab has no `owner`, the line itself names its user.
    pub fn parse(line: &'a str, owner: Option<&'a str>) -> Result<Self, String> {
        // In cronie, a `-` before the times only keeps the job out of the system's log.
        let mut rest = line.strip_prefix('-').unwrap_or(line);
        let field_count = if rest.starts_with('@') { 1 } else { 5 };
        let mut fields = Vec::new();
        for _ in 0..field_count {
            fields.push(take_word(&mut rest));
        }
        let next_word = rest.split_whitespace().next().unwrap_or_default();
        if is_time_field(next_word, owner.is_none()) {
            return Err(format!(
                "{} looks like a further time field, and crons differ on whether those are seconds or years; \
                 write five, or give a workflow Quartz's six, as in `schedule: 30 15 4 * * ?`",
                quoted(next_word)
            ));
        }
        if let Some(field) = fields.iter().find(|field| field.contains('~') && is_time_field(field, false)) {
            return Err(format!("{} stands for a random time; write one number in its place", quoted(field)));
        }
        let rule = Rule::cron(&fields.join(" "), Some(Dialect::Unix))?;

        let user = owner.unwrap_or_else(|| take_word(&mut rest));
        if user.contains(['/', '=', '[']) || user.starts_with('-') {
            return Err(format!("{} is not a user; without a user column, leave out --system", quoted(user)));
        }
        let flags = Flags::take(&mut rest)?;
        let (command, input) = split_input(rest);
        match (command.split_whitespace().next(), owner) {
            (None, Some(_)) => Err("it has no command".into()),
            (None, None) => Err("it needs a user and a command".into()),
            (Some("root"), Some(_)) => {
                Err("`root` looks like a user column; import this file with --system".into())
            }
            (Some(_), _) => Ok(Self { rule, user, flags, command, input }),
        }
    }
}

impl Flags {
    fn take(text: &mut &str) -> Result<Self, String> {
        let mut flags = Self::default();
        while text.starts_with('-') {
            let word = take_word(text);
            let letters = &word[1..];
            // `-q` only keeps the job out of the system's log.
            if letters.is_empty() || !letters.chars().all(|letter| "nqs".contains(letter)) {
                return Err(format!(
                    "{} is neither a command nor one of the flags -n, -q and -s",
                    quoted(word)
                ));
            }
            flags.mails_only_failures |= letters.contains('n');
            flags.is_single |= letters.contains('s');
        }
        Ok(flags)
    }
}

fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    *text = rest.trim_start();
    word
}

/// Whether the word is a field of any cron, such as `*/5`, `2030`, `?`, `MON-FRI` or `6L`, and so no program.
fn is_time_field(word: &str, may_be_user: bool) -> bool {
    if may_be_user && word.chars().all(|c| c.is_ascii_lowercase()) {
        return false;
    }
    let is_value = |part: &str| {
        let stem = part.strip_suffix('L').unwrap_or(part);
        matches!(part, "*" | "?")
            || stem.chars().all(|c| c.is_ascii_digit())
            || WEEKDAYS.iter().any(|day| day.eq_ignore_ascii_case(stem))
    };
    let starts_like_command = word.is_empty() || word.starts_with(['/', '#', '-']) || word.starts_with("~/");
    !starts_like_command && word.split([',', '-', '/', '#', '~']).all(is_value)
}

/// Splits a line into the command and its input. To cron, the first `%` ends the command, the rest is its input with
/// `%` for newlines, and `\%` is a `%`. In the command, Debian's cron also takes `\\` for `\`.
fn split_input(line: &str) -> (String, Option<String>) {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '%' => parts.push(std::mem::take(&mut part)),
            '\\' => match chars.next() {
                Some('%') => part.push('%'),
                Some('\\') if parts.is_empty() => part.push('\\'),
                Some(next) => part.extend([c, next]),
                None => part.push(c),
            },
            _ => part.push(c),
        }
    }
    parts.push(part);
    let command = parts.remove(0);
    let input = Some(parts.join("\n")).filter(|input| !input.is_empty());
    (command, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str, owner: Option<&str>) -> String {
        Job::parse(line, owner).err().expect(line)
    }

    #[test]
    fn flags_are_no_part_of_the_command() {
        for (line, owner, mails_only_failures, is_single) in [
            ("0 1 * * * -n /opt/job -s", Some("app"), true, false),
            ("0 1 * * * app -n\t/opt/job -s", None, true, false),
            ("@daily -q -s /opt/job -s", Some("app"), false, true),
            ("0 1 * * * -ns /opt/job -s", Some("app"), true, true),
            ("-0 1 * * * app /opt/job -s", None, false, false),
        ] {
            let job = Job::parse(line, owner).expect(line);
            assert_eq!((job.user, &job.command[..]), ("app", "/opt/job -s"), "{line}");
            assert_eq!(
                (job.flags.mails_only_failures, job.flags.is_single),
                (mails_only_failures, is_single)
            );
        }
        assert!(refusal("0 1 * * * -x /opt/job", Some("app")).contains("`-x` is neither"));
        assert!(refusal("0 1 * * * -n", Some("app")).contains("no command"));
        assert!(refusal("0 1 * * * -n /opt/job", None).contains("`-n` is not a user"));
    }

    #[test]
    fn a_further_time_field_is_neither_a_command_nor_a_user() {
        for more in
            ["*", "* *", "?", "? *", "2030", "2027-2030", "1-5", "MON", "mon-fri *", "6L", "5#2", "*/2"]
        {
            for (owner, user) in [(Some("app"), ""), (None, "app")] {
                let line = format!("0 15 4 * * {more} {user} /opt/job");
                assert!(refusal(&line, owner).contains("further time field"), "{line}");
            }
        }
        assert!(refusal("0~30 1 * * * /opt/job", Some("app")).contains("random"));
    }

    #[test]
    fn commands_and_users_that_resemble_fields_stay() {
        for command in ["7z a x", "2to3 x", "w", "/1/2", "~/1", "./5", "monitor"] {
            assert_eq!(
                Job::parse(&format!("0 1 * * * {command}"), Some("app")).expect(command).command,
                command
            );
        }
        assert_eq!(Job::parse("0 1 * * * sun /opt/job", None).expect("a job").user, "sun");
    }
}
