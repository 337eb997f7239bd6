//! A worker is two processes. The [`agent`] talks to the master. The [`keeper`] starts tasks and holds their
//! output and results, so the agent can be killed or upgraded while they run. Both are thin drivers around
//! the state machines in [`core`].

mod accounts;
pub mod agent;
pub mod cgroups;
pub mod clock;
mod containers;
pub mod core;
pub mod folder;
pub mod keeper;
pub mod keeper_link;
pub mod launcher;
pub mod memory;
mod outputs;
mod processes;
mod spawn;
