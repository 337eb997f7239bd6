//! An alert as people read it.

use crate::Handle;
use finback_engine::{Alert, LogRef};
use finback_protocol::Hidden;
use finback_protocol::api::LogQuery;
use finback_workflow::alerts::{Destination, Event};
use finback_workflow::expression::{self, Escape, Reference, Scope, Template, Value};
use futures_util::TryStreamExt;
use std::collections::BTreeMap;

/// Of a failed task's log. It fits every chat service's limit.
const LAST_LINES: usize = 20;
const TAIL_BYTES: u64 = 3000;
/// Mail about output carries that, as cron's does.
const MAILED_OUTPUT_BYTES: u64 = 64 << 10;

pub type Secrets = BTreeMap<String, Hidden>;

pub enum Fault {
    Passing(String),
    /// The same message is likely to be refused again.
    Refused(String),
}

pub struct Message<'a> {
    pub alert: &'a Alert,
    pub last_lines: String,
    /// To the run's page, or the workers'.
    pub link: Option<String>,
}

impl<'a> Message<'a> {
    pub async fn of(alert: &'a Alert, handle: &Handle) -> Self {
        let is_whole = alert.event == Event::Output && matches!(alert.to, Destination::Email(_));
        let mut bytes = Vec::new();
        if let Some(LogRef { run, task, attempt }) = &alert.log {
            let tail_bytes = Some(if is_whole { MAILED_OUTPUT_BYTES } else { TAIL_BYTES });
            let query = LogQuery {
                task: task.to_string(),
                attempt: Some(*attempt),
                tail_bytes,
                ..LogQuery::default()
            };
            // An alert without its log is better than none.
            if let Ok(log) = handle.log(*run, query).await {
                bytes = log.try_collect::<Vec<_>>().await.unwrap_or_default().concat();
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        // As a terminal would have left them: a progress bar's last state, without colours.
        let lines: Vec<_> = text
            .trim_end()
            .lines()
            .map(|line| console::strip_ansi_codes(line.rsplit('\r').next().unwrap_or_default()))
            .collect();
        let first = if is_whole { 0 } else { lines.len().saturating_sub(LAST_LINES) };
        let page =
            alert.run.map(|run| format!("runs/{run}")).or(alert.worker.as_ref().map(|_| "workers".into()));
        Self {
            alert,
            link: handle
                .shared
                .console
                .get()
                .map(|console| format!("{console}/{}", page.unwrap_or_default())),
            last_lines: lines[first..]
                .join("\n")
                .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), ""),
        }
    }

    pub fn headline(&self) -> String {
        format!("Finback: {}", self.alert.summary.replace(char::is_control, " "))
    }

    /// All but the headline.
    pub fn body(&self) -> String {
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
