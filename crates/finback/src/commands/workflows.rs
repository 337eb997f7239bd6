//! Listing, showing, pausing and deleting stored workflows.

use super::calendar;
use crate::client::Client;
use crate::ui::{self, Channel, printable, shell_word, starts, summary};
use finback_api::{Skipped, WorkflowStatus, WorkflowsQuery, short_commit};
use std::io::{IsTerminal, Write};

const VERSIONS_SHOWN: usize = 5;
const SKIPS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct List {
    /// Only those with this tag; repeat it for those that have several
    #[arg(long, value_name = "TAG")]
    tag: Vec<String>,
    /// Only those with this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Show {
    /// A stored workflow
    name: String,
    /// Print its file as it was applied
    #[arg(long)]
    source: bool,
    /// Print this version's file
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Names {
    /// Stored workflows
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    workflows: Names,
    /// Do not ask, even if other workflows or runs need it
    #[arg(long, short = 'y')]
    yes: bool,
}

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let header = ["WORKFLOW", "VERSION", "STARTS", "NEXT", "LAST RUN", "STARTED", "NOTE"];
        let is_filtered = !self.tag.is_empty() || self.owner.is_some();
        Ok(ui::list(
            &client.workflows(&WorkflowsQuery { tag: self.tag, owner: self.owner }).await?,
            self.json,
            if is_filtered {
                "no workflow matches"
            } else {
                "no stored workflows; `finback apply FILE` stores one"
            },
            header,
            row,
        )?)
    }
}

fn row(workflow: &WorkflowStatus) -> [String; 7] {
    let WorkflowStatus { schedules, triggers, last_run, .. } = workflow;
    let next = workflow.next_firing().map(ui::local_time);
    let schedules = schedules.iter().map(|schedule| format!("{} ({})", schedule.rule, schedule.timezone));
    let ways: Vec<_> = schedules.chain(triggers.iter().map(|trigger| starts::brief(&trigger.on))).collect();
    let is_recent = |skipped: &&Skipped| last_run.as_ref().is_none_or(|run| run.created_at <= skipped.last);
    let note = match (workflow.owed, workflow.skipped.last().filter(is_recent)) {
        (0, _) if workflow.events_waiting > 0 => {
            Some(format!("{} waiting", ui::count(workflow.events_waiting, "event")))
        }
        (0, _) if workflow.periods_waiting > 0 => {
            Some(format!("{} waiting", ui::count(workflow.periods_waiting, "period")))
        }
        (0, skipped) => skipped.map(|skipped| format!("skipped {}", firings(skipped))),
        (owed, _) => Some(format!("{} waiting", ui::count(owed, "firing"))),
    };
    [
        printable(&workflow.name).into(),
        workflow.version.to_string(),
        printable(&finback_workflow::some_of(&ways, 2, ways.len())).into(),
        if workflow.paused {
            "paused".into()
        } else if workflow.triggers_off && workflow.starts_by_itself() {
            "off".into()
        } else {
            next.unwrap_or_default()
        },
        last_run
            .as_ref()
            .map(|run| format!("{} {}", run.id, Channel::Stdout.run_style(run.state).apply_to(run.state)))
            .unwrap_or_default(),
        last_run.as_ref().map(|run| ui::local_time(run.created_at)).unwrap_or_default(),
        note.unwrap_or_default(),
    ]
}

fn firings(skipped: &Skipped) -> String {
    skipped.count.map_or("many firings".into(), |count| ui::count(count, "firing"))
}

