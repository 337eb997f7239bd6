//! From a crontab to workflow files that do what cron did.

use crate::alerts::is_address;
use crate::expression::Template;
use crate::problem::quoted;
use crate::schedule::{Dialect, Rule, time_zone};
use crate::yaml::{is_special, scalar};
use crate::{Variables, check_value, is_variable_name};
use std::collections::HashSet;

pub struct Origin<'a> {
    /// What the workflows' names start with.
    pub prefix: &'a str,
    /// The worker that the jobs stay on.
    pub machine: &'a str,
    /// Whose crontab it is; `None` if its lines name their user.
    pub owner: Option<&'a str>,
    pub timezone: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// The workflow's name, which suits a file, and its text.
    Workflow(String, String),
    /// The line is not carried over.
    Left(String),
    /// The line is carried over, but needs a look.
    Remark(String),
}

struct Importer<'a> {
    origin: &'a Origin<'a>,
    env: Variables,
    /// `Err` after a line that names no zone, since the jobs below it would run at the wrong time.
    timezone: Result<String, String>,
    mail_to: Vec<String>,
    names: HashSet<String>,
    /// The comment on the line before.
    comment: Option<&'a str>,
}

/// What became of each line, with its number.
pub fn import<'a>(text: &'a str, origin: &'a Origin) -> Vec<(usize, Outcome)> {
    let env =
        [("SHELL", "/bin/sh"), ("PATH", "/usr/bin:/bin")].map(|(name, value)| (name.into(), value.into()));
    let mut importer = Importer {
        origin,
        env: env.into(),
        timezone: Ok(origin.timezone.into()),
        mail_to: Vec::new(),
        names: HashSet::new(),
        comment: None,
    };
    let mut outcomes = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let line = line.trim_start();
        let mut say = |outcome| outcomes.push((number, outcome));
        let done = match line.split_once('=') {
            _ if line.trim_end().contains('\r') => {
                Err("it holds a carriage return; save the file with Unix line ends".into())
            }
            _ if line.is_empty() || line.starts_with('#') => Ok(()),
            _ if line.contains(['\0', '\r']) => Err("it holds a NUL or a carriage return".into()),
            Some((name, value)) if !name.trim_end().contains(char::is_whitespace) => {
                importer.set(unquote(name), unquote(value), &mut say)
            }
            _ => importer.job(line, &mut say),
        };
        // Not the column titles that `crontab -e` leaves.
        let comment = line.strip_prefix('#').map(|text| text.trim_matches(['#', ' ', '\t']));
        importer.comment =
            comment.filter(|text| text.starts_with(char::is_alphabetic) && !text.contains(" dow"));
        outcomes.extend(done.err().map(|why| (number, Outcome::Left(why))));
    }
    outcomes
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    *text = rest.trim_start();
    word
}

