//! Turns a crontab into workflow files that do what cron did.

mod background;
mod environment;
mod job;

pub use environment::load_environment;

use crate::alerts::is_address;
use crate::expression::Template;
use crate::problem::quoted;
use crate::schedule::{time_zone, zone_warning};
use crate::yaml::{is_special, scalar};
use crate::{Variables, check_value, is_variable_name};
use job::Job;
use std::collections::HashSet;

const DEFAULT_SHELL: &str = "/bin/sh";
const DEFAULT_PATH: &str = "/usr/bin:/bin";
const MAX_PROGRAM_CHARS: usize = 40;

/// Where a crontab comes from.
pub struct Origin<'a> {
    /// What the workflows' names start with.
    pub prefix: &'a str,
    /// The worker that the jobs stay on.
    pub machine: &'a str,
    /// The crontab's user, or `None` if each of its lines names a user.
    pub owner: Option<&'a str>,
    pub timezone: &'a str,
    /// The variables that cron gives every job on that machine, from [`inherit`].
    pub environment: &'a Variables,
}

/// What has become of one line of a crontab.
#[derive(Debug, PartialEq)]
pub enum Conversion {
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
    /// The zone of the jobs that follow. It is `None` after a `CRON_TZ` that names no zone, since those jobs would
    /// run at the wrong time.
    timezone: Option<String>,
    mail_to: Vec<String>,
    names: HashSet<String>,
    /// The comment on the line before.
    comment: Option<&'a str>,
}

/// Takes the variables that [`load_environment`] has read, and returns those that reach a job, with remarks on them.
pub fn inherit(loaded: Variables) -> (Variables, Vec<String>) {
    let mut inherited = Variables::new();
    let mut remarks = Vec::new();
    for (name, value) in loaded {
        match name.as_str() {
            "PATH" if value != DEFAULT_PATH => remarks.push(format!(
                "cron sets PATH={DEFAULT_PATH} over the machine's; if yours runs with -P, start the crontab with PATH={value}"
            )),
            // Cron sets these itself.
            "PATH" | "SHELL" | "HOME" | "LOGNAME" => {}
            _ if value.contains('\r') => remarks.push(format!(
                "{name} is left out, since it holds a carriage return; save its file with Unix line ends"
            )),
            _ => match check_variable(&name, &value) {
                Ok(()) => {
                    if let Some(remark) = secret_remark(&name, &value) {
                        remarks.push(remark);
                    }
                    if value.ends_with([' ', '\t']) {
                        remarks.push(format!("as in cron, {name} keeps the blanks at its end, and any quote before them"));
                    }
                    inherited.insert(name, value);
                }
                Err(why) => remarks.push(format!("{why}, so it is left out")),
            },
        }
    }
    (inherited, remarks)
}

/// Imports a crontab, and returns what became of each line, with the line's number.
pub fn import<'a>(text: &'a str, origin: &'a Origin) -> Vec<(usize, Conversion)> {
    let mut env = origin.environment.clone();
    env.insert("SHELL".into(), DEFAULT_SHELL.into());
    env.insert("PATH".into(), DEFAULT_PATH.into());
    let mut importer = Importer {
        origin,
        env,
        timezone: Some(origin.timezone.into()),
        mail_to: Vec::new(),
        names: HashSet::new(),
        comment: None,
    };
    let mut conversions = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let line = line.trim_start();
        let mut emit = |conversion| conversions.push((number, conversion));
        let done = match line.split_once('=') {
            _ if line.trim_end().contains('\r') => {
                Err("it holds a carriage return; save the file with Unix line ends".into())
            }
            _ if line.is_empty() || line.starts_with('#') => Ok(()),
            _ if line.contains(['\0', '\r']) => Err("it holds a NUL or a carriage return".into()),
            Some((name, value)) if !name.trim_end().contains(char::is_whitespace) => {
                importer.set(unquote(name), unquote(value), &mut emit)
            }
            _ => importer.job(line, &mut emit),
        };
        if let Err(why) = done {
            emit(Conversion::Left(why));
        }
        // The column titles that `crontab -e` leaves describe no job.
        let comment = line.strip_prefix('#').map(|text| text.trim_matches(['#', ' ', '\t']));
        importer.comment =
            comment.filter(|text| text.starts_with(char::is_alphabetic) && !text.contains(" dow"));
    }
    conversions
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn check_variable(name: &str, value: &str) -> Result<(), String> {
    if !is_variable_name(name) || name.starts_with("FINBACK_") {
        return Err(format!("{} cannot be the name of a task's variable", quoted(name)));
    }
    check_value(value).map_err(|why| format!("the value of {} {why}", quoted(name)))
}

fn secret_remark(name: &str, value: &str) -> Option<String> {
    let has_secret_name = ["PASS", "TOKEN", "SECRET", "KEY"].iter().any(|part| name.contains(part));
    let is_url_with_login = value.contains("://") && value.contains('@');
    (has_secret_name || is_url_with_login).then(|| {
        format!("if {name} is a secret, move it from the files to `finback secret set {name}` and `secrets`")
    })
}

