//! `finback import`: writing workflow files from crontabs and from DolphinScheduler's exports.

use crate::arguments::zone_name;
use crate::ui::{self, printable, shell_word};
use crate::workflow_file::SourceFile;
use anyhow::{Context, ensure};
use finback_worker::agent::{host_name, user_name};
use finback_workflow::Variables;
use finback_workflow::crontab::{self, Conversion, Origin};
use finback_workflow::schedule::{time_zone, zone_warning};
use std::fs;
use std::path::{Path, PathBuf};

/// Debian's cron loads these for every job, in this order; other systems have only the first.
const CRON_ENV_FILES: [&str; 2] = ["/etc/environment", "/etc/default/locale"];
const PAM_ENV_RULES: &str = "/etc/security/pam_env.conf";

#[derive(clap::Subcommand)]
pub enum Import {
    /// Write a workflow file for each job of a crontab, and name the lines that cannot be carried over
    Crontab(Crontab),
    /// Write a workflow file for each of DolphinScheduler's workflows, and name what needs attention
    Dolphin(Dolphin),
}

#[derive(clap::Args)]
pub struct Dolphin {
    /// The console's JSON exports, or the Python SDK's YAML; name together those that call or wait for each other
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The folder for the workflow files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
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
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// That machine's variables for all jobs; repeat it for more [default: /etc/environment and /etc/default/locale]
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Crontab(crontab) => crontab.run(),
            Self::Dolphin(dolphin) => dolphin.run(),
        }
    }
}

fn path_of(out: &Path, name: &str) -> PathBuf {
    out.join(format!("{name}.yaml"))
}

/// Writes a file for each pair of a workflow's name and text, and prints its path. If any of these files exists with
/// other content, nothing is written.
fn write_all(out: &Path, workflows: &[(&String, &String)]) -> anyhow::Result<()> {
    for (name, text) in workflows {
        ensure!(
            fs::read(path_of(out, name)).map_or(true, |earlier| earlier == text.as_bytes()),
            "{} exists and differs, so nothing was written; remove it, or choose another --out",
            path_of(out, name).display()
        );
    }
    fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    for (name, text) in workflows {
        let path = path_of(out, name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        ui::print(printable(&path.to_string_lossy()))?;
    }
    Ok(())
}

impl Dolphin {
    fn run(self) -> anyhow::Result<()> {
        let outcomes =
            finback_dolphin::import::import(&self.files, &|path| Ok(SourceFile::read(path)?.text))?;
        let imported: Vec<_> = outcomes.iter().flatten().collect();
        write_all(&self.out, &imported.iter().map(|it| (&it.file_name, &it.text)).collect::<Vec<_>>())?;
        for workflow in imported.iter().filter(|it| !it.notes.is_empty()) {
            ui::note(format_args!(
                "\n{}:",
                printable(&path_of(&self.out, &workflow.file_name).to_string_lossy())
            ));
            for note in &workflow.notes {
                ui::note(format_args!("  {}", printable(note)));
            }
        }
        ui::note(format_args!(
            "\nwrote {}, with {} to see to\n\
             take their schedules offline in DolphinScheduler, or they run twice, and then: finback apply {}",
            ui::count(imported.len(), "workflow"),
            ui::count(imported.iter().map(|it| it.notes.len()).sum::<usize>(), "note"),
            shell_word(&self.out.to_string_lossy())
        ));
        let faults: Vec<_> =
            outcomes.iter().filter_map(|it| Some(format!("{:#}", it.as_ref().err()?))).collect();
        ensure!(
            faults.is_empty(),
            "{} not imported:\n{}",
            ui::count(faults.len(), "workflow"),
            faults.join("\n")
        );
        Ok(())
    }
}

/// Loads the variables that cron gives every job, from these files or else from this machine's. Also returns remarks
/// on them for the user.
fn machine_environment(mut files: Vec<PathBuf>) -> anyhow::Result<(Variables, Vec<String>)> {
    let is_this_machine = files.is_empty();
    if is_this_machine {
        files = CRON_ENV_FILES.iter().map(PathBuf::from).filter(|path| path.exists()).collect();
    }
    let mut loaded = Variables::new();
    for path in &files {
        let source = SourceFile::read(path)
            .context("cannot load the variables of cron's jobs; name another file with --env-file")?;
        crontab::load_environment(&source.text, &mut loaded);
    }
    let (variables, mut remarks) = crontab::inherit(loaded);
    if !is_this_machine {
        return Ok((variables, remarks));
    }
    if !variables.is_empty() {
        let names: Vec<_> = variables.keys().map(String::as_str).collect();
        let paths: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
        remarks.push(format!(
            "as in cron, the jobs get {} from this machine's {}; name another machine's with --env-file",
            names.join(", "),
            paths.join(" and ")
        ));
    }
    let rules = fs::read_to_string(PAM_ENV_RULES).unwrap_or_default();
    if rules.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#')) {
        remarks.push(format!(
            "the variables of {PAM_ENV_RULES} are not carried over; add those that jobs need to `env`"
        ));
    }
    Ok((variables, remarks))
}

