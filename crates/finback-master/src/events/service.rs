//! What the API can do with events.

use super::delivery::Delivery;
use super::proof::{self, Proof};
use super::rate::Rates;
use crate::auth::Throttle;
use crate::clock::now;
use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop};
use crate::{Error, Performed};
use finback_api::{EventDetails, EventStatus, EventsQuery, MaintenanceChange, MaintenanceStatus, Receipt};
use finback_core::{EventId, EventState, SecretString};
use finback_engine::{Command, Engine, EventRecord, NewEvent, Reply};
use finback_workflow::expression::Json;
use finback_workflow::{Name, Workflow};
use std::sync::{Arc, Mutex, PoisonError};

/// A smaller body is checked and parsed in less time than a hand-over to another thread takes.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// A longer secret cannot be guessed, so wrong tries at it need not lock its sender out.
const WEAK_SECRET_BYTES: usize = 16;

#[derive(Clone)]
pub struct Events {
    scope: Arc<Scope>,
    engine: EngineClient,
    storage: Arc<Storage>,
    limits: Arc<Mutex<Limits>>,
}

#[derive(Default)]
struct Limits {
    rates: Rates,
    guesses: Throttle,
}

/// A workflow with the secrets of its webhooks.
struct Hook {
    workflow: Arc<Workflow>,
    secrets: Vec<(String, SecretString)>,
}

impl Events {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    pub(crate) fn new(engine: EngineClient, storage: Arc<Storage>, scope: Arc<Scope>) -> Self {
        Self { engine, storage, scope, limits: Arc::default() }
    }

    /// Returns when the delivery is on disk, with its run if it has started one.
    pub async fn deliver(&self, name: String, delivery: Delivery) -> Result<Receipt, Error> {
        let name = self.scope.project.name(&name);
        let hook =
            self.engine.query(move |engine, _| Hook::find(engine, &name)).await?.ok_or_else(unproven)?;
        let is_small = delivery.body.len() <= SMALL_BODY_BYTES;
        let limits = self.limits.clone();
        let accept = move || hook.accept(&delivery, &limits);
        let event = if is_small { accept()? } else { off_loop(accept).await? };
        let Performed { value: EventStatus { id, state, run, reason, .. }, had_effect } =
            self.offer(event).await?;
        Ok(Receipt { event: id, state, run, reason, is_repeat: !had_effect })
    }

    /// Makes a new event of an earlier one, which the workflow's latest version decides.
    pub async fn replay(&self, id: EventId, by: Option<String>) -> Result<EventStatus, Error> {
        let (record, payload) = self.read(id).await?;
        if record.state() == EventState::Waiting {
            return Err(Error::Conflict(format!(
                "event {id} is still waiting, and will start its run by itself"
            )));
        }
        let name = record.workflow.clone();
        let state = self.engine.query(move |engine, _| engine.workflow(&name)).await??;
        let event =
            off_loop(move || Ok(NewEvent::replay(&state.definition().workflow, record, payload, by, now())))
                .await?;
        Ok(self.offer(event).await?.value)
    }

    pub async fn list(&self, query: EventsQuery) -> Result<Vec<EventStatus>, Error> {
        let project = self.scope.project.clone();
        self.storage
            .read(move |reader| {
                Ok(reader.events(&project, &query)?.iter().map(EventRecord::status).collect())
            })
            .await
    }

    pub async fn details(&self, id: EventId) -> Result<EventDetails, Error> {
        let (record, payload) = self.read(id).await?;
        Ok(EventDetails { event: record.status(), payload })
    }

    pub async fn maintenance(&self) -> Result<MaintenanceStatus, Error> {
        let project = self.scope.narrowed_to().cloned();
        self.engine.query(move |engine, _| engine.maintenance(project.as_ref())).await
    }

    /// The same, at no cost while maintenance is off.
    pub async fn maintenance_if_on(&self) -> Option<MaintenanceStatus> {
        let project = self.scope.narrowed_to().cloned();
        self.engine
            .query(move |engine, _| engine.is_in_maintenance().then(|| engine.maintenance(project.as_ref())))
            .await
            .ok()?
    }

    pub async fn set_maintenance(
        &self,
        MaintenanceChange { on, note }: MaintenanceChange,
        by: Option<String>,
    ) -> Result<Performed<MaintenanceStatus>, Error> {
        let performed = self.engine.execute(Command::SetMaintenance { is_on: on, note, by }).await?;
        let status = self.maintenance().await.map_err(Error::after_change)?;
        Ok(performed.map(|_| status))
    }

    async fn offer(&self, event: NewEvent) -> Result<Performed<EventStatus>, Error> {
        Ok(self.engine.execute(Command::Offer(Box::new(event))).await?.map(|reply| match reply {
            Reply::Event(event) => *event,
            other => unreachable!("expected an event, and got {other:?}"),
        }))
    }

    async fn read(&self, id: EventId) -> Result<(EventRecord, Json), Error> {
        let missing = Error::NotFound(format!("there is no event {id}; `finback events` lists them"));
        let found = self.storage.read(move |reader| Ok(reader.event(id)?)).await?;
        found.filter(|(event, _)| event.workflow.project == self.scope.project).ok_or(missing)
    }
}

impl Hook {
    fn find(engine: &Engine, name: &Name) -> Option<Self> {
        let workflow = engine.definition(name)?.workflow.clone();
        let with_value =
            |name: &str| Some((name.to_owned(), engine.secrets(workflow.project()).get(name)?.clone()));
        let secrets = workflow.webhook_secrets().into_iter().filter_map(with_value).collect();
        Some(Self { workflow, secrets })
    }

    fn accept(&self, delivery: &Delivery, limits: &Mutex<Limits>) -> Result<NewEvent, Error> {
        let now = now();
        let name = &self.workflow.name.stored();
        let proofs: Vec<_> =
            self.secrets.iter().map(|(_, secret)| proof::check(delivery, &secret.0, now.wall)).collect();
        let best = proofs.iter().copied().max().unwrap_or(Proof::None);

        let mut limits = limits.lock().unwrap_or_else(PoisonError::into_inner);
        if self.secrets.iter().any(|(_, secret)| secret.0.len() < WEAK_SECRET_BYTES) {
            limits.guesses.charge(delivery.address, name, now.tick).map_err(Error::Throttled)?;
            if best != Proof::None {
                limits.guesses.refund(delivery.address, name);
            }
        }
        match best {
            Proof::None => return Err(unproven()),
            Proof::Outdated => {
                return Err(Error::Unauthenticated(
                    "`webhook-timestamp` is more than 5 minutes from the master's clock".into(),
                ));
            }
            Proof::Valid => {
                limits.rates.charge(name, delivery.body.len(), now.tick).map_err(Error::TooFast)?;
            }
        }
        drop(limits);

        let values: Vec<_> = self.secrets.iter().map(|(_, secret)| secret.0.as_str()).collect();
        let payload = delivery.payload(&values).map_err(Error::Invalid)?;
        let shown = self.secrets.iter().zip(proofs).filter(|(_, proof)| *proof == Proof::Valid);
        let shown = shown.map(|((name, _), _)| name.clone()).collect();
        Ok(NewEvent::delivery(&self.workflow, delivery.id().map(str::to_owned), shown, payload, now))
    }
}

/// It is the same whatever is wrong, so that nobody learns which workflows there are.
fn unproven() -> Error {
    Error::Unauthenticated(
        "no workflow of this name has a webhook with this secret; sign the body, or send the secret as a bearer token".into(),
    )
}
