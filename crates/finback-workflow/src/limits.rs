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
/// The most problems that are reported for one file.
pub const PROBLEMS: usize = 100;
pub const EXPRESSION_TOKENS: usize = 200;
/// All the values that one expression reads and makes.
pub const EXPRESSION_BYTES: usize = 32 << 20;
/// All the values of all expressions of one task, which the master evaluates in one turn.
pub const TASK_EXPRESSION_BYTES: usize = 64 << 20;
/// Tasks and needs visited to see that expressions name only tasks above their own. It takes about a second.
pub const ANCESTRY_STEPS: usize = 500_000_000;
/// The items of one `foreach`.
pub const ITEMS: usize = 100_000;
/// The items of all of a run's tasks, which the master holds in memory.
pub const RUN_ITEMS: usize = 2_000_000;
pub const RUN_ITEM_BYTES: usize = 256 << 20;
/// Different sets of `on`, `user`, resources, `pool` and `priority`. Each adds to the cost of every dispatch.
pub const DEMANDS: usize = 10_000;
/// The workflows of one `apply`, which are stored in one commit.
pub const WORKFLOWS_PER_APPLY: usize = 20_000;
/// One task's outputs together.
pub const OUTPUT_BYTES: usize = 1 << 20;
/// The outputs of all of a run's tasks, which the master holds in memory.
pub const RUN_OUTPUT_BYTES: usize = 256 << 20;
/// Entries of `files` or `artifacts`.
pub const PATTERNS: usize = 256;
/// Entries of `packages` or `preload`.
pub const PACKAGES: usize = 256;
pub const ALERT_ROUTES: usize = 32;
/// A shorter secret would turn up in output by chance, and its mask would give it away.
pub const SECRET_BYTES: std::ops::RangeInclusive<usize> = 4..=64 << 10;
/// A `foreach` list, or all the keys of an `http` or `sql` task, as JSON.
pub const DATA_BYTES: usize = 2 << 20;
/// The schedules of one workflow, its triggers, and the workflows in one `after`.
pub const TRIGGERS: usize = 64;
/// The workflows that run after one workflow, all of which start in one commit.
pub const FOLLOWERS: usize = 1000;
pub const WEBHOOK_BYTES: usize = 2 << 20;
/// The workflows in a row of which each runs after the one before.
pub const CHAIN: usize = 100;
pub const PROJECTS: usize = 10_000;
/// The most variables that a project has, and the most groups and shared workflows.
pub const PROJECT_ENTRIES: usize = 1000;
