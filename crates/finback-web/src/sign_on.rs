//! The two addresses of single sign-on: one sends a browser to the provider, and the provider sends it to the other.

use crate::app::Site;
use crate::error::ApiError;
use crate::route::{Access, Context, Route};
use crate::{console, headers};
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use finback_api::ErrorCode;
use finback_core::Secret;
use serde::{Deserialize, Serialize};

const BEGIN_PATH: &str = "/sign-on";
const CALLBACK_PATH: &str = "/sign-on/callback";
const COOKIE_SECONDS: i64 = 15 * 60;
const MAX_PURPOSE_BYTES: usize = 1000;

/// What is to follow a sign-on.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Purpose {
    /// The page to go to.
    #[serde(skip_serializing_if = "Option::is_none")]
    then: Option<String>,
    /// Show a code for `finback login`, and sign the browser in to nothing.
    terminal: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Callback {
    state: String,
    code: String,
    error: Option<String>,
}

pub fn routes() -> [Route; 2] {
    [
        Route::get(BEGIN_PATH, Access::Public, |context, request: Request| async move {
            let theme = console::theme(request.headers());
            Ok(begin(&context, request)
                .await
                .unwrap_or_else(|failure| console::sign_on_failure(&context, theme, &failure)))
        }),
        Route::get(CALLBACK_PATH, Access::Public, |context, request: Request| async move {
            let theme = console::theme(request.headers());
            let outcome = finish(&context, request, theme).await;
            let page = outcome.unwrap_or_else(|failure| console::sign_on_failure(&context, theme, &failure));
            let site = site(&context)?;
            Ok(([(header::SET_COOKIE, site.cookie(&cookie_name(site), "", 0))], page).into_response())
        }),
    ]
}

/// The provider sends the browser back to the master's own address, so the cookie must be set there.
pub fn begin_url(base: &str) -> String {
    format!("{}{BEGIN_PATH}", base.trim_end_matches('/'))
}

pub(crate) fn redirect_uri(site: &Site) -> String {
    format!("{}{CALLBACK_PATH}", site.url)
}

pub(crate) fn site(context: &Context) -> Result<&Site, ApiError> {
    context
        .app
        .site
        .as_deref()
        .ok_or_else(|| ApiError::new(ErrorCode::NotFound, "this master has no console"))
}

fn cookie_name(site: &Site) -> String {
    site.cookie_name() + "-sign-on"
}

fn query<T: serde::de::DeserializeOwned>(text: Option<&str>) -> Result<T, ApiError> {
    serde_html_form::from_str(text.unwrap_or_default())
        .map_err(|_| ApiError::invalid("this address is damaged"))
}

async fn begin(context: &Context, request: Request) -> Result<Response, ApiError> {
    let site = site(context)?;
    let mut purpose: Purpose = query(request.uri().query())?;
    purpose.then = purpose.then.filter(|then| then.len() <= MAX_PURPOSE_BYTES);
    let purpose = serde_html_form::to_string(purpose).expect("queries are flat");
    let binding = Secret::random();
    let url = context.master.sign_on.begin(&binding, redirect_uri(site), &purpose).await?;
    let cookie = site.cookie(&cookie_name(site), &binding.reveal(), COOKIE_SECONDS);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&url)).into_response())
}

async fn finish(context: &Context, request: Request, theme: Option<&str>) -> Result<Response, ApiError> {
    let site = site(context)?;
    let Callback { state, code, error } = query(request.uri().query())?;
    let unauthenticated = |why: String| ApiError::new(ErrorCode::Unauthenticated, why);
    let binding = headers::cookie(request.headers(), &cookie_name(site)).and_then(|text| text.parse().ok());
    let binding: Secret = binding.ok_or_else(|| {
        unauthenticated(format!("this sign-on is over, or was not begun at {}; begin again", site.url))
    })?;
    if let Some(error) = error {
        return Err(unauthenticated(format!("the provider has not signed you on: {error:.100}")));
    }
    let (link, purpose) =
        context.master.sign_on.finish(&binding, redirect_uri(site), [state, code], context.address).await?;
    let Purpose { then, terminal } = query(Some(&purpose))?;
    if terminal {
        return Ok(console::terminal_code(context, theme, &link));
    }
    // The sign-in page trades the link for a session, and so gets its proof.
    let page = console::sign_in_address(then.as_deref());
    Ok(Redirect::to(&format!("{}{page}#{}", site.prefix, link.token.reveal())).into_response())
}
