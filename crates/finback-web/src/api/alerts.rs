//! The endpoints for alerts, their routes and the mail server.

use super::bodies::WithEffect;
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{ADMIN, OPERATOR, VIEWER};
use finback_api::*;
use finback_core::RouteId;

type Changed = Result<WithEffect<AlertsStatus>, ApiError>;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/alerts", VIEWER, "Show the project's routes and its latest alerts", status),
        change("PUT /api/v1/alerts", ADMIN, "set alerts", "Set the project's routes and mail server", set),
        change(
            "POST /api/v1/alerts/test",
            OPERATOR,
            "test alerts",
            "Send a test over each route, and count them",
            test,
        ),
        read("GET /api/v1/alerts/settings", ADMIN, "Show the routes with their whole URLs", settings),
        change("POST /api/v1/alerts/routes", ADMIN, "add alert route", "Add a route", add_route),
        change("PUT /api/v1/alerts/routes/{id}", ADMIN, "change alert route", "Change a route", change_route),
        change(
            "DELETE /api/v1/alerts/routes/{id}",
            ADMIN,
            "delete alert route",
            "Delete a route",
            delete_route,
        ),
        change("PUT /api/v1/alerts/smtp", ADMIN, "set mail server", "Set the mail server", set_mail_server),
        change("DELETE /api/v1/alerts/smtp", ADMIN, "delete mail server", "Remove it", delete_mail_server),
    ]
}

async fn status(call: Call) -> Result<AlertsStatus, ApiError> {
    Ok(call.master.alerts.status().await?)
}

async fn set(call: Post<(), AlertsFile>) -> Changed {
    Ok(WithEffect(call.master.alerts.set(call.body.source).await?))
}

async fn test(call: Call<(), AlertsTest>) -> Result<usize, ApiError> {
    Ok(call.master.alerts.test(call.query).await?)
}

async fn settings(call: Call) -> Result<AlertSettings, ApiError> {
    Ok(call.master.alerts.settings().await?)
}

async fn add_route(call: Post<(), RouteSettings>) -> Changed {
    Ok(WithEffect(call.master.alerts.put_route(None, call.body).await?))
}

async fn change_route(call: Post<RouteId, RouteSettings>) -> Changed {
    Ok(WithEffect(call.master.alerts.put_route(Some(call.path), call.body).await?))
}

async fn delete_route(call: Call<RouteId>) -> Changed {
    Ok(WithEffect(call.master.alerts.delete_route(call.path).await?))
}

async fn set_mail_server(call: Post<(), MailSettings>) -> Changed {
    Ok(WithEffect(call.master.alerts.set_mail_server(Some(call.body)).await?))
}

async fn delete_mail_server(call: Call) -> Changed {
    Ok(WithEffect(call.master.alerts.set_mail_server(None).await?))
}
