//! What happens outside the cluster: deliveries to a webhook, and files in a folder that every machine has mounted.

use crate::master::Master;
use crate::workload::TRIGGERED;
use crate::world::Shared;
use finback_core::time::Tick;
use finback_engine::{Command, NewEvent};
use finback_wire::FileVersion;
use finback_worker::core::Disk;
use finback_workflow::Name;
use finback_workflow::expression::Json;
use std::collections::BTreeMap;

/// The size of each file, by its path.
#[derive(Default)]
pub struct Folder(pub BTreeMap<String, u64>);

/// The folder as one machine sees it at one time.
pub struct Mount<'a>(pub &'a Folder, pub Tick);

impl Disk for Mount<'_> {
    fn now(&self) -> Tick {
        self.1
    }

    fn list(&self, _pattern: &str) -> (Vec<FileVersion>, Option<String>) {
        let version = |(path, &bytes): (&String, _)| FileVersion {
            modified: (0, 0),
            path: path.clone(),
            bytes,
            is_escaped: false,
        };
        (self.0.0.iter().map(version).collect(), None)
    }

    fn confirm(&self, _file: &FileVersion) -> bool {
        true
    }
}

impl Shared {
    /// A new file arrives, or one grows.
    pub fn write_file(&mut self) {
        *self.folder.0.entry(format!("/in/{}", self.rng.below(4))).or_default() += 1;
    }
}

impl Master {
    /// The ids are few, so many deliveries are repeats, at once or much later.
    pub fn deliver(&mut self, shared: &mut Shared) {
        let workflow =
            self.engine.definition(&Name::in_default(TRIGGERED)).expect("a stored workflow").workflow.clone();
        for _ in 0..=shared.rng.below(3) {
            let id = shared.rng.below(6);
            let payload =
                Json::parse(&format!(r#"{{"body": {{"id": {id}, "target": {}}}}}"#, id % 2)).expect("JSON");
            let event = NewEvent::delivery(
                &workflow,
                Some(id.to_string()),
                vec!["HOOK".into()],
                payload,
                self.now(shared),
            );
            self.execute(Command::Offer(Box::new(event)), shared);
        }
    }
}
