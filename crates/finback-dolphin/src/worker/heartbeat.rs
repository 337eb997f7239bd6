//! Keeps the worker's node in ZooKeeper. Masters run a worker's tasks again when that node goes, so the session is
//! the tasks' lease.

use super::Event;
use crate::ZooKeeper;
use crate::release::UnsupportedMaster;
use crate::zookeeper::Role;
use anyhow::{Context, anyhow, bail};
use finback_worker::clock;
use finback_worker::memory::Memory;
use procfs::{Current, CurrentSI, KernelStats, LoadAverage};
use serde::Serialize;
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::{Client, CreateMode, Error};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const JOIN_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Past either limit, the worker reports itself as overloaded, and masters leave it out.
#[derive(Clone, Copy)]
pub struct LoadLimits {
    pub max_load_average: f64,
    pub reserved_memory_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub waiting: usize,
    pub is_leaving: bool,
}

#[derive(Clone)]
pub struct Membership {
    pub zookeeper: ZooKeeper,
    pub address: String,
    pub slots: u32,
    pub weight: u32,
    pub limits: LoadLimits,
    pub folder: PathBuf,
    pub load: watch::Receiver<Load>,
    pub masters: watch::Sender<Vec<String>>,
    pub(super) events: mpsc::Sender<Event>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    startup_time: i64,
    report_time: i64,
    cpu_usage: f64,
    memory_usage: f64,
    load_average: f64,
    available_physical_memory_size: f64,
    max_cpuload_avg: f64,
    reserved_memory: f64,
    disk_available: f64,
    /// The status is 0 if the worker takes work, 1 if it is overloaded, and 2 if it is busy.
    server_status: u8,
    process_id: u32,
    worker_host_weight: u32,
    worker_waiting_task_count: usize,
    worker_exec_thread_count: u32,
}

/// What is remembered from one heartbeat to the next.
struct HeartbeatState {
    startup_time: i64,
    busy_ticks: u64,
    all_ticks: u64,
    is_overloaded: bool,
}

impl Membership {
    /// Registers the worker, and returns when the registration is lost or the worker has left.
    pub async fn hold(self) {
        let mut last_fault = String::new();
        let (client, state) = loop {
            match self.join().await {
                Ok(joined) => break joined,
                Err(error) if error.is::<UnsupportedMaster>() => {
                    let _ = self.events.send(Event::Fatal(error)).await;
                    return;
                }
                Err(_) if self.load.has_changed().is_err() => return,
                Err(error) => {
                    let fault = format!("{error:#}");
                    if fault != last_fault {
                        tracing::warn!("{fault}; this worker takes no tasks, and keeps trying");
                        last_fault = fault;
                    }
                }
            }
            sleep(JOIN_AGAIN_AFTER).await;
        };
        tracing::info!("registered in ZooKeeper as {}", self.node());
        if client.list_children(&self.zookeeper.folder(Role::Master)).await.unwrap_or_default().is_empty() {
            tracing::warn!(
                "no master is registered there; unless a bridge uses this worker, check --namespace"
            );
        }
        let outcome = tokio::select! {
            outcome = self.beat(&client, state) => outcome,
            error = self.zookeeper.follow(&client, Role::Master, &self.masters) => Err(error),
        };
        if let Err(error) = outcome {
            tracing::warn!("{error:#}; stopping all tasks, since masters will run them again");
            let _ = self.events.send(Event::Expired).await;
        }
    }

    fn node(&self) -> String {
        format!("{}/{}", self.zookeeper.folder(Role::Worker), self.address)
    }

    async fn join(&self) -> anyhow::Result<(Client, HeartbeatState)> {
        let client = self.zookeeper.connect().await?;
        let node = self.node();
        let acls = self.zookeeper.acls();
        if let Err(error) = self.zookeeper.check_masters(&client).await {
            self.remove_own_node(&client).await;
            return Err(error);
        }
        let mut state = HeartbeatState {
            startup_time: jiff::Timestamp::now().as_millisecond(),
            busy_ticks: 0,
            all_ticks: 0,
            is_overloaded: false,
        };
        let beat = self.heartbeat(&mut state)?;
        let register = async {
            client
                .mkdir(&self.zookeeper.folder(Role::Worker), &CreateMode::Persistent.with_acls(acls))
                .await?;
            client
                .delete(&node, None)
                .await
                .or_else(|error| if error == Error::NoNode { Ok(()) } else { Err(error) })?;
            // A master may dispatch as soon as the node is there.
            let _ = self.events.send(Event::Confirmed(clock::now(), client.session_timeout())).await;
            client.create(&node, &beat, &CreateMode::Ephemeral.with_acls(acls)).await
        };
        register.await.with_context(|| format!("cannot make {node} in ZooKeeper"))?;
        Ok((client, state))
    }

