//! Tests that drive the real binary. Those marked `ignore` need `../shared`, root or a system package, and
//! `.ci/run` runs them. `FINBACK_TEST_FULL=1` gives them all their full sizes.

#![allow(clippy::unwrap_used)]

mod access;
mod alerts;
mod architecture;
mod browser;
mod cache;
mod cgroups;
mod commands;
mod containers;
mod crontab;
mod doctor;
mod dolphin_bridge;
mod dolphin_import;
mod dolphin_worker;
mod examples;
mod failover;
mod files;
mod flow;
mod following;
mod grants;
mod graphs;
mod harness;
mod history;
mod kinds;
mod leases;
mod limits;
mod local;
mod login;
mod logs;
mod measures;
mod membership;
mod migration;
mod monitoring;
mod namespaces;
mod on_call;
mod openapi;
mod packages;
mod postgres;
mod processes;
mod python;
mod restarts;
mod roles;
mod schedules;
mod secrets;
mod sharing;
mod storage;
mod stored;
mod tasks;
mod triggers;
mod tutorial;
mod upgrade;
mod users;
mod waits;
