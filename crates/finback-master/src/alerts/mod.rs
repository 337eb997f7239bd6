//! Setting the cluster's alerts, and delivering those that the engine has raised.

mod courier;
mod digest;
mod hooks;
mod mail;
mod message;
mod pacer;
mod relay;
mod replies;
mod retry;

pub(crate) use courier::deliver;

use crate::storage::off_loop;
use crate::{Error, Handle};
use finback_api::{AlertStatus, AlertsStatus};
use finback_store::StoredAlert;
use finback_workflow::alerts::{ClusterAlerts, Destination};

impl Handle {
    pub async fn alerts(&self) -> Result<AlertsStatus, Error> {
        let ClusterAlerts { smtp, routes } =
            self.with_engine(|engine, _| engine.cluster_alerts().clone()).await?;
        let latest =
            self.shared.storage.read(|reader| Ok(reader.latest_alerts(AlertsStatus::MAX_LATEST)?)).await?;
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

    pub async fn set_alerts(&self, source: String) -> Result<AlertsStatus, Error> {
        let alerts =
            off_loop(move || finback_workflow::parse_alerts(&source).map_err(Error::Workflow)).await?;
        let set = move |engine: &mut finback_engine::Engine, _| {
            let hooks = alerts.routes.iter().flat_map(|route| match &route.to {
                Destination::Hook { url, signing_key, .. } => [Some(url), signing_key.as_ref()],
                Destination::Email(_) => [None, None],
            });
            let password =
                alerts.smtp.iter().filter_map(|server| server.login.as_ref().map(|(_, password)| password));
            for template in hooks.flatten().chain(password) {
                message::reveal(template, engine.secrets(), finback_workflow::expression::Escape::None)?;
            }
            if let Some(certificate) = alerts.smtp.as_ref().and_then(|server| server.certificate.as_ref()) {
                relay::parse_certificate(certificate, engine.secrets())?;
            }
            engine.set_cluster_alerts(alerts);
            Ok(())
        };
        self.decide(set).await?.map_err(Error::Invalid)?;
        self.alerts().await
    }

    /// Raises a test over the cluster's routes, and over a stored workflow's. Returns how many messages that makes.
    pub async fn test_alerts(&self, workflow: Option<String>) -> Result<usize, Error> {
        let own = match workflow {
            Some(name) => self.definition(&name).await?.workflow.alerts.clone(),
            None => Vec::new(),
        };
        match self.decide(move |engine, now| engine.test_alerts(&own, now)).await? {
            0 => Err(Error::Conflict("no alerts are set; see `finback alerts set --help`".into())),
            count => Ok(count),
        }
    }
}
