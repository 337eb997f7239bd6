//! A deterministic simulator. The real [`Engine`](finback_engine::Engine), agent and keeper state machines run
//! on a made-up network, disk and process table, all driven by one seed.
//!
//! A seed picks the cluster's shape, its work and its faults. The [`Checker`](checker::Checker) knows what really
//! happened and panics at the first broken promise. After a minute the faults stop, and every run must then end.

mod checker;
mod disk;
mod events;
mod machine;
mod master;
mod network;
mod processes;
mod projects;
mod rng;
mod users;
mod workload;
mod world;

pub use checker::Tally;

/// True time since the simulation began. The code under test sees only its own machine's clock.
type Time = std::time::Duration;

/// Runs the simulation for one seed, and panics if a promise is broken.
pub fn simulate(seed: u64) -> Tally {
    world::World::new(seed).run()
}
