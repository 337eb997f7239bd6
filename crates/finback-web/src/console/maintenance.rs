//! The banner that every page has during maintenance, and the button that begins or ends it.

use super::forms::{ButtonStyle, DialogButton, Form, optional_field};
use super::widgets::*;
use finback_api::MaintenanceStatus;
use maud::{Markup, html};
use serde_json::json;

pub fn banner(status: &MaintenanceStatus) -> Markup {
    html! {
        p.banner #maintenance { (icon("paused")) span {
            b { "Maintenance" }
            @if let Some(user) = &status.by { " by " (user) }
            @if let Some(since) = status.since { " since " (date_time(since)) }
            @if let Some(note) = &status.note { ": " (clipped(note, 200)) }
            ". New work is held: " (count(status.runs_queued, "run")) " and " (count(status.events_waiting, "event"))
            ", with " (count(status.runs_under_way, "run")) " still under way."
        } }
    }
}

pub fn button(is_on: bool) -> Markup {
    let form = Form::new("PUT", "/api/v1/maintenance").body(json!({"on": !is_on}));
    if is_on {
        return form.button("End maintenance", Some("start"), ButtonStyle::Primary);
    }
    let fields = html! {
        p { "Runs that are under way go on. All new runs, firings and events wait until you end it." }
        (optional_field("Note", "note", None, Some("Optional. Every page shows it.")))
    };
    let button = DialogButton::new("begin-maintenance", "Maintenance", ButtonStyle::Ordinary).icon("pause");
    button.dialog("Hold all new work?", form.asking("Begin maintenance", ButtonStyle::Danger, fields))
}