    /// Removes the node of this process's last session, which would otherwise draw tasks until that session expires.
    async fn remove_own_node(&self, client: &Client) {
        let Ok((heartbeat, stat)) = client.get_data(&self.node()).await else { return };
        let heartbeat: serde_json::Value = serde_json::from_slice(&heartbeat).unwrap_or_default();
        if heartbeat["processId"] == std::process::id() {
            let _ = client.delete(&self.node(), Some(stat.version)).await;
        }
    }

    async fn beat(&self, client: &Client, mut state: HeartbeatState) -> anyhow::Result<()> {
        let node = self.node();
        let lease = client.session_timeout();
        let mut load = self.load.clone();
        let mut confirmed_at = clock::now();
        let mut written_at = Instant::now();
        loop {
            let should_write = match timeout(lease / 10, load.changed()).await {
                Ok(Err(_)) => return Ok(client.delete(&node, None).await?),
                changed => changed.is_ok() || written_at.elapsed() + lease / 20 >= HEARTBEAT_INTERVAL,
            };
            let sent_at = clock::now();
            let request = async {
                let owner = client.check_stat(&node).await?.map(|stat| stat.ephemeral_owner);
                let is_ours = owner == Some(client.session_id().0);
                if let Some(beat) = self.heartbeat(&mut state).ok().filter(|_| is_ours && should_write) {
                    client.set_data(&node, &beat, None).await?;
                    written_at = Instant::now();
                }
                Ok(owner.map(|_| is_ours))
            };
            let left = (confirmed_at + lease * 4 / 5).since(sent_at);
            let answer = timeout(left, request).await.ok().filter(|_| !left.is_zero());
            match answer.context("ZooKeeper has not answered in time")? {
                Ok(Some(true)) => {}
                Ok(Some(false)) => {
                    let error = anyhow!(
                        "another worker has registered under this one's address; give each its own with --advertise"
                    );
                    let _ = self.events.send(Event::Fatal(error)).await;
                    return Ok(());
                }
                Ok(None) => bail!("{node} was deleted"),
                Err(Error::ConnectionLoss) => continue,
                Err(error) => return Err(error).context("the session in ZooKeeper has failed"),
            }
            confirmed_at = sent_at;
            let _ = self.events.send(Event::Confirmed(sent_at, lease)).await;
        }
    }

    fn heartbeat(&self, state: &mut HeartbeatState) -> anyhow::Result<Vec<u8>> {
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        let gib = |bytes: u64| rounded(bytes as f64 / f64::from(1 << 30));
        let memory = Memory::measure()?;
        let cpu = KernelStats::current()?.total;
        let disk = nix::sys::statvfs::statvfs(&self.folder)?;
        let busy = cpu.user + cpu.nice + cpu.system;
        let all = busy + cpu.idle + cpu.iowait.unwrap_or_default();
        let busy_before = std::mem::replace(&mut state.busy_ticks, busy);
        let all_before = std::mem::replace(&mut state.all_ticks, all);
        let free = memory.available_bytes;
        let load = *self.load.borrow();
        let load_average = f64::from(LoadAverage::current()?.one);
        let LoadLimits { max_load_average, reserved_memory_bytes } = self.limits;
        let is_overloaded = load_average > max_load_average || free < reserved_memory_bytes;
        match (std::mem::replace(&mut state.is_overloaded, is_overloaded), is_overloaded) {
            (false, true) => tracing::warn!(
                "masters leave this worker out, since it is past --max-load {max_load_average} or --reserved-memory {} GiB: \
                 the load is {load_average:.2}, and {} GiB are free",
                gib(reserved_memory_bytes),
                gib(free)
            ),
            (true, false) => tracing::info!("this worker is no longer overloaded"),
            _ => {}
        }
        Ok(serde_json::to_vec(&Heartbeat {
            startup_time: state.startup_time,
            report_time: jiff::Timestamp::now().as_millisecond(),
            cpu_usage: rounded(
                busy.saturating_sub(busy_before) as f64 / all.saturating_sub(all_before).max(1) as f64,
            ),
            memory_usage: rounded(1.0 - free as f64 / memory.total_bytes.max(1) as f64),
            load_average: rounded(load_average),
            available_physical_memory_size: gib(free),
            max_cpuload_avg: max_load_average,
            reserved_memory: gib(reserved_memory_bytes),
            disk_available: gib(disk.blocks_available().saturating_mul(disk.fragment_size())),
            server_status: if is_overloaded || load.is_leaving {
                1
            } else if load.waiting >= self.slots as usize {
                2
            } else {
                0
            },
            process_id: std::process::id(),
            worker_host_weight: self.weight,
            worker_waiting_task_count: load.waiting,
            worker_exec_thread_count: self.slots,
        })?)
    }
}
