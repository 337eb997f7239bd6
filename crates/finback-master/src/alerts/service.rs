//! What the API can do with alerts.

use super::message::{Secrets, reveal};
use super::relay::parse_certificate;
use crate::Error;
use crate::driver::EngineClient;
use crate::storage::{Storage, off_loop};
use finback_api::{AlertStatus, AlertsStatus};
use finback_engine::{Command, Reply};
use finback_store::StoredAlert;
use finback_workflow::alerts::{ClusterAlerts, Destination};
use finback_workflow::expression::Escape;
use std::sync::Arc;

pub struct Alerts {
    pub(crate) engine: EngineClient,
    pub(crate) storage: Arc<Storage>,
}

impl Alerts {
    pub async fn status(&self) -> Result<AlertsStatus, Error> {
        let ClusterAlerts { smtp, routes } =
            self.engine.query(|engine, _| engine.cluster_alerts().clone()).await?;
        let latest = self.storage.read(|reader| Ok(reader.latest_alerts(AlertsStatus::MAX_LATEST)?)).await?;
        let alerts = latest.into_iter().map(|StoredAlert { alert, state, tries, error, .. }| AlertStatus {
            at: alert.at,
            event: alert.event,
            summary: alert.summary,
            run: alert.run,
            to: alert.to.to_string(),
            state,
            tries,
            error,
        });
        Ok(AlertsStatus {
            routes: routes
                .into_iter()
                .map(|route| (route.to.to_string(), route.on.into_iter().collect()))
                .collect(),
            mail_server: smtp.map(|server| format!("{}:{}", server.host, server.port)),
            alerts: alerts.collect(),
        })
    }

    pub async fn set(&self, source: String) -> Result<AlertsStatus, Error> {
        let alerts =
            off_loop(move || finback_workflow::parse_alerts(&source).map_err(Error::Workflow)).await?;
        let secrets = self.engine.query(|engine, _| engine.secrets().clone()).await?;
        check_secrets(&alerts, &secrets).map_err(Error::Invalid)?;
        self.engine.execute(Command::SetAlerts(alerts)).await?;
        self.status().await.map_err(Error::after_change)
    }

    /// Raises a test over the cluster's routes, and over a stored workflow's. Returns how many messages that makes.
    pub async fn test(&self, workflow: Option<String>) -> Result<usize, Error> {
        match self.engine.execute(Command::TestAlerts { workflow }).await? {
            Reply::AlertsRaised(count) => Ok(count),
            other => unreachable!("expected a count of alerts, and got {other:?}"),
        }
    }

    /// How many alerts wait to be delivered.
    pub async fn pending(&self) -> Result<u32, Error> {
        self.storage.read(|reader| Ok(reader.pending_alerts()?)).await
    }
}

/// Checks that the secrets which the alerts name exist, and that the mail server's certificate can be read.
fn check_secrets(alerts: &ClusterAlerts, secrets: &Secrets) -> Result<(), String> {
    let hooks = alerts.routes.iter().flat_map(|route| match &route.to {
        Destination::Hook { url, signing_key, .. } => [Some(url), signing_key.as_ref()],
        Destination::Email(_) => [None, None],
    });
    let password =
        alerts.smtp.iter().filter_map(|server| server.login.as_ref().map(|(_, password)| password));
    for template in hooks.flatten().chain(password) {
        reveal(template, secrets, Escape::None)?;
    }
    if let Some(certificate) = alerts.smtp.as_ref().and_then(|server| server.certificate.as_ref()) {
        parse_certificate(certificate, secrets)?;
    }
    Ok(())
}
