//! The limits of a workflow file. docs/limits.md lists them for users.

use std::time::Duration;

pub const FILE_BYTES: usize = 256 << 20;
pub const TASKS: usize = 2_000_000;
pub const NESTING: usize = 32;
/// What all aliases together may expand to.
pub const ALIASED_BYTES: usize = 256 << 20;
pub const NAME_CHARS: usize = 255;
pub const LABELS: usize = 64;
pub const PATH_BYTES: usize = 4096;
/// One task's script or arguments. With `ENV_BYTES`, this keeps a dispatch within one frame.
pub const COMMAND_BYTES: usize = 1 << 20;
/// One task's variables together, parameters included.
pub const ENV_BYTES: usize = 1 << 20;
/// One argument or variable: Linux refuses to start a program with one of 128 KiB.
pub const VALUE_BYTES: usize = 127 << 10;
pub const RETRIES: u32 = 1000;
pub const DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Problems reported for one file.
pub const PROBLEMS: usize = 100;
