//! One of several masters on PostgreSQL: it stands by, leads when it can, and stands by again.

use super::admission;
use super::leader_state::LeaderState;
use super::remote::Remote;
use crate::master::{Master, Serving, load_engine};
use crate::objects::Pieces;
use crate::shared_lease::{SharedLease, boot_time};
use crate::storage::{Storage, Writer};
use crate::workers::JoinTokens;
use crate::workers::join_tokens::SETTING as JOIN_SECRET;
use crate::{DataFolder, LeaderConfig};
use finback_api::MasterStatus;
use finback_core::MasterState;
use finback_engine::LeaderLease;
use finback_store::{Database, Election, Store, StoreError, Term};
use std::fs::File;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RENEW_AGAIN_AFTER: Duration = Duration::from_millis(100);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
const NOTE_WRITES_EVERY: Duration = Duration::from_secs(10);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a master has stopped leading.
enum TermEnd {
    ToldToStop,
    LostLead,
}

pub struct Candidate {
    pub(crate) folder: DataFolder,
    pub(crate) lock: Arc<File>,
    pub(crate) remote: Remote,
    election: Arc<Mutex<Election>>,
    /// The most writes that this master has seen the database hold. Fewer mean that it has lost some.
    writes: u64,
    /// The count that was last written to the data folder, and when.
    noted_writes: u64,
    noted_at: Instant,
    announced_at: Option<Instant>,
    last_fault: String,
}

impl Candidate {
    pub(crate) async fn open(folder: DataFolder, mut remote: Remote) -> anyhow::Result<Self> {
        let lock = Arc::new(folder.lock()?);
        admission::check_folder(&folder)?;
        let election = admission::admit(&folder, &mut remote, false).await?;
        let writes = folder.writes_seen()?.unwrap_or_default();
        folder.note_writes(writes)?;
        Ok(Self::new(folder, lock, remote, election, writes))
    }

    pub(crate) fn new(
        folder: DataFolder,
        lock: Arc<File>,
        remote: Remote,
        election: Election,
        writes: u64,
    ) -> Self {
        let election = Arc::new(election.into());
        Self {
            folder,
            lock,
            remote,
            election,
            writes,
            noted_writes: writes,
            noted_at: Instant::now(),
            announced_at: None,
            last_fault: String::new(),
        }
    }

    pub(crate) async fn run(
        mut self,
        leader_config: LeaderConfig,
        join_tokens: Arc<JoinTokens>,
        leader_state: watch::Sender<LeaderState>,
        mut stop: oneshot::Receiver<()>,
    ) -> anyhow::Result<()> {
        let outcome = loop {
            let (term, lease) = tokio::select! {
                won = self.stand_by(&join_tokens, &leader_state) => won?,
                _ = &mut stop => break Ok(()),
            };
            let led = self.lead((term, &lease), &leader_config, &join_tokens, &leader_state, &mut stop).await;
            lease.end();
            self.writes = self.writes.max(lease.writes());
            // Clients must not prefer a master that may be cut off from the database.
            leader_state.send_replace(LeaderState::Unknown);
            let _ = timeout(RESIGN_TIMEOUT, self.resign(term)).await;
            match led {
                Ok(TermEnd::ToldToStop) => break Ok(()),
                Ok(TermEnd::LostLead) => {
                    tracing::warn!("this master has lost the lead, and stands by; running tasks carry on");
                    // This lets another master claim the lead first.
                    sleep(2 * POLL_INTERVAL).await;
                }
                Err(error)
                    if error.is::<crate::Error>()
                        || error.downcast_ref().is_some_and(|it: &StoreError| {
                            it.may_pass() || matches!(it, StoreError::Refused(_))
                        }) =>
                {
                    self.warn_once(format_args!("cannot take the lead: {error:#}"));
                    sleep(LeaderLease::RENEW_EVERY).await;
                }
                Err(error) => break Err(error),
            }
        };
        let me = MasterStatus { state: MasterState::Away, ..join_tokens.me.clone() };
        let _ = timeout(RESIGN_TIMEOUT, self.ask(move |election| election.announce(&me))).await;
        self.folder.note_writes(self.writes).and(outcome)
    }

