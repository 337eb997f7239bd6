use crate::arguments::zone_name;
use crate::ui::{self, printable, shell_word};
use crate::workflow_file::SourceFile;
use anyhow::{Context, ensure};
use finback_worker::agent::{host_name, user_name};
use finback_workflow::crontab::{self, Origin, Outcome};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Import {
    /// Write a workflow file for each job of a crontab, and name the lines that cannot be carried over
    Crontab(Crontab),
}

#[derive(clap::Args)]
pub struct Crontab {
    /// A crontab, or `-` for standard input, as after `crontab -l |`
    file: PathBuf,
    /// The folder for the workflow files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Its lines name their user [default: for /etc/crontab and files in cron.d]
    #[arg(long)]
    system: bool,
    /// Whose crontab it is [default: yours]
    #[arg(long, value_name = "NAME", conflicts_with = "system")]
    user: Option<String>,
    /// The worker that the jobs stay on [default: this machine's host name]
    #[arg(long, value_name = "WORKER")]
    on: Option<String>,
    /// The zone of that machine [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Crontab(Crontab { file, out, system, user, on, timezone }) = self;
        let source = SourceFile::read(&file)?;
        let whole_path = std::path::absolute(&file)?;
        let folder =
            whole_path.parent().filter(|_| file.is_file()).and_then(Path::file_name).unwrap_or_default();
        let has_user_column =
            system || (user.is_none() && (whole_path == Path::new("/etc/crontab") || folder == "cron.d"));
        // Cron's own folder names each crontab after its user.
        let user = user.or_else(|| {
            Some(
                file.file_name()
                    .filter(|_| whole_path.starts_with("/var/spool/cron"))?
                    .to_string_lossy()
                    .into_owned(),
            )
        });
        let owner = (!has_user_column).then(|| user.map_or_else(user_name, Ok)).transpose()?;
        let machine =
            on.map_or_else(host_name, |on| Ok(on.strip_prefix("worker=").unwrap_or(&on).to_owned()))?;
        ensure!(!machine.contains('='), "--on takes a worker's name");
        let timezone = timezone.map_or_else(zone_name, Ok)?;
        finback_workflow::schedule::time_zone(&timezone).map_err(anyhow::Error::msg)?;

        let prefix = format!(
            "{machine}-{}",
            owner.as_ref().filter(|_| !file.is_file()).unwrap_or(&source.default_name)
        );
        let origin =
            Origin { prefix: &prefix, machine: &machine, owner: owner.as_deref(), timezone: &timezone };
        let outcomes = crontab::import(&source.text, &origin);
        let path_of = |name: &str| out.join(format!("{name}.yaml"));
        for (_, outcome) in &outcomes {
            if let Outcome::Workflow(name, text) = outcome {
                let is_free = fs::read(path_of(name)).map_or(true, |earlier| earlier == text.as_bytes());
                ensure!(
                    is_free,
                    "{} exists and differs, so nothing was written; remove it, or choose another --out",
                    path_of(name).display()
                );
            }
        }

        fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
        let (mut written, mut left) = (0, 0);
        for (line, outcome) in &outcomes {
            let place = format!("{}:{line}:", printable(&source.label));
            match outcome {
                Outcome::Workflow(name, text) => {
                    fs::write(path_of(name), text)
                        .with_context(|| format!("cannot write {}", path_of(name).display()))?;
                    ui::print(printable(&path_of(name).to_string_lossy()))?;
                    written += 1;
                }
                Outcome::Left(why) => {
                    ui::note(format_args!(
                        "{place} {} {}",
                        console::style("not carried over:").red().for_stderr(),
                        printable(why)
                    ));
                    left += 1;
                }
                Outcome::Remark(remark) => ui::note(format_args!("{place} note: {}", printable(remark))),
            }
        }
        ensure!(written > 0, "{} has no job that can be carried over", source.label);
        ui::note(format_args!(
            "wrote {} for the worker {}, in {timezone}; {} not carried over\n\
             that worker must run as each job's user, or as root with --allow-user\n\
             take the jobs out of cron, or they run twice, and then: finback apply {}",
            ui::count(written, "workflow"),
            printable(&machine),
            ui::count(left, "line"),
            shell_word(&out.to_string_lossy())
        ));
        Ok(())
    }
}