impl Importer<'_> {
    fn set(&mut self, name: &str, value: &str, emit: &mut impl FnMut(Conversion)) -> Result<(), String> {
        match name {
            "CRON_TZ" => return self.set_timezone(value, emit),
            "MAILTO" => return self.set_mail_to(value, emit),
            "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                return Err("mail takes its sender and form from `finback alerts set`".into());
            }
            "RANDOM_DELAY" | "START_HOURS_RANGE" => {
                return Err("jobs start on time; `delay` adds a fixed pause".into());
            }
            _ => check_variable(name, value)?,
        }
        if name == "TZ" {
            emit(Conversion::Remark(
                "as in cron, TZ is what the jobs see, and does not move their times".into(),
            ));
        } else if let Some(remark) = secret_remark(name, value) {
            emit(Conversion::Remark(remark));
        } else if value.contains('$') {
            emit(Conversion::Remark("as in cron, `$` in this value is not expanded".into()));
        }
        self.env.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    fn set_timezone(&mut self, value: &str, emit: &mut impl FnMut(Conversion)) -> Result<(), String> {
        let name = if value.is_empty() { self.origin.timezone } else { value };
        emit(Conversion::Remark(
            "CRON_TZ sets the schedules' zone, as in cronie; Debian's cron ignores it".into(),
        ));
        self.timezone = None;
        time_zone(name)?;
        if let Some(warning) = zone_warning(name) {
            emit(Conversion::Remark(warning));
        }
        self.timezone = Some(name.to_owned());
        Ok(())
    }

    fn set_mail_to(&mut self, value: &str, emit: &mut impl FnMut(Conversion)) -> Result<(), String> {
        let given = value.split([',', ' ']).filter(|address| !address.is_empty());
        let full =
            |to: &str| if to.contains('@') { to.to_owned() } else { format!("{to}@{}", self.origin.machine) };
        let (good, bad): (Vec<_>, Vec<_>) = given.map(full).partition(|address| is_address(address));
        if !good.is_empty() {
            emit(Conversion::Remark(format!(
                "mail goes to {}, once `finback alerts set` names a mail server",
                good.join(", ")
            )));
        }
        self.mail_to = good;
        bad.first().map_or(Ok(()), |bad| Err(format!("{} is not an address", quoted(bad))))
    }

    fn job(&mut self, line: &str, emit: &mut impl FnMut(Conversion)) -> Result<(), String> {
        let job = Job::parse(line, self.origin.owner)?;
        let timezone = self.timezone.clone().ok_or("the CRON_TZ above it names no time zone")?;
        if let Some(program) = background::daemon_starter(&job.command) {
            return Err(format!(
                "{} leaves a daemon behind, which would be stopped when the task ends; \
                 run it in the foreground, or under a service manager",
                quoted(program)
            ));
        }
        let name = self.name_for(&job.command);
        let text = self.workflow_text(&name, &job, &timezone);
        crate::parse(&text, &name, &[]).map_err(|problems| problems[0].message.clone())?;
        emit(Conversion::Workflow(name, text));
        Ok(())
    }

    fn workflow_text(&self, name: &str, job: &Job, timezone: &str) -> String {
        let mut lines = vec![format!("name: {}", scalar(name))];
        if let Some(comment) = self.comment.filter(|text| check_value(text).is_ok()) {
            lines.push(format!("description: {}", scalar(comment)));
        }
        lines.push(format!("schedule:\n  cron: \"{}\"\n  timezone: {}", job.rule, scalar(timezone)));
        if job.flags.is_single {
            lines.push("  overlap: skip # as with cron's -s".into());
        } else {
            lines.push("  overlap: allow # as in cron; `skip` keeps runs apart".into());
        }
        lines.push("  missed: skip # as in cron; `latest` catches up after an outage".into());
        if !self.mail_to.is_empty() {
            let addresses: Vec<_> = self.mail_to.iter().map(|address| scalar(address)).collect();
            let events = if job.flags.mails_only_failures { "failure" } else { "failure, output" };
            lines.push(format!("alerts:\n  - email: [{}]\n    on: [{events}]", addresses.join(", ")));
        }

        let shell = self.env.get("SHELL").map_or(DEFAULT_SHELL, String::as_str);
        let home =
            self.env.get("HOME").map_or("~".into(), |home| Template::literal(home).source().to_owned());
        lines.push(format!("tasks:\n  job:\n    on: {{worker: {}}}", scalar(self.origin.machine)));
        lines.push(format!("    user: {}\n    dir: {}", scalar(job.user), scalar(&home)));
        lines.push(
            "    # The first shell waits for what the job leaves in the background, which cron let run."
                .into(),
        );
        lines.push(format!(
            "    shell: [/bin/sh, -c, '{}', {}, -c]",
            background::WAIT_FOR_ALL,
            scalar(shell)
        ));
        lines.push("    env:".into());
        let mut env = self.env.clone();
        env.insert("LOGNAME".into(), job.user.into());
        for (name, value) in env {
            lines.push(format!("      {}: {}", scalar(&name), scalar(Template::literal(&value).source())));
        }

        let script = background::script(job, shell);
        if script.contains("{{") {
            lines.push("    verbatim: true".into());
        }
        if script.contains(|c: char| is_special(c) && !matches!(c, '\n' | '\t')) {
            lines.push(format!("    run: {}", scalar(&script)));
        } else {
            lines.push("    run: |-".into());
            lines.extend(script.lines().map(|line| format!("      {line}")));
        }
        lines.join("\n") + "\n"
    }

    /// Makes a unique name for a job's workflow from the last program or script that the command names by a path, or
    /// else from its first word.
    fn name_for(&mut self, command: &str) -> String {
        let words: Vec<_> = command.split(['>', '#']).next().unwrap_or_default().split_whitespace().collect();
        let path = words
            .iter()
            .rev()
            .find(|word| word.trim_end_matches([';', '/']).contains('/') && !word.contains("://"));
        let word =
            path.or(words.first()).and_then(|word| word.trim_end_matches([';', '/']).rsplit('/').next());
        let word = word.unwrap_or_default().trim_end_matches(".sh").trim_end_matches(".py");
        let stem =
            format!("{}-{}", self.origin.prefix, word.chars().take(MAX_PROGRAM_CHARS).collect::<String>());
        let parts: Vec<_> =
            stem.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|part| !part.is_empty()).collect();
        let stem = parts.join("-");
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }
}