    pub(crate) async fn claim(&self, address: String) -> Result<Option<(Term, SharedLease)>, StoreError> {
        let asked_at = boot_time();
        let term = self.ask(move |election| election.claim(&address, LeaderLease::LENGTH)).await?;
        Ok(term.map(|term| (term, SharedLease::begin(asked_at))))
    }

    pub(crate) async fn resign(&mut self, term: Term) {
        let writes = self.ask(move |election| election.renew(term, Duration::ZERO)).await;
        self.writes = self.writes.max(writes.ok().flatten().unwrap_or_default());
    }

    pub(crate) fn storage(&self, term: Term, lease: &SharedLease) -> Arc<Storage> {
        let guard = |lease: SharedLease| move || lease.holds();
        let store = Store::for_term(&self.remote.server, term, guard(lease.clone()));
        let database = Database::Postgres(self.remote.server.clone(), Arc::new(guard(lease.clone())));
        Arc::new(Storage::new(
            database,
            Some(Writer { store, _lock: self.lock.clone() }),
            Some(lease.clone()),
        ))
    }

    /// Returns when the lead is lost. Renewals start on the thread of the event loop, so a master that hangs loses it.
    pub(crate) async fn keep_lead(
        &mut self,
        term: Term,
        lease: &SharedLease,
        join_tokens: Option<&JoinTokens>,
    ) {
        while lease.holds() {
            let asked_at = boot_time();
            let left = lease.lease().left(boot_time());
            let renewal = self.ask(move |election| election.renew(term, LeaderLease::LENGTH));
            let pause = match timeout(left, renewal).await {
                Ok(Ok(Some(writes))) => {
                    lease.lease().confirm(asked_at, boot_time());
                    self.on_answer(writes, join_tokens, true).await;
                    LeaderLease::RENEW_EVERY.saturating_sub(boot_time().since(asked_at))
                }
                Ok(Err(error)) => {
                    self.warn_once(error);
                    RENEW_AGAIN_AFTER
                }
                Ok(Ok(None)) | Err(_) => break,
            };
            sleep(pause).await;
        }
        lease.end();
    }

