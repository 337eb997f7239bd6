//! One of several masters on PostgreSQL: it stands by, leads when it can, and stands by again.

use crate::admission;
use crate::gate::{self, JoinTokens};
use crate::objects::{Bucket, Pieces};
use crate::service::{LeaderConfig, LeaderState};
use crate::storage::{Storage, Writer};
use crate::{DataFolder, Master, load};
use finback_api::MasterStatus;
use finback_core::MasterState;
use finback_core::time::Tick;
use finback_engine::LeaderLease;
use finback_postgres::Target;
use finback_store::{Database, Election, Server, Store, StoreError, Term};
use std::fs::File;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const RENEW_AGAIN_AFTER: Duration = Duration::from_millis(100);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
const NOTE_WRITES_EVERY: Duration = Duration::from_secs(10);
const FLUSH_LOGS_EVERY: Duration = Duration::from_secs(2);
const FAREWELL: Duration = Duration::from_secs(2);

/// What masters share.
#[derive(Clone)]
pub struct Remote {
    pub server: Server,
    pub bucket: Option<Bucket>,
}

pub struct Candidate {
    pub(crate) folder: DataFolder,
    pub(crate) lock: Arc<File>,
    pub(crate) remote: Remote,
    election: Arc<Mutex<Election>>,
    /// The most writes that this master has seen the database hold. Fewer mean that it has lost some.
    writes: u64,
    noted: (Instant, u64),
    announced_at: Option<Instant>,
    last_fault: String,
}

/// A tenure that threads share.
#[derive(Clone)]
pub(crate) struct SharedLease {
    tenure: Arc<Mutex<LeaderLease>>,
    /// How many the database had after this master's last.
    writes: Arc<AtomicU64>,
}

/// It counts through a suspend, as the database's clock does.
fn boot_time() -> Tick {
    Tick(nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into())
}

impl SharedLease {
    pub fn holds(&self) -> bool {
        self.tenure().holds(boot_time())
    }

    pub fn end(&self) {
        self.tenure().end();
    }

    /// After each write.
    pub fn follow(&self, store: &Store) {
        self.writes.fetch_max(store.writes(), Relaxed);
        if store.is_deposed() {
            self.end();
        }
    }

