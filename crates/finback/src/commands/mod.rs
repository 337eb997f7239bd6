//! The subcommands, and the dispatch from the parsed command line to each.

pub mod admin;
pub mod alerts;
pub mod apply;
pub mod artifacts;
pub mod bulk;
pub mod calendar;
pub mod check;
pub mod database;
pub mod debug;
pub mod doctor;
pub mod dolphin;
pub mod events;
pub mod graph;
pub mod import;
pub mod inspect;
pub mod login;
pub mod logs;
pub mod maintenance;
pub mod master;
pub mod projects;
pub mod run;
pub mod run_filter;
pub mod schedule;
pub mod shared;
pub mod sign_on;
pub mod site;
pub mod start;
pub mod steer;
pub mod stored_runs;
pub mod users;
pub mod variables;
pub mod worker;
pub mod workflows;

use crate::Exit;
use crate::cli::{Cli, Command, LogFormat};
use anyhow::Context;
use clap::CommandFactory;
use finback_core::{TaskAction, WorkerAction};
use std::io::{IsTerminal, Write};
use tracing::level_filters::LevelFilter;

pub async fn run(Cli { choice, log_format, command }: Cli) -> anyhow::Result<Exit> {
    start_logging(if command.is_service() { LevelFilter::INFO } else { LevelFilter::WARN }, log_format)?;
    let master = || choice.master();
    let client_of = |run| choice.holder_of(run);
    let config = choice.config.clone();
    match command {
        Command::Run(command) => return command.run().await,
        Command::Check(command) => return command.run(),
        Command::Submit(command) => return command.run(&master()?).await,
        Command::Exec(command) => return command.run(&master()?).await,
        Command::Batch(command) => return command.run(&master()?).await,
        Command::Wait(command) => return command.run(&client_of(command.run)?).await,
        Command::Cancel(command) => {
            return command.run(&command.targets.run.map_or_else(master, client_of)?).await;
        }
        Command::Retry(command) => {
            return command.run(&command.targets.run.map_or_else(master, client_of)?).await;
        }
        Command::Replay(command) => return command.run(&master()?).await,
        Command::Approve(command) => {
            return command.run(TaskAction::Approve, &client_of(command.steer.run)?).await;
        }
        Command::Reject(command) => {
            return command.run(TaskAction::Reject, &client_of(command.steer.run)?).await;
        }
        Command::Mark(command) => {
            return command.run(TaskAction::MarkSucceeded, &client_of(command.steer.run)?).await;
        }
        Command::Apply(command) => return command.run(&master()?).await,
        Command::Start(command) => return command.run(&master()?).await,
        Command::Backfill(command) => return command.run(&master()?).await,
        Command::Doctor(command) => return command.run(config).await,
        Command::Alerts(command) => return command.run(&master()?).await,

        Command::Schedule(command) => command.run()?,
        Command::Import(command) => command.run()?,
        Command::Schema => {
            crate::ui::print(format_args!("{:#}", finback_workflow::json_schema(crate::kinds::all())))?;
        }
        Command::Workflows(command) => command.run(&master()?).await?,
        Command::Show(command) => command.run(&master()?).await?,
        Command::Calendar(command) => command.run(&master()?).await?,
        Command::Events(command) => command.run(&master()?).await?,
        Command::Event(command) => command.run(&master()?).await?,
        Command::Maintenance(command) => command.run(&master()?).await?,
        Command::Pause(names) => names.set_paused(true, &master()?).await?,
        Command::Resume(names) => names.set_paused(false, &master()?).await?,
        Command::Delete(delete) => delete.run(&master()?).await?,
        Command::Artifacts(command) => command.run(&client_of(command.run)?).await?,
        Command::Secret(command) => command.run(&master()?).await?,
        Command::Pool(command) => command.run(&master()?).await?,
        Command::Variable(command) => command.run(&master()?).await?,
        Command::Project(command) => command.run(&master()?).await?,
        Command::Sso(command) => command.run(&master()?).await?,
        Command::Graph(command) => command.run()?,
        Command::Up(command) => command.run().await?,
        Command::Master(options) => options.run().await?,
        Command::Worker(command) => command.run().await?,
        Command::Dolphin(command) => command.run().await?,
        Command::Status(command) => command.run(&client_of(command.run)?).await?,
        Command::Logs(command) => command.run(&client_of(command.run)?).await?,
        Command::Dismiss(command) => command.run(&master()?).await?,
        Command::Runs(command) => command.run(&choice).await?,
        Command::Workers(command) => command.run(&master()?).await?,
        Command::Drain(command) => command.run(&master()?).await?,
        Command::Undrain(worker) => worker.apply(WorkerAction::Undrain, &master()?).await?,
        Command::Forget(worker) => worker.apply(WorkerAction::Forget, &master()?).await?,
        Command::Revoke(worker) => worker.apply(WorkerAction::Revoke, &master()?).await?,
        Command::RotateToken => crate::ui::print(master()?.rotate_join_token().await?)?,
        Command::Migrate(command) => command.run().await?,
        Command::Masters(command) => command.run(&master()?).await?,
        Command::Backup(command) => command.run(config)?,
        Command::Release(command) => command.run(&master()?).await?,
        Command::Console => login::print_link(&master()?).await?,
        Command::Login(command) => command.run(choice).await?,
        Command::Logout => login::log_out(config).await?,
        Command::Whoami(command) => command.run(&master()?).await?,
        Command::User(command) => command.run(&master()?).await?,
        Command::Token(command) => command.run(&master()?).await?,
        Command::Audit(command) => command.run(&master()?).await?,
        Command::Openapi => crate::ui::print(format_args!("{:#}", finback_web::openapi()))?,
        Command::Debug(command) => command.run()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "finback", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Man { folder } => {
            let write = || {
                std::fs::create_dir_all(&folder)
                    .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            };
            write().with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        Command::Keeper { .. } => unreachable!("it runs without a runtime"),
    }
    Ok(Exit::Success)
}

fn start_logging(default: LevelFilter, log_format: LogFormat) -> anyhow::Result<()> {
    let level = match std::env::var("FINBACK_LOG") {
        Ok(level) => level
            .parse()
            .map_err(|_| anyhow::anyhow!("FINBACK_LOG must be off, error, warn, info or debug"))?,
        Err(_) => default,
    };
    let format =
        tracing_subscriber::fmt().with_max_level(level).with_target(false).log_internal_errors(false);
    let format = format.with_writer(std::io::stderr);
    match log_format {
        LogFormat::Text => {
            format.with_ansi(std::io::stderr().is_terminal() && console::colors_enabled_stderr()).init();
        }
        LogFormat::Json => {
            format.json().flatten_event(true).with_current_span(false).with_span_list(false).init();
        }
    }
    Ok(())
}
