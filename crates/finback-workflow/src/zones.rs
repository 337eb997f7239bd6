//! What follows from a workflow's schedules and its time zone together.

use crate::schedule::Schedule;
use crate::{Variables, Workflow};

impl Workflow {
    /// The zone that decides the day of its runs: that of its first schedule, or else its own.
    pub fn zone_name(&self) -> Option<&str> {
        self.schedules.first().map_or(&self.timezone, |first| &first.timezone).as_deref()
    }

    /// The first schedule whose runs have just these values for the parameters.
    pub fn schedule_with(&self, params: &Variables) -> Option<&Schedule> {
        let value_in = |schedule: &Schedule, name| {
            schedule.params.get(name).or(self.params.get(name)?.as_ref()).cloned()
        };
        self.schedules.iter().find(|schedule| {
            params.iter().all(|(name, value)| value_in(schedule, name).as_ref() == Some(value))
        })
    }

    /// Whether something in it goes by a clock, and names no zone.
    pub fn lacks_zone(&self) -> bool {
        let dates_events =
            self.triggers.iter().any(|trigger| trigger.after().is_none_or(|after| after.per.is_some()));
        self.schedules.iter().chain(&self.due_by).any(|schedule| schedule.timezone.is_none())
            || (dates_events && self.zone_name().is_none())
    }

    /// Gives this zone to all that names none.
    pub fn fill_zone(&mut self, name: &str) {
        for schedule in &mut self.schedules {
            schedule.timezone.get_or_insert_with(|| name.to_owned());
        }
        if self.schedules.is_empty() {
            self.timezone.get_or_insert_with(|| name.to_owned());
        }
        self.fill_deadlines_zone();
    }

    pub(crate) fn fill_deadlines_zone(&mut self) {
        let own = self.timezone.as_deref().or(self.zone_name()).map(str::to_owned);
        if let Some(deadline) = &mut self.due_by {
            deadline.timezone = deadline.timezone.take().or(own);
        }
    }
}
