//! Workers joining and leaving, and what operators do to them.

use super::{Engine, Immediate, Session, SessionId};
use crate::run::Loss;
use crate::worker::{Registration, Worker};
use crate::{Now, Presence, WorkerRecord};
use finback_api::WorkerStatus;
use finback_core::{Digest, WorkerAction, WorkerId};
use finback_wire::{Heartbeat, Refusal, Register, ToWorker};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkerError {
    #[error("no worker has the name or id `{0}`; `finback workers` lists them")]
    Unknown(String),
    #[error("several workers are named `{0}`; use one of the ids {1:?}")]
    Ambiguous(String, Vec<WorkerId>),
    #[error("worker `{0}` is connected; drain and stop it first, or revoke it")]
    Connected(String),
}

impl Engine {
    /// Lets in a connection that showed `key`, if the master knows that key or the join secret was right.
    pub fn connect(
        &mut self,
        session: SessionId,
        key: Digest,
        has_join_secret: bool,
        address: String,
    ) -> Result<(), Refusal> {
        match self.workers.get(&key.worker_id()).map(|worker| &worker.record) {
            Some(known) if known.key != key => return Err(Refusal::Token),
            Some(known) if known.revoked => return Err(Refusal::Revoked),
            None if !has_join_secret => return Err(Refusal::Token),
            _ => {}
        }
        self.sessions.insert(session, Session { key, address });
        Ok(())
    }

    /// A closed connection is no proof of death: the worker gets no work, but keeps its attempts for their lease.
    pub fn disconnect(&mut self, session: SessionId, now: Now) {
        let Some(id) = self.sessions.remove(&session).map(|session| session.key.worker_id()) else { return };
        if self
            .workers
            .get_mut(&id)
            .and_then(|worker| worker.link.take_if(|link| link.session == session))
            .is_some()
        {
            self.update_offer(id);
            self.review_at(id, Some(now.tick));
        }
    }

    pub fn workers(&self, now: Now) -> Vec<WorkerStatus> {
        self.workers.values().filter(|worker| worker.is_listed(now)).map(Worker::status).collect()
    }

    pub fn command_worker(
        &mut self,
        name_or_id: &str,
        action: WorkerAction,
        now: Now,
    ) -> Result<WorkerStatus, WorkerError> {
        let id = self.find_worker(name_or_id, now)?;
        let worker = self.worker(id);
        match (action, worker.link.as_ref().map(|link| link.session)) {
            (WorkerAction::Drain, _) => worker.record.drained = true,
            (WorkerAction::Undrain, _) => worker.record.drained = false,
            (WorkerAction::Forget, Some(_)) => return Err(WorkerError::Connected(name_or_id.to_owned())),
            (WorkerAction::Forget, None) => {
                worker.record.presence = Presence::Forgotten;
                worker.record.drained = false;
                for (attempt, hold) in worker.held() {
                    match hold.task {
                        Some(task) => self.lose(id, attempt, task, Loss::Dismissed, now),
                        None => drop(self.unhold(id, attempt)),
                    }
                }
            }
            (WorkerAction::Revoke, session) => {
                worker.record.revoked = true;
                if let Some(session) = session {
                    self.refuse(session, Refusal::Revoked, now);
                }
            }
        }
        self.changed_workers.insert(id);
        self.update_offer(id);
        Ok(self.worker(id).status())
    }

    pub(super) fn register(&mut self, session: SessionId, register: Register, now: Now) {
        let Register { mut profile, incarnation, buried, held, heartbeat } = register;
        if let Err(fault) = profile.check() {
            return self.refuse(session, Refusal::Profile(fault), now);
        }
        profile.labels.insert("worker".into(), profile.name.to_string());
        let Session { key, address } = &self.sessions[&session];
        let (key, address, id) = (*key, address.clone(), key.worker_id());

        let worker = self.workers.entry(id).or_insert_with(|| {
            let presence = Presence::Left;
            let last_heartbeat = now.wall;
            let record = WorkerRecord {
                key,
                profile: profile.clone(),
                presence,
                drained: false,
                revoked: false,
                last_heartbeat,
            };
            Worker::new(record, now)
        });
        match &worker.link {
            _ if worker.record.revoked => return self.refuse(session, Refusal::Revoked, now),
            _ if worker.newest_session > Some(session) => return self.close(session, now),
            // Taking this one would declare the other's attempts stopped while they run.
            Some(link) if link.incarnation != incarnation => {
                return self.refuse(session, Refusal::Duplicate, now);
            }
            Some(link) => {
                let replaced = link.session;
                self.close(replaced, now);
            }
            None => {}
        }

        let worker = self.worker(id);
        worker.link = Some(Registration { session, incarnation, buried, address });
        worker.newest_session = Some(session);
        worker.record.profile = profile;
        worker.record.presence = Presence::Expected;
        self.changed_workers.insert(id);
        self.immediate.push(Immediate::Send(session, ToWorker::Registered(self.config.timing)));
        self.reconcile(id, &held, now);
        // Only now, since the lease of an orphaned attempt counts from the worker's last word before this.
        self.worker(id).hear(heartbeat, now);
        // Its labels may have changed.
        self.placement.remove_worker(id);
        self.update_offer(id);
        self.review_at(id, Some(now.tick));
    }

    pub(super) fn heartbeat(&mut self, id: WorkerId, session: SessionId, heartbeat: Heartbeat, now: Now) {
        self.immediate.push(Immediate::Send(session, ToWorker::HeartbeatReply(heartbeat.number)));
        self.worker(id).hear(heartbeat, now);
        self.update_offer(id);
    }

    pub(super) fn leave(&mut self, id: WorkerId, now: Now) {
        let Some(&Registration { session, .. }) = self.worker(id).link.as_ref() else { return };
        self.reconcile(id, &[], now);
        self.worker(id).record.presence = Presence::Left;
        self.changed_workers.insert(id);
        self.close(session, now);
    }

    pub(super) fn close(&mut self, session: SessionId, now: Now) {
        self.immediate.push(Immediate::Close(session));
        self.disconnect(session, now);
    }

    fn refuse(&mut self, session: SessionId, refusal: Refusal, now: Now) {
        self.immediate.push(Immediate::Send(session, ToWorker::Refused(refusal)));
        self.close(session, now);
    }

    fn find_worker(&self, name_or_id: &str, now: Now) -> Result<WorkerId, WorkerError> {
        if let Some(id) = name_or_id.parse().ok().filter(|id| self.workers.contains_key(id)) {
            return Ok(id);
        }
        let named = || self.workers.values().filter(|worker| &*worker.record.profile.name == name_or_id);
        // Workers that are off the list count only if none on it has the name.
        let any_listed = named().any(|worker| worker.is_listed(now));
        let ids: Vec<_> = named()
            .filter(|worker| worker.is_listed(now) == any_listed)
            .map(|worker| worker.record.id())
            .collect();
        match ids[..] {
            [] => Err(WorkerError::Unknown(name_or_id.to_owned())),
            [id] => Ok(id),
            _ => Err(WorkerError::Ambiguous(name_or_id.to_owned(), ids)),
        }
    }
}
