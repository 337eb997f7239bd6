//! A second project, which has a cap, shares some machines with `default`, and calls its workflows.

use crate::rng::Rng;
use crate::workload::{CALLED, MIDDLE, POOL};
use finback_engine::store::MemoryStore;
use finback_engine::{Binding, ProjectRecord, Served};
use finback_workflow::Project;

/// The first is each machine's own, and the others are named after their projects.
pub const USERS: [&str; 3] = ["root", "default", "team"];

pub fn team() -> Project {
    "team".parse().expect("a project's name")
}

pub fn served_by(machine: usize) -> Served {
    if machine.is_multiple_of(2) {
        Served::Only([Project::DEFAULT, team()].into())
    } else {
        Served::default()
    }
}

pub fn add_team(store: &mut MemoryStore, rng: &mut Rng) {
    let bound = |name: Project| ProjectRecord {
        binding: Binding::Users(vec![name.to_string()]),
        name,
        ..ProjectRecord::default()
    };
    let shares = [CALLED, MIDDLE].map(|name| (name.into(), [team()].into())).into();
    let max_tasks = rng.pick(&[None, Some(1), Some(3)]);
    store.projects.insert(Project::DEFAULT, ProjectRecord { shares, ..bound(Project::DEFAULT) });
    store.projects.insert(team(), ProjectRecord { number: 1, max_tasks, ..bound(team()) });
    store.pools.insert(team().name(POOL), 1);
}
