//! An alert as people read it.

use crate::runs::Logs;
use finback_api::LogQuery;
use finback_core::SecretString;
use finback_engine::{Alert, LogRef};
use finback_store::{AlertForm, StoredAlert};
use finback_workflow::alerts::{Destination, Event};
use finback_workflow::expression::{self, Escape, Reference, Scope, Template, Value};
use futures_util::TryStreamExt;
use std::collections::BTreeMap;

/// How many lines of a failed task's log an alert carries. They fit every chat service's limit.
const LAST_LINES: usize = 20;
const TAIL_BYTES: u64 = 3000;
/// Mail about a task's output carries the output itself, as cron's does.
const MAILED_OUTPUT_BYTES: u64 = 64 << 10;

pub type Secrets = BTreeMap<String, SecretString>;

pub struct Message<'a> {
    pub alert: &'a Alert,
    pub form: AlertForm,
    pub last_lines: String,
    /// The address of the run's page in the console, or of the workers' page.
    pub link: Option<String>,
}

impl<'a> Message<'a> {
    pub fn without_log(stored: &'a StoredAlert, console: Option<&str>) -> Self {
        let alert = &stored.alert;
        let page = match (alert.run, &alert.worker) {
            (Some(run), _) => format!("runs/{run}"),
            (None, Some(_)) => "workers".into(),
            (None, None) => String::new(),
        };
        let link = console.map(|console| format!("{console}{}/{page}", alert.project.path()));
        Self { alert, form: stored.progress.form, last_lines: String::new(), link }
    }

    pub async fn with_log(stored: &'a StoredAlert, console: Option<&str>, logs: &Logs) -> Self {
        let message = Self::without_log(stored, console);
        let Some(LogRef { run, task, attempt }) = &stored.alert.log else { return message };
        let is_whole =
            stored.alert.event == Event::Output && matches!(stored.alert.to, Destination::Email(_));
        let tail_bytes = Some(if is_whole { MAILED_OUTPUT_BYTES } else { TAIL_BYTES });
        let query =
            LogQuery { task: task.to_string(), attempt: Some(*attempt), tail_bytes, ..LogQuery::default() };
        // An alert without its log is better than none.
        let Ok(log) = logs.stream(*run, query).await else { return message };
        let bytes = log.try_collect::<Vec<_>>().await.unwrap_or_default().concat();
        let count = if is_whole { usize::MAX } else { LAST_LINES };
        Self { last_lines: last_lines(&String::from_utf8_lossy(&bytes), count), ..message }
    }

    pub fn summary(&self) -> String {
        self.alert.summary.replace(char::is_control, " ")
    }

    pub fn headline(&self) -> String {
        format!("Finback: {}", self.summary())
    }

    /// The text below the headline.
    pub fn body(&self) -> String {
        // Filters object to links and to what tasks print, so the shorter forms have neither.
        if self.form != AlertForm::Whole {
            return self.alert.run.map(|run| format!("see `finback status {run}`")).unwrap_or_default();
        }
        let details = self.alert.details.iter().chain(&self.link).cloned().collect::<Vec<_>>().join("\n");
        match self.alert.log.as_ref().filter(|_| !self.last_lines.is_empty()) {
            Some(log) => format!("{details}\n\nThe last lines of `{}`:\n{}", log.task, self.last_lines),
            None => details,
        }
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", self.headline(), self.body()).trim_end().to_owned()
    }
}

/// Gives the last lines as a terminal would have left them: a progress bar's last state, without colours.
fn last_lines(log: &str, count: usize) -> String {
    let shown = |line| console::strip_ansi_codes(str::rsplit(line, '\r').next().unwrap_or_default());
    let lines: Vec<_> = log.trim_end().lines().map(shown).collect();
    let text = lines[lines.len().saturating_sub(count)..].join("\n");
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

pub fn reveal(template: &Template, secrets: &Secrets, escape: Escape) -> Result<String, String> {
    struct OnlySecrets<'a>(&'a Secrets);

    impl Scope for OnlySecrets<'_> {
        fn get(&self, reference: &Reference) -> Result<Value, expression::Fault> {
            let Reference::Secret(name) = reference else {
                return Err("an alert can name only secrets".to_owned().into());
            };
            let secret = self.0.get(name).ok_or_else(|| {
                format!("there is no secret `{name}`; set it with `finback secret set {name}`")
            })?;
            Ok(secret.0.as_str().into())
        }
    }
    template.render(&OnlySecrets(secrets), escape).map_err(|fault| fault.to_string())
}
