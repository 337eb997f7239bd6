//! A worker that only beats and a user who runs one small task after another, both of which note their longest wait.

use crate::figures::time;
use crate::harness::*;
use finback_protocol::JoinToken;
use finback_wire::{Heartbeat, ToMaster, ToWorker};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const PAUSE: Duration = Duration::from_millis(20);

pub struct Prober {
    token: JoinToken,
    exec: Mutex<Command>,
}

pub struct Slowest {
    pub heartbeat: Duration,
    pub exec: Duration,
}

impl Prober {
    /// The cluster must have a worker with the label `dedicated=probe`.
    pub fn new(cluster: &Cluster) -> Self {
        let exec = cluster.command(&["exec", "--on", "dedicated=probe", "true"]);
        Self { token: cluster.join_token(), exec: exec.into() }
    }

    pub fn slowest_during(&self, work: &dyn Fn()) -> Slowest {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let heartbeat = scope.spawn(|| block_on(self.beat(&is_over)));
            let exec = scope.spawn(|| self.exec(&is_over));
            work();
            is_over.store(true, Relaxed);
            Slowest { heartbeat: heartbeat.join().unwrap(), exec: exec.join().unwrap() }
        })
    }

    async fn beat(&self, is_over: &AtomicBool) -> Duration {
        let mut worker = ScriptedWorker::connect(&self.token).await;
        worker.hello(finback_wire::Versions::ours(), &self.token).await.unwrap();
        let heartbeat = Heartbeat { unfit: Some("it only beats".into()), ..Heartbeat::default() };
        let mut registration = ScriptedWorker::registration("beating", 1);
        if let ToMaster::Register(register) = &mut registration {
            register.heartbeat = heartbeat.clone();
        }
        worker.send(&registration);
        let mut slowest = Duration::ZERO;
        loop {
            let began = Instant::now();
            worker.send(&ToMaster::Heartbeat(heartbeat.clone()));
            while !matches!(worker.next().await.unwrap(), ToWorker::HeartbeatReply(_)) {}
            slowest = slowest.max(began.elapsed());
            if is_over.load(Relaxed) {
                return slowest;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn exec(&self, is_over: &AtomicBool) -> Duration {
        let mut slowest = Duration::ZERO;
        loop {
            slowest = slowest.max(Duration::from_secs_f64(time(&mut self.exec.lock().unwrap()).0));
            if is_over.load(Relaxed) {
                return slowest;
            }
            std::thread::sleep(PAUSE);
        }
    }
}
