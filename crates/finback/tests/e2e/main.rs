//! Tests that drive the real binary. Those marked `ignore` need `../shared`, root or a system package, and
//! `.ci/run` runs them. `FINBACK_TEST_FULL=1` gives them all their full sizes.

#![allow(clippy::unwrap_used)]

mod access;
mod commands;
mod graphs;
mod harness;
mod leases;
mod local;
mod logs;
mod membership;
mod namespaces;
mod processes;
mod restarts;
mod storage;
mod tasks;
