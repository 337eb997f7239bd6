//! The engine under a driver that follows its calling order, with a store in memory.

use crate::input::Input;
use crate::workers::Workers;
use finback_core::time::Tick;
use finback_core::{RunId, RunState};
use finback_engine::store::{MemoryStore, StoreFault, StoreReply, StoreRequest, load_open_run};
use finback_engine::{Batch, Capacity, Changes, Config, Engine, Immediate, Now, TaskRecord};
use finback_wire::Timing;
use finback_workflow::parse_duration;
use std::collections::BTreeMap;
use std::time::Duration;

/// A second store, which is given the same writes as the one in memory. `finback-store` tests its databases so.
pub trait Mirror {
    fn commit(&mut self, _changes: &Changes) {}
    fn serve(&mut self, _request: &StoreRequest, _now: Now) {}
    fn restore_from_backup(&mut self) {}
    fn compare(&self, _model: &MemoryStore, _now: Now) {}
}

impl Mirror for () {}

pub struct Master {
    pub engine: Engine,
    pub store: MemoryStore,
    pub workers: Workers,
    pub now: Now,
    pub request_count: u64,
    mirror: Box<dyn Mirror>,
    config: Config,
    /// While the disk is slow, the batch whose commit has begun.
    slow_commit: Option<Option<Batch>>,
    /// While replies are slow, those that the store has worked out.
    slow_replies: Option<Vec<StoreReply>>,
    /// How many of the next requests to the store fail.
    faults: u32,
    /// What has been told of the store so far.
    known_states: BTreeMap<RunId, RunState>,
    known_alerts: usize,
    answers: String,
}

impl Master {
    pub fn new(mirror: Box<dyn Mirror>) -> Self {
        let now = Now { tick: Tick::default(), wall: "2026-03-02T00:00:00Z".parse().unwrap() };
        let config = Config {
            timing: Timing::default(),
            lease: Duration::from_secs(60),
            capacity: Capacity::default(),
        };
        let store = MemoryStore::default();
        Self {
            engine: Engine::new(config, 1, store.recover(), now),
            store,
            workers: Workers::default(),
            now,
            request_count: 0,
            mirror,
            config,
            slow_commit: None,
            slow_replies: None,
            faults: 0,
            known_states: BTreeMap::new(),
            known_alerts: 0,
            answers: String::new(),
        }
    }

    /// What happens to the master's machine and its store.
    pub fn as_operator(&mut self, input: &Input) -> bool {
        match input.verb.as_str() {
            "wait" => self.wait(parse_duration(&input.words[0]).unwrap()),
            "stall" => self.pass(parse_duration(&input.words[0]).unwrap()),
            "restart" => self.restart(input),
            "slow-commits" => self.slow_commit = Some(None),
            "commit" => {
                if let Some(batch) = self.slow_commit.take().unwrap() {
                    self.commit(batch);
                }
            }
            "slow-replies" => self.slow_replies = Some(Vec::new()),
            "reply" => {
                for reply in self.slow_replies.take().unwrap() {
                    self.engine.store_replied(reply, self.now);
                }
            }
            "fail-next-request" => self.faults += 1,
            _ => return false,
        }
        true
    }