impl Show {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let workflow = client.workflow(&self.name).await?;
        if self.source || self.version.is_some() {
            let version = client.version(&self.name, self.version.unwrap_or(workflow.version)).await?;
            if self.json {
                ui::print_json(&version)?;
            } else {
                std::io::stdout().write_all(version.source.as_bytes())?;
            }
            return Ok(());
        }
        if self.json {
            return Ok(ui::print_json(&workflow)?);
        }
        let name = console::style(printable(&workflow.name)).bold();
        let mut lines =
            vec![format!("{name}, version {}, {}", workflow.version, ui::count(workflow.tasks, "task"))];
        if let Some(description) = &workflow.description {
            lines.push(ui::printable_lines(description));
        }
        if !workflow.tags.is_empty() {
            lines.push(
                printable(&format!("tags: {}", Vec::from_iter(workflow.tags.clone()).join(", "))).into(),
            );
        }
        lines.extend(workflow.owner.iter().map(|owner| format!("owner: {}", printable(owner))));
        lines.extend(
            workflow
                .origin
                .iter()
                .map(|it| format!("from {} in {}", printable(&it.path), printable(&it.source))),
        );
        lines.extend(workflow.params.iter().map(|(name, default)| match default {
            Some(default) => format!("parameter {name}={}", printable(default)),
            None => format!("parameter {name}, required"),
        }));
        lines.extend(starts::lines(&workflow));
        if !workflow.schedules.is_empty() || workflow.follows_others() {
            lines.extend(calendar::brief(client, &self.name).await?);
        }
        for skipped in workflow.skipped.iter().rev().take(SKIPS_SHOWN) {
            let Skipped { first, last, reason, .. } = skipped;
            let from = ui::local_time(*first);
            let until = if first == last { String::new() } else { format!(" to {}", ui::local_time(*last)) };
            lines.push(format!("skipped {}, {from}{until}: {}", firings(skipped), printable(reason)));
        }
        if workflow.skipped.len() > SKIPS_SHOWN {
            let skips = ui::count(workflow.skipped.len() - SKIPS_SHOWN, "earlier skip");
            lines.push(format!("and {skips}; see them with --json"));
        }
        if let Some(run) = &workflow.last_run {
            lines.push(format!("last run: {}", summary::headline(run, Channel::Stdout)));
        }
        let versions = client.versions(&self.name).await?;
        lines.extend(versions.iter().take(VERSIONS_SHOWN).map(|it| {
            let by = it.by.as_ref().map(|user| format!(" by {}", printable(user))).unwrap_or_default();
            let commit = it
                .commit
                .as_ref()
                .map(|commit| format!(", from the commit {}", printable(&short_commit(commit))))
                .unwrap_or_default();
            format!("version {} applied {}{by}{commit}", it.number, ui::local_time(it.applied_at))
        }));
        if versions.len() > VERSIONS_SHOWN {
            let earlier = ui::count(versions.len() - VERSIONS_SHOWN, "earlier version");
            lines.push(format!("and {earlier}; print one with --version N"));
        }
        lines.push(format!(
            "to see its runs: finback runs --workflow {}{}",
            shell_word(&self.name),
            client.project_option()
        ));
        Ok(ui::print(lines.join("\n"))?)
    }
}

impl Names {
    pub async fn set_paused(self, paused: bool, client: &Client) -> anyhow::Result<()> {
        for name in self.names {
            let workflow = client.set_paused(&name, paused).await?;
            let mut parts: Vec<_> = workflow
                .schedules
                .iter()
                .map(|schedule| starts::schedule_line(schedule, paused || workflow.triggers_off))
                .collect();
            if workflow.triggers_off && workflow.starts_by_itself() {
                parts.push(starts::TRIGGERS_OFF.into());
            } else if !workflow.triggers.is_empty() {
                parts.push(
                    if paused { "its events wait until it is resumed" } else { "its events start runs" }
                        .into(),
                );
            }
            let line =
                if parts.is_empty() { "it has no schedule and no trigger".into() } else { parts.join("; ") };
            ui::print(format_args!("{}: {line}", printable(&name)))?;
        }
        Ok(())
    }
}

impl Delete {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let names = &self.workflows.names;
        for name in names {
            let mut dependants = client.dependants(name).await?;
            dependants.callers.retain(|other| !names.contains(other));
            dependants.waiters.retain(|other| !names.contains(other));
            dependants.followers.retain(|other| !names.contains(other));
            let warnings = dependants.warnings();
            for warning in &warnings {
                ui::note(format_args!("warning: {}: {}", printable(name), printable(warning)));
            }
            if !warnings.is_empty()
                && !self.yes
                && !confirm(&format!("Delete {} all the same?", printable(name)))?
            {
                anyhow::bail!("{} was not deleted", printable(name));
            }
            client.delete_workflow(name).await?;
            ui::print(format_args!("deleted {}; its runs stay", printable(name)))?;
        }
        Ok(())
    }
}

/// Asks a yes-or-no question. Without a terminal the answer is yes, since a script has already said what it wants.
fn confirm(question: &str) -> std::io::Result<bool> {
    let terminal = console::Term::stderr();
    if !(std::io::stdin().is_terminal() && terminal.is_term()) {
        return Ok(true);
    }
    terminal.write_str(&format!("{question} [y/N] "))?;
    Ok(matches!(terminal.read_line()?.trim().to_lowercase().as_str(), "y" | "yes"))
}
