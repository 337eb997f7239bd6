//! A workflow's events, each with what became of it.

use super::forms::{ButtonStyle, DialogButton, Form};
use super::links;
use super::widgets::*;
use crate::error::ApiError;
use crate::off_loop;
use finback_api::{EventDetails, EventStatus, EventsQuery};
use finback_core::{EventId, EventState};
use finback_master::Handle;
use maud::{Markup, html};

const PAGE: usize = 50;
const PAYLOAD_CHARS: usize = 20_000;

/// The query is that of the list, above which the `chosen` event is shown whole.
pub async fn list(
    master: &Handle,
    query: EventsQuery,
    chosen: Option<EventId>,
    may_replay: bool,
) -> Result<Markup, ApiError> {
    let EventsQuery { workflow, state, before, .. } = query.clone();
    let here = links::workflow(&workflow.unwrap_or_default());
    let mut events = master.events.list(EventsQuery { limit: Some(PAGE as u32 + 1), ..query }).await?;
    let from = |before: Option<EventId>| {
        let pairs = [
            ("view", Some("events".to_owned())),
            ("state", state.map(|it| it.to_string())),
            ("before", before.map(|it| it.to_string())),
        ];
        links::with_query(&here, pairs)
    };
    let older = (events.len() > PAGE).then(|| ("Older", from(Some(events[PAGE - 1].id))));
    events.truncate(PAGE);
    let details = match chosen {
        Some(id) => match master.events.details(id).await {
            Ok(event) => off_loop(move || details(&event, may_replay)).await?,
            Err(error) if error.is_not_found() => html! { p.banner { "That event is no longer kept." } },
            Err(error) => return Err(error.into()),
        },
        None => html! {},
    };
    let rows = html! { @for event in &events {
        tr id={ "event-" (event.id) } aria-current=[(chosen == Some(event.id)).then_some("true")] {
            td.main { a.name href=(links::event(&event.workflow, event.id)) data-soft="top" { (sentence(&event.subject)) } (outcome(event)) }
            td { (badge(event.state)) }
            td.wide { (relative(event.received_at)) }
            td.wide { .actions { @if may_replay { (replay(event, "replay", ButtonStyle::Small)) } } }
        }
    } };
    Ok(html! { .stack {
        (details)
        section.card {
            form.filters data-soft {
                input type="hidden" name="view" value="events";
                (choice("state", "Any state", state.map(EventState::as_str), EventState::ALL.iter().map(|it| it.as_str())))
            }
            @if events.is_empty() { (empty("There is no such event yet.", html! {})) } @else { (table(&["Event", "State", "-Received", "-"], rows)) }
            (pager(before.map(|_| ("Newest", from(None))), older))
        }
    } })
}

fn outcome(event: &EventStatus) -> Markup {
    html! { small {
        @if event.replay_of.is_some() { "Replayed. " }
        @if let Some(run) = event.run { "Run " a href=(links::run(run)) { (run) } }
        @if let Some(reason) = &event.reason { (prose(&sentence(&clipped(reason, 500)))) }
    } }
}

fn details(EventDetails { event, payload }: &EventDetails, may_replay: bool) -> Markup {
    let payload = serde_json::to_string_pretty(payload).unwrap_or_default();
    let content = html! {
        dl.facts {
            dt { "State" } dd { (badge(event.state)) " " (outcome(event)) }
            dt { "Received" } dd { (date_time(event.received_at)) }
            dt { "For" } dd { (event.scheduled_at) }
            dt { "Id" } dd { code { (event.id) } }
        }
        @if payload != "null" { h3 { "Payload" } pre.pane.padded #payload tabindex="0" { (clipped(&payload, PAYLOAD_CHARS)) } }
    };
    card(
        &sentence(&event.subject),
        html! { @if may_replay { (replay(event, "replay-chosen", ButtonStyle::Small)) } },
        content,
    )
}

fn replay(event: &EventStatus, kind: &str, style: ButtonStyle) -> Markup {
    let text = html! { p {
        "The workflow's latest version gets this event again, for the same scheduled time."
        @if event.run.is_some() { " It has started a run already, and may start another." }
    } };
    let form =
        Form::post(format!("/api/v1/events/{}/replay", event.id)).done("It is replayed as a new event.");
    let button = DialogButton::new(format!("{kind}-{}", event.id), "Replay", style);
    html! { @if event.state != EventState::Waiting { (button.dialog("Replay this event?", form.asking("Replay", ButtonStyle::Primary, text))) } }
}
