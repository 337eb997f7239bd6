//! The pages. Each is a function of its address and of the master's state, and changes nothing: its buttons call
//! the API. An open page is drawn anew whenever it differs, and reaches its browser through `hub`.

mod alert_forms;
mod alerts;
mod assets;
mod audit;
mod backfills;
mod calendar;
mod changes;
mod dependencies;
mod editor;
mod events;
mod forms;
mod frame;
mod history;
mod hub;
mod launch;
mod layout;
mod links;
mod live;
mod maintenance;
mod outline;
mod overview;
mod picture;
mod pools;
mod project;
mod projects;
mod run;
mod runs;
mod secrets;
mod selection;
mod sign_in;
mod sign_on;
mod source;
mod starts;
mod states;
mod text;
mod tokens;
mod users;
mod widgets;
mod workers;
mod workflow;
mod workflows;

pub use frame::theme;
pub use links::{sign_in_address, sign_in_link};
pub use live::Watch;
pub use sign_in::{sign_on_failure, terminal_code};

use crate::error::ApiError;
use crate::permissions;
use crate::prefix::Base;
use crate::route::{ADMIN, Access, Context, OPERATOR, Route, VIEWER};
use axum::Router;
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use finback_api::{Caller, ErrorCode};
use finback_core::RunId;
use finback_master::Handle;
use finback_workflow::Project;
use futures_util::FutureExt;
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub struct Page {
    title: String,
    body: Markup,
    refresh: Refresh,
}

/// When an open page is drawn again.
#[derive(Clone, Copy, PartialEq)]
enum Refresh {
    WithAnything,
    WithRun {
        id: RunId,
        is_over: bool,
    },
    /// The page is costly, and is drawn again only when the viewer asks.
    OnRequest,
    /// The page holds what the viewer types, which a new drawing would lose.
    Never,
}

/// A request for a page.
#[derive(Clone)]
struct View<P = (), Q = NoQuery> {
    master: Handle,
    caller: Caller,
    path: P,
    query: Q,
}

#[derive(Clone, Deserialize)]
struct NoQuery {}

#[derive(Clone, Deserialize)]
struct PageQuery {
    page: Option<usize>,
}

impl Page {
    fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, refresh: Refresh::WithAnything }
    }
}

impl<P, Q> View<P, Q> {
    fn may(&self, access: Access) -> bool {
        permissions::check_role(access, &self.caller, &self.master.scope).is_ok()
    }
}

/// The routes around the pages. `pages` serves those of [`pages`].
pub fn routes(pages: Router) -> impl Iterator<Item = Route> {
    let sign_in = Route::get("/sign-in", Access::Public, |context, request: Request| async move {
        sign_in::page(&context, request).await
    });
    [sign_in, assets::route(), hub::route(pages)].into_iter()
}

pub fn pages() -> impl Iterator<Item = Route> {
    [
        page("/", VIEWER, overview::page),
        page("/workflows", VIEWER, workflows::page),
        page("/workflows/{name}", VIEWER, workflow::page),
        page("/workflows/{name}/edit", OPERATOR, editor::existing),
        page("/new-workflow", OPERATOR, editor::new),
        page("/runs", VIEWER, runs::page),
        page("/runs/{run}", VIEWER, run::page),
        page("/workers", VIEWER, workers::page),
        page("/pools", VIEWER, pools::page),
        page("/secrets", VIEWER, secrets::page),
        page("/alerts", VIEWER, alerts::page),
        page("/tokens", Access::Person, tokens::page),
        page("/users", Access::Members, users::page),
        page("/project", VIEWER, project::page),
        page("/projects", Access::Anyone, projects::page),
        page("/audit", ADMIN, audit::page),
    ]
    .into_iter()
}

fn page<P, Q, F>(path: &'static str, access: Access, draw: fn(View<P, Q>) -> F) -> Route
where
    P: DeserializeOwned + Clone + Send + Sync + 'static,
    Q: DeserializeOwned + Clone + Send + Sync + 'static,
    F: Future<Output = Result<Page, ApiError>> + Send + 'static,
{
    let serve = move |context: Context, request: Request| async move {
        let (mut head, _) = request.into_parts();
        let Path(path) = Path::from_request_parts(&mut head, &()).await?;
        // A form sends its empty fields too, and they count as absent.
        let given: Vec<_> =
            head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.ends_with('=')).collect();
        let query = serde_html_form::from_str(&given.join("&"))
            .map_err(|error| ApiError::invalid(format_args!("this address is damaged: {error}")))?;
        let view = View { master: context.master.clone(), caller: context.caller()?.clone(), path, query };
        let renderer = live::Renderer::new(context.clone(), move || draw(view.clone()).boxed());
        if let Some(&watch) = head.extensions.get::<Watch>() {
            return renderer.stream(watch);
        }
        let page = renderer.render().await?;
        let document =
            frame::document(context.caller()?, &context.master.scope, &head.uri, theme(&head.headers), page);
        Ok(respond(&context, document).into_response())
    };
    Route { is_page: true, ..Route::get(path, access, serve) }
}

/// The response when a page fails. A viewer who is not signed in is sent to sign in, and then back.
pub fn refusal(
    context: &Context,
    named: Option<&Project>,
    uri: &Uri,
    theme: Option<&str>,
    watch: Option<Watch>,
    failure: &ApiError,
) -> Response {
    match &context.caller {
        Some(caller) if let Some(watch) = watch => watch.once(&error_page(failure), context, caller),
        Some(caller) => (
            failure.status,
            respond(context, frame::document(caller, &context.master.scope, uri, theme, error_page(failure))),
        )
            .into_response(),
        None if failure.status == StatusCode::UNAUTHORIZED => {
            let then = format!("{}{}", named.map(Project::path).unwrap_or_default(), path_and_query(uri));
            Redirect::to(&format!("{}{}", context.app.prefix(), sign_in_address(Some(&then)))).into_response()
        }
        None => (failure.status, failure.body.error.clone()).into_response(),
    }
}

/// Sends the browser to the same page in the request's project.
pub fn redirect(context: &Context, uri: &Uri) -> Response {
    let Base { site, project } = context.base();
    Redirect::to(&format!("{site}{project}{}", path_and_query(uri))).into_response()
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |it| it.as_str())
}

fn respond(context: &Context, document: Markup) -> Html<String> {
    Html(context.base().add_to(document))
}

fn error_page(failure: &ApiError) -> Page {
    let title = match failure.status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        status if status.is_client_error() => "This cannot be shown",
        _ => "The master cannot answer now",
    };
    let overview = if failure.body.code == ErrorCode::NoSuchProject { "~/" } else { "/" };
    let body = html! {
        (widgets::heading(title, html! {}))
        (widgets::empty(&widgets::sentence(&failure.body.error), html! { a href=(overview) { "Go to the overview" } }))
    };
    Page::new(title, body)
}
