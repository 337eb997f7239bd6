//! Which worker gets the next task, and when.
//!
//! A Java worker with a full queue sleeps a second for each dispatch that it rejects, in the few threads that also
//! serve logs and kills. So tasks wait at the bridge, and a worker has only a few that it has not started.

use super::WorkerView;
use crate::messages::TaskId;
use finback_core::time::Tick;
use std::collections::HashMap;
use std::time::Duration;

/// Even a Java worker with one thread queues this many without a reject.
const MAX_UNSTARTED: usize = 4;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Placement {
    workers: HashMap<String, Worker>,
    tasks: HashMap<TaskId, Task>,
    tasks_placed: u64,
}

#[derive(Debug, PartialEq)]
pub enum Choice<'a> {
    Worker(&'a str),
    AllFull,
    NoWorker,
}

struct Worker {
    started: usize,
    unstarted: usize,
    /// How many unstarted tasks the worker may have. A reject lowers this to one, as a probe, and each start adds one
    /// again.
    window: usize,
    backoff: Duration,
    paused_until: Tick,
    heard_at: Option<Tick>,
    /// The serial numbers of the last task that the worker was given, and of the last that it started.
    last_placed: u64,
    last_started: u64,
}

struct Task {
    worker: String,
    serial: u64,
    has_started: bool,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            started: 0,
            unstarted: 0,
            window: MAX_UNSTARTED,
            backoff: FIRST_BACKOFF,
            paused_until: Tick::default(),
            heard_at: None,
            last_placed: 0,
            last_started: 0,
        }
    }
}

