//! The form for signing in.

use super::forms::{Form, field, problem};
use maud::{Markup, html};

pub fn form() -> Markup {
    let fields = html! {
        (field("User", None, html! { input name="user" required autofocus autocomplete="username" autocapitalize="off" spellcheck="false"; }))
        (field("Password", None, html! { input name="password" type="password" required autocomplete="current-password"; }))
        (problem())
        button.button.primary { "Sign in" }
    };
    html! {
        section.card #sign-in { (Form::post("/api/v1/sessions").around(fields)) }
        p.muted { "No password? Run " code { "finback console" } " on the master's machine for a link that signs you in." }
    }
}
