//! The commands and their help. Each command's own options stand beside its code.

use crate::client::Choice;
use crate::commands::{
    admin, alerts, apply, artifacts, calendar, check, database, debug, doctor, dolphin, events, graph,
    import, inspect, login, logs, maintenance, master, projects, run, schedule, shared, sign_on, start,
    steer, stored_runs, users, variables, worker, workflows,
};
use clap::{Parser, Subcommand};
use std::path::PathBuf;

/// A job scheduler for one Linux machine or a fleet.
#[derive(Parser)]
#[command(name = "finback", version, max_term_width = 110, after_help = EXIT_CODES)]
pub struct Cli {
    /// How a master or worker writes its own log
    #[arg(
        long,
        global = true,
        env = "FINBACK_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        hide_short_help = true
    )]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub choice: Choice,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

const EXIT_CODES: &str = "Exit codes: 0 success, 1 the run failed or was cancelled, 2 bad input, \
                          3 the master is unreachable or refuses access.";

#[derive(Subcommand)]
pub enum Command {
    /// Run a workflow on this machine, with no master to set up
    Run(run::Run),
    /// Check workflow files
    Check(check::Check),
    /// Draw a workflow's graph
    Graph(graph::Graph),
    /// Try a schedule
    #[command(subcommand)]
    Schedule(schedule::Schedule),
    /// Write workflow files from another scheduler's
    #[command(subcommand)]
    Import(import::Import),
    /// Print the JSON Schema of a workflow file, for editors
    Schema,

    /// Start a master with one worker on this machine
    Up(master::Up),
    /// Start a master
    Master(master::Options),
    /// Start a worker
    #[command(after_help = worker::SIGNALS)]
    Worker(worker::Worker),
    /// Work with DolphinScheduler's masters or workers
    #[command(subcommand)]
    Dolphin(dolphin::Dolphin),

    /// Store workflows on the master, which then keeps their schedules and triggers
    Apply(apply::Apply),
    /// List stored workflows
    #[command(visible_alias = "list")]
    Workflows(workflows::List),
    /// Show a stored workflow: what starts it, its holes and its versions
    Show(workflows::Show),
    /// Show which of a stored workflow's days are whole
    Calendar(calendar::Calendar),
    /// Start a run of a stored workflow, and print its id
    Start(stored_runs::Start),
    /// Run a stored workflow for each of its past firings in a range, and print the backfill's id
    Backfill(stored_runs::Backfill),
    /// Stop workflows' schedules, and hold their events; runs can still be started
    Pause(workflows::Names),
    /// Let schedules fire again from now on, and let events that wait start their runs
    Resume(workflows::Names),
    /// Delete stored workflows with their versions; their runs stay
    Delete(workflows::Delete),
    /// List deliveries, files and successes upstream, with what became of each
    Events(events::List),
    /// Show an event with its payload
    Event(events::Show),
    /// Give events to their workflows again
    Replay(events::Replay),

    /// Start a run of a workflow file, and print its id
    Submit(start::Submit),
    /// Run one command on a worker, and stream its output
    Exec(start::Exec),
    /// Start a run with one task for each line of a file, and print its id
    Batch(start::Batch),
    /// Follow a run to its end
    Wait(steer::Wait),
    /// Show a run and its tasks
    Status(inspect::Status),
    /// Print what tasks wrote
    Logs(logs::Logs),
    /// Stop a run's tasks and start no more, or do so for all runs that filters pick
    Cancel(steer::Cancel),
    /// Rerun what did not succeed of a run, or of all failed runs that filters pick
    Retry(steer::Retry),
    /// Take failed runs off the list of those that are failing
    Dismiss(steer::Dismiss),
    /// Let a task that waits for approval succeed
    Approve(steer::Rule),
    /// Let a task that waits for approval fail
    Reject(steer::Rule),
    /// Declare that a task has succeeded, so that the run goes on without it
    Mark(steer::Rule),
    /// List or download a run's artifacts
    Artifacts(artifacts::Artifacts),
    /// List runs, newest first
    Runs(inspect::Runs),
    /// List workers
    Workers(inspect::Workers),
    /// List masters, the leader first
    Masters(admin::Masters),

    /// Set, list and delete secrets
    #[command(subcommand, alias = "secrets")]
    Secret(shared::Secret),
    /// Set, list and delete pools
    #[command(subcommand, alias = "pools")]
    Pool(shared::Pool),
    /// Set, list and delete the values that replace parameters' defaults
    #[command(subcommand, alias = "variables")]
    Variable(variables::Variable),
    /// Set, list and test the alerts for all workflows
    #[command(subcommand, alias = "alert")]
    Alerts(alerts::Alerts),
    /// Hold all new work, or let it go again
    Maintenance(maintenance::Maintenance),
    /// Give a worker no more tasks
    Drain(admin::Drain),
    /// Let a drained worker take tasks again
    Undrain(admin::Named),
    /// Declare that a worker is gone for good and runs nothing
    Forget(admin::Named),
    /// Shut a worker out for good
    Revoke(admin::Named),
    /// Replace the join token, and print the new one; workers that have joined stay
    RotateToken,
    /// Copy a master's data folder, even while it runs
    Backup(admin::Backup),
    /// Check this machine and its way to the cluster, and say what to mend
    Doctor(doctor::Doctor),
    /// Move an installation from SQLite to PostgreSQL
    Migrate(database::Migrate),
    /// Let runs that were restored from a backup go on
    Release(admin::Release),

    /// Print a one-time link that signs a browser in to the console
    Console,
    /// Point commands at a master on another machine
    Login(login::Login),
    /// End and forget that login
    Logout,
    /// Show who you are, and to which master
    Whoami(login::Whoami),
    /// Give each team a project of its own
    #[command(subcommand, alias = "projects")]
    Project(projects::ProjectCommand),
    /// Set up single sign-on
    #[command(subcommand)]
    Sso(sign_on::SignOn),
    /// Add, list, change and delete users
    #[command(subcommand, alias = "users")]
    User(users::User),
    /// Make, list and revoke API tokens
    #[command(subcommand, alias = "tokens")]
    Token(users::Token),
    /// List changes and sign-ins, newest first
    Audit(users::Audit),

    /// Print the API's OpenAPI document
    Openapi,
    /// Print a shell's completion script
    #[command(visible_alias = "completion")]
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Man { folder: PathBuf },
    /// Tools for looking inside
    #[command(subcommand)]
    Debug(debug::Debug),
    /// The worker's second process, which the worker starts by itself
    #[command(hide = true)]
    Keeper { folder: PathBuf },
}

impl Command {
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Master(_) | Self::Worker(_) | Self::Dolphin(_))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_options_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
