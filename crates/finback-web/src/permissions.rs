//! Who may use a route. These are plain rules, which the guard applies and pages consult.

use crate::error::ApiError;
use crate::route::{Access, Route};
use axum::http::Method;
use finback_api::{Caller, ErrorCode};
use finback_core::Role;
use finback_master::Scope;
use finback_workflow::some_of;

const PROJECTS_NAMED: usize = 5;

fn forbidden<T>(why: impl ToString) -> Result<T, ApiError> {
    Err(ApiError::new(ErrorCode::Forbidden, why))
}

/// Checks the caller's role, and what a token is limited to.
pub fn check(route: &Route, caller: Option<&Caller>, scope: &Scope) -> Result<(), ApiError> {
    if matches!(route.access, Access::Public | Access::Hook) {
        return Ok(());
    }
    let caller = caller.ok_or_else(ApiError::unauthenticated)?;
    check_role(route.access, caller, scope)?;
    // A user that a token has made would outlast the token.
    if route.access == Access::Members
        && !route.method.is_safe()
        && caller.token.is_some()
        && !caller.rights.is_cluster_admin()
    {
        return forbidden("a token cannot change a project's members; use `finback login`, or the console");
    }
    let limits = &caller.limits;
    let is_beyond_workflow = limits.workflow.is_some() && !is_about_one_workflow(route);
    let is_beyond_actions = !limits.actions.is_empty()
        && !matches!(route.access, Access::Anyone | Access::Role(Role::Viewer))
        && !route.token_actions.iter().any(|action| limits.actions.contains(action));
    if is_beyond_workflow || is_beyond_actions {
        return forbidden(format!("this token acts only {limits}"));
    }
    Ok(())
}

/// Pages call this too, to offer only what would be allowed.
pub fn check_role(access: Access, caller: &Caller, scope: &Scope) -> Result<(), ApiError> {
    let holder = || caller.token.as_ref().map_or(caller.user.clone(), |token| format!("the token `{token}`"));
    let needed = match access {
        Access::Public | Access::Hook | Access::Anyone => return Ok(()),
        Access::Person | Access::Fleet | Access::Cluster if caller.rights.is_cluster_admin() => return Ok(()),
        Access::Person if caller.token.is_some() => {
            return forbidden(
                "a token cannot manage passwords and tokens; use `finback login`, or the console",
            );
        }
        Access::Person => return Ok(()),
        Access::Fleet if !scope.projects.are_several() => Role::Operator,
        Access::Cluster if !scope.projects.are_several() && caller.role < Some(Role::Admin) => Role::Admin,
        Access::Fleet | Access::Cluster => {
            return forbidden(format!("this needs a cluster admin, and {} is none", holder()));
        }
        Access::Members => Role::Admin,
        Access::Role(role) => role,
    };
    match caller.role {
        Some(role) if role >= needed => Ok(()),
        Some(role) => {
            let place =
                if scope.project.is_default() { String::new() } else { format!(" in `{}`", scope.project) };
            forbidden(format!(
                "this needs the role {needed}, and {} has the role {role}{place}; ask an admin",
                holder()
            ))
        }
        // A project that does not exist gets the same answer.
        None if !scope.project.is_default() => Err(scope.no_project().into()),
        None if caller.rights.projects.is_empty() => {
            forbidden(format!("{} has no role in any project; ask an admin", holder()))
        }
        None => {
            let names = &caller.rights.projects;
            let names = some_of(names.keys(), PROJECTS_NAMED, names.len());
            forbidden(format!(
                "{} has no role in `default`; name a project with --project: {names}",
                holder()
            ))
        }
    }
}

/// Whether the route touches only a workflow or a run that it names. The master then checks which one that is.
fn is_about_one_workflow(route: &Route) -> bool {
    let path = route.path;
    (route.access == Access::Anyone && !route.is_page)
        || path.starts_with("/api/v1/workflows/{name}")
        || path.starts_with("/api/v1/runs/{run}")
        || (path == "/api/v1/runs" && route.method == Method::GET)
}
