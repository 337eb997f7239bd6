//! The commands that start a run on a master.

use super::logs::follow_task;
use super::steer::{detach_on_interrupt, wait};
use crate::Exit;
use crate::arguments::{absolute_dir, key_value, positive_duration, scheduled_time, unique};
use crate::client::{Client, ClientError};
use crate::ui::watch::{Show, watch};
use crate::ui::{self, Channel};
use crate::workflow_file::SourceFile;
use anyhow::ensure;
use finback_api::{RunSummary, StatusQuery, Submission};
use finback_core::RunState;
use finback_workflow::scalar;
use finback_workflow::{Position, Problem, Variables, limits};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What a run is given beside its workflow.
#[derive(clap::Args)]
pub struct Inputs {
    #[command(flatten)]
    params: Params,
    #[command(flatten)]
    place: Place,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew
    #[arg(long)]
    no_cache: bool,
}

#[derive(clap::Args)]
pub struct Params {
    /// Set a parameter that the workflow declares; repeat it for more
    #[arg(short, long = "param", value_name = "K=V", value_parser = key_value)]
    params: Vec<(String, String)>,
}

#[derive(clap::Args)]
struct Place {
    /// The folder that tasks work in; no files or artifacts are shipped to it
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The time that tasks see as FINBACK_SCHEDULED_AT and FINBACK_DATE [default: now]
    #[arg(long, value_name = "TIME", value_parser = scheduled_time)]
    at: Option<String>,
}

#[derive(clap::Args)]
pub struct StartOptions {
    /// Start nothing if a run of this workflow has this key, and take that run in its place
    #[arg(long, visible_alias = "idempotency-key")]
    pub key: Option<String>,
    /// Follow the run to its end; Ctrl-C leaves it running
    #[arg(long)]
    wait: bool,
    /// Print JSON in place of the id: the run, or with --wait its status at the end
    #[arg(long)]
    pub json: bool,
}

/// The settings of a run that has no workflow file.
#[derive(clap::Args)]
struct Settings {
    /// The run's name in lists
    #[arg(long)]
    name: Option<String>,
    /// Use only workers with this label; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    on: Vec<(String, String)>,
    /// How often to try again after a failure
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=i64::from(limits::RETRIES)))]
    retries: u32,
    /// Stop an attempt that takes longer than this
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct Submit {
    /// A workflow file in YAML or Python, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    options: StartOptions,
}

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments; for pipes and the like, use `sh -c '…'`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Batch {
    /// One shell command to a line, or `-` for standard input; empty lines and `#` comments are skipped
    file: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    options: StartOptions,
}

impl Params {
    pub fn values(&self) -> anyhow::Result<Variables> {
        unique(self.params.clone())
    }
}

impl Inputs {
    pub fn submission(&self, source: &SourceFile) -> anyhow::Result<Submission> {
        Ok(Submission {
            params: self.params.values()?,
            no_cache: self.no_cache,
            ..self.place.submission(source.text.clone(), source.default_name.clone())?
        })
    }
}

impl Place {
    fn submission(&self, source: String, default_name: String) -> anyhow::Result<Submission> {
        let dir = self.dir.as_deref().map(absolute_dir).transpose()?;
        Ok(Submission {
            source,
            default_name: Some(default_name),
            dir,
            at: self.at.clone(),
            ..Submission::default()
        })
    }
}

impl Settings {
    /// Builds a workflow around `tasks`, which must be lines of YAML. They start at the workflow's second line.
    fn submission(&self, default_name: &str, tasks: &str) -> anyhow::Result<Submission> {
        let timeout =
            self.timeout.map_or("none".into(), |timeout| format!("{}ms", timeout.as_millis().max(1)));
        let labels: Vec<_> = unique(self.on.clone())?
            .iter()
            .map(|(key, value)| format!("{}: {}", scalar(key), scalar(value)))
            .collect();
        let defaults = format!(
            "{{on: {{{}}}, retries: {}, timeout: {timeout}, verbatim: true}}",
            labels.join(", "),
            self.retries
        );
        let name =
            self.name.clone().unwrap_or_else(|| default_name.chars().take(limits::NAME_CHARS).collect());
        self.place.submission(format!("tasks:\n{tasks}defaults: {defaults}\n"), name)
    }
}

impl StartOptions {
    pub async fn follow(&self, client: &Client, run: RunSummary) -> anyhow::Result<Exit> {
        match (self.json, self.wait) {
            (false, _) => ui::print(run.id)?,
            (true, false) => ui::print_json(&run)?,
            (true, true) => {}
        }
        if run.state == RunState::Queued {
            ui::note(format_args!("the run is queued; `finback status {}` says why", run.id));
        }
        if self.wait {
            wait(client, run.id, Channel::Stderr, self.json, None).await
        } else {
            Ok(Exit::Success)
        }
    }
}

