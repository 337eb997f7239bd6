//! What the API can do with alerts.

use super::message::{Secrets, reveal};
use super::relay::parse_certificate;
use super::{labels, settings};
use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop};
use crate::{Error, Performed};
use finback_api::{
    AlertSettings, AlertStatus, AlertsStatus, AlertsTest, ClusterRoute, MailSettings, RouteSettings,
};
use finback_core::RouteId;
use finback_engine::{Command, Reply};
use finback_store::StoredAlert;
use finback_workflow::alerts::{ClusterAlerts, Destination};
use finback_workflow::expression::Escape;
use std::sync::Arc;
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Alerts {
    scope: Arc<Scope>,
    engine: EngineClient,
    storage: Arc<Storage>,
    /// Held from reading the settings until their change is stored.
    editing: Arc<Mutex<()>>,
}

impl Alerts {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    pub(crate) fn new(engine: EngineClient, storage: Arc<Storage>, scope: Arc<Scope>) -> Self {
        Self { engine, storage, scope, editing: Arc::default() }
    }

    pub async fn status(&self) -> Result<AlertsStatus, Error> {
        let ClusterAlerts { smtp, routes } = self.present().await?;
        let project = self.scope.project.clone();
        let latest = self
            .storage
            .read(move |reader| Ok(reader.latest_alerts(&project, AlertsStatus::MAX_LATEST)?))
            .await?;
        let destinations = routes.iter().map(|route| &route.to).chain(latest.iter().map(|it| &it.alert.to));
        let mut route_labels = labels(&destinations.collect::<Vec<_>>());
        let alert_labels = route_labels.split_off(routes.len());
        let describe = |(StoredAlert { alert, state, tries, error, .. }, to)| AlertStatus {
            at: alert.at,
            event: alert.event,
            summary: alert.summary,
            run: alert.run,
            to,
            state,
            tries,
            error,
        };
        let events = routes.into_iter().map(|route| route.on.into_iter().collect());
        Ok(AlertsStatus {
            routes: route_labels.into_iter().zip(events).collect(),
            mail_server: smtp.map(|server| format!("{}:{}", server.host, server.port)),
            alerts: latest.into_iter().zip(alert_labels).map(describe).collect(),
        })
    }

    pub async fn settings(&self) -> Result<AlertSettings, Error> {
        Ok(settings::of(&self.present().await?))
    }

    pub async fn set(&self, source: String) -> Result<Performed<AlertsStatus>, Error> {
        let alerts =
            off_loop(move || finback_workflow::parse_alerts(&source).map_err(Error::Workflow)).await?;
        let _editing = self.editing.lock().await;
        self.store(&alerts, alerts.clone()).await
    }

    /// Adds a route, or puts it in the place of the one that it `replaces`.
    pub async fn put_route(
        &self,
        replaces: Option<RouteId>,
        settings: RouteSettings,
    ) -> Result<Performed<AlertsStatus>, Error> {
        if settings.on.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Invalid("choose at least one event for the route".into()));
        }
        self.edit(|all| {
            match replaces {
                Some(id) => {
                    let index = index_of(all, id)?;
                    all.routes[index].settings = settings;
                }
                None => all.routes.push(ClusterRoute { id: RouteId::from_bits(0), settings }),
            }
            Ok(())
        })
        .await
    }

    pub async fn delete_route(&self, id: RouteId) -> Result<Performed<AlertsStatus>, Error> {
        self.edit(|all| {
            all.routes.remove(index_of(all, id)?);
            Ok(())
        })
        .await
    }

    pub async fn set_mail_server(
        &self,
        smtp: Option<MailSettings>,
    ) -> Result<Performed<AlertsStatus>, Error> {
        self.edit(|all| {
            all.smtp = smtp;
            Ok(())
        })
        .await
    }

    /// Raises a test, and returns how many messages that makes.
    pub async fn test(&self, AlertsTest { workflow, route }: AlertsTest) -> Result<usize, Error> {
        let route = route.map(|index| index as usize);
        match self
            .engine
            .execute(Command::TestAlerts { project: self.scope.project.clone(), workflow, route })
            .await?
            .value
        {
            Reply::AlertsRaised(count) => Ok(count),
            other => unreachable!("expected a count of alerts, and got {other:?}"),
        }
    }

    /// How many alerts wait to be delivered.
    pub async fn pending(&self) -> Result<u32, Error> {
        let project = self.scope.narrowed_to().cloned();
        self.storage.read(move |reader| Ok(reader.pending_alerts(project.as_ref())?)).await
    }

    async fn present(&self) -> Result<ClusterAlerts, Error> {
        let project = self.scope.project.clone();
        self.engine.query(move |engine, _| engine.alerts(&project).clone()).await
    }

    async fn edit(
        &self,
        change: impl FnOnce(&mut AlertSettings) -> Result<(), Error>,
    ) -> Result<Performed<AlertsStatus>, Error> {
        let _editing = self.editing.lock().await;
        let before = self.present().await?;
        let mut all = settings::of(&before);
        change(&mut all)?;
        let alerts = settings::parse(&all)?;
        // A route whose secret has been deleted must not keep the others from being changed.
        let changed = ClusterAlerts {
            smtp: alerts.smtp.clone().filter(|_| alerts.smtp != before.smtp),
            routes: alerts.routes.iter().filter(|route| !before.routes.contains(route)).cloned().collect(),
        };
        self.store(&changed, alerts).await
    }

    /// Stores the alerts, if the secrets of their `changed` part exist.
    async fn store(
        &self,
        changed: &ClusterAlerts,
        alerts: ClusterAlerts,
    ) -> Result<Performed<AlertsStatus>, Error> {
        let project = self.scope.project.clone();
        let secrets = self.engine.query(move |engine, _| engine.secrets(&project).clone()).await?;
        check_secrets(changed, &secrets).map_err(Error::Invalid)?;
        let performed = self.engine.execute(Command::SetAlerts(self.scope.project.clone(), alerts)).await?;
        let status = self.status().await.map_err(Error::after_change)?;
        Ok(performed.map(|_| status))
    }
}

fn index_of(all: &AlertSettings, id: RouteId) -> Result<usize, Error> {
    let missing =
        || Error::NotFound("that route has been changed or deleted meanwhile; open it again".into());
    all.routes.iter().position(|route| route.id == id).ok_or_else(missing)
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
