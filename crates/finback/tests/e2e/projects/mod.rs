//! Several teams on one cluster.

mod from_git;
mod members;
mod routes;
mod sharing;
mod tasks;
mod tokens;

use crate::harness::*;
use crate::processes::open_to_all;
use std::os::unix::process::CommandExt;

const NOBODY: u32 = 65534;
const DAEMON: u32 = 1;

impl Cluster {
    /// The sandbox's commands work in this project from now on.
    pub fn enter(&mut self, project: &str) {
        self.sandbox.variables.retain(|(name, _)| *name != "FINBACK_PROJECT");
        self.sandbox.variables.push(("FINBACK_PROJECT", project.into()));
    }

    /// The worker runs as the user with this id, since one that could read the master's folder would get no tasks.
    pub fn worker_for(&self, projects: &[&str], name: &str, uid: u32, options: &[&str]) -> Worker {
        open_to_all(self);
        let token = self.ok(&[&["project", "join-token"], projects].concat()).stdout;
        let mut command = self.command(&["worker", "--data", name, "--name", name]);
        self.join(name, command.args(options).env("FINBACK_JOIN_TOKEN", token).uid(uid).gid(uid))
    }

    /// A command that has only a token and the master's address, as in CI.
    pub fn with_token(&self, token: &str, arguments: &[&str]) -> std::process::Command {
        let mut command = self.command(arguments);
        command.env("FINBACK_DATA", self.path("nowhere")).env_remove("FINBACK_PROJECT");
        command.env("FINBACK_TOKEN", token).env("FINBACK_URL", format!("http://{}", self.http_address()));
        command
    }

    pub fn run_as(&self, token: &str, arguments: &[&str]) -> Output {
        self.launch(&mut self.with_token(token, arguments)).finish()
    }

    /// A new member of the present project, and a token of theirs.
    pub fn member(&self, name: &str, role: &str) -> String {
        self.add_user(name, role);
        self.ok(&["token", "create", name, "--user", name]).stdout
    }
}

pub fn with_projects(names: &[&str]) -> Cluster {
    let cluster = Cluster::start();
    for name in names {
        cluster.ok(&["project", "add", name]);
    }
    cluster
}