impl Placement {
    /// Chooses the candidate with the fewest tasks among those that have room. Equal candidates take turns.
    pub fn choose<'a>(&self, candidates: &[&'a str], now: Tick) -> Choice<'a> {
        if candidates.is_empty() {
            return Choice::NoWorker;
        }
        let unused = Worker::default();
        let state = |address: &str| self.workers.get(address).unwrap_or(&unused);
        let with_room = candidates.iter().filter(|address| {
            let worker = state(address);
            worker.unstarted < worker.window && worker.paused_until <= now
        });
        let best = with_room.min_by_key(|address| {
            let worker = state(address);
            (worker.started + worker.unstarted, worker.last_placed)
        });
        best.map_or(Choice::AllFull, |address| Choice::Worker(address))
    }

    pub fn place(&mut self, id: TaskId, address: &str) {
        self.release(id);
        self.tasks_placed += 1;
        let worker = self.workers.entry(address.to_owned()).or_default();
        worker.unstarted += 1;
        worker.last_placed = self.tasks_placed;
        self.tasks
            .insert(id, Task { worker: address.to_owned(), serial: self.tasks_placed, has_started: false });
    }

    /// Takes over a task that an earlier hub placed. It counts as started, since the report of its start may not come
    /// again.
    pub fn adopt(&mut self, id: TaskId, address: &str) {
        self.place(id, address);
        self.started(id);
    }

    pub fn started(&mut self, id: TaskId) {
        let Some((task, worker)) = self.find(id).filter(|(task, _)| !task.has_started) else { return };
        task.has_started = true;
        worker.unstarted -= 1;
        worker.started += 1;
        worker.last_started = worker.last_started.max(task.serial);
        worker.window = MAX_UNSTARTED.min(worker.window + 1);
        worker.backoff = FIRST_BACKOFF;
    }

    pub fn rejected(&mut self, id: TaskId, now: Tick) {
        let Some((_, worker)) = self.find(id) else { return };
        worker.window = 1;
        // The rejects of one burst count once.
        if worker.paused_until <= now {
            worker.paused_until = now + worker.backoff;
            worker.backoff = MAX_BACKOFF.min(2 * worker.backoff);
        }
    }

    /// Notes that a report has come. The worker is found through the task, since a worker may call itself by another
    /// name than the hub knows it by.
    pub fn heard(&mut self, id: TaskId, sender: &str, now: Tick) {
        let address = self.tasks.get(&id).map_or(sender, |task| &task.worker);
        if let Some(worker) = self.workers.get_mut(address) {
            worker.heard_at = Some(now);
        }
    }

    /// Forgets the task, and returns the worker that had it.
    pub fn release(&mut self, id: TaskId) -> Option<String> {
        let (task, worker) = self.find(id)?;
        if task.has_started {
            worker.started -= 1;
        } else {
            worker.unstarted -= 1;
        }
        self.tasks.remove(&id).map(|task| task.worker)
    }

    /// Forgets the workers that have left and hold no task.
    pub fn retain_workers(&mut self, known: &[&str]) {
        self.workers.retain(|address, it| it.started + it.unstarted > 0 || known.contains(&address.as_str()));
    }

    pub fn view(&self, id: TaskId) -> Option<WorkerView> {
        let task = self.tasks.get(&id)?;
        let worker = self.workers.get(&task.worker)?;
        let is_queued = !task.has_started && worker.started > 0 && worker.last_started < task.serial;
        Some(WorkerView { heard_at: worker.heard_at, is_queued })
    }

    fn find(&mut self, id: TaskId) -> Option<(&mut Task, &mut Worker)> {
        let task = self.tasks.get_mut(&id)?;
        let worker = self.workers.get_mut(&task.worker)?;
        Some((task, worker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Tick {
        Tick(Duration::from_secs(seconds))
    }

    /// Places tasks from this id on until all workers are full, and gives the workers that got them.
    fn fill(placement: &mut Placement, workers: &[&str], first_id: i32, now: Tick) -> String {
        let mut chosen = String::new();
        for id in first_id.. {
            let Choice::Worker(worker) = placement.choose(workers, now) else { break };
            placement.place(TaskId(id), worker);
            chosen += worker;
        }
        chosen
    }

    #[test]
    fn a_worker_gets_more_only_as_it_starts_what_it_has() {
        let mut placement = Placement::default();
        assert_eq!(placement.choose(&[], at(0)), Choice::NoWorker);
        assert_eq!(fill(&mut placement, &["a", "b"], 1, at(0)), "abababab");
        placement.started(TaskId(2));
        placement.started(TaskId(2));
        assert_eq!(fill(&mut placement, &["a", "b"], 10, at(0)), "b");
        assert_eq!(placement.release(TaskId(1)).as_deref(), Some("a"));
        assert_eq!(fill(&mut placement, &["a", "b"], 20, at(0)), "a");
    }

    #[test]
    fn a_worker_that_rejects_is_probed_with_one_task_ever_less_often() {
        let mut placement = Placement::default();
        assert_eq!(fill(&mut placement, &["a"], 1, at(0)), "aaaa");
        for id in (1..=4).map(TaskId) {
            placement.rejected(id, at(0));
            placement.release(id);
        }
        let mut probed_at = Vec::new();
        for second in 0..30 {
            match fill(&mut placement, &["a"], 10, at(second)).as_str() {
                "" => continue,
                chosen => assert_eq!(chosen, "a"),
            }
            probed_at.push(second);
            placement.rejected(TaskId(10), at(second));
            placement.release(TaskId(10));
        }
        assert_eq!(probed_at, [1, 3, 7, 15, 23]);
        assert_eq!(fill(&mut placement, &["a"], 20, at(31)), "a");
        placement.started(TaskId(20));
        assert_eq!(fill(&mut placement, &["a"], 30, at(31)), "aa");
    }

    #[test]
    fn a_task_counts_as_queued_while_its_worker_runs_only_earlier_ones() {
        let mut placement = Placement::default();
        fill(&mut placement, &["a"], 1, at(0));
        let view = |placement: &Placement| placement.view(TaskId(2)).expect("it is placed");
        assert!(!view(&placement).is_queued);
        placement.heard(TaskId(1), "another name", at(5));
        placement.started(TaskId(1));
        assert_eq!(view(&placement), WorkerView { heard_at: Some(at(5)), is_queued: true });
        placement.started(TaskId(3));
        assert!(!view(&placement).is_queued);
    }
}
