//! The routes of projects and of single sign-on.

use super::stored::{Reply, named};
use super::{Client, with_query};
use axum::http::Method;
use finback_api::{
    GroupRole, JoinTokenQuery, NewProject, ProjectLimits, ProjectStatus, ProjectSummary, SignOnSettings,
    SignOnStatus, TriggerSwitch, UserStatus, VariableValue,
};
use finback_core::Role;
use finback_protocol::to_json;
use finback_workflow::Project;

impl Client {
    /// The same client, for another project.
    pub fn with_project(&self, project: &Project) -> Self {
        Self { project: Some(project.clone()), ..self.clone() }
    }

    /// What a command that is shown as a hint needs in order to reach the same project.
    pub fn project_option(&self) -> String {
        self.project.as_ref().map(|name| format!(" --project {name}")).unwrap_or_default()
    }

    /// The end of a sentence that says where something was done.
    pub fn in_project(&self) -> String {
        self.project.as_ref().map(|name| format!(" in the project {name}")).unwrap_or_default()
    }

    /// Puts the project into the commands that the master's text suggests, which would otherwise act in `default`.
    /// Those about projects are for other people, or name their own.
    pub fn hinted(&self, text: &str) -> String {
        if text.contains("`finback project ") {
            return text.into();
        }
        text.replace("`finback ", &format!("`finback{} ", self.project_option()))
    }

    pub async fn projects(&self) -> Reply<Vec<ProjectSummary>> {
        self.read("projects").await
    }

    pub async fn project_status(&self) -> Reply<ProjectStatus> {
        self.read("project").await
    }

    pub async fn add_project(&self, project: &NewProject) -> Reply<ProjectStatus> {
        self.post("projects", to_json(project)).await
    }

    pub async fn limit_project(&self, name: &Project, limits: &ProjectLimits) -> Reply<ProjectStatus> {
        self.change(Method::PATCH, &format!("projects/{name}"), to_json(limits)).await
    }

    pub async fn delete_project(&self, name: &Project) -> Reply<()> {
        self.delete(&format!("projects/{name}")).await
    }

    pub async fn switch_triggers(&self, on: bool) -> Reply<ProjectStatus> {
        self.put("project/triggers", &TriggerSwitch { on }).await
    }

    pub async fn set_variable(&self, name: &str, value: Option<String>) -> Reply<ProjectStatus> {
        self.put_or_delete(&named("variables", name), value.map(|value| VariableValue { value })).await
    }

    pub async fn set_group(&self, name: &str, role: Option<Role>) -> Reply<ProjectStatus> {
        self.put_or_delete(&named("groups", name), role.map(|role| GroupRole { role })).await
    }

    pub async fn set_shared(&self, workflow: &str, with: &Project, is_shared: bool) -> Reply<ProjectStatus> {
        let method = if is_shared { Method::PUT } else { Method::DELETE };
        self.change(method, &format!("{}/{with}", named("shares", workflow)), "").await
    }

    pub async fn remove_member(&self, name: &str) -> Reply<UserStatus> {
        self.delete(&named("members", name)).await
    }

    pub async fn join_token(&self, project: Vec<Project>) -> Reply<String> {
        self.post(&with_query("join-token/reveal", &JoinTokenQuery { project }), "").await
    }

    pub async fn sign_on(&self) -> Reply<SignOnStatus> {
        self.read("sign-on").await
    }

    pub async fn set_sign_on(&self, settings: &SignOnSettings) -> Reply<SignOnStatus> {
        self.put("sign-on", settings).await
    }

    pub async fn delete_sign_on(&self) -> Reply<()> {
        self.delete("sign-on").await
    }

    async fn put_or_delete(&self, route: &str, body: Option<impl serde::Serialize>) -> Reply<ProjectStatus> {
        match body {
            Some(body) => self.put(route, &body).await,
            None => self.delete(route).await,
        }
    }
}
