//! Runs that events start. The engine's transcripts have the rules, and these tests what needs a port or a disk.

mod files;
mod webhooks;