    fn tenure(&self) -> MutexGuard<'_, LeaderLease> {
        self.tenure.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Remote {
    pub fn new(url: &str, storage: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self {
            server: Server::new(Target::resolve(url)?.hosts),
            bucket: storage.map(Bucket::new).transpose()?,
        })
    }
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
        let noted = (Instant::now(), writes);
        Self { folder, lock, remote, election, writes, noted, announced_at: None, last_fault: String::new() }
    }

    pub(crate) async fn run(
        mut self,
        leader_config: LeaderConfig,
        gate: Arc<JoinTokens>,
        leader_state: watch::Sender<LeaderState>,
        mut stop: oneshot::Receiver<()>,
    ) -> anyhow::Result<()> {
        let outcome = loop {
            let (term, lease) = tokio::select! {
                won = self.stand_by(&gate, &leader_state) => won?,
                _ = &mut stop => break Ok(()),
            };
            let led = self.lead((term, &lease), &leader_config, &gate, &leader_state, &mut stop).await;
            lease.end();
            self.writes = self.writes.max(lease.writes.load(Relaxed));
            // Clients must not prefer a master that may be cut off from the database.
            leader_state.send_replace(LeaderState::Unknown);
            let _ = timeout(FAREWELL, self.resign(term)).await;
            match led {
                Ok(true) => break Ok(()),
                Ok(false) => {
                    tracing::warn!("this master has lost the lead, and stands by; running tasks carry on");
                    // Another gets the first look.
                    sleep(2 * LOOK_EVERY).await;
                }
                Err(error)
                    if error.is::<crate::Error>()
                        || error.downcast_ref().is_some_and(|it: &StoreError| {
                            it.may_pass() || matches!(it, StoreError::Refused(_))
                        }) =>
                {
                    self.complain(format_args!("cannot take the lead: {error:#}"));
                    sleep(LeaderLease::RENEW_EVERY).await;
                }
                Err(error) => break Err(error),
            }
        };
        let me = MasterStatus { state: MasterState::Away, ..gate.me.clone() };
        let _ = timeout(FAREWELL, self.ask(move |election| election.announce(&me))).await;
        self.folder.note_writes(self.writes).and(outcome)
    }

    pub(crate) async fn claim(&self, address: String) -> Result<Option<(Term, SharedLease)>, StoreError> {
        let asked_at = boot_time();
        let term = self.ask(move |election| election.claim(&address, LeaderLease::LENGTH)).await?;
        Ok(term.map(|term| {
            (
                term,
                SharedLease { tenure: Arc::new(LeaderLease::begin(asked_at).into()), writes: Arc::default() },
            )
        }))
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
    pub(crate) async fn keep_lead(&mut self, term: Term, lease: &SharedLease, gate: Option<&JoinTokens>) {
        while lease.holds() {
            let asked_at = boot_time();
            let left = lease.tenure().left(boot_time());
            let pause = match timeout(
                left,
                self.ask(move |election| election.renew(term, LeaderLease::LENGTH)),
            )
            .await
            {
                Ok(Ok(Some(writes))) => {
                    lease.tenure().confirm(asked_at, boot_time());
                    self.heard(writes, gate, true).await;
                    LeaderLease::RENEW_EVERY.saturating_sub(boot_time().since(asked_at))
                }
                Ok(Err(error)) => {
                    self.complain(error);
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
        gate: &JoinTokens,
        leader_state: &watch::Sender<LeaderState>,
    ) -> anyhow::Result<(Term, SharedLease)> {
        let mut namesake_since = None;
        loop {
            let look = async {
                let outlook = self.ask(Election::look).await?;
                self.heard(outlook.writes, Some(gate), false).await;
                let won =
                    if outlook.leader.is_none() { self.claim(gate.me.address.clone()).await? } else { None };
                Ok((outlook, won))
            };
            let seen = match look.await {
                Ok((_, Some(won))) => return Ok(won),
                Ok((outlook, None)) => {
                    // It may be this master before a reboot, whose lead has yet to expire.
                    let is_namesake =
                        outlook.leader.as_ref().is_some_and(|(_, address)| *address == gate.me.address);
                    namesake_since = namesake_since.or(Some(Instant::now())).filter(|_| is_namesake);
                    anyhow::ensure!(
                        namesake_since.is_none_or(|since| since.elapsed() < 2 * LeaderLease::LENGTH),
                        "another master says that it is at {} too; give each its own address with --listen and --advertise",
                        gate.me.address
                    );
                    outlook.leader.filter(|_| !is_namesake).map_or(LeaderState::Vacant, |(epoch, address)| {
                        LeaderState::Elsewhere { epoch, address }
                    })
                }
                Err(error @ StoreError::Newer { .. }) => return Err(error.into()),
                Err(error) => {
                    self.complain(error);
                    LeaderState::Unknown
                }
            };
            if *leader_state.borrow() != seen {
                if let LeaderState::Elsewhere { address, .. } = &seen {
                    tracing::info!("standing by; the master at {address} leads");
                }
                leader_state.send_replace(seen);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Returns whether it was told to stop.
    async fn lead(
        &mut self,
        (term, lease): (Term, &SharedLease),
        leader_config: &LeaderConfig,
        gate: &Arc<JoinTokens>,
        leader_state: &watch::Sender<LeaderState>,
        stop: &mut oneshot::Receiver<()>,
    ) -> anyhow::Result<bool> {
        leader_state.send_replace(LeaderState::Vacant);
        let is_behind = term.writes < self.writes || self.ask(Election::is_restored).await?;
        let storage = self.ask(Election::storage).await?;
        self.remote.adopt(storage)?;
        let pieces = Pieces { storage: self.storage(term, lease), bucket: self.remote.bucket.clone() };
        let folder = self.folder.clone();
        let most_seen = self.writes;
        let serve = async {
            if is_behind {
                let held = pieces.storage.write(move |store| store.accept_restore(most_seen)).await?;
                tracing::warn!("the database has gone back in time, so its {held} unfinished runs are held");
            }
            let database = pieces.storage.database().clone();
            let config = leader_config.config;
            let home = folder.clone();
            let mut engine = spawn_blocking(move || load(&home, &database, config)).await??;
            engine.succeed(crate::event_loop::now());
            gate.adopt(pieces.storage.read(|reader| Ok(reader.setting(gate::SETTING)?)).await?)?;
            let mut master = Master::new(folder, engine, pieces.storage.clone(), Some(pieces))
                .on_duty(leader_config, gate);
            let objects = master.handle.shared.objects.clone();
            master.tasks.spawn(async move {
                loop {
                    sleep(FLUSH_LOGS_EVERY).await;
                    let _ = objects.flush_logs().await;
                }
            });
            leader_state.send_replace(LeaderState::Here(master.handle()));
            tracing::info!("this master leads, in epoch {}", term.epoch);
            anyhow::Ok(master)
        };
        self.announced_at = None;
        let mut lapse = pin!(self.keep_lead(term, lease, Some(gate)));
        let master = tokio::select! {
            master = serve => master?,
            () = &mut lapse => return Ok(false),
            _ = &mut *stop => return Ok(true),
        };
        tokio::select! {
            () = master.handle.shared.events.closed() => return Ok(false),
            () = &mut lapse => return Ok(false),
            _ = stop => {}
        }
        master.stop().await;
        Ok(true)
    }

    /// The effects that follow any answer of the database.
    async fn heard(&mut self, writes: u64, gate: Option<&JoinTokens>, leads: bool) {
        if !std::mem::take(&mut self.last_fault).is_empty() {
            tracing::info!("PostgreSQL answers again");
        }
        self.writes = self.writes.max(writes);
        let Some(gate) = gate else { return };
        if self.noted.1 != self.writes && self.noted.0.elapsed() > NOTE_WRITES_EVERY {
            self.noted = (Instant::now(), self.writes);
            let folder = self.folder.clone();
            let writes = self.writes;
            spawn_blocking(move || folder.note_writes(writes));
        }
        if self.announced_at.is_none_or(|at| at.elapsed() > ANNOUNCE_EVERY) {
            self.announced_at = Some(Instant::now());
            let me = MasterStatus { state: MasterState::Standby, ..gate.me.clone() };
            let exchange = move |election: &Election| {
                election.announce(&me)?;
                Ok((election.masters()?, election.setting(gate::SETTING)?))
            };
            if let Ok((masters, secret)) = self.ask(exchange).await {
                // The leader knows the secret best, and may be changing it.
                let adopted = if leads { Ok(()) } else { gate.adopt(secret) };
                if let Err(error) = adopted.and_then(|()| gate.learn(masters)) {
                    tracing::debug!("{error:#}");
                }
            }
        }
    }

    fn complain(&mut self, fault: impl ToString) {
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