fn problems_of(error: &ClientError) -> Option<&[Problem]> {
    match error {
        ClientError::Refused { failure, .. } if !failure.problems.is_empty() => Some(&failure.problems),
        _ => None,
    }
}

impl Submit {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        const HANDWRITTEN_BYTES: usize = 16 << 10;
        let source = SourceFile::read(&self.file)?;
        // Most workflows have no `files`. A large one without that word is not parsed here, but only by the master.
        let may_have_files = self.inputs.place.dir.is_none() && source.text.contains("files");
        let draft = if may_have_files { source.pack_files(&source.parse()?)? } else { None };
        if self.inputs.place.dir.is_none() && source.text.len() < HANDWRITTEN_BYTES {
            source.warn_of_unshipped_files(&source.parse()?);
        }
        if let Some(draft) = &draft {
            client.upload(draft).await?;
        }

        let files = draft.map(|draft| draft.blob());
        let submission =
            Submission { files, key: self.options.key.clone(), ..self.inputs.submission(&source)? };
        match client.submit(&submission).await {
            Ok(run) => self.options.follow(client, run).await,
            // The master checks the file, so it is parsed here only after a failure. Errors in it come before any other.
            Err(error) => {
                source.parse()?;
                Err(error.into())
            }
        }
    }
}

impl Exec {
    const TASK: &str = "command";

    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let program = &self.command[0];
        let name = Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or("exec");
        let words =
            format!("[{}]", self.command.iter().map(|word| scalar(word)).collect::<Vec<_>>().join(", "));
        let submission = self.settings.submission(name, &format!(" {}: {{run: {words}}}\n", Self::TASK))?;
        let submission = Submission { quiet: true, ..submission };
        let run = client.submit(&submission).await.map_err(|error| match problems_of(&error) {
            Some([problem, ..]) if program.contains(' ') => {
                anyhow::anyhow!("{}; for a shell command, use: finback exec -- sh -c '…'", problem.message)
            }
            Some([problem, ..]) => anyhow::anyhow!("{}", problem.message),
            _ => error.into(),
        })?;
        detach_on_interrupt(run.id, async {
            let patient = client.patient();
            let (summary, ()) = tokio::try_join!(
                watch(client, run.id, Show::Delays, None),
                follow_task(&patient, run.id, Self::TASK)
            )?;
            let status = patient.status(run.id, &StatusQuery::default()).await?;
            for line in ui::summary::folders(&status) {
                ui::note(line);
            }
            if summary.state == RunState::Succeeded {
                return Ok(Exit::Success);
            }
            let reason = status.tasks.first().and_then(|task| task.reason.as_deref()).unwrap_or_default();
            ui::note(format_args!("finback: run {} {}: {}", run.id, summary.state, ui::printable(reason)));
            Ok(Exit::Unsuccessful)
        })
        .await
    }
}

impl Batch {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        let source = SourceFile::read_text(&self.file)?;
        let mut tasks = String::new();
        let mut problems = Vec::new();
        for (line, text) in (1..).zip(source.text.trim_start_matches('\u{feff}').lines()) {
            let command = text.trim_start();
            let trailing_backslashes = command.len() - command.trim_end_matches('\\').len();
            let problem = |message| Problem::new(Position { line, column: 1 }, message);
            if command.trim().is_empty() || command.starts_with('#') {
                // An empty line keeps the workflow's line numbers in step with the file's.
                tasks.push('\n');
            } else if command.contains('\r') {
                problems.push(
                    problem("this line holds a carriage return")
                        .help("save the file with LF or CRLF line ends"),
                );
            } else if trailing_backslashes % 2 == 1 {
                problems.push(
                    problem("this command goes on in the next line, which would run apart from it")
                        .help("put each command on one line"),
                );
            } else {
                writeln!(tasks, " line-{line}: {{run: {}}}", scalar(command))?;
            }
        }
        problems.truncate(limits::PROBLEMS);
        if !problems.is_empty() {
            return Err(source.invalid(problems).into());
        }
        ensure!(!tasks.trim().is_empty(), "{} has no commands", source.label);

        let name = if self.file.is_file() { &source.default_name } else { "batch" };
        let submission =
            Submission { key: self.options.key.clone(), ..self.settings.submission(name, &tasks)? };
        let run = client.submit(&submission).await.map_err(|error| match problems_of(&error) {
            Some(problems) => {
                let in_file = |problem: &Problem| Problem {
                    at: Position { line: problem.at.line.max(2) - 1, column: 1 },
                    ..problem.clone()
                };
                source.invalid(problems.iter().map(in_file).collect()).into()
            }
            None => anyhow::Error::from(error),
        })?;
        self.options.follow(client, run).await
    }
}
