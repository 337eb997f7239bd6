//! Builds the router. Each route names who may use it, and is reached only through the guard.

use crate::app::{App, Site};
use crate::error::ApiError;
use crate::prefix::Base;
use crate::{api, console, guard, hooks, monitoring, prefix, sign_on};
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use finback_api::Caller;
use finback_api::ErrorCode;
use finback_core::{Role, TokenAction};
use finback_master::Handle;
use futures_util::future::BoxFuture;
use std::net::IpAddr;
use std::sync::Arc;
use tower::ServiceExt;

/// Who may use a route.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Public,
    /// Whoever has a workflow's own secret, which the handler checks. No user's credential counts.
    Hook,
    /// Any user or token, whatever its projects.
    Anyone,
    /// This role or a higher one, in the request's project.
    Role(Role),
    /// A project's admin. Where no project is named, a cluster admin's request is about all users.
    Members,
    /// A cluster admin, or an operator for as long as there is only one project.
    Fleet,
    /// A cluster admin.
    Cluster,
    /// Any user, but no token short of a cluster admin's: a token that leaks must not be able to make or revoke others.
    Person,
}

pub const VIEWER: Access = Access::Role(Role::Viewer);
pub const OPERATOR: Access = Access::Role(Role::Operator);
pub const ADMIN: Access = Access::Role(Role::Admin);

pub type Handler =
    Box<dyn Fn(Context, Request) -> BoxFuture<'static, Result<Response, ApiError>> + Send + Sync>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    /// The route's name in the audit log, if it changes something.
    pub action: Option<&'static str>,
    /// A token that is limited to actions needs one of these.
    pub token_actions: &'static [TokenAction],
    /// Whether a browser shows the response, in which case an error is a page too.
    pub is_page: bool,
    pub handler: Handler,
}

/// What the guard has found out about a request.
#[derive(Clone)]
pub struct Context {
    pub app: Arc<App>,
    /// It shows only the request's project.
    pub master: Handle,
    pub caller: Option<Caller>,
    pub address: Option<IpAddr>,
    pub user_agent: Option<HeaderValue>,
}

impl Route {
    /// Pages only read, and a browser that has lost its proof must still be able to end its session.
    pub fn needs_proof(&self) -> bool {
        self.access != Access::Public && !self.is_page && self.path != api::SIGN_OUT_PATH
    }

    pub fn get<F>(
        path: &'static str,
        access: Access,
        handler: impl Fn(Context, Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response, ApiError>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |context, request| Box::pin(handler(context, request)));
        Self { method: Method::GET, path, access, action: None, token_actions: &[], is_page: false, handler }
    }
}

impl Context {
    /// What stands before the addresses in a page.
    pub fn base(&self) -> Base {
        Base { site: self.app.prefix().to_owned(), project: self.master.scope.project.path() }
    }

    /// The name to record with what the caller does. The owner has none, being nobody in particular.
    pub fn author(&self) -> Result<Option<String>, ApiError> {
        let user = &self.caller()?.user;
        Ok((user != Caller::OWNER).then(|| user.clone()))
    }

    pub fn caller(&self) -> Result<&Caller, ApiError> {
        self.caller.as_ref().ok_or_else(ApiError::unauthenticated)
    }
}

/// The API for a caller in this process, or on a socket that only the owner can reach.
pub fn private_router(master: Handle) -> Router {
    router(&Arc::new(App::new(master, None)), api::routes())
}

pub(crate) fn site_router(master: Handle, site: Arc<Site>) -> Router {
    let app = Arc::new(App::new(master, Some(site)));
    let pages = router(&app, console::pages());
    router(&app, site_routes(pages))
}

fn site_routes(pages: Router) -> impl Iterator<Item = Route> {
    api::routes()
        .chain([hooks::route()])
        .chain(monitoring::routes())
        .chain(sign_on::routes())
        .chain(console::pages())
        .chain(console::routes(pages))
}

/// The method and the path of every route and page, for the test that tries them all.
pub fn all_routes() -> Vec<(Method, &'static str)> {
    site_routes(Router::new()).map(|route| (route.method, route.path)).collect()
}

/// Whether the path begins as one of the routes does, and so could not be told from that as a prefix.
pub fn is_own_path(path: &str) -> bool {
    let Some(first) = path.split('/').nth(1) else { return false };
    site_routes(Router::new()).any(|route| route.path.split('/').nth(1) == Some(first))
}

fn router(app: &Arc<App>, routes: impl Iterator<Item = Route>) -> Router {
    let guarded = |route: Route| {
        let app = app.clone();
        let route = Arc::new(route);
        move |request| guard::serve(app, route, request)
    };
    let missing = |is_page| Route {
        is_page,
        ..Route::get("", Access::Anyone, move |_, _| async move {
            let error =
                if is_page { "there is no such page" } else { "no such route; see /api/v1/openapi.json" };
            Err(ApiError::new(ErrorCode::NotFound, error))
        })
    };
    let no_page = guarded(missing(true));
    let no_route = guarded(missing(false));
    let mut router = Router::new();
    for route in routes {
        let filter = MethodFilter::try_from(route.method.clone()).expect("a common method");
        router = router.route(route.path, on(filter, guarded(route)));
    }
    let router = router
        .fallback(move |request: Request| {
            if request.uri().path().starts_with("/api/") { no_route(request) } else { no_page(request) }
        })
        .method_not_allowed_fallback(async || {
            ApiError::invalid("this route takes another method")
                .with_status(StatusCode::METHOD_NOT_ALLOWED)
                .into_response()
        });
    Router::new().fallback_service(router.map_request(prefix::strip_project))
}