    async fn stand_by(
        &mut self,
        join_tokens: &JoinTokens,
        leader_state: &watch::Sender<LeaderState>,
    ) -> anyhow::Result<(Term, SharedLease)> {
        let mut namesake_since = None;
        loop {
            let look = async {
                let outlook = self.ask(Election::look).await?;
                self.on_answer(outlook.writes, Some(join_tokens), false).await;
                let won = if outlook.leader.is_none() {
                    self.claim(join_tokens.me.address.clone()).await?
                } else {
                    None
                };
                Ok((outlook, won))
            };
            let seen = match look.await {
                Ok((_, Some(won))) => return Ok(won),
                Ok((outlook, None)) => {
                    // The leader may be this master from before a reboot, whose lead has yet to expire.
                    let is_namesake = outlook
                        .leader
                        .as_ref()
                        .is_some_and(|(_, address)| *address == join_tokens.me.address);
                    if is_namesake {
                        namesake_since.get_or_insert_with(Instant::now);
                    } else {
                        namesake_since = None;
                    }
                    anyhow::ensure!(
                        namesake_since.is_none_or(|since| since.elapsed() < 2 * LeaderLease::LENGTH),
                        "another master says that it is at {} too; give each its own address with --listen and --advertise",
                        join_tokens.me.address
                    );
                    match outlook.leader {
                        Some((epoch, address)) if !is_namesake => LeaderState::Elsewhere { epoch, address },
                        _ => LeaderState::Vacant,
                    }
                }
                Err(error @ StoreError::Newer { .. }) => return Err(error.into()),
                Err(error) => {
                    self.warn_once(error);
                    LeaderState::Unknown
                }
            };
            if *leader_state.borrow() != seen {
                if let LeaderState::Elsewhere { address, .. } = &seen {
                    tracing::info!("standing by; the master at {address} leads");
                }
                leader_state.send_replace(seen);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Leads until the lease is lost or the master is told to stop.
    async fn lead(
        &mut self,
        (term, lease): (Term, &SharedLease),
        leader_config: &LeaderConfig,
        join_tokens: &Arc<JoinTokens>,
        leader_state: &watch::Sender<LeaderState>,
        stop: &mut oneshot::Receiver<()>,
    ) -> anyhow::Result<TermEnd> {
        leader_state.send_replace(LeaderState::Vacant);
        let is_behind = term.writes < self.writes || self.ask(Election::is_restored).await?;
        let storage = self.ask(Election::storage).await?;
        self.remote.adopt(storage)?;
        let pieces = Pieces { storage: self.storage(term, lease), bucket: self.remote.bucket.clone() };
        let folder = self.folder.clone();
        let max_seen = self.writes;
        let serve = async {
            if is_behind {
                let held = pieces.storage.write(move |store| store.accept_restore(max_seen)).await?;
                tracing::warn!("the database has gone back in time, so its {held} unfinished runs are held");
            }
            let database = pieces.storage.database().clone();
            let config = leader_config.config;
            let home = folder.clone();
            let mut engine = spawn_blocking(move || load_engine(&home, &database, config)).await??;
            engine.take_over(crate::clock::now());
            join_tokens.adopt(pieces.storage.read(|reader| Ok(reader.setting(JOIN_SECRET)?)).await?)?;
            let serving = Serving { leader_config, join_tokens: join_tokens.clone() };
            let master =
                Master::new(folder, config, engine, pieces.storage.clone(), Some(pieces), Some(serving));
            leader_state.send_replace(LeaderState::Here(master.handle()));
            tracing::info!("this master leads, in epoch {}", term.epoch);
            anyhow::Ok(master)
        };
        self.announced_at = None;
        let mut lapse = pin!(self.keep_lead(term, lease, Some(join_tokens)));
        let master = tokio::select! {
            master = serve => master?,
            () = &mut lapse => return Ok(TermEnd::LostLead),
            _ = &mut *stop => return Ok(TermEnd::ToldToStop),
        };
        tokio::select! {
            () = master.stopped() => return Ok(TermEnd::LostLead),
            () = &mut lapse => return Ok(TermEnd::LostLead),
            _ = stop => {}
        }
        master.stop().await;
        Ok(TermEnd::ToldToStop)
    }

    /// Does the housekeeping that follows any answer of the database.
    async fn on_answer(&mut self, writes: u64, join_tokens: Option<&JoinTokens>, leads: bool) {
        if !std::mem::take(&mut self.last_fault).is_empty() {
            tracing::info!("PostgreSQL answers again");
        }
        self.writes = self.writes.max(writes);
        let Some(join_tokens) = join_tokens else { return };
        if self.noted_writes != self.writes && self.noted_at.elapsed() > NOTE_WRITES_EVERY {
            self.noted_writes = self.writes;
            self.noted_at = Instant::now();
            let folder = self.folder.clone();
            let writes = self.writes;
            spawn_blocking(move || folder.note_writes(writes));
        }
        if self.announced_at.is_none_or(|at| at.elapsed() > ANNOUNCE_EVERY) {
            self.announced_at = Some(Instant::now());
            let me = MasterStatus { state: MasterState::Standby, ..join_tokens.me.clone() };
            let exchange = move |election: &Election| {
                election.announce(&me)?;
                Ok((election.masters()?, election.setting(JOIN_SECRET)?))
            };
            if let Ok((masters, secret)) = self.ask(exchange).await {
                // The leader knows the secret best, and may be changing it.
                let adopted = if leads { Ok(()) } else { join_tokens.adopt(secret) };
                if let Err(error) = adopted.and_then(|()| join_tokens.learn(masters)) {
                    tracing::debug!("{error:#}");
                }
            }
        }
    }

    fn warn_once(&mut self, fault: impl ToString) {
        let fault = fault.to_string();
        if fault != self.last_fault {
            tracing::warn!("{fault}; this master keeps trying");
            self.last_fault = fault;
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Election) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let election = self.election.clone();
        spawn_blocking(move || work(&election.lock().unwrap_or_else(PoisonError::into_inner)))
            .await
            .unwrap_or(Err(StoreError::Deposed))
    }
}
