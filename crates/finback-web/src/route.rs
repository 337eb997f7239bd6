//! The table of routes. Each names who may use it, and none is reached but through the guard.

use crate::app::{App, Site};
use crate::failure::Failure;
use crate::{api, console, guard, monitoring};
use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use finback_api::Caller;
use finback_api::ErrorCode;
use finback_core::Role;
use finback_master::Handle;
use futures_util::future::BoxFuture;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    Role(Role),
    /// Any role, but no token short of an admin's: one that leaks must not be able to make or end others.
    Person,
}

pub const VIEWER: Need = Need::Role(Role::Viewer);
pub const OPERATOR: Need = Need::Role(Role::Operator);
pub const ADMIN: Need = Need::Role(Role::Admin);

pub type Handler = Box<dyn Fn(Visit, Request) -> BoxFuture<'static, Result<Response, Failure>> + Send + Sync>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Need,
    /// Its name in the audit log, if it changes something.
    pub action: Option<&'static str>,
    /// A browser shows it, so a refusal is a page too.
    pub is_page: bool,
    pub handler: Handler,
}

/// A request that the guard has let in.
#[derive(Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub caller: Option<Caller>,
    pub address: Option<IpAddr>,
}

impl Route {
    pub fn get<F>(
        path: &'static str,
        need: Need,
        handler: impl Fn(Visit, Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response, Failure>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |visit, request| Box::pin(handler(visit, request)));
        Self { method: Method::GET, path, need, action: None, is_page: false, handler }
    }
}

impl Visit {
    /// The name to keep with what the caller does. The owner is nobody in particular.
    pub fn author(&self) -> Result<Option<String>, Failure> {
        Ok(Some(self.caller()?.user.clone()).filter(|user| user != Caller::OWNER))
    }

    pub fn caller(&self) -> Result<&Caller, Failure> {
        self.caller.as_ref().ok_or_else(Failure::unauthenticated)
    }
}

/// The API for a caller in this process, or on a socket that only the owner can reach.
pub fn private_router(master: Handle) -> Router {
    router(App::new(master, None), api::routes())
}

pub(crate) fn site_router(master: Handle, site: Arc<Site>) -> Router {
    router(App::new(master, Some(site)), api::routes().chain(monitoring::routes()).chain(console::routes()))
}

fn router(app: App, routes: impl Iterator<Item = Route>) -> Router {
    let app = Arc::new(app);
    let guarded = |route: Route| {
        let app = app.clone();
        let route = Arc::new(route);
        move |request| guard::serve(app, route, request)
    };
    let missing = |is_page| Route {
        is_page,
        ..Route::get("", VIEWER, move |_, _| async move {
            let error =
                if is_page { "there is no such page" } else { "no such route; see /api/v1/openapi.json" };
            Err(Failure::new(ErrorCode::NotFound, error))
        })
    };
    let no_page = guarded(missing(true));
    let no_route = guarded(missing(false));
    let router = routes.fold(Router::new(), |router, route| {
        let filter = MethodFilter::try_from(route.method.clone()).expect("a common method");
        router.route(route.path, on(filter, guarded(route)))
    });
    router
        .fallback(move |request: Request| {
            if request.uri().path().starts_with("/api/") { no_route(request) } else { no_page(request) }
        })
        .method_not_allowed_fallback(async || {
            Failure::invalid("this route takes another method")
                .with_status(StatusCode::METHOD_NOT_ALLOWED)
                .into_response()
        })
}
