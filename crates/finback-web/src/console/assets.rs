//! The style sheet, the scripts and the icon, which are part of the binary.

use crate::error::ApiError;
use crate::route::{Access, Route};
use axum::extract::Request;
use axum::http::header;
use axum::response::IntoResponse;
use finback_api::ErrorCode;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

macro_rules! assets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "console.css",
    "icon.svg",
    "api.js",
    "console.js",
    "editor.js",
    "forms.js",
    "hub.js",
    "live.js",
    "messages.js",
    "morph.js",
    "panes.js",
    "selection.js",
    "sign-in.js",
    "times.js"
];

/// The path changes with any asset, so browsers can cache them for good.
static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    format!("/assets/{:016x}/", hasher.finish())
});

pub fn url(name: &str) -> String {
    format!("{}{name}", *FOLDER)
}

/// Identifies this build's assets. After an upgrade, an open page learns from it that it must reload.
pub fn edition() -> &'static str {
    &FOLDER
}

/// The modules that every page imports.
pub fn scripts() -> impl Iterator<Item = String> {
    ASSETS.iter().filter(|(name, _)| name.ends_with(".js") && *name != "hub.js").map(|(name, _)| url(name))
}

pub fn route() -> Route {
    Route::get("/assets/{edition}/{name}", Access::Public, |_, request: Request| async move {
        let found = ASSETS.iter().find(|(name, _)| request.uri().path() == url(name));
        let (name, text) =
            found.ok_or_else(|| ApiError::new(ErrorCode::NotFound, "there is no such file"))?;
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            _ => "image/svg+xml",
        };
        Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], *text)
            .into_response())
    })
}
