//! The endpoints for projects, and for the settings of the one in the address.

use super::bodies::{Created, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{ADMIN, Access, VIEWER};
use finback_api::*;
use finback_core::Role;
use finback_master::{Handle, ProjectEdit};
use finback_workflow::Project;

type Changed = Result<WithEffect<ProjectStatus>, ApiError>;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/projects", Access::Anyone, "List the projects in which you have a role", list),
        change("POST /api/v1/projects", Access::Cluster, "add project", "Add a project", add),
        change(
            "PATCH /api/v1/projects/{project}",
            Access::Cluster,
            "limit project",
            "Bind a project, or cap it",
            limit,
        ),
        change(
            "DELETE /api/v1/projects/{project}",
            Access::Cluster,
            "delete project",
            "Delete an empty project",
            delete,
        ),
        read("GET /api/v1/project", VIEWER, "Show the project's settings", show),
        change(
            "PUT /api/v1/project/triggers",
            ADMIN,
            "switch triggers",
            "Switch its schedules and triggers on or off",
            switch,
        ),
        change("PUT /api/v1/variables/{name}", ADMIN, "set variable", "Set a variable", set_variable),
        change(
            "DELETE /api/v1/variables/{name}",
            ADMIN,
            "delete variable",
            "Delete a variable",
            delete_variable,
        ),
        change(
            "PUT /api/v1/shares/{workflow}/{project}",
            ADMIN,
            "share",
            "Let another project use a workflow",
            |call| share(call, true),
        ),
        change("DELETE /api/v1/shares/{workflow}/{project}", ADMIN, "unshare", "Let it no longer", |call| {
            share(call, false)
        }),
        change(
            "PUT /api/v1/groups/{name}",
            Access::Members,
            "set group",
            "Give a role to a group of the sign-on provider",
            set_group,
        ),
        change(
            "DELETE /api/v1/groups/{name}",
            Access::Members,
            "delete group",
            "Take a group's role away",
            delete_group,
        ),
    ]
}

async fn list(call: Call) -> Result<Vec<ProjectSummary>, ApiError> {
    Ok(call.master.projects.list(call.context.caller()?.rights.clone()).await?)
}

async fn add(call: Post<(), NewProject>) -> Result<Created<ProjectStatus>, ApiError> {
    let NewProject { name, force } = call.body;
    Ok(Created(call.master.projects.edit_any(name, ProjectEdit::Add { force }).await?.value))
}

async fn limit(call: Post<Project, ProjectLimits>) -> Changed {
    Ok(WithEffect(call.master.projects.edit_any(call.path, ProjectEdit::Limits(call.body)).await?))
}

async fn delete(call: Call<Project>) -> Result<(), ApiError> {
    Ok(call.master.projects.delete(call.path).await?)
}

async fn show(call: Call) -> Result<ProjectStatus, ApiError> {
    Ok(call.master.projects.status(call.context.caller()?.role.unwrap_or(Role::Viewer)).await?)
}

async fn edit(master: &Handle, edit: ProjectEdit) -> Changed {
    Ok(WithEffect(master.projects.edit(edit).await?))
}

async fn switch(call: Post<(), TriggerSwitch>) -> Changed {
    edit(&call.master, ProjectEdit::Triggers { are_on: call.body.on }).await
}

async fn set_variable(call: Post<String, VariableValue>) -> Changed {
    edit(&call.master, ProjectEdit::Variable(call.path, Some(call.body.value))).await
}

async fn delete_variable(call: Call<String>) -> Changed {
    edit(&call.master, ProjectEdit::Variable(call.path, None)).await
}

async fn share(call: Call<(String, Project)>, is_shared: bool) -> Changed {
    let (workflow, with) = call.path;
    edit(&call.master, ProjectEdit::Share { workflow, with, is_shared }).await
}

async fn set_group(call: Post<String, GroupRole>) -> Changed {
    edit(&call.master, ProjectEdit::Group(call.path, Some(call.body.role))).await
}

async fn delete_group(call: Call<String>) -> Changed {
    edit(&call.master, ProjectEdit::Group(call.path, None)).await
}
