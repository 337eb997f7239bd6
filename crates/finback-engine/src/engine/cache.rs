//! Asking the store for earlier successes, and giving them to the tasks that wait.

use super::Engine;
use crate::Now;
use crate::lookups::{CacheQuestion, FoundEntries, Lookup, Lookups};
use crate::runs::budget::STEP_EFFORT;
use crate::store::Topic;

impl Engine {
    pub(super) fn ask_for_cached(&mut self, now: Now) {
        if !self.lookups.can_ask() {
            return;
        }
        let began = self.runs.budget.mark();
        let mut asked = Vec::new();
        while asked.len() < Lookups::MAX_AT_ONCE
            && !self.runs.budget.is_spent_since(began)
            && let Some((id, task)) = self.lookups.next()
        {
            self.runs.budget.spend(STEP_EFFORT);
            if self.runs.get(id).is_some_and(|run| run.awaits_lookup(task))
                && let Some(key) =
                    self.runs.change(id, |run| run.key_to_look_up(task, self.secrets.of(run.project()), now))
            {
                asked.push(Lookup { run: id, task, key });
            }
        }
        if !asked.is_empty() {
            self.lookups.asked();
            self.ask(Topic::Cached(CacheQuestion(asked)));
        }
    }

    /// The entries are taken at once, so that their files are in use before retention can delete them.
    pub(super) fn looked_up(&mut self, question: CacheQuestion, found: Option<&FoundEntries>, now: Now) {
        let is_current = self.lookups.answered();
        for Lookup { run: id, task, key } in question.0 {
            match found.filter(|_| is_current) {
                _ if !self.runs.get(id).is_some_and(|run| run.awaits_lookup(task)) => {}
                None => self.lookups.push(id, task),
                Some(found) => {
                    let has_room = !self.runs.memory().is_full();
                    self.runs.change(id, |run| {
                        run.looked_up(task, &key, found, has_room, self.secrets.of(run.project()), now);
                    });
                }
            }
        }
    }
}
