//! How the agent leaves: what it tells the keeper and the master, and how long it waits for them.

use super::held::HeldAttempt;
use super::keeper_status::KeeperStatus;
use super::{Agent, AgentAction, Mode};
use crate::core::ToKeeper;
use finback_core::time::Tick;
use finback_wire::ToMaster;
use std::time::Duration;

/// A worker that was told to stop its tasks waits this long for the master to take their reports.
const LAST_REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

impl Agent {
    pub fn shut_down(&mut self, mode: Mode, now: Tick) {
        self.mode = self.mode.max(mode);
        self.tell_keeper_the_mode();
        for id in self.staging.ids() {
            self.stop_transfer(id, now);
        }
        self.session.make_heartbeat_due(now);
    }

    pub(super) fn tell_keeper_the_mode(&mut self) {
        match self.mode {
            Mode::Working => {}
            Mode::Draining => self.tell_keeper(ToKeeper::Drain),
            Mode::Stopping => self.tell_keeper(ToKeeper::StopAll { force: false }),
            Mode::Killing => self.tell_keeper(ToKeeper::StopAll { force: true }),
        }
    }

    pub(super) fn leave_if_done(&mut self, now: Tick) {
        if self.mode == Mode::Working {
            return;
        }
        // After a keeper has detached, the next one may hold attempts that the agent does not know of.
        let holds_nothing = self.held.is_empty() && !matches!(self.keeper, KeeperStatus::Detached(_));
        if holds_nothing {
            if self.session.has_sent_registration() {
                self.tell_master(ToMaster::Leave);
            }
            return self.exit();
        }
        let waits_without_limit = match self.mode {
            Mode::Working | Mode::Draining => true,
            Mode::Stopping => !self.held.values().all(HeldAttempt::has_ended),
            Mode::Killing => false,
        };
        if waits_without_limit {
            self.give_up_at = None;
            return;
        }
        let give_up_at = *self.give_up_at.get_or_insert(now + LAST_REPORTS_TIMEOUT);
        if give_up_at <= now {
            self.exit();
        }
    }

    fn exit(&mut self) {
        self.disconnected();
        self.actions.push_back(AgentAction::Exit);
    }
}
