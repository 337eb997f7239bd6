//! `finback project`: adding projects, and their settings.

use crate::client::Client;
use crate::ui::{self, printable};
use anyhow::{Context, ensure};
use finback_api::{NewProject, ProjectLimits, ProjectStatus, ProjectSummary, RunAs};
use finback_core::Role;
use finback_workflow::Project;

#[derive(clap::Subcommand)]
pub enum ProjectCommand {
    /// Add a project
    Add {
        name: Project,
        #[command(flatten)]
        settings: Settings,
        /// Even if a worker that can read the master's folder must then stop taking the tasks of `default`
        #[arg(long)]
        force: bool,
    },
    /// List the projects in which you have a role
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a project's settings
    Show {
        /// [default: the one that you work in]
        name: Option<Project>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change a project's settings
    Set {
        name: Project,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a project that has no workflows, secrets, pools or unfinished runs
    Delete { name: Project },
    /// Print the join token for workers that are to serve these projects
    JoinToken {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Project>,
    },
    /// Let other projects call a workflow, wait for it and run after it
    Share(Sharing),
    /// Let them no longer
    Unshare(Sharing),
    /// Give a role in the project to a group of the sign-on provider
    Group {
        group: String,
        /// viewer, operator or admin
        #[arg(required_unless_present = "remove")]
        role: Option<Role>,
        /// Take the group's role away
        #[arg(long, conflicts_with = "role")]
        remove: bool,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// On shared workers, its tasks run as the first of these system users, or as another of them that a task names
    #[arg(long, value_name = "USERS", value_delimiter = ',', group = "binding")]
    run_as: Vec<String>,
    /// On shared workers, only its tasks with an `image` run
    #[arg(long, group = "binding")]
    containers: bool,
    /// Its tasks run only on workers of its own
    #[arg(long, group = "binding")]
    unbind: bool,
    /// How many of its tasks may be on workers at once; 0 lifts the cap
    #[arg(long, value_name = "N")]
    max_tasks: Option<u32>,
    /// Whether its schedules fire and its triggers start runs
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    triggers: Option<bool>,
}

#[derive(clap::Args)]
pub struct Sharing {
    /// A stored workflow of the project that you work in
    workflow: String,
    /// The other projects
    #[arg(long, required = true, value_name = "PROJECTS", value_delimiter = ',')]
    with: Vec<Project>,
}

impl ProjectCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let message = match self {
            Self::Add { name, settings, force } => {
                let added = client.add_project(&NewProject { name: name.clone(), force }).await?;
                ui::print(format_args!("added the project {name}; work in it with --project {name}"))?;
                let project = settings.store(&name, client).await.with_context(|| format!("the project is there, but not yet its settings; give them with `finback project set {name}`"))?.unwrap_or(added);
                format!(
                    "{}; `finback project join-token {name}` lets a worker join for it",
                    settings_line(&project.summary)
                )
            }
            Self::Set { name, settings } => {
                let project = settings.store(&name, client).await?;
                let project = project
                    .ok_or_else(|| anyhow::anyhow!("name a setting; see `finback project set --help`"))?;
                format!("{name}: {}", settings_line(&project.summary))
            }
            Self::Delete { name } => {
                client.delete_project(&name).await?;
                format!("deleted the project {name}")
            }
            Self::JoinToken { names } => client.join_token(names).await?,
            Self::Share(sharing) => sharing.store(true, client).await?,
            Self::Unshare(sharing) => sharing.store(false, client).await?,
            Self::Group { group, role, .. } => {
                let project = client.set_group(&group, role).await?.summary.name;
                let role = role.map_or("no role".into(), |role| format!("the role {role}"));
                format!("the group {group} has {role} in {project}")
            }
            Self::List { json } => {
                let header = ["PROJECT", "YOUR ROLE", "TASKS", "THEY RUN", "TRIGGERS"];
                return Ok(ui::list(
                    &client.projects().await?,
                    json,
                    "you have no role in any project",
                    header,
                    row,
                )?);
            }
            Self::Show { name, json } => {
                let project =
                    name.map_or(client.clone(), |name| client.with_project(&name)).project_status().await?;
                return Ok(if json { ui::print_json(&project) } else { ui::print(describe(&project)) }?);
            }
        };
        Ok(ui::print(printable(&message))?)
    }
}

impl Settings {
    /// Returns the project, if there was anything to set.
    async fn store(self, name: &Project, client: &Client) -> anyhow::Result<Option<ProjectStatus>> {
        ensure!(
            self.run_as.iter().all(|user| !user.is_empty()),
            "--run-as names system users, as in etl,etl-admin"
        );
        let run_as = if self.containers {
            Some(RunAs::Containers {})
        } else if self.unbind {
            Some(RunAs::Unbound {})
        } else {
            (!self.run_as.is_empty()).then_some(RunAs::Users { users: self.run_as })
        };
        let mut project = None;
        if run_as.is_some() || self.max_tasks.is_some() {
            project =
                Some(client.limit_project(name, &ProjectLimits { run_as, max_tasks: self.max_tasks }).await?);
        }
        if let Some(on) = self.triggers {
            project = Some(client.with_project(name).switch_triggers(on).await?);
        }
        Ok(project)
    }
}

impl Sharing {
    async fn store(self, is_shared: bool, client: &Client) -> anyhow::Result<String> {
        let mut others = Vec::new();
        for other in &self.with {
            let mut project = client.set_shared(&self.workflow, other, is_shared).await?;
            others = project
                .shares
                .remove(&self.workflow)
                .into_iter()
                .flatten()
                .map(|it| it.to_string())
                .collect();
        }
        let others = if others.is_empty() { "no project".into() } else { others.join(", ") };
        Ok(format!("{} is shared with {others}", self.workflow))
    }
}

fn settings_line(project: &ProjectSummary) -> String {
    let cap = project.max_tasks.map(|cap| format!(", at most {cap} at once")).unwrap_or_default();
    let triggers = if project.triggers { "" } else { "; its schedules and triggers are off" };
    format!("its tasks run {}{cap}{triggers}", project.run_as)
}

fn row(project: &ProjectSummary) -> [String; 5] {
    [
        project.name.to_string(),
        project.role.to_string(),
        project.max_tasks.map_or(project.tasks.to_string(), |cap| format!("{} of {cap}", project.tasks)),
        printable(&project.run_as.to_string()).into(),
        if project.triggers { "on" } else { "off" }.into(),
    ]
}

fn describe(ProjectStatus { summary, variables, shares, shared_with_it, groups }: &ProjectStatus) -> String {
    let mut lines = vec![
        format!("{}, in which you have the role {}", summary.name, summary.role),
        settings_line(summary),
    ];
    lines.extend(variables.iter().map(|(name, value)| format!("variable {name}={value}")));
    for (workflow, others) in shares {
        lines.extend(others.iter().map(|other| format!("it shares {workflow} with {other}")));
    }
    for (other, workflows) in shared_with_it {
        lines.extend(workflows.iter().map(|workflow| format!("{other} shares {workflow} with it")));
    }
    lines.extend(groups.iter().map(|(group, role)| format!("the group {group} has the role {role}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
