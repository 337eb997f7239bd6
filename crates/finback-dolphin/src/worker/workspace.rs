//! The worker's data folder: each task's own folder, and its log.

use super::core::Now;
use super::logs::{Level, Logs, entry};
use super::record::{Record, Records};
use super::task::{KIND, TaskInput};
use crate::messages::Context;
use anyhow::{Context as _, ensure};
use finback_core::SecretString;
use finback_wire::{Assignment, Report, Work};
use finback_worker::folder::{Folder, let_users_pass};
use finback_workflow::schedule::zone_name;
use finback_workflow::{Resources, quoted};
use jiff::tz::TimeZone;
use nix::unistd::{Uid, User};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

const KILL_GRACE: Duration = Duration::from_secs(5);
/// The limit on a task's input, which must fit into one frame to the keeper even after it is escaped.
const MAX_INPUT_BYTES: usize = 7 << 20;

pub struct Rules {
    /// The time zone of the whole cluster, whose dates name none.
    pub zone: TimeZone,
    /// The file that a task without an environment of its own reads first.
    pub environment_file: PathBuf,
    /// Every task runs as the worker's user.
    pub ignores_tenants: bool,
    /// Whether a task may run as root. This is a choice, since whoever may connect could then become root.
    pub allows_root: bool,
}

pub struct Workspace {
    folder: Folder,
    rules: Rules,
    /// The users that tasks may run as, with the worker's own first.
    users: Vec<String>,
}

impl Workspace {
    pub fn open(folder: Folder, rules: Rules, users: Vec<String>) -> io::Result<Self> {
        for name in ["tasks", "logs"] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.root().join(name))?;
        }
        if users.len() > 1 {
            let_users_pass(folder.root())?;
            let is_closed =
                |above: &&Path| above.metadata().is_ok_and(|it| it.permissions().mode() & 0o001 == 0);
            if let Some(closed) = folder.root().ancestors().find(is_closed) {
                return Err(io::Error::other(format!(
                    "tenants cannot pass through {}; choose a --data such as /var/lib/finback-dolphin",
                    closed.display()
                )));
            }
        }
        Ok(Self { folder, rules, users })
    }

    pub fn root(&self) -> &Path {
        self.folder.root()
    }

    pub fn records(&self) -> Records {
        Records(self.root().join("tasks"))
    }

    pub fn logs(&self) -> Logs {
        Logs::new(self.root().join("logs"))
    }

    pub fn now(&self) -> Now {
        Now {
            tick: finback_worker::clock::now(),
            wall: jiff::Timestamp::now().to_zoned_datetime(self.rules.zone.clone()),
        }
    }

    /// Makes the task's folder, and returns the assignment for the keeper.
    pub fn prepare(&self, record: &Record, lease: Option<Duration>) -> anyhow::Result<Box<Assignment>> {
        let context = &record.context;
        let user = self.user(context.tenant_code.as_deref().unwrap_or_default())?;
        let dir = record.execute_path.as_ref().context("its tenant cannot be the name of a folder")?;
        let input = serde_json::to_string(&TaskInput {
            context: context.clone(),
            zone: zone_name(&self.rules.zone).context("the worker's time zone has no name")?,
            environment_file: self.rules.environment_file.clone(),
            is_login: user.is_some(),
        })?;
        ensure!(
            input.len() <= MAX_INPUT_BYTES,
            "it is over the limit of {} MiB; move its script into a file",
            MAX_INPUT_BYTES >> 20
        );
        self.make_folder(dir.as_ref(), user.as_ref()).with_context(|| format!("cannot make {dir}"))?;
        // An earlier try that was given up may have left a log.
        let _ = fs::remove_file(&record.log_path);
        let positive = |value: Option<i32>| u64::try_from(value.unwrap_or(0)).unwrap_or(0);
        let timeout = (context.task_timeout != Context::NO_TIMEOUT)
            .then(|| Duration::from_secs(positive(Some(context.task_timeout))));
        Ok(Box::new(Assignment {
            dir: Some(dir.clone()),
            timeout,
            kill_grace: KILL_GRACE,
            lease,
            user: user.map(|user| user.name),
            resources: Resources {
                millicpus: 10 * positive(context.cpu_quota),
                memory_bytes: positive(context.memory_max) << 20,
                gpus: 0,
            },
            ..Assignment::new(record.attempt, Work::Kind { name: KIND.into(), fields: SecretString(input) })
        }))
    }

    /// Gives the log the path that masters know. That is a hard link to the keeper's file, so nothing is copied.
    pub fn publish_log(&self, record: &Record) -> io::Result<()> {
        Path::new(&record.log_path).parent().map_or(Ok(()), fs::create_dir_all)?;
        match fs::hard_link(self.folder.log(record.attempt), &record.log_path) {
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => Ok(()),
            linked => linked,
        }
    }

    /// Completes the task's log and removes its folder. Doing this twice changes nothing.
    pub fn finish(&self, record: &Record, report: Option<&Report>, reason: Option<String>) -> io::Result<()> {
        if let Some(dir) = record.execute_path.clone() {
            tokio::task::spawn_blocking(move || {
                if fs::remove_dir_all(&dir).is_ok()
                    && let Some(run_folder) = Path::new(&dir).parent()
                {
                    // This fails until the run's last task has gone.
                    let _ = fs::remove_dir(run_folder);
                }
            });
        }
        self.publish_log(record)?;
        let log = File::options().write(true).create(true).truncate(false).open(&record.log_path)?;
        let (start, mut end) = match report.filter(|report| report.log_bytes > 0) {
            Some(report) => (report.spooled_bytes(), report.log.to_vec()),
            None => (log.metadata()?.len(), Vec::new()),
        };
        let has_failed = record
            .result
            .as_ref()
            .is_none_or(|(verdict, _)| verdict.status != crate::messages::Status::Success);
        let level = if has_failed { Level::Error } else { Level::Info };
        if let Some(reason) = reason {
            end.extend(entry(level, &self.now().wall, &reason).into_bytes());
        }
        log.write_all_at(&end, start)
    }

    /// Returns the user that a tenant's tasks run as, or `None` for the worker's own user.
    fn user(&self, tenant: &str) -> anyhow::Result<Option<User>> {
        let is_own = self.users.first().is_some_and(|own| own == tenant);
        if self.rules.ignores_tenants || (is_own && (self.rules.allows_root || !Uid::effective().is_root())) {
            return Ok(None);
        }
        let user =
            User::from_name(tenant).ok().flatten().filter(|user| !is_own && self.users.contains(&user.name));
        user.map(Some).with_context(|| {
            format!(
                "this worker has or allows no user for the tenant {}; make the user and name it with --allow-user, or use --ignore-tenants",
                quoted(tenant)
            )
        })
    }

    /// Makes a task's folder for its user. Other users may pass through the folders above it, which stay the
    /// worker's.
    fn make_folder(&self, dir: &Path, user: Option<&User>) -> io::Result<()> {
        // This is tried twice, since the run's folder may be removed meanwhile as another task ends.
        let make = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            for above in dir.ancestors().skip(1).take_while(|folder| *folder != self.root()) {
                fs::set_permissions(above, Permissions::from_mode(0o711))?;
            }
            Ok(())
        };
        make().or_else(|_| make())?;
        if let Some(user) = user {
            chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        Ok(())
    }
}
