//! The `finback` command: it reads the command line and wires the other crates together.

mod arguments;
mod cli;
mod client;
mod commands;
mod init;
mod kinds;
mod local_needs;
mod local_runs;
mod origin;
mod python_file;
mod signals;
mod ui;
mod workflow_file;

use clap::Parser;
use cli::{Cli, Command, LogFormat};
use client::ClientError;
use finback_worker::agent::JoinError;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// How a command ended, as its exit code tells it.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    /// The run failed or was cancelled.
    Unsuccessful = 1,
    BadInput = 2,
    /// The master is unreachable, or refuses access.
    NoAccess = 3,
    /// The user pressed Ctrl-C, and the run goes on.
    Detached = 130,
    /// The reader of the output went away, so the code is that of SIGPIPE. It must not be 0, since the run may yet fail.
    OutputClosed = 141,
}

fn main() -> ExitCode {
    abort_on_panic();
    // Building the parser of all commands would take a built-in kind much of its time.
    if finback_worker::launcher::is_asked_for() {
        return finback_worker::launcher::run(kinds::run);
    }
    let cli = Cli::parse();
    if let Command::Keeper { folder } = &cli.command {
        // The keeper must start before any thread exists.
        let Err(error) = finback_worker::keeper::run(folder) else { return ExitCode::SUCCESS };
        // The agent reads the keeper's error from its standard output.
        let _ = writeln!(std::io::stdout(), "{error:#}");
        return ExitCode::FAILURE;
    }
    let logs_json = matches!(cli.log_format, LogFormat::Json) && cli.command.is_service();
    ExitCode::from(run(cli).unwrap_or_else(|error| report(error, logs_json) as u8))
}

/// A master or keeper that breaks an invariant must stop whole, not limp on without one thread or task.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
}

fn run(cli: Cli) -> anyhow::Result<u8> {
    // One thread is enough: the master's and the agent's own work is small, and what blocks goes to the blocking pool.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match cli.command {
        Command::Worker(_) | Command::Up(_) | Command::Dolphin(_) if init::is_needed() => {
            runtime.block_on(init::supervise())
        }
        _ => runtime.block_on(commands::run(cli)).map(|exit| exit as u8),
    };
    runtime.shutdown_background();
    outcome
}

fn report(error: anyhow::Error, logs_json: bool) -> Exit {
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return Exit::OutputClosed;
    }
    match error.downcast_ref::<workflow_file::Invalid>() {
        Some(invalid) => ui::note(invalid),
        None if logs_json && tracing::enabled!(tracing::Level::ERROR) => tracing::error!("{error:#}"),
        None => ui::note(format_args!(
            "{} {}",
            console::style("error:").red().bold().for_stderr(),
            ui::printable_lines(&format!("{error:#}"))
        )),
    }
    let no_access = error.is::<JoinError>() || error.downcast_ref().is_some_and(ClientError::is_no_access);
    if no_access { Exit::NoAccess } else { Exit::BadInput }
}
