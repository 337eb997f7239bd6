//! Connections as TCP has them: what arrives, arrives in order, but it may be late or never come.

use crate::Time;
use crate::rng::Rng;
use finback_wire::{ToMaster, ToWorker};
use finback_worker::core::Upload;
use std::collections::{BTreeMap, VecDeque};

/// One direction of a connection.
pub struct Pipe<T>(VecDeque<(Time, T)>);

impl<T> Default for Pipe<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Pipe<T> {
    pub fn push(&mut self, at: Time, item: T) {
        self.0.push_back((at, item));
    }

    pub fn due(&self) -> Option<Time> {
        self.0.front().map(|&(at, _)| at)
    }

    pub fn pop(&mut self, now: Time) -> Option<T> {
        self.0.pop_front_if(|(at, _)| *at <= now).map(|(_, item)| item)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// A packet from a worker to the master.
#[derive(Clone)]
pub enum Up {
    Hello,
    Message(ToMaster),
    Chunk(Upload),
    Close,
}

/// A packet from the master to a worker.
#[derive(Clone)]
pub enum Down {
    Welcome,
    Message(ToWorker),
    /// Answers a chunk with the length that the log has now.
    Stored(Upload, u64),
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

pub struct Connection {
    pub machine: usize,
    /// The epoch of the master at the other end.
    pub epoch: u64,
    pub up: Pipe<Up>,
    pub down: Pipe<Down>,
    pub master_listens: bool,
    pub worker_listens: bool,
}

/// The times until which nothing passes from a machine to the master, and back.
#[derive(Clone, Copy)]
struct Partition {
    up_until: Time,
    down_until: Time,
}

#[derive(Default)]
pub struct Network {
    pub connections: BTreeMap<ConnectionId, Connection>,
    opened: u64,
    /// The latest partition of each machine.
    partitions: BTreeMap<usize, Partition>,
    /// Whether messages may be very late, or come twice.
    pub is_faulty: bool,
}

impl Network {
    pub fn open(&mut self, machine: usize, epoch: u64) -> ConnectionId {
        self.opened += 1;
        let id = ConnectionId(self.opened);
        self.connections.retain(|_, connection| connection.master_listens || connection.worker_listens);
        let connection = Connection {
            machine,
            epoch,
            up: Pipe::default(),
            down: Pipe::default(),
            master_listens: true,
            worker_listens: true,
        };
        self.connections.insert(id, connection);
        id
    }

    pub fn send_up(&mut self, id: ConnectionId, packet: Up, now: Time, rng: &mut Rng) {
        let (delay, copies) = self.delay_and_copies(matches!(packet, Up::Message(_)), rng);
        if let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.master_listens)
        {
            let open_at = self.partitions.get(&connection.machine).map_or(now, |it| it.up_until);
            let at = now.max(open_at) + delay;
            for packet in std::iter::repeat_n(packet, copies) {
                connection.up.push(at, packet);
            }
        }
    }

    pub fn send_down(&mut self, id: ConnectionId, packet: Down, now: Time, rng: &mut Rng) {
        let (delay, copies) = self.delay_and_copies(matches!(packet, Down::Message(_)), rng);
        if let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.worker_listens)
        {
            let open_at = self.partitions.get(&connection.machine).map_or(now, |it| it.down_until);
            let at = now.max(open_at) + delay;
            for packet in std::iter::repeat_n(packet, copies) {
                connection.down.push(at, packet);
            }
        }
    }

    /// With `notify` false the other end is never told, as after a power cut.
    pub fn close_worker_end(&mut self, id: ConnectionId, notify: bool, now: Time, rng: &mut Rng) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.worker_listens = false;
            connection.down.clear();
        }
        if notify {
            self.send_up(id, Up::Close, now, rng);
        }
    }

    pub fn close_master_end(&mut self, id: ConnectionId, notify: bool, now: Time, rng: &mut Rng) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.master_listens = false;
            connection.up.clear();
        }
        if notify {
            self.send_down(id, Down::Close, now, rng);
        }
    }

    pub fn partition(&mut self, machine: usize, until: Time, rng: &mut Rng) {
        let both_ways = Partition { up_until: until, down_until: until };
        let only_up = Partition { down_until: Time::ZERO, ..both_ways };
        let only_down = Partition { up_until: Time::ZERO, ..both_ways };
        self.partitions.insert(machine, rng.pick(&[both_ways, both_ways, only_up, only_down]));
    }

    /// Drops all that is on its way, and tells each end in its own time.
    pub fn reset(&mut self, machine: usize, now: Time, rng: &mut Rng) {
        for connection in self.connections.values_mut().filter(|connection| connection.machine == machine) {
            connection.up.clear();
            connection.down.clear();
            connection.up.push(now + rng.millis(0.1, 3000.0), Up::Close);
            connection.down.push(now + rng.millis(0.1, 3000.0), Down::Close);
        }
    }

    /// Draws how late a packet is, and how many times it arrives.
    fn delay_and_copies(&self, may_repeat: bool, rng: &mut Rng) -> (Time, usize) {
        let is_late = self.is_faulty && rng.one_in(150);
        let delay = if is_late { rng.millis(50.0, 8000.0) } else { rng.millis(0.05, 3.0) };
        let is_repeated = self.is_faulty && may_repeat && rng.one_in(40);
        (delay, if is_repeated { 2 } else { 1 })
    }
}