    /// Takes turns until the engine has nothing more to do at this time.
    pub fn settle(&mut self) {
        loop {
            self.engine.tick(self.now);
            let immediates = self.engine.take_immediate();
            let mut is_busy = !immediates.is_empty();
            for immediate in immediates {
                match immediate {
                    Immediate::Send(session, message) => self.deliver(session, message),
                    Immediate::Close(session) => self.closed(session),
                    Immediate::Reply(_, reply) => self.tell_reply(reply),
                    Immediate::Store(request) => self.ask_store(request),
                }
            }
            if !matches!(self.slow_commit, Some(Some(_))) {
                let batch = self.engine.take_batch(self.now);
                is_busy |= !batch.changes.is_empty() || !batch.store_requests.is_empty();
                match &mut self.slow_commit {
                    Some(pending) if !batch.changes.is_empty() => *pending = Some(batch),
                    _ => self.commit(batch),
                }
            }
            if !is_busy && self.engine.next_wake(self.now).is_none_or(|wake| wake > self.now.tick) {
                return;
            }
        }
    }

    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.answers += &format!("{line}\n");
    }

    pub fn take_answers(&mut self) -> String {
        let mut answers = std::mem::take(&mut self.answers);
        for (number, id) in (1..).zip(&self.store.order) {
            answers = answers.replace(&id.to_string(), &format!("r{number}"));
        }
        for (number, (event, _)) in (1..).zip(&self.store.events) {
            answers = answers.replace(&event.id.to_string(), &format!("e{number}"));
        }
        answers
    }

    /// A name that no run has stands for an unknown id.
    pub fn run_id(&self, name: &str) -> RunId {
        let number: usize = name[1..].parse().unwrap();
        self.store.order.get(number - 1).copied().unwrap_or(RunId::from_bits(0))
    }

    fn pass(&mut self, duration: Duration) {
        self.now = Now { tick: self.now.tick + duration, wall: self.now.wall + duration };
    }

    /// Wakes the engine whenever it has asked to be woken, and sends the heartbeats of workers that are not silent.
    fn wait(&mut self, duration: Duration) {
        let start = self.now.tick;
        let end = start + duration;
        while self.now.tick < end {
            let heartbeat = self.workers.any_talks().then(|| self.now.tick + self.config.timing.heartbeat);
            let next =
                [self.engine.next_wake(self.now), heartbeat].into_iter().flatten().fold(end, Tick::min);
            self.pass(next.since(self.now.tick));
            let before = self.answers.len();
            self.send_heartbeats();
            self.settle();
            if self.answers.len() > before {
                let passed = finback_workflow::format_duration(self.now.tick.since(start));
                self.answers.insert_str(before, &format!("after {passed}:\n"));
            }
        }
    }

    /// The master dies, and another starts on what is stored. Workers must connect again.
    fn restart(&mut self, input: &Input) {
        self.slow_commit = None;
        self.slow_replies = None;
        self.workers.disconnect_all();
        self.pass(input.get("after").map_or(Duration::ZERO, |text| parse_duration(&text).unwrap()));
        if input.has("from-backup") {
            self.mirror.restore_from_backup();
            for run in self.store.runs.values_mut().filter(|run| run.record.is_open()) {
                run.record.held = true;
            }
            for workflow in self.store.workflows.values_mut() {
                workflow.restored = true;
                workflow.restored_at = None;
            }
        }
        let capacity = &mut self.config.capacity;
        capacity.effort = input.number("effort").map_or(capacity.effort, u64::from);
        for (name, limit) in [
            ("called_runs", &mut capacity.called_runs),
            ("busy", &mut capacity.busy),
            ("small_family", &mut capacity.small_family),
            ("full", &mut capacity.full),
        ] {
            *limit = input.number(name).map_or(*limit, |bytes| bytes as usize);
        }
        self.request_count += 1;
        self.engine = Engine::new(self.config, self.request_count + 1, self.store.recover(), self.now);
        for id in self.store.open_runs() {
            self.engine.adopt(load_open_run(&self.store, id, self.now).unwrap());
        }
        if input.has("as-standby") {
            self.engine.take_over(self.now);
        }
    }

    fn commit(&mut self, batch: Batch) {
        for task in batch.changes.runs.iter().flat_map(|change| &change.tasks) {
            let json = serde_json::to_string(&task.record).unwrap();
            assert_eq!(
                serde_json::from_str::<TaskRecord>(&json).unwrap(),
                task.record,
                "a record changes when it is stored"
            );
        }
        if !batch.changes.is_empty() {
            self.store.commit(&batch.changes);
            self.mirror.commit(&batch.changes);
            self.mirror.compare(&self.store, self.now);
        }
        for (_, reply) in batch.replies {
            self.tell_reply(reply);
        }
        for change in &batch.changes.runs {
            let record = &change.record;
            match self.known_states.insert(record.id, record.state) {
                None => self.tell_new_run(record),
                Some(before) if before != record.state => {
                    self.say(format_args!("{} is {}", record.id, record.state));
                }
                Some(_) => {}
            }
        }
        while let Some(alert) = self.store.alerts.get(self.known_alerts).cloned() {
            self.known_alerts += 1;
            self.tell_alert(&alert);
        }
        for (session, message) in batch.messages {
            self.deliver(session, message);
        }
        for request in batch.store_requests {
            self.ask_store(request);
        }
    }

    fn ask_store(&mut self, request: StoreRequest) {
        let reply = if self.faults > 0 {
            self.faults -= 1;
            let fault = StoreFault { message: "the disk has failed".into(), may_have_written: false };
            match request {
                StoreRequest::Read(question) => StoreReply::Answer(question.fail(fault)),
                StoreRequest::Insert { record, .. } => StoreReply::Inserted(record.id, Err(fault)),
                StoreRequest::Expire(_) => StoreReply::Expired(Err(fault)),
            }
        } else {
            self.mirror.serve(&request, self.now);
            self.store.serve(request, self.now)
        };
        match &mut self.slow_replies {
            Some(replies) => replies.push(reply),
            None => self.engine.store_replied(reply, self.now),
        }
    }
}
