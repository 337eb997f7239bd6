//! The routes of events and of maintenance.

use super::stored::Reply;
use super::{Client, with_query};
use finback_api::{EventDetails, EventStatus, EventsQuery, MaintenanceChange, MaintenanceStatus};
use finback_core::EventId;

impl Client {
    pub async fn events(&self, query: &EventsQuery) -> Reply<Vec<EventStatus>> {
        self.read(&with_query("events", query)).await
    }

    pub async fn event(&self, id: EventId) -> Reply<EventDetails> {
        self.read(&format!("events/{id}")).await
    }

    pub async fn replay(&self, id: EventId) -> Reply<EventStatus> {
        self.post(&format!("events/{id}/replay"), "").await
    }

    pub async fn maintenance(&self) -> Reply<MaintenanceStatus> {
        self.read("maintenance").await
    }

    pub async fn set_maintenance(&self, change: &MaintenanceChange) -> Reply<MaintenanceStatus> {
        self.put("maintenance", change).await
    }
}
