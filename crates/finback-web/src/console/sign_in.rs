//! The pages for signing in.

use super::forms::{Form, field, problem};
use super::widgets::{command, prose, sentence};
use super::{frame, respond, theme};
use crate::error::ApiError;
use crate::route::Context;
use crate::sign_on;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use finback_api::Issued;
use maud::{Markup, html};

pub async fn page(context: &Context, request: Request) -> Result<Response, ApiError> {
    // The form must be there even if the store is not.
    let has_provider = context.master.sign_on.settings().await.is_ok_and(|settings| settings.is_some());
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let provider = has_provider.then_some(sign_on::begin_url(&sign_on::site(context)?.url) + &query);
    Ok(respond(context, frame::sign_in(theme(request.headers()), form(provider))).into_response())
}

fn form(provider: Option<String>) -> Markup {
    let fields = html! {
        (field("User", None, html! { input name="user" required autofocus[provider.is_none()] autocomplete="username" autocapitalize="off" spellcheck="false"; }))
        (field("Password", None, html! { input name="password" type="password" required autocomplete="current-password"; }))
        (problem())
        button.button.primary[provider.is_none()] { "Sign in" }
    };
    html! {
        @if let Some(address) = &provider { a.button.primary #sign-on href=(address) autofocus { "Sign in with single sign-on" } }
        section.card #sign-in { (Form::post("/api/v1/sessions").around(fields)) }
        p.muted { "No password? Run " code { "finback console" } " on the master's machine for a link that signs you in." }
    }
}

pub fn sign_on_failure(context: &Context, theme: Option<&str>, failure: &ApiError) -> Response {
    let content = html! {
        section.card { p.problem role="alert" { (prose(&sentence(&failure.body.error))) } }
        p.muted { a href="/sign-in" { "Back to signing in" } }
    };
    (failure.status, respond(context, frame::sign_in(theme, content))).into_response()
}

pub fn terminal_code(context: &Context, theme: Option<&str>, link: &Issued) -> Response {
    let content = html! {
        section.card #terminal-code {
            p { "Paste this code into your own " code { "finback login" } ". It lets a terminal act as " b { (link.credential.user) } ", so give it to nobody who asks for it." }
            (command(&link.token.reveal()))
        }
    };
    respond(context, frame::sign_in(theme, content)).into_response()
}