impl Crontab {
    fn run(self) -> anyhow::Result<()> {
        let Self { file, out, system, user, on, timezone, env_files } = self;
        let source = SourceFile::read(&file)?;
        let absolute_path = std::path::absolute(&file)?;
        let folder =
            absolute_path.parent().filter(|_| file.is_file()).and_then(Path::file_name).unwrap_or_default();
        let has_user_column =
            system || (user.is_none() && (absolute_path == Path::new("/etc/crontab") || folder == "cron.d"));
        // Cron's own folder names each crontab after its user.
        let user = match user {
            None if absolute_path.starts_with("/var/spool/cron") => {
                file.file_name().map(|name| name.to_string_lossy().into_owned())
            }
            given => given,
        };
        let owner = if has_user_column { None } else { Some(user.map_or_else(user_name, Ok)?) };
        let machine =
            on.map_or_else(host_name, |on| Ok(on.strip_prefix("worker=").unwrap_or(&on).to_owned()))?;
        ensure!(!machine.contains('='), "--on takes a worker's name");
        let timezone = timezone.map_or_else(zone_name, Ok)?;
        time_zone(&timezone).map_err(anyhow::Error::msg)?;
        let (environment, mut remarks) = machine_environment(env_files)?;
        if let Some(warning) = zone_warning(&timezone) {
            remarks.push(warning);
        }

        let prefix = format!(
            "{machine}-{}",
            owner.as_ref().filter(|_| !file.is_file()).unwrap_or(&source.default_name)
        );
        let origin = Origin {
            prefix: &prefix,
            machine: &machine,
            owner: owner.as_deref(),
            timezone: &timezone,
            environment: &environment,
        };
        let conversions = crontab::import(&source.text, &origin);
        let workflows = conversions.iter().filter_map(|(_, it)| {
            if let Conversion::Workflow(name, text) = it { Some((name, text)) } else { None }
        });
        write_all(&out, &workflows.collect::<Vec<_>>())?;
        let mut written = 0;
        let mut left = 0;
        for (line, conversion) in &conversions {
            let place = format!("{}:{line}:", printable(&source.label));
            match conversion {
                Conversion::Workflow(..) => written += 1,
                Conversion::Left(why) => {
                    ui::note(format_args!(
                        "{place} {} {}",
                        console::style("not carried over:").red().for_stderr(),
                        printable(why)
                    ));
                    left += 1;
                }
                Conversion::Remark(remark) => ui::note(format_args!("{place} note: {}", printable(remark))),
            }
        }
        ensure!(written > 0, "{} has no job that can be carried over", source.label);
        for remark in remarks {
            ui::note(format_args!("note: {}", printable(&remark)));
        }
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
