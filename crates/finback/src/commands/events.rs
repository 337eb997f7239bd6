//! Listing, showing and replaying events.

use crate::Exit;
use crate::client::Client;
use crate::ui::{self, printable};
use finback_api::{EventStatus, EventsQuery, RunsQuery};
use finback_core::{EventId, EventState};

#[derive(clap::Args)]
pub struct List {
    /// List only events of this workflow
    workflow: Option<String>,
    /// List only events in this state
    #[arg(long)]
    state: Option<EventState>,
    /// List at most this many [default: 50; all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Show {
    #[arg(value_parser = event_id)]
    event: EventId,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Replay {
    /// Each becomes a new event for the same scheduled time, which the workflow's latest version decides
    #[arg(required = true, value_name = "EVENT", value_parser = event_id)]
    events: Vec<EventId>,
    /// Print the new events as JSON
    #[arg(long)]
    json: bool,
}

fn event_id(text: &str) -> Result<EventId, String> {
    text.trim().parse().map_err(|error| format!("{error}; `finback events [WORKFLOW]` lists them"))
}

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let limit =
            self.limit.unwrap_or(if self.json { usize::MAX } else { RunsQuery::DEFAULT_PAGE as usize });
        let page_size = limit.saturating_add(1).min(RunsQuery::MAX_PAGE as usize);
        let mut query = EventsQuery {
            workflow: self.workflow,
            state: self.state,
            before: None,
            limit: Some(page_size as u32),
        };
        let mut events = client.events(&query).await?;
        let mut has_more = events.len() == page_size;
        while has_more && events.len() <= limit {
            query.before = events.last().map(|event| event.id);
            let page = client.events(&query).await?;
            has_more = page.len() == page_size;
            events.extend(page);
        }
        let row = |event: &EventStatus| {
            let [workflow, subject, outcome] =
                [&event.workflow, &event.subject, &outcome(event)].map(|it| printable(it).into_owned());
            [
                event.id.to_string(),
                workflow,
                ui::local_time(event.received_at),
                subject,
                event.state.to_string(),
                outcome,
            ]
        };
        let header = ["EVENT", "WORKFLOW", "RECEIVED", "WHAT", "STATE", "RUN OR REASON"];
        ui::list(&events[..limit.min(events.len())], self.json, "no events", header, row)?;
        if events.len() > limit {
            ui::note("there are older events; see them with a higher --limit");
        }
        Ok(())
    }
}

impl Show {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let details = client.event(self.event).await?;
        if self.json {
            return Ok(ui::print_json(&details)?);
        }
        let event = &details.event;
        let replay =
            event.replay_of.map(|earlier| format!(", as a replay of event {earlier}")).unwrap_or_default();
        ui::print(headline(event))?;
        ui::print(format_args!(
            "received {}, for {}{replay}",
            ui::local_time(event.received_at),
            event.scheduled_at
        ))?;
        Ok(ui::print(ui::printable_lines(&serde_json::to_string_pretty(&details.payload)?))?)
    }
}

impl Replay {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let mut replayed = Vec::new();
        for id in self.events {
            let event = client.replay(id).await?;
            if !self.json {
                ui::print(headline(&event))?;
            }
            replayed.push(event);
        }
        if self.json {
            ui::print_json(&replayed)?;
        }
        Ok(if replayed.iter().any(|event| event.reason.is_some()) {
            Exit::Unsuccessful
        } else {
            Exit::Success
        })
    }
}

fn outcome(event: &EventStatus) -> String {
    event.run.map(|run| run.to_string()).or(event.reason.clone()).unwrap_or_default()
}

fn headline(event: &EventStatus) -> String {
    let outcome = match event.state {
        EventState::Waiting => "waits to start a run".into(),
        EventState::Started => format!("has started run {}", outcome(event)),
        state => format!("has started no run ({state}): {}", outcome(event)),
    };
    printable(&format!("event {} of {}, {}, {outcome}", event.id, event.workflow, event.subject)).into()
}
