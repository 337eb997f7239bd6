//! Connections as TCP has them: what arrives, arrives in order, but it may be late or never come.

use crate::dice::{Dice, Time};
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

#[derive(Clone)]
pub enum Up {
    Hello,
    Message(ToMaster),
    Chunk(Upload),
    Close,
}

#[derive(Clone)]
pub enum Down {
    Welcome,
    Message(ToWorker),
    Stored(Upload, u64),
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

pub struct Connection {
    pub machine: usize,
    /// That of the master at its other end.
    pub epoch: u64,
    pub up: Pipe<Up>,
    pub down: Pipe<Down>,
    pub master_listens: bool,
    pub worker_listens: bool,
}

#[derive(Default)]
pub struct Network {
    pub connections: BTreeMap<ConnectionId, Connection>,
    opened: u64,
    /// For each machine, until when nothing passes to the master, and from it.
    blocked: BTreeMap<usize, (Time, Time)>,
    /// Whether messages may be very late, or come twice.
    pub is_faulty: bool,
}

impl Network {
    pub fn open(&mut self, machine: usize, epoch: u64) -> ConnectionId {
        self.opened += 1;
        let id = ConnectionId(self.opened);
        let (up, down) = Default::default();
        self.connections.retain(|_, connection| connection.master_listens || connection.worker_listens);
        self.connections
            .insert(id, Connection { machine, epoch, up, down, master_listens: true, worker_listens: true });
        id
    }

    pub fn send_up(&mut self, id: ConnectionId, packet: Up, now: Time, dice: &mut Dice) {
        let (delay, copies) = self.fate(matches!(packet, Up::Message(_)), dice);
        if let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.master_listens)
        {
            let at = now.max(self.blocked.get(&connection.machine).map_or(now, |until| until.0)) + delay;
            for packet in std::iter::repeat_n(packet, copies) {
                connection.up.push(at, packet);
            }
        }
    }

    pub fn send_down(&mut self, id: ConnectionId, packet: Down, now: Time, dice: &mut Dice) {
        let (delay, copies) = self.fate(matches!(packet, Down::Message(_)), dice);
        if let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.worker_listens)
        {
            let at = now.max(self.blocked.get(&connection.machine).map_or(now, |until| until.1)) + delay;
            for packet in std::iter::repeat_n(packet, copies) {
                connection.down.push(at, packet);
            }
        }
    }

    /// With `notify` false the other end is never told, as after a power cut.
    pub fn close_worker_end(&mut self, id: ConnectionId, notify: bool, now: Time, dice: &mut Dice) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.worker_listens = false;
            connection.down.clear();
        }
        if notify {
            self.send_up(id, Up::Close, now, dice);
        }
    }

    pub fn close_master_end(&mut self, id: ConnectionId, notify: bool, now: Time, dice: &mut Dice) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.master_listens = false;
            connection.up.clear();
        }
        if notify {
            self.send_down(id, Down::Close, now, dice);
        }
    }

    pub fn partition(&mut self, machine: usize, until: Time, dice: &mut Dice) {
        let (up, down) =
            dice.pick(&[(until, until), (until, until), (until, Time::ZERO), (Time::ZERO, until)]);
        self.blocked.insert(machine, (up, down));
    }

    /// Drops all that is on its way, and tells each end in its own time.
    pub fn reset(&mut self, machine: usize, now: Time, dice: &mut Dice) {
        for connection in self.connections.values_mut().filter(|connection| connection.machine == machine) {
            (connection.up, connection.down) = Default::default();
            connection.up.push(now + dice.span(0.1, 3000.0), Up::Close);
            connection.down.push(now + dice.span(0.1, 3000.0), Down::Close);
        }
    }

    fn fate(&self, may_repeat: bool, dice: &mut Dice) -> (Time, usize) {
        let delay =
            if self.is_faulty && dice.one_in(150) { dice.span(50.0, 8000.0) } else { dice.span(0.05, 3.0) };
        (delay, if self.is_faulty && may_repeat && dice.one_in(40) { 2 } else { 1 })
    }
}
