//! Estimates how much memory a workflow takes.

use crate::{Action, Task, TaskIndex, Workflow};
use serde::Serialize;
use std::io::{self, Write};

/// Counts what is written to it.
struct Counter(usize);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("a workflow has only text keys");
    counter.0
}

impl Workflow {
    pub fn bytes(&self) -> usize {
        let shared = (
            &self.description,
            &self.params,
            &self.param_rules,
            &self.env,
            &self.alerts,
            &self.outputs,
            &self.settings,
            &self.schedules,
            &self.triggers,
        );
        json_bytes(&shared) + self.tasks.iter().map(Task::bytes).sum::<usize>()
    }
}

impl Task {
    /// Most tasks are a plain command, which is measured without the cost of writing it out.
    fn bytes(&self) -> usize {
        let action = match &self.action {
            Action::Script(script) => script.len(),
            Action::Argv(words) => words.iter().map(|word| size_of::<Box<str>>() + word.len()).sum(),
            other => json_bytes(other),
        };
        let flow = self.flow.as_ref().map_or(0, json_bytes);
        size_of::<Self>() + self.name.len() + self.needs.len() * size_of::<TaskIndex>() + action + flow
    }
}
