//! The endpoints for events and for maintenance.

use super::bodies::{Created, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{Access, OPERATOR, VIEWER};
use finback_api::*;
use finback_core::EventId;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/events", VIEWER, "List events, newest first", list),
        read("GET /api/v1/events/{event}", VIEWER, "Show an event with its payload", show),
        change("POST /api/v1/events/{event}/replay", OPERATOR, "replay", "Make a new event of it", replay),
        read("GET /api/v1/maintenance", VIEWER, "Show whether new work is held", maintenance),
        change(
            "PUT /api/v1/maintenance",
            Access::Fleet,
            "maintenance",
            "Hold all new work, or let it go",
            set_maintenance,
        ),
    ]
}

async fn list(call: Call<(), EventsQuery>) -> Result<Vec<EventStatus>, ApiError> {
    Ok(call.master.events.list(call.query).await?)
}

async fn show(call: Call<EventId>) -> Result<EventDetails, ApiError> {
    Ok(call.master.events.details(call.path).await?)
}

async fn replay(call: Call<EventId>) -> Result<Created<EventStatus>, ApiError> {
    Ok(Created(call.master.events.replay(call.path, call.context.author()?).await?))
}

async fn maintenance(call: Call) -> Result<MaintenanceStatus, ApiError> {
    Ok(call.master.events.maintenance().await?)
}

async fn set_maintenance(
    call: Post<(), MaintenanceChange>,
) -> Result<WithEffect<MaintenanceStatus>, ApiError> {
    Ok(WithEffect(call.master.events.set_maintenance(call.body, call.context.author()?).await?))
}