impl Importer<'_> {
    fn set(&mut self, name: &str, value: &str, say: &mut impl FnMut(Outcome)) -> Result<(), String> {
        match name {
            "CRON_TZ" => {
                self.timezone = time_zone(value).map(|_| value.to_owned());
                say(Outcome::Remark(
                    "CRON_TZ sets the schedules' zone, as in cronie; Debian's cron ignores it".into(),
                ));
                return self.timezone.clone().map(drop);
            }
            "MAILTO" => {
                let given = value.split([',', ' ']).filter(|address| !address.is_empty());
                let full = |to: &str| {
                    if to.contains('@') { to.to_owned() } else { format!("{to}@{}", self.origin.machine) }
                };
                let (good, bad): (Vec<_>, Vec<_>) = given.map(full).partition(|address| is_address(address));
                if !good.is_empty() {
                    say(Outcome::Remark(format!(
                        "mail goes to {}, once `finback alerts set` names a mail server",
                        good.join(", ")
                    )));
                }
                self.mail_to = good;
                return bad.first().map_or(Ok(()), |bad| Err(format!("{} is not an address", quoted(bad))));
            }
            "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                return Err("mail takes its sender and form from `finback alerts set`".into());
            }
            "RANDOM_DELAY" | "START_HOURS_RANGE" => {
                return Err("jobs start on time; `delay` adds a fixed pause".into());
            }
            _ if !is_variable_name(name) || name.starts_with("FINBACK_") => {
                return Err(format!("{} cannot be the name of a task's variable", quoted(name)));
            }
            "TZ" => say(Outcome::Remark(
                "as in cron, TZ is what the jobs see, and does not move their times".into(),
            )),
            _ if ["PASS", "TOKEN", "SECRET", "KEY"].iter().any(|part| name.contains(part)) => {
                say(Outcome::Remark(format!(
                    "if {name} is a secret, move it from the files to `finback secret set {name}` and `secrets`"
                )))
            }
            _ if value.contains('$') => {
                say(Outcome::Remark("as in cron, `$` in this value is not expanded".into()))
            }
            _ => {}
        }
        self.env.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    fn job(&mut self, mut line: &str, say: &mut impl FnMut(Outcome)) -> Result<(), String> {
        let fields = if line.starts_with('@') { 1 } else { 5 };
        let times = (0..fields).map(|_| take_word(&mut line)).collect::<Vec<_>>().join(" ");
        let rule = Rule::cron(&times, Some(Dialect::Unix))?;
        let user = self.origin.owner.unwrap_or_else(|| take_word(&mut line));
        let (command, input) = split_input(line);
        if command.trim().is_empty() {
            return Err(if self.origin.owner.is_some() {
                "it has no command"
            } else {
                "it needs a user and a command"
            }
            .into());
        }
        let first_word = command.split_whitespace().next().unwrap_or_default();
        if self.origin.owner.is_some() && first_word == "root" {
            return Err("`root` looks like a user column; import this file with --system".into());
        } else if user.contains(['/', '=', '[']) {
            return Err(format!("{} is not a user; without a user column, leave out --system", quoted(user)));
        }
        let timezone = self.timezone.clone().map_err(|_| "the CRON_TZ above it names no time zone")?;
        if command.trim_end().ends_with('&') || command.contains("nohup ") {
            say(Outcome::Remark(
                "what a task leaves running in the background is stopped when it ends".into(),
            ));
        }

        let name = self.name_for(&command);
        let mut lines = vec![format!("name: {}", scalar(&name))];
        lines.extend(
            self.comment
                .filter(|text| check_value(text).is_ok())
                .map(|text| format!("description: {}", scalar(text))),
        );
        lines.push("schedule:".into());
        lines.push(format!("  cron: \"{rule}\"\n  timezone: {}", scalar(&timezone)));
        lines.push("  overlap: allow # as in cron; `skip` keeps runs apart".into());
        lines.push("  missed: skip # as in cron; `latest` catches up after an outage".into());
        if !self.mail_to.is_empty() {
            let addresses: Vec<_> = self.mail_to.iter().map(|address| scalar(address)).collect();
            lines.push(format!("alerts:\n  - email: [{}]\n    on: [failure, output]", addresses.join(", ")));
        }
        let mut env = self.env.clone();
        let shell = env.get("SHELL").cloned().unwrap_or_default();
        let home = env.get("HOME").map_or("~".into(), |home| Template::literal(home).source().to_owned());
        lines.push(format!("tasks:\n  job:\n    on: {{worker: {}}}", scalar(self.origin.machine)));
        lines.push(format!("    user: {}\n    dir: {}", scalar(user), scalar(&home)));
        lines.push(format!("    shell: [{}, -c]\n    env:", scalar(&shell)));
        env.insert("LOGNAME".into(), user.into());
        for (name, value) in env {
            lines.push(format!("      {name}: {}", scalar(Template::literal(&value).source())));
        }
        let script = match input {
            Some(input) => format!("printf %s '{}' | {{\n{command}\n}}", input.replace('\'', r"'\''")),
            None => command,
        };
        lines.extend(script.contains("{{").then(|| "    verbatim: true".into()));
        if script.contains(|c: char| is_special(c) && !matches!(c, '\n' | '\t')) {
            lines.push(format!("    run: {}", scalar(&script)));
        } else {
            lines.push("    run: |-".into());
            lines.extend(script.lines().map(|line| format!("      {line}")));
        }
        let text = lines.join("\n") + "\n";
        crate::parse(&text, &name, &[]).map_err(|problems| problems[0].message.clone())?;
        say(Outcome::Workflow(name, text));
        Ok(())
    }

    /// After the last program or script that it names by a path, or else its first word.
    fn name_for(&mut self, command: &str) -> String {
        const CHARS: usize = 40;
        let words: Vec<_> = command.split(['>', '#']).next().unwrap_or_default().split_whitespace().collect();
        let path = words
            .iter()
            .rev()
            .find(|word| word.trim_end_matches([';', '/']).contains('/') && !word.contains("://"));
        let word =
            path.or(words.first()).and_then(|word| word.trim_end_matches([';', '/']).rsplit('/').next());
        let word = word.unwrap_or_default().trim_end_matches(".sh").trim_end_matches(".py");
        let stem = format!("{}-{}", self.origin.prefix, word.chars().take(CHARS).collect::<String>());
        let parts: Vec<_> =
            stem.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|part| !part.is_empty()).collect();
        let stem = parts.join("-");
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }
}

/// To cron, the first `%` ends the command, the rest is its input with `%` for newlines, and `\%` is a `%`.
/// In the command, Debian's also takes `\\` for `\`.
fn split_input(line: &str) -> (String, Option<String>) {
    let (mut parts, mut part, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' => parts.push(std::mem::take(&mut part)),
            '\\' => match chars.next() {
                Some('%') => part.push('%'),
                Some('\\') if parts.is_empty() => part.push('\\'),
                next => part.extend([c].into_iter().chain(next)),
            },
            _ => part.push(c),
        }
    }
    parts.push(part);
    let command = parts.remove(0);
    let input = Some(parts.join("\n")).filter(|input| !input.is_empty());
    (command, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" }))
}
